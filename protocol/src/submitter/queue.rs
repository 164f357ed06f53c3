//! Waiting jobs meet computers, the oldest job first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::avoidance::Alternatives;
use super::lifecycle::Lifecycle;
use super::waiting::Waiting;
use super::{Computer, Effect, Job, Request, Submitter, Verdict};
use crate::credits::Credits;
use crate::hint;
use crate::hint::{Action, Advice, Notice, Param};
use crate::ids::{CommunityId, ComputerId, JobId};
use crate::image::ImageRef;
use crate::job::{ErrorCode, JobSpec, Status};
use crate::placement::{self, Inputs, Obstacle, Prospect, Shortfall};
use crate::resources::Resources;
use crate::time::Instant;
use crate::units::{Cpus, show_duration};
use crate::wire::{Claim, ToWorker};

/// How long a job waits before it asks workers to stop letting others overtake it.
const CLAIM_AFTER: Duration = Duration::from_secs(3);
/// How long a node that has just started doubts what it remembers of computers not yet dialled.
const WARM_UP: Duration = Duration::from_secs(3);
/// The most computers whose reasons are shown for one job. Own ones come first.
pub const MAX_REASONS: usize = 50;

/// Where one job stands with every computer that it may use.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Survey {
    /// The best of those that could start it now.
    pub best: Option<Choice>,
    /// Those that could not.
    pub obstacles: Vec<(ComputerId, Obstacle)>,
    /// The most that an attempt would cost, if it might go to a member's computer.
    pub quote: Credits,
}

/// A computer that could start a job now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    /// Which.
    pub worker: ComputerId,
    /// What the job would reserve there.
    pub needs: Resources,
    /// Whose credits would pay, if it is a member's.
    pub community: Option<CommunityId>,
}

impl Survey {
    /// Whether no known computer could ever run the job.
    pub fn is_hopeless(&self) -> bool {
        self.best.is_none() && self.obstacles.iter().all(|(_, obstacle)| obstacle.is_lasting())
    }

    /// Whether only computers that are off could run the job.
    pub fn needs_offline_computer(&self) -> bool {
        let mut passing = self.obstacles.iter().filter(|(_, obstacle)| !obstacle.is_lasting());
        !self.is_hopeless()
            && self.best.is_none()
            && passing.all(|(_, it)| *it == Obstacle::Offline)
    }
}

impl Submitter {
    /// What would become of `request` if it were submitted now.
    pub fn plan(&self, now: Instant, request: Request) -> Survey {
        self.survey(now, &Lifecycle::new(now, Job::new(JobId([0; 6]), u64::MAX, request)))
    }

    /// Why the job `id` waits.
    pub fn explain(&self, now: Instant, id: JobId) -> Survey {
        self.jobs.get(&id).map(|lifecycle| self.survey(now, lifecycle)).unwrap_or_default()
    }

    fn survey(&self, now: Instant, lifecycle: &Lifecycle) -> Survey {
        let survey = self.survey_assuming(now, lifecycle, Alternatives::Some);
        if self.avoids_in_vain(now, lifecycle, &survey) {
            return self.survey_assuming(now, lifecycle, Alternatives::None);
        }
        survey
    }

    /// The survey of the own computers alone.
    pub(super) fn survey_own(
        &self,
        now: Instant,
        lifecycle: &Lifecycle,
        alternatives: Alternatives,
    ) -> Survey {
        let (job, spec) = (&lifecycle.job, &lifecycle.job.request.spec);
        let mut obstacles = Vec::new();
        let mut able = Vec::new();
        let chosen = |(id, _): &(&ComputerId, _)| job.request.on.is_none_or(|on| on == **id);
        let own = self.own.iter().filter_map(|id| self.fleet.get_key_value(id));
        for (&id, computer) in own.filter(chosen) {
            match self.prospect(now, lifecycle, spec, (id, computer), alternatives) {
                Ok((prospect, needs)) => {
                    let lost_it = job.was_lost_by(id);
                    able.push(((lost_it, placement::time_to_finish(spec, &prospect)), id, needs));
                }
                Err(obstacle) => obstacles.push((id, obstacle)),
            }
        }
        let best = able.into_iter().min_by_key(|(rank, ..)| *rank);
        let best = best.map(|(_, worker, needs)| Choice { worker, needs, community: None });
        Survey { best, obstacles, quote: Credits::ZERO }
    }

    fn survey_assuming(
        &self,
        now: Instant,
        lifecycle: &Lifecycle,
        alternatives: Alternatives,
    ) -> Survey {
        let mut survey = self.survey_own(now, lifecycle, alternatives);
        if survey.best.is_none() {
            // Nothing is paid for what an own computer may be about to offer.
            let is_early = survey.obstacles.iter().any(|(_, obstacle)| match obstacle {
                Obstacle::Offline => now < Instant::START + WARM_UP,
                obstacle => *obstacle == Obstacle::Probing,
            });
            self.survey_lenders(now, lifecycle, alternatives, &mut survey);
            survey.best.take_if(|_| is_early);
        }
        survey
    }

