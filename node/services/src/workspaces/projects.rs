//! What the home holds about the workspaces of project folders.
//!
//! | Path                  | Holds                                                |
//! |-----------------------|------------------------------------------------------|
//! | `projects/index.json` | A [`Record`] for each workspace                      |
//! | `projects/<id>/`      | The last state that it and its project had in common |

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use api::{Error, ErrorKind};
use os::{blocking, durable};
use parking_lot::Mutex;
use protocol::hint;
use protocol::ids::{Blake3, ComputerId, JobId};
use serde::{Deserialize, Serialize};
use store::home::Home;

const FOLDER: &str = "projects";
const INDEX: &str = "index.json";

/// Where one project's workspace is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub id: JobId,
    /// As in [`protocol::workspace::Kind::Project`].
    pub key: Blake3,
    pub computer: ComputerId,
    /// The hash of the workspace's settings, if those are known for certain.
    pub settings: Option<Blake3>,
}

/// The lock on the index. Of the records with one key, the first is the one that was used last.
#[derive(Clone, Default)]
pub(crate) struct Projects(Arc<Mutex<()>>);

impl Projects {
    pub(super) async fn all(&self, home: &Home) -> Result<Vec<Record>, Error> {
        self.with_index(home, |_, records| Ok(records.clone())).await
    }

    pub(super) async fn ids_on(
        &self,
        home: &Home,
        computer: ComputerId,
    ) -> Result<Vec<JobId>, Error> {
        let records = self.all(home).await?;
        Ok(records.iter().filter(|it| it.computer == computer).map(|it| it.id).collect())
    }

    /// Records a workspace as the one that its project used last.
    pub(super) async fn remember(&self, home: &Home, record: Record) -> Result<(), Error> {
        self.with_index(home, move |folder, records| {
            if records.iter().find(|it| it.key == record.key) != Some(&record) {
                os::create_private_folder(&folder.join(record.id.to_string()))?;
                records.retain(|it| it.id != record.id);
                records.insert(0, record);
            }
            Ok(())
        })
        .await
    }

    /// Deletes all that is kept about these workspaces.
    pub(super) async fn forget(&self, home: &Home, ids: Vec<JobId>) -> Result<(), Error> {
        self.with_index(home, move |folder, records| {
            records.retain(|record| !ids.contains(&record.id));
            for id in ids {
                match fs::remove_dir_all(folder.join(id.to_string())) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            Ok(())
        })
        .await
    }

    /// Runs `edit` on the records, and saves them if it has changed them.
    async fn with_index<T: Send + 'static>(
        &self,
        home: &Home,
        edit: impl FnOnce(&Path, &mut Vec<Record>) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (lock, folder) = (Arc::clone(&self.0), home.path().join(FOLDER));
        blocking::run(move || {
            let (_guard, index) = (lock.lock(), folder.join(INDEX));
            let before = load(&index)?;
            let mut records = before.clone();
            let result = edit(&folder, &mut records).map_err(cannot_use)?;
            if records != before {
                let json = serde_json::to_vec(&records).map_err(Error::mismatch)?;
                durable::write(&index, &json).map_err(cannot_use)?;
            }
            Ok(result)
        })
        .await
    }
}

/// The folder for what the merges with the workspace `id` need to remember.
pub(super) fn state_folder(home: &Home, id: JobId) -> PathBuf {
    home.path().join(FOLDER).join(id.to_string())
}

fn load(index: &Path) -> Result<Vec<Record>, Error> {
    let json = match fs::read(index) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.map_err(cannot_use)?,
    };
    serde_json::from_slice(&json).map_err(|error| {
        ErrorKind::Node
            .because(format_args!("{index:?} is damaged: {error}"))
            .with_hint(hint!["delete it; the workspaces and their files are not affected"])
    })
}

pub(super) fn cannot_use(error: io::Error) -> Error {
    let kind = ErrorKind::Node.unless_disk_full(&error);
    kind.because(format_args!("cannot keep a workspace's state in pitchin's home: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_last_used_comes_first_and_a_forgotten_one_leaves_nothing() {
        let scratch = tempfile::tempdir().unwrap();
        let (home, projects) = (Home::open(scratch.path()).unwrap(), Projects::default());
        let [desk, server] = [1, 2].map(|number| Record {
            id: JobId([number; 6]),
            key: Blake3([0; 32]),
            computer: ComputerId([number; 32]),
            settings: None,
        });
        for record in [desk, server, desk] {
            projects.remember(&home, record).await.unwrap();
        }
        assert_eq!(projects.all(&home).await.unwrap(), [desk, server]);

        fs::write(state_folder(&home, desk.id).join("base"), "").unwrap();
        projects.forget(&home, vec![desk.id]).await.unwrap();
        assert_eq!(projects.all(&home).await.unwrap(), [server]);
        assert!(!state_folder(&home, desk.id).exists());
    }
}
