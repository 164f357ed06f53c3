//! Every decision that pitchin makes, with no I/O.
//!
//! State machines take an event and the time, and return effects. Randomness is an argument, and
//! "written to disk" is an event, so a simulator can crash a node between any two steps. File
//! bytes never pass through here. This crate's Rust interface is internal to pitchin.

// A peer's input must never reach a panic.
#![warn(clippy::expect_used, clippy::panic)]

pub mod accounting;
pub mod address;
pub mod advert;
pub mod availability;
pub mod batch;
pub mod codec;
pub mod community;
pub mod credits;
pub mod deal;
pub mod egress;
pub mod eviction;
pub mod files;
pub mod handover;
pub mod hint;
pub mod ids;
pub mod image;
pub mod job;
pub mod keyring;
pub mod ledger;
pub mod lending;
pub mod pairing;
pub mod placement;
pub mod port_mapping;
pub mod reach;
pub mod receipt;
mod recent;
pub mod resources;
pub mod role;
mod schema;
pub mod sharing;
pub mod signed;
pub mod submitter;
pub mod sync;
pub mod template;
pub mod text;
pub mod time;
pub mod units;
pub mod web;
pub mod wire;
pub mod worker;
pub mod workspace;

#[cfg(test)]
mod fixtures;
#[cfg(test)]
mod golden;
