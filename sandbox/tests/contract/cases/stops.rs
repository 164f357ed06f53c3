//! A job that is stopped gets SIGTERM, then its grace period, then SIGKILL.

use std::fs;
use std::time::Duration;

use protocol::job::Ending;

use crate::bench::Bench;

/// Longer than the bench waits, so a case fails if a job is given all of it.
pub const ENDLESS: Duration = Duration::from_secs(500);

/// The outer shell does not trap the signal, and dies while the inner one is still saving.
const SAVES: &str = r#"sh -c 'trap "sleep 3; echo saved > out/state; echo bye; exit" TERM
    echo up; while true; do sleep 1; done'; echo unreachable"#;

pub fn a_stopped_job_can_save_its_work_even_under_a_shell(bench: &mut Bench) {
    let mut job = bench.job(SAVES);
    job.grace = ENDLESS;
    bench.start(&job);
    bench.cancel();
    let cancelled = bench.finish(&job).ended(Ending::Cancelled);

    let job = bench.start_doomed_with(SAVES, |job| job.grace = ENDLESS);
    for done in [cancelled, bench.finish(&job).ended(Ending::Timeout)] {
        assert_eq!(done.text(), "up\nbye\n");
        assert_eq!(fs::read_to_string(done.out.join("state")).unwrap(), "saved\n");
    }
}

pub fn only_a_job_that_outlasts_sigterm_uses_its_grace_period(bench: &mut Bench) {
    // Both children exist before the cancel. One that is forked at that moment can miss the signal.
    let mut job = bench.job("setsid sleep 600 & sleep 600 & echo up; wait");
    job.grace = ENDLESS;
    bench.start(&job);
    bench.cancel();
    bench.finish(&job).ended(Ending::Cancelled);

    let mut job = bench.job("trap '' TERM; echo up; sleep 600");
    job.grace = Duration::from_secs(2);
    bench.start(&job);
    bench.cancel();
    let done = bench.finish(&job).ended(Ending::Cancelled);
    assert!(done.report.usage.run_time >= job.grace, "{done:?}");
}

/// Process 1 is in the job's process group, so it gets the signal too.
pub fn a_job_that_signals_its_own_group_is_not_being_stopped(bench: &mut Bench) {
    let script = "trap '' TERM; sleep 600 & kill 0; echo on";
    assert_eq!(bench.run_with(script, |job| job.grace = ENDLESS).ok(), "on\n");
}
