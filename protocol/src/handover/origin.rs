//! The origin's side of one hand-over: offer it until the holder has started it, or withdraw it,
//! and then visit the holder until every result is collected.

use std::mem::take;
use std::time::Duration;

use super::{Ack, State};
use crate::time::Backoff;

/// The first pause before the holder is asked again. Each further pause is twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest pause while the holder is offline. Looking for it sends nothing.
pub const OFFLINE_PAUSE: Duration = Duration::from_millis(500);
/// The longest pause while the work is being sent, or runs.
pub const ACTIVE_PAUSE: Duration = Duration::from_secs(2);
/// The longest pause while only a retry from another computer could change anything.
const IDLE_PAUSE: Duration = Duration::from_secs(15);

/// What the origin keeps on disk. It is first written before the holder hears of the hand-over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record {
    /// The last known state. The person is told "safe to close" once this is on the holder.
    pub state: State,
    /// Whether the person cancelled it while it was being sent.
    pub cancelled: bool,
    /// Whether it can no longer change.
    pub closed: bool,
}

impl Record {
    /// The record of a new hand-over.
    pub const NEW: Self = Self { state: State::Sending, cancelled: false, closed: false };

    /// Whether the holder may fetch the inputs. A holder always asks for them before it starts the
    /// work, so an offer that arrives after its withdrawal starts nothing.
    pub fn may_send_inputs(self) -> bool {
        self.state == State::Sending && !self.cancelled
    }
}

/// Something that happened to a hand-over on its origin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// The person wants it stopped. Once it is on the holder, the holder must be asked instead.
    Cancel,
    /// Somebody waits for news of it, so the current or the next pause is skipped.
    Wake,
    /// The current effect is complete. After [`Effect::Save`], the record is on disk.
    Done,
    /// The reply to [`Effect::Offer`] or [`Effect::Withdraw`]: whether the holder has started it.
    Started(bool),
    /// The reply to [`Effect::Visit`].
    Visited(Report),
    /// [`Effect::Collect`] has brought these results to disk.
    Collected(Vec<Ack>),
    /// The current effect has failed.
    Failed(Failure),
}

/// What the holder says on a visit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Report {
    /// The state on the holder.
    pub state: State,
    /// Whether it can no longer change.
    pub closed: bool,
    /// Whether the status of any of its jobs differs from the one that the origin has on disk.
    pub has_news: bool,
    /// Whether results are ready to be collected.
    pub has_results: bool,
}

/// Why an effect failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// No reply came. The holder may or may not have received the call.
    Unreachable,
    /// The holder has left the keyring.
    HolderRemoved,
    /// The holder replied that it does not know the hand-over.
    NotFound,
    /// The holder replied with another error.
    Refused,
    /// The origin cannot read or write its own files.
    Disk,
}

/// Why a hand-over is [`State::Lost`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// The holder did not take it.
    Refused,
    /// The holder took it, and no longer has it.
    Forgotten,
    /// The holder has left the keyring.
    HolderRemoved,
}

/// What the origin wants done next. An effect that is still in progress is abandoned.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Write this to disk, with the jobs' statuses from the last visit: [`Event::Done`].
    Save(Record, Option<Loss>),
    /// Ask the holder to fetch the inputs and start the work: [`Event::Started`].
    Offer,
    /// Ask the holder to delete it unless it has started: [`Event::Started`].
    Withdraw,
    /// Ask the holder to cancel the work, and wait for it to end: [`Event::Done`].
    CancelWork,
    /// Acknowledge these results, and ask for more: [`Event::Visited`].
    Visit(Vec<Ack>),
    /// Fetch the results that the last visit listed: [`Event::Collected`].
    Collect,
    /// Tell whoever waits that all results from before the last visit are here: [`Event::Done`].
    CaughtUp,
    /// Delete the files that the saved record no longer needs: [`Event::Done`].
    CleanUp,
    /// Wait for this long: [`Event::Done`].
    Sleep(Duration),
    /// The hand-over is closed, and needs no more events.
    Finish,
}

/// The origin's state machine.
#[derive(Debug)]
pub struct Origin {
    /// The record as it is on disk.
    record: Record,
    /// The effect in progress.
    current: Effect,
    /// What the holder is not yet known to have received. After a crash the holder lists those
    /// results again, and collecting them again finds them in place.
    acks: Vec<Ack>,
    /// The last report, until its results have been dealt with.
    report: Option<Report>,
    needs_clean_up: bool,
    wants_cancel: bool,
    is_woken: bool,
    /// The last pause, or zero after progress.
    pause: Duration,
}

impl Origin {
    /// Starts or resumes the hand-over whose `record` is on disk, and returns its first effect.
    pub fn start(record: Record) -> (Self, Effect) {
        let mut origin = Self {
            record,
            current: Effect::Finish,
            acks: Vec::new(),
            report: None,
            // A crash may have come between a save and its clean-up.
            needs_clean_up: record.state != State::Sending,
            wants_cancel: false,
            is_woken: false,
            pause: Duration::ZERO,
        };
        origin.current = origin.next();
        let first = origin.current.clone();
        (origin, first)
    }

