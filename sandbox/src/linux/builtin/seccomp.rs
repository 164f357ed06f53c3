//! The seccomp filter: [`crate::syscalls`] as a BPF program.
//!
//! The program is written out here because the time that the kernel takes to load one grows with
//! its length. Ranges of neighbouring numbers that share their rules make about 150 instructions for
//! each architecture; the general compilers spend five on each call, and loading their 1,500 would
//! take longer than the rest of a start.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use rustix::io::Errno;

use super::bpf::{self, Assembler, Rule, jump};
use super::explain::Refusal;
use super::{Container, Users, x86};
use crate::ids::IdMap;
use crate::linux::sys::{self, Answer};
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

/// Calls from this number on came with Linux 5.1 or later, so programs can do without them.
const FIRST_RECENT_CALL: u32 = 424;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;
const FORBID: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
/// Makes a program fall back on an older call, as it would on an older kernel.
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
/// Makes a program write zeroes, as on a file system that cannot allocate.
const UNSUPPORTED: u32 = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;
/// Makes a program go on as on a kernel without that kind of socket.
const NO_SUCH_FAMILY: u32 = libc::SECCOMP_RET_ERRNO | libc::EAFNOSUPPORT as u32;
/// Reports success and does nothing.
const PRETEND: u32 = libc::SECCOMP_RET_ERRNO;

/// What one job's filter depends on.
#[derive(Clone, Copy)]
struct Policy {
    /// The user and the group that the job starts as.
    user: (u32, u32),
    ids: Option<IdMap>,
    purpose: Purpose,
    lent: bool,
    /// Whether the supervisor is there to ask.
    has_listener: bool,
    /// Whether it wants to know of a try to become another user.
    watches_users: bool,
    has_writable_mount: bool,
}

/// The filter of all of a slot's jobs.
pub(super) struct Filter {
    policy: Policy,
    program: Vec<sock_filter>,
}

impl Filter {
    pub fn new(container: &Container, lent: bool) -> Self {
        let policy = Policy {
            user: (container.process.uid, container.process.gid),
            ids: container.ids().copied(),
            purpose: container.purpose,
            lent,
            has_listener: !lent,
            watches_users: matches!(container.users, Users::NoRange(_))
                || container.has_writable_mount(),
            has_writable_mount: container.has_writable_mount(),
        };
        Self { policy, program: policy.program() }
    }

    /// Puts this process under it, and gives the listener on which `fallocate` asks first: it can
    /// take a whole disk in one call, faster than any watchdog. A lent job could swap the file after
    /// the answer, so it may not allocate at all.
    pub fn install(&self) -> io::Result<Option<OwnedFd>> {
        match sys::install_filter(&self.program, self.policy.has_listener) {
            // A process can have one listener, and some container managers have taken it.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                sys::install_filter(&Policy { has_listener: false, ..self.policy }.program(), false)
            }
            installed => installed,
        }
    }
}

/// Whether 32-bit programs run. The kernel's entry points for them are less tried, so a member's
/// job does not get them.
pub(super) fn allows_32_bit(lent: bool) -> bool {
    cfg!(target_arch = "x86_64") && !lent
}

/// What the filter asks the supervisor about.
pub(in crate::linux) enum Question {
    /// May `fallocate` go on?
    Allocation,
    /// A call that the kernel would refuse, and the answer that it gets. The supervisor only takes
    /// note. No wall rests on that answer, which the job could forge once the listener closes.
    Refused(Refusal, Answer),
}

