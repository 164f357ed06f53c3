//! One command in a project's workspace: files out, the command, files back.

use api::ErrorKind;
use api::record::Skipped;
use api::workspaces::{
    self, Conflict, Entered, FetchChanges, ProjectRun, RunInProject, Synced, Workspace,
};
use hints::Reader;
use os::terminal::Signals;
use protocol::hint;
use protocol::hint::{Hint, Notice};
use protocol::ids::JobId;
use protocol::image::ImageRef;
use protocol::job::{Ending, Status};
use protocol::workspace::exec::Program;
use protocol::workspace::wire::SessionId;
use serde::Serialize;

use super::remarks;
use crate::follow::attached::{self, End, Finished, Started, Verdict};
use crate::follow::transcript::Transcript;
use crate::ports::Listeners;
use crate::{Context, Exit, Outcome};

struct RoundTrip<'a> {
    cx: &'a Context,
    files: workspaces::Project,
    /// `None` until the command has started.
    session: Option<SessionId>,
    is_host_image: bool,
    has_failed_writes: bool,
    report: Report,
}

/// What `--json` prints, beside the command's verdict and output.
#[derive(Serialize)]
struct Report {
    workspace_id: JobId,
    name: String,
    ran_on: String,
    sent: u64,
    returned: u64,
    /// Whether the command's changes have been fetched.
    synced: bool,
    conflicts: Vec<Conflict>,
    moved_refs: bool,
    git_changes: Vec<String>,
    skipped: Vec<Skipped>,
    stayed: Vec<String>,
    notes: Vec<Notice>,
}

#[derive(Serialize)]
struct Fields<'a> {
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    verdict: &'a Verdict,
}

pub async fn run(cx: &Context, request: RunInProject, listeners: Listeners) -> Outcome {
    let (files, program) = (request.project.clone(), request.command.program.clone());
    let window = request.command.terminal;
    let transcript = Transcript::new(cx)?;
    let mut signals = attached::listen()?;
    let (reply, stream) = match attached::start(cx, request, &mut signals).await? {
        Ok(opened) => opened,
        Err(signal) => {
            let verdict = Verdict::cancelled(Exit::signalled(signal));
            let printed = transcript.print(&Reader::Terminal.json(&verdict))?;
            return Ok(if printed == Exit::SUCCESS { verdict.exit } else { printed });
        }
    };
    let ProjectRun { workspace, before, session } = reply;
    let entered = Entered { id: workspace.workspace_id, ran_on: workspace.ran_on.clone() };
    let mut round_trip = RoundTrip::new(cx, workspace, files);
    round_trip.record(&before);
    round_trip.session = Some(session?);
    let started = Started { entered, stream, window };
    round_trip.follow(started, &before, &program, listeners, &mut signals, transcript).await
}

impl<'a> RoundTrip<'a> {
    fn new(cx: &'a Context, workspace: Workspace, files: workspaces::Project) -> Self {
        let report = Report {
            workspace_id: workspace.workspace_id,
            name: workspace.name,
            ran_on: workspace.ran_on,
            sent: 0,
            returned: 0,
            synced: false,
            conflicts: Vec::new(),
            moved_refs: false,
            git_changes: Vec::new(),
            skipped: Vec::new(),
            stayed: Vec::new(),
            notes: Vec::new(),
        };
        Self {
            cx,
            files,
            session: None,
            is_host_image: workspace.image == ImageRef::HOST,
            has_failed_writes: false,
            report,
        }
    }

    async fn follow(
        mut self,
        started: Started,
        before: &Synced,
        program: &Program,
        listeners: Listeners,
        signals: &mut Signals,
        mut transcript: Transcript<'_>,
    ) -> Outcome {
        let cx = self.cx;
        listeners.announce(cx);
        let forwarding = listeners.forward(cx, self.report.workspace_id)?;
        let finished = attached::follow(cx, started, true, signals, &mut transcript).await?;
        let verdict = self.conclude(&finished, program, before, signals).await;
        forwarding.drain().await;

        let Report { synced, conflicts, moved_refs, git_changes, .. } = &self.report;
        // Otherwise the command's own code would say that the project is as the command left it.
        let is_incomplete = !conflicts.is_empty()
            || *moved_refs
            || !git_changes.is_empty()
            || self.has_failed_writes
            || (!synced && verdict.status != Status::Cancelled);
        let exit = if is_incomplete { Exit::FAILURE } else { verdict.exit };
        let fields = Reader::Terminal.json(&Fields { report: &self.report, verdict: &verdict });
        let printed = transcript.print(&fields)?;
        Ok(if printed == Exit::SUCCESS { exit } else { printed })
    }

