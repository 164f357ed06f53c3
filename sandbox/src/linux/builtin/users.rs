//! Init's way into the job's user namespace, and the privileges that it leaves to the command.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Gid, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::{Container, gpus};
use crate::access::Identity;
use crate::ids::IdMap;
use crate::linux::sys;
use crate::linux::users::namespace;
use crate::process::Process;
use crate::step::Step;

/// What Docker gives to a container's root. The job's user namespace owns none of its other
/// namespaces, so these reach only the files and the processes of its own users.
const DOCKERS_CAPABILITIES: CapabilitySet = CapabilitySet::AUDIT_WRITE
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::NET_RAW)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SYS_CHROOT);

/// What root has where it is the only user. It expects to ignore modes, and that reaches only the
/// files of this one user, who could `chmod` them anyway. The job's user namespace may own its other
/// namespaces here, so nothing that acts on a mount or the network belongs in this set.
const LONE_ROOTS_CAPABILITIES: CapabilitySet =
    CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::SYS_CHROOT);

/// With these, a job could leave more in a writable mount than plain files of the folder's owner.
const OVER_OWNERS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::MKNOD)
    .union(CapabilitySet::SETFCAP)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID);

/// Stops being the host's root, but keeps root's capabilities for now: with them, a user namespace
/// can be made even where ordinary users may not make one.
pub(super) fn leave_root(user: (u32, u32)) -> io::Result<()> {
    let capabilities = rustix::thread::capabilities(None)?;
    rustix::thread::set_keep_capabilities(true)?;
    sys::become_user(user, None)?;
    rustix::thread::set_capabilities(None, capabilities)?;
    // Otherwise its files in /proc, and those of its children, belong to the host's root.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

/// Enters a new user namespace, in which this process's user is the only one: that of `process`.
pub(super) fn enter_alone(process: &Process) -> io::Result<()> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    sys::unshare(UnshareFlags::NEWUSER).step("make a user namespace")?;
    // Otherwise the files below belong to the host's root.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{} {gid} 1", process.gid)))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{} {uid} 1", process.uid)))
        .step("map the job's user")
}

/// Enters a namespace that will hold only the job's own. The kernel counts processes and inotify
/// instances for each user, so a job with many users could multiply those limits. Here it counts
/// them all as those of one user.
pub(super) fn enter_enclosure(ids: &IdMap) -> io::Result<()> {
    namespace::join(namespace::with_maps(&ids.identity_maps())?.as_fd())
}

/// Enters a new user namespace with all of `ids`, as the user that the job starts as.
pub(super) fn enter_with_range(ids: &IdMap) -> io::Result<()> {
    namespace::join(namespace::with_maps(&ids.job_maps())?.as_fd())
}

/// Any process may write its user namespace's map of project ids, but only once. This takes that turn,
/// so that no job can leave a map for the next. Where it fails, a job's write fails too.
pub(super) fn seal_project_ids() {
    let _ = fs::write("/proc/self/projid_map", "0 0 1");
}

/// Takes the groups of the user that the job starts as, in a namespace that has `ids`.
pub(super) fn set_groups(container: &Container, ids: &IdMap) -> io::Result<()> {
    // The groups of the node's user may be what lets a job read a mount, or open a GPU.
    let has_mount = container.attached.iter().any(|it| !it.is_cache());
    if container.borrowed.is_none() && (has_mount || gpus::are_restricted(&container.gpus)) {
        return Ok(());
    }
    let groups = container.process.groups.iter().copied().filter(|gid| ids.groups.has(*gid));
    rustix::thread::set_thread_groups(&Vec::from_iter(groups.map(Gid::from_raw)))
        .step("set the job's groups")
}

/// The kernel's limits for each user, in whichever user namespace this process is when it sets them.
pub(super) struct UserLimits(File);

impl UserLimits {
    /// It must be opened while the host's `/proc` is in sight, since the job's is read-only there.
    pub fn open() -> Option<Self> {
        File::open("/proc/sys/user").ok().map(Self)
    }

    /// A job's inotify instances count against the node's user too, whose editors would be left
    /// with none. A node that is itself in a container may be unable to set these.
    pub fn ration_inotify(self) {
        for (name, most) in [("max_inotify_instances", "16"), ("max_inotify_watches", "4096")] {
            let flags = OFlags::WRONLY | OFlags::CLOEXEC;
            if let Ok(file) = rustix::fs::openat(&self.0, name, flags, Mode::empty()) {
                let _ = File::from(file).write_all(most.as_bytes());
            }
        }
    }
}

/// Gives up all that the command may not have. The init of a job that `can_be_entered` keeps in
/// reserve what an agent of another user needs. A command loses that when it starts.
pub(super) fn drop_capabilities(container: &Container, can_be_entered: bool) -> io::Result<()> {
    let (most, held) = match (container.ids(), container.process.uid) {
        (Some(_), 0) => (DOCKERS_CAPABILITIES, DOCKERS_CAPABILITIES),
        // Init must still stop the processes of other users. The command loses this when it starts.
        (Some(_), _) => (DOCKERS_CAPABILITIES, CapabilitySet::KILL),
        (None, 0) => (LONE_ROOTS_CAPABILITIES, LONE_ROOTS_CAPABILITIES),
        (None, _) => (CapabilitySet::empty(), CapabilitySet::empty()),
    };
    let withheld =
        if container.has_writable_mount() { OVER_OWNERS } else { CapabilitySet::empty() };
    let (most, held) = (most - withheld, held - withheld);
    let each = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    let unwanted = each.filter(|it| !most.contains(*it));
    match unwanted.map(rustix::thread::remove_capability_from_bounding_set).find(Result::is_err) {
        // It is past the last capability that this kernel has.
        None | Some(Err(rustix::io::Errno::INVAL)) => {}
        Some(failed) => failed?,
    }
    let inheritable = CapabilitySet::empty();
    let permitted = if can_be_entered && !container.has_writable_mount() { most } else { held };
    let sets = CapabilitySets { effective: held, permitted, inheritable };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

/// Turns a copy of init into `user`. Root keeps root's capabilities. Any other keeps only the one
/// with which it can stop a command that has changed its user.
pub(super) fn become_agents_user(container: &Container, user: &Identity) -> io::Result<()> {
    let hold = |held| {
        let inheritable = CapabilitySet::empty();
        let sets = CapabilitySets { effective: held, permitted: held, inheritable };
        rustix::thread::set_capabilities(None, sets)
    };
    let permitted = rustix::thread::capabilities(None)?.permitted;
    if !container.starts_as(user) {
        let ids = container.ids().ok_or(io::ErrorKind::Unsupported)?;
        let groups = user.groups.iter().copied().filter(|gid| ids.groups.has(*gid));
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        hold(permitted)?;
        rustix::thread::set_keep_capabilities(true)?;
        rustix::thread::set_thread_groups(&Vec::from_iter(groups.map(Gid::from_raw)))?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        rustix::thread::set_thread_res_uid(uid, uid, uid)?;
        // A change of user resets this to the system's default.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    Ok(hold(if user.uid == 0 { permitted } else { permitted & CapabilitySet::KILL })?)
}