impl Question {
    pub fn about(call: &libc::seccomp_data, container: &Container) -> Self {
        let name = if call.arch == ARCHITECTURE {
            let found = syscalls::allowed().find(|it| it.1 == libc::c_long::from(call.nr));
            found.map(|(name, _)| name.trim_start_matches("SYS_"))
        } else {
            x86::CALLS.iter().find(|it| it.1 == call.nr as u32).map(|it| it.0)
        };
        match name.unwrap_or_default() {
            "fallocate" => Self::Allocation,
            "mknod" | "mknodat" => Self::Refused(Refusal::DeviceNode, Answer::GoOn),
            "socket" if call.args[0] as i32 == libc::AF_PACKET => {
                Self::Refused(Refusal::RawSocket, Answer::Fail(Errno::AFNOSUPPORT))
            }
            "socket" => Self::Refused(Refusal::RawSocket, Answer::GoOn),
            name if syscalls::CHOWN_CALLS.contains(&name) => {
                let is_root = container.process.uid == 0;
                let answer = if is_root { Answer::Pretend } else { Answer::Fail(Errno::PERM) };
                Self::Refused(Refusal::OtherOwner, answer)
            }
            _ => Self::Refused(Refusal::OtherUser, Answer::GoOn),
        }
    }
}

impl Policy {
    fn program(&self) -> Vec<sock_filter> {
        let name = |(name, _): syscalls::Call| name.trim_start_matches("SYS_");
        let native = Vec::from_iter(syscalls::allowed().map(|call| (name(call), call.1 as u32)));
        let mut sections = vec![(ARCHITECTURE, self.rules(&native, true))];
        if allows_32_bit(self.lent) {
            let [socket, pair] = x86::MAKES_SOCKETS;
            let socketcall = vec![
                load(argument(0)),
                jump(BPF_JEQ, socket, 2, 0),
                jump(BPF_JEQ, pair, 1, 0),
                give(ALLOW),
                give(ABSENT),
            ];
            let mut rules = self.rules(x86::CALLS, false);
            rules.insert(x86::SOCKETCALL, socketcall);
            sections.push((x86::ARCHITECTURE, rules));
        }
        let mut program = Assembler::default();
        // Any other architecture numbers its calls differently.
        let mut other = program.prepend(&[give(libc::SECCOMP_RET_KILL_PROCESS)]);
        for (architecture, rules) in sections.into_iter().rev() {
            // A search starts with the instruction that was written last.
            program.search(&ranges(rules));
            let section = program.prepend(&[load(NUMBER)]);
            other = program.if_equal(architecture, section, other);
        }
        program.prepend(&[load(ARCH)]);
        program.finish()
    }

    /// The rule for each of an architecture's allowed `calls`, by its number.
    fn rules(&self, calls: &[(&str, u32)], is_native: bool) -> BTreeMap<u32, Rule> {
        let rule = |name| self.rule(name, is_native).unwrap_or_else(|| vec![give(ALLOW)]);
        calls.iter().map(|&(name, number)| (number, rule(name))).collect()
    }

    /// Decides on a call for which its number is not enough.
    fn rule(&self, name: &str, is_native: bool) -> Option<Vec<sock_filter>> {
        let choose = |index, test, k, passed, failed| {
            vec![load(argument(index)), jump(test, k, 0, 1), give(passed), give(failed)]
        };
        if self.has_writable_mount
            && let Some(rule) = guard_files(name)
        {
            return Some(rule);
        }
        Some(match name {
            "clone" | "unshare" => choose(0, BPF_JSET, syscalls::NAMESPACES, FORBID, ALLOW),
            // A limit could kill init, and the job's end would pass for this computer's fault.
            "prlimit64" => choose(0, BPF_JEQ, 1, FORBID, ALLOW),
            "ioprio_set" if self.lent => vec![give(PRETEND)],
            "socket" if self.has_listener => [&raw_sockets()[..], &sockets()].concat(),
            "socket" | "socketpair" => sockets().into(),
            // Of the kinds of file that these can make, only devices have this bit.
            "mknod" if self.has_listener => choose(1, BPF_JSET, libc::S_IFCHR, ASK, ALLOW),
            "mknodat" if self.has_listener => choose(2, BPF_JSET, libc::S_IFCHR, ASK, ALLOW),
            "fallocate" => {
                let frees = (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE) as u32;
                // A 32-bit call splits its length over two arguments.
                let otherwise = if self.has_listener && is_native { ASK } else { UNSUPPORTED };
                choose(1, BPF_JSET, frees, ALLOW, otherwise)
            }
            "ioctl" => {
                // The old way to allocate: FS_IOC_RESVSP, RESVSP64 and ZERO_RANGE, in both sizes.
                let requests = [0x4030_5828, 0x4030_582a, 0x4030_5839];
                let requests =
                    requests.into_iter().flat_map(|request| [request, request - 0x4_0000]);
                let tests = requests.zip((1..=6).rev()).map(|(k, skip)| jump(BPF_JEQ, k, skip, 0));
                [load(argument(1))]
                    .into_iter()
                    .chain(tests)
                    .chain([ALLOW, FORBID].map(give))
                    .collect()
            }
            "chown" | "fchown" | "lchown" => self.on_chown(1),
            "fchownat" => self.on_chown(2),
            _ if self.ids.is_none() || self.has_writable_mount => self.on_change_of_user(name)?,
            _ => return None,
        })
    }

