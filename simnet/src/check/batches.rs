//! The promises of a batch, judged from the jobs that it submits and from its computer's disk.

use protocol::batch::{Counts, State};
use protocol::ids::JobId;
use protocol::job::Status;

use super::{Checked, Referee, Rule};
use crate::model::BatchId;
use crate::model::disk::Stored;
use crate::scenario::BatchCall;

#[derive(Debug, Clone, Default)]
pub(super) struct History {
    /// Whether a cancel is in force.
    is_cancelled: bool,
    was_cancelled: bool,
    retries: u32,
    jobs: Vec<ItemJob>,
}

#[derive(Debug, Clone, Copy)]
struct ItemJob {
    id: JobId,
    position: usize,
    /// How often the batch had been retried when it was submitted.
    retries: u32,
}

impl Referee<'_> {
    pub fn batch_called(&mut self, batch: BatchId, call: BatchCall) {
        let history = &mut self.batches[batch];
        history.is_cancelled = call == BatchCall::Cancel;
        history.was_cancelled |= history.is_cancelled;
        history.retries += u32::from(call == BatchCall::Retry);
        if call == BatchCall::Cancel {
            for job in history.jobs.clone() {
                self.cancelled(job.id);
            }
        }
    }

    /// A restart loses the calls that were not on disk.
    pub(super) fn batches_restarted(&mut self, stored: &Stored) {
        for (batch, record) in &stored.batches.records {
            self.batches[*batch].is_cancelled = record.cancelled;
        }
    }

    /// `job` is about to be submitted. `find` gives the status of a job that no crash has lost.
    pub fn item_submitted(
        &mut self,
        (batch, position): (BatchId, usize),
        job: JobId,
        find: impl Fn(JobId) -> Option<Status>,
    ) -> Checked {
        let (plan, history) = (&self.scenario.batches[batch], &self.batches[batch]);
        let item = format!("item {position} of batch {batch}");
        Rule::CancelStopsBatch.demand(!history.is_cancelled, format_args!("{item} starts"))?;

        let earlier = history.jobs.iter().filter(|it| it.position == position);
        for (earlier, status) in earlier.filter_map(|it| Some((it, find(it.id)?))) {
            Rule::ItemRunsOnce.demand(
                earlier.retries < history.retries
                    && matches!(status, Status::Failed | Status::Cancelled),
                format_args!("{item} gets a job, though {} is {status}", earlier.id),
            )?;
            self.tally.count("retried items");
        }

        // The batches of one scenario have the same items.
        let mut others = self.batches.iter().flat_map(|other| &other.jobs);
        Rule::KeyRunsOnce.demand(
            plan.items[position].key.is_none()
                || self.batches.iter().any(|any| any.retries > 0)
                || !others.any(|other| other.position == position && find(other.id).is_some()),
            format_args!("{item} gets a job, though its key has one"),
        )?;

        let unfinished =
            history.jobs.iter().filter_map(|it| find(it.id)).filter(|it| !it.is_final());
        let count = unfinished.count() + 1;
        Rule::WithinConcurrency.demand(
            plan.bounds.concurrency.is_none_or(|most| count <= most.get() as usize),
            format_args!("batch {batch} has {count} jobs at once"),
        )?;

        let retries = history.retries;
        self.batches[batch].jobs.push(ItemJob { id: job, position, retries });
        Ok(())
    }

    /// A record of `batch` has reached its computer's disk, which now holds `stored`.
    pub fn batch_stored(&mut self, batch: BatchId, stored: &Stored) -> Checked {
        let (record, runs) = (stored.batches.records[&batch], &stored.batches.runs[&batch]);
        if !record.status.is_final() {
            return Ok(());
        }
        self.tally.count(match record.status {
            Status::Succeeded => "succeeded batches",
            Status::Cancelled => "cancelled batches",
            _ => "failed batches",
        });
        let status_of = |job: JobId| stored.jobs.get(&job).map(|job| job.status());
        let mut states = Vec::new();
        for (position, item) in self.scenario.batches[batch].items.iter().enumerate() {
            let run = runs.get(&item.same_as.unwrap_or(position));
            let state = run.and_then(|run| run.state).unwrap_or(State::NotStarted);
            let verdict = run.and_then(|run| status_of(run.execution?)).map(State::from);
            let may_be_left_out = item.is_refused || self.batches.iter().any(|it| it.was_cancelled);
            Rule::ItemEndsWithJob.demand(
                state.is_final()
                    && Some(state) == verdict.or(may_be_left_out.then_some(State::NotStarted)),
                format_args!("item {position} of batch {batch} is {state:?}, its job {verdict:?}"),
            )?;
            states.push(if item.is_refused { State::Refused } else { state });
        }
        let mut jobs = self.batches[batch].jobs.iter().filter_map(|job| status_of(job.id));
        let has_succeeded = states.iter().all(|state| *state == State::Succeeded);
        Rule::ItemEndsWithJob.demand(
            jobs.all(Status::is_final)
                && has_succeeded == (record.status == Status::Succeeded)
                && record.counts == Counts::from_iter(states),
            format_args!("batch {batch} ends as {record:?}, which its items and jobs do not show"),
        )
    }
}

/// Whether every batch on this disk has ended.
pub fn check_ended(stored: &Stored) -> Checked {
    stored.batches.records.iter().try_for_each(|(batch, record)| {
        Rule::BatchesEnd.demand(record.status.is_final(), format_args!("batch {batch} goes on"))
    })
}
