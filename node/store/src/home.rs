//! The folder that holds all of one node's state.
//!
//! A node deletes what it does not recognise in its subfolders, so a folder becomes a home only if
//! it holds nothing of anyone else's. These calls block.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use api::ErrorKind;
use etcetera::BaseStrategy;
use os::durable;
use protocol::hint;
use protocol::hint::{Advice, Hint, Param};

/// The layout that this release writes. The node migrates an earlier one as it starts.
pub const FORMAT: u32 = 2;
const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "pitchin home ";
const DRAFT_PREFIX: &str = ".pitchin-format-";
const CONFIG_FILE: &str = "config.toml";

/// A folder that is known to be a node's, of no later format, and private to this user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home {
    path: PathBuf,
}

/// Why a folder cannot serve as a home.
#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    /// The platform names no folder for this user.
    #[error("this user has no home folder")]
    Unknown,
    /// It is somebody's folder of other things.
    #[error("{path:?} is not a pitchin home, and already holds {entry:?}")]
    Occupied {
        /// The folder.
        path: PathBuf,
        /// One of the things in it.
        entry: OsString,
    },
    /// Its files would end up with two owners.
    #[error("{0:?} belongs to another user")]
    NotOwned(PathBuf),
    /// A later release has used it.
    #[error(
        "{path:?} is a home of format {found}, and pitchin {release} reads only up to format \
         {FORMAT}",
        release = env!("CARGO_PKG_VERSION")
    )]
    Newer {
        /// The folder.
        path: PathBuf,
        /// Its format.
        found: u32,
    },
    /// The system refused.
    #[error("cannot use {path:?} as pitchin's home: {source}")]
    Io {
        /// The folder.
        path: PathBuf,
        /// The refusal.
        source: io::Error,
    },
}

impl Advice for HomeError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Unknown => {
                hint!["name a folder for pitchin with ", Param::Home, " or PITCHIN_HOME"]
            }
            Self::Occupied { .. } => {
                hint!["give ", Param::Home, " or PITCHIN_HOME a new or empty folder"]
            }
            Self::NotOwned(..) => hint!["run pitchin as that user, or name another ", Param::Home],
            Self::Newer { .. } => hint!["upgrade pitchin, or name another ", Param::Home],
            Self::Io { .. } => hint!["fix that, or name another ", Param::Home],
        })
    }
}

impl From<HomeError> for api::Error {
    fn from(error: HomeError) -> Self {
        ErrorKind::Node.caused_by(error)
    }
}

impl AsRef<Path> for Home {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

impl Home {
    /// Where the home is: as `stated`, else `PITCHIN_HOME`, else the platform's usual place.
    pub fn locate(stated: Option<&Path>) -> Result<PathBuf, HomeError> {
        let named = || std::env::var_os("PITCHIN_HOME").filter(|path| !path.is_empty());
        let usual = || {
            let folders = etcetera::base_strategy::choose_native_strategy().ok()?;
            // On Windows the data folder roams between computers, and a node's keys must not.
            let base = if cfg!(windows) { folders.cache_dir() } else { folders.data_dir() };
            Some(base.join("pitchin"))
        };
        let path = stated.map(PathBuf::from).or_else(|| named().map(PathBuf::from));
        path.or_else(usual).ok_or(HomeError::Unknown)
    }

    /// Opens the home at `path`, making it if need be. Any number of processes may race to.
    pub fn open(path: &Path) -> Result<Self, HomeError> {
        let failed = |source| HomeError::Io { path: path.into(), source };
        os::create_private_folder(path).map_err(failed)?;
        let home = Self { path: fs::canonicalize(path).map_err(failed)? };
        if !os::is_mine(&home.path).map_err(failed)? {
            return Err(HomeError::NotOwned(home.path));
        }
        if home.format()?.is_none() {
            home.adopt()?;
        }
        os::make_private(&home.path).map_err(failed)?;
        for folder in [
            home.keyring(),
            home.communities(),
            home.jobs(),
            home.work(),
            home.sandbox(),
            home.spool(),
        ] {
            os::create_private_folder(&folder).map_err(failed)?;
        }
        Ok(home)
    }

    /// The folder itself: absolute, and through no link.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder of keys and signed facts.
    pub fn keyring(&self) -> PathBuf {
        self.path.join("keyring")
    }

    /// The folders that `--cache` keeps.
    pub fn caches(&self) -> PathBuf {
        self.path.join("caches")
    }

    /// The accounting records of its communities, and its receipts.
    pub fn communities(&self) -> PathBuf {
        self.path.join("communities")
    }

    /// The database's folder, which the database makes.
    pub fn store(&self) -> PathBuf {
        self.path.join("store")
    }

    /// Holds a folder for each job that was submitted here.
    pub fn jobs(&self) -> PathBuf {
        self.path.join("jobs")
    }

    /// Holds a folder for each attempt that runs here.
    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    /// Holds a folder for each workspace on this computer. It is made when needed.
    pub fn workspaces(&self) -> PathBuf {
        self.path.join("workspaces")
    }

    /// The sandbox's own folder.
    pub fn sandbox(&self) -> PathBuf {
        self.path.join("sandbox")
    }

    /// Where a caller leaves a file for the node to take.
    pub fn spool(&self) -> PathBuf {
        self.path.join("spool")
    }

    /// The file store's folder, which the store makes.
    pub fn files(&self) -> PathBuf {
        self.path.join("files")
    }

