//! Linux and macOS.

pub mod files;
pub mod power;
pub mod process;
pub mod socket;
pub mod terminal;
pub mod tree;
