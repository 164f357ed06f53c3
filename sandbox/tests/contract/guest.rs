//! Runs this suite again inside an emulated guest, whose cgroups are version 2 whatever the host's are.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::Trial;

use crate::{BUILTIN, Target, on_one_node, parts};

/// The guest has no programs of its own to make a `host` image of, and no QEMU.
const IMPOSSIBLE: [&str; 2] = [
    "the_host_image_has_programs_and_no_secrets",
    "a_guest_is_not_emulated_unless_that_was_asked_for",
];

/// These restart their node, which is slow here, and show nothing about cgroups.
const NEEDLESS: [&str; 3] = [
    "a_job_can_leave_no_key_or_setting_in_its_slot",
    "a_job_finds_nothing_that_the_one_before_left",
    "a_slot_serves_only_like_jobs_of_one_account",
];

/// Root finds and uses cgroups as a user does, so it repeats only what is about them.
const AS_ROOT: [&str; 3] =
    ["a_fork_bomb_is_held", "a_memory_hog_is_stopped", "a_restart_sweeps_only_its_own_leftovers"];

/// The folder that `tests/fetch/guest` fills.
pub fn parts() -> PathBuf {
    let usual = || Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("test-parts");
    let parts = std::env::var_os("PITCHIN_TEST_PARTS").map_or_else(usual, PathBuf::from);
    assert!(
        parts.join("guest/ready").exists(),
        "needs a kernel: tests/fetch/guest {}",
        parts.display()
    );
    parts.join("guest")
}

/// `PATH`, with the QEMU of `parts` first.
pub fn path_with(parts: &Path) -> OsString {
    let path = std::env::var_os("PATH").unwrap();
    std::env::join_paths([parts.join("bin")].into_iter().chain(std::env::split_paths(&path)))
        .unwrap()
}

/// What runs inside the guest, where a node for each case would take most of the time.
pub fn trials() -> Vec<Trial> {
    vec![
        on_one_node("user", Target { root: false, reuses_slots: false, ..BUILTIN }, |name| {
            !IMPOSSIBLE.contains(&name) && !NEEDLESS.contains(&name)
        }),
        on_one_node("root", BUILTIN, |name| AS_ROOT.contains(&name)),
    ]
}

/// Whether this process is the suite inside the guest.
pub fn is_inside() -> bool {
    std::env::var_os(parts::GIVEN_PROBE).is_some()
}

pub fn run_on_cgroup_v2() {
    let (workshop, parts) = (tempfile::tempdir_in("/var/tmp").unwrap(), parts());
    let output = Command::new("sh")
        .args(["-c", include_str!("guest.sh"), "guest.sh"])
        .args([&parts, &std::env::current_exe().unwrap(), parts::probe()])
        .env("PATH", path_with(&parts))
        .current_dir(&workshop)
        .output()
        .unwrap();
    let console = fs::read(workshop.path().join("console")).unwrap_or_default();
    let console = String::from_utf8_lossy(&console);
    let passed = format!("test result: ok. {} passed", trials().len());
    assert!(console.contains(&passed), "{console}\n{}", String::from_utf8_lossy(&output.stderr));
}
