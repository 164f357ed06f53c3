//! The format of a file transfer, and the rules that its receiver enforces.
//!
//! A transfer is a listing of [`Entry`]s, which a [`Checker`] admits one by one, and then the bytes
//! of its files in windows of chunks ([`wire`]). `docs/files.md` gives the reasons.

pub mod bulk;
mod check;
mod entry;
mod path;
mod skipped;
mod version;
mod windows;
pub mod wire;

pub use check::{Checker, Folding, ListingError, Totals};
pub use entry::{Entry, Kind, LinkTarget, Modified};
pub use path::{PathError, TreePath};
pub use skipped::{Skipped, Skips};
pub use version::Version;
pub use windows::{NotForWindows, for_windows};

/// The input that holds a job's standard input. The worker moves it away before the start.
pub const STDIN_NAME: &str = ".pitchin-stdin";

/// The input folder that holds the files of `--setup-file`. The worker moves it away too.
pub const SETUP_FOLDER: &str = ".pitchin-setup";

/// The prefix of the temporary folders in which results are gathered. No listing may use it.
pub const STAGING_PREFIX: &str = ".pitchin-staging-";

/// The most files, folders and links in one listing.
pub const MAX_ENTRIES: u64 = 10_000_000;
