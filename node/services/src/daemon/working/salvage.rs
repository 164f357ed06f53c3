//! Large inputs that were arriving when this node died, kept for the job's next attempt.
//!
//! A folder is marked only while no command has run in it, so it holds nothing but inputs, and the
//! transfer checks each byte of them again. These calls block.

use std::time::Duration;
use std::{fs, io};

use os::durable;
use protocol::codec;
use protocol::units::Bytes;
use protocol::worker::Key;
use store::home::Home;

use super::results;
use crate::daemon::folders::WorkFolder;

/// Smaller inputs are sent again sooner than a mark is synced.
pub const WORTH_KEEPING: Bytes = Bytes(8 << 20);

/// From the node's start until [`expire`].
pub const KEPT_FOR: Duration = Duration::from_secs(600);

const MARK: &str = "arriving";
const ASIDE: &str = "arrived-";

/// Takes over what an earlier attempt had received, and marks the folder of this one.
pub fn begin(home: &Home, key: Key) -> io::Result<()> {
    let (earlier, folder) = (aside(home, key), WorkFolder::of(home, key));
    fs::rename(earlier.work(), folder.work()).ok();
    results::erase(&earlier);
    fs::write(folder.0.join(MARK), codec::encode(&key))
}

/// Returns once the mark would be gone after a power cut too.
pub fn end(folder: &WorkFolder) -> io::Result<()> {
    fs::remove_file(folder.0.join(MARK))?;
    durable::sync_folder(&folder.0)
}

/// Puts `folder` where [`begin`] finds it, if it is marked, and says whether it did.
pub fn set_aside(home: &Home, folder: &WorkFolder) -> bool {
    let key = fs::read(folder.0.join(MARK)).ok().and_then(|bytes| codec::decode(&bytes).ok());
    key.is_some_and(|key| fs::rename(&folder.0, aside(home, key).0).is_ok())
}

/// Erases what no attempt has come for.
pub fn expire(home: &Home) {
    let entries = fs::read_dir(home.work()).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(ASIDE)) {
        // Moved first, so that no attempt takes over files that are being deleted.
        let doomed = WorkFolder(home.work().join("expired"));
        if fs::rename(entry.path(), &doomed.0).is_ok() {
            results::erase(&doomed);
        }
    }
}

fn aside(home: &Home, key: Key) -> WorkFolder {
    WorkFolder(home.work().join(format!("{ASIDE}{}-{:.24}", key.attempt.job, key.submitter)))
}

#[cfg(test)]
mod tests {
    use protocol::ids::{AttemptId, ComputerId, JobId};

    use super::*;

    #[test]
    fn only_a_folder_in_which_nothing_has_run_is_kept_and_not_for_ever() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(scratch.path()).unwrap();
        for (job, ran) in [(1, false), (2, true)] {
            let attempt = AttemptId { job: JobId([job; 6]), number: 1 };
            let key = Key { submitter: ComputerId([1; 32]), attempt };
            let folder = WorkFolder::of(&home, key);
            fs::create_dir_all(folder.work()).unwrap();
            begin(&home, key).unwrap();
            if ran {
                end(&folder).unwrap();
            }
        }
        let left = || fs::read_dir(home.work()).unwrap().count();
        results::sweep(&home, set_aside).unwrap();
        assert_eq!(left(), 1);
        expire(&home);
        assert_eq!(left(), 0);
    }
}
