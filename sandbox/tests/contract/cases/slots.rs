//! A slot serves one job after another, and none of them can tell.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use protocol::job::Ending;
use protocol::units::{Bytes, Cpus};
use rustix::process::{Pid, Signal};

use super::outside;
use crate::bench::{Bench, Done, eventually};
use crate::node::Spec;

/// Runs `script` straight after the last job, with no twin between them.
fn run(bench: &mut Bench, script: &str, change: impl FnOnce(&mut Spec)) -> Done {
    bench.run_with(script, |job| {
        job.follows_twin = false;
        change(job);
    })
}

/// The same for a job that must find the last job's slot, and the supervisor in it.
#[track_caller]
fn follow(bench: &mut Bench, script: &str) -> Done {
    let before = bench.slots().supervisors;
    let done = run(bench, script, |_| {});
    assert!(done.reused_a_slot && bench.slots().supervisors == before, "{script}: {done:?}");
    done
}

/// Starts with a new node that has one slot.
fn open_slot(bench: &mut Bench) {
    bench.kill_node();
    eventually("the slots have gone with their node", || bench.remains().is_empty());
    assert!(!run(bench, "true", |_| {}).ended(Ending::Exited(0)).reused_a_slot);
}

/// What a job can leave, and a command that succeeds if it is there. Each is tried alone, since any
/// one of them could get the whole slot renewed.
const TRACES: [(&str, &str); 17] = [
    ("touch /left", "test -e /left"),
    ("chmod 711 /", "stat -c %a / | grep 711"),
    ("rm /bin/yes", "test ! -e /bin/yes"),
    ("touch /tmp/left", "test -e /tmp/left"),
    ("touch left", "test -e left"),
    ("echo left >> /etc/hosts", "grep left /etc/hosts"),
    ("touch /dev/left", "test -e /dev/left"),
    ("ln -sf left /dev/stdin", "readlink /dev/stdin | grep left"),
    ("chmod 711 /dev", "stat -c %a /dev | grep 711"),
    ("echo left > /dev/shm/left", "test -e /dev/shm/left"),
    ("touch /dev/mqueue/left", "test -e /dev/mqueue/left"),
    ("probe leave segment", "grep '^ *4242 ' /proc/sysvipc/shm"),
    (
        "setsid probe hog 0 600 & until grep -q 'probe' /proc/$!/comm; do :; done",
        "grep prob[e] /proc/*/comm",
    ),
    ("probe leave connection", "grep ':1F90 .* 06 ' /proc/net/tcp"),
    ("probe leave abstract", "grep @left /proc/net/unix"),
    ("probe dial 9", "grep 'lo: *[1-9]' /proc/net/dev"),
    ("probe leave label", "grep ^04242 /proc/net/ip6_flowlabel"),
];

pub fn a_job_finds_nothing_that_the_one_before_left(bench: &mut Bench) {
    open_slot(bench);
    let has_ipv6 = fs::exists("/proc/net/ip6_flowlabel").unwrap();
    for (leave, look) in TRACES.into_iter().filter(|(_, look)| has_ipv6 || !look.contains("ip6")) {
        follow(bench, &format!("{leave}; {look}")).ended(Ending::Exited(0));
        let next = follow(bench, look);
        assert_eq!(next.report.ending, Ending::Exited(1), "after `{leave}`: {next:?}");
    }
}

pub fn a_job_can_leave_no_key_or_setting_in_its_slot(bench: &mut Bench) {
    let tried = Command::new("/bin/busybox")
        .args(["unshare", "--net", "--uts"])
        .args([crate::parts::probe().as_os_str(), "alter".as_ref()])
        .output();
    let worked = String::from_utf8(tried.unwrap().stdout).unwrap();
    assert_eq!(worked, "interface worked\nsysctl worked\nhostname worked\n");
    assert!(outside(&["privileges", "/mnt"]).contains("keys worked"));

    open_slot(bench);
    let refused = follow(bench, "probe alter; probe privileges /tmp | grep keys; cat /proc/keys");
    assert_eq!(refused.ok(), worked.replace("worked", "refused") + "keys refused\n");
    let look = "hostname; cat /proc/sys/net/ipv4/ip_default_ttl; probe comforts | grep loopback";
    assert_eq!(follow(bench, look).ok(), "pitchin\n64\nloopback worked\n");
}

/// Whether a job may make these changes depends on how its node runs. The next job never sees them.
pub fn a_job_leaves_nothing_in_the_proc_files_of_its_slot(bench: &mut Bench) {
    open_slot(bench);
    let look = "cat /proc/self/projid_map; stat -c '%a %u %g' /proc/net/unix /proc/net/stat/*";
    let at_first = follow(bench, look).ok();
    for change in [
        "echo 4242 0 1 > /proc/self/projid_map",
        "chmod 400 /proc/net/unix",
        "chown 70 /proc/net/stat/*",
    ] {
        follow(bench, &format!("({change}) 2>/dev/null; true")).ended(Ending::Exited(0));
        assert_eq!(follow(bench, look).ok(), at_first, "after `{change}`");
    }
}

