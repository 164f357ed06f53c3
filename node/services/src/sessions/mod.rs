//! Drives [`protocol::workspace::session`] with real streams, on the origin and on the worker.

mod endpoint;
mod origin;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use self::origin::{Resumed, relay};
pub(crate) use self::worker::Sessions;
