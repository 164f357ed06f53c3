//! The node's way into one running sandbox, on any back end. It starts an agent for each user that
//! is asked for, and has that agent do the work. Nothing that an agent says is trusted.

mod exec;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use protocol::text::printable;
use protocol::workspace::exec::Command;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::{Mutex, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub(crate) use crate::process::PROXY_PORT;
use crate::process::Process;
use crate::tunnel::{Opener, Reply, Request, Side, Tunnel};
use crate::user_database::UserDatabase;
use crate::{Stream, framing};

/// The most users that have an agent in one sandbox.
const MAX_AGENTS: usize = 16;
const MAX_CAUSE_CHARS: usize = 500;
/// How long an agent may take to start and to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How soon after an agent's end the end of its sandbox is known, if that was the cause.
const END_DELAY: Duration = Duration::from_millis(500);
/// How long an agent's stream is read after the end of its sandbox.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait before a proxy whose agent was killed is started again.
const RESTART_PAUSE: Duration = Duration::from_millis(250);

/// Why a sandbox could not be entered.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// It has not started, has ended, or is not one that can be entered.
    #[error("the sandbox is not running")]
    NotRunning,
    #[error("nothing listens on port {0} in the sandbox")]
    NothingListens(u16),
    /// The request cannot be met there, as for an unknown user.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What a back end provides so that its sandbox can be entered.
pub(crate) struct Entrance {
    /// The job's own, which gives the default environment, user and command.
    pub process: Process,
    pub accounts: UserDatabase,
    pub spawn: SpawnAgent,
}

/// Starts an agent as a user, and gives its stream. An error of the kind `Unsupported` or
/// `PermissionDenied` is a refusal, and its text is shown as the cause.
pub(crate) type SpawnAgent =
    Box<dyn Fn(Identity) -> BoxFuture<'static, io::Result<Stream>> + Send + Sync>;

/// A user, in the sandbox's own numbers.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// All the groups that it is in.
    pub groups: Vec<u32>,
}

impl Identity {
    fn of(process: &Process) -> Self {
        Self { uid: process.uid, gid: process.gid, groups: process.groups.clone() }
    }
}

/// What an [`Access`] takes from its job.
#[derive(Clone)]
pub(crate) struct Terms {
    pub grace: Duration,
    pub proxy: Option<mpsc::Sender<Stream>>,
    /// Cancelled when the sandbox is asked to stop.
    pub stop: CancellationToken,
    /// Cancelled when its processes have all ended.
    pub ended: CancellationToken,
}

pub(crate) struct Access {
    entrance: Entrance,
    terms: Terms,
    agents: Mutex<BTreeMap<Identity, Opener>>,
}

impl Access {
    /// If the job has a proxy, this returns once that listens.
    pub async fn open(entrance: Entrance, terms: Terms) -> Result<Arc<Self>, AccessError> {
        let access = Arc::new(Self { entrance, terms, agents: Mutex::default() });
        if access.terms.proxy.is_some() {
            let listening = match access.listen().await {
                // The job is to end as stopped, and not as this computer's fault.
                Err(_) if access.terms.stop.is_cancelled() => return Ok(access),
                listening => listening?,
            };
            let ended = access.terms.ended.clone();
            tokio::spawn(ended.run_until_cancelled_owned(access.clone().keep_listening(listening)));
        }
        Ok(access)
    }

    pub async fn exec(&self, command: Command) -> Result<Stream, AccessError> {
        // It would miss the SIGTERM, and hold the stop up for the whole grace period.
        if self.terms.stop.is_cancelled() {
            return Err(AccessError::NotRunning);
        }
        let current = if command.user.is_some() { self.accounts().await } else { None };
        let Entrance { process, accounts, .. } = &self.entrance;
        let accounts = current.as_ref().unwrap_or(accounts);
        let (user, exec) = exec::resolve(command, process, accounts, self.terms.grace)?;
        Ok(self.ask_as(user, Request::Exec(Box::new(exec))).await?.1)
    }

    pub async fn connect(&self, port: u16) -> Result<Stream, AccessError> {
        match self.ask(Request::Connect(port)).await? {
            (Reply::NothingListens(()), _) => Err(AccessError::NothingListens(port)),
            (_, stream) => Ok(stream),
        }
    }

    pub async fn files(&self) -> Result<Stream, AccessError> {
        let workdir = self.entrance.process.command.otherwise.workdir.clone();
        Ok(self.ask(Request::Files(workdir)).await?.1)
    }

