//! The holder's side of one hand-over: start it once, keep its files while they are needed, and
//! then release them.
//!
//! The machine serves one [`Request`] at a time. The next must wait for [`Effect::Reply`].

use std::time::Duration;

use super::{Ack, LIFETIME, MAX_HELD, PART_LIFETIME, State};
use crate::job::Status;

/// The pause before a disk that has failed is tried again.
const DISK_PAUSE: Duration = Duration::from_secs(2);

/// What the holder keeps on disk. It outlives the files, so that an id is never started again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Record {
    /// Whether the work is known to be in the history. After a crash it may be there although this
    /// is false.
    pub started: bool,
    /// Whether the origin knows that it has started, and so will not offer it again.
    pub confirmed: bool,
    /// How long the holder has been running since anything happened to it.
    pub idle: Duration,
    /// Whether its files have been given up.
    pub released: bool,
    /// Whether results were among those files.
    pub expired: bool,
}

impl Record {
    /// The state of a hand-over that has started.
    pub fn state(self, work: &Work) -> State {
        if self.expired {
            State::Expired
        } else if !work.has_ended() {
            State::Held
        } else if work.has_results {
            State::Uncollected
        } else {
            State::Collected
        }
    }
}

/// What the history and the hand-over's folder say about its work.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Work {
    /// The status of its batch, or of its job and that job's retries, the oldest first.
    pub statuses: Vec<Status>,
    /// Whether there are results that the origin has not acknowledged.
    pub has_results: bool,
}

impl Work {
    fn has_ended(&self) -> bool {
        self.statuses.iter().all(|status| status.is_final())
    }

    fn may_be_retried(&self) -> bool {
        self.statuses.last().is_some_and(|last| *last != Status::Succeeded)
    }
}

/// Something that the holder is asked to do with a hand-over. Each is safe to repeat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// The origin offers it.
    Take,
    /// The origin wants it deleted, unless it has started.
    Withdraw,
    /// The origin acknowledges these results, and asks for its state.
    Visit(Vec<Ack>),
    /// The person wants to retry its work.
    Retry,
    /// The person wants one of its jobs, or its batch, removed from the history.
    Remove {
        /// Whether results of that very job wait.
        has_result: bool,
        /// Whether the origin is still in the keyring.
        has_origin: bool,
    },
    /// The periodic check of its lifetime.
    Review {
        /// How long the holder has been running since the last one. No wall clock is used, so a
        /// clock that is set wrongly cannot cut a lifetime short.
        passed: Duration,
        /// Whether [`MAX_REMEMBERED`](super::MAX_REMEMBERED) others are newer.
        is_surplus: bool,
        /// Whether the origin is still in the keyring.
        has_origin: bool,
    },
}

/// The outcome of the current effect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// It is complete, and what it wrote is on disk.
    Done,
    /// The answer to [`Effect::LookUp`].
    Found(bool),
    /// The answer to [`Effect::Inspect`].
    Inspected(Work),
    /// [`Effect::Fetch`] lost its link or its caller, or the origin would not send.
    Interrupted,
    Failed,
}

/// What the holder wants done next. Each leads to [`Event::Done`] unless it names another event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Sync the history, and say whether it has the hand-over's id: [`Event::Found`].
    LookUp,
    /// Write this to disk.
    Save(Record),
    /// Fetch the inputs and images from the origin, even if there are none, and sync them.
    Fetch,
    /// Submit the work under the hand-over's id.
    Start,
    /// Read the statuses, and then look for results: [`Event::Inspected`].
    Inspect,
    /// Retry or remove what the request names.
    Apply,
    /// Record the problems that these report, and delete the holder's copies.
    DeleteResults(Vec<Ack>),
    /// Delete the inputs and all results, and let go of the images.
    DeleteFiles,
    /// Delete the files and the record, and forget the hand-over.
    Discard,
    Sleep(Duration),
    /// The request is over.
    Reply(Reply),
}

/// How a request has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    /// To a take or a withdrawal: whether the work and its inputs are on the holder's disk.
    Started(bool),
    /// The reply to a visit.
    Report {
        /// The state on the holder.
        state: State,
        /// Whether it can no longer change.
        closed: bool,
    },
    /// To a retry, a removal or a review.
    Done,
    /// The request is not allowed.
    Refused(Refusal),
    /// An effect has failed. After a take, the holder then has nothing of the hand-over.
    Failed,
}

