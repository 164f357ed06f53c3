//! What a local caller can ask of its node. Every face is built on these calls, so a rule exists
//! once.

mod call;
mod error;
pub mod jobs;
pub mod node;
pub mod record;

pub use call::{Activity, Call, Progress, Update, Updates};
pub use error::{Error, ErrorKind};
