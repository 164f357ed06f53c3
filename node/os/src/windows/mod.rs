//! Windows. Each item has a counterpart in `unix`.

pub mod files;
pub mod power;
pub mod process;
mod security;
pub mod socket;
mod sys;
pub mod terminal;
pub mod tree;

pub(crate) use sys::default_next_hop;
