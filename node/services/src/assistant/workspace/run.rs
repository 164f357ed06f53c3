//! Takes one command through its steps in the background: files in, the command, files out.

use std::path::PathBuf;
use std::time::Duration;

use api::record::{JobError, JobRecord, Skipped};
use api::workspaces::{Conflict, Phase, Project, Synced};
use api::{Activity, Error, ErrorKind, Progress, Update, Updates};
use content::allowed::Allowed;
use content::files::renaming_note;
use os::blocking;
use os::frames::Stream;
use protocol::hint;
use protocol::hint::{Hint, Notice, Param};
use protocol::ids::JobId;
use protocol::job::{Ending, ErrorCode, Status};
use protocol::text::printable;
use protocol::units::{Bytes, show_duration};
use protocol::workspace::exec::{self, Program};
use tokio::sync::{OwnedMutexGuard, mpsc};
use tokio::time::Instant;

use super::attach::attach;
use super::cell::{self, Cell};
use super::commands::{Command, Identity};
use crate::assistant::AssistantService;
use crate::workspaces::assistant::Confined;

/// How many conflicts of one merge are named.
const MAX_CONFLICTS_NAMED: usize = 20;

/// What to run.
pub(super) struct Order {
    pub workspace: JobId,
    pub words: Vec<String>,
    pub stdin: Vec<u8>,
    pub timeout: Duration,
    pub cell: Option<Cell>,
}

/// The workspace of a command that has started.
struct Entered {
    workspace: Confined,
    project: Option<Project>,
    /// Held by a cell.
    _turn: Option<OwnedMutexGuard<()>>,
}

impl AssistantService {
    /// Starts `order`, unless the same call has before.
    pub(super) async fn launch(&self, identity: Identity, order: Order) -> Result<Command, Error> {
        if let Some(earlier) = self.commands.earlier(identity).await? {
            return Ok(earlier);
        }
        // Whatever can be refused is refused before there is a record.
        let (id, creations) = (order.workspace, &self.workspaces.creations);
        if !creations.get(id).is_some_and(|creation| creation.is_unfinished()) {
            creations.wait(id, &mpsc::channel(1).0).await?;
            self.workspaces.find_for_assistant(id).await?.project().await?;
        }
        let shown = match &order.cell {
            Some(cell) => vec![cell.language.into()],
            None => order.words.clone(),
        };
        let start = |command| {
            self.workspaces.background.spawn(self.clone().run_command(command, order));
        };
        self.commands.add(identity, id, shown, start).await
    }

    async fn run_command(self, command: Command, order: Order) {
        let (updates, mut news) = mpsc::channel(1);
        let working = async {
            let updates = updates;
            Box::pin(self.carry_out(&command, &order, &updates)).await
        };
        let listening = async {
            while let Some(update) = news.recv().await {
                command.update(|record| match update {
                    Update::Progress(progress) => record.progress = Some(progress),
                    Update::Warning(notice) => record.notes.push(for_workspace(notice)),
                    Update::Stdout(_) | Update::Stderr(_) | Update::Note(_) => {}
                });
            }
        };
        let (status, ()) = tokio::join!(working, listening);
        self.commands
            .finish(&command, JobRecord { status, progress: None, ..command.record() })
            .await;
    }

    /// Fills in the command's record, and returns its final status.
    async fn carry_out(&self, command: &Command, order: &Order, updates: &Updates) -> Status {
        let began = Instant::now();
        let entering = self.enter(command, order, updates);
        let (entered, stream) = match command.cancelled.run_until_cancelled(entering).await {
            Some(Ok(entered)) => entered,
            Some(Err(error)) => return fail(command, error_code(error.code), error.into()),
            None => return Status::Cancelled,
        };
        let (started, computer) = (Instant::now(), entered.workspace.ran_on().name);
        command.update(|record| {
            record.status = Status::Running;
            record.timings.preparing_ms = millis_since(began);
        });
        let (activity, on) = (Activity::Running, Some(computer.clone()));
        let progress = Progress { activity, computer: on, done_bytes: 0, total_bytes: 0 };
        updates.send(Update::Progress(progress)).await.ok();

        let (ending, dropped) =
            attach(stream, &order.stdin, &command.logs, &command.cancelled).await;
        let (ending, has_outputs) = match order.cell {
            Some(_) => cell::read_ending(ending),
            None => (ending, false),
        };
        let (ended, is_cancelled) = (Instant::now(), command.cancelled.is_cancelled());
        command.update(|record| {
            record.status = Status::Collecting;
            record.timings.running_ms = millis_since(started);
            record.dropped_bytes = dropped.0;
            record.truncated = dropped > Bytes::ZERO;
            if let Ending::Exited(code) = ending {
                record.exit_code = Some(code);
            }
        });
        let cell = order.cell.as_ref().filter(|_| has_outputs);
        let collected = self.collect(command, cell, &entered, &ending, updates).await;
        command.update(|record| record.timings.collecting_ms = millis_since(ended));

        let (status, uncollected) = match (failure(&ending, order, &computer), collected) {
            (None, Ok(())) => (Status::Succeeded, None),
            (None, Err(cause)) => (fail(command, ErrorCode::Output, cause), None),
            (Some(_), collected) if is_cancelled => (Status::Cancelled, collected.err()),
            (Some((code, cause)), collected) => (fail(command, code, cause), collected.err()),
        };
        command.update(|record| record.notes.extend(uncollected));
        status
    }

