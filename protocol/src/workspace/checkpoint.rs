//! When a job's checkpoint folder may be copied, how often it is, and the messages that carry it.
//!
//! The submitter asks the worker for a snapshot. The worker copies the folder out of the sandbox at
//! the speed of its disk, and sends that copy while the job writes its next checkpoint. A folder's
//! *stamp* is a hash of its metadata, which changes with every write to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::files::Skipped;
use crate::ids::Blake3;
use crate::job::Ending;
use crate::messages;
use crate::text::printable;
use crate::units::Bytes;

messages! {
    /// What a submitter asks a worker, and the worker the file server in the sandbox.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Request {
        /// Wants this folder once it is at rest, unless it has this stamp.
        0x0874 => Snapshot((String, Option<Blake3>)),
        /// Answered by [`Reply::Nothing`] if this folder is still at rest with this stamp.
        0x0875 => Confirm((String, Blake3)),
    }
}

messages! {
    /// The answer to a [`Request`], and to [`Opening::Checkpoint`](crate::wire::Opening).
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Reply {
        /// A transfer of the folder's contents follows.
        0x0876 => Sending(Snapshot),
        /// The folder is missing, empty or unchanged.
        0x0877 => Nothing(()),
        /// The job is writing to it, as this text explains.
        0x0878 => Busy(String),
        0x0879 => Failed(String),
    }
}

/// A checkpoint folder at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub stamp: Blake3,
    /// How many files, folders and links.
    pub entries: u64,
    pub size: Bytes,
    /// The first thing that it lacks, such as a socket or a link to somewhere else.
    pub skipped: Option<Skipped>,
}

/// Whether the folder of a job that was stopped holds a complete checkpoint. `exit_after_stop` is
/// its exit code, if it ended within its grace period.
///
/// Any code but 0 may come from a failure or a signal in the middle of a write.
pub fn was_saved_at_stop(ending: &Ending, exit_after_stop: Option<u8>) -> bool {
    matches!(ending, Ending::Cancelled | Ending::Timeout) && exit_after_stop == Some(0)
}

/// Decides, from repeated looks at a folder, when it is at rest.
///
/// It compares no file's time with a clock, since a job can set those times.
#[derive(Debug, Default)]
pub struct Settling {
    /// The stamp of the latest looks, none of which found a writer, and the time of the first.
    quiet: Option<(Blake3, Duration)>,
}

/// What to do after a look.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    LookAgain,
    /// Take the snapshot.
    Take,
    GiveUp,
}

impl Settling {
    /// A job that writes several files is taken to be done after this long a pause.
    pub const QUIET: Duration = Duration::from_secs(2);
    /// How long one request waits for such a pause.
    pub const PATIENCE: Duration = Duration::from_secs(30);

    /// Takes a look that was made `elapsed` after the request.
    pub fn see(&mut self, elapsed: Duration, stamp: Blake3, has_writer: bool) -> Step {
        match self.quiet.filter(|(earlier, _)| *earlier == stamp && !has_writer) {
            Some((_, since)) if elapsed >= since + Self::QUIET => Step::Take,
            Some(_) => Step::LookAgain,
            None if elapsed >= Self::PATIENCE => Step::GiveUp,
            None => {
                self.quiet = (!has_writer).then_some((stamp, elapsed));
                Step::LookAgain
            }
        }
    }
}

/// What came of one request for a snapshot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Round {
    /// The worker's reply, and how long it took. For a snapshot that is the time of its transfer,
    /// and it is on disk.
    Answered(Reply, Duration),
    /// The link broke.
    Cut,
}

/// Spaces out the snapshots of one attempt, and says when the person should hear about them.
#[derive(Debug, Default)]
pub struct Schedule {
    saved: Option<Blake3>,
    busy_rounds: u32,
}

impl Schedule {
    /// From the command's start to the first request.
    pub const FIRST_PAUSE: Duration = Duration::from_secs(3);
    const MIN_PAUSE: Duration = Duration::from_secs(5);
    const MAX_PAUSE: Duration = Duration::from_mins(15);
    const AFTER_FAILURE: Duration = Duration::from_mins(1);
    /// A pause is this many times as long as the work before it.
    const PAUSE_FACTOR: u32 = 9;
    /// About five minutes, which one long write does not take.
    const BUSY_ROUNDS_TO_TELL: u32 = 10;

    /// The stamp of the snapshot that was saved last.
    pub fn saved(&self) -> Option<Blake3> {
        self.saved
    }

