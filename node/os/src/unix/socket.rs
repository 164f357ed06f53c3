//! A Unix socket in a folder, for this user alone, however long the folder's path is.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

const NAME: &str = "node.sock";
/// A socket's address holds 104 bytes on macOS and 108 on Linux.
const MAX_PATH_BYTES: usize = 100;

/// A connection between a node and a caller of the same user.
pub type LocalStream = UnixStream;

/// The listening end. Dropping it takes the socket out of the folder.
#[derive(Debug)]
pub struct LocalListener {
    listener: UnixListener,
    path: PathBuf,
}

impl LocalListener {
    /// Listens in `folder`. The caller holds the folder's lock, so a socket that is there is stale.
    pub fn bind(folder: &Path) -> io::Result<Self> {
        let path = folder.join(NAME);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        Ok(Self { listener: UnixListener::bind(&Address::of(folder)?.path)?, path })
    }

    /// The next caller. It is an error if that is another user.
    pub async fn accept(&self) -> io::Result<LocalStream> {
        same_user(self.listener.accept().await?.0)
    }
}

impl Drop for LocalListener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Connects to this user's listener in `folder`.
pub async fn connect_local(folder: &Path) -> io::Result<LocalStream> {
    let address = Address::of(folder)?;
    same_user(UnixStream::connect(&address.path).await?)
}

fn same_user(stream: UnixStream) -> io::Result<UnixStream> {
    match stream.peer_cred()?.uid() {
        user if user == rustix::process::geteuid().as_raw() => Ok(stream),
        user => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, format!("its peer is user {user}")))
        }
    }
}

/// A path to the socket that fits in an address, for as long as this lives.
struct Address {
    path: PathBuf,
    _handle: Option<File>,
    link: Option<PathBuf>,
}

impl Address {
    fn of(folder: &Path) -> io::Result<Self> {
        let path = folder.join(NAME);
        if path.as_os_str().len() <= MAX_PATH_BYTES {
            Ok(Self { path, _handle: None, link: None })
        } else if cfg!(target_os = "linux") {
            let handle = File::open(folder)?;
            let path = format!("/proc/self/fd/{}/{NAME}", handle.as_raw_fd()).into();
            Ok(Self { path, _handle: Some(handle), link: None })
        } else {
            let unique = u128::from_le_bytes(crate::random::bytes());
            let link = PathBuf::from(format!("/tmp/pitchin-{unique:x}"));
            std::os::unix::fs::symlink(folder, &link)?;
            Ok(Self { path: link.join(NAME), _handle: None, link: Some(link) })
        }
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        if let Some(link) = &self.link {
            let _ = fs::remove_file(link);
        }
    }
}
