//! How a job ends, and what is left then. The bench looks for leftovers after every job.

use std::time::Duration;

use protocol::job::Ending;
use rustix::process::{Pid, Signal};

use crate::bench::{Bench, eventually};

/// Leaves a child in the background, and another in a session of its own.
const LINGER: &str = "sleep 600 & setsid sleep 600 & echo part > out/part; echo up";

pub fn each_ending_is_told_apart(bench: &mut Bench) {
    for (end, ending) in [("exit 3", 3), ("exit 137", 137), ("kill -9 $$", 137)] {
        let done =
            bench.run_with(&format!("{LINGER}; {end}"), |_| {}).ended(Ending::Exited(ending));
        assert!(done.text() == "up\n" && done.out.join("part").exists());
    }

    let job = bench.start_doomed(&format!("trap '' TERM; {LINGER}; wait"));
    let done = bench.finish(&job).ended(Ending::Timeout);
    assert!(done.report.usage.run_time >= job.limits.timeout - Duration::from_millis(100));
    assert!(done.text() == "up\n" && done.out.join("part").exists());

    for program in ["pyhton", "/etc/passwd"] {
        let done = bench.run_with("", |job| {
            job.command = vec![program.into()];
            job.launch.entrypoint = Some(String::new());
        });
        let named =
            matches!(&done.report.ending, Ending::CommandNotFound(why) if why.contains(program));
        assert!(named && !done.started, "{done:?}");
    }
}

pub fn a_job_can_be_cancelled_while_nobody_reads(bench: &mut Bench) {
    let mut job = bench.job("echo part > out/part; yes");
    job.unheard = true;
    bench.start(&job);
    bench.cancel();
    assert!(bench.finish(&job).ended(Ending::Cancelled).out.join("part").exists());
}

pub fn a_job_ends_at_its_deadline_though_the_node_is_frozen(bench: &mut Bench) {
    let job = bench.start_doomed(&format!("{LINGER}; wait"));
    bench.signal_node(Signal::STOP);
    eventually("the job has ended", || bench.job_processes().is_empty());
    bench.signal_node(Signal::CONT);
    bench.finish(&job).ended(Ending::Timeout);
}

pub fn a_job_ends_when_the_node_is_killed(bench: &mut Bench) {
    let secret = format!("secret-of-{}", bench.marker);
    let job = bench.job(&format!("{LINGER}; wait # {secret}"));
    bench.start(&job);
    assert!(!bench.job_processes().is_empty());
    let telling = bench.processes_with("cmdline", &secret).into_iter();
    // A process of the job itself is in a PID namespace below this one.
    let outside = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("NSpid:\t{pid}\n"))
    };
    assert_eq!(telling.filter(outside).count(), 0, "the job's text shows outside it");

    bench.kill_node();
    eventually("nothing of the job remains", || bench.remains().is_empty());
}

/// A node is killed together with its supervisor, and another node starts in the same cgroup.
pub fn a_restart_sweeps_only_its_own_leftovers(bench: &mut Bench) {
    let job = bench.job(&format!("{LINGER}; wait"));
    bench.start(&job);
    let named = bench.processes_with("comm", "pitchin-watch");
    let supervisor = bench.cgroups.processes().into_iter().find(|pid| named.contains(pid)).unwrap();
    bench.signal_node(Signal::STOP);
    rustix::process::kill_process(Pid::from_raw(supervisor as i32).unwrap(), Signal::KILL).unwrap();
    bench.kill_node();
    eventually("the job and all slots have ended", || bench.cgroups.processes().is_empty());
    assert!(bench.job_processes().is_empty());
    let left = bench.cgroups.of_jobs();
    assert!(!left.is_empty());

    let other = bench.outside().join("other-home");
    bench.make_folder(&other);
    let own = std::mem::replace(&mut bench.setup.home, other);
    bench.abilities();
    assert_eq!(bench.cgroups.of_jobs(), left);

    bench.kill_node();
    bench.setup.home = own;
    bench.abilities();
    assert_eq!(bench.remains(), [""; 0]);
    assert!(job.folder.join("work").exists());
}