    /// Root expects `chown` to work for any id, and `tar` fails if it does not. The user is the
    /// argument at `index`, and the group the next.
    fn on_chown(&self, index: u32) -> Vec<sock_filter> {
        let lone = [(self.user.0, 0), (self.user.1, 0)];
        let (ids, action) = match self.ids {
            Some(IdMap { users, groups }) => {
                ([users, groups].map(|it| (it.own, it.count)), PRETEND)
            }
            None if self.watches_users && self.has_listener => (lone, ASK),
            None if self.user.0 == 0 => (lone, PRETEND),
            // The kernel would say `EINVAL`, and `fakeroot` goes on only after the usual error.
            None => (lone, FORBID),
        };
        let checks = (index..).zip(ids);
        let checks =
            checks.flat_map(|(index, (own, count))| unless_mapped(index, own, count, action));
        checks.chain([give(ALLOW)]).collect()
    }

    /// For a job that has one user.
    fn on_change_of_user(&self, name: &str) -> Option<Vec<sock_filter>> {
        let (uid, gid) = self.user;
        let (own, arguments) = match name {
            "setuid" | "setfsuid" => (uid, 1),
            "setgid" | "setfsgid" => (gid, 1),
            "setreuid" => (uid, 2),
            "setregid" => (gid, 2),
            "setresuid" => (uid, 3),
            "setresgid" => (gid, 3),
            "setgroups" => (gid, 0),
            _ => return None,
        };
        // A package's scripts expect to become other users.
        if self.purpose == Purpose::Setup {
            return Some(vec![give(PRETEND)]);
        }
        let checks = (0..arguments).flat_map(|index| unless_mapped(index, own, 0, ASK));
        let otherwise = give(if arguments == 0 { ASK } else { ALLOW });
        (self.watches_users && self.has_listener).then(|| checks.chain([otherwise]).collect())
    }
}

/// The rule for the call `name` that keeps a writable mount free of privileged files and new owners.
fn guard_files(name: &str) -> Option<Vec<sock_filter>> {
    if syscalls::CHOWN_CALLS.contains(&name) {
        return Some(vec![give(PRETEND)]);
    }
    if name == "openat2" {
        return Some(vec![give(ABSENT)]);
    }
    let tests = syscalls::makes_privileged_file(name)?.iter().flat_map(|&(index, bits)| {
        [load(argument(index)), jump(BPF_JSET, bits, 1, 0), give(ALLOW)]
    });
    Some(tests.chain([give(FORBID)]).collect())
}

/// Gives `action` unless the argument at `index` is `own`, is below `count`, or means "no change".
fn unless_mapped(index: u32, own: u32, count: u32, action: u32) -> [sock_filter; 5] {
    [
        load(argument(index)),
        jump(BPF_JEQ, u32::MAX, 3, 0),
        jump(BPF_JEQ, own, 2, 0),
        jump(BPF_JGE, count, 0, 1),
        give(action),
    ]
}

