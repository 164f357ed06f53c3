//! The worker's state machine: it admits an attempt, runs it, keeps its result, and then erases it.
//!
//! Only finished results are saved. A restart loses the other attempts, and their submitters learn
//! that by asking. A member's result holds a signed bill, so it is reported only once it is on
//! disk. Any other result is reported at once, because the submitter's copy is the durable one.

mod admission;
mod closing;
mod lent;
mod owner;
mod prefetch;
mod shared;
#[cfg(test)]
mod tests;
mod tombstones;
mod workspaces;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::admission::Admission;
pub use self::admission::Grant;
use self::closing::Intake;
pub use self::closing::Workload;
use self::lent::Lending;
pub use self::lent::Lent;
use self::owner::Unwanted;
use self::prefetch::OfferQueue;
pub use self::shared::SetKey;
use self::shared::Sets;
pub use self::tombstones::Tombstones;
use crate::accounting::Work;
use crate::advert::{Advert, Profile};
use crate::ids::{AccountId, AttemptId, ComputerId, JobId};
use crate::job::{Ending, JobSpec, Outcome};
use crate::lending::{Rules, Signals};
use crate::placement::Refusal;
use crate::receipt::Terms;
use crate::resources::Resources;
use crate::time::Instant;
use crate::units::Bytes;
use crate::wire::{AttemptState, Offer, Report, ToWorker};

/// How long a result is kept after it was made, or after its submitter last asked about it.
pub const KEEP_RESULT: Duration = Duration::from_hours(14 * 24);
/// The same for a member's result.
pub const KEEP_MEMBERS_RESULT: Duration = Duration::from_hours(24);
/// How long an attempt holds its reservation while it cannot get its inputs.
pub const AWAIT_INPUTS: Duration = Duration::from_mins(10);
/// How long a member's attempt may prepare in all. That time is not paid for.
const PREPARE_FOR_MEMBER: Duration = Duration::from_hours(1);
/// The most attempts held at once, undelivered results included.
pub const MAX_ATTEMPTS: usize = 10_000;
/// How often an unchanged advert and each attempt's report are sent again.
const REMIND: Duration = Duration::from_secs(10);

/// Identifies an attempt on a worker. It includes the submitter, so one cannot name another's
/// attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub submitter: ComputerId,
    pub attempt: AttemptId,
}

/// Something that happened to a worker.
#[derive(Debug, Clone)]
pub enum Event {
    /// The keyring's computers, this one included.
    Members(BTreeSet<ComputerId>),
    /// The computer's resources were measured again.
    Measured {
        /// The disk capacity in it is the owner's setting.
        profile: Box<Profile>,
        /// What jobs could still write to the real disk.
        room: Bytes,
    },
    /// The running jobs were measured, and hold this much memory.
    MemoryInUse(Bytes),
    /// A workspace now reserves this much.
    WorkspaceNeeds(JobId, Resources),
    /// The rules for lending, and what the owner is doing.
    Lending(Box<Rules>, Signals),
    /// The owner wants every member's job stopped.
    Reclaim,
    /// The owner wants this member's jobs stopped.
    ReclaimFrom(AccountId),
    /// The owner wants this attempt stopped.
    CancelHere(Key),
    /// Whether the owner is waiting for the attempts to end, and wants no new ones accepted.
    Draining(bool),
    /// The node is about to stop.
    HandBack,
    /// A link to this computer has opened.
    Connected(ComputerId),
    /// A submitter's message.
    Message(ComputerId, ToWorker),
    /// An offer with a deal, and the result of checking the payer's credit.
    Hire(ComputerId, Box<Offer>, Result<(), Refusal>),
    /// The command has started.
    Started(Key),
    /// Nothing of the attempt runs any more.
    Ended(Key, Box<Outcome>),
    /// [`Effect::Keep`] is on disk.
    Kept(Key),
    /// [`Effect::Erase`] is done.
    Erased(Key),
    /// About a second has passed.
    Tick,
}

