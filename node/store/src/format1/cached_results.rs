//! Moves cached outputs from their jobs' folders into the content store. These calls block.
//!
//! Format 1 kept them in `jobs/ID/cache/out`, and `jobs/ID/cache/manifest` marked them as whole.

use std::path::{Path, PathBuf};
use std::{fs, io};

use protocol::ids::Blake3;

use crate::home::Home;

/// Each result moves in one rename, after its metadata is written, so this is safe to repeat.
pub fn move_cached_results(home: &Home) -> io::Result<()> {
    for job in fs::read_dir(home.jobs())? {
        let job = job?;
        let cache = job.path().join("cache");
        if !cache.is_dir() {
            continue;
        }
        match last_index(&job.path()).filter(|_| cache.join("manifest").exists()) {
            Some(index) => {
                let object = home.results().join(Blake3::of(&fs::read(index)?).to_string());
                let (id, size) = (job.file_name(), os::disk::size_of_tree(&cache.join("out")).0);
                let metadata = format!(r#"{{"job":"{}","size":{size}}}"#, id.display());
                fs::create_dir_all(home.results())?;
                fs::write(object.with_extension("json"), metadata)?;
                if object.exists() {
                    fs::remove_dir_all(cache)?;
                } else {
                    fs::rename(cache, object)?;
                }
            }
            None => fs::remove_dir_all(cache)?,
        }
    }
    Ok(())
}

/// The index of the outputs that were delivered last, which are the cached ones.
fn last_index(job: &Path) -> Option<PathBuf> {
    let indexes = fs::read_dir(job).ok()?.flatten().filter_map(|attempt| {
        let number: u32 = attempt.file_name().to_str()?.strip_prefix("attempt-")?.parse().ok()?;
        Some((number, attempt.path().join("outputs.index"))).filter(|(_, index)| index.exists())
    });
    indexes.max().map(|(_, index)| index)
}
