//! The calls whose reply is followed by a stream into a sandbox.

use api::workspaces::{Connect, Entered, Exec, Hold};
use api::{Error, ErrorKind, Updates};
use net::mesh::MAX_FRAME_BYTES;
use os::frames::Stream;
use os::{frames, random};
use protocol::codec::Message;
use protocol::ids::ComputerId;
use protocol::units::Bytes;
use protocol::workspace::exec::{Command, PIECE_BYTES};
use protocol::workspace::host::AWAIT_LOST_HOLDER;
use protocol::workspace::session::MAX_ABSENCE;
use protocol::workspace::wire::{Failure, Holder, Reply, Request, SessionId, Target};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::WorkspaceService;
use super::client::RequestError;
use super::directory::Location;
use crate::sessions;
use crate::sessions::Resumed;

impl WorkspaceService {
    pub(crate) async fn exec(
        &self,
        call: Exec,
        updates: &Updates,
    ) -> Result<(Entered, Stream), Error> {
        let enter = |location| self.start_command(location, &call.command, updates);
        let (location, (_, stream)) = self.with_target(&call.target, updates, enter).await?;
        Ok((self.entered(location), stream))
    }

    pub(crate) async fn connect(
        &self,
        call: Connect,
        updates: &Updates,
    ) -> Result<(Entered, Stream), Error> {
        let port = call.port;
        let enter = |Location { computer, target }| {
            self.request(computer, Request::Connect((target, port)), updates)
        };
        let (location, stream) = self.with_target(&call.target, updates, enter).await?;
        Ok((self.entered(location), stream))
    }

    pub(crate) async fn hold(
        &self,
        call: Hold,
        updates: &Updates,
    ) -> Result<(Entered, Stream), Error> {
        let holder = Holder(random::bytes());
        let enter = |Location { computer, target }| {
            self.request(computer, hold_request(target, holder), updates)
        };
        let (location, link) = self.with_target(&call.target, updates, enter).await?;
        let (for_caller, caller) = pipe();
        let service = self.clone();
        self.background.spawn(async move {
            tokio::select! {
                () = await_close(caller) => {}
                () = service.keep_holding(location, holder, link) => {}
            }
            // After that long, the worker gives up on the holder by itself.
            timeout(AWAIT_LOST_HOLDER, service.release(location, holder)).await.ok();
        });
        Ok((self.entered(location), for_caller))
    }

    fn entered(&self, location: Location) -> Entered {
        Entered { id: location.id(), ran_on: self.name_of(location.computer) }
    }

    /// Starts `command` in a new session, and returns that and the caller's end of it.
    pub(super) async fn start_command(
        &self,
        location @ Location { computer, target }: Location,
        command: &Command,
        updates: &Updates,
    ) -> Result<(SessionId, Stream), RequestError> {
        let session = SessionId(random::bytes());
        let request = Request::Exec((session, target, Box::new(command.clone())));
        check_size(&request)?;
        let (for_caller, send_link) = self.open_session(location, session);
        let link = self.request(computer, request, updates).await?;
        send_link.send(link).ok();
        Ok((session, for_caller))
    }

    /// The caller's end of a session whose command is about to be requested, and the sender for
    /// its first link. If both are dropped, a command that has started is hung up.
    pub(super) fn open_session(
        &self,
        location: Location,
        session: SessionId,
    ) -> (Stream, oneshot::Sender<Stream>) {
        let (for_caller, caller) = pipe();
        let (send_link, first_link) = oneshot::channel();
        let serving = self.clone().run_session(location.computer, session, caller, first_link);
        self.background.spawn(serving);
        (frames::holding(for_caller, self.directory.add_command(location.id())), send_link)
    }

    async fn run_session(
        self,
        computer: ComputerId,
        session: SessionId,
        caller: Stream,
        first_link: oneshot::Receiver<Stream>,
    ) {
        let resume = || self.resume(computer, session);
        let link = match first_link.await {
            Ok(link) => link,
            // The caller left or got an error, but the command may have started all the same. If it
            // has, the relay finds `caller` closed and hangs the command up.
            Err(_) => match resume().await {
                Resumed::Linked(link) => link,
                Resumed::Unreachable | Resumed::Unknown => return,
            },
        };
        sessions::relay(caller, link, &self.name_of(computer), resume).await;
        self.reports.expire(session).await;
    }

    async fn resume(&self, computer: ComputerId, session: SessionId) -> Resumed {
        match self.exchange_once(computer, Request::Resume(session)).await {
            Ok((Reply::Done(_), link)) => Resumed::Linked(link),
            Ok((Reply::Failed(Failure::NotFound), _)) => Resumed::Unknown,
            Ok(_) | Err(_) => Resumed::Unreachable,
        }
    }

    /// Returns when the sandbox has stopped, or its computer has been away for too long.
    async fn keep_holding(&self, location: Location, holder: Holder, first: Stream) {
        let mut link = Some(first);
        while let Some(held) = link {
            await_close(held).await;
            link = timeout(MAX_ABSENCE, self.hold_again(location, holder)).await.ok().flatten();
        }
    }

    /// A new hold on the sandbox, if the last one ended only because its link was lost.
    async fn hold_again(
        &self,
        Location { computer, target }: Location,
        holder: Holder,
    ) -> Option<Stream> {
        loop {
            self.await_link(computer).await;
            // A hold would start a workspace that the person has just stopped.
            if let Target::Workspace(id) = target {
                let Ok(summaries) = self.list_on(computer).await else { continue };
                summaries.iter().find(|summary| summary.id == id && summary.is_running)?;
            }
            match self.exchange(computer, hold_request(target, holder)).await {
                Ok((_, link)) => return Some(link),
                Err(RequestError::NotFound | RequestError::Refused(_)) => return None,
                Err(RequestError::Offline | RequestError::Unanswered) => {}
            }
        }
    }

    /// Tells the worker that the hold is over, which it cannot tell from a lost link.
    async fn release(&self, Location { computer, target }: Location, holder: Holder) {
        let Target::Workspace(id) = target else { return };
        while self.exchange_once(computer, Request::Release((id, holder))).await.is_err() {
            self.await_link(computer).await;
        }
    }
}

fn hold_request(target: Target, holder: Holder) -> Request {
    match target {
        Target::Workspace(id) => Request::HoldAs((id, holder)),
        Target::Job(_) => Request::Hold(target),
    }
}

/// A worker would close the stream of a request that is too large, which looks like a lost link.
pub(super) fn check_size(request: &Request) -> Result<(), RequestError> {
    let size = request.to_frame().body.len();
    if size <= MAX_FRAME_BYTES {
        return Ok(());
    }
    let (size, limit) = (Bytes(size as u64), Bytes(MAX_FRAME_BYTES as u64));
    let message = format!("the command and environment take {size}, and the limit is {limit}");
    Err(RequestError::Refused(ErrorKind::Usage.because(message)))
}

pub(super) fn pipe() -> (Stream, Stream) {
    let (near, far) = tokio::io::duplex(PIECE_BYTES);
    (Box::new(near), Box::new(far))
}

async fn await_close(mut stream: Stream) {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
}
