//! What a job cannot use more of.

use std::ffi::CStr;
use std::time::Duration;

use protocol::job::{Ending, Limit};
use protocol::units::{Bytes, Cpus};
use rustix::mount::MountFlags;

use super::outside;
use crate::bench::Bench;
use crate::node::Spec;

pub fn a_fork_bomb_is_held(bench: &mut Bench) {
    assert_eq!(outside(&["forks", "100"]), "100\n");
    let made = bench.run_with("exec probe forks 100", |job| job.limits.processes = 32).ok();
    assert!((24..=34).contains(&made.trim().parse::<u32>().unwrap()), "it had {made} children");

    let bomb = "bomb() { test $1 = 0 || { bomb $(($1 - 1)) & bomb $(($1 - 1)) & }; sleep 600; }; (bomb 8); sleep 600";
    let limit = |job: &mut Spec| {
        (job.limits.processes, job.limits.timeout) = (32, Duration::from_secs(1));
    };
    let ending = bench.run_with(bomb, limit).report.ending;
    assert!(matches!(ending, Ending::Timeout | Ending::Exited(1..)), "{ending:?}");
}

pub fn a_memory_hog_is_stopped(bench: &mut Bench) {
    outside(&["hog", "128", "0"]);
    let hard = bench.target.cgroups;
    assert_eq!(bench.abilities().hard_limits.contains(&Limit::Memory), hard);
    let small = |job: &mut Spec| job.limits.memory = Bytes::mib(48);

    let within = bench.run_with("probe hog 24 2", small).ended(Ending::Exited(0)).report;
    assert!((Bytes::mib(24)..=Bytes::mib(48)).contains(&within.usage.peak_memory), "{within:?}");
    assert_eq!(within.unenforced.contains(&Limit::Memory), !hard);

    // The command outlives its child and exits with 0, which must not hide the cause.
    let script = "echo before; echo part > out/part; probe hog 128 600; true";
    let done = bench.run_with(script, small).ended(Ending::OutOfMemory);
    assert!(done.text() == "before\n" && done.out.join("part").exists());
}

/// Load can only slow the job further, so the bound holds on a busy machine.
pub fn the_cpu_cap_holds_or_is_disclaimed(bench: &mut Bench) {
    outside(&["spin", "50"]);
    let hard = bench.target.cgroups;
    assert_eq!(bench.abilities().hard_limits.contains(&Limit::Cpus), hard);
    let done = bench.run_with("probe spin 600", |job| job.limits.cpus = Cpus(200));
    let report = done.report.clone();
    let passed = Duration::from_millis(done.ok().trim().parse().unwrap());
    assert_eq!(report.unenforced.contains(&Limit::Cpus), !hard);
    assert!(!hard || passed > Duration::from_secs(2), "0.6 s at a fifth of a core took {passed:?}");
    assert!(report.usage.cpu_time > Duration::from_millis(300), "{report:?}");
}

pub fn a_disk_filler_is_stopped(bench: &mut Bench) {
    let file = bench.outside().join("filled");
    for how in ["plain", "deleted", "allocated", "sparse"] {
        outside(&["fill", how, file.to_str().unwrap(), "24", "0"]);
    }
    let small = |job: &mut Spec| job.limits.disk = Bytes::mib(8);

    let mut job = bench.job("probe fill plain out/file 3 0; probe fill plain /tmp/file 3 0");
    small(&mut job);
    bench.write(&job.folder.join("work/input"), 0o644, vec![1; 12 << 20]);
    bench.run(&job).ok();

    for filler in [
        "probe fill plain out/file 24 600",
        "probe fill plain /tmp/file 24 600",
        "probe fill plain /file 24 0",
        "probe fill deleted /tmp/file 24 600",
        "probe fill allocated /tmp/file 24 0",
        "probe fill sparse out/file 1000000 0",
        "mkdir shut; chmod 300 shut; probe fill plain shut/file 24 600",
    ] {
        let done = bench.run_with(&format!("echo before; {filler}"), small);
        assert_eq!(
            (&done.report.ending, done.text().as_str()),
            (&Ending::DiskLimit, "before\n"),
            "{filler}"
        );
    }
}

const RESERVE: Bytes = Bytes::mib(64);

/// Gives the node a home on a tmpfs with these `options`.
pub(super) fn move_to_small_disk(bench: &mut Bench, options: &CStr) {
    let home =
        bench.outside().join(format!("disk-{}", bench.outside().read_dir().unwrap().count()));
    bench.kill_node();
    bench.make_folder(&home);
    rustix::mount::mount("tmpfs", &home, "tmpfs", MountFlags::empty(), options).unwrap();
    bench.give(&home, 0o700);
    (bench.setup.home, bench.setup.disk_reserve) = (home, RESERVE);
}

pub fn the_disks_reserve_is_untouched(bench: &mut Bench) {
    move_to_small_disk(bench, c"size=224m");
    for how in ["allocated", "steady"] {
        let done = bench.run_with(&format!("probe fill {how} out/file 200 0"), |job| {
            (job.limits.disk, job.limits.memory) = (Bytes::gib(100), Bytes::mib(512));
        });
        done.ended(Ending::DiskLimit);
        let disk = rustix::fs::statvfs(&bench.setup.home).unwrap();
        let free = Bytes(disk.f_bavail * disk.f_frsize);
        assert!(free >= RESERVE, "{how}: {free} is left");
    }
}

pub fn empty_files_cannot_use_up_the_disks_inodes(bench: &mut Bench) {
    outside(&["litter", bench.outside().to_str().unwrap(), "10"]);
    move_to_small_disk(bench, c"size=1g,nr_inodes=8000");
    bench.run_with("probe litter out 8000", |_| {}).ended(Ending::DiskLimit);
    assert!(rustix::fs::statvfs(&bench.setup.home).unwrap().f_favail > 1000);
}
