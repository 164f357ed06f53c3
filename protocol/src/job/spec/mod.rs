//! A job's specification, as its worker sees it, and its bounds.

mod error;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::error::SpecError;
use super::attachment::Attachment;
use super::workspace::WorkspaceSpec;
use super::{AllowedHost, Install, Launch};
use crate::files::TreePath;
use crate::ids::JobId;
use crate::image::{ImageRef, SetupFiles};
use crate::resources::Resources;
use crate::units::{Bytes, Cpus, show_duration};

/// The optional job features that this release supports, beyond those of wire version 2.
///
/// A worker skips a field of [`JobSpec`] that it does not know. So a field that is added after a
/// release, and must not be ignored, gets a name here, and a job that sets it lists that name in
/// [`JobSpec::requires`].
pub const FEATURES: &[&str] = &[];

/// All that a worker needs to run a job, except the contents of its files.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    pub image: ImageRef,
    /// A shell command that runs once on top of the image, with network, to make the real image.
    pub setup: Option<String>,
    /// Set for a program in a ready runtime. All that it writes in `/work` is returned.
    pub code: Option<Code>,
    /// Replaces the image's own, or is appended to its entry point if it names no program.
    pub command: Vec<String>,
    /// Added to the image's environment.
    pub env: BTreeMap<String, String>,
    pub wants: Wants,
    /// How strongly the job must be isolated.
    pub isolation: Isolation,
    /// Whether it may use the worker's network.
    pub network: bool,
    /// The worker's folders that it reads, or also writes.
    pub mounts: Vec<Attachment>,
    /// The folders that it writes, and that stay on the worker.
    pub caches: Vec<Attachment>,
    /// The number of files, folders and links in its inputs.
    pub input_entries: u64,
    /// Their total size.
    pub input_size: Bytes,
    /// The batch's shared inputs. The job's own inputs are laid over them.
    pub shared: Option<SharedInputs>,
    /// Whether the worker caches the inputs and the outputs for later jobs. Only an own computer does.
    pub keep: bool,
    /// The time between SIGTERM and SIGKILL. Unstated: [`Self::DEFAULT_GRACE`].
    #[serde(default)]
    pub grace: Option<Duration>,
    /// Memory to reserve for a job that states none, learned from earlier attempts. It is no cap.
    #[serde(default)]
    pub memory_estimate: Option<Bytes>,
    /// Globs of the files under `/work` that come back besides those in `/work/out`.
    #[serde(default)]
    pub get: Vec<String>,
    /// Whether outputs that may be a `.git`, or link into one, are skipped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_git: bool,
    /// The [`FEATURES`] that a worker must support to run it.
    #[serde(default)]
    pub requires: BTreeSet<String>,
    /// The user, working folder and entry point, where they are not the image's.
    #[serde(default)]
    pub launch: Launch,
    /// What [`Self::setup`] reads. The bytes are among the inputs, in [`crate::files::SETUP_FOLDER`].
    #[serde(default)]
    pub setup_files: SetupFiles,
    /// The hosts that it may reach through its proxy.
    #[serde(default)]
    pub allow_hosts: Vec<AllowedHost>,
    /// A folder, relative to `/work`, that each attempt gets as the one before had saved it.
    #[serde(default)]
    pub checkpoint: Option<String>,
    /// Whether its command runs in a terminal, once a caller has attached one.
    #[serde(default)]
    pub tty: bool,
    /// Whether its worker keeps its files as a workspace if it fails.
    #[serde(default)]
    pub debug: bool,
    /// Set if it has no command, and only makes a workspace.
    #[serde(default)]
    pub workspace: Option<WorkspaceSpec>,
    /// Installs packages on top of the image and its [`Self::setup`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install: Option<Install>,
}

/// Inputs that all the jobs of a batch have, and that a worker fetches only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedInputs {
    /// The batch.
    pub id: JobId,
    /// How many files, folders and links there are.
    pub entries: u64,
    /// Their total size.
    pub size: Bytes,
}

