//! Starts a program without copying this process, as a fork would.
#![expect(unsafe_code, reason = "it wraps one call and argues its safety")]

use std::ffi::{c_int, c_void};
use std::io;

use rustix::process::Pid;

use super::sys;

/// Enough for a few system calls and a signal handler, even with no optimisation.
const STACK_BYTES: usize = 64 << 10;

/// What the child shares with its parent.
struct Shared<'a> {
    exec: &'a dyn Fn() -> io::Error,
    failure: Option<io::Error>,
}

/// Runs `exec` in a child that borrows this process's memory, and returns once that has become
/// another program. `exec` may only make system calls, and returns only if they fail. This process
/// must have one thread.
pub(crate) fn spawn(exec: &dyn Fn() -> io::Error) -> io::Result<Pid> {
    extern "C" fn child(shared: *mut c_void) -> c_int {
        // SAFETY: it is the `Shared` below, and its owner is suspended until this child has ended.
        let shared = unsafe { &mut *shared.cast::<Shared>() };
        shared.failure = Some((shared.exec)());
        1
    }
    let mut shared = Shared { exec, failure: None };
    let mut stack = Box::<[u128; STACK_BYTES / size_of::<u128>()]>::new_uninit();
    let top = stack.as_mut_ptr().wrapping_add(1).cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and this process's only thread is suspended for as
    // long as the child uses that stack or any other of its memory.
    let pid = unsafe { libc::clone(child, top, flags, (&raw mut shared).cast()) };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
    match shared.failure {
        Some(failure) => sys::reap(Some(pid)).and(Err(failure)),
        None => Ok(pid),
    }
}
