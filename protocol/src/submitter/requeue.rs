//! Decides whether an attempt failed because of where it ran, and if so queues the job again.
//!
//! A job moves only if an own computer that is online has what its worker lacked. Otherwise the
//! failure is the job's own, and its result is collected like any other.

use std::time::Duration;

use super::job::Attempt;
use super::lifecycle::{Context, Lifecycle};
use super::needs::Need;
use super::verdict::Source;
use super::{Computer, Effect};
use crate::ids::{AttemptId, ComputerId};
use crate::job::{Ending, Outcome, Program};
use crate::placement;
use crate::time::Instant;
use crate::units::Bytes;

/// The most times that one job is queued again for an eviction or a need.
const MAX_REQUEUES: u32 = 10;
/// How long a failed job waits to hear whether another computer has its program.
const AWAIT_LOOKUP: Duration = Duration::from_secs(6);
/// An evicted job reserves at least this fraction of its worker's memory the next time.
const LEAST_ESTIMATE_DIVISOR: u64 = 16;

/// What is to become of a finished attempt.
pub(super) enum Review {
    Collect,
    AwaitLookup,
    Requeued,
}

impl Lifecycle {
    /// Looks at a result before it is collected.
    pub(super) fn review_result(
        &mut self,
        cx: &mut Context<'_>,
        attempt: &Attempt,
        outcome: &Outcome,
    ) -> Review {
        if self.job.cancelled || self.collecting == Some(attempt.id) {
            return Review::Collect;
        }
        let may_run_again = !self.job.request.runs_at_most_once()
            || matches!(outcome.ending, Ending::CommandNotFound(_));
        let may_requeue = may_run_again && self.job.requeued < MAX_REQUEUES;
        let name = Source::of(cx.fleet, attempt).name;
        let note = if outcome.ending == Ending::Evicted {
            self.raise_memory_estimate(cx, outcome);
            format!("the jobs on {name} together ran out of memory, so this one was queued again")
        } else {
            let Some(need) = Need::shown_by(&self.job.request.spec, outcome) else {
                return Review::Collect;
            };
            let Some(need) = self.need_met_elsewhere(cx, attempt, need.clone()) else {
                return match need {
                    Need::Program(program) if self.looks_up(cx, attempt, &program) => {
                        Review::AwaitLookup
                    }
                    _ => self.retract_needs(cx, &need),
                };
            };
            if attempt.hire.is_some() {
                // It is paid for first, and goes home once it is set aside.
                return Review::Collect;
            }
            if let Some(batch) = &mut cx.batch {
                batch.misplaced(attempt.worker, Some(&need));
            }
            // The result answers a lookup, so the batch's next item need not wait for one.
            if let (Need::Program(program), Some(worker)) =
                (&need, cx.fleet.get_mut(&attempt.worker))
            {
                worker.finish_lookup(cx.now, program.clone(), false);
            }
            let note = match &need {
                Need::Program(program) => format!("{name} has no program `{}`", program.name),
                Need::Memory(_) => format!("{name} has too little memory for this job"),
                Need::Disk(_) => format!("{name} has too little disk for this job"),
            };
            self.job.needs.extend(may_requeue.then_some(need));
            format!("{note}, so it was queued for another computer")
        };
        if !may_requeue {
            return Review::Collect;
        }
        let note = note.into();
        if !self.job.notes.contains(&note) {
            self.job.notes.push(note);
        }
        self.job.requeued += 1;
        self.close(cx, attempt.id);
        self.save(cx);
        Review::Requeued
    }

