//! Process 1 of a job. It raises the walls, waits for its command, starts that behind them, and
//! adopts orphans. It passes the supervisor's SIGTERM on to every process. When it ends, the kernel
//! kills all that is left of the job.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use protocol::job::{Ending, Limit};
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal};
use rustix::thread::UnshareFlags;

use super::agents::{Agents, Requests};
use super::seccomp::Filter;
use super::start::{self, Word};
use super::users::{self, UserLimits};
use super::{Container, command, mounts};
use crate::FileServer;
use crate::command::WORK;
use crate::linux::supervisor::Plan;
use crate::linux::sys::{self, Reaped};
use crate::linux::users::namespace;
use crate::step::Step;

/// Open files for each process, where the node's own hard limit allows as many.
const OPEN_FILES: u64 = 1 << 16;

/// What an init has from its supervisor, besides the plan.
pub(super) struct Inherited<'a> {
    pub channel: BorrowedFd<'a>,
    /// The job's user namespace, if an earlier init of the slot has made it.
    pub users: Option<BorrowedFd<'a>>,
    pub in_cgroup: bool,
    /// Whether there is no job yet, so that the plan is only a template.
    pub is_ahead: bool,
    pub filter: &'a Filter,
    pub files: FileServer,
}

/// The whole life of an init. It returns the command's exit code.
pub(super) fn main(plan: &Plan, inherited: &Inherited) -> u8 {
    match wall_in(plan, inherited).and_then(|()| take_job(plan, inherited)) {
        Ok((container, requests)) => run(&container, inherited.channel, requests.as_ref()),
        Err(error) => {
            // If this fails, the supervisor has gone.
            Word::Failed(Ending::Fault(error.to_string())).send(inherited.channel, &[]).ok();
            u8::MAX
        }
    }
}

/// Waits for the job, and enters its `/work`.
fn take_job(plan: &Plan, inherited: &Inherited) -> io::Result<(Container, Option<Requests>)> {
    let (process, requests) = start::await_job(inherited.channel).step("receive the command")?;
    rustix::thread::set_name(c"init")?;
    let container = Container { process, ..plan.container.clone() };
    if inherited.is_ahead {
        std::env::set_current_dir(WORK).step("enter /work")?;
    }
    if inherited.is_ahead || container.has_writable_mount() {
        command::make_workdir_as_the_job(&container.process);
    }
    Ok((container, requests.map(|channel| Requests { channel, files: inherited.files })))
}

fn run(container: &Container, channel: BorrowedFd, requests: Option<&Requests>) -> u8 {
    let started = requests
        .map(|requests| open(container, requests))
        .transpose()
        .map_err(|error| Ending::Fault(error.to_string()))
        .and_then(|agents| {
            let command = (!container.mode.idle).then(|| command::spawn(&container.process));
            Ok((agents, command.transpose()?))
        });
    let word = started.as_ref().map_or_else(|why| Word::Failed(why.clone()), |_| Word::Started);
    let (Ok(()), Ok((mut agents, command))) = (word.send(channel, &[]), started) else {
        return u8::MAX;
    };
    let mut all = Reaped { code: u8::MAX, ..Reaped::default() };
    // Waiting for the last orphan makes its processor time count.
    while let Ok((pid, one)) = agents.as_mut().map_or_else(|| sys::reap(None), Agents::reap) {
        (all.cpu_time, all.largest) = (all.cpu_time + one.cpu_time, all.largest.max(one.largest));
        if Some(pid) == command {
            all.code = one.code;
            // A shell dies of SIGTERM at once, while its children may still be saving their work.
            if !sys::is_terminating() {
                // The group of process 1 is, to `kill`, every other process. There may be none.
                let _ = rustix::process::kill_process_group(Pid::INIT, Signal::KILL);
                // A new agent would keep the job from ending.
                agents = None;
            }
        }
    }
    let code = all.code;
    // If this fails, the supervisor learns the same from the exit.
    let _ = Word::Ended(all).send(channel, &[]);
    code
}

/// Gets ready to fork agents. If the job has a proxy, this returns once one listens for that.
fn open<'a>(container: &'a Container, requests: &'a Requests) -> io::Result<Agents<'a>> {
    let mut agents = Agents::new(container, requests).step("prepare for agents")?;
    if container.has_proxy {
        agents.await_proxy()?;
    }
    Ok(agents)
}

