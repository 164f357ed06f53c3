//! The back end that hands a job to Docker or Podman.

mod addresses;
mod client;
mod error;

pub use addresses::usual_addresses;
pub use client::{Client, Flavor};
pub use error::EngineError;