/// Why a request is not allowed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The holder has the files of [`MAX_HELD`] hand-overs.
    Full,
    /// The holder has another job with the same id.
    IdInUse,
    /// The hand-over is not held here.
    Unknown,
    /// A retry needs the inputs, which have been released.
    InputsReleased,
    /// A removal would delete results that the origin has yet to collect.
    ResultsWait,
}

/// Whether a holder with `unreleased` hand-overs takes one that it has no record of.
pub fn admit(unreleased: usize, is_in_history: bool) -> Result<(), Refusal> {
    if unreleased >= MAX_HELD {
        Err(Refusal::Full)
    } else if is_in_history {
        Err(Refusal::IdInUse)
    } else {
        Ok(())
    }
}

/// The holder's state machine.
#[derive(Debug)]
pub struct Holder {
    /// The record as it is on disk.
    record: Record,
    request: Request,
    /// The effect in progress.
    current: Effect,
    /// Whether this request has come as far as [`Effect::Start`] or [`Effect::Apply`].
    has_acted: bool,
    /// The reply, once only saving and deleting remain to be done.
    reply: Option<Reply>,
    /// False after a restart, because a crash may have come between a release and the deletion.
    are_files_deleted: bool,
    is_discarded: bool,
}

impl Holder {
    /// The machine for a `record` from disk, or for the default one after [`admit`].
    pub fn new(record: Record) -> Self {
        Self {
            record,
            request: Request::Take,
            current: Effect::Reply(Reply::Done),
            has_acted: false,
            reply: None,
            are_files_deleted: false,
            is_discarded: false,
        }
    }

    /// Begins to serve `request`, and returns the first effect.
    pub fn begin(&mut self, request: Request) -> Effect {
        self.request = request;
        self.has_acted = false;
        self.reply = None;
        self.current = match self.request {
            // These requests waited behind the one that discarded it.
            Request::Take | Request::Withdraw if self.is_discarded => {
                Effect::Reply(Reply::Started(false))
            }
            _ if self.is_discarded => Effect::Reply(Reply::Refused(Refusal::Unknown)),
            _ if self.record.started => self.serve(),
            _ => Effect::LookUp,
        };
        self.current.clone()
    }

    /// Takes the outcome of the current effect, and returns the next.
    pub fn handle(&mut self, event: Event) -> Effect {
        self.current = match (self.current.clone(), event) {
            (Effect::LookUp, Event::Found(true)) => {
                Effect::Save(Record { started: true, ..self.record })
            }
            (Effect::LookUp, Event::Found(false)) => self.serve(),
            (Effect::Save(saved), Event::Done) => self.saved(saved),
            // A guess about whether it has started could lose the work or run it twice.
            (Effect::LookUp, _) => Effect::Sleep(DISK_PAUSE),
            (Effect::Save(new), _) if new.started && !self.record.started => {
                Effect::Sleep(DISK_PAUSE)
            }
            (Effect::Sleep(_), _) => Effect::LookUp,
            (Effect::Fetch, Event::Done) => Effect::Start,
            (Effect::Fetch, Event::Interrupted) => Effect::Reply(Reply::Started(false)),
            (Effect::Fetch | Effect::Save(_), _) if self.request == Request::Take => {
                self.discard(Reply::Failed)
            }
            // Even a submission that reports an error may have reached the history.
            (Effect::Start, _) => {
                self.has_acted = true;
                Effect::LookUp
            }
            (Effect::Apply, Event::Done) => {
                self.has_acted = true;
                self.serve()
            }
            (Effect::DeleteResults(_), Event::Done) => Effect::Inspect,
            (Effect::Inspect, Event::Inspected(work)) => self.inspected(work),
            (Effect::DeleteFiles, Event::Done) => {
                self.are_files_deleted = true;
                self.finish()
            }
            (Effect::Discard, _) => Effect::Reply(self.reply.unwrap_or(Reply::Done)),
            _ => Effect::Reply(Reply::Failed),
        };
        self.current.clone()
    }

