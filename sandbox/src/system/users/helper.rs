//! A short-lived process that does one task on files for an ordinary user's node, inside the
//! namespace that holds the node's range. It is this program again.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use protocol::codec::cbor;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::{files, namespace};
use crate::ids::IdMap;
use crate::owners::Owners;
use crate::system::{handles, tree};

/// The helper's only argument.
pub(crate) const NAME: &str = "pitchin-files";

static CAN_START: AtomicBool = AtomicBool::new(false);

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    SetOwners { top: OsString, owners: Owners, ids: IdMap },
    Remove(OsString),
}

impl Task {
    pub fn run(&self) -> io::Result<()> {
        match self {
            Self::SetOwners { top, owners, ids } => files::set_owners(top.as_ref(), owners, ids),
            Self::Remove(folder) => tree::remove(folder.as_ref()),
        }
    }
}

/// Notes that this program's `main` would recognise [`NAME`]. That of a unit test would not.
pub(crate) fn allow() {
    CAN_START.store(true, Ordering::Relaxed);
}

pub(super) fn can_start() -> bool {
    CAN_START.load(Ordering::Relaxed)
}

/// Has `task` done in `namespace`, and waits for that.
pub(super) fn ask(namespace: BorrowedFd, task: &Task) -> io::Result<()> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let mut helper = Command::new("/proc/self/exe")
        .arg0(NAME)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let sent = handles::send(ours.as_fd(), b"!", &[namespace])
        .and_then(|()| ours.write_all(&cbor::encode(task)))
        .and(ours.shutdown(Shutdown::Write));
    match helper.wait()?.code() {
        Some(0) => sent,
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(io::Error::other("the helper for files of other owners was killed")),
    }
}

/// The whole life of a helper. Its exit code is an `errno`.
pub(crate) fn main() -> ! {
    let errno = serve().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0);
    std::process::exit(errno)
}

fn serve() -> io::Result<()> {
    let (mut given, mut request) = (Vec::new(), Vec::new());
    handles::receive(rustix::stdio::stdin(), &mut [0], &mut given)?;
    namespace::join(given.first().ok_or(io::ErrorKind::UnexpectedEof)?.as_fd())?;
    // A node that restarts removes the folder, and must not meet a helper in it.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    io::stdin().read_to_end(&mut request)?;
    cbor::decode::<Task>(&request).map_err(io::Error::other)?.run()
}
