//! Serves [`Request::MergeAndExec`]: the merge before a command, the command's start and the report
//! of its changes, none of which waits for the origin to answer the one before.
//!
//! [`Request::MergeAndExec`]: protocol::workspace::wire::Request::MergeAndExec

use std::io;

use os::frames;
use os::frames::Stream;
use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::ids::{ComputerId, JobId};
use protocol::workspace::exec::{Command, PIECE_BYTES};
use protocol::workspace::host::Use;
use protocol::workspace::merge::wire as merge;
use protocol::workspace::wire::{Failure, Reply, SessionId, Target};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::oneshot;

use super::Workspaces;
use super::requests::{Entered, Link, conclude, failure, reply};

impl Workspaces {
    pub(super) async fn merge_and_exec(
        &self,
        from: ComputerId,
        session: SessionId,
        id: JobId,
        command: Command,
        mut link: Link,
    ) -> io::Result<()> {
        // A `Resume` waits for this, and so learns for certain whether the command has started.
        let starting = match self.lock_start(from, session).await {
            Ok(starting) => starting,
            Err(failure) => return conclude(link, Reply::Failed(failure)).await,
        };
        let (mut entered, files) = match self.open_files_if_idle(id, &mut link).await {
            Ok(opened) => opened,
            Err(failure) => return conclude(link, Reply::Failed(failure)).await,
        };
        frames::send(&mut link, &Reply::Done(std::mem::take(&mut entered.notices))).await?;
        let Some(report_request) = relay_merge(&mut link, files).await else {
            return conclude(link, Reply::Failed(Failure::NotFound)).await;
        };
        let (target, (running, ended)) = (Target::Workspace(id), oneshot::channel());
        let started =
            self.start_command(from, session, target, command, &mut link, Some(running)).await;
        drop(starting);
        if started.is_err() {
            return conclude(link, reply(started)).await;
        }
        tracing::info!(workspace = %id, "started a command right after its merge");
        frames::send(&mut link, &reply(started)).await?;

        let ((mut from_origin, mut to_origin), mut nowhere) =
            (tokio::io::split(link), tokio::io::sink());
        let reporting = async {
            ended.await.ok();
            // This does not start a workspace that has stopped.
            let mut files = self.context.deps.sandbox.files(&entered.name).await.ok()?;
            pass_on(&mut files, &report_request).await.ok()?;
            tokio::io::copy(&mut files, &mut to_origin).await.ok()
        };
        tokio::select! {
            _ = reporting => {}
            _ = tokio::io::copy(&mut from_origin, &mut nowhere) => {}
        }
        drop(entered);
        to_origin.shutdown().await
    }

    /// The origin has written its side of the merge in the belief that no command runs.
    async fn open_files_if_idle(
        &self,
        id: JobId,
        link: &mut Link,
    ) -> Result<(Entered, Stream), Failure> {
        let listed = self.shared.state.lock().machine.list(self.context.now());
        if listed.iter().any(|summary| summary.id == id && summary.commands > 0) {
            return Err(Failure::Conflict("another command runs in the workspace".into()));
        }
        let entered = self.enter(Target::Workspace(id), Use::Stream, link).await?;
        let files = self.context.deps.sandbox.files(&entered.name).await.map_err(failure)?;
        Ok((entered, files))
    }
}

/// Joins `link` to the file server for one merge. If all its changes were made, returns the frame
/// that asks for a report of later ones.
async fn relay_merge(link: &mut Link, mut files: Stream) -> Option<Frame> {
    let first = frames::read(link, MAX_BODY_BYTES).await.ok()??;
    pass_on(&mut files, &first).await.ok()?;
    let (from_origin, mut to_origin) = tokio::io::split(link);
    let (from_server, mut to_server) = tokio::io::split(files);
    let requests = async {
        let mut from_origin = BufReader::with_capacity(PIECE_BYTES, from_origin);
        tokio::io::copy_buf(&mut from_origin, &mut to_server).await.ok();
        // The server now ends its stream, so the other direction stops between two frames.
        to_server.shutdown().await.ok();
        std::future::pending::<bool>().await
    };
    let is_applied = tokio::select! {
        is_applied = pass_replies(BufReader::new(from_server), &mut to_origin) => is_applied,
        never = requests => never,
    };
    merge::report_request(&first).filter(|_| is_applied)
}

/// Passes the server's frames on up to its last. Returns whether it made every change.
async fn pass_replies(
    mut server: impl AsyncRead + Unpin,
    origin: &mut (impl AsyncWrite + Unpin),
) -> bool {
    let mut has_refused = false;
    while let Ok(Some(frame)) = frames::read(&mut server, MAX_BODY_BYTES).await {
        // A sandbox is untrusted, and only the worker may say whether the command has started.
        let is_forged = !matches!(Reply::from_frame(&frame), Ok(None));
        if is_forged || pass_on(origin, &frame).await.is_err() {
            break;
        }
        if merge::is_finished(&frame) {
            return !has_refused;
        }
        has_refused |=
            matches!(merge::Reply::from_frame(&frame), Ok(Some(merge::Reply::Refused(_))));
    }
    false
}

async fn pass_on(stream: &mut (impl AsyncWrite + Unpin), frame: &Frame) -> io::Result<()> {
    frames::write(stream, frame).await?;
    stream.flush().await
}

#[cfg(test)]
mod tests {
    use protocol::files::TreePath;

    use super::*;

    /// Whether the command would start after the server has sent `sent`, and how many frames the
    /// origin gets.
    async fn outcome(sent: &[&Frame]) -> (bool, usize) {
        let bytes: Vec<u8> = sent.iter().flat_map(|frame| frame.to_bytes()).collect();
        let mut passed = Vec::new();
        let is_applied = pass_replies(bytes.as_slice(), &mut passed).await;
        let (mut passed, mut count) = (passed.as_slice(), 0);
        while frames::read(&mut passed, MAX_BODY_BYTES).await.unwrap().is_some() {
            count += 1;
        }
        (is_applied, count)
    }

    #[tokio::test]
    async fn a_command_starts_only_after_a_merge_that_made_every_change() {
        let changed = merge::Reply::Changed(Vec::new()).to_frame();
        let refused = merge::Reply::Refused((TreePath::default(), String::new())).to_frame();
        let finished = merge::Reply::Finished(merge::Generation::default()).to_frame();
        let forged = Reply::Done(Vec::new()).to_frame();
        assert_eq!(outcome(&[&changed, &finished, &changed]).await, (true, 2));
        assert_eq!(outcome(&[&refused, &finished]).await, (false, 2));
        assert_eq!(outcome(&[&changed]).await, (false, 1));
        assert_eq!(outcome(&[&forged, &finished]).await, (false, 0));
    }
}
