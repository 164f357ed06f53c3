//! The folders that MCP may read and write. These calls block.
//!
//! [`Allowed::check`] resolves a path and judges it. The result is opened only through
//! [`os::direct`], now or when a job gets to it, so it cannot come to mean another place.
//! The list is a file in the home that is read for each call, so a change holds at once.

mod listing;
mod mine;
mod place;
#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use api::ErrorKind;
use os::{direct, durable};
use protocol::hint;
use protocol::hint::{Action, Advice, Hint};
use protocol::workspace::merge::names::may_mean_git;
use serde::{Deserialize, Serialize};
use store::home::Home;

pub use self::listing::{Found, Listing, pattern};
pub use self::place::Place;

/// The most folders on the list.
pub const MAX_FOLDERS: usize = 100;
const MAX_PATH_BYTES: usize = 4096;

/// The list, as it was when it was read.
#[derive(Debug, Clone)]
pub struct Allowed {
    home: Home,
    /// Each is absolute, and goes through no link.
    folders: Vec<PathBuf>,
    /// See [`Self::mine`].
    mine: Vec<PathBuf>,
    /// The git folders of the work trees that hold a marked place. They count as marked.
    histories: Vec<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    folders: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    mine: Vec<PathBuf>,
}

/// Why a path may not be used, or the list cannot be changed.
#[derive(Debug, thiserror::Error)]
pub enum AllowError {
    /// It is relative, climbs, or is too long.
    #[error("{0:?} cannot be used")]
    Unclear(PathBuf),
    /// It leads to no allowed folder. This says nothing of what is there.
    #[error("{0:?} is not in an allowed folder, or is a link that leaves one")]
    Outside(PathBuf),
    /// It leads into the node's home.
    #[error("{0:?} is in pitchin's home, which holds its keys and is never allowed")]
    InHome(PathBuf),
    /// Files that are merged into it could reach the node's home.
    #[error("{0:?} holds pitchin's home, so results cannot go there")]
    HoldsHome(PathBuf),
    /// Git runs the programs that the files there name.
    #[error("{0:?} is or leads into .git, where an assistant may not write")]
    InGit(PathBuf),
    /// It cannot go on the list.
    #[error("cannot allow {0:?}: {1}")]
    Rejection(PathBuf, String),
    /// It is not on the list.
    #[error("{0:?} is not on the list")]
    Unlisted(PathBuf),
    /// It cannot be marked as holding data that stays on own computers.
    #[error("{0:?} would hold data that stays on own computers, and too many places do already")]
    TooManyMarks(PathBuf),
    /// The list's own file cannot be used. Nothing is allowed meanwhile.
    #[error("cannot use the list of allowed folders, {0:?}: {1}")]
    List(PathBuf, io::Error),
}

impl Advice for AllowError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Unclear(..) => hint!["give an absolute path of up to 4096 bytes, with no `..`"],
            Self::Outside(..) => hint![
                Action::ListAllowed,
                " lists the allowed folders, and ",
                Action::Allow,
                " adds one"
            ],
            Self::HoldsHome(..) => hint!["name a folder inside it"],
            Self::InGit(..) => hint!["name a place outside .git"],
            Self::Unlisted(..) => hint![Action::ListAllowed, " shows the folders that are"],
            Self::TooManyMarks(..) => {
                hint!["save it in a folder that ", Action::ListAllowed, " shows as mine"]
            }
            Self::List(..) => hint!["fix that, or delete the file"],
            _ => return None,
        })
    }
}

impl From<AllowError> for api::Error {
    fn from(error: AllowError) -> Self {
        use AllowError::*;
        let kind = match error {
            Unclear(_) | Rejection(..) => ErrorKind::Usage,
            Outside(_) | InHome(_) | HoldsHome(_) | InGit(_) | TooManyMarks(_) => {
                ErrorKind::NotAllowed
            }
            Unlisted(_) => ErrorKind::NotFound,
            List(..) => ErrorKind::Node,
        };
        kind.caused_by(error)
    }
}