    pub(super) fn prospect<'a>(
        &self,
        now: Instant,
        lifecycle: &Lifecycle,
        spec: &JobSpec,
        (id, computer): (ComputerId, &'a Computer),
        alternatives: Alternatives,
    ) -> Result<(Prospect<'a>, Resources), Obstacle> {
        self.check_roles(lifecycle, id, computer.role)?;
        if lifecycle.job.request.away == Some(id) && lifecycle.job.request.on.is_none() {
            return Err(Obstacle::HandedOver);
        }
        let suits = |profile| {
            if computer.lender.is_some() {
                placement::lends_gpus(spec, profile)?;
            }
            placement::suits(spec, profile)?;
            lifecycle.job.needs.iter().try_for_each(|need| need.check(computer))
        };
        let (Some(advert), Some(free)) = (computer.advert(now), computer.free(now)) else {
            let remembered = computer.profile.as_ref().filter(|_| now > Instant::START + WARM_UP);
            let obstacle = remembered.and_then(|profile| suits(profile).err());
            return Err(obstacle.filter(Obstacle::is_lasting).unwrap_or(Obstacle::Offline));
        };
        if lifecycle.job.open.iter().any(|attempt| attempt.worker == id) {
            return Err(Obstacle::Asked);
        }
        suits(&advert.profile)?;
        placement::is_available(spec, &advert.availability)?;
        if let Some(obstacle) = self.reason_to_avoid(now, lifecycle, (id, computer), alternatives) {
            return Err(obstacle);
        }
        let needs = placement::admit(spec, &advert.profile, &free)?;
        placement::caches_are_free(spec, &advert.busy_caches)?;
        if advert.claimed_by.is_some_and(|claim| self.yields_to(&lifecycle.job, claim)) {
            return Err(Obstacle::Claimed);
        }
        if let Some(why) = lifecycle.refusal(now, id) {
            return Err(Obstacle::Refused(why.clone()));
        }
        let is_local = id == self.me;
        let held_here = is_local && matches!(spec.image, ImageRef::Held { .. });
        let has_image = held_here || computer.has_image(&spec.image);
        let inputs = match lifecycle.job.request.maker {
            Some(maker) if maker == id => Inputs::Kept,
            Some(_) => Inputs::MadeElsewhere,
            None if computer.has_inputs(spec) => Inputs::Kept,
            None => Inputs::ToSend,
        };
        Ok((Prospect { profile: &advert.profile, free, is_local, has_image, inputs }, needs))
    }

    fn yields_to(&self, job: &Job, (submitter, claimant): (ComputerId, JobId)) -> bool {
        let waits_longer =
            |other: &Lifecycle| other.job.needs_worker() && other.job.order < job.order;
        submitter != self.me || self.jobs.get(&claimant).is_some_and(waits_longer)
    }

    /// Offers the `chosen` waiting jobs that some computer could start now, the oldest first. Each
    /// that is offered makes way for the next of its group.
    pub(super) fn place(&mut self, now: Instant, chosen: impl Fn(&Waiting) -> BTreeSet<u64>) {
        let mut orders = None;
        while self.fleet.values().any(|c| c.free(now).is_some_and(|free| free.cpus > Cpus::ZERO))
            && let orders = orders.get_or_insert_with(|| chosen(&self.waiting))
            && let Some((id, next)) = orders.pop_first().and_then(|order| self.waiting.get(order))
        {
            if let Some(choice) = self.explain(now, id).best
                && self.offer(now, id, choice)
            {
                orders.extend(next);
            }
        }
    }

    /// Returns whether the offer was made. It is not if the job's inputs are searched first.
    pub(super) fn offer(&mut self, now: Instant, id: JobId, choice: Choice) -> bool {
        let worker = choice.worker;
        let may_wait = self.job(id).is_some_and(|job| self.may_prefetch(now, job, worker));
        self.update(now, id, |lifecycle, cx| lifecycle.offer(cx, choice, may_wait));
        if self.job(id).is_some_and(Job::needs_worker) {
            return false;
        }
        let needless = |at: &ComputerId, job: &mut JobId| *job == id && *at != worker;
        for (other, _) in self.claims.extract_if(.., needless) {
            self.effects.push(Effect::Send(other, ToWorker::Claim(None)));
        }
        true
    }

    /// Fails a job that has just come, if no computer could ever run it.
    pub(super) fn refuse_if_hopeless(&mut self, now: Instant, id: JobId) {
        let survey = self.explain(now, id);
        if survey.is_hopeless() {
            self.give_up(now, id, &survey, self.hopeless(&survey));
        }
    }

