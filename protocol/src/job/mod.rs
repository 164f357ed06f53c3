//! What a job asks for, and what comes of it.

mod attachment;
mod outcome;
mod spec;

pub use attachment::{Attachment, FolderNameError, Folders, check_folder_name};
pub use outcome::{Backend, Ending, ErrorCode, Limit, Limits, LogSizes, Outcome, Status, Usage};
pub use spec::{Code, Isolation, JobSpec, Placement, SharedInputs, SpecError, Wants};
