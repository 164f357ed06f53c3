//! A worker's part in `--checkpoint`: restores the folder, and sends snapshots of it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use api::ErrorKind;
use content::transfer::{self, ByteCounter, Error};
use content::workspace::Opener;
use content::workspace::copy::checkpoint;
use futures::FutureExt;
use os::frames::Stream;
use os::{blocking, direct, frames, tree};
use protocol::files::TreePath;
use protocol::ids::Blake3;
use protocol::job::Ending;
use protocol::units::Bytes;
use protocol::wire::{Opening, Step};
use protocol::worker::Key;
use protocol::workspace::checkpoint::{Reply, Request, was_saved_at_stop};
use sandbox::AccessError;
use tokio::time::sleep;

use super::Working;
use super::attempt::Attempt;
use crate::daemon::folders::WorkFolder;
use crate::daemon::{RETRY, disk_reserve};

/// After a last checkpoint, a node that is stopping gives the submitter this long to go on to the
/// outputs.
const AWAIT_COLLECTION: Duration = Duration::from_secs(5);

impl Attempt {
    /// Makes the checkpoint folder, and fills it with what the submitter keeps. The inputs are in
    /// place.
    pub(super) async fn restore_checkpoint(&self, folder: &WorkFolder) -> Result<(), Ending> {
        let Some(path) = &self.spec.checkpoint else { return Ok(()) };
        // On another thread, this could write to the folder after a cancel has erased it.
        let made = locate(folder, path).and_then(|it| direct::create_folders(&it).map(|_| it));
        let into = made.map_err(|cause| {
            Ending::Input(format!("cannot make the checkpoint folder /work/{path}: {cause}"))
        })?;
        let counter = ByteCounter::default();
        loop {
            let news = || (Step::Inputs, counter.done(), counter.total());
            match self.with_news(self.fetch_checkpoint(&into, &counter), news).await {
                Ok(()) => return Ok(()),
                Err(Error::Link(_)) => sleep(RETRY).await,
                Err(Error::Destination(why)) => return Err(Ending::Fault(why)),
                Err(error) => {
                    return Err(Ending::Input(format!("cannot restore the checkpoint: {error}")));
                }
            }
        }
    }

    async fn fetch_checkpoint(&self, into: &Path, counter: &ByteCounter) -> Result<(), Error> {
        let (context, opening) = (&self.working.context, Opening::Checkpoint(self.key.attempt));
        let opened = context.transport.open_for(self.key.submitter, opening, net::bulk::WORTHWHILE);
        let stream = opened.await.map_err(Error::Link)?;
        checkpoint::restore(stream, into, disk_reserve(&context.deps.home), counter).await
    }

    /// The size of the checkpoint that the job saved when it was stopped, once that is on disk.
    pub(super) async fn keep_last_checkpoint(&self, report: &sandbox::Report) -> Option<Bytes> {
        let path = self.spec.checkpoint.clone()?;
        if !was_saved_at_stop(&report.ending, report.exit_after_stop)
            || self.held.erasing.is_cancelled()
        {
            return None;
        }
        let (folder, has_patterns) = (self.working.folder(self.key), !self.spec.get.is_empty());
        blocking::run(move || {
            // `--get` has moved what it matched, so the folder may no longer be complete.
            if has_patterns && folder.work().join("out").join(&path).symlink_metadata().is_ok() {
                return None;
            }
            let files = locate(&folder, &path).ok()?;
            let Reply::Sending(last) = checkpoint::describe(&files, None) else { return None };
            transfer::sync_received(&files, last.entries).ok()?;
            let mut above = files.ancestors().skip(1).take(Path::new(&path).components().count());
            above.try_for_each(os::durable::sync_folder).ok()?;
            Some(last.size)
        })
        .await
    }

    /// Copies that checkpoint into `to`, which is about to replace the attempt's folder. The
    /// outputs are there already.
    pub(super) async fn copy_last_checkpoint(&self, to: &WorkFolder) -> io::Result<()> {
        let Some(path) = &self.spec.checkpoint else { return Ok(()) };
        let (files, into) = (locate(&self.working.folder(self.key), path)?, locate(to, path)?);
        // It lies among the outputs.
        if into.exists() {
            return Ok(());
        }
        let scratch = tempfile::tempdir_in(&to.0)?;
        let reserve = disk_reserve(&self.working.context.deps.home);
        let copied = checkpoint::duplicate(&files, &into, scratch.path(), reserve).await;
        copied.map_err(|error| io::Error::other(error.to_string()))
    }
}

