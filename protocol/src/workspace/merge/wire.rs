//! The conversation of one sync with the file server in a workspace.
//!
//! Both ends keep the workspace's last listing, the *view*, so only changes to it are sent. The
//! server lists every path that is in the view or watched, and whatever else it does not ignore.
//!
//! The person's computer speaks first, and says all that it can before it waits.
//!
//! | Sync | From the person's computer | From the workspace |
//! |---|---|---|
//! | Before a command, with an accepted offer | `Open`, `List`, changes, `Finish` | `Opened`, `Listed`, `Finished` |
//! | Before a command, otherwise | `Open`, `List`; `Fetch`; changes, `Finish` | `Opened`, `Changed`, `Listed`; files; `Finished` |
//! | After a command | `Open`, `List`; `Fetch` | `Opened`, `Changed`, `Listed`, small files, `Finished`; files |
//! | After a command, reported | Nothing, since the worker sends `Report` | The same, up to `Finished` |
//!
//! An *offer* holds changes that were planned against the view. The server makes them only if the
//! view still describes its files.
//!
//! Only one end sends at a time. A file's contents travel as the data frames of
//! [`crate::files::wire`], followed by [`Mark::End`].

use serde::{Deserialize, Serialize};

use super::Item;
use crate::codec::{Frame, Message};
use crate::files::TreePath;
use crate::ids::Blake3;
use crate::messages;

/// The most paths in one message.
pub const BATCH: usize = 128;

/// The most ignored paths that one side reports. They fit in one message.
pub const MAX_IGNORED: usize = 500;

/// The most file contents that either end sends before it knows that the other wants them. They
/// are in at most [`BATCH`] files.
pub const MAX_UNASKED_BYTES: u64 = 256 << 10;

messages! {
    /// From the person's computer.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Request {
        /// The first frame.
        0x0851 => Open(Box<Open>),
        /// These paths are to be listed even if they are ignored.
        0x0852 => Watch(Vec<TreePath>),
        /// These paths are to be listed only if they are not ignored, although the view has them.
        0x0853 => Unwatch(Vec<TreePath>),
        /// Answered by [`Reply::Opened`] if it is the first, any number of [`Reply::Changed`], and
        /// then [`Reply::Listed`]. With `true`, an offer follows, which ends in [`Self::Finish`].
        0x0854 => List(bool),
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
        /// The only frame, from the worker. Answered like an `Open` and a `List` after a command,
        /// against whatever view the server has.
        0x085b => Report(Box<Open>),
    }
}

messages! {
    /// From the workspace.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Reply {
        0x0861 => Opened(Opened),
        /// How the files differ from the view.
        0x0862 => Changed(Vec<(TreePath, Option<Item>)>),
        /// After a command, the changed files follow if they are small, and then `Finished`.
        0x0863 => Listed(Listed),
        /// Its contents follow.
        0x0864 => File(TreePath),
        /// A change that was not made, and why.
        0x0865 => Refused((TreePath, String)),
        0x0866 => Finished(Generation),
        /// Before [`Self::Listed`]: each `.git` that is new since the last sync, and each
        /// `.git/index` in which something else is staged. Also those, and the refs that had
        /// moved, of each report since [`Open::generation`]. At most [`BATCH`].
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
    /// Globs that are included only after the command.
    pub get: Vec<String>,
    /// The [digest](super::View::digest) of the sender's view.
    pub view: Blake3,
    /// The latest that the sender knows.
    pub generation: Generation,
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

/// The start of the first answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opened {
    pub generation: Generation,
    /// The digest of the server's view. If it is not that in [`Open`], nothing follows: both ends
    /// empty their views, and the person's computer asks for the listing again.
    pub view: Blake3,
}

/// The end of a listing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// The topmost paths that were ignored.
    pub ignored: Vec<TreePath>,
    /// The offer is being carried out. Otherwise all of it was dropped, also its `Finish`.
    pub accepts_offer: bool,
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

/// What a worker sends to the file server once a command has ended, to have its changes reported.
/// `first` is the first frame of the sync before that command.
pub fn report_request(first: &Frame) -> Option<Frame> {
    let Ok(Some(Request::Open(mut open))) = Request::from_frame(first) else { return None };
    open.scope.include.append(&mut open.get);
    open.is_before_command = false;
    Some(Request::Report(open).to_frame())
}

/// Whether the file server says with `frame` that the workspace is ready for the command.
pub fn is_finished(frame: &Frame) -> bool {
    frame.kind == Reply::Finished(Generation::default()).to_frame().kind
}
