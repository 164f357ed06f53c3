//! Moves files between this computer and a running sandbox.
//!
//! [`serve`] runs inside the sandbox. A [`Merger`] talks to it to merge a project folder with its
//! copy in a workspace, by the rules of [`protocol::workspace::merge`]. As in a transfer, each end
//! works on a thread of its own, and stops when its future is dropped.

mod client;
pub mod copy;
mod hashes;
mod link;
mod log;
mod repository;
mod scan;
mod server;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod tree;
mod writers;

use std::path::{Component, Path, Prefix};
use std::sync::LazyLock;
use std::time::Duration;

use api::ErrorKind;
use futures::future::BoxFuture;
use os::frames::Stream;

pub use self::client::Merger;
use self::server::Server;
use crate::transfer::error::shown;

/// How long each side keeps a project's index in memory after its last sync.
const KEEP_INDEX: Duration = Duration::from_secs(10 * 60);

/// Opens a stream to the file server of one sandbox.
pub type Opener = dyn Fn() -> BoxFuture<'static, Result<Stream, api::Error>> + Send + Sync;

/// The file server. It answers one stream, with the working folder as the project.
pub fn serve(stream: Stream) -> BoxFuture<'static, ()> {
    static SERVER: LazyLock<Server> = LazyLock::new(Server::in_sandbox);
    Box::pin(async move { SERVER.answer(stream).await })
}

/// The path in a workspace of the project at `root`: the same, or `/c/Users` for `C:\Users`.
pub fn path_inside(root: &Path) -> Result<String, api::Error> {
    let refuse = |why: &str| {
        ErrorKind::Usage.because(format_args!("{} cannot be a project, since {why}", shown(root)))
    };
    let mut names = Vec::new();
    for component in root.components() {
        match component {
            Component::Prefix(prefix) => match prefix.kind() {
                Prefix::Disk(drive) | Prefix::VerbatimDisk(drive) => {
                    names.push(char::from(drive).to_ascii_lowercase().to_string());
                }
                Prefix::UNC(server, share) | Prefix::VerbatimUNC(server, share) => {
                    names.extend([server, share].map(|name| name.to_string_lossy().into_owned()));
                }
                _ => return Err(refuse("it is not on a drive or a network share")),
            },
            Component::RootDir | Component::CurDir => {}
            Component::ParentDir => return Err(refuse("its path holds `..`")),
            Component::Normal(name) => {
                names.push(name.to_str().ok_or_else(|| refuse("its path is not UTF-8"))?.into());
            }
        }
    }
    if !root.is_absolute() || names.is_empty() {
        return Err(refuse("it is not an absolute path below the root folder"));
    }
    Ok(format!("/{}", names.join("/")))
}