    /// `need`, if another own computer meets it. A job that has already moved once for the same
    /// reason asks for the largest computer, so that it does not climb through every size.
    pub(super) fn need_met_elsewhere(
        &self,
        cx: &Context<'_>,
        attempt: &Attempt,
        need: Need,
    ) -> Option<Need> {
        let is_repeat = self.job.needs.iter().any(|earlier| earlier.is_same_kind(&need));
        let able: Vec<_> = self
            .other_workers(cx, attempt.worker)
            .filter(|(_, it)| it.advert(cx.now).is_some() && need.check(it).is_ok())
            .filter_map(|(_, it)| Some(it.profile.as_ref()?.capacity))
            .collect();
        let largest_memory = able.iter().map(|capacity| capacity.memory).max()?;
        let largest_disk = able.iter().map(|capacity| capacity.disk).max()?;
        match need {
            Need::Program(_) if self.job.needs.contains(&need) => None,
            Need::Memory(_) if is_repeat => Some(Need::Memory(largest_memory)),
            // Free disk changes from one moment to the next.
            Need::Disk(least) if is_repeat => {
                Some(Need::Disk(least.max(Bytes(largest_disk.0 / 16 * 15))))
            }
            need => Some(need),
        }
    }

    /// The full computers but `except` that could run the job, as far as is known.
    pub(super) fn other_workers<'a>(
        &'a self,
        cx: &'a Context<'_>,
        except: ComputerId,
    ) -> impl Iterator<Item = (ComputerId, &'a Computer)> {
        let request = &self.job.request;
        let is_allowed = move |id| request.on.map_or(request.away != Some(id), |on| on == id);
        let can_run = move |computer: &Computer| {
            let Some(profile) = &computer.profile else { return false };
            let needs = self.job.needs.iter().map(|need| need.check(computer).err());
            let obstacles = needs.chain([placement::suits(&request.spec, profile).err()]);
            !obstacles.flatten().any(|obstacle| obstacle.is_lasting())
        };
        let own = cx
            .own
            .iter()
            .filter(move |id| !cx.is_limited(**id))
            .filter_map(|id| Some((*id, cx.fleet.get(id)?)));
        own.filter(move |(id, computer)| *id != except && is_allowed(*id) && can_run(computer))
    }

    /// Asks the other computers for `program`. Returns whether an answer is still to come.
    fn looks_up(&mut self, cx: &mut Context<'_>, attempt: &Attempt, program: &Program) -> bool {
        let since = self.lookup_started(cx.now, attempt.id);
        let unanswered: Vec<_> = self
            .other_workers(cx, attempt.worker)
            .filter(|(_, it)| it.programs.get(program).is_none_or(|lookup| lookup.at < since))
            .filter(|(_, it)| it.advert(cx.now).is_some() || cx.now < Instant::START + AWAIT_LOOKUP)
            .map(|(id, _)| id)
            .collect();
        for &worker in &unanswered {
            if cx.fleet.get_mut(&worker).is_some_and(|it| it.start_lookup(cx.now, program)) {
                cx.effects.push(Effect::FindProgram(worker, program.clone()));
            }
        }
        !unanswered.is_empty() && cx.now - since < AWAIT_LOOKUP
    }

    fn lookup_started(&mut self, now: Instant, id: AttemptId) -> Instant {
        self.lookup.take_if(|(other, _)| *other != id);
        self.lookup.get_or_insert((id, now)).1
    }

    /// A job that fails on the largest computer too says nothing about the size of its batch.
    fn retract_needs(&self, cx: &mut Context<'_>, unmet: &Need) -> Review {
        let mut needs = self.job.needs.clone();
        needs.retain(|need| need.is_same_kind(unmet) && !matches!(need, Need::Program(_)));
        if let Some(batch) = &mut cx.batch {
            batch.retract(&needs);
        }
        Review::Collect
    }

    /// An evicted job had not reached its peak, so the next attempt reserves twice what it held.
    fn raise_memory_estimate(&mut self, cx: &mut Context<'_>, outcome: &Outcome) {
        let spec = &mut self.job.request.spec;
        if spec.wants.memory.is_some() {
            return;
        }
        let held = outcome.usage.peak_memory.max(spec.memory_estimate.unwrap_or_default());
        let all = outcome.limits.memory;
        let estimate = (held + held).clamp(Bytes(all.0 / LEAST_ESTIMATE_DIVISOR), all);
        spec.memory_estimate = Some(estimate);
        if let Some(batch) = &mut cx.batch {
            batch.evicted(estimate);
        }
    }
}
