//! Makes one request of an own computer, which may be this one.

use std::io;
use std::time::Duration;

use api::{Error, ErrorKind, Updates};
use os::frames;
use os::frames::Stream;
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::ComputerId;
use protocol::workspace::wire::{Failure, Reply, Request};
use tokio::time::{sleep, timeout};

use super::WorkspaceService;
use crate::health::warn;
use crate::jobs::AWAIT_FIRST_LINK;

/// How often a request is sent if its stream keeps breaking before the reply.
const TRIES: u32 = 3;
/// How long it then waits for the link to come back.
pub(super) const AWAIT_RELINK: Duration = Duration::from_secs(30);
/// The pause before something is tried or looked at again.
pub(super) const PAUSE: Duration = Duration::from_millis(200);

/// Why a request was not carried out.
#[derive(Debug)]
pub(super) enum RequestError {
    /// The computer has no such workspace or running job.
    NotFound,
    /// The request was never sent.
    Offline,
    /// The request may or may not have been carried out.
    Unanswered,
    Refused(Error),
}

impl From<Failure> for RequestError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::NotFound => Self::NotFound,
            Failure::Conflict(notice) => Self::Refused(ErrorKind::Conflict.with(notice)),
            Failure::Fault(notice) => Self::Refused(ErrorKind::Node.with(notice)),
        }
    }
}

impl WorkspaceService {
    /// Has `computer` carry out `request`, and returns the rest of the stream. The reply's notices
    /// become warnings.
    pub(super) async fn request(
        &self,
        computer: ComputerId,
        request: Request,
        updates: &Updates,
    ) -> Result<Stream, RequestError> {
        let (reply, stream) = self.exchange(computer, request).await?;
        let Reply::Done(notices) = reply else { return Err(RequestError::Unanswered) };
        warn(updates, notices).await;
        Ok(stream)
    }

    /// Sends `request`, and then its retry, until one is answered.
    pub(super) async fn exchange(
        &self,
        computer: ComputerId,
        mut request: Request,
    ) -> Result<(Reply, Stream), RequestError> {
        if !self.reach(computer, AWAIT_FIRST_LINK).await {
            return Err(RequestError::Offline);
        }
        for _ in 0..TRIES {
            match self.exchange_once(computer, request.clone()).await {
                // After `NotFound`, the caller would look the target up and start the command again.
                Ok((Reply::Failed(Failure::NotFound), _))
                    if matches!(request, Request::Resume(_)) =>
                {
                    return Err(RequestError::Refused(self.command_lost(computer)));
                }
                Ok((Reply::Failed(failure), _)) => return Err(failure.into()),
                Ok(answered) => return Ok(answered),
                Err(error) => tracing::debug!(kind = %error.kind(), "a request was not answered"),
            }
            if timeout(AWAIT_RELINK, self.await_link(computer)).await.is_err() {
                break;
            }
            request = request.into_retry();
        }
        Err(RequestError::Unanswered)
    }

    pub(super) fn command_lost(&self, computer: ComputerId) -> Error {
        let name = self.name_of(computer);
        ErrorKind::Node
            .because(format_args!(
                "the link to {name} broke as the command was starting; it is not running now, but \
                 it may have started"
            ))
            .with_hint(hint!["run it again if that is safe"])
    }

    pub(super) fn command_unheard(&self, computer: ComputerId) -> Error {
        let name = self.name_of(computer);
        ErrorKind::Node
            .because(format_args!(
                "the link to {name} broke as the command was starting, so it may have started"
            ))
            .with_hint(hint![
                "check it with ",
                Action::Status,
                ", and run it again if that is safe"
            ])
    }

    pub(super) async fn exchange_once(
        &self,
        computer: ComputerId,
        request: Request,
    ) -> io::Result<(Reply, Stream)> {
        let daemon = self.daemon.get();
        let mut stream = daemon.open_workspace(computer, request).await?;
        let reply = frames::receive(&mut stream).await?;
        Ok((reply, stream))
    }

    pub(super) fn is_linked(&self, computer: ComputerId) -> bool {
        let mesh = self.daemon.get().mesh;
        computer == mesh.me() || mesh.is_connected(computer)
    }

    /// As [`Self::is_linked`], but waits for a link until the node is `warm_up` old.
    pub(super) async fn reach(&self, computer: ComputerId, warm_up: Duration) -> bool {
        self.is_linked(computer) || self.jobs.reach(computer, warm_up).await
    }

    /// Pauses, and goes on doing so until there is a link to `computer`.
    pub(super) async fn await_link(&self, computer: ComputerId) {
        sleep(PAUSE).await;
        while !self.is_linked(computer) {
            sleep(PAUSE).await;
        }
    }

    pub(super) fn own_computers(&self) -> Vec<ComputerId> {
        self.daemon.get().mesh.workers()
    }

    pub(super) fn name_of(&self, computer: ComputerId) -> String {
        self.daemon.get().submitting.inspect(|machine, _| machine.name_of(computer))
    }

    /// Words an error of a request to `computer`.
    pub(super) fn explain(&self, computer: ComputerId, error: RequestError) -> Error {
        let name = self.name_of(computer);
        match error {
            RequestError::NotFound => ErrorKind::NotFound
                .because(format_args!("{name} no longer has that workspace or running job"))
                .with_hint(hint![Action::ListWorkspaces, " lists the workspaces"]),
            RequestError::Offline => ErrorKind::Conflict
                .because(format_args!("{name} is offline"))
                .with_hint(hint!["start pitchin there, and try again"]),
            RequestError::Unanswered => ErrorKind::Node
                .because(format_args!(
                    "{name} did not answer; its link broke, or its release has no workspaces"
                ))
                .with_hint(hint!["check it with ", Action::Status, ", and try again"]),
            RequestError::Refused(error) => error,
        }
    }
}
