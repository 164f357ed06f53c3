//! [`crate::syscalls`] as an engine's seccomp profile. The engines' own would not do: Podman's lets
//! a job make a user namespace and mount in it, and Docker can be set to have none.

use serde_json::{Value, json};

use crate::syscalls;

// Linux's numbers, whatever system the node runs on.
const ENOSYS: u32 = 38;
const EOPNOTSUPP: u32 = 95;
const UNIX_AND_IP: [u32; 3] = [1, 2, 10];
const NETLINK: u32 = 16;

/// The most that one `fallocate` may take, since the watchdog sees it only afterwards. For more,
/// programs write zeroes, as on a file system that cannot allocate.
const MAX_ALLOCATION: u64 = 256 << 20;

/// The old way to allocate: the low bits of `ioctl` requests such as `FS_IOC_RESVSP`, and which of
/// them tell those from all others.
const RESERVE_REQUESTS: (u64, std::ops::Range<u32>) = (0x5820, 5..16);

/// With `pretend_chown`, changing a file's owner succeeds and does nothing: root expects it to
/// work, and a job's root has no capabilities. A `lent` job may not allocate at all, since it could
/// do that again and again.
pub(super) fn profile(pretend_chown: bool, lent: bool) -> String {
    let name = |(call, _): syscalls::Call| call.trim_start_matches("SYS_");
    let when = |names: &[&str], args: Value| json!({ "names": names, "action": "SCMP_ACT_ALLOW", "args": args });
    let answer = |names: &[&str], errno: u32, args: Value| json!({ "names": names, "action": "SCMP_ACT_ERRNO", "errnoRet": errno, "args": args });
    let test = |index: u32, op: &str, value: u64| json!({ "index": index, "op": format!("SCMP_CMP_{op}"), "value": value, "valueTwo": 0 });
    let (forks, sockets) = (["clone", "unshare"], ["socket", "socketpair"]);
    let most = if lent { 0 } else { MAX_ALLOCATION };
    let mut rules = vec![
        when(&forks, json!([test(0, "MASKED_EQ", syscalls::NAMESPACES.into())])),
        answer(&["clone3"], ENOSYS, json!([])),
        when(&sockets, json!([test(0, "EQ", NETLINK.into()), test(2, "EQ", 0)])),
        when(&["fallocate"], json!([test(3, "LE", most)])),
        answer(&["fallocate"], EOPNOTSUPP, json!([test(3, "GT", most)])),
    ];
    rules.extend(UNIX_AND_IP.map(|family| when(&sockets, json!([test(0, "EQ", family.into())]))));
    // A profile cannot say "all but these", so each rule allows the requests that differ in one bit.
    let (reserve, bits) = RESERVE_REQUESTS;
    rules.extend(bits.map(|bit| {
        let mut differs = test(1, "MASKED_EQ", 1 << bit);
        differs["valueTwo"] = (!reserve & 1 << bit).into();
        when(&["ioctl"], json!([differs]))
    }));
    let mut special = [&forks[..], &sockets, &["fallocate", "ioctl"]].concat();
    if pretend_chown {
        let chown: Vec<_> = syscalls::CHOWN.iter().copied().map(name).collect();
        rules.push(answer(&chown, 0, json!([])));
        special.extend(chown);
    }
    let plain: Vec<_> = syscalls::allowed().map(name).filter(|it| !special.contains(it)).collect();
    rules.push(when(&plain, json!([])));
    json!({ "defaultAction": "SCMP_ACT_ERRNO", "syscalls": rules }).to_string()
}
