//! What every back end is given, and what it gives back.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use protocol::files::Skipped;
use protocol::ids::Blake3;
use protocol::job::{Backend, Ending, Isolation, Launch, Limit, Limits, Usage};
use protocol::resources::Resources;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, oneshot};

/// Which engine to use, and how.
#[derive(Debug, Clone, Default)]
pub struct EngineOptions {
    /// Tried in order. With none, no engine is looked for.
    pub addresses: Vec<String>,
    /// An OCI runtime that the engine knows, such as gVisor's `runsc`, in place of its default.
    pub runtime: Option<String>,
    /// Whether containers are started ahead of their jobs.
    pub spares: bool,
}

/// How one node's sandboxes are set up.
#[derive(Debug, Clone)]
pub struct Options {
    /// A private folder that lasts. Its path identifies what this node leaves behind in a crash.
    pub state: PathBuf,
    /// Which back end runs container jobs.
    pub backend: BackendChoice,
    /// Where Docker or Podman is looked for.
    pub engine: EngineOptions,
    /// Whether virtual machines are offered.
    pub vm: VmChoice,
    /// Free space that no job may take from the disk that holds its folder.
    pub disk_reserve: Bytes,
    /// Folders that no job may see, even if they lie inside the `host` image: the node's home.
    pub hidden: Vec<PathBuf>,
}

/// The setting `sandbox.backend`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BackendChoice {
    /// The built-in one where it works, else the engine.
    #[default]
    Auto,
    /// Only the built-in one.
    Builtin,
    /// Only Docker or Podman.
    Engine,
}

/// The setting `sandbox.vm`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum VmChoice {
    /// Where a guest really boots under KVM.
    #[default]
    Auto,
    /// Never.
    Off,
    /// Under KVM if a guest boots with it, else emulated.
    Emulated,
}

/// One attempt, ready to start.
#[derive(Debug, Clone)]
pub struct Job {
    /// Unique on this node, and of `a-z0-9-` only, so that it can name a cgroup or a container.
    pub name: String,
    /// The attempt's private folder. `work` in it holds the inputs and becomes `/work`; afterwards
    /// `work/out` holds whatever the job left there. The sandbox may use `scratch` and `shared`
    /// in it, and puts the job's text and bytes nowhere else. An input with a second hard link, which must lie
    /// outside `work/out`, is never written to: the job gets a file of its own in its place.
    pub folder: PathBuf,
    /// As in [`protocol::job::JobSpec::command`].
    pub command: Vec<String>,
    /// Its user, working folder and entry point, where they are not the image's.
    pub launch: Launch,
    /// Added to the image's environment.
    pub env: BTreeMap<String, String>,
    /// A file to read as standard input, which is otherwise empty.
    pub stdin: Option<PathBuf>,
    /// Its limits.
    pub limits: Limits,
    /// What is set aside for it. When all jobs together are over the node's capacity, the one that
    /// is furthest over its reservation is killed.
    pub reserved: Resources,
    /// The time between SIGTERM and SIGKILL, when it is cancelled or reaches its timeout.
    pub grace: Duration,
    /// Globs of files in `/work` that are moved to the same paths in `/work/out` when it ends.
    pub get: Vec<String>,
    /// How the job is isolated.
    pub isolation: Isolation,
    /// Whether it may use this computer's network.
    pub network: bool,
    /// This computer's folders that it is given. Only the built-in back end gives a cache, and a
    /// virtual machine gives no folder at all.
    pub attached: Vec<Attached>,
    /// The indexes of the GPUs that are reserved for it.
    pub gpus: Vec<u32>,
    /// Whether it is a community member's. It then gets the processors and the disk only when the
    /// owner's work leaves them idle, and is stopped sooner near the disk's reserve.
    pub lent: bool,
    /// Stands for whoever it runs for. The built-in back end keeps parts of its sandbox for the next
    /// job of the same account, and for no other. With `None` it keeps nothing.
    pub account: Option<Blake3>,
    /// What its sandbox does, and what becomes of its files.
    pub mode: Mode,
    /// Takes each connection that the job makes to its HTTP proxy. The proxy listens on the job's
    /// loopback before the command starts, and the usual variables name it.
    pub proxy: Option<mpsc::Sender<Stream>>,
}

/// The ways in which a sandbox can differ from that of a plain job, which is the default. A virtual
/// machine has none of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mode {
    /// It starts no command, and lasts until it is stopped. Commands come through
    /// [`Sandbox::exec`](crate::Sandbox::exec). It counts as started once it can take one.
    pub idle: bool,
    /// It keeps all that it writes, in `/work` and elsewhere, and the next run with the same name
    /// and folder starts with that, even after a crash. Only
    /// [`Sandbox::discard`](crate::Sandbox::discard) deletes it.
    pub persistent: bool,
    /// With `persistent`: no results are gathered, and `/work/out` is nothing special.
    pub workspace: bool,
    /// With `workspace`: it will have no second run, so its files need never reach the disk.
    pub volatile: bool,
    /// With `workspace`: an absolute path at which it has a folder that belongs to its user, empty
    /// at first. That is then its working folder.
    pub project: Option<String>,
}

