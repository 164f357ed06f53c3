//! Tries the folder in which jobs get theirs.

use std::path::Path;
use std::{fs, io};

use os::blocking;
use protocol::text::without_home;
use protocol::units::Cpus;

use super::Health;

impl Health {
    /// Makes a folder and a file where jobs get theirs. Gives the problem, if that fails.
    pub(crate) async fn try_work_folder(&self) -> Option<String> {
        let folder = self.runs_jobs().then(|| self.home.work())?;
        let home = self.home.path().to_string_lossy().into_owned();
        blocking::run(move || {
            let trial = fs::create_dir_all(&folder).and_then(|()| tempfile::tempdir_in(&folder));
            let written = trial.and_then(|trial| fs::write(trial.path().join("trial"), "trial"));
            // Other computers show this too, also to their assistants.
            written.err().map(|error| without_home(&work_folder_problem(&folder, &error), &home))
        })
        .await
    }

    pub(crate) fn runs_jobs(&self) -> bool {
        self.settings.read().capacity.cpus != Some(Cpus::ZERO)
    }
}

/// Why no job can run here, given that making a folder in `folder` failed with `error`.
pub fn work_folder_problem(folder: &Path, error: &io::Error) -> String {
    format!(
        "cannot make a job's folder in {folder:?}: {error}; check that folder's permissions and \
         attributes, and the disk that holds it"
    )
}
