//! The messages between a submitter and a worker.
//!
//! Every message is safe to lose and safe to repeat. A submitter keeps asking about its open
//! attempts, and a worker keeps reporting those that it holds. Each sends its current state rather
//! than a change, so neither needs a queue of unsent messages.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::advert::Advert;
use crate::codec::cbor::{self, OrDefault};
use crate::deal::Deal;
use crate::ids::{AttemptId, Blake3, JobId};
use crate::job::{JobSpec, LogSizes, MountError, Outcome, Program};
use crate::messages;
use crate::placement::Refusal;
use crate::resources::Resources;
use crate::signed::Signed;
use crate::units::Bytes;

messages! {
    /// From a submitter.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum ToWorker {
        /// Run this, if there is room. Answered by a [`Report`].
        0x0201 => Offer(Box<Offer>),
        /// Asks for the attempt's state. Answered by a [`Report`].
        0x0202 => Ask(AttemptId),
        /// Stop the command, and keep what it made. Answered by a [`Report`].
        0x0203 => Cancel(AttemptId),
        /// Stop, and delete everything but the id.
        0x0204 => Release(AttemptId),
        /// Replaces this submitter's last claim.
        0x0205 => Claim(Option<Claim>),
        /// This batch has ended: delete its shared inputs. If this is lost, they expire.
        0x0206 => Unshare(JobId),
        /// An offer that may wait briefly on an own worker for room. The [`Report`] comes once it is
        /// taken or refused.
        0x0207 => Prefetch(Box<Offer>),
    }
}

messages! {
    /// From a worker.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum ToSubmitter {
        /// Sent on connecting, on each change, and before the last one expires.
        0x0211 => Advert(Signed<Advert>),
        /// Sent on each change, when asked, and periodically.
        0x0212 => Report(Report),
        /// Progress, sent a few times a second while an attempt is slow to start. It is for display
        /// only.
        0x0213 => Preparation(Preparation),
        /// Sent once to an own submitter, ahead of the report of the result. It saves a stream, which
        /// is still used if this is lost.
        0x0214 => ShortLogs(ShortLogs),
    }
}

/// All that an attempt has printed, if that is little.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShortLogs {
    pub attempt: AttemptId,
    pub stdout: ByteBuf,
    pub stderr: ByteBuf,
}

impl ShortLogs {
    /// The most of both together.
    pub const LIMIT: Bytes = Bytes(16 << 10);

    /// Whether logs of these sizes are sent this way.
    pub fn can_carry(sizes: LogSizes) -> bool {
        sizes != LogSizes::default() && sizes.stdout + sizes.stderr <= Self::LIMIT
    }

    pub fn sizes(&self) -> LogSizes {
        let size = |log: &ByteBuf| Bytes(log.len() as u64);
        LogSizes { stdout: size(&self.stdout), stderr: size(&self.stderr) }
    }
}

/// A job that a worker may accept or refuse.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub attempt: AttemptId,
    pub spec: JobSpec,
    /// The terms of payment, unless the worker is one of the submitter's own computers.
    pub deal: Option<Deal>,
}

/// Asks a busy worker to stop letting later jobs overtake this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The job that waits.
    pub job: JobId,
    /// What it would reserve.
    pub needs: Resources,
    /// How long it has waited.
    pub waited: Duration,
}

/// The state of an attempt on its worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub attempt: AttemptId,
    pub state: AttemptState,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttemptState {
    /// The worker refused it for this reason, and will never accept it.
    Refused(#[serde(deserialize_with = "cbor::or_default")] Refusal),
    /// Its image and inputs are being fetched.
    Preparing,
    /// Its command has started.
    Running,
    /// Its result is on the worker's disk, until it is released.
    Finished(Box<Outcome>),
    /// The worker does not hold it, because it restarted or abandoned the attempt.
    Unknown,
    /// The worker is shutting down, and has stopped it.
    HandedBack,
}

/// A worker's progress in preparing an attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preparation {
    pub attempt: AttemptId,
    pub step: Step,
    /// Bytes so far.
    pub done: Bytes,
    /// The total bytes, or zero if that is not known.
    pub total: Bytes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Getting and unpacking the image.
    Image,
    /// Running its set-up step.
    Setup,
    /// Getting the inputs.
    Inputs,
}

messages! {
    /// The first frame of a stream, which says what the rest is.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Opening {
        /// The worker wants the attempt's image.
        0x0301 => Image(AttemptId),
        /// The worker wants its inputs.
        0x0302 => Inputs(AttemptId),
        /// The submitter wants the attempt's logs beyond these sizes, as [`Log`] frames.
        0x0303 => Logs((AttemptId, LogSizes)),
        /// The submitter wants its outputs.
        0x0304 => Outputs(AttemptId),
        /// The worker wants the inputs that the attempt shares with the rest of its batch.
        0x0305 => SharedInputs(AttemptId),
        /// The worker wants the job's last [checkpoint](crate::workspace::checkpoint).
        0x087a => Checkpoint(AttemptId),
        /// The submitter wants a snapshot of the attempt's checkpoint folder. Its request follows.
        0x087b => Snapshot(AttemptId),
    }
}

messages! {
    /// The next bytes of an attempt's logs.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Log {
        0x0311 => Stdout(ByteBuf),
        0x0312 => Stderr(ByteBuf),
        /// There are no more.
        0x0313 => End(()),
    }
}

messages! {
    /// The first frame of a stream that asks an own computer about its files.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Search {
        /// The paths in the mount of this name that match this pattern, as [`Matches`].
        0x0321 => Mount((String, String)),
        /// The path of this program in the `host` image, if it is there, as [`Matches`].
        0x0325 => Program(Program),
    }
}

messages! {
    /// The answer to a [`Search`].
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Matches {
        /// The next paths.
        0x0322 => Some(Vec<String>),
        /// There are no more.
        0x0323 => End(()),
        /// The search failed, for this reason.
        0x0324 => Failed(OrDefault<MountError>),
    }
}

messages! {
    /// A stream on which a submitter asks a worker which `host` image it has, for the result cache.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum HostImage {
        /// The first frame. The worker may answer from a survey of its files that is this old.
        0x032c => Ask(Duration),
        /// A hash that changes with any file of the image, and the time since one last did.
        0x032d => Fingerprint((Blake3, Duration)),
    }
}

messages! {
    /// A stream on which `doctor` asks an own computer about itself.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Checkup {
        /// The first frame.
        0x03e1 => Ask(()),
        /// The computer's release, and its clock in Unix milliseconds. They are for display only.
        0x03e2 => Answer((String, i64)),
    }
}