    pub async fn cpu_time(&self) -> Option<Duration> {
        let (reply, _) = self.ask(Request::CpuTime(())).await.ok()?;
        if let Reply::CpuTime(time) = reply { Some(time) } else { None }
    }

    /// The sandbox's users as they are now, since a command may have added some.
    async fn accounts(&self) -> Option<UserDatabase> {
        let (reply, _) = self.ask(Request::Accounts(())).await.ok()?;
        let Reply::Accounts((passwd, group)) = reply else { return None };
        let homeless = self.entrance.accounts.homeless;
        (!passwd.is_empty()).then_some(UserDatabase { passwd, group, homeless })
    }

    /// The proxy listens until the result ends.
    async fn listen(&self) -> Result<Stream, AccessError> {
        Ok(self.ask(Request::Proxy(PROXY_PORT)).await?.1)
    }

    async fn keep_listening(self: Arc<Self>, mut listening: Stream) {
        loop {
            listening.read_u8().await.ok();
            sleep(RESTART_PAUSE).await;
            if let Ok(again) = self.listen().await {
                listening = again;
            }
        }
    }

    async fn ask(&self, request: Request) -> Result<(Reply, Stream), AccessError> {
        self.ask_as(Identity::of(&self.entrance.process), request).await
    }

    async fn ask_as(
        &self,
        user: Identity,
        request: Request,
    ) -> Result<(Reply, Stream), AccessError> {
        let exchange = timeout(ANSWER_TIMEOUT, self.exchange(user, request));
        let answer = self.terms.ended.run_until_cancelled(exchange).await;
        let answer = answer.ok_or(AccessError::NotRunning)?;
        let error = match answer.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok((Reply::Failed(cause), _)) => {
                let cause: String = cause.chars().take(MAX_CAUSE_CHARS).collect();
                return Err(AccessError::Refused(printable(&cause)));
            }
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        Err(self.explain(error).await)
    }

    async fn exchange(&self, user: Identity, request: Request) -> io::Result<(Reply, Stream)> {
        let agent = self.agent(user).await?;
        let mut stream = agent.open().await?;
        framing::send(&mut stream, &request).await?;
        let reply = framing::receive(&mut stream).await?;
        Ok((reply, stream))
    }

    async fn explain(&self, error: io::Error) -> AccessError {
        let kind = error.kind();
        if let ErrorKind::Unsupported | ErrorKind::PermissionDenied | ErrorKind::QuotaExceeded =
            kind
        {
            return AccessError::Refused(error.to_string());
        }
        let Terms { stop, ended, .. } = &self.terms;
        if stop.is_cancelled() || timeout(END_DELAY, ended.cancelled()).await.is_ok() {
            return AccessError::NotRunning;
        }
        if let ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof | ErrorKind::TimedOut = kind {
            let cause = "the sandbox did not answer; it may have reached its limit on processes \
                         or memory";
            return io::Error::new(kind, cause).into();
        }
        error.into()
    }

    /// The agent of `user`, which is started if there is none or it has died.
    async fn agent(&self, user: Identity) -> io::Result<Opener> {
        let mut agents = self.agents.lock().await;
        agents.retain(|_, agent| !agent.is_closed());
        if let Some(agent) = agents.get(&user) {
            return Ok(agent.clone());
        }
        // Under an engine, one that missed the SIGTERM would hold the stop up.
        if self.terms.stop.is_cancelled() {
            return Err(ErrorKind::NotConnected.into());
        }
        if agents.len() >= MAX_AGENTS {
            let cause = format!(
                "commands have run there as {MAX_AGENTS} different users, which is the most \
                 between two starts"
            );
            return Err(io::Error::new(ErrorKind::QuotaExceeded, cause));
        }
        let socket = (self.entrance.spawn)(user.clone()).await?;
        let (tunnel, agent) = Tunnel::new(socket, Side::Client);
        tokio::spawn(drive(tunnel, self.terms.clone()));
        agents.insert(user, agent.clone());
        Ok(agent)
    }
}

/// Carries an agent's streams. Those that the agent opens are connections to the proxy.
async fn drive(mut tunnel: Tunnel, Terms { proxy, ended, .. }: Terms) {
    let serving = async {
        while let Some(stream) = tunnel.accept().await {
            if let Some(proxy) = proxy.clone() {
                tokio::spawn(async move { proxy.send(stream).await.is_ok() });
            }
        }
    };
    let overdue = async {
        ended.cancelled().await;
        sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! { () = serving => {}, () = overdue => {} }
}
