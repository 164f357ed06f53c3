//! Answers what own computers ask about this one's workspaces and running jobs.

use std::collections::BTreeMap;
use std::io;

use os::frames;
use os::frames::Stream;
use protocol::hint::Notice;
use protocol::ids::{Blake3, ComputerId, JobId};
use protocol::job::Ending;
use protocol::workspace::exec::{Command, Output, PIECE_BYTES, Program};
use protocol::workspace::host::{Answer, Ask, Event, Ticket, Use};
use protocol::workspace::wire::{Failure, Reply, Request, SessionId, Target};
use sandbox::AccessError;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::relay::Relay;
use super::{Entry, Workspaces};

/// The most commands at once, in all workspaces and jobs. Each has buffers for a lost link.
const MAX_SESSIONS: usize = 256;

/// The stream that a request came on.
pub(super) type Link = BufReader<Stream>;

/// A sandbox that was running when a request reached it.
pub(super) struct Entered {
    pub name: String,
    entry: Entry,
    /// The variables that each command gets.
    env: BTreeMap<String, String>,
    pub notices: Vec<Notice>,
    /// `None` for a job.
    open_use: Option<OpenUse>,
}

/// Keeps a workspace from being idle, until it is dropped.
struct OpenUse {
    workspaces: Workspaces,
    id: JobId,
    ticket: Ticket,
}

impl Drop for OpenUse {
    fn drop(&mut self) {
        let mut state = self.workspaces.shared.state.lock();
        state.callers.remove(&self.ticket);
        self.workspaces.handle(&mut state, Event::Leave(self.id, self.ticket));
    }
}

impl Workspaces {
    /// Serves `request` to its end. Only an own computer gets an answer.
    pub async fn serve(&self, from: ComputerId, request: Request, link: Stream) -> io::Result<()> {
        if !self.context.transport.mesh.is_own(from) {
            return Ok(());
        }
        let mut link = BufReader::new(link);
        let last = match request {
            _ if request.workspace().is_some_and(|id| self.is_hidden_from(from, id)) => {
                Reply::Failed(Failure::NotFound)
            }
            Request::List(()) => {
                let mut listed = self.shared.state.lock().machine.list(self.context.now());
                listed.retain(|summary| !self.is_hidden_from(from, summary.id));
                Reply::Listed(listed)
            }
            Request::Stop(id) => reply(self.ask(id, Ask::Stop).await),
            Request::Remove(id) => reply(self.ask(id, Ask::Remove).await),
            Request::Configure((id, new)) => reply(self.ask(id, Ask::Configure(new)).await),
            Request::Exec((session, target, command)) => {
                match self.exec(from, session, target, *command, &mut link).await {
                    Ok(notices) => return self.attach(from, session, notices, link).await,
                    Err(failure) => Reply::Failed(failure),
                }
            }
            Request::MergeAndExec((session, id, command)) => {
                return Box::pin(self.merge_and_exec(from, session, id, *command, link)).await;
            }
            Request::Await(session) => {
                tokio::select! {
                    () = self.shared.sessions.await_start(from, session) => {}
                    _ = link.fill_buf() => return Ok(()),
                }
                return self.attach(from, session, Vec::new(), link).await;
            }
            Request::Resume(session) if self.has_session(from, session).await => {
                return self.attach(from, session, Vec::new(), link).await;
            }
            Request::Resume(_) => Reply::Failed(Failure::NotFound),
            Request::Connect((target, port)) => return self.pipe(target, Some(port), link).await,
            Request::Files(target) => return self.pipe(target, None, link).await,
            Request::Hold(target) => return self.hold(target, Use::Stream, link).await,
            Request::HoldAs((id, holder)) => {
                return self.hold(Target::Workspace(id), Use::Hold(holder), link).await;
            }
            Request::Release((id, holder)) => {
                self.feed(Event::Release(id, holder));
                Reply::Done(Vec::new())
            }
            Request::Tunnel(()) => return Ok(()),
        };
        conclude(link, last).await
    }

