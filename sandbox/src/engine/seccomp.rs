//! [`crate::syscalls`] as an engine's seccomp profile. Their default profiles are not enough: Podman's lets
//! a job make a user namespace and mount in it, and Docker can be set to have none.

use serde_json::{Value, json};

use crate::syscalls::{self, Bits};

// Linux's numbers, whatever system the node runs on.
const EPERM: u32 = 1;
const ENOSYS: u32 = 38;
const EOPNOTSUPP: u32 = 95;
const EAFNOSUPPORT: u32 = 97;
const UNIX_AND_IP: [u64; 3] = [1, 2, 10];
const NETLINK: u64 = 16;

/// Unless this is named, runc 1.1 does not answer calls that are newer than the profile with ENOSYS.
const ARCHITECTURE: &str =
    if cfg!(target_arch = "aarch64") { "SCMP_ARCH_AARCH64" } else { "SCMP_ARCH_X86_64" };

/// Calls that every kernel has and no job may make. They fail as they do for an ordinary user. Any
/// other that is not allowed seems not to exist, so that a program falls back on an older one.
const FORBIDDEN: &str = "acct add_key bpf clock_settime delete_module \
    fanotify_init finit_module init_module kcmp kexec_load keyctl migrate_pages mount move_pages \
    name_to_handle_at open_by_handle_at perf_event_open pivot_root quotactl reboot request_key \
    setdomainname sethostname setns settimeofday swapoff swapon syslog umount2 userfaultfd vhangup";

/// Recent calls that are not allowed. Docker 20.10 takes no default error, and must be told of each.
const RECENT: &str = "cachestat clone3 fsconfig fsmount fsopen fspick futex_requeue futex_wait \
    futex_wake io_uring_enter io_uring_register io_uring_setup listmount map_shadow_stack \
    memfd_secret mount_setattr move_mount open_tree pidfd_getfd process_madvise process_mrelease \
    set_mempolicy_home_node statmount";

/// The most that one `fallocate` may take, since the watchdog sees it only afterwards. For more,
/// programs write zeroes, as on a file system that cannot allocate.
const MAX_ALLOCATION: u64 = 256 << 20;

/// The old way to allocate: the low bits of `ioctl` requests such as `FS_IOC_RESVSP`, and which of
/// them tell those from all others.
const RESERVE_REQUESTS: (u64, std::ops::Range<u32>) = (0x5820, 5..16);

/// A `lent` job may not allocate at all, since it could do that again and again.
///
/// It names no second architecture, so a 32-bit program is killed: for those, an engine would turn
/// the rules on sockets into one that allows every family.
pub(super) fn profile(lent: bool, has_writable_mount: bool) -> String {
    let name = |(call, _): syscalls::Call| call.trim_start_matches("SYS_");
    let when = |names: &[&str], args: Value| json!({ "names": names, "action": "SCMP_ACT_ALLOW", "args": args });
    let answer = |names: &[&str], errno: u32, args: Value| json!({ "names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": args });
    let test = |index: u32, op: &str, value: u64| json!({ "index": index, "op": format!("SCMP_CMP_{op}"), "value": value, "valueTwo": 0 });
    let (forks, sockets) = (["clone", "unshare"], ["socket", "socketpair"]);
    let most = if lent { 0 } else { MAX_ALLOCATION };
    let mut rules = vec![
        when(&forks, json!([test(0, "MASKED_EQ", syscalls::NAMESPACES.into())])),
        answer(&Vec::from_iter(FORBIDDEN.split(' ')), EPERM, json!([])),
        answer(&Vec::from_iter(RECENT.split(' ')), ENOSYS, json!([])),
        when(&sockets, json!([test(0, "EQ", NETLINK), test(2, "EQ", 0)])),
        // `groupadd` and `su` go on without the audit socket only after this error.
        answer(&sockets, EAFNOSUPPORT, json!([test(0, "EQ", NETLINK), test(2, "NE", 0)])),
        answer(&sockets, EAFNOSUPPORT, json!([test(0, "GT", NETLINK)])),
        when(&["fallocate"], json!([test(3, "LE", most)])),
        answer(&["fallocate"], EOPNOTSUPP, json!([test(3, "GT", most)])),
    ];
    rules.extend((0..NETLINK).map(|family| match json!([test(0, "EQ", family)]) {
        is_family if UNIX_AND_IP.contains(&family) => when(&sockets, is_family),
        is_family => answer(&sockets, EAFNOSUPPORT, is_family),
    }));
    let masked = |index, mask: u64, value: u64| {
        let mut masked = test(index, "MASKED_EQ", mask);
        masked["valueTwo"] = value.into();
        json!([masked])
    };
    let namespaces = (0..32).map(|bit| 1 << bit).filter(|it| syscalls::NAMESPACES & it != 0);
    rules.extend(namespaces.map(|it| answer(&forks, EPERM, masked(0, it.into(), it.into()))));
    // A profile cannot say "all but these", so each rule allows the requests that differ in one bit.
    let (reserve, bits) = RESERVE_REQUESTS;
    rules.extend(bits.map(|bit| when(&["ioctl"], masked(1, 1 << bit, !reserve & 1 << bit))));
    let mut special = [&forks[..], &sockets, &["fallocate", "ioctl"]].concat();
    if has_writable_mount {
        rules.extend([
            answer(&syscalls::CHOWN_CALLS, 0, json!([])),
            answer(&["openat2"], ENOSYS, json!([])),
        ]);
        special.extend(syscalls::CHOWN_CALLS.into_iter().chain(["openat2"]));
        for call in syscalls::allowed().map(name) {
            let Some(tests) = syscalls::makes_privileged_file(call) else { continue };
            let lacks = |&(index, bits): &Bits| when(&[call], masked(index, bits.into(), 0));
            rules.extend(tests.iter().map(lacks));
            rules.extend(
                with_any_of_each(tests).into_iter().map(|it| answer(&[call], EPERM, it.into())),
            );
            special.push(call);
        }
    }
    let plain: Vec<_> = syscalls::allowed().map(name).filter(|it| !special.contains(it)).collect();
    rules.push(when(&plain, json!([])));
    let profile = json!({
        "architectures": [ARCHITECTURE],
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": ENOSYS,
        "syscalls": rules,
    });
    profile.to_string()
}

/// Each way to have one bit of every test, as a rule's conditions. A rule cannot ask for any bit.
fn with_any_of_each(tests: &[Bits]) -> Vec<Vec<Value>> {
    let Some((&(index, bits), rest)) = tests.split_first() else { return vec![Vec::new()] };
    let mut ways = Vec::new();
    for bit in (0..32).map(|bit| 1_u32 << bit).filter(|bit| bits & bit != 0) {
        let has =
            json!({ "index": index, "op": "SCMP_CMP_MASKED_EQ", "value": bit, "valueTwo": bit });
        ways.extend(
            with_any_of_each(rest).into_iter().map(|way| [vec![has.clone()], way].concat()),
        );
    }
    ways
}