/// An action for the worker's driver. Effects must be carried out in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Send this to every connected computer of the keyring, this one included.
    Advertise(Box<Advert>),
    /// Send this listing to the communities. `None` says that the computer no longer lends.
    List(Option<Box<Advert>>),
    /// Put this in the accounting records, before the [`Effect::Keep`] that follows.
    Worked(Box<Terms>, Work),
    /// Send this to a submitter.
    Report(ComputerId, Report),
    /// Fetch the image and inputs and run the command: [`Event::Started`], [`Event::Ended`].
    Begin(Key, Box<JobSpec>, Grant),
    /// Stop what was begun, with SIGTERM and its grace period. It then ends as usual.
    Stop(Key),
    /// Save the result beside its logs and outputs: [`Event::Kept`]. An [`Effect::Erase`]
    /// supersedes this.
    Keep(Key, Box<Outcome>),
    /// Stop all work on the attempt, delete its folder and remember its key: [`Event::Erased`].
    Erase(Key),
    /// Delete these shared inputs, which no attempt is using.
    EraseSet(SetKey),
}

/// The worker's state machine.
#[derive(Debug)]
pub struct Worker {
    own: BTreeSet<ComputerId>,
    admission: Admission,
    lending: Lending,
    intake: Intake,
    attempts: BTreeMap<Key, Attempt>,
    queue: OfferQueue,
    tombstones: Tombstones,
    unwanted: Unwanted,
    sets: Sets,
    used_memory: Bytes,
    advert: Option<Advert>,
    next_reminder: Instant,
    effects: Vec<Effect>,
}

#[derive(Debug)]
struct Attempt {
    stage: Stage,
    /// When its submitter last mentioned it, or when its result was saved if that is later.
    heard: Instant,
    /// The shared inputs that it uses, until it has ended.
    set: Option<SetKey>,
    /// When it was admitted.
    since: Instant,
    /// Whether it is a member's.
    lent: bool,
    /// The terms of a member's attempt, until it is evicted or the node restarts.
    terms: Option<Terms>,
    evicted: bool,
    /// How long it may take to end once it is stopped.
    grace: Duration,
    /// Whether its submitter has asked to stop it.
    cancelled: bool,
    /// Whether this computer's owner has.
    cancelled_here: bool,
    /// Whether its offer was allowed to wait here.
    prefetched: bool,
}

impl Attempt {
    fn new(stage: Stage, heard: Instant, lent: bool) -> Self {
        Self {
            stage,
            heard,
            since: heard,
            set: None,
            lent,
            terms: None,
            evicted: false,
            grace: Duration::ZERO,
            cancelled: false,
            cancelled_here: false,
            prefetched: false,
        }
    }

    /// Its result, once its submitter may have it.
    fn result(&self) -> Option<&Outcome> {
        match &self.stage {
            Stage::Keeping(outcome) if !self.lent => Some(outcome),
            Stage::Finished(outcome) => Some(outcome),
            _ => None,
        }
    }

    fn state(&self) -> AttemptState {
        match (self.result(), &self.stage) {
            (Some(outcome), _) => AttemptState::Finished(Box::new(outcome.clone())),
            (None, Stage::Preparing) => AttemptState::Preparing,
            (None, Stage::HandedBack) => AttemptState::HandedBack,
            (None, Stage::Erasing) => AttemptState::Unknown,
            (None, _) => AttemptState::Running,
        }
    }
}

#[derive(Debug)]
enum Stage {
    Preparing,
    /// The command started at this time.
    Running(Instant),
    Keeping(Box<Outcome>),
    Finished(Box<Outcome>),
    /// Kept until its submitter releases it, which acknowledges the report.
    HandedBack,
    Erasing,
}