/// How a program in a ready runtime is run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    /// Whether to fall back to the `host` image if the image cannot be obtained.
    pub host_will_do: bool,
}

/// The limits that the user stated. A stated amount is both reserved and enforced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wants {
    /// Unstated: one core is reserved, and the job may use what is idle.
    pub cpus: Option<Cpus>,
    /// Unstated: none is reserved, and the job may use what is idle.
    pub memory: Option<Bytes>,
    /// In addition to the inputs. Unstated: very little is reserved, and the job may use what is
    /// idle.
    pub disk: Option<Bytes>,
    /// Unstated: none.
    pub gpus: Option<u32>,
    /// Counted from the start of the command. Unstated: [`Wants::DEFAULT_TIMEOUT`].
    pub timeout: Option<Duration>,
}

/// How strongly a job is isolated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    /// Namespaces on the worker's kernel.
    #[default]
    Container,
    /// A virtual machine of its own.
    Vm,
}

/// Whose computers a job may run on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// Any that this account may use, its own first.
    #[default]
    Auto,
    /// Only the keyring's.
    Mine,
}

impl Wants {
    /// How long a job may run if it does not say.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_hours(24);
    /// The longest that a job may ask for.
    pub const MAX_TIMEOUT: Duration = Duration::from_hours(365 * 24);
    /// The least room to write in that any job is given.
    pub const LEAST_DISK: Bytes = Bytes::mib(1);

    /// These limits, with the unstated ones taken from `earlier`.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            cpus: self.cpus.or(earlier.cpus),
            memory: self.memory.or(earlier.memory),
            disk: self.disk.or(earlier.disk),
            gpus: self.gpus.or(earlier.gpus),
            timeout: self.timeout.or(earlier.timeout),
        }
    }

    /// Fails if a limit is unreasonably low or high.
    pub fn check(&self) -> Result<(), SpecError> {
        at_least("CPU limit", self.cpus, Cpus(10), |cpus| cpus.to_string())?;
        at_least("memory limit", self.memory, Bytes::mib(6), |size| size.to_string())?;
        at_least("disk limit", self.disk, Self::LEAST_DISK, |size| size.to_string())?;
        at_least("timeout", self.timeout, Duration::from_millis(100), show_duration)?;
        match self.timeout {
            Some(timeout) if timeout > Self::MAX_TIMEOUT => Err(SpecError::TimeoutTooLong),
            _ => Ok(()),
        }
    }
}

/// Whether `path` is relative, in its plainest form, and leads to something inside `/work`.
fn is_path_in_work(path: &str) -> bool {
    let tidy = TreePath::typed(path.as_bytes()).ok().filter(|path| !path.is_root());
    path.len() <= Launch::MAX_PATH && tidy.is_some_and(|it| it.as_bytes() == path.as_bytes())
}

fn at_least<T: PartialOrd>(
    limit: &str,
    stated: Option<T>,
    least: T,
    show: fn(T) -> String,
) -> Result<(), SpecError> {
    match stated {
        Some(stated) if stated < least => Err(SpecError::TooLittle {
            limit: limit.into(),
            stated: show(stated),
            least: show(least),
        }),
        _ => Ok(()),
    }
}

impl JobSpec {
    /// The most text in a job: its image's name, command, set-up step and environment together.
    pub const MAX_TEXT: Bytes = Bytes(120 << 10);
    /// How long a job that is being stopped has to exit, if it does not say.
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(10);
    /// The longest that a job may ask for.
    pub const MAX_GRACE: Duration = Duration::from_hours(1);
    /// The most globs in [`Self::get`].
    pub const MAX_GETS: usize = 100;
    /// The longest of them.
    pub const MAX_GET_BYTES: usize = 256;
    /// The most files in [`Self::setup_files`].
    pub const MAX_SETUP_FILES: usize = 100;

