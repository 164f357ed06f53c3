//! How a worker runs members' jobs, and preempts them for its owner.

use std::time::Duration;

use super::admission::Reservation;
use super::closing::Intake;
use super::{Attempt, Effect, Key, Stage, Worker};
use crate::accounting::Work;
use crate::advert::Advert;
use crate::availability::{Availability, Closed};
use crate::credits::Credits;
use crate::deal::{Deal, MEMBER_DISK};
use crate::job::{Ending, Isolation, JobSpec, Outcome, Wants};
use crate::lending::{Hours, LoadWatch, Pause, Rules, Signals};
use crate::placement::{self, Refusal};
use crate::receipt::Terms;
use crate::resources::Resources;
use crate::time::Instant;
use crate::units::Bytes;

/// How long members' jobs may keep running, at low priority, on cores that own jobs have reserved.
/// Most own jobs are over by then, so a member's work is rarely wasted.
const GRACE: Duration = Duration::from_secs(10);
/// The longest time between SIGTERM and SIGKILL for a member's job, whatever it asks for. Time past
/// its timeout cannot be billed, and the owner may be waiting.
const MAX_MEMBERS_GRACE: Duration = JobSpec::DEFAULT_GRACE;

#[derive(Debug, Default)]
pub(super) struct Lending {
    rules: Rules,
    load: LoadWatch,
    pause: Option<Pause>,
    /// How long the present lending hours last, if they end.
    time_left: Option<Duration>,
    /// Since when more cores have been reserved than there are.
    crowded: Option<Instant>,
    listing: Option<Advert>,
}

/// The current state of lending.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lent {
    /// Why it takes no job, though lending is on.
    pub pause: Option<Pause>,
    /// How long its present lending hours last, if they end.
    pub time_left: Option<Duration>,
    /// The most that it lends.
    pub capacity: Resources,
    /// What members' jobs have reserved.
    pub reserved: Resources,
    /// The number of members' jobs.
    pub jobs: usize,
}

impl Worker {
    pub fn lent(&self) -> Lent {
        Lent {
            pause: self.lending.pause.clone(),
            time_left: self.lending.time_left,
            capacity: self.lending.rules.share(self.admission.profile()).capacity,
            reserved: self.admission.lent(),
            jobs: self.open_terms().len(),
        }
    }

    /// The terms of the members' attempts that have not ended.
    pub fn open_terms(&self) -> Vec<Terms> {
        let open = self
            .attempts
            .values()
            .filter(|it| matches!(it.stage, Stage::Preparing | Stage::Running(_)));
        open.filter_map(|attempt| attempt.terms).collect()
    }

    /// What a member's attempt would be paid if it succeeded now.
    pub fn earned(&self, now: Instant, key: Key) -> Credits {
        match self.attempts.get(&key) {
            Some(Attempt { stage: Stage::Running(since), terms: Some(terms), .. }) => {
                terms.price.worth(now - *since)
            }
            _ => Credits::ZERO,
        }
    }

    pub(super) fn set_lending(&mut self, now: Instant, rules: Rules, signals: Signals) {
        let lending = &mut self.lending;
        lending.load.read(now, signals.load, rules.max_load);
        lending.pause = rules.pause(self.admission.profile(), signals.time, &lending.load);
        let time_left = rules.hours.as_ref().and_then(|hours| hours.time_left(signals.time));
        lending.time_left = time_left.filter(|left| !left.is_zero());
        lending.rules = rules;
    }

    /// The spec that a member's job would run with and its reservation, or why it is refused.
    pub(super) fn consider_hire(
        &self,
        now: Instant,
        key: Key,
        mut spec: JobSpec,
        deal: &Deal,
    ) -> Result<(JobSpec, Reservation), Refusal> {
        let rules = &self.lending.rules;
        spec.check()?;
        let Wants { cpus: Some(cpus), memory: Some(_), timeout: Some(_), .. } = spec.wants else {
            return Err(Refusal::NoLimits);
        };
        if spec.is_for_own_computers() || spec.code.is_some_and(|code| code.host_will_do) {
            return Err(Refusal::OwnJobsOnly);
        }
        if !deal.is_for(key.submitter, key.attempt, &spec) {
            return Err(Refusal::WrongTerms);
        }
        if !rules.enabled || rules.blocked.contains(&deal.terms.payer.account) {
            return Err(Refusal::NotLending);
        }
        if rules.isolation == Isolation::Vm {
            spec.isolation = Isolation::Vm;
        }
        spec.grace = spec.grace.map(|grace| grace.min(MAX_MEMBERS_GRACE));
        let (profile, free) = (rules.share(self.admission.profile()), self.free_to_lend(now));
        placement::lends_gpus(&spec, &profile)?;
        placement::is_available(&spec, &self.availability(now))?;
        let mut amount = placement::admit(&spec, &profile, &free)?;
        let gpus: Vec<u32> = self.admission.idle_gpus().take(amount.gpus as usize).collect();
        if !gpus.is_empty() {
            // An own job that takes the GPU back must not find this one still on it.
            spec.grace = Some(Duration::ZERO);
        }
        // Give it a share of the free disk in proportion to its cores, so that later jobs get some
        // too.
        let room = u128::from((free.disk - spec.work_size()).0) * u128::from(cpus.0)
            / u128::from(free.cpus.0.max(1));
        let room = Bytes(room.try_into().unwrap_or(u64::MAX)).clamp(Wants::LEAST_DISK, MEMBER_DISK);
        amount.disk = spec.work_size() + *spec.wants.disk.get_or_insert(room);
        Ok((spec.clone(), Reservation::lent(amount, gpus, now, &spec)))
    }

