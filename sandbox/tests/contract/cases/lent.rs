//! What holds besides for the job of a community's member, who may mean harm.

use std::fs;
use std::process::Command;

use protocol::job::{Backend, Ending};
use protocol::units::Bytes;

use super::limits::move_to_small_disk;
use super::outside;
use crate::bench::{Bench, eventually};

/// The niceness and the I/O class of a process of this computer, and the weight of its cgroup.
fn priorities(pid: u32) -> (String, String, u32) {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let stat = read(format!("/proc/{pid}/stat"));
    let nice = stat.rsplit_once(") ").unwrap().1.split(' ').nth(16).unwrap().to_owned();
    let class = Command::new("/bin/busybox").args(["ionice", "-p", &pid.to_string()]).output();
    let top = "/sys/fs/cgroup";
    let weight = read(format!("/proc/{pid}/cgroup")).lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        // A container sees its own cgroup at the top of the hierarchy.
        let mut tails = path.match_indices('/').map(|(at, _)| &path[at..]);
        tails.find_map(|path| {
            let files = ["cpu.weight", "cpu.shares"];
            files.iter().find_map(|file| {
                read(format!("{top}/{controllers}{path}/{file}")).trim().parse().ok()
            })
        })
    });
    (
        nice,
        String::from_utf8(class.unwrap().stdout).unwrap().trim().to_owned(),
        weight.unwrap_or(100),
    )
}

pub fn a_lent_job_gives_way_and_its_image_goes_with_it(bench: &mut Bench) {
    let file = bench.outside().join("allocated");
    assert_eq!(
        outside(&["allocate", file.to_str().unwrap()]),
        "fallocate worked\nreserve worked\n"
    );
    let (_, class, weight) = priorities(std::process::id());
    assert!(class != "idle" && weight > 2);

    // An engine's filter must let its first process set the class, so a job can set it back.
    let undo = if bench.target.backend == Backend::Engine { "" } else { "ionice -c 2 -p $$" };
    // Nothing starts after the forks, which may not all be reaped yet.
    let script = format!(
        "sleep 600 & renice -n -19 -p $$; {undo}
         echo $(probe allocate out/file; probe forks 100); wait"
    );
    let mut job = bench.job(&script);
    (job.lent, job.limits.processes) = (true, 32);
    bench.start(&job);
    let own = bench.processes_with("comm", "probe");
    let (nice, class, weight) =
        priorities(bench.job_processes().into_iter().find(|pid| !own.contains(pid)).unwrap());
    assert_eq!((nice.as_str(), class.as_str()), ("19", "idle"));
    assert!(weight <= 2 || !bench.target.cgroups, "its weight is {weight}");
    assert_eq!(bench.lent_images(), 1 + usize::from(bench.target.engine.is_some()));
    bench.cancel();
    let seen = bench.finish(&job).ended(Ending::Cancelled).text();
    let forks = seen.strip_prefix("fallocate refused reserve refused ").expect(&seen);
    assert!(forks.trim().parse::<u32>().unwrap() < 35, "{seen}");
    eventually("the member's image is gone", || bench.lent_images() == 0);
}

/// A fault would not be paid for, though its logs have been delivered.
pub fn a_lent_job_cannot_pass_its_end_off_as_a_fault(bench: &mut Bench) {
    assert_eq!(outside(&["starve", "0"]), "starve worked\n");
    let done = bench.run_with("probe starve 1", |job| job.lent = true);
    assert!(!matches!(done.report.ending, Ending::Fault(_)), "{done:?}");
    assert!(bench.target.backend == Backend::Engine || done.ok() == "starve refused\n");
}

pub fn a_lent_job_cannot_hide_its_way_into_the_reserve(bench: &mut Bench) {
    outside(&["hide", bench.outside().join("hidden").to_str().unwrap(), "1"]);
    move_to_small_disk(bench, c"size=224m");
    // It would end well, with a third of the reserve taken.
    let done = bench.run_with("probe hide out/file 180", |job| {
        (job.limits.disk, job.limits.memory, job.lent) = (Bytes::gib(100), Bytes::mib(512), true);
    });
    done.ended(Ending::DiskLimit);
}

pub fn a_lent_job_leaves_its_owner_some_watchers(bench: &mut Bench) {
    assert_eq!(outside(&["watchers"]), "32\n");
    assert_eq!(bench.run_with("probe watchers", |job| job.lent = true).ok(), "16\n");
}
