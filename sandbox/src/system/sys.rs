//! The system calls that have no safe wrapper in `rustix`. Nearly all of the crate's `unsafe` is here.
#![expect(unsafe_code, reason = "each function wraps one call and argues its safety")]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use libc::{c_long, c_uint};
use protocol::units::Bytes;
use rustix::process::{Gid, Pid, Resource, Rlimit, Uid};
use rustix::thread::UnshareFlags;
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// Takes charge of the descriptor that a system call has just returned.
fn new_descriptor(result: c_long) -> io::Result<OwnedFd> {
    // SAFETY: each caller passes the result of a call that makes a descriptor, so nothing owns it.
    checked(result).map(|number| unsafe { OwnedFd::from_raw_fd(number as RawFd) })
}

/// Has the event loop watch `descriptor`.
pub(crate) fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, for as long as the result holds it.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Moves this process into new `namespaces`.
pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can break Rust's rules, and that is left out.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Runs `child` in a copy of this process, inside new `namespaces`, and exits with its result.
/// The child starts in `cgroup` if the kernel can do that, and is told whether it did.
///
/// Only the supervisor calls this, before it starts any thread.
pub(crate) fn fork_into(
    namespaces: UnshareFlags,
    cgroup: Option<BorrowedFd>,
    child: impl FnOnce(bool) -> u8,
) -> io::Result<Pid> {
    let flags = u64::from(namespaces.bits());
    let in_cgroup = cgroup.and_then(|cgroup| {
        // `struct clone_args`: flags, pidfd, two tids, exit signal, stack, its size, tls, ...
        let mut args = [0_u64; 11];
        args[0] = flags | 1 << 33; // CLONE_INTO_CGROUP
        args[4] = libc::SIGCHLD as u64;
        args[10] = cgroup.as_raw_fd() as u64;
        // SAFETY: `args` is a whole `clone_args` that shares no memory and names no stack, so this
        // is a fork; with no other thread, no lock is held in the copy.
        checked(unsafe { libc::syscall(libc::SYS_clone3, &args, size_of_val(&args)) }).ok()
    });
    let pid = match in_cgroup {
        Some(pid) => pid,
        // SAFETY: a fork, as above.
        None => checked(unsafe {
            libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD as u64, 0_u64, 0_u64, 0_u64, 0_u64)
        })?,
    };
    Ok(part(pid, || child(in_cgroup.is_some())))
}

/// Starts a child in new `namespaces` that only waits, until it is killed or `pipe` has no writer.
/// This process may have threads.
pub(crate) fn fork_idle(namespaces: UnshareFlags, pipe: BorrowedFd) -> io::Result<Pid> {
    let flags = u64::from(namespaces.bits()) | libc::SIGCHLD as u64;
    // SAFETY: it shares no memory and names no stack, so this is a fork. The child makes only
    // system calls, and so needs no lock that another thread may have held.
    let pid =
        checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0_u64, 0_u64, 0_u64, 0_u64) })?;
    Ok(part(pid, || {
        u8::from(close_all_but([pipe]).is_err() || rustix::io::read(pipe, &mut [0]).is_err())
    }))
}

/// Runs `child` in a copy of this process, which must have no other thread, and exits with its
/// result. Unlike that of [`fork_into`], the child may start threads.
pub(crate) fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: with no other thread, no lock is held in the copy.
    Ok(part(checked(unsafe { libc::fork() })?, child))
}

/// What follows a fork that returned `pid`. In the child it never returns.
fn part(pid: c_long, child: impl FnOnce() -> u8) -> Pid {
    Pid::from_raw(pid as i32).unwrap_or_else(|| {
        // A panic must not unwind into the copy of the parent's frames.
        let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(u8::MAX);
        // SAFETY: ends the process, without running the parent's exit handlers.
        unsafe { libc::_exit(code.into()) }
    })
}

/// Says whether children that have ended stay until they are reaped.
pub(crate) fn wait_for_children(wait: bool) {
    // SAFETY: neither action needs a handler.
    unsafe { libc::signal(libc::SIGCHLD, if wait { libc::SIG_DFL } else { libc::SIG_IGN }) };
}

