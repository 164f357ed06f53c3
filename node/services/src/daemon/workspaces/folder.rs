//! A workspace on its worker's disk: the only place there that holds anything of it.
//!
//! | In its folder, which has its sandbox's name | Holds |
//! |---|---|
//! | `record` | Its settings, its image and its last use |
//! | `sandbox/` | The sandbox's own folder |
//! | `running` | Nothing. It is there from each start until the files are synced after the stop |
//! | `account` | The only account whose other computers may reach it. Without one, that is this computer's current account |
//!
//! The record is written last and deleted first, and a folder without one is deleted when the node
//! starts. So a crash leaves a whole workspace or none. A temporary workspace never gets a record.
//! These calls block, unless they are async.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use os::{blocking, durable};
use protocol::codec::cbor;
use protocol::ids::{AccountId, JobId, Sha256};
use protocol::job::JobSpec;
use protocol::units::Bytes;
use protocol::workspace::host::Record;
use sandbox::Sandbox;
use sandbox::image::Root;
use serde::{Deserialize, Serialize};
use store::home::Home;

use crate::daemon::folders::WorkFolder;

#[derive(Debug, Clone)]
pub struct WorkspaceFolder {
    path: PathBuf,
    name: String,
}

/// Names a [`Root`] across restarts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum RootId {
    Host,
    Image(Sha256),
}

/// A workspace, as the node finds it when it starts.
pub(super) struct Found {
    pub id: JobId,
    pub record: Record,
    pub root: RootId,
    pub lease: Option<Root>,
    pub was_running: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    id: JobId,
    spec: JobSpec,
    root: RootId,
    /// Since the Unix epoch.
    last_used: Duration,
    disk: Bytes,
}

impl RootId {
    pub fn of(root: &Root) -> Self {
        match root {
            Root::Host => Self::Host,
            Root::Image(image) => Self::Image(image.id()),
        }
    }

    /// `None` if the image is no longer in the store.
    pub fn lease(self, sandbox: &Sandbox) -> Option<Root> {
        match self {
            Self::Host => Some(Root::Host),
            Self::Image(id) => sandbox.images().get(id).map(Root::Image),
        }
    }
}

impl WorkspaceFolder {
    /// Makes the empty folder for the sandbox called `name`. From then on, no crash can leave
    /// anything of that sandbox behind unnoticed.
    pub fn create(home: &Home, name: String) -> io::Result<Self> {
        os::create_private_folder(&home.workspaces())?;
        let path = home.workspaces().join(&name);
        fs::create_dir(&path)?;
        path.ancestors().skip(1).take(2).try_for_each(durable::sync_folder)?;
        Ok(Self { path, name })
    }

    pub(super) fn all(home: &Home) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(home.workspaces()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let folder = |entry: fs::DirEntry| Self {
            path: entry.path(),
            name: entry.file_name().to_string_lossy().into(),
        };
        entries.map(|entry| entry.map(folder)).collect()
    }

    /// Takes over the folders of the debugged jobs that a crash cut off, since only its folder tells
    /// where a sandbox keeps the rest. It must come before the attempts' folders are swept.
    pub fn take_interrupted(home: &Home) -> io::Result<()> {
        for folder in Self::all(home)? {
            let attempt = WorkFolder(home.work().join(&folder.name));
            if !folder.sandbox().exists() && !attempt.result().exists() {
                fs::rename(&attempt.0, folder.sandbox()).ok();
            }
        }
        Ok(())
    }