/// Asks about packet sockets and raw IP ones, and goes on for any other. The kernel would refuse
/// them too, since the job has no capability over its network.
fn raw_sockets() -> [sock_filter; 8] {
    /// The rest of a socket's type is flags.
    const KIND: u32 = 0xf;
    [
        load(argument(0)),
        jump(BPF_JEQ, libc::AF_PACKET as u32, 5, 0),
        jump(BPF_JEQ, libc::AF_INET as u32, 1, 0),
        jump(BPF_JEQ, libc::AF_INET6 as u32, 0, 4),
        load(argument(1)),
        sock_filter { code: (BPF_ALU | BPF_AND | BPF_K) as u16, jt: 0, jf: 0, k: KIND },
        jump(BPF_JEQ, libc::SOCK_RAW as u32, 0, 1),
        give(ASK),
    ]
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
        give(NO_SUCH_FAMILY),
    ]
}

/// The first number and the rule of each range of numbers that share one. A call that is not among
/// the `allowed` is forbidden, or absent if the next one that is allowed is recent. That includes
/// `clone3`, whose flags are in memory, where a filter cannot read them.
fn ranges(allowed: BTreeMap<u32, Rule>) -> Vec<(u32, Rule)> {
    let (mut ranges, mut next) = (Vec::new(), 0);
    for (number, rule) in allowed {
        if number > next {
            let refusal = if number >= FIRST_RECENT_CALL { ABSENT } else { FORBID };
            ranges.push((next, vec![give(refusal)]));
        }
        ranges.push((number, rule));
        next = number + 1;
    }
    ranges.push((next, vec![give(ABSENT)]));
    ranges.dedup_by(|(_, rule), (_, before)| bpf::are_equal(rule, before));
    ranges
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: action }
}

#[cfg(test)]
mod tests {
    use libc::{BPF_JA, BPF_JMP, c_long};

    use super::*;
    use crate::ids::IdRange;
    use crate::owner::Owner;

    const SINGLE_ROOT: Policy = Policy {
        user: (0, 0),
        ids: None,
        purpose: Purpose::Job,
        lent: false,
        has_listener: true,
        watches_users: true,
        has_writable_mount: false,
    };

    fn with_range() -> Policy {
        let range = IdRange { first_uid: 100_000, first_gid: 100_000, count: 65_536 };
        let ids = Some(IdMap::new((70_000, 0), Owner { uid: 1000, gid: 1000 }, range));
        Policy { ids, watches_users: false, ..SINGLE_ROOT }
    }

