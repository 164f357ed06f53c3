//! The three-way merge between a project folder and its copy in a workspace.
//!
//! Each side lists its files as [`Item`]s. [`MergeState`] holds the version of each path that both
//! last agreed on, and plans what to do about the differences. *Local* is the person's computer,
//! and *remote* is the workspace. Git's metadata is not merged: it is copied one way ([`git`]).

mod decide;
pub mod git;
pub mod index;
mod item;
pub mod names;
mod path_map;
mod state;
#[cfg(test)]
mod tests;
mod view;
pub mod wire;

pub use decide::{Action, Base};
pub use item::{Item, Listing, Obstacle, Stamp};
pub use path_map::{PathMap, inside, within};
pub use state::{Intent, MergeState};
pub use view::View;

/// The most files, folders and links in a project, git's metadata included.
pub const MAX_ENTRIES: usize = 1_000_000;
