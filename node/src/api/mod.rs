//! What a local caller can ask of its node. Every face is built on these calls, so a rule exists
//! once.

mod answer;
pub mod assistant;
pub mod batches;
pub mod cache;
mod call;
pub mod community;
pub mod credits;
pub mod doctor;
mod error;
pub mod files;
pub mod images;
pub mod jobs;
pub mod keyring;
pub mod node;
pub mod record;
pub mod schema;
pub mod tasks;
pub mod via;

pub use answer::Api;
pub(crate) use call::calls;
pub use call::{Activity, Call, Progress, Tally, Update, Updates};
pub use error::{Error, ErrorKind};
