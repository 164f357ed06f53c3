//! A worker's side of each attempt: admit it, see it through, keep its result, then forget it.
//!
//! Only a finished result is written down. A restart loses the other attempts, and their
//! submitters learn that by asking.

mod admission;
mod gone;
mod shared;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::admission::Grant;
use self::admission::{Admission, Reservation};
pub use self::gone::Gone;
pub use self::shared::SetKey;
use self::shared::Sets;
use crate::advert::{Advert, Profile};
use crate::ids::{AttemptId, ComputerId};
use crate::job::{JobSpec, Outcome};
use crate::time::Instant;
use crate::units::Bytes;
use crate::wire::{Offer, Report, Standing, ToWorker};

/// How long a result is kept after it was made, or after its submitter last asked about it.
pub const KEEP_RESULT: Duration = Duration::from_hours(72);
/// How long an attempt holds its reservation while it cannot get its inputs.
pub const AWAIT_INPUTS: Duration = Duration::from_mins(10);
/// The most attempts held at once, undelivered results included.
pub const MAX_ATTEMPTS: usize = 10_000;
/// How often an unchanged advert and each attempt's report are sent again.
const REMIND: Duration = Duration::from_secs(10);

/// Names an attempt on a worker. One submitter can never name another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    /// Who offered it.
    pub submitter: ComputerId,
    /// What they called it.
    pub attempt: AttemptId,
}

/// Something that happened to a worker.
#[derive(Debug, Clone)]
pub enum Event {
    /// The computers that may submit, this one included.
    Members(BTreeSet<ComputerId>),
    /// The computer was looked at again.
    Measured {
        /// Its disk capacity is the owner's setting.
        profile: Profile,
        /// What jobs could still write to the real disk.
        room: Bytes,
    },
    /// A link to this computer has opened.
    Connected(ComputerId),
    /// A submitter's message.
    Message(ComputerId, ToWorker),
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

/// Something that a worker wants done, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Send this to every connected member, this computer included.
    Advertise(Box<Advert>),
    /// Send this to a submitter.
    Report(ComputerId, Report),
    /// Fetch the image and inputs and run the command: [`Event::Started`], [`Event::Ended`].
    Begin(Key, Box<JobSpec>, Grant),
    /// Stop what was begun, which then ends as usual.
    Stop(Key),
    /// Write the result down beside its logs and outputs: [`Event::Kept`].
    Keep(Key, Box<Outcome>),
    /// Stop all work on the attempt, delete its folder and remember its key: [`Event::Erased`].
    Erase(Key),
    /// Delete these shared inputs, which no attempt is using.
    EraseSet(SetKey),
}

/// The state machine.
#[derive(Debug)]
pub struct Worker {
    admission: Admission,
    attempts: BTreeMap<Key, Attempt>,
    gone: Gone,
    sets: Sets,
    advert: Option<Advert>,
    next_reminder: Instant,
    effects: Vec<Effect>,
}

#[derive(Debug)]
struct Attempt {
    stage: Stage,
    /// When its submitter last spoke of it, or its result was kept if that is later.
    heard: Instant,
    /// The shared inputs that it uses, until it has ended.
    set: Option<SetKey>,
}

#[derive(Debug)]
enum Stage {
    Preparing,
    Running,
    Keeping(Box<Outcome>),
    Finished(Box<Outcome>),
    Erasing,
}

impl Worker {
    /// A worker that has just started, with the results and the spent keys that were on its disk.
    pub fn new(profile: Profile, results: Vec<(Key, Box<Outcome>)>, gone: Gone) -> Self {
        let finished =
            |outcome| Attempt { stage: Stage::Finished(outcome), heard: Instant::START, set: None };
        Self {
            admission: Admission::new(profile),
            attempts: results.into_iter().map(|(key, outcome)| (key, finished(outcome))).collect(),
            gone,
            sets: Sets::default(),
            advert: None,
            next_reminder: Instant::START,
            effects: Vec::new(),
        }
    }

