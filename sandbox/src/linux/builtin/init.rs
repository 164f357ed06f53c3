//! Process 1 of a job. It raises the walls, starts the command behind them, and adopts orphans.
//! It passes the supervisor's SIGTERM on to every process. When it ends, the kernel kills all that is left of the job.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use protocol::job::{Ending, Limit};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};

use super::start::Word;
use super::{command, mounts, network, seccomp};
use crate::linux::supervisor::Plan;
use crate::linux::sys::{self, Reaped};
use crate::process::{HOSTNAME, Process, Purpose};
use crate::step::Step;

/// Open files for each process, where the node's own hard limit allows as many.
const OPEN_FILES: u64 = 1 << 16;

/// The whole life of an init. It returns the command's exit code.
pub(super) fn main(plan: &Plan, in_cgroup: bool, channel: BorrowedFd) -> u8 {
    let walled =
        wall_in(plan, in_cgroup, channel).map_err(|error| Ending::Fault(error.to_string()));
    let command = walled.and_then(|()| command::spawn(&plan.container.process));
    let word = command.clone().map_or_else(Word::Failed, |_| Word::Started);
    let (Ok(()), Ok(command)) = (word.send(channel, &[]), command) else { return u8::MAX };
    let mut all = Reaped { code: u8::MAX, ..Reaped::default() };
    // Waiting for the last orphan makes its processor time count.
    while let Ok((pid, one)) = sys::reap(None) {
        (all.cpu_time, all.largest) = (all.cpu_time + one.cpu_time, all.largest.max(one.largest));
        if pid == command {
            all.code = one.code;
            // A shell dies of SIGTERM at once, while its children may still be saving their work.
            if !sys::is_terminating() {
                // The group of process 1 is, to `kill`, every other process. There may be none.
                let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
            }
        }
    }
    let code = all.code;
    // If this fails, the supervisor learns the same from the exit.
    let _ = Word::Ended(all).send(channel, &[]);
    code
}

fn wall_in(plan: &Plan, in_cgroup: bool, channel: BorrowedFd) -> io::Result<()> {
    let container = &plan.container;
    // An open folder would be a way out of the new root.
    sys::close_all_but(channel).step("close the supervisor's files")?;
    if !in_cgroup {
        plan.cgroup.join()?;
    }
    sys::unshare(UnshareFlags::NEWCGROUP).step("make a cgroup namespace")?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"init")?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).step("name the job's computer")?;
    // When the whole computer is short of memory, a job goes before its owner's programs.
    // Among jobs that share a total, one that has reserved its memory goes last.
    let adjust = |score| fs::write("/proc/self/oom_score_adj", score);
    let is_protected =
        plan.reserves_memory && plan.cgroup.shares_a_total() && adjust("250").is_ok();
    if !is_protected {
        adjust("1000").step("offer the job to the memory killer")?;
    }
    sys::relay_sigterm().step("handle SIGTERM")?;
    mounts::enter_root(plan)?;
    command::make_workdir(&container.process);
    network::enter(container, channel).step("enter the job's network")?;
    if let Some(user) = container.borrowed {
        become_user(user).step("become the user of jobs")?;
        enter_user_namespace(&container.process)?;
    }
    command::keep_to(&plan.cores);
    set_limits(plan).step("set the job's limits")?;
    plan.lent.then(sys::give_way).transpose().step("lower the job's priority")?;
    drop_privileges(container.purpose).step("drop privileges")?;
    // A change of user clears this, so it comes last. If the supervisor has died already, the
    // message below fails.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let listener = seccomp::install(container, plan.lent).step("install the seccomp filter")?;
    let processes = File::open("/proc")?;
    let handles = [Some(processes.as_fd()), listener.as_ref().map(AsFd::as_fd)];
    Word::Walled.send(channel, &Vec::from_iter(handles.into_iter().flatten()))
}

/// Stops being the host's root, but keeps root's capabilities for one more step: with them, a user
/// namespace can be made even where ordinary users may not make one.
fn become_user(user: (u32, u32)) -> io::Result<()> {
    let capabilities = rustix::thread::capabilities(None)?;
    rustix::thread::set_keep_capabilities(true)?;
    sys::become_user(user, None)?;
    Ok(rustix::thread::set_capabilities(None, capabilities)?)
}

/// Enters a new user namespace, in which this process's user is the user of `process`.
pub(super) fn enter_user_namespace(process: &Process) -> io::Result<()> {
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    sys::unshare(UnshareFlags::NEWUSER).step("make a user namespace")?;
    // Otherwise the files below belong to the host's root.
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{} {gid} 1", process.gid)))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{} {uid} 1", process.uid)))
        .step("map the job's user")
}

fn set_limits(plan: &Plan) -> io::Result<()> {
    let cap = |resource, most: u64| {
        let most = Some(most.min(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        rustix::process::setrlimit(resource, Rlimit { current: most, maximum: most })
    };
    // A core file could reach the host's crash handler, with the job's memory in it.
    cap(Resource::Core, 0)?;
    cap(Resource::Nofile, OPEN_FILES)?;
    if !plan.cgroup.enforces(Limit::Processes) {
        // Init counts too, and so may the supervisor's three threads.
        cap(Resource::Nproc, u64::from(plan.limits.processes) + 4)?;
    }
    Ok(())
}

fn drop_privileges(purpose: Purpose) -> io::Result<()> {
    // Some images' system folders are read-only even to their owner. This reaches only the files of
    // the one user in the namespace, who could `chmod` them anyway.
    let kept = match purpose {
        Purpose::Setup => CapabilitySet::DAC_OVERRIDE,
        Purpose::Job => CapabilitySet::empty(),
    };
    // The job has the same user as init, and must not trace it or read its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let each =
        (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|it| *it != kept);
    match each.map(rustix::thread::remove_capability_from_bounding_set).find(Result::is_err) {
        // It is past the last capability that this kernel has.
        None | Some(Err(rustix::io::Errno::INVAL)) => {}
        Some(failed) => failed?,
    }
    rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    rustix::thread::set_no_new_privs(true)?;
    confine()
}

/// Where the kernel has Landlock, closes two doors that namespaces leave open. A command named
/// `/proc/self/exe` would run the node's own program, and give the job a handle on its file. And a
/// job on the host's network could reach abstract sockets, such as an X server's.
fn confine() -> io::Result<()> {
    const EXECUTE: u64 = 1;
    // Unless this right is granted, a domain forbids moving a file to another folder.
    const REFER: u64 = 1 << 13;
    const ABSTRACT_SOCKETS: u64 = 1;
    let scopes = match sys::landlock_version() {
        ..2 => return Ok(()),
        2..6 => 0,
        6.. => ABSTRACT_SOCKETS,
    };
    sys::landlock(File::open("/")?.as_fd(), EXECUTE | REFER, scopes)
}