impl Worker {
    /// A worker that has just started, with the results and the tombstones from its disk.
    pub fn new(
        profile: Profile,
        results: Vec<(Key, Box<Outcome>)>,
        tombstones: Tombstones,
    ) -> Self {
        let finished = |outcome: Box<Outcome>| {
            let lent = outcome.bill.is_some();
            Attempt::new(Stage::Finished(outcome), Instant::START, lent)
        };
        Self {
            own: BTreeSet::new(),
            lending: Lending::default(),
            intake: Intake::Open,
            admission: Admission::new(profile),
            attempts: results.into_iter().map(|(key, outcome)| (key, finished(outcome))).collect(),
            queue: OfferQueue::default(),
            tombstones,
            unwanted: Unwanted::default(),
            sets: Sets::default(),
            used_memory: Bytes::ZERO,
            advert: None,
            next_reminder: Instant::START,
            effects: Vec::new(),
        }
    }

    /// Handles one event, and returns the effects to carry out.
    pub fn handle(&mut self, now: Instant, event: Event) -> Vec<Effect> {
        let mut repeat_advert = false;
        match event {
            Event::Members(members) => {
                self.erase_where(now, |key, it| !it.lent && !members.contains(&key.submitter));
                self.sets.end(|set| !members.contains(&set.submitter));
                self.own = members;
            }
            Event::Lending(rules, signals) => self.set_lending(now, *rules, signals),
            Event::Reclaim => {
                while let Some(key) = self.admission.newest_lent() {
                    self.evict(key);
                }
            }
            Event::ReclaimFrom(account) => self.reclaim_from(account),
            Event::CancelHere(key) => self.cancel_here(key),
            Event::Draining(draining) => self.drain(draining),
            Event::HandBack => self.hand_back(),
            Event::Hire(from, offer, credit) => self.offered(now, from, *offer, credit),
            Event::Measured { profile, room } => self.admission.measured(*profile, room),
            Event::MemoryInUse(memory) => self.used_memory = memory,
            Event::WorkspaceNeeds(id, needs) => self.admission.reserve_workspace(now, id, needs),
            Event::Connected(peer) => {
                repeat_advert = true;
                self.remind(|key| key.submitter == peer);
            }
            Event::Message(from, message) => self.receive(now, from, message),
            Event::Started(key) => self.started(now, key),
            Event::Ended(key, outcome) => self.ended(now, key, outcome),
            Event::Kept(key) => self.kept(now, key),
            Event::Erased(key) => {
                self.admission.release(key);
                self.attempts.remove(&key);
            }
            Event::Tick => repeat_advert = self.tick(now),
        }
        self.answer_queued(now);
        self.make_way(now);
        // The advert goes first, so that a submitter handles each report with current numbers.
        let advert = self.advertise(now, repeat_advert);
        advert.into_iter().chain(self.list(now)).chain(self.effects.drain(..)).collect()
    }

    /// The result that `key` may fetch.
    pub fn result(&self, key: Key) -> Option<&Outcome> {
        self.attempts.get(&key)?.result()
    }

    /// Its latest advert.
    pub fn advert(&self) -> Option<&Advert> {
        self.advert.as_ref()
    }

    /// How many attempts have a folder here.
    pub fn attempts_held(&self) -> usize {
        self.attempts.len()
    }

    fn receive(&mut self, now: Instant, submitter: ComputerId, message: ToWorker) {
        let key = |attempt| Key { submitter, attempt };
        match message {
            ToWorker::Offer(offer) => self.offered(now, submitter, *offer, Err(Refusal::Unpaid)),
            ToWorker::Prefetch(offer) => self.enqueue(now, submitter, *offer),
            ToWorker::Ask(attempt) => self.answer(now, key(attempt)),
            ToWorker::Cancel(attempt) => {
                if let Some(Stage::Preparing | Stage::Running(_)) = self.stage(key(attempt)) {
                    self.attempts.entry(key(attempt)).and_modify(|it| it.cancelled = true);
                    self.effects.push(Effect::Stop(key(attempt)));
                }
                self.answer(now, key(attempt));
            }
            ToWorker::Release(attempt) => self.erase(now, key(attempt)),
            ToWorker::Claim(claim) if self.own.contains(&submitter) => {
                self.admission.claim(now, submitter, claim);
            }
            ToWorker::Claim(_) => {}
            ToWorker::Unshare(id) => self.sets.end(|set| *set == SetKey { submitter, id }),
        }
    }

