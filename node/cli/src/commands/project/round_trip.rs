//! One command in a project's workspace: files out, the command, files back.

use api::ErrorKind;
use api::record::Skipped;
use api::workspaces::{self, Conflict, Exec, Phase, SyncProject, Synced, Workspace};
use hints::Reader;
use os::terminal::Signals;
use protocol::hint;
use protocol::hint::{Hint, Notice};
use protocol::ids::JobId;
use protocol::image::ImageRef;
use protocol::job::Status;
use protocol::workspace::exec::{Command, Program};
use serde::Serialize;

use super::remarks;
use crate::follow::attached::{self, End, Finished, Verdict};
use crate::follow::transcript::Transcript;
use crate::ports::Listeners;
use crate::{Context, Exit, Outcome};

pub struct RoundTrip<'a> {
    cx: &'a Context,
    files: workspaces::Project,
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

impl<'a> RoundTrip<'a> {
    pub fn new(cx: &'a Context, workspace: Workspace, files: workspaces::Project) -> Self {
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
            is_host_image: workspace.image == ImageRef::HOST,
            has_failed_writes: false,
            report,
        }
    }

    pub async fn run(mut self, command: Command, listeners: Listeners) -> Outcome {
        let (cx, id) = (self.cx, self.report.workspace_id);
        let before = cx.call(self.request(Phase::BeforeCommand)).await?;
        self.record(&before);

        listeners.announce(cx);
        let forwarding = listeners.forward(cx, id)?;
        let mut transcript = Transcript::new(cx)?;
        let mut signals = attached::listen()?;
        let program = command.program.clone();
        let request = Exec { target: id.to_string(), command };
        let verdict = match attached::run(cx, request, true, &mut signals, &mut transcript).await? {
            Ok(finished) => self.conclude(&finished, &program, &before, &mut signals).await,
            Err(signal) => Verdict::cancelled(Exit::signalled(signal)),
        };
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
            _ => self.fetch(signals).await,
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

    async fn fetch(&self, signals: &mut Signals) -> Result<Synced, api::Error> {
        // One more Ctrl-C may still have been meant for the command.
        let interrupted = async {
            signals.next().await;
            self.cx.note("Fetching the changed files. Press Ctrl-C again to exit now.");
            signals.next().await;
        };
        tokio::select! {
            synced = self.cx.call(self.request(Phase::AfterCommand)) => synced,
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

    fn request(&self, phase: Phase) -> SyncProject {
        SyncProject { workspace: self.report.workspace_id, project: self.files.clone(), phase }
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
