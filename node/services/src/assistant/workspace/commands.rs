//! The latest commands that assistants ran in workspaces.
//!
//! They are not jobs: nothing places or retries them, and they end when this node does. So they are
//! kept apart from the history, each in `commands/<id>/` with its logs. `record.json` is written
//! there before it starts, and `result.json` when it has ended. Neither is ever replaced.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use api::record::{JobError, JobRecord};
use api::{Error, ErrorKind, Update, Updates};
use os::{blocking, durable};
use parking_lot::Mutex;
use protocol::batch::Scope;
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::{Blake3, JobId};
use protocol::job::{ErrorCode, Status};
use serde::{Deserialize, Serialize};
use store::home::Home;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::daemon::logs::Logs;
use crate::history::describe::cannot_read;
use crate::jobs::cannot_record;

const FOLDER: &str = "commands";
const RECORD: &str = "record.json";
const RESULT: &str = "result.json";
const MAX_KEPT: usize = 100;
const MAX_UNFINISHED: usize = 32;

#[derive(Clone)]
pub(crate) struct Commands {
    folder: PathBuf,
    unfinished: Arc<Mutex<BTreeMap<JobId, Command>>>,
    /// Held while a command is added.
    admission: Arc<tokio::sync::Mutex<()>>,
}

/// A handle to one command.
#[derive(Clone)]
pub(crate) struct Command {
    pub id: JobId,
    pub(super) logs: Logs,
    pub(super) cancelled: CancellationToken,
    stored: watch::Sender<Stored>,
}

/// Tells a repeated call from a new one.
#[derive(Debug, Clone, Copy)]
pub(super) struct Identity {
    pub id: JobId,
    request: Blake3,
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    request: Blake3,
    workspace: JobId,
    /// Without the excerpts of its logs.
    record: JobRecord,
}

impl Identity {
    /// The id follows from the idempotency key, so that a call which is sent again after a restart
    /// of the node finds its command, and never runs it twice.
    pub fn of(key: &str, request: Blake3) -> Result<Self, Error> {
        Scope::of_key(key).map_err(|error| ErrorKind::Usage.because(error))?;
        let Blake3([a, b, c, d, e, f, ..]) = Blake3::of(key.as_bytes());
        Ok(Self { id: JobId([a, b, c, d, e, f]), request })
    }
}

impl Commands {
    pub fn new(home: &Home) -> Self {
        let folder = home.path().join(FOLDER);
        Self { folder, unfinished: Arc::default(), admission: Arc::default() }
    }

    /// The command whose whole id is `name`, if there is one.
    pub async fn named(&self, name: &str) -> Result<Option<Command>, Error> {
        match name.trim().parse() {
            Ok(id) => self.get(id).await,
            Err(_) => Ok(None),
        }
    }

    pub(super) fn running_in(&self, workspace: JobId) -> Vec<Command> {
        let unfinished = self.unfinished.lock();
        unfinished
            .values()
            .filter(|it| it.stored.borrow().workspace == workspace)
            .cloned()
            .collect()
    }

    /// The command that the same call has started before, if any.
    pub(super) async fn earlier(&self, identity: Identity) -> Result<Option<Command>, Error> {
        // One that is being added is on disk before it counts as unfinished.
        let _admission = self.admission.lock().await;
        self.same_call(identity).await
    }

    async fn same_call(&self, identity: Identity) -> Result<Option<Command>, Error> {
        match self.get(identity.id).await? {
            Some(other) if other.stored.borrow().request != identity.request => {
                Err(ErrorKind::Conflict
                    .because(format_args!(
                        "that key already started {}, a different call",
                        other.id
                    ))
                    .with_hint(hint!["use a new key"]))
            }
            found => Ok(found),
        }
    }

    /// Records a new command and passes it to `start`, unless the same call has done so meanwhile.
    pub(super) async fn add(
        &self,
        identity: Identity,
        workspace: JobId,
        shown: Vec<String>,
        start: impl FnOnce(Command),
    ) -> Result<Command, Error> {
        let _admission = self.admission.lock().await;
        if let Some(earlier) = self.same_call(identity).await? {
            return Ok(earlier);
        }
        let unfinished: Vec<_> = self.unfinished.lock().keys().map(JobId::to_string).collect();
        if unfinished.len() >= MAX_UNFINISHED {
            let ids = unfinished.join(", ");
            return Err(ErrorKind::Conflict
                .because(format_args!("{MAX_UNFINISHED} commands are unfinished already: {ids}"))
                .with_hint(hint!["wait for one, or stop one with ", Action::Cancel]));
        }
        let Identity { id, request } = identity;
        let record = JobRecord { attempts: 1, ..JobRecord::new(id, Status::Preparing, shown) };
        let stored = Stored { request, workspace, record };
        let command = self.handle(stored.clone());
        let (all, own) = (self.folder.clone(), command.logs.0.clone());
        let saving = blocking::run(move || {
            os::create_private_folder(&own)?;
            save(&own.join(RECORD), &stored)?.sync_all()?;
            durable::sync_folder(&own)?;
            durable::sync_folder(&all)?;
            prune(&all, &own, &unfinished)
        });
        saving.await.map_err(cannot_record)?;
        self.unfinished.lock().insert(id, command.clone());
        start(command.clone());
        Ok(command)
    }

