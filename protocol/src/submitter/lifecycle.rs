//! One job's life cycle on its submitter, from its first offer to its verdict.
//!
//! Two orders keep a crash harmless: an attempt is on disk before its offer is sent, so a restart
//! knows whom to ask; and the verdict is on disk before the worker is released, so a result always
//! exists on one side or the other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Effect;
use super::fleet::{Computer, Fleet, name_of};
use super::job::{Attempt, Job, Stage};
use super::needs::BatchHistory;
use super::prefetch::Prefetched;
use super::privacy::Search;
use super::queue::Choice;
use super::requeue::Review;
use super::verdict::{Source, Verdict};
use crate::accounting::ReputationEvent;
use crate::hint;
use crate::hint::Action;
use crate::ids::{AttemptId, ComputerId};
use crate::job::{Ending, ErrorCode, Outcome, Status};
use crate::placement::Refusal;
use crate::text::printable;
use crate::time::Instant;
use crate::wire::{AttemptState, Offer, Report, ToWorker};

/// How often a quiet worker is asked.
const ASK_EVERY: Duration = Duration::from_secs(2);
/// How long an offer, or a cancellation, waits for any answer.
const AWAIT_ANSWER: Duration = Duration::from_secs(6);
/// The least silence after which a taken job may start elsewhere.
pub const LEAST_PATIENCE: Duration = Duration::from_secs(15);
/// How long a computer that refused a job is not offered it again.
const AFTER_REFUSAL: Duration = Duration::from_millis(500);
/// The same for a member's, whose reasons last longer.
const AFTER_MEMBERS_REFUSAL: Duration = Duration::from_secs(3);
/// How an attempt was lost that a member's computer interrupted.
pub(super) const MEMBER_INTERRUPTED: &str = "was shut down, or its owner needed it back";

/// What a [`Lifecycle`] needs of the submitter around it.
pub(super) struct Context<'a> {
    pub now: Instant,
    pub fleet: &'a mut Fleet,
    pub own: &'a BTreeSet<ComputerId>,
    /// Set if the job is an item of a batch.
    pub batch: Option<&'a mut BatchHistory>,
    pub effects: &'a mut Vec<Effect>,
}

#[derive(Debug)]
pub(super) struct Lifecycle {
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
    pub collecting: Option<AttemptId>,
    /// When its latest result was set aside.
    pub unchecked_since: Instant,
    /// The dues that have been passed on since the node started.
    pub paying: BTreeSet<AttemptId>,
    /// The attempt whose missing program other computers are asked about, and since when.
    pub lookup: Option<(AttemptId, Instant)>,
    pub search: Search,
    /// How many of its losses are of different workers that never started the command.
    faults_before_start: u32,
    refusals: BTreeMap<ComputerId, (Refusal, Instant)>,
}

#[derive(Debug, Default)]
struct Contact {
    /// The revision that must be on disk before the worker hears of the attempt.
    revision: u64,
    offered: Instant,
    heard: Instant,
    asked: Instant,
    /// Whether a forgotten answer may have come before a restart.
    restored: bool,
    followed: bool,
    running_since: Option<Instant>,
    /// The link on which the offer was first sent.
    offer_link: Option<u64>,
    /// Whether the offer may wait on the worker for room.
    may_wait: bool,
}

