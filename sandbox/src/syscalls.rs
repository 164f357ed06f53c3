//! The system calls that a job may make: what ordinary programs need, and nothing that mounts,
//! loads code into the kernel, reaches its keys, or makes a namespace. `io_uring` is left out too,
//! since what goes through it passes no filter.

use std::ffi::c_long;

/// A call's name, with `SYS_` before it, and its number on this architecture.
pub(crate) type Call = (&'static str, c_long);

#[cfg(target_os = "linux")]
macro_rules! calls {
    ($($call:ident)*) => { &[$((stringify!($call), libc::$call)),*] };
}

/// Other systems have no numbers for them, and an engine takes only the names.
#[cfg(not(target_os = "linux"))]
macro_rules! calls {
    ($($call:ident)*) => { &[$((stringify!($call), -1)),*] };
}

/// The flags of `clone` and `unshare` that make a namespace, from `CLONE_NEWTIME` to `CLONE_NEWNET`.
pub(crate) const NAMESPACES: u32 = 0x7e02_0080;

/// The exit code of a program that a filter has killed: 128 and SIGSYS.
pub(crate) const KILLED_BY_FILTER: u8 = 159;
/// What that code means where a filter takes no calls of a second architecture.
pub(crate) const FOREIGN_PROGRAM: &str = "exit code 159 means that a 32-bit program was stopped; \
    those run only in the built-in sandbox of your own x86-64 computers";

/// Why `su` and the like fail in a job that has a writable mount.
pub(crate) const ONE_USER: &str =
    "a job with a writable mount has only one user, so a program that changes user fails";

/// The calls that give a file to another owner.
pub(crate) const CHOWN_CALLS: [&str; 4] = ["chown", "fchown", "fchownat", "lchown"];

/// The index of an argument, and some of its bits.
pub(crate) type Bits = (u32, u32);

/// When a job with a writable mount may not make the call `name`: if each of these arguments has
/// any of its bits. That rules out set-id files, and the one device node that needs no capability,
/// which is an overlay's whiteout. `openat2` keeps its mode where no filter can read it.
pub(crate) fn makes_privileged_file(name: &str) -> Option<&'static [Bits]> {
    const SET_ID: u32 = 0o6000;
    /// The types of character and block devices have this bit, and no other that `mknod` takes.
    const DEVICE: u32 = 0o020_000;
    /// `O_CREAT`, and the bit that only `O_TMPFILE` has. Without them the mode is ignored.
    const CREATES: u32 = 0o100 | 0o20_000_000;
    const RENAME_WHITEOUT: u32 = 4;
    Some(match name {
        "chmod" | "creat" | "fchmod" => &[(1, SET_ID)],
        "fchmodat" | "fchmodat2" => &[(2, SET_ID)],
        "mknod" => &[(1, SET_ID | DEVICE)],
        "mknodat" => &[(2, SET_ID | DEVICE)],
        "open" => &[(1, CREATES), (2, SET_ID)],
        "openat" => &[(2, CREATES), (3, SET_ID)],
        "renameat2" => &[(4, RENAME_WHITEOUT)],
        _ => return None,
    })
}

/// Every allowed call. A few are allowed only with some arguments.
pub(crate) fn allowed() -> impl Iterator<Item = Call> {
    [COMMON, NATIVE].into_iter().flatten().copied()
}

