//! The owner can enter a running sandbox, give it a proxy, and keep its files between runs.

use std::fs;

use pitchin_sandbox::Mode;
use pitchin_tests::images::{Tar, TestImage};
use protocol::job::Ending;
use protocol::units::Bytes;
use protocol::workspace::exec::{Command, Program, Signal, WindowSize};

use super::stops::ENDLESS;
use super::{has_users, is_engine};
use crate::bench::{Bench, eventually};
use crate::node::Spec;
use crate::visits::Visit;

fn shell(script: &str) -> Command {
    let words = ["sh", "-c", script].map(String::from);
    Command { program: Program::Words(words.into()), ..Command::default() }
}

fn exec(command: Command) -> Visit {
    Visit::Exec { command, stdin: None, signal: None }
}

/// The standard output of a command that must succeed in the running `job`.
#[track_caller]
fn output(bench: &mut Bench, job: &Spec, command: Command) -> String {
    let visited = bench.visit(job, exec(command)).unwrap();
    assert_eq!(visited.ending, Some(Ending::Exited(0)), "{visited:?}");
    visited.stdout
}

fn stop(bench: &mut Bench, job: &Spec) {
    bench.cancel();
    bench.finish(job).ended(Ending::Cancelled);
}

pub fn a_running_job_can_be_entered_unless_it_is_a_members(bench: &mut Bench) {
    let mut job = bench.job("sleep 600");
    // An agent must neither count against the disk, nor hold up a stop.
    job.limits.disk = Bytes::mib(8);
    job.grace = ENDLESS;
    bench.write(&job.folder.join("work/page"), 0o644, "served");
    bench.open(&job);

    let command = shell("cat; echo $FROM_IMAGE $PWD >&2; exit 7");
    let piped = Visit::Exec { command, stdin: Some("typed".into()), signal: None };
    let piped = bench.visit(&job, piped).unwrap();
    assert_eq!((piped.stdout.as_str(), piped.stderr.as_str()), ("typed", "yes /work\n"));
    assert_eq!(piped.ending, Some(Ending::Exited(7)));

    let command = shell("echo up; exec sleep 600");
    let signalled = Visit::Exec { command, stdin: None, signal: Some(Signal::Terminate) };
    assert_eq!(bench.visit(&job, signalled).unwrap().ending, Some(Ending::Exited(143)));

    let terminal = Some(WindowSize { rows: 31, columns: 97 });
    let sized = Command { terminal, ..shell("busybox stty size") };
    assert_eq!(output(bench, &job, sized), "31 97\r\n");
    if has_users(&bench.target) {
        let other = Command { user: Some("app".into()), ..shell("id -u; id -g") };
        assert_eq!(output(bench, &job, other), "70\n71\n");
    }

    // The server is listening by the time that it goes into the background.
    let get = || Visit::Get(8080, "/page".into());
    assert_eq!(bench.visit(&job, get()).unwrap_err(), "NothingListens(8080)");
    output(bench, &job, shell("busybox httpd -p 127.0.0.1:8080 -h /work"));
    let page = bench.visit(&job, get()).unwrap().stdout;
    assert!(page.ends_with("\r\n\r\nserved"), "{page}");
    assert_eq!(bench.visit(&job, Visit::Files).unwrap().stdout, "/work");
    stop(bench, &job);
    assert_eq!(bench.visit(&job, Visit::Files).unwrap_err(), "NotRunning");

    let lent = Spec { lent: true, ..bench.job("sleep 600") };
    bench.open(&lent);
    for visit in [exec(shell("true")), Visit::Files] {
        bench.visit(&lent, visit).unwrap_err();
    }
    stop(bench, &lent);
}

pub fn a_command_finds_its_proxy_listening(bench: &mut Bench) {
    const WGET: &str = "busybox wget -qO- http://allowed.test/";
    const REQUEST: &str = "GET http://allowed.test/ HTTP/1.1";
    let same =
        r#"for it in "$https_proxy" "$HTTPS_PROXY"; do [ "$it" = "$http_proxy" ] || exit 9; done"#;
    let mut job = Spec { proxy: true, ..bench.job(&format!("{WGET} && {same}; cat")) };
    let stdin = job.folder.join("stdin");
    bench.write(&stdin, 0o600, "\nall of the input");
    job.stdin = Some(stdin);
    assert_eq!(bench.run(&job).ok(), format!("{REQUEST}\nall of the input"));

    // An engine holds the command back in another way if the image has no shell.
    if is_engine(&bench.target) {
        let (path, busybox) = (bench.outside().join("bare.tar"), fs::read("/bin/busybox").unwrap());
        let layer = Tar::default().entry(tar::EntryType::Regular, "busybox", 0o755, "", &busybox);
        bench.write(&path, 0o644, TestImage::of([layer]).saved());
        let command = format!("/{WGET}").split(' ').map(String::from).collect();
        let job = Spec { proxy: true, image: Some(path), command, ..bench.job("") };
        assert_eq!(bench.run(&job).ok(), REQUEST);
    }
}

pub fn a_persistent_sandbox_keeps_its_files_until_it_is_discarded(bench: &mut Bench) {
    let workspace = Mode { idle: true, persistent: true, workspace: true, ..Mode::default() };
    let owner = if has_users(&bench.target) { "70:71" } else { "0:0" };

    // A job that failed is opened as a workspace, with other limits.
    let mut job = bench.job(&format!(
        "echo kept > /srv/file; chown {owner} /srv/file; echo changed > input; echo x > out/x; exit 3"
    ));
    job.mode.persistent = true;
    bench.write(&job.folder.join("work/input"), 0o644, "original\n");
    assert!(bench.run(&job).ended(Ending::Exited(3)).out.join("x").exists());
    let images = bench.engine_images();
    job.mode = workspace.clone();
    job.limits.memory = Bytes::mib(300);
    job.grace = ENDLESS;
    bench.open(&job);
    let seen = output(bench, &job, shell("cat /srv/file /work/input; stat -c %u:%g /srv/file"));
    assert_eq!(seen, format!("kept\nchanged\n{owner}\n"));
    stop(bench, &job);
    bench.discard(&job);
    assert_eq!(bench.engine_images(), images);

    // A project's workspace outlives its node.
    let mode = Mode { project: Some("/home/someone/project".into()), ..workspace };
    let job = Spec { mode, command: Vec::new(), image: Some(bench.image("app")), ..bench.job("") };
    bench.open(&job);
    let seen = output(bench, &job, shell("pwd; ls -A; stat -c %u:%g .; echo kept > file"));
    assert_eq!(seen, "/home/someone/project\n70:71\n");
    bench.kill_node();
    eventually("the workspace has stopped", || bench.remains_besides(&job).is_empty());
    bench.open(&job);
    assert_eq!(output(bench, &job, shell("cat file")), "kept\n");
    stop(bench, &job);
    bench.discard(&job);
}
