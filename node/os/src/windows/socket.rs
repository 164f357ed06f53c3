//! A named pipe for a folder, for this user alone.
//!
//! All users share the names of pipes. So the name is random, and is kept in the folder, where
//! nobody else can learn it before it is taken. A caller checks the pipe's owner all the same,
//! since a name outlives a node that crashes.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::net::windows::named_pipe::{
    ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions,
};
use tokio::sync::Mutex;
use tokio_util::either::Either;
use windows_sys::Win32::Foundation::ERROR_PIPE_BUSY;

use super::security::Descriptor;

const NAME: &str = "node.pipe";
const PREFIX: &str = r"\\.\pipe\pitchin-";
/// How often a caller tries, a millisecond or more apart, while others are being let in.
const TRIES: usize = 1000;

/// A connection between a node and a caller of the same user.
pub type LocalStream = Either<NamedPipeServer, NamedPipeClient>;

/// The listening end. Dropping it takes the pipe's name out of the folder.
#[derive(Debug)]
pub struct LocalListener {
    /// The instance for the next caller. There always is one, so the name is never free.
    waiting: Mutex<NamedPipeServer>,
    pipe: String,
    path: PathBuf,
}

impl LocalListener {
    /// Listens for `folder`. The caller holds the folder's lock, so a name that is there is stale.
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let unique = format!("{:032x}", u128::from_le_bytes(crate::random::bytes()));
        let (pipe, path) = (format!("{PREFIX}{unique}"), folder.join(NAME));
        let waiting = Mutex::new(instance(&pipe, true)?);
        fs::write(&path, unique)?;
        Ok(Self { waiting, pipe, path })
    }

    /// The next caller. Windows turns other users away.
    pub async fn accept(&self) -> io::Result<LocalStream> {
        let mut waiting = self.waiting.lock().await;
        let connected = waiting.connect().await;
        let taken = std::mem::replace(&mut *waiting, instance(&self.pipe, false)?);
        connected.map(|()| Either::Left(taken))
    }
}

impl Drop for LocalListener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn instance(pipe: &str, first: bool) -> io::Result<NamedPipeServer> {
    let mut options = ServerOptions::new();
    Descriptor::private()?
        .create_pipe(options.first_pipe_instance(first).reject_remote_clients(true), pipe)
}

/// Connects to this user's listener for `folder`.
pub async fn connect_local(folder: &Path) -> io::Result<LocalStream> {
    let pipe = format!("{PREFIX}{}", fs::read_to_string(folder.join(NAME))?);
    for _ in 0..TRIES {
        let client = match ClientOptions::new().open(&pipe) {
            Err(error) if error.raw_os_error() == Some(ERROR_PIPE_BUSY.cast_signed()) => {
                tokio::time::sleep(Duration::from_millis(1)).await;
                continue;
            }
            opened => opened?,
        };
        return match Descriptor::of(&client)?.is_mine()? {
            true => Ok(Either::Right(client)),
            false => Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is another user's")),
        };
    }
    Err(io::ErrorKind::TimedOut.into())
}
