//! Large inputs that were arriving when this node died, kept for the job's next attempt.
//!
//! A marker file is present only while no command has run in the folder, so a marked folder holds
//! nothing but inputs. The next transfer verifies each byte of them. These calls block.

use std::time::Duration;
use std::{fs, io};

use os::durable;
use protocol::codec;
use protocol::units::Bytes;
use protocol::worker::Key;
use store::home::Home;

use super::eraser::Eraser;
use crate::daemon::folders::WorkFolder;

/// Smaller inputs are quicker to send again than the marker is to sync.
pub const WORTH_KEEPING: Bytes = Bytes(8 << 20);

/// From the node's start until [`expire`].
pub const KEPT_FOR: Duration = Duration::from_secs(600);

const MARK: &str = "arriving";
const ASIDE: &str = "arrived-";

/// Takes over what an earlier attempt had received, and marks the folder of this one.
pub fn begin(home: &Home, eraser: &Eraser, key: Key) -> io::Result<()> {
    let (earlier, folder) = (aside(home, key), WorkFolder::of(home, key));
    eraser.unless_pending(&earlier, || fs::rename(earlier.work(), folder.work()).ok());
    eraser.erase(&earlier);
    fs::write(folder.0.join(MARK), codec::encode(&key))
}

/// Removes the marker, and syncs its removal to disk.
pub fn end(folder: &WorkFolder) -> io::Result<()> {
    fs::remove_file(folder.0.join(MARK))?;
    durable::sync_folder(&folder.0)
}

/// Puts `folder` where [`begin`] finds it, if it is marked, and says whether it did.
pub fn set_aside(home: &Home, folder: &WorkFolder) -> bool {
    let key = fs::read(folder.0.join(MARK)).ok().and_then(|bytes| codec::decode(&bytes).ok());
    key.is_some_and(|key| fs::rename(&folder.0, aside(home, key).0).is_ok())
}

/// Erases the inputs that no attempt has taken over.
pub fn expire(home: &Home, eraser: &Eraser) {
    let entries = fs::read_dir(home.work()).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(ASIDE)) {
        eraser.erase(&WorkFolder(entry.path()));
    }
}

fn aside(home: &Home, key: Key) -> WorkFolder {
    WorkFolder(home.work().join(format!("{ASIDE}{}-{:.24}", key.attempt.job, key.submitter)))
}

#[cfg(test)]
mod tests {
    use protocol::ids::{AttemptId, ComputerId, JobId};

    use super::super::results;
    use super::*;

    #[test]
    fn only_a_folder_in_which_nothing_has_run_is_kept_and_not_for_ever() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(scratch.path()).unwrap();
        let eraser = Eraser::default();
        for (job, ran) in [(1, false), (2, true)] {
            let attempt = AttemptId { job: JobId([job; 6]), number: 1 };
            let key = Key { submitter: ComputerId([1; 32]), attempt };
            let folder = WorkFolder::of(&home, key);
            fs::create_dir_all(folder.work()).unwrap();
            begin(&home, &eraser, key).unwrap();
            if ran {
                end(&folder).unwrap();
            }
        }
        let left = || fs::read_dir(home.work()).unwrap().count();
        results::sweep(&home, &eraser, set_aside).unwrap();
        assert_eq!(left(), 1);
        expire(&home, &eraser);
        assert_eq!(left(), 0);
    }
}