    /// Takes one event. Returns the next effect, or nothing if the current one is to go on.
    pub fn handle(&mut self, event: Event) -> Option<Effect> {
        let is_asleep = matches!(self.current, Effect::Sleep(_));
        self.current = match event {
            Event::Cancel => {
                self.wants_cancel = true;
                (is_asleep || self.current == Effect::Offer).then(|| self.next())?
            }
            Event::Wake => {
                self.pause = Duration::ZERO;
                self.is_woken = !is_asleep;
                is_asleep.then(|| self.next())?
            }
            Event::Done => self.complete(),
            Event::Started(has_started) => self.hear_started(has_started),
            Event::Visited(report) => self.hear_report(report),
            Event::Collected(acks) if acks.is_empty() => self.back_off(ACTIVE_PAUSE),
            Event::Collected(acks) => {
                self.acks = acks;
                self.pause = Duration::ZERO;
                self.next()
            }
            Event::Failed(failure) => self.fail(failure),
        };
        Some(self.current.clone())
    }

    fn next(&mut self) -> Effect {
        if take(&mut self.needs_clean_up) {
            return Effect::CleanUp;
        }
        match (self.record.state, self.report.take()) {
            _ if self.record.closed => Effect::Finish,
            (State::Sending, _) if self.record.cancelled => Effect::Withdraw,
            (State::Sending, _) if self.wants_cancel => {
                Effect::Save(Record { cancelled: true, ..self.record }, None)
            }
            (State::Sending, _) => Effect::Offer,
            (_, None) => Effect::Visit(self.acks.clone()),
            (_, Some(report)) if report.has_results => Effect::Collect,
            (State::Uncollected, Some(_)) => self.back_off(ACTIVE_PAUSE),
            (_, Some(_)) => Effect::CaughtUp,
        }
    }

    fn complete(&mut self) -> Effect {
        match self.current {
            Effect::Save(saved, _) => {
                if self.record.state == State::Sending {
                    self.needs_clean_up = saved.state != State::Sending;
                    self.pause = Duration::ZERO;
                }
                self.needs_clean_up |= saved.closed;
                self.record = saved;
                self.next()
            }
            Effect::CancelWork => self.save_held(),
            Effect::CaughtUp if self.record.state == State::Collected => self.back_off(IDLE_PAUSE),
            Effect::CaughtUp => self.back_off(ACTIVE_PAUSE),
            _ => self.next(),
        }
    }

    fn hear_started(&mut self, has_started: bool) -> Effect {
        match (self.current == Effect::Withdraw, has_started) {
            // The holder started it, but its reply to the offer never came.
            (true, true) => Effect::CancelWork,
            (true, false) => {
                Effect::Save(Record { state: State::Withdrawn, closed: true, ..self.record }, None)
            }
            (false, true) => self.save_held(),
            (false, false) => self.back_off(ACTIVE_PAUSE),
        }
    }

    fn hear_report(&mut self, report: Report) -> Effect {
        self.acks.clear();
        self.report = Some(report);
        let record = Record { state: report.state, closed: report.closed, ..self.record };
        if record != self.record || report.has_news {
            Effect::Save(record, None)
        } else {
            self.next()
        }
    }

    fn fail(&mut self, failure: Failure) -> Effect {
        self.report = None;
        match (&self.current, failure) {
            (_, Failure::HolderRemoved) => self.give_up(Loss::HolderRemoved),
            (_, Failure::Unreachable) => self.back_off(OFFLINE_PAUSE),
            (Effect::Offer, Failure::Refused | Failure::NotFound) => self.give_up(Loss::Refused),
            (Effect::Visit(_), Failure::NotFound) => self.give_up(Loss::Forgotten),
            // The work had already ended.
            (Effect::CancelWork, Failure::Refused | Failure::NotFound) => self.save_held(),
            _ => self.back_off(ACTIVE_PAUSE),
        }
    }

    fn save_held(&self) -> Effect {
        Effect::Save(Record { state: State::Held, ..self.record }, None)
    }

    /// A hand-over whose results are all here has lost only the chance of a retry.
    fn give_up(&self, loss: Loss) -> Effect {
        let closed = Record { closed: true, ..self.record };
        match closed.state {
            State::Collected => Effect::Save(closed, None),
            _ => Effect::Save(Record { state: State::Lost, ..closed }, Some(loss)),
        }
    }

    fn back_off(&mut self, longest: Duration) -> Effect {
        if take(&mut self.is_woken) {
            return self.next();
        }
        self.pause = Backoff { first: FIRST_PAUSE, max: longest }.after(self.pause);
        Effect::Sleep(self.pause)
    }
}