impl Allowed {
    /// Reads the list.
    pub fn load(home: &Home) -> Result<Self, AllowError> {
        let stored = match fs::read(home.allowed()) {
            Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(Stored::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let Stored { folders, mine } =
            stored.map_err(|cause| AllowError::List(home.allowed(), cause))?;
        let histories = mine::git_folders_around(&mine);
        Ok(Self { home: home.clone(), folders, mine, histories })
    }

    /// The folders, in order of name.
    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// Puts `folder` on the list, and returns where it really is. It keeps its mark, if it has one.
    pub fn add(home: &Home, folder: &Path) -> Result<PathBuf, AllowError> {
        Self::insert(home, folder, false)
    }

    /// As [`Self::add`], and marks it as one whose data stays on own computers.
    pub fn add_mine(home: &Home, folder: &Path) -> Result<PathBuf, AllowError> {
        Self::insert(home, folder, true)
    }

    fn insert(home: &Home, folder: &Path, is_mine: bool) -> Result<PathBuf, AllowError> {
        let unfit = |why: &dyn ToString| AllowError::Rejection(folder.into(), why.to_string());
        let real = folder.canonicalize().map_err(|cause| unfit(&cause))?;
        if real.starts_with(home.path()) {
            return Err(AllowError::InHome(folder.into()));
        } else if !real.is_dir() {
            return Err(unfit(&"it is not a folder; name the folder that holds it"));
        } else if real.to_str().is_none() {
            return Err(unfit(&"its path is not UTF-8, so no assistant could name it"));
        }
        Self::edit(home, |list| {
            match list.folders.binary_search(&real) {
                Ok(_) => {}
                Err(_) if list.folders.len() >= MAX_FOLDERS => {
                    let why = format!("{MAX_FOLDERS} folders are allowed already; remove one");
                    return Err(unfit(&why));
                }
                Err(at) => list.folders.insert(at, real.clone()),
            }
            if is_mine {
                list.mark(&real);
            }
            Ok(real)
        })
    }

    /// Takes `folder` off the list along with its mark, and returns it as it was listed. It need not
    /// exist any more.
    pub fn remove(home: &Home, folder: &Path) -> Result<PathBuf, AllowError> {
        let spelt = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        Self::edit(home, |Stored { folders, mine }| {
            let is_listed = |path: &PathBuf| folders.contains(path) || mine.contains(path);
            let found = [spelt.clone(), direct::resolve(&spelt)].into_iter().find(is_listed);
            let found = found.ok_or(AllowError::Unlisted(spelt))?;
            folders.retain(|listed| *listed != found);
            mine.retain(|listed| *listed != found);
            Ok(found)
        })
    }

    /// Where `path` leads, if that is in an allowed folder. It need not exist.
    pub fn check(&self, path: &Path) -> Result<Place, AllowError> {
        let climbs = path.components().any(|name| name == Component::ParentDir);
        if climbs || !path.is_absolute() || path.as_os_str().len() > MAX_PATH_BYTES {
            let start = path.to_string_lossy().chars().take(300).collect::<String>();
            return Err(AllowError::Unclear(start.into()));
        }
        let real = direct::resolve(path);
        if !self.folders.iter().any(|folder| real.starts_with(folder)) {
            Err(AllowError::Outside(path.into()))
        } else if real.starts_with(self.home.path()) {
            Err(AllowError::InHome(path.into()))
        } else {
            Ok(Place { path: real, home: self.home.path().into() })
        }
    }

    /// As [`Self::check`], for a place that is to be written.
    pub fn check_for_writing(&self, path: &Path) -> Result<Place, AllowError> {
        let place = self.check(path)?;
        // `.git` may itself be a link, so the path counts both as given and as resolved.
        if path.iter().chain(place.path()).any(|name| may_mean_git(name.as_encoded_bytes())) {
            return Err(AllowError::InGit(path.into()));
        }
        Ok(place)
    }

    /// As [`Self::check_for_writing`], for a folder into which a job may put any path.
    pub fn check_for_results(&self, path: &Path) -> Result<Place, AllowError> {
        match self.check_for_writing(path)? {
            place if place.home.starts_with(&place.path) => Err(AllowError::HoldsHome(path.into())),
            place => Ok(place),
        }
    }

    fn edit<T>(
        home: &Home,
        change: impl FnOnce(&mut Stored) -> Result<T, AllowError>,
    ) -> Result<T, AllowError> {
        let failed = |cause| AllowError::List(home.allowed(), cause);
        let lock_file = File::create(home.allowed().with_extension("lock")).map_err(failed)?;
        lock_file.lock().map_err(failed)?;
        let Self { folders, mine, .. } = Self::load(home)?;
        let mut list = Stored { folders, mine };
        list.folders.sort();
        let changed = change(&mut list)?;
        let json = serde_json::to_vec_pretty(&list).map_err(io::Error::from);
        json.and_then(|json| durable::write(&home.allowed(), &json)).map_err(failed)?;
        Ok(changed)
    }
}
