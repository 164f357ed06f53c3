//! The origin's side of [`Request::MergeAndExec`], which takes one round trip in all.
//!
//! The request and the merge's changes go out together, and a second stream waits at the worker for
//! the command's session. So the command may start before anything has been heard of it here.

use std::future::pending;
use std::io;
use std::path::Path;

use api::workspaces::{SyncProject, Synced};
use api::{Activity, Error, ErrorKind, Updates};
use content::transfer::ByteCounter;
use content::workspace::Opener;
use futures::FutureExt;
use os::frames::Stream;
use os::{frames, random};
use parking_lot::Mutex;
use protocol::codec::{MAX_BODY_BYTES, Message};
use protocol::files::wire::PULSE_KIND;
use protocol::ids::ComputerId;
use protocol::workspace::exec::Command;
use protocol::workspace::merge::wire as merge;
use protocol::workspace::wire::{Failure, Reply, Request, SessionId};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::client::{AWAIT_RELINK, RequestError};
use super::directory::Location;
use super::projects::state_folder;
use super::streams::{check_size, pipe};
use super::{Exclusive, WorkspaceService};
use crate::health::warn;

/// A merge before a command that has been carried out.
pub(super) struct Merged {
    pub before: Synced,
    /// The command's session and the caller's end of it, or why the command could not be started.
    /// `None` if that has not been tried.
    pub started: Option<Result<(SessionId, Stream), Error>>,
}

/// What the worker made of the request.
#[derive(Debug, PartialEq)]
enum Outcome {
    /// Nothing has been done there.
    Declined,
    NotStarted,
    Started,
    Failed(Failure),
    /// The link broke after the worker may have got all that it needs to start the command.
    Unknown,
}

impl WorkspaceService {
    /// Returns `None` if the command has not started, and the workspace is to be looked up first.
    pub(super) async fn merge_and_exec(
        &self,
        location: Location,
        sync: &SyncProject,
        command: &Command,
        updates: &Updates,
    ) -> Result<Option<Merged>, Error> {
        let (daemon, computer, id) = (self.daemon.get(), location.computer, location.id());
        let session = SessionId(random::bytes());
        let request = Request::MergeAndExec((session, id, Box::new(command.clone())));
        let path = content::workspace::path_inside(Path::new(&sync.project.root))?;
        let lock = self.lock(Exclusive::Sync(&path)).await;
        let is_idle = self.directory.get(id).is_some_and(|listed| listed.summary.commands == 0);
        if !is_idle || check_size(&request).is_err() {
            return Ok(None);
        }
        let instance = daemon.mesh.instance_of(computer);
        let Ok(mut awaiting) = daemon.open_workspace(computer, Request::Await(session)).await
        else {
            return Ok(None);
        };
        let Ok(mut link) = daemon.open_workspace(computer, request).await else { return Ok(None) };
        let (for_caller, send_link) = self.open_session(location, session);
        let (synced, outcome) = self.merge_on(&mut link, location, sync, updates).await;
        drop(lock);

        let (before, first_link) = match outcome {
            Outcome::Declined => return Ok(None),
            Outcome::NotStarted => return Ok(Some(Merged { before: synced?, started: None })),
            Outcome::Failed(failure) => (synced?, Err(failure.into())),
            Outcome::Started => {
                let before = synced.map_err(|error| Error {
                    message: format!("{error}; the command had started, and is hung up"),
                    ..error
                })?;
                let reply = frames::receive::<Reply>(&mut awaiting).await;
                match reply {
                    Ok(Reply::Done(_)) => (before, Ok(awaiting)),
                    _ => (before, self.resume_after_loss(computer, session).await),
                }
            }
            Outcome::Unknown => match self.resume_after_loss(computer, session).await {
                // Only a restart makes a worker forget a session.
                Err(RequestError::NotFound) if daemon.mesh.instance_of(computer) == instance => {
                    return Ok(synced.ok().map(|before| Merged { before, started: None }));
                }
                // The next merge finds out what this one did, and reports its conflicts.
                resumed => (synced.unwrap_or_default(), resumed),
            },
        };
        let started = match first_link {
            Ok(first_link) => {
                self.reports.insert(session, link);
                send_link.send(first_link).ok();
                Ok((session, for_caller))
            }
            Err(RequestError::NotFound) => Err(self.command_lost(computer)),
            Err(error) => Err(self.explain(computer, error)),
        };
        Ok(Some(Merged { before, started: Some(started) }))
    }

