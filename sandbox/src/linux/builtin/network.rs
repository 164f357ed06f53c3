//! The empty network of a slot whose jobs may not use the computer's.
//!
//! Making and removing one costs more than the rest of a short job, so a slot keeps it for as long
//! as no job uses it. A job cannot change its settings, since it has no capability over them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;

use super::Container;
use crate::ids::IdMap;
use crate::linux::supervisor::Plan;
use crate::linux::sys;
use crate::step::Step;

/// The files of `/proc/net` in which a job can leave a trace: the counters of packets and errors,
/// without which no connection is made, and flow labels, which outlast their sockets.
const TRACES: [&str; 6] = ["dev", "snmp", "snmp6", "netstat", "sctp/snmp", "ip6_flowlabel"];

/// The network namespace that the supervisor is in, and that its inits inherit.
pub(super) struct Network {
    /// Each of [`TRACES`] that this kernel has, and what it held at first.
    traces: Vec<(File, Vec<u8>)>,
    sockets: Option<File>,
}

impl Network {
    /// Moves this process into a new one.
    pub fn enter(plan: &Plan) -> io::Result<Self> {
        sys::unshare(UnshareFlags::NEWNET).step("make the job's namespaces")?;
        open_loopback(groups(&plan.container))?;
        let open = |name: &str| File::open(format!("/proc/self/net/{name}")).ok();
        let mut network = Self { traces: Vec::new(), sockets: None };
        if plan.is_kept() {
            network.sockets = open("sockstat");
            for file in TRACES.into_iter().filter_map(open) {
                let at_first = contents(&file).step("read the job's network counters")?;
                network.traces.push((file, at_first));
            }
        }
        Ok(network)
    }

    /// Whether it has no socket, and all its counters are as they began.
    pub fn is_unused(&self) -> bool {
        // The rest of that file is about the whole computer.
        let has_none = |file| contents(file).is_ok_and(|it| it.starts_with(b"sockets: used 0\n"));
        self.sockets.as_ref().is_some_and(has_none)
            && self.traces.iter().all(|(file, then)| contents(file).is_ok_and(|now| now == *then))
    }
}

fn contents(file: &File) -> io::Result<Vec<u8>> {
    let (mut all, mut piece) = (Vec::new(), [0; 8192]);
    loop {
        match file.read_at(&mut piece, all.len() as u64)? {
            0 => return Ok(all),
            length => all.extend(&piece[..length]),
        }
    }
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