    /// Gives up on the jobs that have waited in vain, and claims busy computers for the others.
    pub(super) fn review(&mut self, now: Instant) {
        let mut claims = self.claims_awaiting_answers();
        for id in self.waiting.ids().collect::<Vec<_>>() {
            let Some(lifecycle @ Lifecycle { job, .. }) = self.jobs.get(&id) else { continue };
            let (survey, waited) = (self.explain(now, id), job.timings.queued);
            if job.results().next().is_some() {
                if survey.is_hopeless() || lifecycle.is_tired_of_waiting(now) {
                    self.update(now, id, Lifecycle::do_without);
                }
            } else if survey.is_hopeless() && !self.disk_may_clear(now, &survey) {
                self.give_up(now, id, &survey, self.hopeless(&survey));
            } else if let Some(limit) = job.request.queue_timeout.filter(|limit| waited >= *limit) {
                let limit = show_duration(limit);
                let headline = format!("no computer was free within the queue timeout of {limit}");
                self.give_up(now, id, &survey, (ErrorCode::NoComputer, headline.into()));
            } else {
                // A worker that is prefetching has been claimed sooner.
                let is_due = |worker: &ComputerId| {
                    self.own.contains(worker)
                        && (waited >= CLAIM_AFTER || self.claims.get(worker) == Some(&id))
                };
                for (worker, obstacle) in survey.obstacles.iter().filter(|(at, _)| is_due(at)) {
                    if let Obstacle::Busy(_) | Obstacle::Claimed | Obstacle::Refused(_) = obstacle
                        && let Some(claim) = self.claim(job, *worker)
                    {
                        claims.entry(*worker).or_insert(claim);
                    }
                }
            }
        }
        let dropped = self.claims.keys().filter(|worker| !claims.contains_key(worker));
        let messages = dropped.map(|worker| (*worker, None));
        let messages = messages.chain(claims.iter().map(|(worker, claim)| (*worker, Some(*claim))));
        self.effects.extend(messages.map(|(to, claim)| Effect::Send(to, ToWorker::Claim(claim))));
        self.claims = claims.into_iter().map(|(worker, claim)| (worker, claim.job)).collect();
    }

    /// An offer takes a write and a trip to arrive. Were its claim dropped meanwhile, a quicker
    /// submitter would take the room that was made for it, every time.
    fn claims_awaiting_answers(&self) -> BTreeMap<ComputerId, Claim> {
        let renewed = self.claims.iter().filter_map(|(&worker, &id)| {
            let job = self.job(id).filter(|job| job.status() == Status::Queued)?;
            job.lead().filter(|offer| offer.worker == worker)?;
            Some((worker, self.claim(job, worker)?))
        });
        renewed.collect()
    }

    pub(super) fn claim(&self, job: &Job, worker: ComputerId) -> Option<Claim> {
        let capacity = self.fleet.get(&worker)?.profile.as_ref()?.capacity;
        let needs = job.request.spec.reservation(&capacity);
        Some(Claim { job: job.id, needs, waited: job.timings.queued })
    }

    /// A job that once fitted a disk may fit again when the jobs that fill it have ended.
    fn disk_may_clear(&self, now: Instant, survey: &Survey) -> bool {
        survey.obstacles.iter().any(|(id, obstacle)| {
            let advert = self.fleet.get(id).and_then(|computer| computer.advert(now));
            matches!(obstacle, Obstacle::TooSmall(Shortfall::Disk { .. }))
                && advert.is_some_and(|advert| advert.free != advert.profile.capacity)
        })
    }

    fn hopeless(&self, survey: &Survey) -> (ErrorCode, Notice) {
        if survey.obstacles.iter().any(|(_, it)| matches!(it, Obstacle::Unaffordable { .. })) {
            let message = "only a member's computer could run this job, and its quote is too high";
            let mut hint = hint![
                "a shorter ",
                Param::Timeout,
                " lowers the quote, and ",
                Action::Credits,
                " shows your credits"
            ];
            if let Some(raise) = self.who_raises_the_line(survey) {
                hint.parts.push("; ".into());
                hint.parts.extend(raise.parts);
            }
            return (ErrorCode::OverBudget, Notice::new(message, hint));
        }
        let hint = match self.fleet.len() {
            1 => hint!["fix the problem listed above, or add a computer with ", Action::Pair],
            _ => hint!["request fewer resources, or fix the problem listed above"],
        };
        (ErrorCode::NoComputer, Notice::new("no computer can run this job", hint))
    }

    fn give_up(
        &mut self,
        now: Instant,
        id: JobId,
        survey: &Survey,
        (code, mut cause): (ErrorCode, Notice),
    ) {
        if survey.obstacles.is_empty() {
            cause = "the computer that the job names has left the keyring".into();
        }
        for (worker, obstacle) in survey.obstacles.iter().take(MAX_REASONS) {
            cause.text += &format!("\n  {}: {obstacle}", self.name_of(*worker));
        }
        // A particular computer's remedy says more than the general advice.
        let remedy = survey.obstacles.iter().find_map(|(_, obstacle)| obstacle.hint());
        let hint = remedy.filter(|_| code == ErrorCode::NoComputer).or(cause.hint);
        let verdict = Verdict::failed(code, cause.text, hint);
        self.update(now, id, |lifecycle, cx| lifecycle.conclude(cx, verdict));
    }
}
