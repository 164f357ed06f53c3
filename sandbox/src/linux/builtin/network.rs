//! The empty network of a slot whose jobs may not use the computer's.
//!
//! Making and removing one costs more than the rest of a short job, so a slot keeps it for as long
//! as no job uses it. A job cannot change its settings, since it has no capability over them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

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

const PROC_NET: &str = "/proc/self/net";

/// The network namespace that the supervisor is in, and that its inits inherit.
pub(super) struct Network {
    /// Each of [`TRACES`] that this kernel has, and what it held at first.
    traces: Vec<(File, Vec<u8>)>,
    sockets: Option<File>,
    /// The [`permissions`] in `/proc/net` at first, if a job could change them.
    permissions: Option<Vec<[u32; 3]>>,
}

impl Network {
    /// Moves this process into a new one.
    pub fn enter(plan: &Plan) -> io::Result<Self> {
        sys::unshare(UnshareFlags::NEWNET).step("make the job's namespaces")?;
        open_loopback(groups(&plan.container))?;
        let open = |name: &str| File::open(Path::new(PROC_NET).join(name)).ok();
        let mut network = Self { traces: Vec::new(), sockets: None, permissions: None };
        if plan.is_kept() {
            network.sockets = open("sockstat");
            for file in TRACES.into_iter().filter_map(open) {
                let at_first = contents(&file).step("read the job's network counters")?;
                network.traces.push((file, at_first));
            }
            if may_own_proc_net(&plan.container) {
                let at_first = permissions(PROC_NET.as_ref()).step("list the job's /proc/net")?;
                network.permissions = Some(at_first);
            }
        }
        Ok(network)
    }

    /// Whether it has no socket, and all its counters and files are as they began.
    pub fn is_unused(&self) -> bool {
        // The rest of that file is about the whole computer.
        let has_none = |file| contents(file).is_ok_and(|it| it.starts_with(b"sockets: used 0\n"));
        self.sockets.as_ref().is_some_and(has_none)
            && self.traces.iter().all(|(file, then)| contents(file).is_ok_and(|now| now == *then))
            && self
                .permissions
                .as_ref()
                .is_none_or(|then| permissions(PROC_NET.as_ref()).is_ok_and(|now| now == *then))
    }
}

/// Its files belong to root of the supervisor's user namespace. That is no user of a job if the node
/// is root, or if the namespace has one user, who is not root.
fn may_own_proc_net(container: &Container) -> bool {
    container.borrowed.is_none() && (container.ids().is_some() || container.process.uid == 0)
}

/// The mode and the owner of all that is under `folder`. In `/proc/net` they belong to the network
/// namespace, so a change outlasts the `/proc` in which it was made.
fn permissions(folder: &Path) -> io::Result<Vec<[u32; 3]>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let it = entry.metadata()?;
        all.push([it.mode(), it.uid(), it.gid()]);
        if it.is_dir() {
            all.extend(permissions(&entry.path())?);
        }
    }
    Ok(all)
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
