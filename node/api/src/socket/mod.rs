//! The api's calls, carried between processes of one user over a socket in the home.
//!
//! A connection carries one call: a request, any number of updates, then a reply or an error.
//! Closing it drops the call. Nothing is buffered for a slow caller but a few updates.
//!
//! After the reply to a [`StreamCall`](crate::StreamCall), the connection is a plain byte stream.

mod client;
mod packet;
mod server;
#[cfg(test)]
mod tests;

pub use client::{CallError, Client};
pub use packet::{LARGEST_BYTES, Packet};
pub use server::{Answer, Handler, Server, converse};
