//! What the person chose, from `config.toml` in the home. These calls block.
//!
//! One table, [`KEYS`], drives reading, editing, listing and errors. The file is read strictly: a
//! misspelt limit that was passed over would be a limit that does not hold.

mod file;
mod keys;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use api::ErrorKind;
use protocol::credits::Credits;
use protocol::hint;
use protocol::hint::{Action, Advice, Hint, Notice};
use protocol::job::{AllowedHost, Placement, check_folder_name};
use protocol::lending::Rules;
use protocol::text::printable;
use protocol::units::{Bytes, Cpus};
use protocol::web::Exception;
use sandbox::{BackendChoice, VmChoice};

pub use self::file::{set, set_mount, unset};
pub use self::keys::{KEYS, Key};
pub use self::values::BadValue;
use crate::home::Home;

/// What the name of each mount's setting starts with.
pub const MOUNTS: &str = "mounts.";
/// The most mounts that a computer offers.
const MAX_MOUNTS: usize = 100;

/// Every setting, stated or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// What this computer is called.
    pub name: String,
    /// `capacity.*`.
    pub capacity: Capacity,
    /// `images.*`.
    pub images: Images,
    /// `cache.*`.
    pub cache: Cache,
    /// `jobs.*`.
    pub jobs: Jobs,
    /// `history.jobs`.
    pub history_jobs: u64,
    /// `lend.*`.
    pub lend: Rules,
    /// `mcp.daily_credits`.
    pub daily_credits: Credits,
    /// `mcp.allow_hosts`.
    pub allow_hosts: Vec<AllowedHost>,
    /// `mounts.*`: each name, and its folder.
    pub mounts: BTreeMap<String, PathBuf>,
    /// The names of the mounts that own jobs may also write to.
    pub writable_mounts: BTreeSet<String>,
    /// `network.*`.
    pub network: Network,
    /// `sandbox.*`.
    pub sandbox: Sandbox,
    /// `runtimes.*`.
    pub runtimes: Runtimes,
    /// `http.listen`. Unstated: a free port of 127.0.0.1, which is remembered.
    pub http_listen: Option<SocketAddr>,
    /// `power.stay_awake`.
    pub stay_awake: bool,
    /// `web.*`.
    pub web: Web,
}

/// What this computer gives to jobs. What is not stated is derived from the machine.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Capacity {
    /// None at all makes a computer that only submits.
    pub cpus: Option<Cpus>,
    /// For all jobs together.
    pub memory: Option<Bytes>,
    /// For all jobs together.
    pub disk: Option<Bytes>,
}

/// How images are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Images {
    /// The most disk for those that can be had again.
    pub cache: Bytes,
}

/// How much is kept of what can be fetched or made again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cache {
    /// The most disk for the inputs that `--keep` leaves here.
    pub size: Bytes,
    /// The most for all caches together. Unstated: it follows the disk's free space.
    pub total: Option<Bytes>,
}

/// Defaults for the jobs that are submitted here.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Jobs {
    /// Whose computers they may run on.
    pub placement: Placement,
    /// The only members who may get them, each a name or an account. Unstated: all.
    pub lenders: Option<Vec<String>>,
}

/// How other computers reach this one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Network {
    /// Unstated: every interface.
    pub listen: Option<SocketAddr>,
    /// Further addresses to give out, each `HOST:PORT`.
    pub announce: Vec<String>,
    /// Whether to look for computers on the local network.
    pub mdns: bool,
    /// Whether to ask the router to forward the port.
    pub upnp: bool,
    /// Whether to relay for communities, as for the keyring.
    pub relay: bool,
}

/// How jobs are walled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sandbox {
    /// Which back end runs container jobs.
    pub backend: BackendChoice,
    /// The only address at which Docker or Podman is looked for.
    pub engine: Option<String>,
    /// The OCI runtime that the engine is to use.
    pub runtime: Option<String>,
    /// Whether Docker keeps a container ready for the next job.
    pub spares: bool,
    /// Whether virtual machines are offered.
    pub vm: VmChoice,
}

