//! The systems on which nothing is watched.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use cap_std::fs::Dir;
use protocol::files::TreePath;

use super::Changes;

/// There is never one.
pub enum Watch {}

impl Watch {
    pub fn new(_root: &Dir, _max_folders: usize, _max_files: usize) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn root(&self) -> &Path {
        match *self {}
    }

    pub fn add(&self, _folder: &Dir, _path: &TreePath) {
        match *self {}
    }

    pub fn add_file(&self, _folder: &Dir, _name: &OsStr, _path: &TreePath) {
        match *self {}
    }

    pub fn is_exhausted(&self) -> bool {
        match *self {}
    }

    pub fn drain(&self, _root: &Dir) -> Option<Changes> {
        match *self {}
    }
}
