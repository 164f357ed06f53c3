//! One job's life on its submitter, from its first offer to its verdict.
//!
//! Two orders keep a crash harmless: an attempt is on disk before its offer is sent, so a restart
//! knows whom to ask; and the verdict is on disk before the worker is released, so a result always
//! exists on one side or the other.

use std::collections::BTreeMap;
use std::time::Duration;

use super::fleet::{Fleet, name_of};
use super::job::{Attempt, Job, MAX_ATTEMPTS, Stage};
use super::verdict::{Source, Verdict};
use super::{Collection, Effect};
use crate::advert::Resources;
use crate::ids::{AttemptId, ComputerId};
use crate::job::{Ending, ErrorCode, Status};
use crate::text::printable;
use crate::time::Instant;
use crate::wire::{Offer, Report, Standing, ToWorker};

/// How often a quiet worker is asked.
const ASK_EVERY: Duration = Duration::from_secs(2);
/// How long an offer, or a cancellation, waits for any answer.
const AWAIT_ANSWER: Duration = Duration::from_secs(6);
/// The least silence after which a taken job may start elsewhere.
pub const LEAST_PATIENCE: Duration = Duration::from_secs(15);
/// How long a computer that refused a job is not offered it again.
const AFTER_REFUSAL: Duration = Duration::from_millis(500);

/// What a [`Life`] needs of the submitter around it.
pub(super) struct Context<'a> {
    pub now: Instant,
    pub fleet: &'a mut Fleet,
    pub effects: &'a mut Vec<Effect>,
}

#[derive(Debug)]
pub(super) struct Life {
    pub job: Job,
    /// The latest revision that is known to be on disk.
    saved: u64,
    /// Up to when the job's timings are counted.
    counted: Instant,
    /// Its running time when it was last saved.
    checkpoint: Duration,
    /// How many attempts had been taken by then.
    taken_at_checkpoint: u32,
    contacts: BTreeMap<AttemptId, Contact>,
    collecting: Option<AttemptId>,
    refusals: BTreeMap<ComputerId, (String, Instant)>,
}

#[derive(Debug, Default)]
struct Contact {
    /// The revision that must be on disk before the worker hears of the attempt.
    revision: u64,
    heard: Instant,
    asked: Instant,
    /// Whether a forgotten answer may have come before a restart.
    restored: bool,
    followed: bool,
}

impl Life {
    pub fn new(now: Instant, job: Job) -> Self {
        let restored = || Contact { heard: now, restored: true, ..Contact::default() };
        Self {
            saved: job.revision,
            counted: now,
            checkpoint: job.timings.running,
            taken_at_checkpoint: job.taken,
            contacts: job.open.iter().map(|attempt| (attempt.id, restored())).collect(),
            collecting: None,
            refusals: BTreeMap::new(),
            job,
        }
    }

    /// Brings the timings up to `now`. Comes before every change.
    pub fn count(&mut self, now: Instant) {
        self.job.spend(now - self.counted);
        self.counted = now;
    }

    /// Whether the verdict is on disk and the workers are released.
    pub fn is_over(&self) -> bool {
        self.job.verdict.is_some() && self.saved == self.job.revision
    }

    pub fn refusal(&self, now: Instant, worker: ComputerId) -> Option<&str> {
        self.refusals.get(&worker).filter(|(_, until)| now < *until).map(|(why, _)| why.as_str())
    }

    pub fn save(&mut self, cx: &mut Context<'_>) {
        self.job.revision += 1;
        (self.checkpoint, self.taken_at_checkpoint) = (self.job.timings.running, self.job.taken);
        cx.effects.push(Effect::Save(Box::new(self.job.clone())));
    }

    pub fn saved(&mut self, cx: &mut Context<'_>, revision: u64) {
        let before = self.saved;
        self.saved = before.max(revision);
        if self.is_over() {
            for attempt in self.job.open.clone() {
                self.close(cx, attempt.id);
            }
            cx.effects.push(Effect::Done(Box::new(self.job.clone())));
            return;
        }
        for contact in self.contacts.values_mut().filter(|contact| contact.revision > before) {
            contact.heard = cx.now;
        }
        self.ask(cx, |_, contact| contact.revision > before);
    }

    pub fn offer(&mut self, cx: &mut Context<'_>, worker: ComputerId, needs: Resources) {
        self.job.offers += 1;
        let id = AttemptId { job: self.job.id, number: self.job.offers };
        self.job.open.push(Attempt { id, worker, stage: Stage::Offered, silent: false });
        self.save(cx);
        let contact = Contact { revision: self.job.revision, heard: cx.now, ..Contact::default() };
        self.contacts.insert(id, contact);
        if let Some(computer) = cx.fleet.get_mut(&worker) {
            computer.unanswered.insert(id, needs);
        }
    }