/// Closes every descriptor but the standard three and `kept`. For a forked child only.
pub(crate) fn close_all_but<const N: usize>(kept: [BorrowedFd; N]) -> io::Result<()> {
    let mut kept = kept.map(|descriptor| descriptor.as_raw_fd() as c_uint);
    kept.sort_unstable();
    let firsts = [3].into_iter().chain(kept.map(|number| (number + 1).max(3)));
    let lasts = kept.map(|number| number.saturating_sub(1)).into_iter().chain([c_uint::MAX]);
    for (first, last) in firsts.zip(lasts) {
        if first <= last {
            // SAFETY: the owners of these descriptors are in the parent's frames, to which the
            // child never returns.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
        }
    }
    Ok(())
}

/// How a child ended, and what it and the children that it waited for used.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reaped {
    /// Its exit code, or 128 and the signal that killed it.
    pub code: u8,
    pub signalled: bool,
    pub cpu_time: Duration,
    /// The memory of the largest single process.
    pub largest: Bytes,
}

/// Waits for the child `pid`, or for any child.
pub(crate) fn reap(pid: Option<Pid>) -> io::Result<(Pid, Reaped)> {
    Ok(wait(pid, 0)?.ok_or(io::ErrorKind::NotFound)?)
}

/// The same, but gives `None` at once if it is still running.
pub(crate) fn try_reap(pid: Option<Pid>) -> io::Result<Option<(Pid, Reaped)>> {
    wait(pid, libc::WNOHANG)
}

fn wait(pid: Option<Pid>, flags: libc::c_int) -> io::Result<Option<(Pid, Reaped)>> {
    let flags = flags | libc::__WALL;
    let wanted = pid.map_or(-1, |pid| pid.as_raw_pid());
    // SAFETY: `rusage` is plain integers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live values of the right types.
    let pid = checked(unsafe { libc::wait4(wanted, &mut status, flags, &mut usage) })?;
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    let signalled = !libc::WIFEXITED(status);
    let reaped = Reaped {
        code: if signalled { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) }
            as u8,
        signalled,
        cpu_time: time(usage.ru_utime) + time(usage.ru_stime),
        largest: Bytes(usage.ru_maxrss as u64 * 1024),
    };
    Ok(Pid::from_raw(pid as i32).map(|pid| (pid, reaped)))
}

/// Has `command` run `prepare` between fork and exec. If this process has other threads, `prepare`
/// may only make system calls.
pub(crate) fn before_exec(
    command: &mut Command,
    prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: either no other thread can hold a lock at the fork, or the child takes none.
    unsafe { command.pre_exec(prepare) };
}

/// A list of strings in the form that `execve` takes. It is made before the fork, since the child of
/// a process with threads may not allocate.
pub(crate) struct Strings {
    _texts: Vec<CString>,
    /// The address of each text, and then 0.
    addresses: Vec<usize>,
}

impl Strings {
    pub fn new(texts: impl IntoIterator<Item = String>) -> io::Result<Self> {
        let texts = texts.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let addresses = texts.iter().map(|text| text.as_ptr().expose_provenance());
        let addresses = addresses.chain([0]).collect();
        Ok(Self { _texts: texts, addresses })
    }
}

/// Replaces this process with the program at `path`, and returns only if that fails.
pub(crate) fn execve(path: &CStr, argv: &Strings, env: &Strings) -> io::Error {
    let [argv, env] = [argv, env].map(|list| list.addresses.as_ptr().cast());
    // SAFETY: both lists end with a null pointer, and their strings outlive the call.
    unsafe { libc::execve(path.as_ptr(), argv, env) };
    io::Error::last_os_error()
}

/// Stops ignoring the signals that the node was told to ignore, by `nohup` or a shell, and the two
/// that the C library's `posix_spawn` leaves ignored and its `signal` will not touch.
pub(crate) fn reset_signals() -> io::Result<()> {
    const SIGNAL_SET_BYTES: usize = 8;
    // The kernel's `struct sigaction`, in which all zeroes is the default action.
    let default = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: the kernel only reads `default`. SIGKILL and SIGSTOP refuse, harmlessly.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, &default, 0_usize, SIGNAL_SET_BYTES)
        };
    }
    Ok(())
}

