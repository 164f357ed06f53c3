//! Why a job's specification is refused.

use serde::{Deserialize, Serialize};

use super::{JobSpec, Wants};
use crate::hint;
use crate::hint::{Advice, Hint, Param};
use crate::job::attachment::{FolderNameError, MAX_ATTACHMENTS};
use crate::job::workspace::WorkspaceSpec;
use crate::job::{AllowedHost, Launch};
use crate::units::{Bytes, show_duration};

/// Why a job is not well formed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum SpecError {
    /// The `host` image has no command of its own.
    #[error("there is no command to run")]
    NoCommand,
    /// The `host` image cannot be changed.
    #[error("a set-up step cannot change `host`, which is the worker's own system")]
    SetupOnHost,
    /// The text of the job is over [`JobSpec::MAX_TEXT`].
    #[error(
        "the command and environment take {0}, and the limit is {max}",
        max = JobSpec::MAX_TEXT
    )]
    TooLong(Bytes),
    /// No program can be given such text.
    #[error("the command or environment holds a NUL byte")]
    Nul,
    /// An environment variable has no usable name.
    #[error("{0:?} is not a valid name for an environment variable")]
    EnvName(String),
    /// A mount or a cache has no usable name.
    #[error(transparent)]
    FolderName(#[from] FolderNameError),
    /// There are too many of them, or one cache is named twice.
    #[error("a job takes at most {MAX_ATTACHMENTS} mounts and caches, and each cache once")]
    Attachments,
    /// The place of one is no usable path.
    #[error("{0:?} cannot be the place of a mount or a cache")]
    AttachmentPath(String),
    /// The place of one holds, or lies in, something else.
    #[error("no mount or cache can be at {0:?}, which overlaps {1:?}")]
    Overlap(String, String),
    /// A virtual machine cannot be given a folder.
    #[error("a job in a virtual machine cannot have a mount or a cache")]
    AttachmentsInVm,
    /// A limit is so low that nothing could run.
    #[error("a {limit} of {stated} is below the minimum of {least}")]
    TooLittle {
        /// Which limit.
        limit: String,
        /// What was asked for.
        stated: String,
        /// What would be accepted.
        least: String,
    },
    /// The timeout is over [`Wants::MAX_TIMEOUT`].
    #[error("the timeout is above the maximum of {}", show_duration(Wants::MAX_TIMEOUT))]
    TimeoutTooLong,
    /// The grace period is over [`JobSpec::MAX_GRACE`].
    #[error("the grace period is above the maximum of {}", show_duration(JobSpec::MAX_GRACE))]
    GraceTooLong,
    /// There are more globs than [`JobSpec::MAX_GETS`], or one is too long.
    #[error(
        "a job takes at most {} output patterns, of up to {} bytes each",
        JobSpec::MAX_GETS,
        JobSpec::MAX_GET_BYTES
    )]
    TooManyGets,
    /// [`Launch::user`] is malformed.
    #[error(
        "the user must be USER or USER:GROUP, each a number or a name of up to {} \
         bytes, such as 1000:1000",
        Launch::MAX_NAME
    )]
    User,
    /// [`Launch::workdir`] is malformed.
    #[error(
        "the working directory must be a path of up to {} bytes without `..`, such as \
         /app",
        Launch::MAX_PATH
    )]
    Workdir,
    /// [`Launch::entrypoint`] is malformed.
    #[error("the entrypoint must be one program's name of up to {} bytes", Launch::MAX_PATH)]
    Entrypoint,
    /// There are set-up files and no step, too many of them, or one has no usable path.
    #[error(
        "set-up files need a set-up step, and there may be at most {}, with paths of \
         up to {} bytes under /work",
        JobSpec::MAX_SETUP_FILES,
        Launch::MAX_PATH
    )]
    SetupFiles,
    #[error(
        "{0:?} cannot name a workspace: use up to {max} letters, digits, `-`, `_` and `.`, starting \
         with a letter or a digit, and not `last`",
        max = WorkspaceSpec::MAX_NAME_BYTES
    )]
    WorkspaceName(String),
    #[error(
        "a virtual machine cannot be a workspace, or have a terminal, a checkpoint or allowed hosts"
    )]
    AccessInVm,
    #[error("a workspace keeps all of its files, so it takes no cache")]
    CacheInWorkspace,
    #[error("a job can list at most {} hosts", AllowedHost::MAX)]
    TooManyHosts,
    #[error("a job with the worker's whole network cannot also be limited to listed hosts")]
    HostsWithNetwork,
    #[error("the checkpoint must be a folder inside /work, such as checkpoints")]
    Checkpoint,
}

impl Advice for SpecError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::NoCommand => hint!["give one as ", Param::Command],
            Self::SetupOnHost => hint!["name an image, such as python:3.12-slim"],
            Self::TooLong(..) => hint!["send long text with ", Param::File],
            Self::Nul => hint!["send binary data with ", Param::File],
            Self::EnvName(..) => {
                hint!["give ", Param::Env, " a name that is not empty and has no `=`"]
            }
            Self::Overlap(..) => hint!["choose another folder"],
            Self::Entrypoint => hint!["put its arguments after `--`"],
            _ => return None,
        })
    }
}
