//! Judges facts about a computer, and says which command fixes each fault. `calls` gathers them.

pub(crate) use self::calls::Doctor;

mod calls;
pub mod computer;
pub mod jobs;
pub mod network;
pub mod sandbox;
mod stewards;
#[cfg(test)]
mod tests;
