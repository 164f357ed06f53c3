//! The empty network of a job that may not use the computer's.
//!
//! Making one takes as long as building the job's root, so the supervisor does that meanwhile, and
//! hands it to init. An init that gets none goes no further.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use super::Container;
use crate::ids::IdMap;
use crate::linux::{handles, sys};
use crate::step::Step;

/// The supervisor's part. It moves into that network itself, and needs no other.
pub(super) fn supply(container: &Container, init: BorrowedFd) -> io::Result<()> {
    if container.network {
        return Ok(());
    }
    sys::unshare(UnshareFlags::NEWNET).step("make the job's namespaces")?;
    open_loopback(groups(container))?;
    let network = File::open("/proc/self/ns/net").step("open the job's network")?;
    // If init has gone, it has said why.
    let _ = handles::send(init, b"!", &[network.as_fd()]);
    Ok(())
}

/// Init's part.
pub(super) fn enter(container: &Container, supervisor: BorrowedFd) -> io::Result<()> {
    if container.network {
        return Ok(());
    }
    let mut given = Vec::new();
    handles::receive(supervisor, &mut [0], &mut given)?;
    let network = given.pop().ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(rustix::thread::move_into_link_name_space(
        network.as_fd(),
        Some(LinkNameSpaceType::Network),
    )?)
}

/// The lowest and the highest of the job's groups, as the supervisor numbers them.
fn groups(container: &Container) -> (u32, u32) {
    let Some(IdMap { groups, .. }) = container.ids() else {
        let gid = container.borrowed.map_or(container.process.gid, |(_, gid)| gid);
        return (gid, gid);
    };
    (groups.owner.min(groups.first), groups.owner.max(groups.first + groups.count - 1))
}

/// As under Docker, any user may listen on a low port, and ping.
fn open_loopback((lowest, highest): (u32, u32)) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    sys::raise_loopback(socket.as_fd()).step("bring up the loopback interface")?;
    // Both are comforts, and a node that is itself in a container may have to do without.
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let _ = fs::write("/proc/sys/net/ipv4/ping_group_range", format!("{lowest} {highest}"));
    Ok(())
}