const COMMON: &[Call] = calls! {
    // Files.
    SYS_chdir SYS_chroot SYS_close SYS_close_range SYS_copy_file_range SYS_dup SYS_dup3 SYS_faccessat
    SYS_faccessat2 SYS_fadvise64 SYS_fallocate SYS_fchdir SYS_fchmod SYS_fchmodat SYS_fchmodat2
    SYS_fcntl SYS_fdatasync SYS_flock SYS_fstat SYS_fstatfs SYS_fsync SYS_ftruncate SYS_getcwd
    SYS_getdents64 SYS_ioctl SYS_linkat SYS_lseek SYS_mkdirat SYS_mknodat SYS_newfstatat SYS_openat
    SYS_openat2 SYS_pipe2 SYS_pread64 SYS_preadv SYS_preadv2 SYS_pwrite64 SYS_pwritev SYS_pwritev2
    SYS_read SYS_readahead SYS_readlinkat SYS_readv SYS_renameat2 SYS_sendfile SYS_splice
    SYS_statfs SYS_statx SYS_symlinkat SYS_sync SYS_syncfs SYS_tee SYS_truncate SYS_umask
    SYS_unlinkat SYS_utimensat SYS_vmsplice SYS_write SYS_writev
    // Extended attributes.
    SYS_fgetxattr SYS_flistxattr SYS_fremovexattr SYS_fsetxattr SYS_getxattr SYS_lgetxattr
    SYS_listxattr SYS_llistxattr SYS_lremovexattr SYS_lsetxattr SYS_removexattr SYS_setxattr
    // Waiting.
    SYS_epoll_create1 SYS_epoll_ctl SYS_epoll_pwait SYS_epoll_pwait2 SYS_eventfd2 SYS_futex
    SYS_futex_waitv SYS_inotify_add_watch SYS_inotify_init1 SYS_inotify_rm_watch SYS_io_cancel
    SYS_io_destroy SYS_io_getevents SYS_io_setup SYS_io_submit SYS_ppoll SYS_pselect6
    // Memory.
    SYS_brk SYS_get_mempolicy SYS_madvise SYS_mbind SYS_membarrier SYS_memfd_create SYS_mincore
    SYS_mlock SYS_mlock2 SYS_mlockall SYS_mmap SYS_mprotect SYS_mremap SYS_mseal SYS_msync
    SYS_munlock SYS_munlockall SYS_munmap SYS_pkey_alloc SYS_pkey_free SYS_pkey_mprotect
    SYS_remap_file_pages SYS_set_mempolicy
    // Processes.
    SYS_clone SYS_execve SYS_execveat SYS_exit SYS_exit_group SYS_get_robust_list SYS_getcpu
    SYS_getpgid SYS_getpid SYS_getppid SYS_getpriority SYS_getrandom SYS_getrusage SYS_getsid
    SYS_gettid SYS_ioprio_get SYS_ioprio_set SYS_personality SYS_pidfd_open SYS_prctl SYS_prlimit64
    SYS_process_vm_readv SYS_process_vm_writev SYS_ptrace SYS_rseq SYS_sched_get_priority_max
    SYS_sched_get_priority_min SYS_sched_getaffinity SYS_sched_getattr SYS_sched_getparam
    SYS_sched_getscheduler SYS_sched_rr_get_interval SYS_sched_setaffinity SYS_sched_setattr
    SYS_sched_setparam SYS_sched_setscheduler SYS_sched_yield SYS_set_robust_list
    SYS_set_tid_address SYS_setpgid SYS_setpriority SYS_setsid SYS_sysinfo SYS_uname SYS_unshare
    SYS_wait4 SYS_waitid
    // Identity, and sandboxes that the job makes itself.
    SYS_capget SYS_capset SYS_getegid SYS_geteuid SYS_getgid SYS_getgroups SYS_getresgid
    SYS_getresuid SYS_getuid SYS_landlock_add_rule SYS_landlock_create_ruleset
    SYS_landlock_restrict_self SYS_seccomp
    // Changing users and owners, which the job's user namespace confines.
    SYS_fchown SYS_fchownat SYS_setfsgid SYS_setfsuid SYS_setgid SYS_setgroups SYS_setregid
    SYS_setresgid SYS_setresuid SYS_setreuid SYS_setuid
    // Signals.
    SYS_kill SYS_pidfd_send_signal SYS_restart_syscall SYS_rt_sigaction SYS_rt_sigpending
    SYS_rt_sigprocmask SYS_rt_sigqueueinfo SYS_rt_sigreturn SYS_rt_sigsuspend SYS_rt_sigtimedwait
    SYS_rt_tgsigqueueinfo SYS_sigaltstack SYS_signalfd4 SYS_tgkill SYS_tkill
    // Time. The first two only read, for a process that may not set the clock.
    SYS_adjtimex SYS_clock_adjtime
    SYS_clock_getres SYS_clock_gettime SYS_clock_nanosleep SYS_getitimer SYS_gettimeofday
    SYS_nanosleep SYS_setitimer SYS_timer_create SYS_timer_delete SYS_timer_getoverrun
    SYS_timer_gettime SYS_timer_settime SYS_timerfd_create SYS_timerfd_gettime SYS_timerfd_settime
    SYS_times
    // Sockets.
    SYS_accept SYS_accept4 SYS_bind SYS_connect SYS_getpeername SYS_getsockname SYS_getsockopt
    SYS_listen SYS_recvfrom SYS_recvmmsg SYS_recvmsg SYS_sendmmsg SYS_sendmsg SYS_sendto
    SYS_setsockopt SYS_shutdown SYS_socket SYS_socketpair
    // Between the job's processes.
    SYS_mq_getsetattr SYS_mq_notify SYS_mq_open SYS_mq_timedreceive SYS_mq_timedsend SYS_mq_unlink
    SYS_msgctl SYS_msgget SYS_msgrcv SYS_msgsnd SYS_semctl SYS_semget SYS_semop SYS_semtimedop
    SYS_shmat SYS_shmctl SYS_shmdt SYS_shmget
};

/// Older forms, which newer architectures never had.
#[cfg(target_arch = "x86_64")]
const NATIVE: &[Call] = calls! {
    SYS_access SYS_alarm SYS_arch_prctl SYS_chmod SYS_creat SYS_dup2 SYS_epoll_create
    SYS_epoll_wait SYS_eventfd SYS_fork SYS_futimesat SYS_get_thread_area SYS_getdents SYS_getpgrp
    SYS_getrlimit SYS_inotify_init SYS_link SYS_lstat SYS_mkdir SYS_mknod SYS_open SYS_pause
    SYS_pipe SYS_poll SYS_readlink SYS_rename SYS_renameat SYS_rmdir SYS_select SYS_set_thread_area
    SYS_setrlimit SYS_signalfd SYS_stat SYS_symlink SYS_sync_file_range SYS_time SYS_unlink
    SYS_utime SYS_utimes SYS_vfork SYS_chown SYS_lchown
};

/// The `libc` crate has no names for these.
#[cfg(target_arch = "aarch64")]
const NATIVE: &[Call] = &[
    ("SYS_renameat", 38),
    ("SYS_sync_file_range", 84),
    ("SYS_getrlimit", 163),
    ("SYS_setrlimit", 164),
];
