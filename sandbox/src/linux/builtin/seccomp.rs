//! The seccomp filter: [`crate::syscalls`] as a BPF program.
//!
//! The program is written out here because the time that the kernel takes to load one grows with
//! its length. Runs of neighbouring numbers make about 150 instructions; the general compilers
//! spend five on each call, and loading their 1,500 would take longer than the rest of a start.

use std::io;
use std::os::fd::OwnedFd;

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
    sock_filter,
};

use super::Container;
use crate::linux::sys;
use crate::process::Purpose;
use crate::syscalls;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Offsets into `struct seccomp_data`. Of an argument, only the low half is read.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const fn argument(index: u32) -> u32 {
    16 + 8 * index
}

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const FORBID: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
/// Makes a program fall back on an older call, as it would on an older kernel.
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
/// Makes a program write zeroes, as on a file system that cannot allocate.
const UNSUPPORTED: u32 = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;
/// Reports success and does nothing.
const PRETEND: u32 = libc::SECCOMP_RET_ERRNO;

/// Puts this process under the filter, and gives the listener on which `fallocate` asks first:
/// it can take a whole disk in one call, faster than any watchdog. A `lent` job could swap the file
/// after the answer, so it may not allocate at all.
pub(super) fn install(container: &Container, lent: bool) -> io::Result<Option<OwnedFd>> {
    // The job has one user, who owns every file. Root expects `chown` to work, and `tar` fails if
    // it does not. A package's scripts also expect to become other users.
    let pretended = &match (container.process.uid, container.purpose) {
        (_, Purpose::Setup) => [syscalls::CHOWN, syscalls::SET_IDS].concat(),
        (0, Purpose::Job) => syscalls::CHOWN.to_vec(),
        (_, Purpose::Job) => Vec::new(),
    };
    let unheard = || sys::install_filter(&program(pretended, lent, UNSUPPORTED), false);
    if lent {
        return unheard();
    }
    match sys::install_filter(&program(pretended, lent, libc::SECCOMP_RET_USER_NOTIF), true) {
        // A process can have one listener, and some container managers have taken it.
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => unheard(),
        installed => installed,
    }
}

fn program(pretended: &[syscalls::Call], lent: bool, on_allocate: u32) -> Vec<sock_filter> {
    // Another architecture, such as 32-bit x86, numbers its calls differently.
    let foreign = give(libc::SECCOMP_RET_KILL_PROCESS);
    let mut program = vec![load(ARCH), jump(BPF_JEQ, ARCHITECTURE, 1, 0), foreign, load(NUMBER)];
    let mut rule = |call: c_long, body: &[sock_filter]| {
        program.push(jump(BPF_JEQ, call as u32, 0, body.len() as u8));
        program.extend(body);
    };
    let unless_bits = |index, bits, action| {
        [load(argument(index)), jump(BPF_JSET, bits, 0, 1), give(action), give(ALLOW)]
    };
    rule(libc::SYS_clone, &unless_bits(0, syscalls::NAMESPACES, FORBID));
    rule(libc::SYS_unshare, &unless_bits(0, syscalls::NAMESPACES, FORBID));
    // Its flags are in memory, where a filter cannot read them.
    rule(libc::SYS_clone3, &[give(ABSENT)]);
    // A limit could kill init, and the job's end would pass for this computer's fault.
    let on_init = jump(BPF_JEQ, 1, 0, 1);
    rule(libc::SYS_prlimit64, &[load(argument(0)), on_init, give(FORBID), give(ALLOW)]);
    if lent {
        rule(libc::SYS_ioprio_set, &[give(PRETEND)]);
    }
    rule(libc::SYS_socket, &sockets());
    rule(libc::SYS_socketpair, &sockets());
    let frees =
        jump(BPF_JSET, (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE) as u32, 0, 1);
    rule(libc::SYS_fallocate, &[load(argument(1)), frees, give(ALLOW), give(on_allocate)]);
    // The old way to ask the same of a file system: FS_IOC_RESVSP, RESVSP64 and ZERO_RANGE.
    let reserves = [(0x4030_5828, 3), (0x4030_582a, 2), (0x4030_5839, 1)];
    let [a, b, c] = reserves.map(|(request, skip)| jump(BPF_JEQ, request, skip, 0));
    rule(libc::SYS_ioctl, &[load(argument(1)), a, b, c, give(ALLOW), give(FORBID)]);
    pretended.iter().for_each(|(_, call)| rule(*call, &[give(PRETEND)]));
    let runs = runs(syscalls::allowed().map(|(_, call)| call as u32).collect());
    for &(first, last) in &runs {
        program.extend([
            jump(BPF_JGT, last, 3, 0),
            jump(BPF_JGE, first, 0, 1),
            give(ALLOW),
            give(FORBID),
        ]);
    }
    program.push(give(ABSENT));
    program
}

