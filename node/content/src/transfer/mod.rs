//! Moves trees of files between computers, or within one, over any byte stream.
//!
//! [`list_inputs`] and [`list_outputs`] write a *manifest*: a file that says what is to be sent and
//! where it lies. [`send`] serves one to a peer, who takes it with [`receive`] (inputs, straight
//! into place) or [`deliver`] (outputs, staged and synced). Each can be called again after any
//! failure, and then moves only what is missing.
//!
//! A transfer does its disk work on a thread of its own, in plain blocking code, while a task
//! carries its frames. Dropping its future cancels it: once the drop has returned, nothing more is
//! created. Links in a path are followed once, where it comes in, and never after that (see
//! [`os::direct`]).
//!
//! `docs/files.md` has the protocol, the bounds and the reasons.

mod baseline;
mod claims;
mod counter;
mod cut;
mod deliver;
pub(crate) mod disk;
pub(crate) mod error;
mod fetch;
mod fingerprint;
pub(crate) mod gate;
mod index;
pub(crate) mod inputs;
mod kept;
mod listing;
mod manifest;
mod merge;
mod names;
mod outputs;
pub(crate) mod pack;
mod pins;
mod receive;
pub(crate) mod records;
mod save;
mod seen;
mod send;
mod sink;
mod source;
pub(crate) mod space;
mod staging;
#[cfg(test)]
#[cfg(unix)]
mod tests;
mod whole;
pub(crate) mod wire;
mod withdraw;
mod writeback;

pub use baseline::record_baseline;
pub use claims::Claims;
pub use counter::ByteCounter;
pub use deliver::{Delivered, Delivery, abandon, deliver};
pub use error::Error;
pub(crate) use error::sanitize;
pub use fingerprint::{
    DeliveredFiles, are_folders_older, contents, file_hashes, fingerprint, stamp, totals_if_older,
};
pub use index::{hash_index, list_copy, outputs};
pub use inputs::{
    Inputs, find_credentials, list_apart, list_inputs, name_of_set, search_for_secrets,
};
pub use kept::{InputCache, InputCaches, KeptInput, SourceCache};
pub use manifest::{Summary, read as read_manifest};
pub use merge::{Merge, Merged};
pub use outputs::{list_outputs, list_outputs_without_git};
pub use pins::pin;
pub use receive::{Expect, Origin, receive, sync_received};
pub use save::{find_output, save, save_from};
pub use send::{Uploads, send, send_and_keep, send_to_keep};
pub use staging::check_destination;
pub(crate) use whole::{Listed, Placement, Trust, list_whole, place, receive_update};
pub use withdraw::withdraw;
pub use writeback::sync_growing_outputs;
