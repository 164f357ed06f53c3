//! What a caller can ask of its node: requests, replies and errors, and the local socket that
//! carries them. Every front end is built on these calls, so each rule exists once.

pub mod assistant;
pub mod assistant_workspaces;
pub mod batches;
pub mod builtin;
pub mod cache;
mod call;
pub mod community;
pub mod credits;
pub mod doctor;
pub mod each;
pub mod ending;
mod error;
pub mod files;
mod given;
pub mod here;
pub mod images;
pub mod jobs;
pub mod keyring;
mod local;
pub mod node;
pub mod receipts;
pub mod record;
pub mod schema;
pub mod site;
pub mod socket;
pub mod tasks;
pub mod v1;
pub mod via;
pub mod workspaces;

pub use call::{Call, StreamCall, Update, Updates};
pub use error::{Error, ErrorKind};
pub use local::LocalNode;
pub use record::{Activity, Progress, Tally};
