//! Signal masks and dispositions, for a process that has one thread.
#![expect(unsafe_code, reason = "each function wraps one call and argues its safety")]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{io, ptr};

use libc::{c_int, sigset_t};

fn set_of(signals: &[c_int]) -> sigset_t {
    // SAFETY: it is plain integers, and all zeroes is the empty set.
    let mut set = unsafe { std::mem::zeroed::<sigset_t>() };
    for signal in signals {
        // SAFETY: the pointer is to a live set.
        unsafe { libc::sigaddset(&mut set, *signal) };
    }
    set
}

fn block_only(signals: &[c_int]) -> io::Result<()> {
    // SAFETY: it only reads the set, which outlives the call.
    match unsafe { libc::sigprocmask(libc::SIG_SETMASK, &set_of(signals), ptr::null_mut()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// It may be called between fork and exec.
pub(crate) fn unblock_all() -> io::Result<()> {
    block_only(&[])
}

pub(crate) fn ignore(signals: &[c_int]) {
    for signal in signals {
        // SAFETY: this action needs no handler.
        unsafe { libc::signal(*signal, libc::SIG_IGN) };
    }
}

/// Holds SIGCHLD and SIGTERM back until [`wait`], so that none comes between a check and the wait.
pub(crate) fn defer() -> io::Result<()> {
    extern "C" fn wake(_: c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGCHLD, wake as *const () as libc::sighandler_t) };
    block_only(&[libc::SIGCHLD, libc::SIGTERM])
}

/// Waits until a signal has been handled, `source` is readable or closed, or `patience` has passed.
/// Says whether it was `source`.
pub(crate) fn wait(source: Option<BorrowedFd>, patience: Option<Duration>) -> bool {
    // A negative descriptor is skipped.
    let fd = source.map_or(-1, |source| source.as_raw_fd());
    let mut source = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let patience = patience
        .map(|it| libc::timespec { tv_sec: it.as_secs() as _, tv_nsec: it.subsec_nanos().into() });
    let timeout = patience.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: there is one `pollfd`, and each pointer is null or to a value that outlives the call.
    unsafe { libc::ppoll(&mut source, 1, timeout, &set_of(&[])) == 1 }
}