    /// The pause before the next request, and any note for the person.
    pub fn after(&mut self, round: Round) -> (Duration, Option<String>) {
        let Round::Answered(reply, took) = round else { return (Self::MIN_PAUSE, None) };
        let pause = took.saturating_mul(Self::PAUSE_FACTOR).clamp(Self::MIN_PAUSE, Self::MAX_PAUSE);
        self.busy_rounds = if matches!(reply, Reply::Busy(_)) { self.busy_rounds + 1 } else { 0 };
        match reply {
            Reply::Sending(Snapshot { stamp, skipped, .. }) => {
                self.saved = Some(stamp);
                let note = |Skipped { path, reason }| {
                    format!("the checkpoint leaves out {}: {}", shown(&path), shown(&reason))
                };
                (pause, skipped.map(note))
            }
            Reply::Nothing(()) => (pause, None),
            Reply::Busy(why) => {
                let note = format!(
                    "the checkpoint could not be copied for five minutes: {}. It is copied only \
                     while its files are closed and have not changed for {} s",
                    shown(&why),
                    Settling::QUIET.as_secs()
                );
                (Self::MIN_PAUSE, (self.busy_rounds == Self::BUSY_ROUNDS_TO_TELL).then_some(note))
            }
            Reply::Failed(why) => {
                let note = format!("a checkpoint could not be saved: {}", shown(&why));
                (pause.max(Self::AFTER_FAILURE), Some(note))
            }
        }
    }
}

/// Text from a sandbox, short and safe to show.
fn shown(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(300)])
}

#[cfg(test)]
mod tests {
    use super::Step::{GiveUp, LookAgain, Take};
    use super::*;

    /// Each look is its second, its stamp, and whether it found a writer.
    fn steps<const N: usize>(looks: [(u64, u8, bool); N]) -> [Step; N] {
        let mut settling = Settling::default();
        looks.map(|(second, stamp, has_writer)| {
            settling.see(Duration::from_secs(second), Blake3([stamp; 32]), has_writer)
        })
    }

    #[test]
    fn a_change_or_a_writer_starts_the_quiet_time_again() {
        let changed = steps([(0, 1, false), (2, 2, false), (3, 2, false), (4, 2, false)]);
        assert_eq!(changed, [LookAgain, LookAgain, LookAgain, Take]);
        let opened = steps([(0, 1, false), (2, 1, true), (5, 1, false), (7, 1, false)]);
        assert_eq!(opened, [LookAgain, LookAgain, LookAgain, Take]);
    }

    #[test]
    fn a_request_gives_up_on_a_busy_folder_but_not_on_a_slow_look() {
        assert_eq!(steps([(0, 1, true), (30, 1, true)]), [LookAgain, GiveUp]);
        assert_eq!(steps([(0, 1, false), (30, 2, false)]), [LookAgain, GiveUp]);
        assert_eq!(steps([(20, 1, false), (90, 1, false)]), [LookAgain, Take]);
    }

    #[test]
    fn only_a_job_that_exits_with_0_saves_at_a_stop() {
        assert!(was_saved_at_stop(&Ending::Cancelled, Some(0)));
        assert!(was_saved_at_stop(&Ending::Timeout, Some(0)));
        assert!(!was_saved_at_stop(&Ending::Timeout, Some(1)));
        assert!(!was_saved_at_stop(&Ending::Cancelled, Some(143)));
        assert!(!was_saved_at_stop(&Ending::Cancelled, None));
        assert!(!was_saved_at_stop(&Ending::DiskLimit, Some(0)));
    }

    #[test]
    fn transfers_take_a_tenth_of_the_time_within_bounds() {
        let (mut schedule, stamp) = (Schedule::default(), Blake3([1; 32]));
        let snapshot = Snapshot { stamp, entries: 1, size: Bytes(1), skipped: None };
        for (took, pause) in [(0, 5), (10, 90), (3600, 900)] {
            let reply = Reply::Sending(snapshot.clone());
            let next = schedule.after(Round::Answered(reply, Duration::from_secs(took)));
            assert_eq!(next, (Duration::from_secs(pause), None));
        }
        schedule.after(Round::Cut);
        assert_eq!(schedule.saved(), Some(stamp));
    }

    #[test]
    fn the_person_hears_once_of_a_folder_that_stays_busy() {
        let mut schedule = Schedule::default();
        let busy = Round::Answered(Reply::Busy("log\u{1b} is open".into()), Settling::PATIENCE);
        let notes: Vec<_> = (0..30).map(|_| schedule.after(busy.clone()).1).collect();
        assert_eq!(notes.iter().flatten().count(), 1);
        assert!(notes[9].as_ref().unwrap().contains(r"log\u{1b} is open"));
    }
}
