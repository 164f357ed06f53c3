//! Offers that wait on the worker, so that a batch's next item starts the moment that there is room.
//!
//! Waiting only delays the answer. Until then the attempt holds no reservation and no folder, and
//! its submitter counts it as an offer that has not been taken.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Intake, Key, Worker};
use crate::advert::Prefetch;
use crate::ids::ComputerId;
use crate::job::Ending;
use crate::placement::{Obstacle, Refusal};
use crate::time::Instant;
use crate::wire::Offer;

/// How long an offer may wait. With the tick that notices, that is still less than the time after
/// which its submitter repeats it.
const MAX_WAIT: Duration = Duration::from_millis(750);
/// The most offers that wait, from all submitters together.
const MAX_WAITING: usize = 1024;
/// How long an own result is left unsaved. A nearby submitter fetches a small one in that time, and
/// its release makes the write needless.
const SAVE_AFTER: Duration = Duration::from_millis(25);
/// The same for a quick item that was prefetched. Its verdict is committed in a group, and it costs
/// little to run again.
const SAVE_PREFETCHED_AFTER: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(super) struct OfferQueue {
    /// The oldest first.
    offers: VecDeque<Queued>,
    /// Whether an offer has had to wait lately. It lasts until a tick, so that the advert does not
    /// change with every item.
    is_active: bool,
}

#[derive(Debug)]
struct Queued {
    key: Key,
    offer: Offer,
    since: Instant,
}

impl Worker {
    /// Whether the attempt came as a prefetched item of a batch.
    pub fn was_prefetched(&self, key: Key) -> bool {
        self.attempts.get(&key).is_some_and(|attempt| attempt.prefetched)
    }

    /// How long to wait for the release before an own attempt's result is saved.
    pub fn save_delay(&self, key: Key) -> Duration {
        let is_quick = self.result(key).is_some_and(|it| it.usage.run_time < SAVE_PREFETCHED_AFTER);
        if is_quick && self.was_prefetched(key) { SAVE_PREFETCHED_AFTER } else { SAVE_AFTER }
    }

    pub(super) fn enqueue(&mut self, now: Instant, submitter: ComputerId, offer: Offer) {
        let key = Key { submitter, attempt: offer.attempt };
        if self.queue.offers.iter().any(|queued| queued.key == key) {
            return;
        }
        if self.may_wait(key) && offer.deal.is_none() && self.queue.offers.len() < MAX_WAITING {
            self.queue.offers.push_back(Queued { key, offer, since: now });
        } else {
            self.offered(now, submitter, offer, Err(Refusal::Unpaid));
        }
    }

    /// Answers the oldest offers, up to the first that has to go on waiting.
    pub(super) fn answer_queued(&mut self, now: Instant) {
        while let Some(first) = self.queue.offers.front() {
            if now - first.since < MAX_WAIT && self.may_wait(first.key) && self.is_busy(now, first)
            {
                self.queue.is_active = true;
                return;
            }
            let Some(Queued { key, offer, .. }) = self.queue.offers.pop_front() else { return };
            self.offered(now, key.submitter, offer, Err(Refusal::Unpaid));
            self.attempts.entry(key).and_modify(|attempt| attempt.prefetched = true);
        }
    }

    /// Refuses the offers that wait if `ending` may change where they should run, or whether they
    /// should. Otherwise a worker that has begun to fail would cost each of them an attempt.
    pub(super) fn refuse_queued_after(&mut self, ending: &Ending) {
        if !ending.is_ordinary() {
            for Queued { key, .. } in std::mem::take(&mut self.queue.offers) {
                let why = "returned the items that waited there, because a job ended abnormally";
                self.refuse(key, Obstacle::Avoided(why.into()).into());
            }
        }
    }

    pub(super) fn tick_queue(&mut self, now: Instant) {
        self.queue.is_active &= !self.queue.offers.is_empty() || self.admission.is_claimed(now);
    }

    pub(super) fn prefetch_state(&self, now: Instant) -> Prefetch {
        match self.queue.is_active {
            false => Prefetch::Idle,
            true if self.admission.is_claimed(now) => Prefetch::Paused,
            true => Prefetch::Active,
        }
    }

    /// An offer that its submitter has released, cancelled or asked about has a tombstone.
    fn may_wait(&self, key: Key) -> bool {
        self.intake == Intake::Open
            && self.own.contains(&key.submitter)
            && !self.attempts.contains_key(&key)
            && !self.tombstones.contains(key)
    }

    fn is_busy(&self, now: Instant, queued: &Queued) -> bool {
        match self.admission.consider(now, queued.key, &queued.offer.spec) {
            Err(Refusal::Obstacle(why)) => matches!(*why, Obstacle::Busy(_) | Obstacle::Claimed),
            _ => false,
        }
    }
}