    pub fn connected(&mut self, cx: &mut Context<'_>, worker: ComputerId) {
        self.ask(cx, |attempt, _| attempt.worker == worker);
    }

    pub fn holds(&self, worker: ComputerId, id: AttemptId) -> bool {
        self.job.open.iter().any(|attempt| attempt.id == id && attempt.worker == worker)
    }

    /// Takes a report on an attempt that it [holds](Self::holds).
    pub fn hear(&mut self, cx: &mut Context<'_>, worker: ComputerId, report: Report) {
        if self.job.verdict.is_some() {
            return;
        }
        let id = report.attempt;
        match report.standing {
            Standing::Refused(why) => {
                self.refusals.insert(worker, (why, cx.now + AFTER_REFUSAL));
                self.close(cx, id);
            }
            Standing::Unknown => self.lose(cx, id, "restarted, or gave the job up"),
            Standing::Preparing => self.advance(cx, id, Stage::Preparing),
            Standing::Running => self.advance(cx, id, Stage::Running),
            Standing::Finished(outcome) => match outcome.ending.clone() {
                Ending::Fault(why) => {
                    self.advance(cx, id, Stage::Preparing);
                    self.lose(cx, id, &why);
                }
                _ => self.advance(cx, id, Stage::Finished(outcome)),
            },
        }
        self.decide(cx);
    }

    fn advance(&mut self, cx: &mut Context<'_>, id: AttemptId, stage: Stage) {
        let overtaken = self.job.lead().is_some_and(|lead| lead.id != id);
        let attempt = self.job.open.iter_mut().find(|attempt| attempt.id == id);
        let (Some(attempt), Some(contact)) = (attempt, self.contacts.get_mut(&id)) else { return };
        if attempt.silent && overtaken && stage == Stage::Preparing {
            // It has nothing to show, and the job has moved on.
            return self.close(cx, id);
        }
        if attempt.stage == Stage::Offered {
            self.job.taken += 1;
        }
        if stage.status() > attempt.stage.status() {
            attempt.stage = stage;
        }
        attempt.silent = false;
        contact.heard = cx.now;
        let Some(computer) = cx.fleet.get_mut(&attempt.worker) else { return };
        computer.unanswered.remove(&id);
        if attempt.stage == Stage::Running && !contact.followed {
            contact.followed = true;
            computer.ran(&self.job.request.spec.image);
            cx.effects.push(Effect::Follow(attempt.worker, id));
        }
    }

    /// Ends the attempts on computers that have left the keyring.
    pub fn drop_strangers(&mut self, cx: &mut Context<'_>) {
        for Attempt { id, worker, .. } in self.job.open.clone() {
            if self.job.verdict.is_none() && !cx.fleet.contains_key(&worker) {
                self.lose(cx, id, "left the keyring");
                self.decide(cx);
            }
        }
    }

    /// Ends an attempt through its worker's fault.
    fn lose(&mut self, cx: &mut Context<'_>, id: AttemptId, how: &str) {
        let Some(attempt) = self.job.open.iter().find(|attempt| attempt.id == id) else { return };
        if attempt.stage != Stage::Offered {
            self.job.losses.push((attempt.worker, printable(how)));
        }
        self.close(cx, id);
        self.save(cx);
    }

    fn close(&mut self, cx: &mut Context<'_>, id: AttemptId) {
        for attempt in self.job.open.extract_if(.., |attempt| attempt.id == id) {
            if let Some(computer) = cx.fleet.get_mut(&attempt.worker) {
                computer.unanswered.remove(&id);
            }
            cx.effects.push(Effect::Close(id));
            cx.effects.push(Effect::Send(attempt.worker, ToWorker::Release(id)));
        }
        self.contacts.remove(&id);
        self.collecting.take_if(|collecting| *collecting == id);
    }

    pub fn collected(&mut self, cx: &mut Context<'_>, id: AttemptId, collection: Collection) {
        if self.collecting != Some(id) || self.job.verdict.is_some() {
            return;
        }
        let misplaced = match collection {
            Collection::Saved => None,
            Collection::Misplaced(why) => Some(why),
            Collection::Lost(why) => {
                self.lose(cx, id, &why);
                return self.decide(cx);
            }
        };
        if let Some(attempt) = self.job.open.iter().find(|attempt| attempt.id == id)
            && let Stage::Finished(outcome) = &attempt.stage
        {
            let source = Source { outcome: Some(outcome.clone()), ..source(cx, attempt) };
            let verdict = Verdict::of(source, &outcome.ending, misplaced);
            self.conclude(cx, verdict);
        }
    }