    /// The next step of the request, once it is known whether the work has started.
    fn serve(&mut self) -> Effect {
        let record = self.record;
        match &self.request {
            Request::Take | Request::Withdraw if record.started => {
                Effect::Reply(Reply::Started(true))
            }
            Request::Take if self.has_acted => self.discard(Reply::Failed),
            Request::Take => Effect::Save(Record { idle: Duration::ZERO, ..record }),
            Request::Withdraw => self.discard(Reply::Started(false)),
            Request::Review { passed, .. } if !record.started => {
                let idle = record.idle + *passed;
                if idle < PART_LIFETIME {
                    self.conclude(Record { idle, ..record }, Reply::Done)
                } else {
                    self.discard(Reply::Done)
                }
            }
            _ if !record.started => Effect::Reply(Reply::Refused(Refusal::Unknown)),
            Request::Review { .. } if record.released => self.finish(),
            Request::Visit(_) if !record.confirmed => {
                Effect::Save(Record { confirmed: true, ..record })
            }
            Request::Visit(acks) if !acks.is_empty() => Effect::DeleteResults(acks.clone()),
            Request::Retry if record.released => {
                Effect::Reply(Reply::Refused(Refusal::InputsReleased))
            }
            Request::Retry if self.has_acted => {
                self.reply = Some(Reply::Done);
                Effect::Save(Record { idle: Duration::ZERO, ..record })
            }
            Request::Retry => Effect::Apply,
            Request::Visit(_) | Request::Remove { .. } | Request::Review { .. } => Effect::Inspect,
        }
    }

    fn saved(&mut self, saved: Record) -> Effect {
        self.record = saved;
        if self.reply.is_some() {
            self.finish()
        } else if saved.started {
            self.serve()
        } else {
            Effect::Fetch
        }
    }

    fn inspected(&mut self, mut work: Work) -> Effect {
        match self.request {
            Request::Remove { has_result, has_origin } if !self.has_acted => {
                // A job that has been retried has its own results, whatever the retry is doing.
                if has_origin && (has_result || work.has_ended() && work.has_results) {
                    Effect::Reply(Reply::Refused(Refusal::ResultsWait))
                } else {
                    Effect::Apply
                }
            }
            Request::Remove { has_origin, .. } => {
                work.has_results &= has_origin || !work.statuses.is_empty();
                self.conclude(self.aged(&work, Duration::ZERO), Reply::Done)
            }
            Request::Review { passed, .. } => self.conclude(self.aged(&work, passed), Reply::Done),
            _ => {
                let state = self.record.state(&work);
                let record = match state {
                    State::Collected => self.aged(&work, Duration::ZERO),
                    _ => self.record,
                };
                let closed = state != State::Held && record.released;
                self.conclude(record, Reply::Report { state, closed })
            }
        }
    }

    /// The record after `passed`. Files stay while they are in use, and then for [`LIFETIME`] if the
    /// origin or a retry may want them.
    fn aged(&self, work: &Work, passed: Duration) -> Record {
        let (record, idle) = (self.record, self.record.idle + passed);
        if record.released {
            record
        } else if !work.has_ended() {
            Record { idle: Duration::ZERO, ..record }
        } else if idle < LIFETIME && (work.has_results || work.may_be_retried()) {
            Record { idle, ..record }
        } else {
            Record { released: true, expired: work.has_results, ..record }
        }
    }

    /// Saves `record` if it has changed, deletes what that allows, and replies.
    fn conclude(&mut self, record: Record, reply: Reply) -> Effect {
        self.reply = Some(reply);
        if record == self.record { self.finish() } else { Effect::Save(record) }
    }

    fn finish(&mut self) -> Effect {
        let Record { released, confirmed, .. } = self.record;
        match self.request {
            _ if released && !self.are_files_deleted => Effect::DeleteFiles,
            // An origin that has not confirmed the start may offer the same id again.
            Request::Review { is_surplus: true, has_origin, .. }
                if released && (confirmed || !has_origin) =>
            {
                self.discard(Reply::Done)
            }
            _ => Effect::Reply(self.reply.unwrap_or(Reply::Done)),
        }
    }

    fn discard(&mut self, reply: Reply) -> Effect {
        self.reply = Some(reply);
        self.is_discarded = true;
        Effect::Discard
    }
}