    /// Takes one event, and says what to do about it.
    pub fn handle(&mut self, now: Instant, event: Event) -> Vec<Effect> {
        let mut repeat_advert = false;
        match event {
            Event::Members(members) => {
                self.erase_where(|key, _| !members.contains(&key.submitter));
                self.sets.end(|set| !members.contains(&set.submitter));
            }
            Event::Measured { profile, room } => self.admission.measured(profile, room),
            Event::Connected(peer) => {
                repeat_advert = true;
                self.remind(|key| key.submitter == peer);
            }
            Event::Message(from, message) => self.receive(now, from, message),
            Event::Started(key) => self.started(key),
            Event::Ended(key, outcome) => self.ended(key, outcome),
            Event::Kept(key) => self.kept(now, key),
            Event::Erased(key) => {
                self.admission.release(key);
                self.attempts.remove(&key);
            }
            Event::Tick => repeat_advert = self.tick(now),
        }
        // The advert goes first, so that a submitter reads each report against fresh numbers.
        let advert = self.advertise(now, repeat_advert);
        advert.into_iter().chain(self.effects.drain(..)).collect()
    }

    /// The result that `key` may fetch, once it is on disk.
    pub fn result(&self, key: Key) -> Option<&Outcome> {
        match &self.attempts.get(&key)?.stage {
            Stage::Finished(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// How many attempts have a folder here.
    pub fn attempts_held(&self) -> usize {
        self.attempts.len()
    }

    fn receive(&mut self, now: Instant, submitter: ComputerId, message: ToWorker) {
        let key = |attempt| Key { submitter, attempt };
        match message {
            ToWorker::Offer(offer) => {
                let Offer { attempt, spec } = *offer;
                self.offered(now, key(attempt), spec);
            }
            ToWorker::Ask(attempt) => self.answer(now, key(attempt)),
            ToWorker::Cancel(attempt) => {
                if let Some(Stage::Preparing | Stage::Running) = self.stage(key(attempt)) {
                    self.effects.push(Effect::Stop(key(attempt)));
                }
                self.answer(now, key(attempt));
            }
            ToWorker::Release(attempt) => self.erase(key(attempt)),
            ToWorker::Claim(claim) => self.admission.claim(now, submitter, claim),
            ToWorker::Unshare(id) => self.sets.end(|set| *set == SetKey { submitter, id }),
        }
    }

    fn offered(&mut self, now: Instant, key: Key, spec: JobSpec) {
        if self.attempts.contains_key(&key) || self.gone.contains(key) {
            return self.answer(now, key);
        }
        let reservation = if self.attempts.len() < MAX_ATTEMPTS {
            self.admission.consider(now, key, &spec)
        } else {
            Err(format!("busy: holds {MAX_ATTEMPTS} results that nobody has collected"))
        };
        match reservation {
            Ok(reservation) => self.begin(now, key, spec, reservation),
            Err(why) => {
                // Its submitter will go elsewhere, so a late copy of this offer must run nothing.
                self.gone.insert(key);
                self.send(key, Standing::Refused(why));
            }
        }
    }

    fn begin(&mut self, now: Instant, key: Key, spec: JobSpec, reservation: Reservation) {
        let grant = self.admission.reserve(key, &spec, reservation);
        let set = spec.shared.map(|shared| SetKey { submitter: key.submitter, id: shared.id });
        set.into_iter().for_each(|set| self.sets.used(now, set));
        self.attempts.insert(key, Attempt { stage: Stage::Preparing, heard: now, set });
        self.report(key);
        self.effects.push(Effect::Begin(key, Box::new(spec), grant));
    }

    fn started(&mut self, key: Key) {
        if let Some(stage @ Stage::Preparing) = self.stage(key) {
            *stage = Stage::Running;
            self.admission.inputs_landed(key);
            self.report(key);
        }
    }

    fn ended(&mut self, key: Key, outcome: Box<Outcome>) {
        if let Some(stage @ (Stage::Preparing | Stage::Running)) = self.stage(key) {
            *stage = Stage::Keeping(outcome.clone());
            self.admission.release(key);
            self.effects.push(Effect::Keep(key, outcome));
        }
    }

    fn kept(&mut self, now: Instant, key: Key) {
        if let Some(attempt) = self.attempts.get_mut(&key)
            && let Stage::Keeping(outcome) = &attempt.stage
        {
            *attempt = Attempt { stage: Stage::Finished(outcome.clone()), heard: now, set: None };
            self.report(key);
        }
    }

    /// Returns whether it is time to repeat the advert.
    fn tick(&mut self, now: Instant) -> bool {
        self.erase_where(|_, attempt| match attempt.stage {
            Stage::Preparing => now - attempt.heard > AWAIT_INPUTS,
            Stage::Finished(_) => now - attempt.heard > KEEP_RESULT,
            _ => false,
        });
        let in_use = |set| self.attempts.values().any(|attempt| attempt.set == Some(set));
        self.effects.extend(self.sets.expire(now, in_use).into_iter().map(Effect::EraseSet));
        let due = now >= self.next_reminder;
        if due {
            self.next_reminder = now + REMIND;
            self.remind(|_| true);
        }
        due
    }

    fn erase_where(&mut self, doomed: impl Fn(Key, &Attempt) -> bool) {
        let attempts = self.attempts.iter().filter(|(key, attempt)| doomed(**key, attempt));
        for key in attempts.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.erase(key);
        }
    }

    fn erase(&mut self, key: Key) {
        self.gone.insert(key);
        match self.stage(key) {
            None | Some(Stage::Erasing) => {}
            Some(stage) => {
                *stage = Stage::Erasing;
                self.effects.push(Effect::Erase(key));
            }
        }
    }

    /// A submitter that has no use for an attempt answers its report with a release.
    fn remind(&mut self, of: impl Fn(&Key) -> bool) {
        for key in self.attempts.keys().copied().filter(of).collect::<Vec<_>>() {
            self.report(key);
        }
    }

    fn answer(&mut self, now: Instant, key: Key) {
        match self.attempts.get_mut(&key) {
            Some(attempt) => attempt.heard = now,
            // Its submitter will give it up, so an offer that is still on its way must run nothing.
            None => self.gone.insert(key),
        }
        self.report(key);
    }

    fn report(&mut self, key: Key) {
        let standing = match self.stage(key) {
            Some(Stage::Preparing) => Standing::Preparing,
            Some(Stage::Running | Stage::Keeping(_)) => Standing::Running,
            Some(Stage::Finished(outcome)) => Standing::Finished(outcome.clone()),
            Some(Stage::Erasing) | None => Standing::Unknown,
        };
        self.send(key, standing);
    }

    fn send(&mut self, key: Key, standing: Standing) {
        self.effects.push(Effect::Report(key.submitter, Report { attempt: key.attempt, standing }));
    }

    fn stage(&mut self, key: Key) -> Option<&mut Stage> {
        self.attempts.get_mut(&key).map(|attempt| &mut attempt.stage)
    }

    fn advertise(&mut self, now: Instant, even_if_unchanged: bool) -> Option<Effect> {
        let mut advert = Advert {
            sequence: self.advert.as_ref().map_or(0, |last| last.sequence),
            valid_for: REMIND * 6,
            profile: self.admission.profile().clone(),
            free: self.admission.free(),
            claimed_by: self.admission.claimed_by(now),
        };
        if !even_if_unchanged && self.advert.as_ref() == Some(&advert) {
            return None;
        }
        advert.sequence += 1;
        self.advert = Some(advert.clone());
        Some(Effect::Advertise(Box::new(advert)))
    }
}