    fn offered(
        &mut self,
        now: Instant,
        submitter: ComputerId,
        offer: Offer,
        credit: Result<(), Refusal>,
    ) {
        let Offer { attempt, spec, deal } = offer;
        let key = Key { submitter, attempt };
        if self.attempts.contains_key(&key) || self.tombstones.contains(key) {
            return self.answer(now, key);
        }
        // Members' results must not crowd out own jobs.
        let most = if deal.is_some() { MAX_ATTEMPTS / 10 } else { MAX_ATTEMPTS };
        let admitted = match &deal {
            _ if self.intake != Intake::Open => Err(Refusal::ShuttingDown),
            _ if self.attempts.len() >= most => Err(Refusal::Uncollected(most)),
            Some(_) if self.is_unwanted(key) => Err(Refusal::CancelledByOwner),
            Some(deal) => {
                self.consider_hire(now, key, spec, deal).and_then(|it| credit.map(|()| it))
            }
            None if self.own.contains(&submitter) => {
                self.admission.consider(now, key, &spec).map(|it| (spec, it))
            }
            None => Err(Refusal::Unpaid),
        };
        match admitted {
            Ok((spec, reservation)) => {
                let grant = self.admission.reserve(key, &spec, reservation);
                self.begin(now, key, spec, Grant { deal: deal.map(Box::new), ..grant });
            }
            Err(why) => self.refuse(key, why),
        }
    }

    fn refuse(&mut self, key: Key, why: Refusal) {
        // The submitter will go elsewhere, so a late duplicate of this offer must run nothing.
        self.tombstones.insert(key);
        self.send(key, AttemptState::Refused(why));
    }

    fn begin(&mut self, now: Instant, key: Key, spec: JobSpec, grant: Grant) {
        let set = spec.shared.map(|shared| SetKey { submitter: key.submitter, id: shared.id });
        set.into_iter().for_each(|set| self.sets.used(now, set));
        let terms = grant.deal.as_ref().map(|deal| deal.terms);
        let grace = spec.grace.unwrap_or(JobSpec::DEFAULT_GRACE);
        self.attempts.insert(
            key,
            Attempt { set, terms, grace, ..Attempt::new(Stage::Preparing, now, terms.is_some()) },
        );
        self.report(key);
        self.effects.push(Effect::Begin(key, Box::new(spec), grant));
    }

    fn started(&mut self, now: Instant, key: Key) {
        if let Some(stage @ Stage::Preparing) = self.stage(key) {
            *stage = Stage::Running(now);
            self.admission.inputs_landed(key);
            self.report(key);
        }
    }

    fn ended(&mut self, now: Instant, key: Key, mut outcome: Box<Outcome>) {
        let is_cancelled_here = self.attempts.get(&key).is_some_and(|it| it.cancelled_here);
        if is_cancelled_here && outcome.ending == Ending::Cancelled {
            outcome.ending = Ending::CancelledByOwner;
        }
        self.mark_interruption(key, &mut outcome);
        if self.intake == Intake::Shut && self.was_stopped_unasked(key, &outcome) {
            return self.report_handed_back(key);
        }
        if let Some(Stage::Preparing | Stage::Running(_)) = self.stage(key) {
            let outcome = self.account_for(now, key, outcome);
            self.attempts.entry(key).and_modify(|it| it.stage = Stage::Keeping(outcome.clone()));
            self.admission.release(key);
            let ending = outcome.ending.clone();
            self.effects.push(Effect::Keep(key, outcome));
            if self.result(key).is_some() {
                self.report(key);
                self.refuse_queued_after(&ending);
            }
        }
    }

    fn kept(&mut self, now: Instant, key: Key) {
        if let Some(attempt) = self.attempts.get_mut(&key)
            && let Stage::Keeping(outcome) = &attempt.stage
        {
            *attempt = Attempt::new(Stage::Finished(outcome.clone()), now, attempt.lent);
            if attempt.lent {
                self.report(key);
            }
        }
    }

