//! Puts this program into a container, and starts it there as an agent.
//!
//! An engine stores the command and the environment of all that it starts, so those are always the
//! same here. What a person runs reaches the agent only through its stream.

mod elf;
mod program;
#[cfg(target_os = "linux")]
mod roles;

use std::future::ready;
use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::{CreateExecOptions, StartExecOptions, StartExecResults};
use futures::StreamExt;
use protocol::image::Platform;
use protocol::text::printable;
use protocol::units::Bytes;
use tokio::io::{AsyncWrite, BufWriter};
use tokio::sync::Mutex;
use tokio_util::bytes::Bytes as Chunk;
use tokio_util::io::StreamReader;

use self::program::Program;
#[cfg(target_os = "linux")]
pub(super) use self::roles::reexec;
use super::container::Container;
use super::error::{EngineError, Step};
use super::{Engine, files, os};
use crate::access::Identity;
use crate::{Job, Stream};

/// The first byte that a role prints, once it works. Anything else is an error message from the
/// engine or the loader.
const READY: u8 = 0x06;
/// How much of such a message is kept.
const MAX_MESSAGE_BYTES: usize = 2 << 10;
const BUFFER_BYTES: usize = 64 << 10;

type Output = Pin<Box<dyn futures::Stream<Item = Result<LogOutput, Error>> + Send>>;
type Input = Pin<Box<dyn AsyncWrite + Send>>;

/// What this program can be inside a container.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Serves the node on its standard input and output.
    Agent,
    /// Process 1 of an idle container.
    Init,
    /// Sends SIGTERM to all other processes of an idle container.
    Terminate,
    /// Waits for one byte of standard input, and then becomes the command in its other arguments.
    Hold,
}

impl Role {
    /// The program's first argument. A persistent container keeps it, so it must never change.
    fn marker(self) -> &'static str {
        match self {
            Self::Agent => "--container-agent",
            Self::Init => "--container-init",
            Self::Terminate => "--container-terminate",
            Self::Hold => "--container-hold",
        }
    }

    /// The command that starts it, once [`Agents::install`] has succeeded.
    pub fn command(self) -> Vec<String> {
        program::command(self.marker())
    }
}

/// Starts this program in one container.
pub(super) struct Agents {
    api: Docker,
    container: String,
    /// The engine's processor, as the engine names it.
    architecture: String,
    disk: PathBuf,
    disk_reserve: Bytes,
    installing: Mutex<()>,
    installed_bytes: AtomicU64,
}

impl Agents {
    pub fn new(engine: &Engine, container: &Container<'_>, job: &Job) -> Self {
        Self {
            api: container.api.clone(),
            container: container.name.clone(),
            architecture: engine.architecture.clone(),
            disk: engine.disk_of(job).to_owned(),
            disk_reserve: engine.disk_reserve,
            installing: Mutex::default(),
            installed_bytes: AtomicU64::new(0),
        }
    }

    /// How much of the container's size is this program.
    pub fn size(&self) -> Bytes {
        Bytes(self.installed_bytes.load(Ordering::Relaxed))
    }

    /// Fails if the engine's containers cannot run this program.
    pub fn check_platform(&self) -> Result<(), EngineError> {
        let (os, ours) = (std::env::consts::OS, std::env::consts::ARCH);
        let theirs = self.architecture.as_str();
        // Docker uses the kernel's name for a processor, and Podman uses Go's.
        if os == "linux" && (theirs == ours || theirs == Platform::native().architecture) {
            return Ok(());
        }
        Err(EngineError::Rejection(format!(
            "workspaces, terminals, allowed hosts and access to a running job need pitchin's own \
             program inside the container, but it was built for {os}/{ours} and the container \
             engine runs linux/{}; use a Linux computer with a matching build",
            printable(theirs)
        )))
    }

    /// Uploads this program, unless the container has this version of it.
    pub async fn install(&self) -> Result<(), EngineError> {
        self.check_platform()?;
        let program = Program::get().await.step("read pitchin's own program")?;
        let container = Container { api: &self.api, name: self.container.clone() };
        let _turn = self.installing.lock().await;
        let found = container.fetch(&program::version_path(), files::first_text).await;
        let is_current = found.is_ok_and(|version| version == program.version);
        // A job is stopped when half of the room above the reserve has gone.
        let needed = program.size() + program.size();
        let room = os::free_space(&self.disk).map_or(needed, |free| free - self.disk_reserve);
        if !is_current && room < needed {
            return Err(EngineError::Rejection(format!(
                "copying pitchin into the container needs {needed} free above the disk's reserve, \
                 and there is {room}; free some space"
            )));
        }
        // This comes first, so that the upload is never measured as the job's own writing.
        self.installed_bytes.store(program.size().0, Ordering::Relaxed);
        if is_current { Ok(()) } else { container.add_files(move |to| program.pack(to)).await }
    }