impl Working {
    /// Sends a snapshot of an attempt that runs, or the checkpoint that it saved when it stopped.
    pub async fn send_snapshot(&self, key: Key, mut stream: Stream) {
        let (held, has_last) = {
            let state = self.state.lock();
            let has_last = state.machine.result(key).map(|outcome| outcome.checkpoint.is_some());
            (state.held.get(&key).cloned(), has_last)
        };
        let Some(held) = held.filter(|_| self.context.transport.mesh.is_own(key.submitter)) else {
            return;
        };
        let request = held.erasing.run_until_cancelled(frames::receive::<Request>(&mut stream));
        let Some(Ok(Request::Snapshot((path, known)))) = request.await else { return };
        // Outside the attempt's folder it does not count against the job's disk limit. A restart
        // sweeps it, since it holds no result.
        let work = self.context.deps.home.work();
        let made = tempfile::Builder::new().prefix("checkpoint-").tempdir_in(&work);
        let scratch = match made {
            Ok(scratch) => scratch,
            Err(cause) => {
                let reply = Reply::Failed(format!("its worker cannot copy it: {cause}"));
                checkpoint::answer(stream, reply, &work).await;
                return;
            }
        };
        let sending = async {
            let reply = match has_last {
                Some(true) => {
                    let last = self.send_last(key, path, scratch.path(), stream);
                    return self.output_transfers.track_future(last).await;
                }
                Some(false) => Some(Reply::Nothing(())),
                // Once it is asked to stop, a process may die with a file half written.
                None => {
                    let copying = self.copy_out(key, &path, known, scratch.path());
                    let copied = held.stop.run_until_cancelled(copying).await;
                    copied.flatten().filter(|_| !held.stop.is_cancelled())
                }
            };
            if let Some(reply) = reply {
                checkpoint::answer(stream, reply, scratch.path()).await;
            }
        };
        held.erasing.run_until_cancelled(sending).await;
        blocking::run(move || drop(scratch)).await;
    }

    /// `None` if the sandbox has gone.
    async fn copy_out(
        &self,
        key: Key,
        path: &str,
        known: Option<Blake3>,
        scratch: &Path,
    ) -> Option<Reply> {
        let sandbox = self.context.deps.sandbox.clone();
        let open: Box<Opener> = Box::new(move || {
            let (sandbox, name) = (sandbox.clone(), WorkFolder::name(key));
            async move { sandbox.files(&name).await.map_err(cannot_enter) }.boxed()
        });
        let reserve = disk_reserve(&self.context.deps.home);
        let folder = format!("/work/{path}");
        match checkpoint::copy_out(&*open, &folder, known, scratch, reserve).await {
            Ok(reply) => Some(reply),
            Err(Error::Link(_)) => None,
            Err(error) => Some(Reply::Failed(error.to_string())),
        }
    }

    async fn send_last(&self, key: Key, path: String, scratch: &Path, stream: Stream) {
        let (folder, listed_in) = (self.folder(key), scratch.to_owned());
        let listing = blocking::run(move || match locate(&folder, &path) {
            Ok(files) => checkpoint::describe(&files, Some(&listed_in)),
            Err(cause) => Reply::Failed(cause.to_string()),
        });
        checkpoint::answer(stream, listing.await, scratch).await;
        sleep(AWAIT_COLLECTION).await;
    }
}

fn cannot_enter(error: AccessError) -> api::Error {
    match error {
        AccessError::Refused(why) => ErrorKind::NotAllowed.because(why),
        other => ErrorKind::Conflict.because(other),
    }
}

/// Where the job's `/work/path` is. Only the links above the job's own files are resolved.
fn locate(folder: &WorkFolder, path: &str) -> io::Result<PathBuf> {
    let path = TreePath::new(path).map_err(io::Error::other)?;
    let mut located = direct::resolve(&folder.0).join("work");
    located.extend(tree::native(path.as_bytes())?);
    Ok(located)
}