    fn availability(&self, now: Instant) -> Availability {
        let Lending { rules, pause, time_left, .. } = &self.lending;
        let closed = match pause {
            _ if self.intake != Intake::Open => Some(Closed::ShuttingDown),
            Some(pause) => Some(pause.for_members()),
            None => self.admission.is_claimed(now).then_some(Closed::OwnJob),
        };
        let longest = rules.hours.as_ref().and_then(Hours::longest);
        Availability { closed, time_left: *time_left, longest }
    }

    /// The resources that a member's job could get now.
    fn free_to_lend(&self, now: Instant) -> Resources {
        if self.availability(now).closed.is_some() {
            return Resources::default();
        }
        let (lent, share) =
            (self.admission.lent(), self.lending.rules.share(self.admission.profile()));
        (share.capacity - lent).min(self.admission.free() - lent)
    }

    /// Preempts members' jobs, newest first, until own jobs have their resources.
    pub(super) fn make_way(&mut self, now: Instant) {
        while let Some(key) = self.admission.lent_on_needed_gpu() {
            self.evict(key);
        }
        loop {
            let excess = self.admission.lent() - self.admission.free();
            let crowded = &mut self.lending.crowded;
            *crowded = (excess.cpus.0 > 0).then(|| crowded.unwrap_or(now));
            let is_due = excess.memory.0 > 0 || crowded.is_some_and(|since| now - since >= GRACE);
            match self.admission.newest_lent().filter(|_| is_due) {
                Some(key) => self.evict(key),
                None => return,
            }
        }
    }

    /// Stops a member's job, which is then not charged.
    pub(super) fn evict(&mut self, key: Key) {
        self.admission.release(key);
        if let Some(attempt) = self.attempts.get_mut(&key)
            && matches!(attempt.stage, Stage::Preparing | Stage::Running(_))
        {
            (attempt.evicted, attempt.terms) = (true, None);
            self.effects.push(Effect::Stop(key));
        }
    }

    /// Records the value of an attempt that has ended, and returns the outcome to keep.
    pub(super) fn account_for(
        &mut self,
        now: Instant,
        key: Key,
        outcome: Box<Outcome>,
    ) -> Box<Outcome> {
        let Some(attempt) = self.attempts.get(&key) else { return outcome };
        if outcome.ending == Ending::Interrupted {
            // The owner stopped it, so it does not count against the member's credit either.
            return outcome;
        }
        if attempt.evicted || attempt.lent && outcome.ending == Ending::Evicted {
            let ending = if attempt.cancelled_here {
                Ending::CancelledByOwner
            } else {
                Ending::Fault("its owner needed it back".into())
            };
            return Box::new(Outcome::bare(ending, outcome.limits));
        }
        let billed = outcome.bill.as_ref().and_then(|bill| bill.peek());
        // A job could cause a fault on purpose, after sending its result through its logs.
        let run_time = match (&outcome.ending, &attempt.stage) {
            (Ending::Fault(_) | Ending::DiskFull, Stage::Running(since)) => now - *since,
            _ => outcome.usage.run_time,
        };
        let work = attempt.terms.map(|terms| match billed.map(|receipt| receipt.charge) {
            Some(charge) if charge > Credits::ZERO => (terms, Work::Billed(charge)),
            _ => (terms, Work::Unbilled(terms.price.worth(run_time))),
        });
        self.effects.extend(work.map(|(terms, work)| Effect::Worked(Box::new(terms), work)));
        // A grace period after the timeout is not billed, but counts against the member's credit.
        if let Some(terms) = attempt.terms {
            let overtime = run_time.as_secs().saturating_sub(terms.price.most_seconds.into());
            if overtime > 0 {
                let worth = terms.price.rate.cost(overtime.min(attempt.grace.as_secs()) as u32);
                self.effects.push(Effect::Worked(Box::new(terms), Work::Unbilled(worth)));
            }
        }
        outcome
    }

    /// The effect that updates the listing for members, if that has changed.
    pub(super) fn list(&mut self, now: Instant) -> Option<Effect> {
        let listing = self.lending.rules.enabled.then(|| Advert {
            sequence: 0,
            valid_for: Duration::ZERO,
            profile: self.lending.rules.share(self.admission.profile()),
            free: self.free_to_lend(now),
            busy_caches: Default::default(),
            claimed_by: None,
            prefetch: Default::default(),
            availability: self.availability(now).coarse(),
            used_memory: Bytes::ZERO,
        });
        (listing != self.lending.listing).then(|| {
            self.lending.listing.clone_from(&listing);
            Effect::List(listing.map(Box::new))
        })
    }
}