    /// Holds the inputs that `--keep` left here. It is made when there are some.
    pub fn kept(&self) -> PathBuf {
        self.path.join("kept")
    }

    /// Holds the result cache's copies of outputs. It is made when there are some.
    pub fn results(&self) -> PathBuf {
        self.path.join("results")
    }

    /// Holds what is remembered of files that were sent from here. It is made when needed.
    pub fn memo(&self) -> PathBuf {
        self.path.join("memo")
    }

    /// Holds a folder for each job that was handed to another computer. It is made when needed.
    pub fn handed(&self) -> PathBuf {
        self.path.join("handed")
    }

    /// Holds a folder for each job that another computer handed here. It is made when needed.
    pub fn held(&self) -> PathBuf {
        self.path.join("held")
    }

    /// The list of allowed folders, which need not exist.
    pub fn allowed(&self) -> PathBuf {
        self.path.join("allowed.json")
    }

    /// The folder of the person's task files, which need not exist.
    pub fn tasks(&self) -> PathBuf {
        self.path.join("tasks")
    }

    /// The port and the token of HTTP on loopback, once that has been used.
    pub fn web(&self) -> PathBuf {
        self.path.join("web.json")
    }

    /// The settings, which need not exist.
    pub fn config(&self) -> PathBuf {
        self.path.join(CONFIG_FILE)
    }

    /// The node's log.
    pub fn log(&self) -> PathBuf {
        self.path.join("node.log")
    }

    /// The format that the folder is marked with. It is an error if we cannot read such a home.
    pub fn format(&self) -> Result<Option<u32>, HomeError> {
        let bytes = match fs::read(self.path.join(FORMAT_FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|source| self.failed(source))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|number| number.parse().ok()) {
            Some(found) if found > FORMAT => {
                Err(HomeError::Newer { path: self.path.clone(), found })
            }
            Some(found) => Ok(Some(found)),
            None => Err(HomeError::Occupied { path: self.path.clone(), entry: FORMAT_FILE.into() }),
        }
    }

    fn adopt(&self) -> Result<(), HomeError> {
        let entries = fs::read_dir(&self.path).map_err(|source| self.failed(source))?;
        let foreign = entries.flatten().map(|entry| entry.file_name()).find(|name| !harmless(name));
        match foreign {
            // A racing process makes the mark before anything else.
            Some(_) if self.format()?.is_some() => Ok(()),
            Some(entry) => Err(HomeError::Occupied { path: self.path.clone(), entry }),
            None => self.mark().map_err(|source| self.failed(source)),
        }
    }

    /// Marks the folder as a home of the current [`FORMAT`], atomically.
    pub fn mark(&self) -> io::Result<()> {
        let unique = u64::from_le_bytes(os::random::bytes());
        let draft = self.path.join(format!("{DRAFT_PREFIX}{unique:x}"));
        durable::write(&draft, format!("{FORMAT_PREFIX}{FORMAT}\n").as_bytes())?;
        fs::rename(draft, self.path.join(FORMAT_FILE))?;
        durable::sync_folder(&self.path)
    }

    fn failed(&self, source: io::Error) -> HomeError {
        HomeError::Io { path: self.path.clone(), source }
    }
}

/// What a folder that is meant as a new home may hold: settings and tasks written ahead, a file
/// that the shell made for our output, and the litter of file systems and file managers.
fn harmless(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    [CONFIG_FILE, "tasks", "lost+found", ".DS_Store", "desktop.ini"].contains(&&*name)
        || name.starts_with(DRAFT_PREFIX)
        || name.ends_with(".log")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(unix)]
    fn a_new_home_is_marked_and_private() {
        use std::os::unix::fs::PermissionsExt;

        let scratch = tempfile::tempdir().unwrap();
        fs::set_permissions(&scratch, fs::Permissions::from_mode(0o755)).unwrap();
        fs::write(scratch.path().join("config.toml"), "").unwrap();
        let home = Home::open(scratch.path()).unwrap();
        assert_eq!(fs::read_to_string(home.path().join("format")).unwrap(), "pitchin home 2\n");
        assert_eq!(fs::metadata(home.path()).unwrap().permissions().mode() & 0o777, 0o700);
        assert_eq!(Home::open(&scratch.path().join("work/..")).unwrap(), home);
    }

    #[test]
    fn a_folder_of_other_things_is_left_alone() {
        let scratch = tempfile::tempdir().unwrap();
        fs::create_dir(scratch.path().join("work")).unwrap();
        let refusal = Home::open(scratch.path()).unwrap_err().to_string();
        assert!(refusal.contains(r#"already holds "work""#), "{refusal}");
        assert_eq!(fs::read_dir(&scratch).unwrap().count(), 1);
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let scratch = tempfile::tempdir().unwrap();
        fs::write(scratch.path().join("format"), "pitchin home 3\n").unwrap();
        let refusal = Home::open(scratch.path()).unwrap_err();
        assert!(refusal.to_string().contains("format 3"), "{refusal}");
        assert!(format!("{:?}", refusal.hint()).contains("upgrade"), "{refusal}");
    }

    #[test]
    fn racing_openers_all_succeed() {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().join("a/b");
        std::thread::scope(|scope| {
            for _ in 0..10 {
                scope.spawn(|| Home::open(&path).unwrap());
            }
        });
    }
}
