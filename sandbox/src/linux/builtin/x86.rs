//! The system calls of 32-bit x86, which an x86-64 kernel also takes.

/// The value of `seccomp_data.arch` for them.
pub(super) const ARCHITECTURE: u32 = 0x4000_0003;

/// One call for all that is done with sockets. Its first argument says what, and the rest are in
/// memory, where a filter cannot read them.
pub(super) const SOCKETCALL: u32 = 102;
/// The first arguments that make it `socket` and `socketpair`.
pub(super) const MAKES_SOCKETS: [u32; 2] = [1, 8];

macro_rules! numbers {
    ($($name:ident = $($number:literal),+)*) => { &[$($((stringify!($name), $number)),+),*] };
}

/// Each number, under the name of the 64-bit call that does the same, so that one allowlist decides
/// for both. The calls that take 16-bit ids are left out: no C library has used them since 2000.
pub(super) const CALLS: &[(&str, u32)] = numbers! {
    accept4=364 access=33 adjtimex=124 alarm=27 arch_prctl=384 bind=361 brk=45 capget=184
    capset=185 chdir=12 chmod=15 chown=212 chroot=61 clock_adjtime=343,405
    clock_getres=266,406 clock_gettime=265,403
    clock_nanosleep=267,407 clone=120 close=6 close_range=436 connect=362 copy_file_range=377
    creat=8 dup=41 dup2=63 dup3=330 epoll_create=254 epoll_create1=329 epoll_ctl=255
    epoll_pwait=319 epoll_pwait2=441 epoll_wait=256 eventfd=323 eventfd2=328 execve=11
    execveat=358 exit=1 exit_group=252 faccessat=307 faccessat2=439 fadvise64=250,272
    fallocate=324 fchdir=133 fchmod=94 fchmodat=306 fchmodat2=452 fchown=207 fchownat=298
    fcntl=55,221 fdatasync=148 fgetxattr=231 flistxattr=234 flock=143 fork=2 fremovexattr=237
    fsetxattr=228 fstat=108,197 fstatfs=100,269 fsync=118 ftruncate=93,194 futex=240,422
    futex_waitv=449 futimesat=299 get_mempolicy=275 get_robust_list=312 get_thread_area=244
    getcpu=318 getcwd=183 getdents=141 getdents64=220 getegid=202 geteuid=201 getgid=200
    getgroups=205 getitimer=105 getpeername=368 getpgid=132 getpgrp=65 getpid=20 getppid=64
    getpriority=96 getrandom=355 getresgid=211 getresuid=209 getrlimit=76,191 getrusage=77
    getsid=147 getsockname=367 getsockopt=365 gettid=224 gettimeofday=78 getuid=199 getxattr=229
    inotify_add_watch=292 inotify_init=291 inotify_init1=332 inotify_rm_watch=293 io_cancel=249
    io_destroy=246 io_getevents=247 io_setup=245 io_submit=248 ioctl=54 ioprio_get=290
    ioprio_set=289 kill=37 landlock_add_rule=445 landlock_create_ruleset=444
    landlock_restrict_self=446 lchown=198 lgetxattr=230 link=9 linkat=303 listen=363
    listxattr=232 llistxattr=233 lremovexattr=236 lseek=19,140 lsetxattr=227 lstat=107,196
    madvise=219 mbind=274 membarrier=375 memfd_create=356 mincore=218 mkdir=39 mkdirat=296
    mknod=14 mknodat=297 mlock=150 mlock2=376 mlockall=152 mmap=192 mprotect=125
    mq_getsetattr=282 mq_notify=281 mq_open=277 mq_timedreceive=280,419 mq_timedsend=279,418
    mq_unlink=278 mremap=163 mseal=462 msgctl=402 msgget=399 msgrcv=401 msgsnd=400 msync=144
    munlock=151 munlockall=153 munmap=91 nanosleep=162 newfstatat=300 open=5 openat=295
    openat2=437 pause=29 personality=136 pidfd_open=434 pidfd_send_signal=424 pipe=42 pipe2=331
    pkey_alloc=381 pkey_free=382 pkey_mprotect=380 poll=168 ppoll=309,414 prctl=172 pread64=180
    preadv=333 preadv2=378 prlimit64=340 process_vm_readv=347 process_vm_writev=348
    pselect6=308,413 ptrace=26 pwrite64=181 pwritev=334 pwritev2=379 read=3 readahead=225
    readlink=85 readlinkat=305 readv=145 recvfrom=371 recvmmsg=337,417 recvmsg=372
    remap_file_pages=257 removexattr=235 rename=38 renameat=302 renameat2=353 restart_syscall=0
    rmdir=40 rseq=386 rt_sigaction=174,67,48 rt_sigpending=176,73 rt_sigprocmask=175,126
    rt_sigqueueinfo=178 rt_sigreturn=173,119 rt_sigsuspend=179,72 rt_sigtimedwait=177,421
    rt_tgsigqueueinfo=335 sched_get_priority_max=159 sched_get_priority_min=160
    sched_getaffinity=242 sched_getattr=352 sched_getparam=155 sched_getscheduler=157
    sched_rr_get_interval=161,423 sched_setaffinity=241 sched_setattr=351 sched_setparam=154
    sched_setscheduler=156 sched_yield=158 seccomp=354 select=142 semctl=394 semget=393
    semop=117 semtimedop=420 sendfile=187,239 sendmmsg=345 sendmsg=370 sendto=369
    set_mempolicy=276 set_robust_list=311 set_thread_area=243 set_tid_address=258 setfsgid=216
    setfsuid=215 setgid=214 setgroups=206 setitimer=104 setpgid=57 setpriority=97,34
    setregid=204 setresgid=210 setresuid=208 setreuid=203 setrlimit=75 setsid=66 setsockopt=366
    setuid=213 setxattr=226 shmat=397 shmctl=396 shmdt=398 shmget=395 shutdown=373
    sigaltstack=186 signalfd=321 signalfd4=327 socket=359 socketpair=360 splice=313 stat=106,195
    statfs=99,268 statx=383 symlink=83 symlinkat=304 sync=36 sync_file_range=314 syncfs=344
    sysinfo=116 tee=315 tgkill=270 time=13 timer_create=259 timer_delete=263
    timer_getoverrun=262 timer_gettime=261,408 timer_settime=260,409 timerfd_create=322
    timerfd_gettime=326,410 timerfd_settime=325,411 times=43 tkill=238 truncate=92,193 umask=60
    uname=122 unlink=10 unlinkat=301 unshare=310 utime=30 utimensat=320,412 utimes=271 vfork=190
    vmsplice=316 wait4=114,7 waitid=284 write=4 writev=146
};