    /// Sends the files, and starts the command.
    async fn enter(
        &self,
        command: &Command,
        order: &Order,
        updates: &Updates,
    ) -> Result<(Entered, Stream), Error> {
        let _turn = match order.cell {
            Some(_) => Some(self.workspaces.take_turn_for_cell(order.workspace).await),
            None => None,
        };
        self.workspaces.creations.wait(order.workspace, updates).await?;
        let workspace = self.workspaces.recall_for_assistant(order.workspace).await?;
        let (image, ran_on) = (workspace.summary().image.clone(), workspace.ran_on());
        command.update(|record| {
            record.image = image;
            record.ran_on = Some(ran_on);
        });
        let project = workspace.project().await?;
        if let Some(project) = &project {
            let synced = workspace.sync(project, Phase::BeforeCommand, updates).await?;
            command.update(|record| note_merge(record, synced));
        }
        if let Some(cell) = &order.cell {
            self.pass_on_mine(cell, project.as_ref()).await?;
            command.update(|record| record.notes.extend(renaming_note(&cell.inputs)));
            cell.send_inputs(&workspace, updates).await?;
        }
        let (program, timeout) = (Program::Words(order.words.clone()), Some(order.timeout));
        let request = exec::Command { program, timeout, ..exec::Command::default() };
        let stream = workspace.exec(&request, updates).await?;
        Ok((Entered { workspace, project, _turn }, stream))
    }

    /// A file that must stay on own computers marks the folder that the cell may copy it to.
    async fn pass_on_mine(&self, cell: &Cell, project: Option<&Project>) -> Result<(), Error> {
        let Some(root) = project.map(|it| PathBuf::from(&it.root)) else { return Ok(()) };
        let (jobs, inputs) = (self.jobs.clone(), cell.inputs.clone());
        blocking::run(move || -> Result<(), Error> {
            if jobs.has_mine(&inputs)? {
                Allowed::mark_mine(&jobs.home, &root)?;
            }
            Ok(())
        })
        .await
    }

    /// Brings back the folder's changes, and the outputs of `cell`.
    async fn collect(
        &self,
        command: &Command,
        cell: Option<&Cell>,
        Entered { workspace, project, .. }: &Entered,
        ending: &Ending,
        updates: &Updates,
    ) -> Result<(), Notice> {
        const LATER: &str = "its changes to the folder are not fetched until the next command";
        // The sandbox has stopped or is out of reach. Entering it would start it again.
        if !matches!(ending, Ending::Exited(_) | Ending::Timeout | Ending::OutOfMemory) {
            let has_run = !matches!(ending, Ending::CommandNotFound(_));
            return if has_run && project.is_some() { Err(LATER.into()) } else { Ok(()) };
        }
        if let Some(project) = project {
            let synced = workspace.sync(project, Phase::AfterCommand, updates).await;
            let synced = synced.map_err(|error| Notice::from(error).about(LATER))?;
            command.update(|record| note_merge(record, synced));
        }
        if let Some(cell) = cell {
            let fetched = cell.fetch_outputs(workspace, &self.jobs.files, updates).await;
            let (outputs, skipped) = fetched
                .map_err(|error| Notice::from(error).about("cannot fetch the cell's files"))?;
            command.update(|record| {
                record.output_count = outputs.len() as u64;
                record.output_bytes = outputs.iter().map(|output| output.size).sum();
                record.outputs = outputs;
                record.skipped.extend(skipped);
            });
        }
        Ok(())
    }
}

fn fail(command: &Command, code: ErrorCode, cause: Notice) -> Status {
    let Notice { text, hint } = for_workspace(cause);
    command.update(|record| record.error = Some(JobError { code, message: text, hint }));
    Status::Failed
}

/// Replaces a hint about memory or disk, which would be worded with the parameters of `run_job`.
fn for_workspace(notice: Notice) -> Notice {
    let names = |param: Param| notice.hint.iter().any(|hint| hint.parts.contains(&param.into()));
    match (names(Param::Memory), names(Param::Disk)) {
        (true, _) => Notice::new(notice.text, more_memory()),
        (_, true) => Notice::new(notice.text, more_disk()),
        _ => notice,
    }
}

