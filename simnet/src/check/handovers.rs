//! The promises of `--via`, judged from the disks of the origin and the holder.

use std::time::Duration;

use protocol::handover::State;
use protocol::ids::JobId;

use super::{Checked, Referee, Rule};
use crate::model::disk::Stored;
use crate::model::handovers::Change;

/// How long a result must wait for its origin before it may be deleted.
const LIFETIME: Duration = Duration::from_hours(14 * 24);

/// The disks of a hand-over's two computers.
#[derive(Clone, Copy)]
pub struct Disks<'a> {
    pub origin: &'a Stored,
    pub holder: &'a Stored,
}

impl Referee<'_> {
    /// The holder submits the work of `id`. `is_unfinished` says whether its submitter has that id.
    pub fn handover_started(&mut self, id: JobId, is_unfinished: bool, disks: Disks) -> Checked {
        self.tally.count("hand-overs started");
        Rule::StartsOnce.demand(
            !is_unfinished && !disks.holder.jobs.contains_key(&id),
            format_args!("{id} is submitted a second time"),
        )?;
        let state = disks.origin.handovers.handed.get(&id).map(|record| record.state);
        Rule::WithdrawnStops
            .demand(state != Some(State::Withdrawn), format_args!("{id} starts, though withdrawn"))
    }

    /// The holder has counted `passed` towards the lifetime of the ended job `id`.
    pub fn handover_aged(&mut self, id: JobId, passed: Duration) {
        *self.waited.entry(id).or_default() += passed;
    }

    /// `change` is about to land on one of `disks`.
    pub fn handover_changes(&mut self, id: JobId, change: Change, disks: Disks) -> Checked {
        let Disks { origin, holder } = disks;
        let is_collected = origin.handovers.collected.contains(&id);
        if change.deletes_result() && holder.has_held_result(id) && !is_collected {
            self.tally.count("expired results");
            let waited = self.waited.get(&id).copied().unwrap_or_default();
            return Rule::ResultReachesOrigin.demand(
                waited >= LIFETIME,
                format_args!("the only copy of {id}'s result is deleted after {waited:?}"),
            );
        }
        let Change::OriginRecord(record) = change else { return Ok(()) };
        let job = holder.jobs.get(&id);
        let verdict = job.and_then(|job| job.verdict.as_ref());
        let was_sending = origin.handovers.handed[&id].state == State::Sending;
        match record.state {
            State::Held if was_sending => {
                self.tally.count(if record.cancelled { "withdrawn too late" } else { "taken" });
                Rule::SafeToClose.demand(
                    job.is_some() && (verdict.is_some() || holder.handovers.inputs.contains(&id)),
                    format_args!("{id} is called safe, and is not on its holder's disk"),
                )?;
                Rule::WithdrawnStops.demand(
                    !record.cancelled || verdict.is_some(),
                    format_args!("{id} was cancelled while it was being sent, and runs on"),
                )
            }
            State::Withdrawn => {
                self.tally.count("withdrawn");
                Rule::WithdrawnStops
                    .demand(job.is_none(), format_args!("{id} is called withdrawn, and started"))
            }
            State::Collected => {
                self.tally.count("collected");
                Rule::ResultReachesOrigin.demand(
                    verdict.is_some_and(|verdict| is_collected || verdict.outcome().is_none()),
                    format_args!("{id} is called collected, and its result is not on its origin"),
                )
            }
            State::Lost => {
                self.tally.count("lost");
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// Whether every hand-over on this disk is over, and has left no files.
pub fn check_released(stored: &Stored) -> Checked {
    let folders = &stored.handovers;
    let open = folders.handed.iter().filter(|(_, record)| !record.closed).map(|(id, _)| id);
    let held = folders.held.iter().filter(|(id, it)| !it.released || stored.has_held_result(**id));
    let files = folders.orders.iter().chain(&folders.inputs);
    let left: Vec<_> = open.chain(held.map(|(id, _)| id)).chain(files).collect();
    Rule::HandoversEnd.demand(left.is_empty(), format_args!("{left:?} are open, or have files"))
}
