//! A snapshot of an unfinished job.

use api::record::Waiting;
use api::{Activity, Progress};
use protocol::accounting::Due;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::placement::Obstacle;
use protocol::submitter::{Attempt, MAX_REASONS, Stage, Submitter, Survey};
use store::Entry;

use super::{Open, Submitting};

/// A job, and what is happening to it.
#[derive(Debug, Clone)]
pub struct JobSnapshot {
    pub entry: Entry,
    /// `None` once it has ended.
    pub progress: Option<Progress>,
}

impl Submitting {
    /// The job `id`, if it is unfinished. A verdict is not shown until it is on disk.
    pub fn snapshot(&self, id: JobId) -> Option<JobSnapshot> {
        let state = self.state.lock();
        let (mut job, local) = (state.machine.job(id)?.clone(), state.jobs.get(&id)?.local.clone());
        let has_verdict = job.verdict.take().is_some();
        let must_wait = |due: &Due| {
            let communities = &self.context.transport.communities;
            has_verdict
                && communities.read(|accounts| accounts.must_compare(due.deal.terms.community))
        };
        let progress = match job.lead().filter(|_| job.status() != Status::Queued) {
            _ if job.dues.iter().any(must_wait) => {
                let name = state.machine.name_of(self.context.transport.me());
                let message = "signs for the result once it has compared its accounting records with a member's \
                               computer or one of yours, and none is online";
                let waiting = Waiting::new(name, "cannot_pay", message);
                let activity = Activity::Waiting(vec![waiting]);
                Progress { activity, computer: None, done_bytes: 0, total_bytes: 0 }
            }
            Some(lead) => {
                let open = state.attempts.get(&lead.id).cloned().unwrap_or_default();
                self.progress(&state.machine, lead, open, job.pick.is_some(), local.batch)
            }
            None => {
                let survey = state.machine.explain(self.context.now(), id);
                let activity = Activity::Waiting(self.reasons(&state.machine, &survey));
                Progress { activity, computer: None, done_bytes: 0, total_bytes: 0 }
            }
        };
        Some(JobSnapshot { entry: Entry { job, local }, progress: Some(progress) })
    }

    /// Why each computer in `survey` cannot start the job, sorted by name.
    pub fn reasons(&self, machine: &Submitter, survey: &Survey) -> Vec<Waiting> {
        let reason = |(id, obstacle): &(_, Obstacle)| {
            let known =
                self.context.transport.mesh.problem(*id).filter(|_| *obstacle == Obstacle::Offline);
            let message = known.map_or_else(|| Notice::of(obstacle), Notice::from);
            Waiting::new(machine.name_of(*id), obstacle.code(), message)
        };
        let mut reasons: Vec<_> = survey.obstacles.iter().take(MAX_REASONS).map(reason).collect();
        reasons.sort_by(|a, b| a.name.cmp(&b.name));
        reasons
    }

    fn progress(
        &self,
        machine: &Submitter,
        lead: &Attempt,
        open: Open,
        is_picked: bool,
        batch: Option<JobId>,
    ) -> Progress {
        let (activity, done_bytes, total_bytes) = match (&lead.stage, open.held_up) {
            _ if open.logs_held_up.is_some() => {
                let name = machine.name_of(self.context.transport.me());
                let message = open.logs_held_up.unwrap_or_default();
                let waiting = Waiting::new(name, "cannot_save", message);
                (Activity::Waiting(vec![waiting]), 0, 0)
            }
            (Stage::Offered | Stage::Preparing, _) => match open.preparation {
                Some(news) => (news.step.into(), news.done.0, news.total.0),
                None => (Activity::Inputs, 0, 0),
            },
            (Stage::Running, _) => (Activity::Running, 0, 0),
            (Stage::Finished(outcome), None) => {
                (Activity::Outputs, open.outputs.done().0, outcome.output_size.0)
            }
            (Stage::Aside(..), None) if is_picked => (Activity::Outputs, 0, 0),
            (Stage::Aside(..), None) => (Activity::Checking, 0, 0),
            (Stage::Finished(_) | Stage::Aside(..), Some(why)) => {
                let (name, job) =
                    (machine.name_of(self.context.transport.me()), batch.unwrap_or(lead.id.job));
                let message = Notice::new(
                    format!("{why}. The result waits until it can be saved"),
                    hint![Action::Save.on(job), " sends it elsewhere"],
                );
                let waiting = Waiting::new(name, "cannot_save", message);
                (Activity::Waiting(vec![waiting]), 0, 0)
            }
        };
        let name =
            lead.hire.as_ref().map_or_else(|| machine.name_of(lead.worker), |it| it.name.clone());
        Progress { activity, computer: Some(name), done_bytes, total_bytes }
    }
}
