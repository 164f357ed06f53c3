//! This computer's folders that own jobs can be given by name: mounts, and caches.

mod caches;
pub mod mounts;

pub use self::caches::{Caches, InUse, Lease};
