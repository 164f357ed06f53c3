//! The folder that `save` gave a batch whose results had no room. These calls block.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{fs, io};

use os::durable;
use protocol::ids::JobId;
use serde::{Deserialize, Serialize};
use store::home::Home;

use crate::daemon::JobFolder;

/// What takes the place of a batch's `--out` and `--overwrite`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Redirect {
    /// The new folder.
    pub folder: OsString,
    /// Whether outputs may replace files there.
    pub overwrite: bool,
}

impl Redirect {
    pub(super) fn load(home: &Home, batch: JobId) -> io::Result<Option<Self>> {
        match fs::read(path(home, batch)) {
            Err(none) if none.kind() == io::ErrorKind::NotFound => Ok(None),
            read => Ok(Some(serde_json::from_slice(&read?)?)),
        }
    }

    pub(super) fn save(&self, home: &Home, batch: JobId) -> io::Result<()> {
        durable::write(&path(home, batch), &serde_json::to_vec(self)?)
    }
}

fn path(home: &Home, batch: JobId) -> PathBuf {
    JobFolder::of(home, batch).path().join("redirect.json")
}
