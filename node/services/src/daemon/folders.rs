//! Where a job's files are in the home, on each side. A folder is created when it is first needed.

use std::path::{Path, PathBuf};
use std::{fs, io};

use protocol::ids::{AttemptId, JobId};
use protocol::units::Bytes;
use protocol::worker::Key;
use store::home::Home;

/// A submitter's folder for one job.
#[derive(Debug, Clone)]
pub struct JobFolder(PathBuf);

impl JobFolder {
    /// The folder of the job `id`.
    pub fn of(home: &Home, id: JobId) -> Self {
        Self(home.jobs().join(id.to_string()))
    }

    /// The folder of the inputs that the jobs of the batch `id` share.
    pub fn shared(home: &Home, id: JobId) -> Self {
        Self(home.jobs().join(format!("shared-{id}")))
    }

    /// The file with the totals of the shared inputs, written once they are all listed.
    pub fn totals(&self) -> PathBuf {
        self.0.join("totals")
    }

    /// Holds the results that are not trusted yet, until the job ends.
    pub fn aside(&self) -> PathBuf {
        self.0.join("aside")
    }

    /// Holds, as `out`, what `attempt` had saved when its worker was shut down.
    pub fn interrupted(&self, attempt: AttemptId) -> PathBuf {
        self.0.join(format!("interrupted-{}", attempt.number))
    }

    /// Holds the job's last complete checkpoint.
    pub fn checkpoint(&self) -> PathBuf {
        self.0.join("checkpoint")
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The folder for files that are needed only until the job ends.
    pub fn inputs(&self) -> PathBuf {
        self.0.join("inputs")
    }

    /// Lists the inputs.
    pub fn manifest(&self) -> PathBuf {
        self.inputs().join("manifest")
    }

    /// The job's standard input, which a retry needs again.
    pub fn stdin(&self) -> PathBuf {
        self.0.join("stdin")
    }

    /// Holds one attempt's logs, and the index of its outputs.
    pub fn attempt(&self, attempt: AttemptId) -> PathBuf {
        self.0.join(format!("attempt-{}", attempt.number))
    }

    /// Marks the folder as holding standard output that no caller has received. Blocks briefly.
    pub fn mark_undelivered(&self) -> io::Result<()> {
        fs::File::create(self.undelivered()).map(drop)
    }

    /// Removes that mark, so that the history may delete the output. Blocks briefly.
    pub fn mark_delivered(&self) {
        fs::remove_file(self.undelivered()).ok();
    }

    /// Whether it holds standard output which no caller has received.
    pub fn is_undelivered(&self) -> bool {
        self.undelivered().exists()
    }

    fn undelivered(&self) -> PathBuf {
        self.0.join("undelivered")
    }

    /// The size of what stays after the job has ended, without its checkpoint. It blocks, briefly.
    pub fn kept_size(&self) -> Bytes {
        let attempts = self.without_checkpoint().filter(|path| *path != self.inputs());
        let files = attempts.flat_map(|folder| entries(&folder));
        let sizes = files.chain([self.stdin()]).flat_map(fs::metadata);
        sizes.map(|metadata| Bytes(metadata.len())).sum()
    }

    /// Deletes all but the checkpoint, which is the person's data. Blocks.
    pub fn remove_logs(&self) {
        for path in self.without_checkpoint() {
            fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)).ok();
        }
        fs::remove_dir(&self.0).ok();
    }

    /// Whether [`Self::remove_logs`] would delete anything. Blocks briefly.
    pub fn has_logs(&self) -> bool {
        self.0.exists()
            && (!self.checkpoint().exists() || self.without_checkpoint().next().is_some())
    }

    fn without_checkpoint(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.0).filter(move |path| *path != self.checkpoint())
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// A worker's folder for one attempt: the only place there that holds anything of the job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WorkFolder(pub PathBuf);

impl WorkFolder {
    pub fn of(home: &Home, key: Key) -> Self {
        Self(home.work().join(Self::name(key)))
    }

    pub fn name(key: Key) -> String {
        format!("{}-{:.24}", key.attempt, key.submitter)
    }

    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn stdin(&self) -> PathBuf {
        self.0.join("stdin")
    }

    /// Lists the outputs.
    pub fn manifest(&self) -> PathBuf {
        self.0.join("outputs")
    }

    /// The file with the attempt's key and outcome. A folder without it is deleted at the next
    /// start.
    pub fn result(&self) -> PathBuf {
        self.0.join("result")
    }
}

/// The size of the files under `folder`, as far as they can be read. Blocks.
pub(super) fn folder_size(folder: &Path) -> Bytes {
    let (mut size, mut folders) = (Bytes::ZERO, vec![folder.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(found) if found.is_dir() => folders.push(entry.path()),
                Ok(found) => size = size + Bytes(found.len()),
                Err(_) => {}
            }
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_neither_counts_as_logs_nor_goes_with_them() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = JobFolder(scratch.path().into());
        for file in ["attempt-1/stdout", "checkpoint/current", "checkpoint/1-a/step", "stdin"] {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "1-a").unwrap();
        }
        assert_eq!((folder.kept_size(), folder.has_logs()), (Bytes(6), true));
        folder.remove_logs();
        assert_eq!((folder.kept_size(), folder.has_logs()), (Bytes::ZERO, false));
        assert!(folder.checkpoint().join("1-a/step").exists());
    }
}
