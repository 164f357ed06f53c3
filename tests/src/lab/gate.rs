//! Jobs that run until a test lets them end, so that no test has to guess at a time.

use std::fs;
use std::path::PathBuf;

use super::{Node, eventually_some};

/// A line of shell that waits for [`Node::open_gate`].
pub const GATE: &str = "touch /work/at-gate; until [ -e /work/go ]; do sleep 0.1; done";

impl Node {
    /// The folder of the attempt at `job` that this worker holds, if it holds one.
    pub fn attempt_folder(&self, job: &str) -> Option<PathBuf> {
        let folders = fs::read_dir(self.path(self.home().join("work"))).ok()?.flatten();
        folders
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(job))
            .map(|e| e.path())
            .next()
    }

    /// Waits until `job` has reached its [`GATE`] on this worker, and returns its `/work`.
    pub fn wait_at_gate(&self, job: &str) -> PathBuf {
        let work = || self.attempt_folder(job).map(|folder| folder.join("work"));
        eventually_some("the job reaches its gate", || {
            work().filter(|w| w.join("at-gate").exists())
        })
    }

    /// Lets `job` past its [`GATE`] on this worker, once it is there.
    pub fn open_gate(&self, job: &str) {
        fs::write(self.wait_at_gate(job).join("go"), "").expect("the job's folder is writable");
    }

    /// How many attempts this worker has ever taken.
    pub fn attempts_taken(&self) -> usize {
        self.log().matches("took an attempt").count()
    }

    /// The id of each job of which this worker has taken an attempt.
    pub fn jobs_taken(&self) -> Vec<String> {
        let log = self.log();
        let attempts = log.split("took an attempt attempt=").skip(1);
        attempts.filter_map(|rest| Some(rest.split_once('-')?.0.into())).collect()
    }
}
