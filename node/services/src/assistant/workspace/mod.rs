//! An assistant's workspaces, and the commands and notebook cells that it runs in them.
//!
//! | Module     | Job                                                                  |
//! |------------|----------------------------------------------------------------------|
//! | `start`    | Turns `workspace_start` into the job that makes a workspace          |
//! | `commands` | Keeps each command's record and logs                                 |
//! | `run`      | Takes one command through its steps: files in, run, files out        |
//! | `attach`   | Feeds a running command, and records its output                      |
//! | `cell`     | A cell's command, input files and outputs                            |

mod attach;
mod cell;
mod commands;
mod run;
mod start;

use std::time::Duration;

use api::assistant::{Look, Report, Waited};
use api::assistant_workspaces::{Exec, State, Status, Stop};
use api::batches::Inputs;
use api::builtin::CodeRun;
use api::files::MAX_INLINE;
use api::{Error, ErrorKind, Updates, schema};
use futures::future::join_all;
use os::blocking;
use protocol::hint;
use protocol::hint::Notice;
use protocol::ids::{Blake3, JobId};
use protocol::image::ImageRef;
use protocol::job::{JobSpec, Wants};
use protocol::units::Bytes;
use serde_json::Value;
use tokio::time::{timeout, timeout_at};

pub(crate) use self::commands::Commands;
use self::commands::{Command, Identity};
use self::run::Order;
use super::look::log_page;
use super::{AssistantService, Wait};
use crate::history::describe::{add_excerpts, cannot_read};
use crate::tasks::{check_code_run, seconds};
use crate::workspaces::assistant::{Confined, parse_id};

const COMMAND_TIMEOUT: Duration = Duration::from_hours(1);
const CELL_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a stop waits for the commands that it has cancelled to bring their changes back.
const AWAIT_CANCELLED: Duration = Duration::from_secs(30);

/// Whether this is `code_run` in a workspace.
pub(super) fn is_cell(operation: &str, payload: &Inputs) -> bool {
    operation == "code_run" && payload.get("workspace_id").is_some_and(|id| !id.is_null())
}

pub(super) fn cannot_retry(id: JobId) -> Error {
    ErrorKind::Conflict
        .because(format_args!("{id} ran in a workspace, so it cannot be retried"))
        .with_hint(hint!["call `workspace_exec` or `code_run` again"])
}

impl AssistantService {
    pub(crate) async fn exec_in_workspace(
        &self,
        call: Waited<Exec>,
        updates: &Updates,
    ) -> Result<Report, Error> {
        let wait = Wait::of(&call, call.call.wait_sec)?;
        let identity = Identity::of(&call.ticket, fingerprint(&call.call)?)?;
        let Exec { workspace_id, command, stdin, timeout_sec, .. } = call.call;
        let (words, stdin): (Vec<String>, _) = (command.into(), stdin.unwrap_or_default());
        if Bytes(stdin.len() as u64) > MAX_INLINE {
            return Err(schema::refusal(format_args!("stdin is at most {MAX_INLINE}")));
        }
        let timeout = seconds("timeoutSec", timeout_sec)?.unwrap_or(COMMAND_TIMEOUT);
        check_command(&words, timeout)?;
        let workspace = parse_id(&workspace_id)?;
        let order = Order { workspace, words, stdin: stdin.into_bytes(), timeout, cell: None };
        let command = self.launch(identity, order).await?;
        self.report_command(command, None, wait, updates).await
    }

