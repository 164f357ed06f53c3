//! Computers on a private network, for as long as a test holds them.
//!
//! Each [`Lab`] is a bridge in a network namespace of its own, with no way out, so tests run side
//! by side and no node meets a real network. A janitor process ends all that the lab started, and
//! deletes its files and cgroups, however the test ends. It needs root.

mod cgroups;
mod community;
mod gate;
mod gateway;
mod host;
mod internet;
mod keyring;
mod leftovers;
mod node;
mod process;
mod systemd;
mod wait;
mod wireguard;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use self::cgroups::Cgroups;
pub use self::gate::GATE;
pub use self::gateway::{Gateway, Mapping};
pub use self::host::Host;
pub use self::internet::{Nat, Router};
pub use self::leftovers::marker;
pub use self::node::Node;
pub use self::process::{Ran, Running};
pub use self::wait::{PATIENCE, eventually, eventually_some};
pub use self::wireguard::WireGuard;

/// One network, `10.77.0.0/24`. It lasts as long as any of its hosts.
#[derive(Debug, Clone)]
pub struct Lab(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    janitor: Child,
    folder: PathBuf,
    cgroups: Cgroups,
    hosts: AtomicU8,
}

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    /// An empty network.
    pub fn new() -> Self {
        assert!(rustix::process::geteuid().is_root(), "the lab needs root; use ./tests/run");
        binary();
        // Not under TMPDIR, which may be closed to other users, in memory, or unfit for an overlay.
        let folder = tempfile::Builder::new().prefix("pitchin-lab-").tempdir_in("/var/tmp");
        let folder = folder.expect("a folder for the lab").keep();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).expect("open to all users");
        let cgroups = Cgroups::named(folder.file_name().expect("a name"));
        let mut janitor = Command::new("unshare");
        janitor.args(["--net", "sh", "-c", include_str!("janitor.sh"), "janitor"]);
        // Ctrl-C must end the test and spare the janitor.
        janitor.arg(&folder).args(cgroups.folders()).process_group(0);
        let janitor = process::start_holder(janitor, "the lab's network (iproute2)");
        let lab = Self(Arc::new(Shared { janitor, folder, cgroups, hosts: AtomicU8::new(0) }));
        lab.0.cgroups.create();
        lab
    }

    /// A computer called `name` whose user is root. Its node is not started.
    pub fn node(&self, name: &str) -> Node {
        Node::new(self.host_of(name, false))
    }

    /// The same with an ordinary user, to whom a cgroup is delegated.
    pub fn user_node(&self, name: &str) -> Node {
        Node::new(self.host_of(name, true))
    }

    /// A computer for something other than a node, such as a registry.
    pub fn host(&self, name: &str) -> Host {
        self.host_of(name, false)
    }

    /// `program` as root, beside the bridge `br0`, where `tcpdump` sees every packet.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.0.cgroups.child("switch").create().command("nsenter");
        command.args(["--net", "--target", &self.0.janitor.id().to_string(), program]);
        command
    }

    /// A folder that every host sees.
    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    fn host_of(&self, name: &str, ordinary: bool) -> Host {
        let number = self.0.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        assert!(number < 100, "a lab holds 99 hosts");
        Host::new(self.clone(), name, number, ordinary)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Waiting closes its standard input, which tells it to clean up.
        let cleaned = self.janitor.wait().is_ok_and(|status| status.success());
        assert!(cleaned || std::thread::panicking(), "{:?} was not cleaned up", self.folder);
    }
}

/// The binary under test: `PITCHIN_BIN`, or else the workspace's, brought up to date.
pub fn binary() -> &'static Path {
    static BINARY: OnceLock<Option<PathBuf>> = OnceLock::new();
    let stated = || std::env::var_os("PITCHIN_BIN").map(PathBuf::from);
    BINARY.get_or_init(|| stated().or_else(build)).as_deref().expect("pitchin does not build")
}

fn build() -> Option<PathBuf> {
    let mut build = Command::new(env!("CARGO"));
    // With a test among the targets, the features are those that are built already.
    build.args(["build", "--quiet", "--workspace", "--bins", "--test", "lab"]);
    build.args((!cfg!(debug_assertions)).then_some("--release"));
    // What cargo tells a test about its package would make build scripts run again.
    let told = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars().filter(|(name, _)| told(name)) {
        build.env_remove(name);
    }
    build.status().ok().filter(|status| status.success())?;
    Some(std::env::current_exe().ok()?.ancestors().nth(2)?.join("pitchin"))
}
