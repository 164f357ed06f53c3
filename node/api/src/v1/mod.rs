//! The bodies of the HTTP API, and the calls that they become.
//!
//! A call such as [`Submit`](crate::jobs::Submit) is stored, is hashed into idempotency keys, and
//! has fields that only the node may set. So a request has a plain type of its own. The comments
//! and bounds here become the OpenAPI document, and each request is checked against that.

mod batch;
mod job;
mod sandbox;
mod workspace;

use std::ffi::OsString;
use std::path::Path;

pub use self::batch::BatchRequest;
pub use self::job::{JobRequest, RetryRequest, SaveRequest};
pub use self::workspace::{
    AttachRequest, CommandEnd, CopyRequest, Event, ExecRequest, ExecResult, TerminalSize,
    WorkspaceRequest,
};
use crate::{Error, ErrorKind};

/// The longest time that a request may state: 365 days.
const MAX_MS: u64 = 365 * 24 * 3_600_000;

/// `path`, which the field `name` holds, if it is absolute. The node has its own working folder.
pub fn absolute(name: &str, path: &str) -> Result<OsString, Error> {
    if Path::new(path).is_absolute() && !path.contains('\0') {
        return Ok(path.into());
    }
    Err(crate::schema::refusal(format_args!("`{name}` must be an absolute path, not {path:?}")))
}

fn usage(message: &str) -> Error {
    ErrorKind::Usage.because(message)
}