    /// Fetches the command's changes, however it ended, and says what the person should know.
    async fn conclude(
        &mut self,
        finished: &Finished,
        program: &Program,
        before: &Synced,
        signals: &mut Signals,
    ) -> Verdict {
        let verdict = Verdict::of(&finished.end, &self.report.ran_on);
        verdict.explain(self.cx);
        if self.is_host_image
            && let Some(remark) = remarks::missing_program(program, finished)
        {
            self.remark(remark);
        }
        let after = match finished.end {
            // A message could wait for the same reader as the command's output does.
            End::GaveUp(_) if self.cx.console.is_writing() => return verdict,
            End::GaveUp(_) => Err(ErrorKind::Node.because("the link is down")),
            // The command may still be running there.
            End::Lost | End::Ended(Ending::Fault(_)) | End::Unwritten(_, Ending::Fault(_)) => {
                self.fetch(None, signals).await
            }
            _ => self.fetch(self.session, signals).await,
        };
        match after {
            Ok(after) => self.take_changes(before, after, &verdict, &finished.tail),
            Err(error) => {
                let next = "they stay in the workspace, and the next `pitchin do` fetches them";
                let advice = match error.hint {
                    Some(first) => Hint { parts: [first.parts, hint!["; ", next].parts].concat() },
                    None => hint![next],
                };
                let text = format!("cannot fetch the command's changes: {}", error.message);
                self.remark(Notice::new(text, advice));
            }
        }
        verdict
    }

    async fn fetch(
        &self,
        after: Option<SessionId>,
        signals: &mut Signals,
    ) -> Result<Synced, api::Error> {
        let (workspace, project) = (self.report.workspace_id, self.files.clone());
        // One more Ctrl-C may still have been meant for the command.
        let interrupted = async {
            signals.next().await;
            self.cx.note("Fetching the changed files. Press Ctrl-C again to exit now.");
            signals.next().await;
        };
        tokio::select! {
            synced = self.cx.call(FetchChanges { workspace, project, after }) => synced,
            () = interrupted => {
                self.cx.console.progress(None);
                Err(ErrorKind::Output.because("it was interrupted"))
            }
        }
    }

    fn take_changes(&mut self, before: &Synced, after: Synced, verdict: &Verdict, output: &str) {
        self.record(&after);
        if after.moved_refs {
            self.remark(remarks::moved_refs());
        }
        if let Some(remark) = remarks::git_changes(&after.git_changes) {
            self.remark(remark);
        }
        // Higher codes are those of signals, which no missing file explains.
        if matches!(verdict.exit_code, Some(1..128))
            && let Some(remark) = remarks::maybe_wanted(&after.unsent, output)
        {
            self.remark(remark);
        }
        if let Some(line) = remarks::newly_stayed(&before.stayed, &after.stayed) {
            self.cx.note(line);
        }
        self.report.synced = true;
        self.report.moved_refs = after.moved_refs;
        self.report.git_changes = after.git_changes;
        self.report.stayed = after.stayed;
    }

    /// Adds what one merge did to the report.
    fn record(&mut self, synced: &Synced) {
        self.has_failed_writes |= synced.has_failed_writes;
        self.report.sent += synced.sent;
        self.report.returned += synced.returned;
        for conflict in &synced.conflicts {
            self.remark(remarks::conflict(conflict));
            self.report.conflicts.push(conflict.clone());
        }
        let is_new = |skipped: &&Skipped| !self.report.skipped.contains(skipped);
        let skipped: Vec<_> = synced.skipped.iter().filter(is_new).cloned().collect();
        if !skipped.is_empty() {
            self.remark(remarks::skipped(&skipped));
            self.report.skipped.extend(skipped);
        }
    }

    /// Says `remark` on stderr now, or keeps it for the JSON object.
    fn remark(&mut self, remark: Notice) {
        if self.cx.json {
            self.report.notes.push(remark);
        } else {
            self.cx.explain(&remark.text, remark.hint.as_ref());
        }
    }
}