    /// A job with no inputs and no stated limits.
    pub fn new(image: ImageRef, command: Vec<String>) -> Self {
        Self {
            image,
            setup: None,
            code: None,
            command,
            env: BTreeMap::new(),
            wants: Wants::default(),
            isolation: Isolation::default(),
            network: false,
            mounts: Vec::new(),
            caches: Vec::new(),
            input_entries: 0,
            input_size: Bytes::ZERO,
            shared: None,
            keep: false,
            skip_git: false,
            grace: None,
            memory_estimate: None,
            get: Vec::new(),
            requires: BTreeSet::new(),
            launch: Launch::default(),
            setup_files: SetupFiles::new(),
            allow_hosts: Vec::new(),
            checkpoint: None,
            tty: false,
            debug: false,
            workspace: None,
            install: None,
        }
    }

    /// Validates the job. The submitter does this to fail early, and the worker because it cannot
    /// trust that.
    pub fn check(&self) -> Result<(), SpecError> {
        if self.image == ImageRef::Host && self.program().is_none() && self.workspace.is_none() {
            return Err(SpecError::NoCommand);
        }
        if self.image == ImageRef::Host && self.changes_image() {
            return Err(SpecError::SetupOnHost);
        }
        if let Some(name) = self.env.keys().find(|name| name.is_empty() || name.contains('=')) {
            return Err(SpecError::EnvName(name.clone()));
        }
        let texts = || {
            let words = self.command.iter().chain(&self.setup);
            let words = words.chain(self.install.iter().map(|install| &install.command));
            let words = words.chain(self.env.keys()).chain(self.env.values());
            words.map(String::as_str).chain([self.image.name()])
        };
        if texts().any(|text| text.contains('\0')) {
            return Err(SpecError::Nul);
        }
        let size = texts().map(|text| Bytes(text.len() as u64 + 1)).sum();
        if size > Self::MAX_TEXT {
            return Err(SpecError::TooLong(size));
        }
        if self.grace.is_some_and(|grace| grace > Self::MAX_GRACE) {
            return Err(SpecError::GraceTooLong);
        }
        if self.get.len() > Self::MAX_GETS
            || self.get.iter().any(|glob| glob.len() > Self::MAX_GET_BYTES)
        {
            return Err(SpecError::TooManyGets);
        }
        self.launch.check()?;
        self.check_setup_files()?;
        self.check_attachments()?;
        self.check_access()?;
        self.wants.check()
    }

    /// The first word of what it runs, unless the image supplies that.
    pub fn program(&self) -> Option<&String> {
        self.launch.program().or(self.command.first())
    }

    /// Whether a set-up step or an install runs on its image first.
    fn changes_image(&self) -> bool {
        self.setup.is_some() || self.install.is_some()
    }

    /// Whether it needs a sandbox that the node can enter while it runs.
    pub fn needs_access(&self) -> bool {
        self.workspace.is_some()
            || self.tty
            || self.debug
            || self.checkpoint.is_some()
            || !self.allow_hosts.is_empty()
    }

    fn check_access(&self) -> Result<(), SpecError> {
        let name = self.workspace.as_ref().map(|workspace| &workspace.name);
        let install_hosts = self.install.iter().flat_map(|install| install.hosts.iter().flatten());
        if let Some(name) = name.filter(|name| !WorkspaceSpec::is_name(name)) {
            Err(SpecError::WorkspaceName(name.clone()))
        } else if self.needs_access() && self.isolation == Isolation::Vm {
            Err(SpecError::AccessInVm)
        } else if self.workspace.is_some() && !self.caches.is_empty() {
            Err(SpecError::CacheInWorkspace)
        } else if self.allow_hosts.len().max(install_hosts.count()) > AllowedHost::MAX {
            Err(SpecError::TooManyHosts)
        } else if self.network && !self.allow_hosts.is_empty() {
            Err(SpecError::HostsWithNetwork)
        } else if self.checkpoint.as_ref().is_some_and(|path| !is_path_in_work(path)) {
            Err(SpecError::Checkpoint)
        } else {
            Ok(())
        }
    }

