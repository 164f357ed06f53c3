//! A job's specification and its outcome.

mod allowed_host;
mod attachment;
mod install;
mod key;
mod launch;
mod outcome;
mod package;
pub mod privacy;
mod program;
mod spec;
mod users;
pub(crate) mod workspace;

pub use allowed_host::{AllowedHost, AllowedHostError};
pub use attachment::{Attachment, FolderNameError, Folders, MountError, check_folder_name};
pub use install::{Install, RefusedHosts};
pub use key::InputHashes;
pub use launch::Launch;
pub use outcome::{Backend, Ending, ErrorCode, Limit, Limits, LogSizes, Outcome, Status, Usage};
pub use package::{Installer, PackageError};
pub use program::Program;
pub use spec::{Code, FEATURES, Isolation, JobSpec, Placement, SharedInputs, SpecError, Wants};
pub use users::UserChange;
