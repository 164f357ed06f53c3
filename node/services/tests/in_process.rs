//! A whole node inside the test's process, as an ordinary user, with no socket and no front end.
#![cfg(test)]

use std::fs;
use std::process::ExitCode;

use api::jobs::{Follow, Out, Submit};
use api::socket::Handler;
use api::{Call, Error, ErrorKind, LocalNode, Updates, files};
use libtest_mimic::{Arguments, Trial};
use protocol::job::Status;
use serde_json::json;
use store::home::Home;
use store::settings::Settings;
use tempfile::TempDir;

const SETTINGS: &str = "
    network = { listen = '127.0.0.1:0', mdns = false }
    sandbox = { backend = 'builtin', vm = 'off' }
    power.stay_awake = false
";

fn main() -> ExitCode {
    // The sandbox starts its helper processes from the running program.
    sandbox::reexec(content::workspace::serve);
    // The harness takes one name after `--exact`, and `tests/run` passes several.
    let mut words: Vec<_> = std::env::args().collect();
    let exact = words.iter().position(|word| word == "--exact").unwrap_or(words.len());
    let names: Vec<_> = words.extract_if(exact.., |word| !word.starts_with('-')).collect();
    let arguments = Arguments::from_iter(words);
    #[cfg(target_os = "linux")]
    give_up_root();
    let mut trials = vec![
        trial("a_job_runs_and_its_outputs_come_back", a_job_runs_and_its_outputs_come_back),
        trial(
            "a_stored_file_is_read_until_it_is_deleted",
            a_stored_file_is_read_until_it_is_deleted,
        ),
    ];
    trials.retain(|trial| names.is_empty() || names.iter().any(|name| name == trial.name()));
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// Comes before any other thread starts, so that all of them inherit it.
#[cfg(target_os = "linux")]
fn give_up_root() {
    use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};
    const NOBODY: u32 = 65_534;
    if rustix::process::geteuid().is_root() {
        set_thread_groups(&[]).unwrap();
        set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
        set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
        // A change of user hides a process's own files in /proc from it.
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)
            .unwrap();
    }
}

#[derive(Clone)]
struct Calls(pitchin_services::Node);

impl Handler for Calls {
    async fn handle(&self, name: &str, json: &[u8], updates: Updates) -> Result<Vec<u8>, Error> {
        self.0.dispatch(name, json, updates).await
    }
}

struct TestNode {
    node: LocalNode,
    folder: TempDir,
}

impl TestNode {
    async fn ask<C: Call>(&self, call: C) -> Result<C::Reply, Error> {
        // A call waits for its updates to be read.
        let (updates, mut unread) = tokio::sync::mpsc::channel(1);
        tokio::spawn(async move { while unread.recv().await.is_some() {} });
        self.node.ask(call, updates).await
    }
}

/// Starts a node, runs `test` against it, and stops it.
fn trial(name: &str, test: impl AsyncFnOnce(&TestNode) + Send + 'static) -> Trial {
    Trial::test(name, || {
        tokio::runtime::Runtime::new()?.block_on(async {
            let folder = tempfile::tempdir()?;
            let home = Home::open(&folder.path().join("home"))?;
            fs::write(home.config(), SETTINGS)?;
            let node = pitchin_services::Node::start(home.clone(), Settings::load(&home)?).await?;
            let under_test = TestNode { node: LocalNode::new(Calls(node.clone())), folder };
            Ok(node.run_until(test(&under_test)).await?)
        })
    })
}

async fn a_job_runs_and_its_outputs_come_back(node: &TestNode) {
    let out = node.folder.path().join("out");
    let command = ["sh", "-c", "echo hello | tee out/word"].map(String::from).into();
    let job = node.ask(Submit { command, ..Submit::new(Out::Folder(out.clone().into())) }).await;
    let follow = Follow { job: job.unwrap().job_id.to_string(), logs: false, to_the_end: true };
    let record = node.ask(follow).await.unwrap();
    assert_eq!(
        (record.status, record.stdout.as_str()),
        (Status::Succeeded, "hello\n"),
        "{record:#?}"
    );
    assert_eq!(fs::read_to_string(out.join("word")).unwrap(), "hello\n");
}

async fn a_stored_file_is_read_until_it_is_deleted(node: &TestNode) {
    let upload: files::Upload =
        serde_json::from_value(json!({ "name": "a", "text": "kept" })).unwrap();
    let file_id = node.ask(upload).await.unwrap().file_id;
    let read = || node.ask(files::Read { file_id, offset: None, length: None });
    assert_eq!(json!(read().await.unwrap())["text"], "kept");
    node.ask(files::Delete { file_id }).await.unwrap();
    assert_eq!(read().await.unwrap_err().code, ErrorKind::NotFound);
}
