//! Links on Windows, which jobs' inputs and results both need.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

const ERROR_PRIVILEGE_NOT_HELD: i32 = 1314;

/// Makes a link at `path` whose text is `target`, a relative path as Unix spells it.
pub fn create_link(folder: &Dir, path: &Path, target: &[u8]) -> io::Result<()> {
    let target = protocol::files::for_windows(target).map_err(io::Error::other)?;
    // A link's text is never tidied, so it must have Windows's own slashes.
    let target: PathBuf = Path::new(target).components().collect();
    // A link is made either for a folder or for a file, and works only as that.
    let made = match folder.is_dir(path.with_file_name("").join(&target)) {
        true => folder.symlink_dir(target, path),
        false => folder.symlink_file(target, path),
    };
    made.map_err(|error| match error.raw_os_error() {
        Some(ERROR_PRIVILEGE_NOT_HELD) => io::Error::new(
            io::ErrorKind::PermissionDenied,
            "Windows lets this user make no links; turn on Developer Mode, or use copies instead",
        ),
        _ => error,
    })
}
