//! Follows a job or a batch: prints its output, handles Ctrl-C, and reports how it ended.

pub mod batch;
mod handover;
mod interrupt;
pub mod job;
pub mod several;
pub mod transcript;
