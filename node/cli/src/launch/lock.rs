//! The locks in a home. The system frees one when its holder dies, so none is ever stale.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use api::ErrorKind;
use protocol::hint;
use store::home::Home;

const NODE: &str = "node.lock";
const START: &str = "start.lock";
const PID: &str = "node.pid";
/// Held while [`NODE`] is tried, so that a process that only tests that lock is never mistaken for
/// the node, and [`PID`] always names the node.
const GATE: &str = "gate.lock";

/// Makes this process the node of `home` until it ends.
pub fn claim(home: &Home) -> Result<(), api::Error> {
    let other = at_gate(home, |free| {
        fs::write(home.path().join(PID), format!("{}\n", std::process::id()))?;
        // The next node must not start while any thread of this one can still write.
        std::mem::forget(free);
        Ok(())
    })?;
    other.map_or(Ok(()), |pid| {
        Err(ErrorKind::Conflict
            .because(format!("the node already runs, as process {pid}"))
            .with_hint(hint!["`pitchin down` stops it"]))
    })
}

/// The process that is the node of `home`, whether or not it is ready.
pub fn holder(home: &Home) -> Result<Option<u32>, api::Error> {
    at_gate(home, |free| free.unlock())
}

/// Takes the lock for starting a node, unless another command has it.
pub fn try_start_lock(home: &Home) -> Result<Option<File>, api::Error> {
    try_lock(&home.path().join(START)).map_err(|error| failed(home, error))
}

/// The holder of the node's lock. If there is none, `if_free` is given the lock.
fn at_gate(
    home: &Home,
    if_free: impl FnOnce(File) -> io::Result<()>,
) -> Result<Option<u32>, api::Error> {
    let look = || {
        let _gate = wait_for(&home.path().join(GATE))?;
        match try_lock(&home.path().join(NODE))? {
            Some(free) => if_free(free).map(|()| None),
            None => {
                let pid = fs::read_to_string(home.path().join(PID))?;
                pid.trim().parse().map(Some).map_err(io::Error::other)
            }
        }
    };
    look().map_err(|error| failed(home, error))
}

/// Takes a lock that others hold only briefly, unless one of them was frozen meanwhile.
fn wait_for(path: &Path) -> io::Result<File> {
    for _ in 0..30_000 {
        if let Some(file) = try_lock(path)? {
            return Ok(file);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn try_lock(path: &Path) -> io::Result<Option<File>> {
    // Windows locks no file that is open only for appending.
    let file = File::options().read(true).append(true).create(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

fn failed(home: &Home, error: io::Error) -> api::Error {
    ErrorKind::Node
        .because(format!("cannot lock {}: {error}", home.path().display()))
        .with_hint(hint!["a home needs a local disk with some free space"])
}
