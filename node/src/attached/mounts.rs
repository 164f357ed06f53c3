//! The folders that the owner offers as `mounts.NAME`. These calls block.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use globset::GlobBuilder;
use protocol::batch::MAX_ITEMS;

use crate::home::Home;

/// `folder` as it really is, if jobs may be shown it. The error says why not.
pub fn resolve(folder: &Path, home: &Home) -> Result<PathBuf, String> {
    let real =
        fs::canonicalize(folder).map_err(|error| format!("cannot open {folder:?}: {error}"))?;
    if !real.is_dir() {
        return Err(format!("{folder:?} is not a folder"));
    }
    if real.starts_with(home.path()) || home.path().starts_with(&real) {
        return Err(format!(
            "{folder:?} overlaps pitchin's home, which holds its keys; name a folder inside or beside it"
        ));
    }
    Ok(real)
}

/// The paths in `folder` that match `pattern`, in order. As in a shell, a wildcard stays within one
/// name and passes over a leading dot. No link is followed on the way.
pub fn matches(folder: &Path, pattern: &str) -> Result<Vec<String>, String> {
    let top = Dir::open_ambient_dir(folder, cap_std::ambient_authority())
        .map_err(|error| error.to_string())?;
    let mut found = vec![String::new()];
    for step in pattern.split('/').filter(|step| !step.is_empty()) {
        let glob = GlobBuilder::new(step).literal_separator(true).build();
        let glob = glob.map_err(|error| error.to_string())?.compile_matcher();
        let fits = |name: &str| {
            name == step
                || (glob.is_match(name) && (step.starts_with('.') || !name.starts_with('.')))
        };
        let mut deeper = Vec::new();
        for parent in &found {
            let names =
                open(&top, parent).and_then(|dir| dir.entries()).into_iter().flatten().flatten();
            let names = names.filter_map(|entry| entry.file_name().into_string().ok());
            let paths = names.filter(|name| fits(name)).map(|name| format!("{parent}/{name}"));
            deeper.extend(paths.take(MAX_ITEMS + 1 - deeper.len()));
        }
        if deeper.len() > MAX_ITEMS {
            return Err(format!(
                "over {MAX_ITEMS} names match, which is the most that a batch takes"
            ));
        }
        found = deeper;
    }
    found.sort_unstable();
    Ok(found.into_iter().map(|path| path.trim_start_matches('/').into()).collect())
}

fn open(top: &Dir, path: &str) -> io::Result<Dir> {
    let mut names = path.split('/').filter(|name| !name.is_empty());
    names.try_fold(top.try_clone()?, |dir, name| dir.open_dir_nofollow(name))
}