    /// Its sandbox's name, which never changes.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn sandbox(&self) -> PathBuf {
        self.path.join("sandbox")
    }

    /// Where the caller of [`Self::take`] puts what the attempt is to keep.
    pub fn replacement(&self) -> WorkFolder {
        WorkFolder(self.path.join("replacement"))
    }

    /// Makes an attempt's folder the sandbox's, and gives the attempt the replacement.
    pub fn take(&self, attempt: &WorkFolder) -> io::Result<()> {
        let replacement = self.replacement();
        fs::create_dir_all(replacement.work())?;
        fs::rename(&attempt.0, self.sandbox())?;
        fs::rename(&replacement.0, &attempt.0)
            .inspect_err(|_| drop(fs::rename(self.sandbox(), &attempt.0)))?;
        attempt.0.parent().map_or(Ok(()), durable::sync_folder)?;
        durable::sync_folder(&self.path)
    }

    pub(super) fn save(&self, id: JobId, record: Record, root: RootId) -> io::Result<()> {
        let Record { spec, unused_for, disk } = record;
        let last_used = since_epoch().saturating_sub(unused_for);
        durable::write(&self.record(), &cbor::encode(&Stored { id, spec, root, last_used, disk }))
    }

    /// `None` if it has no record.
    pub(super) fn read(&self, sandbox: &Sandbox) -> io::Result<Option<Found>> {
        Ok(self.stored()?.map(|Stored { id, spec, root, last_used, disk }| Found {
            id,
            record: Record { spec, unused_for: since_epoch().saturating_sub(last_used), disk },
            root,
            lease: root.lease(sandbox),
            was_running: self.running().exists(),
        }))
    }

    fn stored(&self) -> io::Result<Option<Stored>> {
        match fs::read(self.record()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => cbor::decode(&read?).map(Some).map_err(io::Error::other),
        }
    }

    /// The bytes of the account that it is tied to. A tie that cannot be read matches no account.
    pub(super) fn tie(&self) -> Option<Vec<u8>> {
        match fs::read(self.account()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.unwrap_or_default()),
        }
    }

    /// Comes before this computer may leave `account`. The workspace stays with that account, unless
    /// the computer `is_alone` in it. One that is tied to an earlier account stays tied to that.
    pub(super) fn prepare_to_leave(&self, account: AccountId, is_alone: bool) -> io::Result<()> {
        let changed = match self.tie() {
            None if !is_alone => durable::write(&self.account(), &account.0),
            Some(tie) if is_alone && tie == account.0 => {
                fs::remove_file(self.account()).and_then(|()| durable::sync_folder(&self.path))
            }
            _ => Ok(()),
        };
        // It may have been removed meanwhile.
        if self.path.exists() { changed } else { Ok(()) }
    }

    pub(super) fn mark_running(&self) -> io::Result<()> {
        fs::File::create(self.running())?;
        durable::sync_folder(&self.path)
    }

    pub(super) fn mark_stopped(&self) -> io::Result<()> {
        fs::remove_file(self.running())?;
        durable::sync_folder(&self.path)
    }

    /// Returns once no crash could bring the workspace back.
    pub(super) fn remove_record(&self) -> io::Result<()> {
        match fs::remove_file(self.record()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ if self.path.exists() => durable::sync_folder(&self.path),
            _ => Ok(()),
        }
    }

    /// The folder goes last, since it is all that leads to an engine's container.
    pub(super) async fn delete(&self, sandbox: &Sandbox) -> io::Result<()> {
        sandbox.discard(&self.name, &self.sandbox()).await?;
        let path = self.path.clone();
        blocking::run(move || sandbox::remove_folder(&path)).await
    }

    fn record(&self) -> PathBuf {
        self.path.join("record")
    }

    fn account(&self) -> PathBuf {
        self.path.join("account")
    }

    fn running(&self) -> PathBuf {
        self.path.join("running")
    }
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use protocol::image::ImageRef;

    use super::*;

    #[test]
    fn only_a_folder_with_no_record_counts_as_left_over() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(scratch.path()).unwrap();
        assert!(WorkspaceFolder::all(&home).unwrap().is_empty());
        let folder = WorkspaceFolder::create(&home, "one".into()).unwrap();
        assert!(WorkspaceFolder::create(&home, "one".into()).is_err());
        assert!(folder.stored().unwrap().is_none());

        let spec = JobSpec::new(ImageRef::Host, Vec::new());
        folder.save(JobId([1; 6]), Record::new(spec.clone(), Bytes(7)), RootId::Host).unwrap();
        let found = WorkspaceFolder::all(&home).unwrap().remove(0);
        assert_eq!((found.name(), found.stored().unwrap().unwrap().spec), ("one", spec));

        fs::write(folder.record(), "damaged").unwrap();
        assert!(folder.stored().is_err());
        folder.remove_record().unwrap();
        assert!(folder.stored().unwrap().is_none());
    }

    #[test]
    fn a_workspace_follows_its_computer_only_out_of_an_account_that_it_had_alone() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(scratch.path()).unwrap();
        let folder = WorkspaceFolder::create(&home, "one".into()).unwrap();
        let tie_after = |account: u8, is_alone| {
            folder.prepare_to_leave(AccountId([account; 32]), is_alone).unwrap();
            folder.tie().map(|tie| tie[0])
        };
        assert_eq!(tie_after(1, true), None);
        assert_eq!(tie_after(2, false), Some(2));
        assert_eq!([tie_after(3, false), tie_after(3, true)], [Some(2); 2]);
        assert_eq!(tie_after(2, true), None);
    }

    #[test]
    fn an_attempt_trades_its_folder_for_the_replacement() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(scratch.path()).unwrap();
        let attempt = WorkFolder(home.work().join("one"));
        fs::create_dir_all(attempt.work().join("input")).unwrap();
        let folder = WorkspaceFolder::create(&home, "one".into()).unwrap();
        fs::create_dir_all(folder.replacement().work().join("out")).unwrap();
        folder.take(&attempt).unwrap();
        assert!(folder.sandbox().join("work/input").exists());
        assert!(attempt.work().join("out").exists() && !attempt.work().join("input").exists());
    }
}