/// A two-way byte stream: into a sandbox, to a peer, or to this node itself.
pub type Stream = Box<dyn Duplex>;

/// The traits that a [`Stream`] needs.
pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Answers one stream from [`Sandbox::files`](crate::Sandbox::files). It runs inside the sandbox,
/// as the sandbox's user and in its working folder.
pub type FileServer = fn(Stream) -> BoxFuture<'static, ()>;

/// A folder of this computer, inside a job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attached {
    /// The folder. A cache comes from [`make_shared_folder`](crate::make_shared_folder).
    pub source: OsString,
    /// Where the job finds it: an absolute path.
    pub path: String,
    /// Whether the job may change it.
    pub writable: bool,
    /// For a cache, a file outside the folder, which remembers from one job to the next who owns
    /// what in it. Between jobs, all that they made there belongs to the node.
    pub owners: Option<OsString>,
}

impl Attached {
    /// Whether the folder is the node's. Any other is a person's, which the node never walks or changes.
    pub(crate) fn is_cache(&self) -> bool {
        self.owners.is_some()
    }

    /// Nothing cleans up after a job in such a folder. So the job is one user throughout, and
    /// cannot change an owner or make a set-id file, a device node or a file capability.
    pub(crate) fn is_writable_mount(&self) -> bool {
        self.writable && !self.is_cache()
    }
}

impl Job {
    /// Whether any of its folders is a [writable mount](Attached::is_writable_mount).
    pub(crate) fn has_writable_mount(&self) -> bool {
        self.attached.iter().any(Attached::is_writable_mount)
    }

    /// What the job sees as `/work`.
    pub(crate) fn work(&self) -> PathBuf {
        self.folder.join("work")
    }

    /// Holds all else that the job writes, and goes when the job ends.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }

    /// Where the caller puts the files that a set-up step reads.
    pub fn setup_files(&self) -> PathBuf {
        self.folder.join("setup-files")
    }

    /// Where a set-up step leaves what it changed, as a tar.
    pub(crate) fn layer(&self) -> PathBuf {
        self.folder.join("layer.tar")
    }
}

/// What the `host` image holds at one moment.
#[derive(Debug, Clone, Copy)]
pub struct HostState {
    /// A hash that changes with any of its files.
    pub fingerprint: Blake3,
    /// When one of them last changed.
    pub last_change: SystemTime,
}

#[cfg(test)]
impl Job {
    pub(crate) fn for_tests() -> Self {
        Self {
            name: "job".into(),
            folder: "job".into(),
            command: Vec::new(),
            launch: Launch::default(),
            env: BTreeMap::new(),
            stdin: None,
            limits: Limits {
                cpus: protocol::units::Cpus::cores(1),
                memory: Bytes::gib(4),
                disk: Bytes::gib(1),
                processes: 1,
                timeout: Duration::MAX,
            },
            reserved: Resources::default(),
            grace: Duration::ZERO,
            get: Vec::new(),
            isolation: Isolation::Container,
            network: false,
            attached: Vec::new(),
            gpus: Vec::new(),
            lent: false,
            account: None,
            mode: Mode::default(),
            proxy: None,
        }
    }
}

/// Where a running job's output goes. A sink that is slow holds the job up; one that fails does not.
pub struct Io {
    /// Takes its standard output.
    pub stdout: Box<dyn AsyncWrite + Send + Unpin>,
    /// Takes its standard error.
    pub stderr: Box<dyn AsyncWrite + Send + Unpin>,
    /// Told when the command has started, and dropped if it never does.
    pub started: oneshot::Sender<()>,
}

impl Io {
    /// For a job whose output is not needed.
    pub(crate) fn discard() -> Self {
        let sink = || Box::new(tokio::io::sink());
        Self { stdout: sink(), stderr: sink(), started: oneshot::channel().0 }
    }
}

/// How an attempt went. By the time that it is returned, nothing of the job runs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Why it stopped.
    pub ending: Ending,
    /// The back end that ran it, unless there was none.
    pub backend: Option<Backend>,
    /// What it used.
    pub usage: Usage,
    /// The limits that were not enforced.
    pub unenforced: Vec<Limit>,
    /// What it left outside `/work/out` that its submitter should know of.
    pub skipped: Vec<Skipped>,
    /// The exit code of a command that was stopped, and ended within its grace period. Only the
    /// built-in back end tells this.
    pub exit_after_stop: Option<u8>,
}

impl Report {
    /// For an attempt whose command never started.
    pub(crate) fn unstarted(ending: Ending, backend: Option<Backend>) -> Self {
        Self {
            ending,
            backend,
            usage: Usage::default(),
            unenforced: Vec::new(),
            skipped: Vec::new(),
            exit_after_stop: None,
        }
    }
}
