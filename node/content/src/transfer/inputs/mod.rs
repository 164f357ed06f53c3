//! Lists a job's inputs, and reports at once whatever would make their transfer fail.

mod credentials;
pub(crate) mod filter;
pub(crate) mod git;
mod layout;
mod search;
mod walk;

use std::path::{Path, PathBuf};

use api::jobs::Input;

pub use self::credentials::find_credentials;
pub use self::search::search_for_secrets;
use super::{Error, Summary};

/// What goes into a job's `/work`.
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    /// The files and folders that were named. One in an allowed folder has been resolved and
    /// checked already, and a stored one is given by its path.
    pub files: Vec<Input>,
    /// Globs of what stays out.
    pub exclude: Vec<String>,
    /// Whether what git ignores stays out.
    pub gitignore: bool,
    /// A file that travels as [`protocol::files::STDIN_NAME`].
    pub stdin: Option<PathBuf>,
    /// Folders that are never sent when they are met inside another, such as the node's home.
    pub private: Vec<PathBuf>,
}

/// Writes the manifest of `inputs`, and returns once it is on disk. Blocks.
///
/// Small files are copied into the manifest, so they may be edited while the job waits. Any other
/// file must keep its content until it has been sent. The caller has the large ones hashed with
/// [`record_baseline`](super::record_baseline).
pub fn list_inputs(inputs: &Inputs, manifest: &Path) -> Result<Summary, Error> {
    walk::list(inputs, &layout::Layout::of(inputs)?, manifest)
}

/// As [`list_inputs`], for the inputs of several jobs. Each set lies in a folder of its own, as it
/// would in `/work`.
pub fn list_apart(sets: &[Inputs], manifest: &Path) -> Result<Summary, Error> {
    walk::list_apart(sets, manifest)
}

/// The folder that [`list_apart`] gives to the set at `index`. The names sort as the sets do.
pub fn name_of_set(index: usize) -> String {
    format!("{index:08}")
}