    /// What the kernel would answer to `call` of `architecture` with `arguments`.
    fn run(program: &[sock_filter], architecture: u32, call: u32, arguments: [i32; 4]) -> u32 {
        let (mut next, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[next];
            next += 1;
            let passed = match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_LD | BPF_W | BPF_ABS => {
                    value = match k {
                        NUMBER => call,
                        ARCH => architecture,
                        _ => arguments.get((k as usize - 16) / 8).map_or(0, |it| *it as u32),
                    };
                    continue;
                }
                code if code == BPF_ALU | BPF_AND => {
                    value &= k;
                    continue;
                }
                code if code == BPF_JMP | BPF_JA => {
                    next += k as usize;
                    continue;
                }
                code if code == BPF_JMP | BPF_JEQ => value == k,
                code if code == BPF_JMP | BPF_JGE => value >= k,
                _ => value & k != 0,
            };
            next += usize::from(if passed { jt } else { jf });
        }
    }

    fn verdict(policy: Policy, call: c_long, [a, b, c]: [i32; 3]) -> u32 {
        run(&policy.program(), ARCHITECTURE, call as u32, [a, b, c, 0])
    }

    /// Every rule lets these pass.
    const HARMLESS: [i32; 4] = [2, 2, 0, 0];

    #[test]
    fn exactly_the_listed_calls_pass() {
        let program = with_range().program();
        for call in (0..1024).chain(0x4000_0000..0x4000_0400) {
            let listed = syscalls::allowed().any(|(_, listed)| listed == c_long::from(call));
            let verdict = run(&program, ARCHITECTURE, call, HARMLESS);
            assert_eq!(verdict == ALLOW, listed, "call {call}");
            assert!(listed || call < FIRST_RECENT_CALL || verdict == ABSENT, "call {call}");
        }
    }

    /// The longest programs need the most jumps past the reach of a test.
    #[test]
    fn every_call_reaches_its_own_rule_under_every_policy() {
        let policies = [SINGLE_ROOT, with_range()].into_iter().flat_map(|policy| {
            let writable = Policy { has_writable_mount: true, watches_users: true, ..policy };
            [policy, writable, Policy { lent: true, has_listener: false, ..policy }]
        });
        let name = |(name, _): syscalls::Call| name.trim_start_matches("SYS_");
        let native = Vec::from_iter(syscalls::allowed().map(|call| (name(call), call.1 as u32)));
        for policy in policies {
            let program = policy.program();
            let narrow = allows_32_bit(policy.lent).then_some((x86::ARCHITECTURE, x86::CALLS));
            for (architecture, calls) in [(ARCHITECTURE, &native[..])].into_iter().chain(narrow) {
                for (call, rule) in policy.rules(calls, architecture == ARCHITECTURE) {
                    for arguments in [HARMLESS, [1; 4], [-2; 4], [70; 4]] {
                        let verdict = |code| run(code, architecture, call, arguments);
                        assert_eq!(verdict(&program), verdict(&rule), "call {call}");
                    }
                }
            }
        }
    }

    #[test]
    fn arguments_decide_where_they_matter() {
        let verdict = |call, arguments| verdict(SINGLE_ROOT, call, arguments);
        assert_eq!(verdict(libc::SYS_clone, [libc::CLONE_NEWUSER | libc::SIGCHLD, 0, 0]), FORBID);
        assert_eq!(verdict(libc::SYS_unshare, [libc::CLONE_NEWNS, 0, 0]), FORBID);
        assert_eq!(verdict(libc::SYS_clone3, [0; 3]), ABSENT);
        assert_eq!(verdict(libc::SYS_socket, [libc::AF_NETLINK, 0, libc::NETLINK_ROUTE]), ALLOW);
        for protocol in [libc::NETLINK_NETFILTER, libc::NETLINK_AUDIT] {
            assert_eq!(verdict(libc::SYS_socket, [libc::AF_NETLINK, 0, protocol]), NO_SUCH_FAMILY);
        }
        assert_ne!(verdict(libc::SYS_socket, [libc::AF_VSOCK, 0, 0]), ALLOW);
        assert_eq!(verdict(libc::SYS_fallocate, [3, libc::FALLOC_FL_KEEP_SIZE, 0]), ASK);
        assert_eq!(verdict(libc::SYS_fallocate, [3, libc::FALLOC_FL_PUNCH_HOLE, 0]), ALLOW);
        assert_eq!(verdict(libc::SYS_ioctl, [3, 0x4030_582a, 0]), FORBID);
    }

    #[test]
    fn the_supervisor_hears_only_of_calls_that_the_kernel_would_refuse() {
        let socket = |policy, family, kind| verdict(policy, libc::SYS_socket, [family, kind, 0]);
        let raw = libc::SOCK_RAW | libc::SOCK_CLOEXEC;
        let families =
            [libc::AF_INET, libc::AF_INET6, libc::AF_PACKET, libc::AF_NETLINK, libc::AF_CAN];
        let verdicts = |policy, kind| families.map(|family| socket(policy, family, kind));
        assert_eq!(verdicts(with_range(), raw), [ASK, ASK, ASK, ALLOW, NO_SUCH_FAMILY]);
        assert_eq!(
            verdicts(with_range(), libc::SOCK_DGRAM),
            [ALLOW, ALLOW, ASK, ALLOW, NO_SUCH_FAMILY]
        );
        let alone = Policy { has_listener: false, ..with_range() };
        assert_eq!(verdicts(alone, raw), [ALLOW, ALLOW, NO_SUCH_FAMILY, ALLOW, NO_SUCH_FAMILY]);

        let kinds = [libc::S_IFCHR, libc::S_IFBLK, libc::S_IFIFO, libc::S_IFSOCK, libc::S_IFREG];
        let made = kinds.map(|kind| verdict(with_range(), libc::SYS_mknodat, [3, 0, kind as i32]));
        assert_eq!(made, [ASK, ASK, ALLOW, ALLOW, ALLOW]);
        let user = Policy { user: (70, 71), ..SINGLE_ROOT };
        let chown = |uid, gid| verdict(user, libc::SYS_fchown, [3, uid, gid]);
        assert_eq!([chown(70, 71), chown(-1, 100), chown(0, -1)], [ALLOW, ASK, ASK]);
    }

    #[test]
    fn only_ids_that_the_job_lacks_are_treated_specially() {
        let chown = |uid, gid| verdict(with_range(), libc::SYS_fchown, [3, uid, gid]);
        assert_eq!([chown(65_535, -1), chown(70_000, 0)], [ALLOW; 2]);
        assert_eq!([chown(65_536, 0), chown(0, 70_000)], [PRETEND; 2]);
        let alone = Policy { has_listener: false, ..SINGLE_ROOT };
        let chown = |policy, uid| verdict(policy, libc::SYS_fchown, [3, uid, 0]);
        assert_eq!(
            [chown(alone, 0), chown(alone, 70), chown(SINGLE_ROOT, 70)],
            [ALLOW, PRETEND, ASK]
        );
        let set = |ids| verdict(SINGLE_ROOT, libc::SYS_setresuid, ids);
        assert_eq!([set([-1, 0, 0]), set([-1, -1, 70])], [ALLOW, ASK]);
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_32_bit_call_makes_no_set_id_file_in_a_writable_mount() {
        let program = Policy { has_writable_mount: true, ..with_range() }.program();
        let narrow = |call, arguments| run(&program, x86::ARCHITECTURE, call, arguments);
        let (open, chmod, chown, openat2) = (5, 15, 212, 437);
        assert_eq!([0o755, 0o2755].map(|mode| narrow(chmod, [0, mode, 0, 0])), [ALLOW, FORBID]);
        let opened = [libc::O_RDWR, libc::O_CREAT].map(|flags| narrow(open, [0, flags, 0o4755, 0]));
        assert_eq!(opened, [ALLOW, FORBID]);
        assert_eq!([chown, openat2].map(|call| narrow(call, HARMLESS)), [PRETEND, ABSENT]);
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_32_bit_call_gets_the_verdict_of_its_64_bit_twin() {
        let program = with_range().program();
        let narrow = |call, arguments| run(&program, x86::ARCHITECTURE, call, arguments);
        let hostile = [[libc::CLONE_NEWUSER, 0x4030_5828, 0, 0], [1, 0x402c_5828, 0, 0], [40; 4]];
        for &(name, number) in x86::CALLS.iter().filter(|(name, _)| *name != "fallocate") {
            let twin = syscalls::allowed().find(|(it, _)| *it == format!("SYS_{name}")).unwrap().1;
            for arguments in hostile.into_iter().chain([HARMLESS]) {
                let wide = run(&program, ARCHITECTURE, twin as u32, arguments);
                assert_eq!(narrow(number, arguments), wide, "{name}");
            }
        }
        for call in (0..1024).filter(|call| *call != x86::SOCKETCALL) {
            let listed = x86::CALLS.iter().any(|(_, number)| *number == call);
            assert_eq!(narrow(call, HARMLESS) == ALLOW, listed, "call {call}");
        }
        let multiplexed = [1, 2, 8].map(|call| narrow(x86::SOCKETCALL, [call, 0, 0, 0]));
        assert_eq!(multiplexed, [ABSENT, ALLOW, ABSENT]);
        assert_eq!(narrow(324, [3, 0, 0, 0]), UNSUPPORTED);
        let lent = Policy { lent: true, ..with_range() }.program();
        assert_eq!(run(&lent, x86::ARCHITECTURE, 4, HARMLESS), libc::SECCOMP_RET_KILL_PROCESS);
    }
}
