//! What travels when files do, and the rules that a receiver holds it to.

mod skipped;

pub use skipped::{Skipped, Skips};
