//! A small value in a folder of its own, whose changes are seen only once they are on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use os::{blocking, durable};
use parking_lot::Mutex;
use protocol::ids::JobId;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

const FILE: &str = "record.json";

pub struct Record<T>(Arc<Shared<T>>);

struct Shared<T> {
    folder: PathBuf,
    value: watch::Sender<T>,
    /// Held while it is written. It says whether the folder has been deleted for good.
    writing: Mutex<bool>,
}

impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Record<T> {
    /// One that is not on disk until its first change.
    pub fn new(parent: &Path, id: JobId, value: T) -> Self {
        let folder = parent.join(id.to_string());
        Self(Arc::new(Shared { folder, value: watch::Sender::new(value), writing: false.into() }))
    }

    /// Those in `parent`. A folder that has none was cut off, and is deleted. Blocks.
    pub fn all(parent: &Path) -> io::Result<Vec<(JobId, Self)>> {
        let entries = match fs::read_dir(parent) {
            Err(none) if none.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut all = Vec::new();
        for entry in entries {
            let entry = entry?;
            let Ok(id) = entry.file_name().to_string_lossy().parse() else { continue };
            let read = fs::read(entry.path().join(FILE));
            match read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
                Ok(value) => all.push((id, Self::new(parent, id, value))),
                Err(none) if none.kind() == io::ErrorKind::NotFound => {
                    fs::remove_dir_all(entry.path()).ok();
                }
                Err(_) => tracing::error!(%id, "a hand-over cannot be read, and stays as it is"),
            }
        }
        Ok(all)
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    /// Not to be kept across a wait.
    pub fn read(&self) -> watch::Ref<'_, T> {
        self.0.value.borrow()
    }

    pub fn changes(&self) -> watch::Receiver<T> {
        self.0.value.subscribe()
    }

    /// It goes on to its end even if the caller stops waiting.
    pub async fn change(&self, change: impl FnOnce(&mut T) + Send + 'static) -> io::Result<()> {
        let shared = Arc::clone(&self.0);
        blocking::run(move || {
            let is_deleted = shared.writing.lock();
            let mut value = shared.value.borrow().clone();
            change(&mut value);
            if !*is_deleted {
                let path = shared.folder.join(FILE);
                if !path.exists() {
                    fs::create_dir_all(&shared.folder)?;
                    shared.folder.ancestors().skip(1).take(2).try_for_each(durable::sync_folder)?;
                }
                durable::write(&path, &serde_json::to_vec(&value)?)?;
            }
            shared.value.send_replace(value);
            Ok(())
        })
        .await
    }

    /// Deletes these files and folders beside it.
    pub async fn clear(&self, paths: impl IntoIterator<Item = PathBuf> + Send + 'static) {
        let remove = |path: PathBuf| fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        blocking::run(move || paths.into_iter().for_each(|path| drop(remove(path)))).await;
    }

    /// Deletes its whole folder.
    pub async fn delete(&self) {
        let shared = Arc::clone(&self.0);
        blocking::run(move || {
            *shared.writing.lock() = true;
            // The record goes first, so that a crash cannot leave it with a part of its files.
            fs::remove_file(shared.folder.join(FILE)).ok();
            fs::remove_dir_all(&shared.folder).ok();
        })
        .await;
    }
}