impl Lifecycle {
    pub fn new(now: Instant, job: Job) -> Self {
        let restored = || Contact { heard: now, restored: true, ..Contact::default() };
        Self {
            saved: job.revision,
            counted: now,
            checkpoint: job.timings.running,
            taken_at_checkpoint: job.taken,
            contacts: job.open.iter().map(|attempt| (attempt.id, restored())).collect(),
            collecting: None,
            unchecked_since: now,
            paying: BTreeSet::new(),
            lookup: None,
            search: Search::NotStarted,
            faults_before_start: 0,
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
        self.job.is_settled() && self.is_saved()
    }

    pub fn is_saved(&self) -> bool {
        self.saved == self.job.revision
    }

    pub fn time_since_offer(&self, now: Instant, id: AttemptId) -> Option<Duration> {
        self.contacts.get(&id).filter(|it| !it.restored).map(|contact| now - contact.offered)
    }

    pub fn refusal(&self, now: Instant, worker: ComputerId) -> Option<&Refusal> {
        self.refusals.get(&worker).filter(|(_, until)| now < *until).map(|(why, _)| why)
    }

    pub fn was_refused(&self) -> bool {
        !self.refusals.is_empty()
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
        self.pay(cx);
        if self.job.pick.is_some() {
            self.decide(cx);
        }
    }

    pub fn offer(&mut self, cx: &mut Context<'_>, choice: Choice, may_wait: bool) {
        let Choice { worker, needs, community } = choice;
        if (community.is_some() || self.is_like_a_members(cx, worker)) && self.awaits_search(cx) {
            return;
        }
        self.job.offers += 1;
        let id = AttemptId { job: self.job.id, number: self.job.offers };
        let hire = community.and_then(|community| {
            let (spec, lender) =
                (self.job.request.for_members()?, cx.fleet.get(&worker)?.lender.as_ref()?);
            cx.effects.push(Effect::Hired(id));
            Some(Box::new(self.job.hire(id, &spec, (worker, lender), community)))
        });
        self.job.open.push(Attempt { id, worker, stage: Stage::Offered, silent: false, hire });
        self.save(cx);
        let (revision, offered, heard) = (self.job.revision, cx.now, cx.now);
        let contact = Contact { revision, offered, heard, may_wait, ..Contact::default() };
        self.contacts.insert(id, contact);
        if let Some(computer) = cx.fleet.get_mut(&worker) {
            if let Some(batch) = self.job.batch().filter(|_| may_wait) {
                computer.prefetched.insert(id, Prefetched { batch, needs });
            } else {
                computer.unanswered.insert(id, needs);
            }
            computer.health.offered(id);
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
        let id = report.attempt;
        if self.job.verdict.is_some() || self.job.results().any(|result| result.id == id) {
            return;
        }
        match report.state {
            // It has only waited in vain, so it may go wherever an advert shows room, at once.
            AttemptState::Refused(_) if self.contacts.get(&id).is_some_and(|it| it.may_wait) => {
                if let Some(batch) = &mut cx.batch {
                    batch.forget_pace(worker);
                }
                self.close(cx, id);
            }
            AttemptState::Refused(why) => {
                let pause = match cx.fleet.get(&worker) {
                    Some(computer) if computer.lender.is_none() => AFTER_REFUSAL,
                    // Another job was quicker. The listing that shows room again is worth a try.
                    Some(computer) if computer.is_too_full_for(cx.now, id) => Duration::ZERO,
                    _ => AFTER_MEMBERS_REFUSAL,
                };
                self.refusals.insert(worker, (why, cx.now + pause));
                self.close(cx, id);
                if self.job.request.runs_at_most_once() {
                    // After a restart, an offer that is still open on disk would count as a run.
                    self.save(cx);
                }
            }
            AttemptState::Finished(outcome) if outcome.ending == Ending::DiskFull => {
                self.advance(cx, id, Stage::Preparing);
                self.leave_full_disk(cx, id);
            }
            AttemptState::Unknown => self.lose(cx, id, "restarted, or gave the job up"),
            AttemptState::HandedBack => self.take_back(cx, id),
            AttemptState::Preparing => self.advance(cx, id, Stage::Preparing),
            AttemptState::Running => self.advance(cx, id, Stage::Running),
            AttemptState::Finished(outcome) => match outcome.ending.clone() {
                Ending::Fault(why) => self.hear_fault(cx, id, &outcome, &why),
                _ if self.offers_too_much(cx, worker, &outcome) => {
                    self.hear_fault(cx, id, &outcome, "offered more outputs than a worker may");
                }
                Ending::CancelledByOwner if !cx.trusts(worker) => {
                    // The computer is not failing, so it is not backed off for other jobs.
                    self.advance(cx, id, Stage::Preparing);
                    self.lose(cx, id, "its owner cancelled the job");
                }
                _ if self.runs_again_after(&outcome) => self.hear_interruption(cx, id, outcome),
                Ending::Evicted if !cx.trusts(worker) => {
                    self.hear_fault(
                        cx,
                        id,
                        &outcome,
                        "ran out of memory for all its jobs together",
                    );
                }
                _ => self.advance(cx, id, Stage::Finished(outcome)),
            },
        }
        self.decide(cx);
    }

    /// Faults before the command started stop counting as losses when they would end a job that
    /// another worker has yet to try.
    fn hear_fault(&mut self, cx: &mut Context<'_>, id: AttemptId, outcome: &Outcome, why: &str) {
        self.advance(cx, id, Stage::Preparing);
        let Some(attempt) = self.job.open.iter().find(|attempt| attempt.id == id) else { return };
        let worker = attempt.worker;
        // A sandbox that dies as it starts the command cannot say for certain that it never did.
        let is_certain = outcome.backend.is_none() || !self.job.request.runs_at_most_once();
        let before_start = attempt.stage == Stage::Preparing
            && attempt.hire.is_none()
            && outcome.usage.run_time.is_zero()
            && is_certain;
        let is_untried = |(other, computer): (ComputerId, &Computer)| {
            computer.advert(cx.now).is_some() && !self.job.was_lost_by(other)
        };
        let has_untried = self.other_workers(cx, worker).any(is_untried);
        self.faults_before_start += u32::from(before_start && !self.job.was_lost_by(worker));
        if has_untried && self.faults_before_start > 0 && self.job.is_spent() {
            self.faults_before_start -= 1;
            self.job.requeued += 1;
        }
        self.blame(cx, id, why, before_start);
    }

    /// Ends an attempt through a fault that its worker is likely to repeat.
    pub fn blame(&mut self, cx: &mut Context<'_>, id: AttemptId, why: &str, before_start: bool) {
        let attempt = self.job.open.iter().find(|attempt| attempt.id == id);
        if let Some(computer) = attempt.and_then(|attempt| cx.fleet.get_mut(&attempt.worker)) {
            computer.health.failed(cx.now, id, printable(why), before_start);
        }
        self.lose(cx, id, why);
    }

    fn advance(&mut self, cx: &mut Context<'_>, id: AttemptId, stage: Stage) {
        let overtaken = self.job.runner().is_some_and(|lead| lead.id != id);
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
        computer.forget_offer(id);
        if attempt.stage == Stage::Running {
            computer.health.running(id, cx.now - *contact.running_since.get_or_insert(cx.now));
        }
        if attempt.stage == Stage::Running && !contact.followed {
            contact.followed = true;
            computer.ran(&self.job.request.spec);
            cx.effects.push(Effect::Follow(attempt.worker, id));
        }
    }

    /// Ends the attempts on computers that have left the keyring.
    pub fn drop_strangers(&mut self, cx: &mut Context<'_>) {
        for attempt @ Attempt { id, worker, .. } in self.job.open.clone() {
            let needs_keyring = attempt.hire.is_none() && attempt.digest().is_none();
            if self.job.verdict.is_none() && needs_keyring && !cx.fleet.contains_key(&worker) {
                self.lose(cx, id, "left the keyring");
                self.decide(cx);
            }
        }
    }

    /// A member could hand a job back for ever, so that counts as a loss. So it does for a job that
    /// may run only once, whose start may not have been reported.
    fn take_back(&mut self, cx: &mut Context<'_>, id: AttemptId) {
        match self.job.open.iter().find(|attempt| attempt.id == id) {
            Some(Attempt { hire: None, stage, .. })
                if *stage != Stage::Offered && !self.job.request.runs_at_most_once() =>
            {
                self.job.handed_back += 1;
                self.close(cx, id);
                self.save(cx);
            }
            _ => self.lose(cx, id, "was shut down"),
        }
    }

    /// Whether `outcome` is of an attempt that its worker interrupted, and that another will follow.
    /// Its outputs are then set aside, so that they cannot mix with those of the next attempt.
    pub fn runs_again_after(&self, outcome: &Outcome) -> bool {
        outcome.ending == Ending::Interrupted
            && !self.job.cancelled
            && !self.job.request.runs_at_most_once()
    }

    /// The attempt counts as handed back at once, since its worker may be gone before its outputs
    /// are fetched. A member's stays a loss.
    fn hear_interruption(&mut self, cx: &mut Context<'_>, id: AttemptId, outcome: Box<Outcome>) {
        let is_news = self
            .job
            .open
            .iter()
            .any(|it| it.id == id && it.hire.is_none() && it.outcome().is_none());
        self.advance(cx, id, Stage::Finished(outcome));
        if is_news {
            self.job.handed_back += 1;
            self.save(cx);
        }
    }

    /// Ends an attempt through its worker's fault.
    pub fn lose(&mut self, cx: &mut Context<'_>, id: AttemptId, how: &str) {
        let Some(attempt) = self.job.open.iter().find(|attempt| attempt.id == id) else { return };
        // The worker may have started the command, and failed before its answer arrived.
        let may_have_run = attempt.stage == Stage::Offered && self.job.request.runs_at_most_once();
        self.job.taken += u32::from(may_have_run);
        if attempt.stage != Stage::Offered || may_have_run {
            let how = printable(how);
            if let Some(hire) = &attempt.hire {
                let name = printable(&hire.name);
                let note = format!("an attempt on {name}, a member's computer, was lost: {how}");
                self.job.notes.push(note.into());
            }
            self.job.losses.push((attempt.worker, how));
            self.judge(cx, id, ReputationEvent::Lost);
        }
        self.close(cx, id);
        self.save(cx);
    }

    pub fn close(&mut self, cx: &mut Context<'_>, id: AttemptId) {
        for attempt in self.job.open.extract_if(.., |attempt| attempt.id == id) {
            if let Some(computer) = cx.fleet.get_mut(&attempt.worker) {
                computer.forget_offer(id);
                computer.health.closed(id);
            }
            cx.effects.push(Effect::Close(id));
            cx.effects.push(Effect::Send(attempt.worker, ToWorker::Release(id)));
        }
        self.contacts.remove(&id);
        self.collecting.take_if(|collecting| *collecting == id);
        self.lookup.take_if(|(attempt, _)| *attempt == id);
    }

    pub fn cancel(&mut self, cx: &mut Context<'_>) {
        match self.job.status() {
            status if status.is_final() => {}
            // The work is done, and only a folder for it is missing.
            _ if self.job.has_unsaved_result() => {
                self.job.cancelled = true;
                self.save(cx);
            }
            // Its logs and the outputs that it has so far are worth waiting for.
            Status::Running if !self.job.cancelled => {
                self.job.cancelled = true;
                self.save(cx);
                self.ask(cx, |_, _| true);
            }
            _ => self.conclude_cancelled(cx),
        }
    }

    /// A full disk passes, so on an own computer it costs no attempt. That has a bound, since jobs
    /// that fill a disk together each blame the others.
    fn leave_full_disk(&mut self, cx: &mut Context<'_>, id: AttemptId) {
        const MAX_FREE_RERUNS: u32 = 10;
        let is_own = self.job.open.iter().any(|attempt| attempt.id == id && attempt.hire.is_none());
        let runs_once = self.job.request.runs_at_most_once();
        if is_own && !runs_once && self.job.handed_back < MAX_FREE_RERUNS {
            self.take_back(cx, id);
        } else {
            self.lose(cx, id, "its disk filled up while the job ran");
        }
    }

    pub fn discard(&mut self, cx: &mut Context<'_>) {
        if self.job.verdict.is_none() {
            self.conclude_cancelled(cx);
        }
    }

    /// A result waits for room. The files of an interrupted attempt do not, since the job would
    /// neither run again nor have its real result fetched meanwhile. A member's are never a result.
    pub fn note_unsaved(&mut self, cx: &mut Context<'_>, id: AttemptId) {
        if self.job.verdict.is_some() {
            return;
        }
        let attempt = self.job.open.iter().find(|it| it.id == id);
        let is_hired = attempt.is_some_and(|it| it.hire.is_some());
        let is_no_result = |outcome: &Outcome| {
            self.runs_again_after(outcome) || is_hired && outcome.ending == Ending::Interrupted
        };
        if attempt.and_then(Attempt::outcome).is_some_and(is_no_result) {
            let note = "an attempt was interrupted; the files that it saved are lost, \
                        because they could not be written to pitchin's home";
            self.job.notes.push(note.into());
            if is_hired {
                self.lose(cx, id, MEMBER_INTERRUPTED);
            } else {
                self.close(cx, id);
                self.save(cx);
            }
            self.decide(cx);
        } else if self.job.unsaved.replace(id) != Some(id) {
            self.save(cx);
        }
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) {
        self.pay(cx);
        if self.job.verdict.is_some() {
            return;
        }
        let (now, running) = (cx.now, self.job.timings.running);
        for attempt in self.job.open.iter_mut().filter(|attempt| attempt.digest().is_none()) {
            let Some(contact) = self.contacts.get(&attempt.id) else { continue };
            let unanswered = attempt.stage == Stage::Offered
                && !contact.restored
                && !self.job.request.runs_at_most_once();
            let patience = if unanswered || self.job.cancelled {
                AWAIT_ANSWER
            } else if attempt.outcome().is_some_and(|it| it.ending == Ending::Interrupted)
                && !self.job.request.runs_at_most_once()
            {
                // It has stopped, so waiting saves no work, however long it had run.
                LEAST_PATIENCE
            } else {
                LEAST_PATIENCE.max(running / 4)
            };
            let is_silent = contact.revision <= self.saved && now - contact.heard > patience;
            if is_silent && !attempt.silent {
                attempt.silent = true;
                cx.effects
                    .extend(attempt.account().map(|it| Effect::Judge(it, ReputationEvent::Lost)));
            }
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
        let wanted = self.job.runner().map(|runner| runner.id);
        for attempt in self.job.open.iter().filter(|attempt| attempt.digest().is_none()) {
            let Some(contact) = self.contacts.get_mut(&attempt.id) else { continue };
            if contact.revision > self.saved || !chosen(attempt, contact) {
                continue;
            }
            contact.asked = cx.now;
            // One from before a restart may have run, and left logs here that a second run under
            // the same id would be spliced on to.
            let is_wanted =
                attempt.stage == Stage::Offered && wanted == Some(attempt.id) && !contact.restored;
            // A new link may lead to a restarted worker, which has forgotten that it ran the offer.
            let link = cx.fleet.get(&attempt.worker).map_or(0, Computer::link_number);
            let is_same_link = *contact.offer_link.get_or_insert(link) == link;
            let is_wanted = is_wanted && (is_same_link || !self.job.request.runs_at_most_once());
            let message = match is_wanted.then(|| self.job.spec_for(attempt.id)).flatten() {
                _ if self.job.cancelled => ToWorker::Cancel(attempt.id),
                Some(spec) => {
                    let deal = attempt.hire.as_ref().map(|hire| hire.deal);
                    let offer = Box::new(Offer { attempt: attempt.id, spec, deal });
                    if contact.may_wait {
                        ToWorker::Prefetch(offer)
                    } else {
                        ToWorker::Offer(offer)
                    }
                }
                None => ToWorker::Ask(attempt.id),
            };
            cx.effects.push(Effect::Send(attempt.worker, message));
        }
    }

    /// Collects a result if there is one, and gives up if there is no hope of one.
    pub fn decide(&mut self, cx: &mut Context<'_>) {
        let has_results = self.job.results().next().is_some();
        match (self.job.pick, self.job.runner().cloned()) {
            _ if self.job.verdict.is_some() => {}
            (Some(pick), _) => self.deliver(cx, pick.attempt),
            (_, Some(runner)) => {
                if let Stage::Finished(outcome) = &runner.stage {
                    match self.review_result(cx, &runner, outcome) {
                        Review::Collect => self.collect(cx, &runner, outcome.clone()),
                        Review::AwaitLookup => {}
                        Review::Requeued => self.decide(cx),
                    }
                }
            }
            _ if self.job.needs_worker() => {}
            _ if has_results => self.do_without(cx),
            // Its worker has fallen silent, and may come back with the result.
            _ if self.job.cancelled && self.job.has_unsaved_result() => {}
            _ if self.job.cancelled => self.conclude_cancelled(cx),
            _ => {
                let hint = hint![
                    "check the computers with ",
                    Action::Status,
                    ", then run it again with ",
                    Action::Retry.on(self.job.id)
                ];
                let verdict = Verdict::failed(ErrorCode::WorkerLost, self.losses(cx.fleet), hint);
                self.conclude(cx, verdict);
            }
        }
    }

    fn losses(&self, fleet: &Fleet) -> String {
        let lost = self.job.losses.iter().map(|(worker, how)| (*worker, how.as_str()));
        let once = self.job.request.runs_at_most_once();
        let taken = self.job.open.iter().filter(|attempt| once || attempt.stage != Stage::Offered);
        let lines = lost.chain(taken.map(|attempt| (attempt.worker, "stopped answering")));
        let lines = lines.map(|(worker, how)| format!("\n  {}: {how}", name_of(fleet, worker)));
        let headline = if once {
            "the attempt was lost, and the job allows only one attempt".into()
        } else {
            format!("{} attempts were lost", self.job.losses.len().max(self.job.lost() as usize))
        };
        format!("{headline}{}", lines.collect::<String>())
    }

    fn conclude_cancelled(&mut self, cx: &mut Context<'_>) {
        let taken = self.job.open.iter().rfind(|attempt| attempt.stage != Stage::Offered);
        let verdict = Verdict::cancelled(taken.map(|attempt| Source::of(cx.fleet, attempt)));
        self.conclude(cx, verdict);
    }

    pub fn conclude(&mut self, cx: &mut Context<'_>, verdict: Verdict) {
        self.job.verdict = Some(verdict);
        self.save(cx);
    }
}