fn more_memory() -> Hint {
    hint!["start one with more, with `workspace_start`'s `memoryMb`"]
}

fn more_disk() -> Hint {
    hint!["delete files in it"]
}

/// Tells what one merge changed in the person's folder, and what it could not.
fn note_merge(
    record: &mut JobRecord,
    Synced { returned, conflicts, skipped, moved_refs, .. }: Synced,
) {
    if returned > 0 {
        record
            .notes
            .push(format!("files made, changed or deleted in the folder: {returned}").into());
    }
    record.notes.extend(conflicts.iter().take(MAX_CONFLICTS_NAMED).map(describe_conflict));
    if conflicts.len() > MAX_CONFLICTS_NAMED {
        let more = conflicts.len() - MAX_CONFLICTS_NAMED;
        record.notes.push(format!("conflict: the same holds for {more} more files").into());
    }
    if moved_refs {
        let text = "a git ref was moved in the workspace, but nothing under .git comes back";
        record.notes.push(Notice::new(text, hint!["leave commits to the person"]));
    }
    let is_new = |skipped: &Skipped| !record.skipped.contains(skipped);
    let new: Vec<_> = skipped.into_iter().filter(is_new).collect();
    record.skipped.extend(new);
}

fn describe_conflict(Conflict { path, saved_as }: &Conflict) -> Notice {
    let fate = match saved_as {
        Some(copy) => format!("the workspace's version is saved beside it as {}", printable(copy)),
        None => "the workspace had deleted it".into(),
    };
    let path = printable(path);
    format!("conflict: {path} also changed in the person's folder, where it is kept; {fate}").into()
}

/// Why a command that ended so on `computer` did not succeed, if it did not.
fn failure(ending: &Ending, order: &Order, computer: &str) -> Option<(ErrorCode, Notice)> {
    let limit = show_duration(order.timeout);
    Some(match ending {
        Ending::Exited(0) => return None,
        Ending::Exited(code) => {
            (ErrorCode::Exit, format!("the command exited with code {code}").into())
        }
        Ending::Timeout if order.cell.is_some() => (
            ErrorCode::Timeout,
            Notice::new(
                format!("the cell was interrupted at its time limit of {limit}"),
                hint!["go on with another cell, or give it more with `timeout_seconds`"],
            ),
        ),
        Ending::Timeout => (
            ErrorCode::Timeout,
            Notice::new(
                format!("the command was stopped at its time limit of {limit}"),
                hint!["give it more with `timeoutSec`"],
            ),
        ),
        Ending::OutOfMemory | Ending::Evicted => (
            ErrorCode::OutOfMemory,
            Notice::new(format!("the workspace ran out of memory on {computer}"), more_memory()),
        ),
        Ending::DiskLimit | Ending::DiskFull => (
            ErrorCode::DiskLimit,
            Notice::new(
                format!("the workspace reached its disk limit, or filled the disk of {computer}"),
                more_disk(),
            ),
        ),
        Ending::CommandNotFound(why) => (ErrorCode::CommandNotFound, printable(why).into()),
        Ending::Cancelled | Ending::CancelledByOwner | Ending::Interrupted => (
            ErrorCode::WorkerLost,
            format!("the workspace on {computer} was stopped while the command ran").into(),
        ),
        Ending::Image(why) | Ending::Input(why) | Ending::Output(why) | Ending::Fault(why) => (
            ErrorCode::WorkerLost,
            format!("the command on {computer} was lost: {}", printable(why)).into(),
        ),
    })
}

/// The code for a command that could not be started.
fn error_code(kind: ErrorKind) -> ErrorCode {
    match kind {
        ErrorKind::Image => ErrorCode::Image,
        ErrorKind::Output => ErrorCode::Output,
        ErrorKind::Conflict | ErrorKind::NotFound => ErrorCode::NoComputer,
        ErrorKind::Node | ErrorKind::DiskFull => ErrorCode::WorkerLost,
        _ => ErrorCode::Input,
    }
}

fn millis_since(start: Instant) -> u64 {
    start.elapsed().as_millis().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use protocol::workspace::host::explain;

    use super::*;

    #[test]
    fn the_hint_for_a_workspace_that_died_names_no_parameter_of_a_job() {
        let hint_after = |ending: Ending| for_workspace(explain(&ending)).hint;
        assert_eq!(hint_after(Ending::OutOfMemory), Some(more_memory()));
        assert_eq!(hint_after(Ending::DiskLimit), Some(more_disk()));
        assert_eq!(hint_after(Ending::Timeout), None);
    }
}
