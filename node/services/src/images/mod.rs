//! Gets a job's image to its worker.
//!
//! The submitter [`resolve`]s a name when the job is made, and [`serve`]s that image to the job's
//! worker. The worker [`obtain`]s it from its own store, a registry or the submitter. Credentials
//! for registries stay on the computer that has them; only layers travel.
//!
//! The job of a community's member never touches the owner's store: see [`Whose`].

pub(crate) use self::calls::ImageService;

mod calls;
mod engine;
mod exchange;
mod handed;
mod lent;
mod obtain;
mod own_peers;
mod resolve;
mod serve;
#[cfg(test)]
mod tests;

pub use handed::adopt;
pub use lent::{Whose, store_for};
pub use obtain::{ObtainError, Open, WithOwnPeers, built, obtain};
pub use own_peers::{Uploads, give_layer};
pub use resolve::{hold, parse_name, pin, ready, refusal, reporter, resolve};
pub use serve::{Trust, serve};
