//! Keeps a persistent sandbox on the back end of its first run. Each back end stores the files in
//! its own way, so another would start without them.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use protocol::job::Backend;

use super::Sandbox;
use crate::step::{Step, blocking};

/// The empty file in the sandbox's folder that stands for each back end.
const MARKS: [(Backend, &str); 2] =
    [(Backend::Builtin, "in-builtin"), (Backend::Engine, "in-engine")];

impl Sandbox {
    /// Deletes what the stopped persistent sandbox `name` keeps outside its `folder`. The caller
    /// then removes the folder.
    pub async fn discard(&self, name: &str, folder: &Path) -> io::Result<()> {
        if backend_of(folder).await? != Some(Backend::Engine) {
            return Ok(());
        }
        let mut abilities = self.abilities();
        abilities.wait_for(|it| !it.is_trying(Backend::Engine)).await.ok();
        let engine = self.0.engine.get().ok_or_else(|| {
            io::Error::other("Docker or Podman holds its files, and is not running")
        })?;
        engine.discard(name).await.map_err(|error| io::Error::other(error.to_string()))
    }
}

/// The back end that has run the sandbox in `folder`, if any has.
pub(super) async fn backend_of(folder: &Path) -> io::Result<Option<Backend>> {
    let folder = folder.to_owned();
    blocking(move || {
        for (backend, mark) in MARKS {
            if fs::exists(folder.join(mark)).step("read the sandbox's folder")? {
                return Ok(Some(backend));
            }
        }
        Ok(None)
    })
    .await
}

/// Records that `backend` runs the sandbox in `folder`.
pub(super) async fn assign(folder: &Path, backend: Backend) -> io::Result<()> {
    let mark = MARKS.into_iter().find(|(it, _)| *it == backend).map(|(_, mark)| folder.join(mark));
    let mark = mark.ok_or(io::ErrorKind::Unsupported)?;
    blocking(move || File::create(mark)?.sync_all()).await.step("write to the sandbox's folder")
}
