//! The files of `--setup-file` in a job that is retried.

use std::path::Path;

use api::jobs::{Access, Input};
use api::{Error, ErrorKind};
use os::blocking;
use protocol::files::SETUP_FOLDER;
use protocol::image::SetupFiles;
use store::Sources;

/// `files` with the hashes that their `sources` have now, since one may be what was fixed.
pub(crate) async fn rehash(mut files: SetupFiles, sources: &Sources) -> Result<SetupFiles, Error> {
    for (path, hash) in &mut files {
        let place = Path::new(SETUP_FOLDER).join(path);
        let is_it = |it: &&Input| it.access == Access::Anywhere && it.destination == place;
        if let Some(input) = sources.files.iter().find(is_it).cloned() {
            *hash = blocking::run(move || input.hash()).await.map_err(|error| {
                ErrorKind::Input
                    .because(format_args!("cannot read the set-up file {path:?}: {error}"))
            })?;
        }
    }
    Ok(files)
}