static TERMINATING: AtomicBool = AtomicBool::new(false);

/// Has process 1 of a PID namespace pass SIGTERM from outside on to every other process in it.
pub(crate) fn relay_sigterm() -> io::Result<()> {
    extern "C" fn relay(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the kernel passes a whole `siginfo_t`, and `kill` may be called in a handler.
        unsafe {
            // A sender outside has no id in this namespace. The job's own `kill 0` is ignored.
            if libc::getpid() == 1 && (*info).si_pid() == 0 {
                TERMINATING.store(true, Ordering::SeqCst);
                libc::kill(-1, libc::SIGTERM);
                libc::kill(-1, libc::SIGCONT);
            }
        }
    }
    // SAFETY: it is plain integers, and all zeroes is an empty mask.
    let mut action = unsafe { std::mem::zeroed::<libc::sigaction>() };
    action.sa_sigaction = relay as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
    // SAFETY: the handler has the signature that `SA_SIGINFO` needs, and takes no lock.
    checked(unsafe { libc::sigaction(libc::SIGTERM, &action, std::ptr::null_mut()) }).map(drop)
}

/// Whether [`relay_sigterm`] has passed a signal on.
pub(crate) fn is_terminating() -> bool {
    TERMINATING.load(Ordering::SeqCst)
}

/// Gives this thread, and all that it starts, the lowest priority for the processors and the disk.
pub(crate) fn give_way() -> io::Result<()> {
    const WHO_PROCESS: c_long = 1;
    const CLASS_IDLE: c_long = 3 << 13;
    // With these at zero, only a capability can raise it again.
    for resource in [Resource::Nice, Resource::Rtprio] {
        rustix::process::setrlimit(resource, Rlimit { current: Some(0), maximum: Some(0) })?;
    }
    rustix::process::setpriority_process(None, 19)?;
    // SAFETY: it takes no memory.
    checked(unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, 0, CLASS_IDLE) }).map(drop)
}

/// Turns the calling thread, and no other, from root into a user with a group and perhaps a second.
pub(crate) fn become_user((uid, gid): (u32, u32), second: Option<u32>) -> io::Result<()> {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    rustix::thread::set_thread_groups(second.map(Gid::from_raw).as_slice())?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(rustix::thread::set_thread_res_uid(uid, uid, uid)?)
}

/// How many thousand times a second the processor's time stamp counter ticks, if it has one.
pub(crate) fn counter_khz() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    let count = || unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    let count = || 0_u64;
    // Of a few readings, the quickest is the one that nothing interrupted.
    let read = || {
        let readings = [(); 5].map(|()| (count(), Instant::now(), count()));
        let quickest =
            readings.into_iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        quickest.unwrap_or(readings[0])
    };
    let (first, began, _) = read();
    std::thread::sleep(Duration::from_millis(20));
    let (last, ended, _) = read();
    last.wrapping_sub(first).saturating_mul(1000) / (ended - began).as_micros().max(1) as u64
}

/// Sets `MOUNT_ATTR_*` flags on the mount at `path`, and on every mount under it.
pub(crate) fn restrict_mounts(path: &Path, attributes: u64) -> io::Result<()> {
    restrict_mounts_at(rustix::fs::CWD, path, attributes)
}

/// The same for `path` in `folder`, or for `folder` itself if `path` is empty.
pub(crate) fn restrict_mounts_at(
    folder: BorrowedFd,
    path: &Path,
    attributes: u64,
) -> io::Result<()> {
    change_mounts(folder, path, [attributes, 0, 0, 0])
}

/// Has the detached mounts of `tree` translate their files' owners by the maps of `namespace`.
pub(crate) fn map_owners(tree: BorrowedFd, namespace: BorrowedFd) -> io::Result<()> {
    change_mounts(tree, Path::new(""), [libc::MOUNT_ATTR_IDMAP, 0, 0, namespace.as_raw_fd() as u64])
}