    fn check_setup_files(&self) -> Result<(), SpecError> {
        let most = if self.setup.is_some() { Self::MAX_SETUP_FILES } else { 0 };
        if self.setup_files.len() > most || !self.setup_files.keys().all(|it| is_path_in_work(it)) {
            return Err(SpecError::SetupFiles);
        }
        Ok(())
    }

    /// Whether it has any mount or cache.
    pub fn has_attachments(&self) -> bool {
        !self.mounts.is_empty() || !self.caches.is_empty()
    }

    fn check_attachments(&self) -> Result<(), SpecError> {
        Attachment::check_all(self.mounts.iter().chain(&self.caches))?;
        let names: BTreeSet<_> = self.caches.iter().map(|cache| &cache.name).collect();
        if names.len() < self.caches.len() {
            Err(SpecError::Attachments)
        } else if self.has_attachments() && self.isolation == Isolation::Vm {
            Err(SpecError::AttachmentsInVm)
        } else {
            Ok(())
        }
    }

    /// Whether it asks for something that only the submitter's own computers grant.
    pub fn is_for_own_computers(&self) -> bool {
        self.network || self.changes_image() || self.has_attachments() || self.needs_access()
    }

    /// The size of all that is in `/work` when it starts.
    pub fn work_size(&self) -> Bytes {
        self.input_size + self.shared.map_or(Bytes::ZERO, |shared| shared.size)
    }

    /// What a worker with `capacity` reserves for this job.
    pub fn reservation(&self, capacity: &Resources) -> Resources {
        // A computer that gives less than one core still runs jobs, one at a time.
        let default_cpus = Cpus::cores(1).min(capacity.cpus);
        let estimate = self.memory_estimate.unwrap_or_default().min(capacity.memory);
        Resources {
            cpus: self.wants.cpus.unwrap_or(default_cpus),
            memory: self.wants.memory.unwrap_or(estimate),
            disk: self.work_size() + self.wants.disk.unwrap_or(Wants::LEAST_DISK),
            gpus: self.wants.gpus.unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Blake3;

    fn refusal(change: impl FnOnce(&mut JobSpec)) -> String {
        let mut spec = JobSpec::new(ImageRef::Host, vec!["true".into()]);
        assert_eq!(spec.check(), Ok(()));
        change(&mut spec);
        spec.check().unwrap_err().to_string()
    }

    #[test]
    fn each_refusal_names_its_cause() {
        assert!(refusal(|spec| spec.command.clear()).contains("no command"));
        assert!(refusal(|spec| spec.command.push("a\0".into())).contains("NUL"));
        assert!(refusal(|spec| spec.command.push("a".repeat(1 << 20))).contains("120 KiB"));
        assert!(
            refusal(|spec| spec.env = [(String::new(), "x".into())].into())
                .contains("environment variable")
        );
        assert!(
            refusal(|spec| spec.wants.memory = Some(Bytes(512))).contains("memory limit of 512 B")
        );
        assert!(refusal(|spec| spec.wants.timeout = Some(Duration::MAX)).contains("365d"));
        assert!(refusal(|spec| spec.get = vec!["*".into(); 101]).contains("100 output patterns"));
        for user in ["", "a:", "a:b:c", "a\nb"] {
            assert!(refusal(|spec| spec.launch.user = Some(user.into())).contains("USER:GROUP"));
        }
        assert!(
            refusal(|spec| spec.launch.workdir = Some("a/../b".into()))
                .contains("working directory")
        );
        assert!(refusal(|spec| spec.launch.entrypoint = Some("\0".into())).contains("entrypoint"));
        let files = |path: &str| [(path.into(), Blake3([0; 32]))].into();
        assert!(refusal(|spec| spec.setup_files = files("a")).contains("need a set-up step"));
        for path in ["", "../a", "/a"] {
            let escaping = |spec: &mut JobSpec| {
                spec.image = ImageRef::Registry { name: "base".into() };
                spec.setup = Some("true".into());
                spec.setup_files = files(path);
            };
            assert!(refusal(escaping).contains("under /work"), "{path}");
        }
    }
}