    async fn ask(&self, id: JobId, ask: Ask) -> Answer {
        let (_, answered) = self.submit(&mut self.shared.state.lock(), id, ask);
        answered.await.map_or(Err(Failure::NotFound), |(answer, _)| answer)
    }

    /// Waits for a request that is still starting the session's command. One that has yet to arrive
    /// will be refused, so `false` is final.
    async fn has_session(&self, from: ComputerId, session: SessionId) -> bool {
        let _settled = self.shared.starting.lock(Blake3::of(&session.0)).await;
        self.shared.sessions.find_or_abandon(from, session)
    }

    /// Takes the right to start the command of `session`. Fails if a `Resume` has come first.
    pub(super) async fn lock_start(
        &self,
        from: ComputerId,
        session: SessionId,
    ) -> Result<OwnedMutexGuard<()>, Failure> {
        let starting = self.shared.starting.lock(Blake3::of(&session.0)).await;
        if self.shared.sessions.is_abandoned(from, session) {
            // After `NotFound`, an origin would start the command again.
            return Err(Failure::Conflict("the request came after it was given up".into()));
        }
        Ok(starting)
    }

    /// Starts the command of `session`, unless an earlier request has.
    async fn exec(
        &self,
        from: ComputerId,
        session: SessionId,
        target: Target,
        command: Command,
        link: &mut Link,
    ) -> Answer {
        let _one_at_a_time = self.lock_start(from, session).await?;
        self.start_command(from, session, target, command, link, None).await
    }

    /// As [`Self::exec`], for a caller that holds the session's lock. `running` is dropped when the
    /// command has ended.
    pub(super) async fn start_command(
        &self,
        from: ComputerId,
        session: SessionId,
        target: Target,
        mut command: Command,
        link: &mut Link,
        running: Option<oneshot::Sender<()>>,
    ) -> Answer {
        if self.shared.sessions.contains(from, session) {
            return Ok(Vec::new());
        }
        if self.shared.open_sessions.len() >= MAX_SESSIONS {
            let text = format!("the computer already runs the maximum of {MAX_SESSIONS} commands");
            return Err(Failure::Conflict(text.into()));
        }
        let Entered { name, entry, env, notices, open_use } =
            self.enter(target, Use::Command, link).await?;
        command.env = env.into_iter().chain(command.env).collect();
        let mut job = None;
        if matches!(target, Target::Job(_)) && command.program == Program::Job {
            let taken = || Failure::Conflict("the job's command has already started".into());
            job = Some(entry.claim_terminal().ok_or_else(taken)?);
            command.detach = false;
        }
        let (refusals, has_terminal) = (entry.refusals(), command.terminal.is_some());
        let stream = self.context.deps.sandbox.exec(&name, command).await.map_err(|error| {
            if let Some(job) = &job {
                job.try_send(Output::Ended(Ending::CommandNotFound(error.to_string()))).ok();
            }
            failure(error)
        })?;
        let (stream, relaying) = Relay { entry, refusals, has_terminal, job }.to(stream);
        self.context.spawn(relaying);
        let serving = self.shared.sessions.start(from, session, stream, (open_use, running));
        self.context.spawn(self.shared.open_sessions.track_future(serving));
        Ok(notices)
    }

    async fn attach(
        &self,
        from: ComputerId,
        session: SessionId,
        notices: Vec<Notice>,
        mut link: Link,
    ) -> io::Result<()> {
        frames::send(&mut link, &Reply::Done(notices)).await?;
        self.shared.sessions.attach(from, session, Box::new(link)).await;
        Ok(())
    }

