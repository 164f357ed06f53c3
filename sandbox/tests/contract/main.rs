//! One contract, and every back end held to it: each case of [`cases::ALL`] on each of [`TARGETS`].
//!
//! It needs root, to play the other users and to hand out cgroups. Each case gets a real node
//! process of its own, which is this program again.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bench;
mod cases;
mod cgroups;
mod engines;
mod node;
mod parts;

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
    engine: Option<Kind>,
}

const BUILTIN: Target = Target {
    name: "builtin_root",
    backend: Backend::Builtin,
    root: true,
    cgroups: true,
    engine: None,
};
const ENGINE: Target = Target { backend: Backend::Engine, ..BUILTIN };

const TARGETS: &[Target] = &[
    BUILTIN,
    Target { name: "builtin_user", root: false, ..BUILTIN },
    Target { name: "builtin_no_cgroup", root: false, cgroups: false, ..BUILTIN },
    Target { name: "docker", root: false, engine: Some(Kind::Docker), ..ENGINE },
    Target { name: "podman", engine: Some(Kind::Podman), ..ENGINE },
];

fn main() -> std::process::ExitCode {
    pitchin_sandbox::reexec();
    node::reexec();
    let arguments = Arguments::from_args();
    if !arguments.list {
        keep_mounts_private();
    }
    let mut trials = Vec::new();
    for target in TARGETS {
        for case in cases::ALL.iter().filter(|case| (case.applies)(target)) {
            trials.push(Trial::test(format!("{}::{}", target.name, case.name), || {
                Bench::new(*target).try_case(case);
                Ok(())
            }));
        }
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    engines::stop();
    conclusion.exit_code()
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