fn wall_in(plan: &Plan, inherited: &Inherited) -> io::Result<()> {
    let (container, channel) = (&plan.container, inherited.channel);
    // An open folder would be a way out of the new root.
    sys::close_all_but([channel, inherited.users.unwrap_or(channel)])
        .step("close the supervisor's files")?;
    if !inherited.in_cgroup {
        plan.cgroup.join()?;
    }
    sys::unshare(UnshareFlags::NEWCGROUP).step("make a cgroup namespace")?;
    rustix::process::setsid()?;
    rustix::thread::set_name(if inherited.is_ahead { c"pitchin-standby" } else { c"init" })?;
    // When the whole computer is short of memory, a job goes before its owner's programs.
    // Among jobs that share a total, one that has reserved its memory goes last.
    let adjust = |score| fs::write("/proc/self/oom_score_adj", score);
    let is_protected =
        plan.reserves_memory && plan.cgroup.shares_a_total() && adjust("250").is_ok();
    if !is_protected {
        adjust("1000").step("offer the job to the memory killer")?;
    }
    sys::relay_sigterm().step("handle SIGTERM")?;
    let has_enclosure = plan.lent && container.ids().is_some() && inherited.users.is_none();
    let rationed = has_enclosure.then(UserLimits::open).flatten();
    let writable = mounts::enter_root(plan, inherited.is_ahead)?;
    let (processes, mounts) = (File::open("/proc")?, File::open("/proc/self/ns/mnt")?);
    if inherited.is_ahead {
        command::make_workdir_ahead(&container.process, container.borrowed);
    } else {
        command::make_workdir(&container.process, &writable);
    }
    become_the_jobs_user(plan, inherited, rationed)?;
    plan.lent.then(sys::give_way).transpose().step("lower the job's priority")?;
    // The job has the same user as init, and must not trace it or read its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // With other users to become, set-user-id programs must work. The two steps below then need a
    // capability in place of this flag, so the capabilities go last.
    if container.ids().is_none() || container.has_writable_mount() {
        rustix::thread::set_no_new_privs(true)?;
    }
    confine().step("enter a Landlock domain")?;
    let listener = inherited.filter.install().step("install the seccomp filter")?;
    users::drop_capabilities(container, plan.can_be_entered).step("drop privileges")?;
    // A change of user clears this, so it comes last. If the supervisor has died already, the
    // message below fails.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let handles =
        [Some(processes.as_fd()), Some(mounts.as_fd()), listener.as_ref().map(AsFd::as_fd)];
    Word::Walled.send(channel, &Vec::from_iter(handles.into_iter().flatten()))
}

/// Enters the job's user namespace, unless the supervisor has, and sets the limits for its users.
fn become_the_jobs_user(
    plan: &Plan,
    inherited: &Inherited,
    rationed: Option<UserLimits>,
) -> io::Result<()> {
    let container = &plan.container;
    container.borrowed.map(users::leave_root).transpose().step("become the user of jobs")?;
    if let Some(users) = inherited.users {
        set_limits(plan).step("set the job's limits")?;
        namespace::join(users)?;
    } else if container.borrowed.is_some() || container.ids().is_some() {
        make_user_namespace(plan, rationed)?;
        if plan.is_kept() {
            Word::Users.send(inherited.channel, &[File::open("/proc/self/ns/user")?.as_fd()])?;
        }
    } else {
        set_limits(plan).step("set the job's limits")?;
    }
    if plan.is_kept() {
        users::seal_project_ids();
    }
    container.ids().map_or(Ok(()), |ids| users::set_groups(container, ids))
}

fn make_user_namespace(plan: &Plan, rationed: Option<UserLimits>) -> io::Result<()> {
    let Some(ids) = plan.container.ids() else {
        users::enter_alone(&plan.container.process)?;
        return set_limits(plan).step("set the job's limits");
    };
    if plan.lent || !plan.cgroup.enforces(Limit::Processes) {
        users::enter_enclosure(ids)?;
    }
    if let Some(limits) = rationed {
        limits.ration_inotify();
    }
    // A new namespace takes its maker's limit on processes as the total for all its users.
    set_limits(plan).step("set the job's limits")?;
    users::enter_with_range(ids)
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
