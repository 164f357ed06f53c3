//! The folders that MCP may read and write. These calls block.
//!
//! [`Allowed::check`] resolves a path and judges it. The result is opened only through
//! [`os::direct`], now or when a job gets to it, so it cannot come to mean another place.
//! The list is a file in the home that is read for each call, so a change holds at once.

mod listing;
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
}

#[derive(Serialize, Deserialize)]
struct Stored {
    folders: Vec<PathBuf>,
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
    /// It cannot go on the list.
    #[error("cannot allow {0:?}: {1}")]
    Rejection(PathBuf, String),
    /// It is not on the list.
    #[error("{0:?} is not on the list")]
    Unlisted(PathBuf),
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
            Self::Unlisted(..) => hint![Action::ListAllowed, " shows the folders that are"],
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
            Outside(_) | InHome(_) | HoldsHome(_) => ErrorKind::NotAllowed,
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
            Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(Stored { folders: vec![] }),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let Stored { folders } = stored.map_err(|cause| AllowError::List(home.allowed(), cause))?;
        Ok(Self { home: home.clone(), folders })
    }

    /// The folders, in order of name.
    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// Puts `folder` on the list, and returns where it really is.
    pub fn add(home: &Home, folder: &Path) -> Result<PathBuf, AllowError> {
        let unfit = |why: &dyn ToString| AllowError::Rejection(folder.into(), why.to_string());
        let real = folder.canonicalize().map_err(|cause| unfit(&cause))?;
        if real.starts_with(home.path()) {
            return Err(AllowError::InHome(folder.into()));
        } else if !real.is_dir() {
            return Err(unfit(&"it is not a folder; name the folder that holds it"));
        } else if real.to_str().is_none() {
            return Err(unfit(&"its path is not UTF-8, so no assistant could name it"));
        }
        Self::edit(home, |folders| match folders.binary_search(&real) {
            Ok(_) => Ok(real),
            Err(_) if folders.len() >= MAX_FOLDERS => {
                Err(unfit(&format!("{MAX_FOLDERS} folders are allowed already; remove one")))
            }
            Err(at) => {
                folders.insert(at, real.clone());
                Ok(real)
            }
        })
    }

    /// Takes `folder` off the list, and returns it as it was listed. It need not exist any more.
    pub fn remove(home: &Home, folder: &Path) -> Result<PathBuf, AllowError> {
        let spelt = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        Self::edit(home, |folders| {
            let at = |path: &Path| folders.iter().position(|listed| listed == path);
            let found = at(&spelt).or_else(|| at(&direct::resolve(&spelt)));
            found.map(|at| folders.remove(at)).ok_or(AllowError::Unlisted(spelt))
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

    /// As [`Self::check`], for a folder into which a job may put any path.
    pub fn check_for_results(&self, path: &Path) -> Result<Place, AllowError> {
        match self.check(path)? {
            place if place.home.starts_with(&place.path) => Err(AllowError::HoldsHome(path.into())),
            place => Ok(place),
        }
    }

    fn edit<T>(
        home: &Home,
        change: impl FnOnce(&mut Vec<PathBuf>) -> Result<T, AllowError>,
    ) -> Result<T, AllowError> {
        let failed = |cause| AllowError::List(home.allowed(), cause);
        let lock_file = File::create(home.allowed().with_extension("lock")).map_err(failed)?;
        lock_file.lock().map_err(failed)?;
        let Self { mut folders, .. } = Self::load(home)?;
        folders.sort();
        let changed = change(&mut folders)?;
        let json = serde_json::to_vec_pretty(&Stored { folders }).map_err(io::Error::from);
        json.and_then(|json| durable::write(&home.allowed(), &json)).map_err(failed)?;
        Ok(changed)
    }
}
