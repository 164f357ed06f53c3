//! What a supervisor hears from its node, and tells it, while the job runs.

use std::os::unix::net::UnixStream;

use protocol::units::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::Event;
use crate::linux::framing;

/// How the node wants the job ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::linux) enum Order {
    /// With SIGTERM, and SIGKILL after its grace period.
    Stop,
    /// At once. A node that has died says the same.
    Kill,
}

/// Call it when `control` is readable.
pub(in crate::linux) fn next_order(control: &UnixStream) -> Order {
    match framing::read(control) {
        Ok(Event::Stop(())) => Order::Stop,
        _ => Order::Kill,
    }
}

/// Tells the node what the job uses. It never waits, since a frozen node must not delay a deadline.
pub(in crate::linux) fn report_use(control: &UnixStream, memory: Bytes, disk: Bytes) {
    let mut socket = [PollFd::new(control, PollFlags::OUT)];
    if rustix::event::poll(&mut socket, Some(&Timespec::default())) == Ok(1) {
        // If the node has gone, the next order says so.
        framing::write(control, &Event::Using((memory, disk))).ok();
    }
}
