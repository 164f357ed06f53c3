//! All that this crate does differently from one operating system to the next.

pub mod awake;
pub mod cgroups;
pub mod clock;
pub mod memory;
pub mod service;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::{files::*, power::*, process::*, socket::*, tree};
#[cfg(windows)]
pub use windows::{files::*, power::*, process::*, socket::*, tree};
