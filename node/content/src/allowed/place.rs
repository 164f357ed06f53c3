//! Reads and writes at a path that has passed the check.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use os::{direct, random, tree};
use protocol::files::STAGING_PREFIX;
use protocol::ids::JobId;

/// A resolved path in an allowed folder, outside the node's home.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub(super) path: PathBuf,
    pub(super) home: PathBuf,
}

impl Place {
    /// The path. Open it only through [`direct`].
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a folder is there.
    pub fn is_folder(&self) -> bool {
        direct::open_folder(&self.path).is_ok()
    }

    /// Opens the regular file that is there.
    pub fn open_file(&self) -> io::Result<File> {
        let (folder, name) = self.split()?;
        let folder = direct::open_folder(folder)?;
        let irregular = || io::Error::other("it is not a regular file");
        // Merely to open a device can set it going.
        if !folder.symlink_metadata(name)?.is_file() {
            return Err(irregular());
        }
        let file = direct::open_file(&folder, name)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(irregular()) }
    }

    /// Puts a file there, whole or not at all, and returns once it is on disk.
    pub fn write(&self, mut content: impl Read, overwrite: bool) -> io::Result<()> {
        let (folder, name) = self.split()?;
        let folder = direct::create_folders(folder)?;
        let old = folder.symlink_metadata(name).ok();
        if !overwrite && old.is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let draft = format!("{STAGING_PREFIX}{}", JobId(random::bytes()));
        let mut options = cap_std::fs::OpenOptions::new();
        if old.is_some_and(|old| old.is_file()) {
            // It stays private until it takes over the rights of the file that it replaces.
            tree::create_with_mode(&mut options, 0o600);
        }
        let mut file = folder.open_with(&draft, options.write(true).create_new(true))?.into_std();
        let placed =
            io::copy(&mut content, &mut file).and_then(|_| file.sync_all()).and_then(|()| {
                match overwrite {
                    true => tree::replace(&folder, draft.as_ref(), &folder, name),
                    false => tree::move_new(&folder, draft.as_ref(), &folder, name),
                }
            });
        placed.inspect_err(|_| drop(folder.remove_file(&draft)))?;
        tree::sync_folder(&folder)
    }

    fn split(&self) -> io::Result<(&Path, &OsStr)> {
        self.path.parent().zip(self.path.file_name()).ok_or(io::ErrorKind::IsADirectory.into())
    }
}
