//! `doctor`. The node runs most checks. This adds those that it cannot: that it starts, and is current.

use std::fmt::Write;

use api::doctor::{Check, Examine, RESTART, State, Subject, check_disk};
use api::node::GetStatus;
use console::style;
use os::service::Service;
use protocol::text::{counted, printable};
use serde_json::json;

use crate::output::describe;
use crate::{Context, Exit, Outcome};

/// Check this computer, and say which command fixes each fault
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It checks the sandbox, hard limits, Docker or Podman, virtual machines, the disk,
ports, links, clocks and versions, and fixes nothing by itself. It exits with 1
if a check fails.

Examples:
  pitchin doctor
  pitchin doctor --json")]
pub struct Doctor;

impl Doctor {
    pub async fn run(self, cx: &Context) -> Outcome {
        let mut checks = Vec::new();
        if let Err(error) = ask_node(cx, &mut checks).await {
            checks.push(Subject::Node.with(State::Failed, error.into()));
            let space = cx.home_path().ok().and_then(|home| os::disk::free_space(&home).ok());
            checks.extend(space.map(|space| check_disk(space.available, space.total)));
        }
        checks.extend(cx.home().ok().map(|home| service(Service::installed(home.path()))));
        checks.sort_by_key(|check| check.subject);
        let healthy = checks.iter().all(|check| check.state != State::Failed);
        cx.report(&json!({ "healthy": healthy, "checks": checks }), || describe(&checks))?;
        Ok(if healthy { Exit::SUCCESS } else { Exit::SOME_FAILED })
    }
}

async fn ask_node(cx: &Context, checks: &mut Vec<Check>) -> Result<(), api::Error> {
    let (status, release) = (cx.call(GetStatus).await?, env!("CARGO_PKG_VERSION"));
    let home = cx.home()?.path().display();
    let found = format!("{} is up as process {}, in {home}", status.name, status.pid);
    checks.push(Subject::Node.is(State::Ok, found));
    if status.version != release {
        let found = format!("this is pitchin {release}, and the node is still {}", status.version);
        checks.push(Subject::Versions.is(State::Warning, found).fix(RESTART));
    }
    checks.extend(cx.call(Examine).await?);
    Ok(())
}

fn service(installed: Option<Service>) -> Check {
    match installed.map(|service| (service.lingers(), service.name)) {
        None => Subject::Service
            .is(State::Note, "the node does not start with the computer")
            .fix("pitchin service install"),
        Some((Some(false), name)) => Subject::Service
            .is(State::Warning, format!("{name} stops when you log out"))
            .fix("sudo loginctl enable-linger $USER"),
        Some((_, name)) => Subject::Service.is(State::Ok, format!("installed as {name}")),
    }
}

/// A command has a line to itself, so that it can be copied.
fn describe(checks: &[Check]) -> String {
    let mut text = String::new();
    for Check { subject, state, message, fix } in checks {
        let mark = match state {
            State::Ok => style("ok     ").green(),
            State::Note => style("note   ").dim(),
            State::Warning => style("warning").yellow(),
            State::Failed => style("failed ").red().bold(),
        };
        let subject = format!("{subject:?}").to_lowercase();
        let _ = writeln!(text, "{mark}  {subject:8}  {}", printable(&describe::notice(message)));
        if let Some(fix) = fix {
            let _ = writeln!(text, "{:19}$ {}", "", style(printable(fix)).bold());
        }
    }
    let count = |state| checks.iter().filter(|check| check.state == state).count() as u64;
    text + &match (count(State::Failed), count(State::Warning)) {
        (0, 0) => "\nNothing is wrong.".into(),
        (0, warnings) => format!("\nNothing failed; {}.", counted(warnings, "warning")),
        (failed, _) => format!("\n{} failed.", counted(failed, "check")),
    }
}