    /// Starts an agent, and returns its stream.
    pub async fn spawn(&self, identity: &Identity) -> Result<Stream, EngineError> {
        self.install().await?;
        self.start(Role::Agent, engine_user(identity)).await
    }

    /// Starts `role` as `user`, or as the job's user if that is empty, and waits until it is ready.
    pub async fn start(&self, role: Role, user: String) -> Result<Stream, EngineError> {
        const STEP: &str = "start pitchin in the container";
        let request = CreateExecOptions {
            cmd: Some(role.command()),
            // An image with no shell has the job's variables in the container's configuration.
            env: Some(vec!["LD_AUDIT=".to_owned(), "LD_PRELOAD=".to_owned()]),
            user: Some(user),
            working_dir: Some("/".to_owned()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let id = self.api.create_exec(&self.container, request).await.step(STEP)?.id;
        let options =
            StartExecOptions { output_capacity: Some(BUFFER_BYTES), ..Default::default() };
        let started = self.api.start_exec(&id, Some(options)).await.step(STEP)?;
        let StartExecResults::Attached { mut output, input } = started else {
            return Err(io::Error::from(io::ErrorKind::NotConnected)).step(STEP);
        };
        let first = until_ready(&mut output).await.step(STEP)?;
        Ok(join(first, output, input))
    }
}

/// An engine takes no list of groups. It looks them up in the container if no group is stated.
fn engine_user(Identity { uid, gid, groups }: &Identity) -> String {
    if groups.iter().all(|group| group == gid) { format!("{uid}:{gid}") } else { uid.to_string() }
}

/// Reads `output` up to a role's sign that it is ready, and returns what came with that sign. The
/// error holds what was printed instead.
pub(super) async fn until_ready(output: &mut Output) -> io::Result<Chunk> {
    let mut printed = Vec::new();
    while printed.len() < MAX_MESSAGE_BYTES
        && let Some(piece) = output.next().await
    {
        match piece.map_err(io::Error::other)? {
            LogOutput::StdOut { message } if message.first() == Some(&READY) => {
                return Ok(message.slice(1..));
            }
            other => printed.extend(other.into_bytes()),
        }
    }
    printed.truncate(MAX_MESSAGE_BYTES);
    Err(io::Error::other(match String::from_utf8_lossy(&printed).trim() {
        "" => "it ended at once; the sandbox may have reached its memory or process limit".into(),
        message => printable(message),
    }))
}

/// The standard output and input of a process as one stream, which starts with `first`.
fn join(first: Chunk, output: Output, input: Input) -> Stream {
    let rest = output.filter_map(|piece| {
        ready(match piece {
            Ok(LogOutput::StdOut { message }) => Some(Ok(message)),
            Ok(_) => None,
            Err(error) => Some(Err(io::Error::other(error))),
        })
    });
    let reader = StreamReader::new(futures::stream::iter([Ok(first)]).chain(rest));
    // Podman holds back a byte that arrives alone, if it could start the key sequence to detach.
    Box::new(tokio::io::join(reader, BufWriter::with_capacity(BUFFER_BYTES, input)))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    fn output(pieces: Vec<LogOutput>) -> Output {
        Box::pin(futures::stream::iter(pieces.into_iter().map(Ok)))
    }

    #[tokio::test]
    async fn the_stream_is_all_standard_output_after_the_sign() {
        let mut output = output(vec![
            LogOutput::StdErr { message: "a warning".into() },
            LogOutput::StdOut { message: "\x06one ".into() },
            LogOutput::StdErr { message: "another".into() },
            LogOutput::StdOut { message: "\x06two".into() },
        ]);
        let first = until_ready(&mut output).await.unwrap();
        let mut text = String::new();
        join(first, output, Box::pin(tokio::io::sink())).read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "one \x06two");
    }

    #[tokio::test]
    async fn a_failed_start_is_explained_by_what_was_printed() {
        let mut output = output(vec![
            LogOutput::StdOut { message: "exec failed: ".into() },
            LogOutput::StdErr { message: "no libc\n".into() },
        ]);
        assert_eq!(until_ready(&mut output).await.unwrap_err().to_string(), "exec failed: no libc");
    }

    #[test]
    fn a_group_is_stated_unless_the_user_has_further_ones() {
        let user =
            |groups: &[u32]| engine_user(&Identity { uid: 7, gid: 8, groups: groups.into() });
        assert_eq!([user(&[]), user(&[8]), user(&[8, 9])], ["7:8", "7:8", "7"]);
    }
}
