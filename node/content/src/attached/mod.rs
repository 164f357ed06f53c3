//! This computer's folders that own jobs can be given by name: mounts, and caches.

mod caches;
mod input_times;
pub mod mounts;
mod survey;

pub use self::caches::{Caches, InUse, Lease, Returned};
pub use self::input_times::{InputRecord, set_input_times};