impl Default for Sandbox {
    fn default() -> Self {
        let (backend, vm) = Default::default();
        Self { backend, engine: None, runtime: None, spares: true, vm }
    }
}

/// Ready images that stand in for the built-in recipes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Runtimes {
    /// For `pitchin code python`.
    pub python: Option<String>,
    /// For `pitchin code node`.
    pub node: Option<String>,
}

/// What web tasks may do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Web {
    /// Whether they run at all.
    pub enabled: bool,
    /// What they may reach beyond the public internet.
    pub allow: Vec<Exception>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: keys::name_from_host(&sysinfo::System::host_name().unwrap_or_default()),
            capacity: Capacity::default(),
            images: Images { cache: sandbox::image::Bounds::default().cache },
            cache: Cache { size: Bytes::gib(50), total: None },
            jobs: Jobs::default(),
            history_jobs: 10_000,
            mounts: BTreeMap::new(),
            writable_mounts: BTreeSet::new(),
            lend: Rules::default(),
            daily_credits: Credits::whole(300),
            allow_hosts: Vec::new(),
            network: Network {
                listen: None,
                announce: Vec::new(),
                mdns: true,
                upnp: false,
                relay: false,
            },
            sandbox: Sandbox::default(),
            runtimes: Runtimes::default(),
            http_listen: None,
            stay_awake: true,
            web: Web::default(),
        }
    }
}

impl Settings {
    /// The defaults, with all that `home`'s file states.
    pub fn load(home: &Home) -> Result<Self, SettingsError> {
        file::load(home)
    }

    fn put_mount(&mut self, name: &str, folder: Option<&str>) -> Result<(), KeyError> {
        let refuse = |why: &dyn ToString| KeyError::Mount(printable(name), why.to_string());
        check_folder_name(name).map_err(|why| refuse(&why))?;
        let folder = folder.map(PathBuf::from).filter(|folder| folder.is_absolute());
        self.mounts
            .insert(name.into(), folder.ok_or_else(|| refuse(&"write a folder's whole path"))?);
        let fits = self.mounts.len() <= MAX_MOUNTS;
        fits.then_some(())
            .ok_or_else(|| refuse(&format!("a computer offers at most {MAX_MOUNTS} mounts")))
    }
}

/// What is wrong with one key or value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// No setting has this name, but one is close.
    #[error("there is no setting {0:?}; did you mean {1}?")]
    Misspelt(String, &'static str),
    /// No setting has this name.
    #[error("there is no setting {0:?}")]
    Unknown(String),
    /// The setting does not take this value.
    #[error("{0}: {1}")]
    Value(&'static str, BadValue),
    /// The mount of this name cannot be so.
    #[error("mounts.{0}: {1}")]
    Mount(String, String),
}

impl Advice for KeyError {
    fn hint(&self) -> Option<Hint> {
        matches!(self, Self::Unknown(_)).then(|| hint![Action::ListSettings, " shows them all"])
    }
}

/// Why settings cannot be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// What was typed is wrong.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The file is wrong.
    #[error("{path}, line {line}: {}", problem.text, path = path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// From 1.
        line: usize,
        /// The cause and the remedy.
        problem: Notice,
    },
    /// The system refused.
    #[error("cannot use {path}: {source}", path = path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The refusal.
        source: io::Error,
    },
}

impl From<SettingsError> for api::Error {
    fn from(error: SettingsError) -> Self {
        let hint = match &error {
            SettingsError::Key(error) => error.hint(),
            SettingsError::File { problem, .. } => problem.hint.clone(),
            SettingsError::Io { .. } => None,
        };
        ErrorKind::Settings.because(error).with_hint(hint)
    }
}

impl From<KeyError> for api::Error {
    fn from(error: KeyError) -> Self {
        ErrorKind::Settings.caused_by(error)
    }
}
