//! The conversation with a guest about its job, and the host's side of it.
//!
//! The guest says `Hello`. The host sends the inputs and `Run`. The guest says `Started`, streams
//! the logs, says `Ended`, sends the results, and says `Done`.

use std::fs;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use protocol::job::{Ending, Usage};
use protocol::messages;
use protocol::text::printable;
use serde_bytes::ByteBuf;

use super::copy::{self, Piece, Receiver};
use crate::Report;
use crate::linux::framing::{self, out_of_turn};
use crate::linux::remove_folder;
use crate::linux::supervisor::Plan;

/// How long a guest gets for a step that should be quick, before it counts as hung or hostile.
pub(super) const GRACE: Duration = Duration::from_secs(60);
/// More than an honest guest reports.
const MAX_SKIPPED: usize = 150;

messages! {
    encoding = fixed;
    /// What passes on the port for the job.
    pub(super) enum Word {
        1 => Hello(()),
        2 => Piece(Piece),
        3 => Run(Box<Plan>),
        4 => Stop(()),
        5 => Started(()),
        6 => Stdout(ByteBuf),
        7 => Stderr(ByteBuf),
        8 => Ended(Report),
        9 => Done(()),
        10 => Failed(String),
    }
}

/// How far the conversation has come.
#[derive(Debug, Clone)]
pub(super) enum Stage {
    Booting,
    Loading,
    /// The command started at this time.
    Running(Instant),
    Ended(Report),
}

impl Stage {
    /// What the job has used. Of a guest that was cut off, only the time is known.
    pub fn usage(&self) -> Usage {
        match self {
            Self::Booting | Self::Loading => Usage::default(),
            Self::Running(since) => Usage { run_time: since.elapsed(), ..Usage::default() },
            Self::Ended(report) => report.usage,
        }
    }
}

/// The stage, and the time by which the next one is due.
pub(super) struct Progress(Mutex<(Stage, Instant)>);

impl Progress {
    pub fn new(boot_time: Duration) -> Self {
        Self(Mutex::new((Stage::Booting, Instant::now() + boot_time)))
    }

    pub fn lock(&self) -> MutexGuard<'_, (Stage, Instant)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn reach(&self, stage: Stage, patience: Duration) {
        *self.lock() = (stage, Instant::now() + patience);
    }
}

/// Has the guest on `port` run `plan`, and puts its results in the place of the inputs.
pub(super) fn converse(
    port: &UnixStream,
    plan: &Plan,
    progress: &Progress,
    on_start: impl FnOnce(),
) -> io::Result<()> {
    let hear = || match framing::read(port)? {
        Word::Failed(why) => Err(io::Error::other(tame(&why))),
        word => Ok(word),
    };
    let Word::Hello(()) = hear()? else { return Err(out_of_turn()) };

    let work = Path::new(&plan.folder).join("work");
    let mut send = |piece| {
        progress.reach(Stage::Loading, GRACE);
        framing::write(port, &Word::Piece(piece))
    };
    copy::send(&work, c"work", &mut send)?;
    plan.stdin.iter().try_for_each(|stdin| copy::send(Path::new(stdin), c"stdin", &mut send))?;
    framing::write(port, &Word::Run(plan.clone().into()))?;
    remove_folder(&work).and_then(|()| fs::create_dir(&work))?;

    let mut on_start = Some(on_start);
    let report = loop {
        // If nobody listens, the output is dropped.
        let _ = match hear()? {
            Word::Stdout(bytes) => {
                io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())
            }
            Word::Stderr(bytes) => io::stderr().write_all(&bytes),
            Word::Started(()) => {
                let on_start = on_start.take().ok_or_else(out_of_turn)?;
                let longest = plan.limits.timeout.saturating_add(plan.grace);
                progress.reach(Stage::Running(Instant::now()), longest.saturating_add(GRACE));
                on_start();
                continue;
            }
            Word::Ended(report) => break report,
            _ => return Err(out_of_turn()),
        };
    };
    progress.reach(Stage::Ended(checked(report)), GRACE);

    let mut results = Receiver::new(&work)?;
    let mut earned = Duration::ZERO;
    // Each piece earns time at a mebibyte a second, up to what the disk limit could need.
    let most = Duration::from_micros(plan.limits.disk.0).saturating_add(GRACE * 60);
    loop {
        let piece = match hear()? {
            Word::Piece(piece) => piece,
            Word::Done(()) => return Ok(()),
            _ => return Err(out_of_turn()),
        };
        let bytes = if let Piece::Data { bytes, .. } = &piece { bytes.len() as u64 } else { 0 };
        let more = Duration::from_micros(bytes + 10_000).min(most - earned);
        earned += more;
        progress.lock().1 += more;
        results.take(piece)?;
    }
}

/// A guest's report, without what a guest that its job has taken over could misuse.
fn checked(mut report: Report) -> Report {
    if let Ending::CommandNotFound(why)
    | Ending::Image(why)
    | Ending::Input(why)
    | Ending::Output(why)
    | Ending::Fault(why) = &mut report.ending
    {
        *why = tame(why);
    }
    report.ending = match report.ending {
        // A guest has no other job to blame.
        Ending::Evicted => Ending::OutOfMemory,
        Ending::DiskFull => Ending::DiskLimit,
        // Only the node can say that, and such an attempt costs nothing.
        Ending::Interrupted | Ending::CancelledByOwner => Ending::Cancelled,
        ending => ending,
    };
    report.skipped.truncate(MAX_SKIPPED);
    for skipped in &mut report.skipped {
        skipped.path = tame(&skipped.path);
        skipped.reason = tame(&skipped.reason);
    }
    report
}

/// A guest's words, fit to show.
fn tame(text: &str) -> String {
    printable(&text.chars().take(500).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_cannot_blame_the_host_and_its_time_counts_if_it_is_cut_off() {
        let ending = |said| checked(Report::unstarted(said, None)).ending;
        assert_eq!(ending(Ending::Interrupted), Ending::Cancelled);
        assert_eq!(ending(Ending::DiskFull), Ending::DiskLimit);
        let second = Duration::from_secs(1);
        assert!(Stage::Running(Instant::now() - second).usage().run_time >= second);
    }
}