/// `change` is a `struct mount_attr`: set, clear, propagation, user namespace.
fn change_mounts(folder: BorrowedFd, path: &Path, change: [u64; 4]) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let flags = libc::AT_RECURSIVE | libc::AT_EMPTY_PATH;
    let (call, size) = (libc::SYS_mount_setattr, size_of_val(&change));
    // SAFETY: the kernel only reads the string and `change`, which outlive the call.
    checked(unsafe { libc::syscall(call, folder.as_raw_fd(), path.as_ptr(), flags, &change, size) })
        .map(drop)
}

/// Brings up the loopback interface of the network namespace in which `socket` was made.
pub(crate) fn raise_loopback(socket: BorrowedFd) -> io::Result<()> {
    let mut ifr_name = [0; libc::IFNAMSIZ];
    (ifr_name[0], ifr_name[1]) = (b'l' as _, b'o' as _);
    let ifr_ifru = libc::__c_anonymous_ifr_ifru { ifru_flags: libc::IFF_UP as _ };
    let request = libc::ifreq { ifr_name, ifr_ifru };
    // SAFETY: this request reads one `ifreq`, and only its name and flags.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}

/// Puts this process under a seccomp `filter`; with `listen`, gives the descriptor on which the
/// filter's questions arrive.
pub(crate) fn install_filter(
    filter: &[libc::sock_filter],
    listen: bool,
) -> io::Result<Option<OwnedFd>> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let flags = if listen { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    // SAFETY: the kernel copies `len` instructions from the slice, and writes to nothing.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) };
    if listen { new_descriptor(result).map(Some) } else { checked(result).map(|_| None) }
}

/// What becomes of a call that a seccomp filter has asked about.
pub(crate) enum Answer {
    GoOn,
    Fail(rustix::io::Errno),
    /// It reports success and does nothing.
    Pretend,
}

/// Takes one question from a seccomp `listener`, and has `decide` answer it.
pub(crate) fn answer_filter(
    listener: BorrowedFd,
    decide: impl FnOnce(&libc::seccomp_notif) -> Answer,
) -> io::Result<()> {
    let listener = listener.as_raw_fd();
    // SAFETY: it is plain integers, and the kernel demands zeroes.
    let mut question = unsafe { std::mem::zeroed::<libc::seccomp_notif>() };
    // SAFETY: this request fills in one `seccomp_notif`.
    checked(unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut question) })?;
    let (error, flags) = match decide(&question) {
        Answer::GoOn => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Answer::Fail(error) => (-error.raw_os_error(), 0),
        Answer::Pretend => (0, 0),
    };
    let answer = libc::seccomp_notif_resp { id: question.id, val: 0, error, flags };
    // SAFETY: this request reads one `seccomp_notif_resp`.
    checked(unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) }).map(drop)
}

/// The version of Landlock in this kernel, or 0.
pub(crate) fn landlock_version() -> c_long {
    // SAFETY: with this flag the call takes no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) }.max(0)
}

/// Enters a Landlock domain with `scopes`, in which the file `rights` hold only under `folder`.
pub(crate) fn landlock(folder: BorrowedFd, rights: u64, scopes: u64) -> io::Result<()> {
    #[repr(C, packed)]
    struct PathBeneath(u64, RawFd);

    // `struct landlock_ruleset_attr`: file rights, network rights, scopes.
    let handled = [rights, 0, scopes];
    // SAFETY: the kernel reads `handled`; an older one accepts the fields it lacks if they are 0.
    let rules = new_descriptor(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, &handled, size_of_val(&handled), 0)
    })?;
    let rule = PathBeneath(rights, folder.as_raw_fd());
    // SAFETY: a rule of type 1 is a `landlock_path_beneath_attr`, which the kernel only reads.
    checked(unsafe { libc::syscall(libc::SYS_landlock_add_rule, rules.as_raw_fd(), 1, &rule, 0) })?;
    // SAFETY: it takes no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) })
        .map(drop)
}