    /// `key` is the idempotency key of `create_job`, if the call came that way.
    pub(super) async fn run_cell(
        &self,
        mut payload: Inputs,
        key: Option<String>,
        ticket: String,
        wait: Wait,
        updates: &Updates,
    ) -> Result<Report, Error> {
        let packages = payload.get("packages").and_then(Value::as_array);
        if packages.is_some_and(|packages| !packages.is_empty()) {
            return Err(ErrorKind::Usage
                .because("packages cannot be added to a workspace that has been started")
                .with_hint(hint!["give `packages` to `workspace_start`"]));
        }
        let call: CodeRun = schema::read(payload.clone())?;
        payload.retain(|name, it| !it.is_null() && name != "waitSec" && name != "idempotency_key");
        payload.sort_keys();
        let key = key.or_else(|| call.idempotency_key.clone()).unwrap_or(ticket);
        let identity = Identity::of(&key, fingerprint(&payload)?)?;
        let timeout = check_code_run(&call)?.unwrap_or(CELL_TIMEOUT);
        let workspace = parse_id(call.workspace_id.as_deref().unwrap_or_default())?;
        let (home, store) = (self.home.clone(), self.jobs.files.clone());
        let preparing = move || cell::order(workspace, &call, timeout, &home, &store);
        let order = blocking::run(preparing).await?;
        check_command(&order.words, timeout)?;
        let command = self.launch(identity, order).await?;
        self.report_command(command, None, wait, updates).await
    }

    pub(crate) async fn stop_workspace(
        &self,
        call: Stop,
        updates: &Updates,
    ) -> Result<State, Error> {
        let id = parse_id(&call.workspace_id)?;
        let commands = self.commands.running_in(id);
        commands.iter().for_each(Command::cancel);
        if let Some(creation) = self.workspaces.creations.get(id) {
            creation.cancel();
        }
        if self.workspaces.creations.wait(id, updates).await.is_err() {
            let notes = vec!["it had not been made, so nothing of it remains".into()];
            return Ok(unmade(id, Status::Stopped, notes));
        }
        timeout(AWAIT_CANCELLED, join_all(commands.iter().map(|it| it.wait(updates)))).await.ok();
        let workspace = self.workspaces.find_for_assistant(id).await?;
        workspace.stop(updates).await?;
        Ok(State { status: Status::Stopped, ..describe(&workspace, Vec::new()) })
    }

    /// Waits for the command to end, and gives its record with the pages that `look` asks for.
    pub(super) async fn report_command(
        &self,
        command: Command,
        look: Option<Look>,
        wait: Wait,
        updates: &Updates,
    ) -> Result<Report, Error> {
        timeout_at(wait.end(Bytes::ZERO), command.wait(updates)).await.ok();
        let (mut record, logs, store) = (command.record(), command.logs, self.jobs.files.clone());
        let reading = blocking::run(move || -> std::io::Result<_> {
            add_excerpts(&mut record, &logs)?;
            let skipped = look.as_ref().and_then(|look| look.output_offset).unwrap_or(0);
            record.outputs.drain(..skipped.min(record.outputs.len()));
            store.identify(&mut record.outputs);
            let has_ended = record.status.is_final();
            let offset = look.map(|look| look.offset.unwrap_or(0) as u64);
            let log = offset.map(|offset| log_page(Some(logs), offset, has_ended)).transpose()?;
            Ok(Report::Job { record: Box::new(record), log })
        });
        reading.await.map_err(cannot_read)
    }
}

fn describe(workspace: &Confined, notes: Vec<Notice>) -> State {
    let summary = workspace.summary();
    State {
        workspace_id: summary.id,
        status: if summary.is_running { Status::Running } else { Status::Stopped },
        ran_on: Some(workspace.ran_on().name),
        workdir: Some(summary.kind.project_path().unwrap_or("/work").into()),
        notes,
    }
}

fn unmade(workspace_id: JobId, status: Status, notes: Vec<Notice>) -> State {
    State { workspace_id, status, ran_on: None, workdir: None, notes }
}

/// A command has the same limits as a job's.
fn check_command(words: &[String], timeout: Duration) -> Result<(), Error> {
    let wants = Wants { timeout: Some(timeout), ..Wants::default() };
    let spec = JobSpec { wants, ..JobSpec::new(ImageRef::Host, words.to_vec()) };
    spec.check().map_err(|error| ErrorKind::Usage.because(error))
}

fn fingerprint(call: &impl serde::Serialize) -> Result<Blake3, Error> {
    Ok(Blake3::of(&serde_json::to_vec(call).map_err(Error::mismatch)?))
}
