//! Moves one file or folder as it is, for `cp` and for checkpoints.

mod list;
mod place;
mod update;

pub use list::{Listed, list_whole};
pub use place::{Placement, Trust, place};
pub use update::receive_update;
