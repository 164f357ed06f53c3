//! Writes a running job's large outputs to the disk as they grow, so that little is left to sync
//! when it ends. The folder is the job's: no link is followed, and the walk is short.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use os::blocking;

use super::disk;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A file is synced each time that it has grown by this much. One that is only rewritten is not.
const GROWTH_BYTES: u64 = 32 << 20;
/// The most entries that one poll visits.
const MAX_VISITS: usize = 64;

/// How large each file was when it was last synced.
type Synced = BTreeMap<PathBuf, u64>;

/// Syncs the large files in `work/out` as they grow, until it is dropped.
pub async fn sync_growing_outputs(work: &Path) -> std::convert::Infallible {
    let (work, mut synced) = (disk::resolve(work), Synced::new());
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let work = work.clone();
        // Whatever fails here is done when the job has ended.
        synced = blocking::run(move || sync_grown(&work, &synced).unwrap_or_default()).await;
    }
}

fn sync_grown(work: &Path, before: &Synced) -> io::Result<Synced> {
    let out = disk::open_folder(work)?.open_dir_nofollow("out")?;
    let (mut folders, mut visits) = (Vec::<(Dir, PathBuf)>::from([(out, PathBuf::new())]), 0);
    let mut synced = Synced::new();
    while let Some((folder, path)) = folders.pop() {
        for entry in folder.entries()?.take(MAX_VISITS - visits) {
            visits += 1;
            let name = entry?.file_name();
            let Ok(found) = folder.symlink_metadata(&name) else { continue };
            let path = path.join(&name);
            if found.is_dir() {
                folders.extend(folder.open_dir_nofollow(&name).map(|inner| (inner, path)));
            } else if found.is_file() {
                let mut size = before.get(&path).copied().unwrap_or(0);
                if found.len().abs_diff(size) >= GROWTH_BYTES {
                    disk::sync_file(&folder, &name).ok();
                    size = found.len();
                }
                synced.insert(path, size);
            }
        }
    }
    Ok(synced)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs::{self, File};

    use super::*;

    #[test]
    fn only_growth_is_synced_and_no_link_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        let work = disk::resolve(folder.path());
        fs::create_dir_all(work.join("out/deep")).unwrap();
        let grow = |name, size| File::create(work.join(name)).unwrap().set_len(size).unwrap();
        grow("input", GROWTH_BYTES);
        std::os::unix::fs::symlink("..", work.join("out/link")).unwrap();
        let mut synced = Synced::new();
        for (size, expected) in
            [(1, 0), (GROWTH_BYTES, GROWTH_BYTES), (GROWTH_BYTES + 9, GROWTH_BYTES)]
        {
            grow("out/deep/film", size);
            synced = sync_grown(&work, &synced).unwrap();
            assert_eq!(synced, Synced::from([("deep/film".into(), expected)]));
        }
    }
}