    /// Runs the merge on `link`, which is left at the start of the worker's report.
    async fn merge_on(
        &self,
        link: &mut Stream,
        location: Location,
        sync: &SyncProject,
        updates: &Updates,
    ) -> (Result<Synced, Error>, Outcome) {
        let ((near, far), has_failed) = (pipe(), CancellationToken::new());
        let (open, counter) = (open_once(near), ByteCounter::default());
        let state = state_folder(&self.home, location.id());
        let merging = async {
            let synced = self.merger.sync(None, &*open, &state, sync, false, &counter).await;
            synced.inspect_err(|_| has_failed.cancel())
        };
        let both = futures::future::join(merging, carry(far, link, &has_failed, updates));
        tokio::select! {
            done = both => done,
            never = self.report_transfer(location, Activity::Inputs, &counter, updates) => {
                match never {}
            }
        }
    }

    /// A new link for `session`, once `computer` can be reached again.
    async fn resume_after_loss(
        &self,
        computer: ComputerId,
        session: SessionId,
    ) -> Result<Stream, RequestError> {
        let resuming = async {
            loop {
                self.await_link(computer).await;
                match self.exchange_once(computer, Request::Resume(session)).await {
                    Ok((Reply::Failed(failure), _)) => return Err(RequestError::from(failure)),
                    Ok((_, link)) => return Ok(link),
                    Err(_) => {}
                }
            }
        };
        let resumed = timeout(AWAIT_RELINK, resuming).await;
        resumed.unwrap_or_else(|_| Err(RequestError::Refused(self.command_unheard(computer))))
    }
}

fn open_once(stream: Stream) -> Box<Opener> {
    let stream = Mutex::new(Some(stream));
    Box::new(move || {
        let stream = stream.lock().take();
        let used = || ErrorKind::Node.because("the merge's stream has been used");
        std::future::ready(stream.ok_or_else(used)).boxed()
    })
}

/// Passes frames between a merge and `link`, until the worker has said what became of the command.
/// If the merge fails, the worker is told by the end of the stream.
async fn carry(
    merge: Stream,
    link: &mut Stream,
    has_failed: &CancellationToken,
    updates: &Updates,
) -> Outcome {
    let (mut from_merge, mut to_merge) = tokio::io::split(merge);
    let (mut from_worker, mut to_worker) = tokio::io::split(link);
    let (mut may_start, mut is_accepted) = (false, false);
    let sending = async {
        let passing = pass_requests(&mut from_merge, &mut to_worker, &mut may_start);
        has_failed.run_until_cancelled(passing).await;
        has_failed.cancelled().await;
        to_worker.shutdown().await.ok();
        pending::<io::Result<Outcome>>().await
    };
    let receiving = async {
        let Reply::Done(notices) = frames::receive::<Reply>(&mut from_worker).await? else {
            return Ok(Outcome::Declined);
        };
        is_accepted = true;
        warn(updates, notices).await;
        io::Result::Ok(match pass_replies(&mut from_worker, &mut to_merge).await? {
            Reply::Done(notices) => {
                warn(updates, notices).await;
                Outcome::Started
            }
            Reply::Failed(Failure::NotFound) => Outcome::NotStarted,
            Reply::Failed(failure) => Outcome::Failed(failure),
            Reply::Listed(_) => Outcome::Unknown,
        })
    };
    let heard = tokio::select! {
        heard = receiving => heard,
        never = sending => never,
    };
    match heard {
        Ok(outcome) => outcome,
        Err(_) if may_start => Outcome::Unknown,
        Err(_) if is_accepted => Outcome::NotStarted,
        Err(_) => Outcome::Declined,
    }
}

