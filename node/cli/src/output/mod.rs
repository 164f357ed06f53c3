//! Formats replies as text, and writes to the terminal.

pub mod console;
pub mod describe;
mod progress;
pub mod table;
