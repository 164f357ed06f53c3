//! All that this crate does differently from one operating system to the next.

#[cfg(unix)]
mod unix;

#[cfg(unix)]
pub use unix::{files::*, power::*, process::*, socket::*, tree};