/// `may_start` is kept at whether the last request was one that can finish the merge.
async fn pass_requests(
    merge: &mut (impl AsyncRead + Unpin),
    worker: &mut (impl AsyncWrite + Unpin),
    may_start: &mut bool,
) -> io::Result<()> {
    let finish = merge::Request::Finish(()).to_frame().kind;
    while let Some(frame) = frames::read(merge, MAX_BODY_BYTES).await? {
        if frame.kind != PULSE_KIND {
            *may_start = frame.kind == finish;
        }
        frames::write(worker, &frame).await?;
        worker.flush().await?;
    }
    Ok(())
}

/// Passes the file server's frames on, and returns the worker's reply that follows them.
async fn pass_replies(
    worker: &mut (impl AsyncRead + Unpin),
    merge: &mut (impl AsyncWrite + Unpin),
) -> io::Result<Reply> {
    loop {
        let frame = frames::read(worker, MAX_BODY_BYTES).await?;
        let frame = frame.ok_or(io::ErrorKind::UnexpectedEof)?;
        if let Some(reply) = Reply::from_frame(&frame).map_err(io::Error::other)? {
            return Ok(reply);
        }
        // A merge that has failed reads no more.
        frames::write(merge, &frame).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use protocol::codec::Frame;
    use tokio::sync::mpsc;

    use super::*;

    /// The outcome if the merge sends `sent`, and the worker reads that, sends `replies` and is lost.
    async fn outcome(sent: &[merge::Request], replies: &[Reply]) -> Outcome {
        let ((mut near, far), (mut link, mut worker)) = (pipe(), pipe());
        let (has_failed, (updates, _)) = (CancellationToken::new(), mpsc::channel(1));
        let talk = async move {
            for request in sent {
                frames::send(&mut near, request).await.unwrap();
                assert_eq!(frames::receive::<merge::Request>(&mut worker).await.unwrap(), *request);
            }
            for reply in replies {
                frames::send(&mut worker, reply).await.unwrap();
            }
        };
        tokio::join!(carry(far, &mut link, &has_failed, &updates), talk).0
    }

    #[tokio::test]
    async fn a_lost_link_leaves_the_start_in_doubt_only_after_the_merges_last_frame() {
        let (finish, fetch) = (|| merge::Request::Finish(()), || merge::Request::Fetch(()));
        let (done, not_found) = (|| Reply::Done(Vec::new()), || Reply::Failed(Failure::NotFound));
        assert_eq!(outcome(&[finish()], &[done(), done()]).await, Outcome::Started);
        assert_eq!(outcome(&[finish()], &[done(), not_found()]).await, Outcome::NotStarted);
        assert_eq!(outcome(&[finish()], &[not_found()]).await, Outcome::Declined);
        assert_eq!(outcome(&[finish()], &[]).await, Outcome::Unknown);
        assert_eq!(outcome(&[finish(), fetch()], &[done()]).await, Outcome::NotStarted);
        assert_eq!(outcome(&[fetch()], &[]).await, Outcome::Declined);
    }

    #[tokio::test]
    async fn a_pulse_after_the_merges_last_frame_leaves_the_start_in_doubt() {
        let pulse = Frame { kind: PULSE_KIND, body: Vec::new() };
        let sent = [merge::Request::Finish(()).to_frame().to_bytes(), pulse.to_bytes()].concat();
        let (mut passed, mut may_start) = (Vec::new(), false);
        pass_requests(&mut sent.as_slice(), &mut passed, &mut may_start).await.unwrap();
        assert!(may_start);
        assert_eq!(passed, sent);
    }
}
