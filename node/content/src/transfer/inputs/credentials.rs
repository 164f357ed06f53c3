//! Finds credentials among a job's inputs.

use std::path::Path;
use std::rc::Rc;

use protocol::files::Kind;
use protocol::job::privacy::{Secret, holds_credentials};

use crate::transfer::source::{Source, path_of};
use crate::transfer::{Error, manifest};

/// The first file in `manifest` that holds credentials, judged by its name in the job, its name on
/// this computer and its contents. Blocks.
pub fn find_credentials(manifest: &Path) -> Result<Option<Secret>, Error> {
    let mut source = Source::default();
    for item in manifest::read(manifest)? {
        let item = Rc::new(item?);
        if item.entry.kind == Kind::Folder {
            continue;
        }
        let in_job = item.entry.path.to_text();
        let on_disk = path_of(&item).map_or(in_job.clone(), |path| path.to_string_lossy().into());
        let read = |length| {
            let mut start = vec![0; length];
            source.read(&item, 0, &mut start).map(|()| start)
        };
        if holds_credentials(&[&in_job, &on_disk], item.entry.size(), read)? {
            return Ok(Some(Secret::File(in_job)));
        }
    }
    Ok(None)
}
