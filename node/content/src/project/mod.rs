//! A project: the folder that a workspace mirrors, and its `pitchin.toml`. These calls block.
//!
//! The file may come from a stranger's repository. What it asks for beyond a closed sandbox is kept
//! apart, as [`Privileges`], and [`Project::config`] leaves that out until the person trusts the file.

mod config;
mod named;
mod parse;
mod port;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod trust;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use api::{Error, ErrorKind};
use protocol::hint;
use protocol::ids::Blake3;
use protocol::units::Bytes;
use store::home::Home;

pub use self::config::{Config, Privileges};
pub use self::port::{PortMapping, PortMappingError};
use crate::allowed::Allowed;

/// The name of a project's settings file.
pub const FILE_NAME: &str = "pitchin.toml";
const MAX_FILE_BYTES: u64 = 64 << 10;

/// The project around a folder, with its settings as they were when it was found.
#[derive(Debug, Clone)]
pub struct Project {
    /// Absolute, and through no link.
    root: PathBuf,
    /// Where the search started, relative to `root`.
    subfolder: PathBuf,
    config: Config,
    /// The hash of the bytes that `config` was parsed from, if there is a file.
    file_hash: Option<Blake3>,
}

impl Project {
    /// The nearest folder at or above `start` that has a `pitchin.toml` of this user's, else the
    /// git work tree, else `start` itself.
    pub fn find(start: &Path, home: &Home) -> Result<Self, Error> {
        Self::find_with(start, home, |path| os::is_mine(path).unwrap_or(false))
    }

    fn find_with(start: &Path, home: &Home, is_mine: fn(&Path) -> bool) -> Result<Self, Error> {
        let start = fs::canonicalize(start).map_err(|cause| {
            ErrorKind::Input.because(format!("cannot use the folder {start:?}: {cause}"))
        })?;
        let has = |folder: &Path, name: &str| folder.join(name).symlink_metadata().is_ok();
        // Anyone can put a file in a folder such as /tmp, or a link to a file of this user's.
        let with_own_file = start.ancestors().find(|folder| {
            let file = folder.join(FILE_NAME);
            has(folder, FILE_NAME) && is_mine(&file) && (!file.is_symlink() || is_mine(folder))
        });
        let work_tree = || start.ancestors().find(|folder| has(folder, ".git"));
        let root = with_own_file.or_else(work_tree).unwrap_or(&start);
        let user_home = std::env::home_dir().and_then(|folder| fs::canonicalize(folder).ok());
        check_root(root, user_home.as_deref(), home.path())?;
        let file = has(root, FILE_NAME).then(|| root.join(FILE_NAME));
        let file = file.map(|path| load(&path, open(&path))).transpose()?;
        let (config, file_hash) = file.unzip();
        let mut config = config.unwrap_or_default();
        config.hash_setup_files(root);
        Ok(Self {
            root: root.into(),
            subfolder: start.components().skip(root.components().count()).collect(),
            config,
            file_hash,
        })
    }

    /// The project's folder: absolute, and through no link.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder that it was found from, relative to [`Self::root`].
    pub fn subfolder(&self) -> &Path {
        &self.subfolder
    }

    /// Where its `pitchin.toml` is, or would be.
    pub fn file(&self) -> PathBuf {
        self.root.join(FILE_NAME)
    }

    /// What its file asks for that needs trust, whether or not it has that.
    pub fn requested(&self) -> &Privileges {
        &self.config.privileges
    }

    /// The settings that take effect. They have no privileges unless the file is trusted.
    pub fn config(&self, home: &Home) -> Config {
        let mut config = self.config.clone();
        if self.needs_trust(home) {
            config.privileges = Privileges::default();
        }
        config
    }
}

/// The settings of the allowed folder `root`, for an assistant. They never have privileges, even if
/// the person trusts the file; those that it asks for are returned beside them.
pub fn config_for_assistant(allowed: &Allowed, root: &Path) -> Result<(Config, Privileges), Error> {
    let path = root.join(FILE_NAME);
    let mut config = match allowed.check(&path)?.open_file() {
        Err(none) if none.kind() == io::ErrorKind::NotFound => Config::default(),
        opened => load(&path, opened)?.0,
    };
    let withheld = std::mem::take(&mut config.privileges);
    Ok((config, withheld))
}

/// The `exclude` globs in the bytes of a `pitchin.toml`. One with a mistake has none.
pub(crate) fn excludes_in(file: &[u8]) -> Vec<String> {
    parse::parse(file).map(|config| config.exclude).unwrap_or_default()
}

/// Refuses a folder that holds far more than a project, such as the person's keys.
fn check_root(root: &Path, user_home: Option<&Path>, node_home: &Path) -> Result<(), Error> {
    let problem = if root.parent().is_none() {
        "it is the root of the file system"
    } else if user_home == Some(root) {
        "it is your home folder"
    } else if user_home.is_some_and(|home| home.starts_with(root)) {
        "it holds your home folder"
    } else if node_home.starts_with(root) || root.starts_with(node_home) {
        "it overlaps pitchin's home, which holds its keys"
    } else {
        return Ok(());
    };
    Err(ErrorKind::Usage.because(format!("{root:?} cannot be a project: {problem}")).with_hint(
        hint![
            "change to the project's own folder; an empty pitchin.toml marks a folder as a project"
        ],
    ))
}

fn load(path: &Path, opened: io::Result<File>) -> Result<(Config, Blake3), Error> {
    let bytes = opened
        .and_then(read)
        .map_err(|cause| ErrorKind::Settings.because(format!("cannot read {path:?}: {cause}")))?;
    let config = parse::parse(&bytes).map_err(|parse::Mistake { line, problem }| {
        ErrorKind::Settings.with(problem.about(format_args!("{path:?}, line {line}")))
    })?;
    Ok((config, Blake3::of(&bytes)))
}

fn open(path: &Path) -> io::Result<File> {
    // Opening a named pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path)
}

fn read(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {}", Bytes(MAX_FILE_BYTES))));
    }
    Ok(bytes)
}