    pub fn cancel(&mut self, cx: &mut Context<'_>) {
        match self.job.status() {
            status if status.is_final() => {}
            // Its logs and the outputs that it has so far are worth waiting for.
            Status::Running if !self.job.cancelled => {
                self.job.cancelled = true;
                self.save(cx);
                self.ask(cx, |_, _| true);
            }
            _ => self.conclude_cancelled(cx),
        }
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) {
        if self.job.verdict.is_some() {
            return;
        }
        let (now, running) = (cx.now, self.job.timings.running);
        for attempt in &mut self.job.open {
            let Some(contact) = self.contacts.get(&attempt.id) else { continue };
            let unanswered = attempt.stage == Stage::Offered && !contact.restored;
            let patience = if unanswered || self.job.cancelled {
                AWAIT_ANSWER
            } else {
                LEAST_PATIENCE.max(running / 4)
            };
            attempt.silent |= contact.revision <= self.saved && now - contact.heard > patience;
        }
        self.ask(cx, |_, contact| now - contact.heard.max(contact.asked) >= ASK_EVERY);
        // A restart should not forget that the job was taken, or that it has run long and deserves
        // patience. A job that ends between two ticks pays for neither write.
        if self.job.taken > self.taken_at_checkpoint
            || running.saturating_sub(self.checkpoint) > LEAST_PATIENCE.max(self.checkpoint / 4)
        {
            self.save(cx);
        }
        self.decide(cx);
    }

    /// Repeats to the chosen attempts' workers whatever the job now wants of them.
    fn ask(&mut self, cx: &mut Context<'_>, chosen: impl Fn(&Attempt, &Contact) -> bool) {
        if self.job.verdict.is_some() {
            return;
        }
        let wanted = self.job.lead().map(|lead| lead.id);
        for attempt in &self.job.open {
            let Some(contact) = self.contacts.get_mut(&attempt.id) else { continue };
            if contact.revision > self.saved || !chosen(attempt, contact) {
                continue;
            }
            contact.asked = cx.now;
            let message = match attempt.stage {
                _ if self.job.cancelled => ToWorker::Cancel(attempt.id),
                // One from before a restart may have run, and left logs here that a second run
                // under the same id would be spliced on to.
                Stage::Offered if wanted == Some(attempt.id) && !contact.restored => {
                    let spec = self.job.request.spec.clone();
                    ToWorker::Offer(Box::new(Offer { attempt: attempt.id, spec }))
                }
                _ => ToWorker::Ask(attempt.id),
            };
            cx.effects.push(Effect::Send(attempt.worker, message));
        }
    }

    /// Collects a result if there is one, and gives up if there is no hope of one.
    fn decide(&mut self, cx: &mut Context<'_>) {
        match self.job.lead().cloned() {
            _ if self.job.verdict.is_some() => {}
            Some(Attempt { id, worker, stage: Stage::Finished(outcome), .. }) => {
                let held = |attempt: &&Attempt| Some(attempt.id) == self.collecting;
                match self.job.open.iter().find(held) {
                    Some(collecting) if !collecting.silent => return,
                    Some(stalled) => self.close(cx, stalled.id),
                    None => {}
                }
                self.collecting = Some(id);
                cx.effects.push(Effect::Collect(worker, id, outcome));
            }
            Some(_) => {}
            None if self.job.cancelled => self.conclude_cancelled(cx),
            None if self.job.taken >= MAX_ATTEMPTS => {
                let verdict = Verdict::failed(ErrorCode::WorkerLost, self.losses(cx.fleet));
                self.conclude(cx, verdict);
            }
            None => {}
        }
    }

    fn losses(&self, fleet: &Fleet) -> String {
        let lost = self.job.losses.iter().map(|(worker, how)| (*worker, how.as_str()));
        let taken = self.job.open.iter().filter(|attempt| attempt.stage != Stage::Offered);
        let lines = lost.chain(taken.map(|attempt| (attempt.worker, "stopped answering")));
        let lines = lines.map(|(worker, how)| format!("\n  {}: {how}", name_of(fleet, worker)));
        format!(
            "{} attempts were lost; check the computers with `pitchin status`, \
             then `pitchin retry {}`{}",
            self.job.taken,
            self.job.id,
            lines.collect::<String>()
        )
    }

    fn conclude_cancelled(&mut self, cx: &mut Context<'_>) {
        let taken = self.job.open.iter().rfind(|attempt| attempt.stage != Stage::Offered);
        let verdict = Verdict::cancelled(taken.map(|attempt| source(cx, attempt)));
        self.conclude(cx, verdict);
    }

    pub fn conclude(&mut self, cx: &mut Context<'_>, verdict: Verdict) {
        self.job.verdict = Some(verdict);
        self.save(cx);
    }
}

fn source(cx: &Context<'_>, attempt: &Attempt) -> Source {
    let name = name_of(cx.fleet, attempt.worker);
    Source { attempt: attempt.id, worker: attempt.worker, name, outcome: None }
}
