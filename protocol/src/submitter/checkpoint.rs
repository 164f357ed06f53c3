//! Which attempts a job takes its checkpoints from, and the notes about them.

use super::job::{Job, Stage};
use super::lifecycle::{Context, Lifecycle};
use crate::hint::Notice;
use crate::ids::AttemptId;

/// A job that has this many notes gets no more from its driver.
const MAX_NOTES: usize = 20;

impl Job {
    /// Whether it takes snapshots from `attempt`. A worker that was given up for lost may return
    /// while another runs the job, and the two must not take turns to replace the checkpoint.
    pub fn takes_snapshots_from(&self, attempt: AttemptId) -> bool {
        self.runner().is_some_and(|runner| runner.id == attempt && runner.stage == Stage::Running)
    }

    /// Whether `attempt` is open, and its worker has not fallen silent.
    pub fn hears_from(&self, attempt: AttemptId) -> bool {
        self.open.iter().any(|open| open.id == attempt && !open.silent)
    }
}

impl Lifecycle {
    pub(super) fn add_note(&mut self, cx: &mut Context<'_>, note: Notice) {
        let notes = &mut self.job.notes;
        if self.job.verdict.is_none() && notes.len() < MAX_NOTES && !notes.contains(&note) {
            notes.push(note);
            self.save(cx);
        }
    }
}
