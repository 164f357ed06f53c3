//! Keeps a job away from the workers that are likely to fail it, as long as another could run it.

use std::time::Duration;

use super::lifecycle::Lifecycle;
use super::queue::Survey;
use super::{Computer, Submitter};
use crate::ids::ComputerId;
use crate::placement::Obstacle;
use crate::time::Instant;

/// How long a job waits for a computer that has just gone offline, rather than use a failing one.
const AWAIT_RETURN: Duration = Duration::from_secs(30);

/// Whether a job can afford to avoid a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Alternatives {
    Some,
    None,
}

impl Submitter {
    /// Why the job should not go to `computer` now, although it could run there.
    pub(super) fn reason_to_avoid(
        &self,
        now: Instant,
        lifecycle: &Lifecycle,
        (id, computer): (ComputerId, &Computer),
        alternatives: Alternatives,
    ) -> Option<Obstacle> {
        let (job, health) = (&lifecycle.job, &computer.health);
        let has_alternative = alternatives == Alternatives::Some;
        let is_last = job.lost() + 1 >= job.request.max_attempts();
        let is_too_risky = (job.was_lost_by(id) && health.failed_recently(now))
            || (is_last && health.fails_after_start());
        if health.is_backed_off(now, has_alternative) || (has_alternative && is_too_risky) {
            return health.problem().map(Obstacle::Failing);
        }
        if !has_alternative {
            return None;
        }
        if is_last && job.was_lost_by(id) {
            let why = "has lost this job before, so its last attempt waits for another computer";
            return Some(Obstacle::Avoided(why.into()));
        }
        self.batch_history(job)?.objection(id, computer)
    }

    /// Whether `survey` avoids some worker, and shows no better one that is worth waiting for.
    pub(super) fn avoids_in_vain(
        &self,
        now: Instant,
        lifecycle: &Lifecycle,
        survey: &Survey,
    ) -> bool {
        let is_avoided = |it: &Obstacle| matches!(it, Obstacle::Failing(_) | Obstacle::Avoided(_));
        if survey.best.is_some() || !survey.obstacles.iter().any(|(_, it)| is_avoided(it)) {
            return false;
        }
        let has_run_batch =
            |id| self.batch_history(&lifecycle.job).is_some_and(|it| it.score(id) > 0);
        let is_worth_waiting_for = |(id, obstacle): &(ComputerId, Obstacle)| {
            let Some(computer) = self.fleet.get(id) else { return false };
            let is_sound = !computer.health.is_failing() && !lifecycle.job.was_lost_by(*id);
            is_sound
                && match obstacle {
                    _ if obstacle.is_lasting() || is_avoided(obstacle) => false,
                    // A member may stay busy for good, unless it is busy with this computer's jobs.
                    _ if computer.lender.is_some() => {
                        *obstacle != Obstacle::Offline && !self.hired.is_empty()
                    }
                    Obstacle::Offline => {
                        let has_just_left = now - computer.disconnected_at < AWAIT_RETURN;
                        computer.profile.is_some() && (has_just_left || has_run_batch(*id))
                    }
                    _ => true,
                }
        };
        !survey.obstacles.iter().any(is_worth_waiting_for)
    }
}
