//! The agent: the program that does all that a node wants done inside a running sandbox.
//!
//! It runs as one of the sandbox's users, under all of the sandbox's limits, and has no more rights
//! than a command. Its standard input and output are a [`Tunnel`] to the node, on which each stream
//! starts with one [`Request`].

mod command;
mod dismissal;
mod group;
mod ports;
mod stdio;
mod streams;
mod terminal;

use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, PipeReader};
use std::time::Duration;

use rustix::process::DumpableBehavior;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::dismissal::Dismissal;
use self::stdio::Stdio;
use crate::step::Step;
use crate::system::processes::Processes;
use crate::system::{signals, sys};
use crate::tunnel::{Opener, Reply, Request, Side, Tunnel};
use crate::user_database::UserDatabase;
use crate::{FileServer, Stream, framing};

/// What `ps` calls an agent.
const NAME: &CStr = c"pitchin-agent";
/// How long a dismissed agent may take to send its commands' last output.
pub(crate) const LAST_OUTPUT: Duration = Duration::from_secs(1);

/// The whole life of an agent whose stream is its standard input and output.
pub(crate) fn serve_stdio(files: FileServer) -> ! {
    std::process::exit(i32::from(serve(files, None).is_err()))
}

/// Serves until the node closes the stream, or until it is [dismissed](Dismissal), which is through
/// the pipe if there is one. This process must have no other thread.
pub(crate) fn serve(files: FileServer, dismissal: Option<PipeReader>) -> io::Result<()> {
    // Commands have the same user, and must not trace it or open its descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::thread::set_name(NAME)?;
    rustix::process::umask(0o022.into());
    // A stop signals every process, and the agent must be left to report how the commands end.
    signals::ignore(&[libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGPIPE]);
    sys::wait_for_children(true);
    signals::unblock_all()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(run(files, dismissal));
    runtime.shutdown_background();
    served
}

async fn run(files: FileServer, dismissal: Option<PipeReader>) -> io::Result<()> {
    let dismissal = Dismissal::watch(dismissal)?;
    let (mut tunnel, node) = Tunnel::new(Box::new(Stdio::open()?), Side::Server);
    let agent = Agent { files, node, commands: TaskTracker::new() };
    // Waiting now ends whenever no command is left. New ones can still be tracked.
    agent.commands.close();
    let dismissed = CancellationToken::new();
    let working = async {
        let serving = async {
            while let Some(stream) = tunnel.accept().await {
                tokio::spawn(agent.clone().answer(stream));
            }
        };
        let finished = async {
            dismissed.cancelled().await;
            agent.commands.wait().await;
        };
        tokio::select! { () = serving => {}, () = finished => {} }
        tunnel.close().await;
        // Any that still run have lost their streams, and are being hung up on.
        agent.commands.wait().await;
    };
    let overdue = async {
        dismissal.wait().await;
        dismissed.cancel();
        tokio::time::sleep(LAST_OUTPUT).await;
    };
    tokio::select! { () = working => {}, () = overdue => {} }
    Ok(())
}

#[derive(Clone)]
struct Agent {
    files: FileServer,
    node: Opener,
    /// The commands whose ending has not been sent.
    commands: TaskTracker,
}

impl Agent {
    async fn answer(self, mut stream: Stream) -> io::Result<()> {
        const DONE: Reply = Reply::Done(());
        let request: Request = framing::receive(&mut stream).await?;
        let reply = match request {
            Request::Exec(exec) => {
                let unreported = self.commands.token();
                framing::send(&mut stream, &DONE).await?;
                return command::run(*exec, stream, unreported).await;
            }
            Request::Connect(port) => match ports::connect(port).await {
                Ok(Some(socket)) => {
                    framing::send(&mut stream, &DONE).await?;
                    return ports::relay(socket, stream).await;
                }
                Ok(None) => Ok(Reply::NothingListens(())),
                Err(error) => Err(error),
            },
            Request::Files(folder) => match enter(&folder) {
                Ok(()) => {
                    framing::send(&mut stream, &DONE).await?;
                    (self.files)(stream).await;
                    return Ok(());
                }
                Err(error) => Err(error),
            },
            Request::Proxy(port) => match ports::listen(port).await {
                Ok(listener) => {
                    framing::send(&mut stream, &DONE).await?;
                    return ports::proxy(listener, stream, self.node).await;
                }
                Err(error) => Err(error),
            },
            Request::CpuTime(()) => File::open("/proc")
                .map(|all| Reply::CpuTime(Processes(all.into()).cpu_time_without(NAME))),
            Request::Accounts(()) => UserDatabase::read("/".as_ref())
                .map(|accounts| Reply::Accounts((accounts.passwd, accounts.group))),
        };
        let reply = reply.unwrap_or_else(|error| Reply::Failed(error.to_string()));
        framing::send(&mut stream, &reply).await
    }
}

/// Moves the agent to the working folder, which a command may have replaced or deleted.
fn enter(folder: &str) -> io::Result<()> {
    fs::create_dir_all(folder)
        .and_then(|()| std::env::set_current_dir(folder))
        .step(format_args!("enter the working folder {folder}"))
}
