//! One contract, and every back end held to it: each case of [`cases::ALL`] on each of [`TARGETS`], and
//! on the two that need an emulated guest.
//!
//! It needs root, to play the other users and to hand out cgroups. The cases talk to a real
//! node process, which is this program again.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bench;
mod cases;
mod cgroups;
mod engines;
mod guest;
mod node;
mod parts;
mod visits;

use libtest_mimic::{Arguments, Trial};
use pitchin_tests::engine::Kind;
use protocol::job::Backend;
use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;

use crate::bench::Bench;

/// A back end, and the circumstances of the node that uses it.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    name: &'static str,
    backend: Backend,
    /// Whether the node runs as root, or as an ordinary user.
    root: bool,
    /// Whether the node may make cgroups.
    cgroups: bool,
    /// Whether `/etc/subuid` gives an ordinary user a range of ids.
    range: bool,
    /// Whether each job that fits a kept slot follows a twin, and so runs in a reused one.
    reuses_slots: bool,
    engine: Option<Kind>,
}

const BUILTIN: Target = Target {
    name: "builtin_root",
    backend: Backend::Builtin,
    root: true,
    cgroups: true,
    range: false,
    reuses_slots: true,
    engine: None,
};
const ENGINE: Target = Target { backend: Backend::Engine, reuses_slots: false, ..BUILTIN };

const VM: Target = Target {
    name: "vm",
    backend: Backend::Vm,
    root: false,
    range: true,
    reuses_slots: false,
    ..BUILTIN
};

const TARGETS: &[Target] = &[
    BUILTIN,
    Target { name: "builtin_user", root: false, reuses_slots: false, ..BUILTIN },
    Target { name: "builtin_range", root: false, range: true, ..BUILTIN },
    Target { name: "builtin_no_cgroup", root: false, cgroups: false, ..BUILTIN },
    Target { name: "docker", root: false, engine: Some(Kind::Docker), ..ENGINE },
    Target { name: "podman", engine: Some(Kind::Podman), ..ENGINE },
];

fn main() -> std::process::ExitCode {
    pitchin_sandbox::reexec(visits::name_the_folder);
    node::reexec();
    // libtest takes any number of names after `--exact`, and its mimic only one.
    let mut words: Vec<String> = std::env::args().collect();
    let exact = words.iter().position(|word| word == "--exact").unwrap_or(words.len());
    let names: Vec<_> = words.extract_if(exact.., |word| word.contains("::")).collect();
    let mut arguments = Arguments::from_iter(words);
    // One more than there are cores, since a case often waits.
    let cores = std::thread::available_parallelism().unwrap().get();
    arguments.test_threads.get_or_insert(cores + 1);
    if !arguments.list {
        keep_mounts_private();
    }
    let mut trials = if guest::is_inside() { guest::trials() } else { trials() };
    trials.retain(|trial| names.is_empty() || names.iter().any(|name| name == trial.name()));
    let conclusion = libtest_mimic::run(&arguments, trials);
    engines::stop();
    conclusion.exit_code()
}

fn trials() -> Vec<Trial> {
    // The slow ones come first, so that the rest run beside them.
    let mut trials = vec![
        on_one_node("vm::every_case", VM, |_| true),
        trial("cgroup_v2::every_case_in_a_guest", guest::run_on_cgroup_v2),
        on_one_node("vm::as_root", Target { root: true, ..VM }, |name| {
            name.starts_with("inputs")
                || name.starts_with("a_lent_job_gives")
                || name.starts_with("another_user")
        }),
        on_one_node("vm::with_one_user", Target { range: false, ..VM }, |name| {
            name.starts_with("inputs")
        }),
        on_one_node(
            "builtin_range::with_no_cgroup",
            Target { root: false, range: true, cgroups: false, ..BUILTIN },
            |name| name.starts_with("many_users") || name.starts_with("a_memory_hog"),
        ),
    ];
    for target in TARGETS {
        for case in cases::ALL.iter().filter(|case| (case.applies)(target)) {
            let name = format!("{}::{}", target.name, case.name);
            trials.push(trial(&name, || Bench::new(*target).try_case(case)));
        }
    }
    trials
}

fn trial(name: &str, test: impl FnOnce() + Send + 'static) -> Trial {
    Trial::test(name, || {
        test();
        Ok(())
    })
}

/// Runs the `chosen` cases in turn, for a target whose node is slow to start.
fn on_one_node(name: &str, target: Target, chosen: fn(&str) -> bool) -> Trial {
    trial(name, move || {
        let mut bench = Bench::new(target);
        for case in cases::ALL.iter().filter(|case| (case.applies)(&target) && chosen(case.name)) {
            bench.try_case(case);
        }
    })
}

/// What a case mounts goes with this process, however the case ends.
#[expect(unsafe_code, reason = "rustix has no safe way to make a namespace")]
fn keep_mounts_private() {
    // SAFETY: a mount namespace changes no descriptor, and there is no other thread yet.
    let made = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) };
    made.expect("the contract suite needs root");
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .unwrap();
}