/// Unix, IP and routing sockets. The other families are little used, and where kernels break.
fn sockets() -> [sock_filter; 9] {
    [
        load(argument(0)),
        jump(BPF_JEQ, libc::AF_UNIX as u32, 5, 0),
        jump(BPF_JEQ, libc::AF_INET as u32, 4, 0),
        jump(BPF_JEQ, libc::AF_INET6 as u32, 3, 0),
        jump(BPF_JEQ, libc::AF_NETLINK as u32, 0, 3),
        load(argument(2)),
        jump(BPF_JEQ, libc::NETLINK_ROUTE as u32, 0, 1),
        give(ALLOW),
        give(libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32),
    ]
}

/// The first and last of each run of consecutive `numbers`, in order.
fn runs(mut numbers: Vec<u32>) -> Vec<(u32, u32)> {
    numbers.sort_unstable();
    numbers.chunk_by(|a, b| b - a <= 1).map(|run| (run[0], run[run.len() - 1])).collect()
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Skips `jt` instructions if what was loaded passes `test` against `k`, and `jf` if not.
fn jump(test: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt, jf, k }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;

    /// What the kernel would answer to `call` with `arguments`.
    fn verdict(program: &[sock_filter], call: c_long, arguments: [i32; 3]) -> u32 {
        let (mut next, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            next += 1;
            let passed = match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_LD | BPF_W | BPF_ABS => {
                    value = match k {
                        NUMBER => call as u32,
                        ARCH => ARCHITECTURE,
                        _ => arguments[(k as usize - 16) / 8] as u32,
                    };
                    continue;
                }
                code if code == BPF_JMP | BPF_JEQ => value == k,
                code if code == BPF_JMP | BPF_JGT => value > k,
                code if code == BPF_JMP | BPF_JGE => value >= k,
                _ => value & k != 0,
            };
            next += usize::from(if passed { jt } else { jf });
        }
    }

    #[test]
    fn exactly_the_listed_calls_pass() {
        let program = program(&[], false, ALLOW);
        for call in (0..1024).chain(0x4000_0000..0x4000_0400) {
            let listed = syscalls::allowed().any(|(_, listed)| listed == call);
            assert_eq!(verdict(&program, call, [2, 0, 0]) == ALLOW, listed, "call {call}");
        }
    }

    #[test]
    fn arguments_decide_where_they_matter() {
        let program = program(syscalls::CHOWN, false, ASK);
        let verdict = |call, arguments| verdict(&program, call, arguments);
        assert_eq!(verdict(libc::SYS_clone, [libc::CLONE_NEWUSER | libc::SIGCHLD, 0, 0]), FORBID);
        assert_eq!(verdict(libc::SYS_unshare, [libc::CLONE_NEWNS, 0, 0]), FORBID);
        assert_eq!(verdict(libc::SYS_clone3, [0; 3]), ABSENT);
        assert_eq!(verdict(libc::SYS_socket, [libc::AF_NETLINK, 0, libc::NETLINK_ROUTE]), ALLOW);
        assert_ne!(
            verdict(libc::SYS_socket, [libc::AF_NETLINK, 0, libc::NETLINK_NETFILTER]),
            ALLOW
        );
        assert_ne!(verdict(libc::SYS_socket, [libc::AF_VSOCK, 0, 0]), ALLOW);
        assert_eq!(verdict(libc::SYS_fallocate, [3, libc::FALLOC_FL_KEEP_SIZE, 0]), ASK);
        assert_eq!(verdict(libc::SYS_fallocate, [3, libc::FALLOC_FL_PUNCH_HOLE, 0]), ALLOW);
        assert_eq!(verdict(libc::SYS_ioctl, [3, 0x4030_582a, 0]), FORBID);
        assert_eq!(verdict(libc::SYS_fchownat, [0; 3]), PRETEND);
    }
}