    /// Returns whether it is time to repeat the advert.
    fn tick(&mut self, now: Instant) -> bool {
        self.erase_where(now, |_, attempt| match attempt.stage {
            Stage::Finished(_) if attempt.lent => now - attempt.heard > KEEP_MEMBERS_RESULT,
            Stage::Preparing if attempt.lent && now - attempt.since > PREPARE_FOR_MEMBER => true,
            Stage::Preparing => now - attempt.heard > AWAIT_INPUTS,
            Stage::Finished(_) => now - attempt.heard > KEEP_RESULT,
            _ => false,
        });
        let in_use = |set| self.attempts.values().any(|attempt| attempt.set == Some(set));
        self.effects.extend(self.sets.expire(now, in_use).into_iter().map(Effect::EraseSet));
        self.tick_queue(now);
        let due = now >= self.next_reminder;
        if due {
            self.next_reminder = now + REMIND;
            self.remind(|_| true);
        }
        due
    }

    fn erase_where(&mut self, now: Instant, doomed: impl Fn(Key, &Attempt) -> bool) {
        let attempts = self.attempts.iter().filter(|(key, attempt)| doomed(**key, attempt));
        for key in attempts.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.erase(now, key);
        }
    }

    fn erase(&mut self, now: Instant, key: Key) {
        if let Some(Attempt { stage: Stage::Running(since), terms: Some(terms), .. }) =
            self.attempts.get(&key)
        {
            // Count it as unpaid work, because the submitter may have read the result from the
            // logs.
            let work = Work::Unbilled(terms.price.worth(now - *since));
            self.effects.push(Effect::Worked(Box::new(*terms), work));
        }
        self.tombstones.insert(key);
        match self.stage(key) {
            None | Some(Stage::Erasing) => {}
            Some(stage) => {
                *stage = Stage::Erasing;
                self.effects.push(Effect::Erase(key));
            }
        }
    }

    /// Repeats the reports of some attempts. A submitter answers with a release if it no longer
    /// needs one.
    fn remind(&mut self, of: impl Fn(&Key) -> bool) {
        for key in self.attempts.keys().copied().filter(of).collect::<Vec<_>>() {
            self.report(key);
        }
    }

    fn answer(&mut self, now: Instant, key: Key) {
        match self.attempts.get_mut(&key) {
            Some(attempt) => attempt.heard = now,
            // The submitter will abandon it, so an offer that is still in flight must run nothing.
            None => self.tombstones.insert(key),
        }
        self.report(key);
    }

    fn report(&mut self, key: Key) {
        let state = self.attempts.get(&key).map_or(AttemptState::Unknown, Attempt::state);
        self.send(key, state);
    }

    fn send(&mut self, key: Key, state: AttemptState) {
        self.effects.push(Effect::Report(key.submitter, Report { attempt: key.attempt, state }));
    }

    fn stage(&mut self, key: Key) -> Option<&mut Stage> {
        self.attempts.get_mut(&key).map(|attempt| &mut attempt.stage)
    }

    fn advertise(&mut self, now: Instant, even_if_unchanged: bool) -> Option<Effect> {
        let mut advert = Advert {
            sequence: self.advert.as_ref().map_or(0, |last| last.sequence),
            valid_for: REMIND * 6,
            profile: self.admission.profile().clone(),
            free: if self.intake == Intake::Open {
                self.admission.free()
            } else {
                Resources::default()
            },
            used_memory: self.used_memory,
            busy_caches: self.admission.busy_caches(),
            claimed_by: self.admission.claimed_by(now),
            prefetch: self.prefetch_state(now),
            availability: Default::default(),
        };
        if !even_if_unchanged && self.advert.as_ref() == Some(&advert) {
            return None;
        }
        advert.sequence += 1;
        self.advert = Some(advert.clone());
        Some(Effect::Advertise(Box::new(advert)))
    }
}