    /// Ends `command` with this `record`. That is shown once it would survive a kill of the node.
    /// After a power cut in the moment that follows, the result is unknown.
    pub(super) async fn finish(&self, command: &Command, record: JobRecord) {
        let stored = Stored { record, ..command.stored.borrow().clone() };
        let (folder, copy) = (command.logs.0.clone(), stored.clone());
        let file = folder.join(RESULT);
        let written = blocking::run(move || save(&file, &copy)).await;
        command.stored.send_replace(stored);
        self.unfinished.lock().remove(&command.id);
        let syncing = move || written?.sync_all().and_then(|()| durable::sync_folder(&folder));
        if let Err(error) = blocking::run(syncing).await {
            tracing::warn!(kind = %error.kind(), "a command's result could not be saved");
        }
    }

    async fn get(&self, id: JobId) -> Result<Option<Command>, Error> {
        let unfinished = self.unfinished.lock().get(&id).cloned();
        if unfinished.is_some() {
            return Ok(unfinished);
        }
        let folder = self.folder.join(id.to_string());
        let stored = blocking::run(move || load(&folder)).await.map_err(cannot_read)?;
        Ok(stored.map(|stored| self.handle(stored)))
    }

    fn handle(&self, stored: Stored) -> Command {
        let id = stored.record.job_id;
        let logs = Logs(self.folder.join(id.to_string()));
        Command {
            id,
            logs,
            cancelled: CancellationToken::new(),
            stored: watch::Sender::new(stored),
        }
    }
}

impl Command {
    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    pub(super) fn record(&self) -> JobRecord {
        self.stored.borrow().record.clone()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut JobRecord)) {
        self.stored.send_modify(|stored| change(&mut stored.record));
    }

    /// Sends its progress until it has ended.
    pub(super) async fn wait(&self, updates: &Updates) {
        let mut changes = self.stored.subscribe();
        loop {
            let (status, progress) = {
                let stored = changes.borrow_and_update();
                (stored.record.status, stored.record.progress.clone())
            };
            if let Some(progress) = progress {
                updates.try_send(Update::Progress(progress)).ok();
            }
            if status.is_final() || changes.changed().await.is_err() {
                return;
            }
        }
    }
}

/// The file has yet to be synced.
fn save(path: &Path, stored: &Stored) -> io::Result<fs::File> {
    let mut file = fs::File::create(path)?;
    file.write_all(&serde_json::to_vec(stored)?)?;
    Ok(file)
}

/// `None` if the file is missing, or a crash has cut it short.
fn read(path: &Path) -> io::Result<Option<Stored>> {
    let json = match fs::read(path) {
        Err(none) if none.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read?,
    };
    match serde_json::from_slice(&json) {
        Err(error) if error.is_eof() => Ok(None),
        parsed => Ok(Some(parsed?)),
    }
}

/// The record of a command that this node is not running. One without a whole record never started.
fn load(folder: &Path) -> io::Result<Option<Stored>> {
    if let Ok(Some(result)) = read(&folder.join(RESULT)) {
        return Ok(Some(result));
    }
    let Some(mut stored) = read(&folder.join(RECORD))? else { return Ok(None) };
    if !stored.record.status.is_final() {
        stored.record.status = Status::Failed;
        stored.record.error = Some(JobError {
            code: ErrorCode::WorkerLost,
            message: "the node stopped before the command had ended, so its result is unknown"
                .into(),
            hint: Some(hint!["check what it did before you run it again"]),
        });
    }
    Ok(Some(stored))
}

/// Deletes the commands in `all` that ended longest ago, down to [`MAX_KEPT`].
fn prune(all: &Path, newest: &Path, unfinished: &[String]) -> io::Result<()> {
    let entries = fs::read_dir(all)?.collect::<io::Result<Vec<_>>>()?;
    let excess = entries.len().saturating_sub(MAX_KEPT);
    let is_unfinished = |entry: &fs::DirEntry| {
        entry.path() == newest || unfinished.iter().any(|id| entry.file_name() == id.as_str())
    };
    let mut ended: Vec<_> = entries.into_iter().filter(|entry| !is_unfinished(entry)).collect();
    ended.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
    for entry in ended.iter().take(excess) {
        fs::remove_dir_all(entry.path()).ok();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_repeated_call_never_runs_twice_even_after_a_restart() {
        let scratch = tempfile::tempdir().unwrap();
        let home = Home::open(scratch.path()).unwrap();
        let call = |request| Identity::of("some-key", Blake3([request; 32])).unwrap();
        let (mut starts, mut statuses) = (0, Vec::new());
        let first = Commands::new(&home);
        for commands in [first.clone(), first, Commands::new(&home)] {
            let added = commands.add(call(1), JobId([0; 6]), Vec::new(), |_| starts += 1).await;
            statuses.push(added.unwrap().record().status);
            let conflict = commands.earlier(call(2)).await.err().map(|error| error.code);
            assert_eq!(conflict, Some(ErrorKind::Conflict));
        }
        assert_eq!(starts, 1);
        assert_eq!(statuses, [Status::Preparing, Status::Preparing, Status::Failed]);
    }

    #[test]
    fn pruning_spares_the_unfinished() {
        let all = tempfile::tempdir().unwrap();
        let folder = |number: usize| all.path().join(number.to_string());
        (0..MAX_KEPT + 5).for_each(|number| fs::create_dir(folder(number)).unwrap());
        prune(all.path(), &folder(0), &["1".into()]).unwrap();
        assert_eq!(fs::read_dir(&all).unwrap().count(), MAX_KEPT);
        assert!(folder(0).exists() && folder(1).exists());
    }
}