/// The processor time and the peak memory that a job reads in its own cgroup, after `script`.
fn counts_after(bench: &mut Bench, script: &str) -> (Done, Option<(Duration, Bytes)>) {
    let look = "cd /sys/fs/cgroup
        cat cpuacct/cpuacct.usage memory/memory.max_usage_in_bytes memory.peak >&2 2>/dev/null
        grep -s usage_usec cpu.stat | cut -d' ' -f2 >&2
        cat cpu/cpu.stat memory/memory.stat pids/pids.peak 2>/dev/null | wc -l";
    let done = follow(bench, &format!("{script} >/dev/null; {look}")).ended(Ending::Exited(0));
    assert_eq!(done.text(), "0\n", "counters that cannot be reset are in sight");
    let numbers: Vec<u64> = done.stderr.lines().flat_map(str::parse).collect();
    let counts = match numbers[..] {
        [peak, time] if fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap() => {
            Some((Duration::from_micros(time), Bytes(peak)))
        }
        [time, peak] => Some((Duration::from_nanos(time), Bytes(peak))),
        _ => None,
    };
    (done, counts)
}

pub fn a_job_is_not_charged_for_the_one_before(bench: &mut Bench) {
    open_slot(bench);
    let (busy, seen_by_busy) = counts_after(bench, "probe hog 64 0; probe spin 1500");
    let (idle, seen_by_idle) = counts_after(bench, "true");
    let verdicts = [busy, idle].map(|it| (it.report.usage.cpu_time, it.report.usage.peak_memory));
    let seen = seen_by_busy.zip(seen_by_idle).map(<[_; 2]>::from);
    assert_eq!(seen.is_some(), bench.target.cgroups);
    for [busy, idle] in [verdicts].into_iter().chain(seen) {
        assert!(busy.0 >= Duration::from_millis(1400) && busy.1 >= Bytes::mib(60), "{busy:?}");
        assert!(idle.0 < busy.0 && idle.1 < Bytes::mib(48), "{idle:?} after {busy:?}");
    }
    follow(bench, "probe hog 400 600").ended(Ending::OutOfMemory);
    follow(bench, "true").ok();
}

pub fn a_slot_keeps_its_costly_parts_after_a_job_that_left_them_alone(bench: &mut Bench) {
    open_slot(bench);
    // While a namespace is open, no other can get its number.
    let open = |pid: u32, kind: &str| File::open(format!("/proc/{pid}/ns/{kind}")).unwrap();
    let parts = |bench: &Bench| {
        let standby = bench.slots().standbys[0];
        ["net", "user", "mnt", "pid", "ipc"].map(|kind| open(standby, kind))
    };
    let numbers = |files: &[File; 5]| files.each_ref().map(|it| it.metadata().unwrap().ino());
    let first = parts(bench);
    let inside = follow(bench, "readlink /proc/self/ns/pid").ok();
    assert_eq!(inside, format!("pid:[{}]\n", numbers(&first)[3]), "it ran in the standby");
    let same = numbers(&first).into_iter().zip(numbers(&parts(bench))).map(|(a, b)| a == b);
    assert_eq!(Vec::from_iter(same), [true, true, false, false, false]);
}

pub fn a_slot_serves_only_like_jobs_of_one_account(bench: &mut Bench) {
    let unlike: [fn(&mut Spec); 5] = [
        |job| job.account = Some("another".into()),
        |job| job.account = None,
        |job| job.network = true,
        |job| job.limits.cpus = Cpus(800),
        |job| job.launch.user = Some("70".into()),
    ];
    open_slot(bench);
    for change in unlike {
        assert!(!run(bench, "true", change).ended(Ending::Exited(0)).reused_a_slot);
        // The other slot has not taken this one's place.
        assert!(run(bench, "true", |_| {}).reused_a_slot);
    }
    for change in &unlike[1..3] {
        assert!(!run(bench, "true", change).reused_a_slot);
    }
    eventually("few slots are left", || {
        bench.slots().supervisors.len() == 2 && bench.remains().is_empty()
    });
    bench.kill_node();
}

pub fn slots_are_given_back(bench: &mut Bench) {
    let folder = bench.setup.home.join("sandbox/slots");
    let is_bare = |bench: &Bench| {
        bench.slots().supervisors.is_empty()
            && bench.remains().is_empty()
            && folder.read_dir().unwrap().count() == 0
    };
    open_slot(bench);
    assert!(!is_bare(bench));
    let roots = bench.setup.home.join("sandbox/images/roots");
    for image in roots.read_dir().unwrap() {
        bench.remove(&image.unwrap().path());
    }
    eventually("the slot has gone with its image", || is_bare(bench));

    run(bench, "true", |_| {}).ok();
    bench.close_sandbox();
    assert!(is_bare(bench));
    open_slot(bench);
    bench.kill_node();
    eventually("the slot has gone with its node", || is_bare(bench));
}

pub fn a_slot_that_was_killed_fails_no_job(bench: &mut Bench) {
    let kill = |bench: &Bench, pid: u32| {
        rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
        eventually("it has ended", || !bench.cgroups.processes().contains(&pid));
    };
    open_slot(bench);
    kill(bench, bench.slots().standbys[0]);
    follow(bench, "true").ok();
    kill(bench, bench.slots().supervisors[0]);
    let job = Spec { follows_twin: false, ..bench.job("true") };
    assert!(!bench.run_before_leftovers_go(&job).ended(Ending::Exited(0)).reused_a_slot);
    eventually("the dead slot is cleared away", || bench.remains().is_empty());
}
