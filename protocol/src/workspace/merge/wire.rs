//! The conversation of one sync with the file server in a workspace.
//!
//! Both ends keep the workspace's last listing, the *view*, so only changes to it are sent. The
//! server lists every path that is in the view or watched, and whatever else it does not ignore.
//!
//! Only one end sends at a time. A file's contents travel as the data frames of
//! [`crate::files::wire`], followed by [`Mark::End`].

use serde::{Deserialize, Serialize};

use super::Item;
use crate::files::TreePath;
use crate::ids::Blake3;
use crate::messages;

/// The most paths in one message.
pub const BATCH: usize = 128;

/// The most ignored paths that one side reports. They fit in one message.
pub const MAX_IGNORED: usize = 500;

messages! {
    /// From the person's computer.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Request {
        /// The first frame. Answered by [`Reply::Opened`].
        0x0851 => Open(Box<Open>),
        /// These paths are to be listed even if they are ignored.
        0x0852 => Watch(Vec<TreePath>),
        /// These paths leave the view.
        0x0853 => Unwatch(Vec<TreePath>),
        /// Answered by any number of [`Reply::Changed`], and then [`Reply::Listed`].
        0x0854 => List(()),
        /// Adds files to those that [`Self::Fetch`] sends.
        0x0855 => Want(Vec<TreePath>),
        /// Answered by one [`Reply::File`] for each wanted file, the oldest first.
        0x0856 => Fetch(()),
        /// Deletes something, makes a folder or a link, or changes permissions.
        0x0857 => Set((TreePath, Option<Item>)),
        /// Writes a file. Its contents follow.
        0x0858 => Write(Write),
        /// Answered by any number of [`Reply::Refused`], and then [`Reply::Finished`].
        0x0859 => Finish(()),
        /// Gives an unchanged file a new time, as a [`Write`] with that [`Write::is_tied`] would.
        0x085a => Touch((TreePath, bool)),
    }
}

messages! {
    /// From the workspace.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Reply {
        0x0861 => Opened(Opened),
        /// How the files differ from the view.
        0x0862 => Changed(Vec<(TreePath, Option<Item>)>),
        /// With the topmost paths that were ignored.
        0x0863 => Listed(Vec<TreePath>),
        /// Its contents follow.
        0x0864 => File(TreePath),
        /// A change that was not made, and why.
        0x0865 => Refused((TreePath, String)),
        0x0866 => Finished(Generation),
        /// Before [`Self::Listed`]: each `.git` that is new since the last sync, and each
        /// `.git/index` in which something else is staged. At most [`BATCH`].
        0x0867 => GitChanged(Vec<TreePath>),
    }
}

messages! {
    /// From either end.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Mark {
        /// Ends a file's contents, with their hash. `None` if the file could not be read.
        0x086a => End(Option<Blake3>),
        /// Ends the sync, with the reason.
        0x086b => Failed(String),
    }
}

/// The start of a sync.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    pub scope: Scope,
    /// The [`digest`](super::digest) of the sender's view.
    pub view: Blake3,
    pub is_before_command: bool,
    /// Another command is running in the workspace.
    pub is_busy: bool,
}

/// Which paths are synced.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// The ignore rules that are not in the project's own `.gitignore` files, the weakest first.
    /// `None` if the project is not in a git work tree.
    pub ignores: Option<Vec<IgnoreFile>>,
    /// Globs of what is synced even if it is ignored.
    pub include: Vec<String>,
    /// Globs of what is never synced.
    pub exclude: Vec<String>,
    /// The paths that the command line names.
    pub named: Vec<TreePath>,
}

/// Ignore rules that reach the project from outside it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct IgnoreFile {
    /// The project, relative to the folder that the rules are for.
    pub project: TreePath,
    pub text: String,
}

/// The answer to [`Open`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opened {
    pub generation: Generation,
    /// Whether the two views are equal. If not, both ends start from an empty one.
    pub has_view: bool,
}

/// Shows whether a workspace's files can have changed other than through its commands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    /// Drawn at random, and again after the worker has rebooted or the folder was replaced.
    pub epoch: [u8; 16],
    /// Counts the syncs that found or made a change.
    pub count: u64,
}

impl Generation {
    /// Whether the workspace still has all that it had at `earlier`.
    pub fn continues(self, earlier: Self) -> bool {
        self.epoch == earlier.epoch && self.count >= earlier.count
    }
}

/// A file to write. It gets the workspace's present time, later than that of the file before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    pub path: TreePath,
    pub mode: u32,
    /// It gets the same time as the file before it instead.
    pub is_tied: bool,
}
