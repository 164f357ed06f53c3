//! Windows. Each item has a twin in `unix`, which does the same job.

pub mod files;
pub mod power;
pub mod process;
mod security;
pub mod socket;
mod sys;
pub mod tree;