    /// Joins `link` to a port in the sandbox, or else to its file server.
    async fn pipe(&self, target: Target, port: Option<u16>, mut link: Link) -> io::Result<()> {
        let Entered { name, notices, open_use: _open_use, .. } =
            match self.enter(target, Use::Stream, &mut link).await {
                Ok(entered) => entered,
                Err(failure) => return conclude(link, Reply::Failed(failure)).await,
            };
        let sandbox = &self.context.deps.sandbox;
        let opened = match port {
            Some(port) => sandbox.connect(&name, port).await,
            None => sandbox.files(&name).await,
        };
        let mut inside = match opened {
            Ok(inside) => inside,
            Err(error) => return conclude(link, Reply::Failed(failure(error))).await,
        };
        frames::send(&mut link, &Reply::Done(notices)).await?;
        tokio::io::copy_bidirectional_with_sizes(&mut link, &mut inside, PIECE_BYTES, PIECE_BYTES)
            .await
            .map(drop)
    }

    async fn hold(&self, target: Target, purpose: Use, mut link: Link) -> io::Result<()> {
        let Entered { entry, notices, open_use: _open_use, .. } =
            match self.enter(target, purpose, &mut link).await {
                Ok(entered) => entered,
                Err(failure) => return conclude(link, Reply::Failed(failure)).await,
            };
        frames::send(&mut link, &Reply::Done(notices)).await?;
        let mut nowhere = tokio::io::sink();
        tokio::select! {
            _ = entry.ended() => {}
            _ = tokio::io::copy_buf(&mut link, &mut nowhere) => {}
        }
        link.shutdown().await
    }

    /// Waits until `target` runs, unless the caller on `link` leaves first.
    pub(super) async fn enter(
        &self,
        target: Target,
        purpose: Use,
        link: &mut Link,
    ) -> Result<Entered, Failure> {
        let entering = async {
            match target {
                Target::Workspace(id) => self.enter_workspace(id, purpose).await,
                Target::Job(id) => self.enter_job(id).await,
            }
        };
        let left = async {
            if link.fill_buf().await.is_ok_and(|early| !early.is_empty()) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            entered = entering => entered,
            () = left => Err(Failure::Conflict("the request was withdrawn".into())),
        }
    }

    async fn enter_workspace(&self, id: JobId, purpose: Use) -> Result<Entered, Failure> {
        let (ticket, answered) =
            self.submit(&mut self.shared.state.lock(), id, Ask::Enter(purpose));
        let open_use = Some(OpenUse { workspaces: self.clone(), id, ticket });
        let (answer, entry) = answered.await.map_err(|_| Failure::NotFound)?;
        let (notices, entry) = (answer?, entry.ok_or(Failure::NotFound)?);
        let (name, env) = self.name_and_env(id).ok_or(Failure::NotFound)?;
        Ok(Entered { name, entry, env, notices, open_use })
    }

    fn name_and_env(&self, id: JobId) -> Option<(String, BTreeMap<String, String>)> {
        let state = self.shared.state.lock();
        Some((state.held.get(&id)?.folder.name().into(), state.machine.spec(id)?.env.clone()))
    }

    async fn enter_job(&self, id: JobId) -> Result<Entered, Failure> {
        let (name, entry) = self.working.own_job(id)?;
        if !entry.started().await {
            return Err(Failure::NotFound);
        }
        Ok(Entered { name, entry, env: BTreeMap::new(), notices: Vec::new(), open_use: None })
    }
}

pub(super) fn reply(answer: Answer) -> Reply {
    answer.map_or_else(Reply::Failed, Reply::Done)
}

pub(super) async fn conclude(mut link: Link, last: Reply) -> io::Result<()> {
    frames::send(&mut link, &last).await?;
    link.shutdown().await
}

pub(super) fn failure(error: AccessError) -> Failure {
    let notice = error.to_string().into();
    match error {
        AccessError::Io(_) => Failure::Fault(notice),
        AccessError::NotRunning | AccessError::NothingListens(_) | AccessError::Refused(_) => {
            Failure::Conflict(notice)
        }
    }
}
