//! Follows a job, a batch or a command: prints its output, handles Ctrl-C, and reports how it ended.

pub mod attached;
pub mod batch;
mod handover;
pub mod interactive;
mod interrupt;
pub mod job;
pub mod several;
pub mod transcript;
