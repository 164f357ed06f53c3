//! The folders that the owner offers as `mounts.NAME`. These calls block.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cap_std::fs::Dir;
use globset::{GlobBuilder, GlobMatcher};
use protocol::batch::MAX_ITEMS;
use protocol::files::TreePath;
use protocol::job::MountError;
use store::home::Home;
use store::settings::Settings;

/// The real folder of the mount `name`, if jobs may be shown it. The error says why not.
pub fn resolve(name: &str, settings: &Settings, home: &Home) -> Result<PathBuf, MountError> {
    let folder = settings.mounts.get(name).ok_or(MountError::NotOffered)?;
    let path = format!("{folder:?}");
    let real = fs::canonicalize(folder)
        .map_err(|error| MountError::Unopenable { path: path.clone(), cause: error.to_string() })?;
    if !real.is_dir() {
        return Err(MountError::NotAFolder { path });
    }
    if real.starts_with(home.path()) || home.path().starts_with(&real) {
        return Err(MountError::OverlapsHome { path });
    }
    for writable in &settings.writable_mounts {
        let other = settings.mounts.get(writable).and_then(|it| fs::canonicalize(it).ok());
        if other.is_some_and(|other| leads_through(folder, &other)) {
            return Err(MountError::InsideWritable { path, writable: writable.clone() });
        }
    }
    Ok(real)
}

/// Whether following `path`, links included, looks up any name inside the real `folder`.
fn leads_through(path: &Path, folder: &Path) -> bool {
    // From the top down, so that no link inside `folder` is ever followed.
    Vec::from_iter(path.ancestors()).into_iter().rev().any(|step| {
        let Some(parent) = step.parent().and_then(|it| fs::canonicalize(it).ok()) else {
            return false;
        };
        let link = step.file_name().and_then(|name| fs::read_link(parent.join(name)).ok());
        parent.starts_with(folder) || link.is_some_and(|to| leads_through(&parent.join(to), folder))
    })
}

/// The paths in `folder` that match `pattern`, in order.
///
/// As in a shell, a wildcard stays within one name and passes over a leading dot, and `**` stands
/// for any number of folders but enters no link. No link is followed out of `folder`. A folder that
/// could hold a match and cannot be read is an error.
pub fn matches(folder: &Path, pattern: &str) -> Result<Vec<String>, MountError> {
    let top = Dir::open_ambient_dir(folder, cap_std::ambient_authority()).map_err(|error| {
        MountError::Unopenable { path: format!("{folder:?}"), cause: error.to_string() }
    })?;
    let steps = pattern.split('/').filter(|step| !step.is_empty()).map(Step::new);
    let mut search = Search { top, steps: steps.collect::<Result<_, _>>()?, found: Vec::new() };
    if search.steps.is_empty() {
        return Ok(vec![String::new()]);
    }
    search.visit(Path::new(""), BTreeSet::from([0]))?;
    search.found.sort_unstable();
    Ok(search.found)
}

/// The part of a pattern between two slashes.
struct Step {
    text: String,
    glob: GlobMatcher,
}

impl Step {
    fn new(text: &str) -> Result<Self, MountError> {
        let glob = GlobBuilder::new(text).literal_separator(true).build();
        let glob = glob.map_err(|error| MountError::Pattern(error.to_string()))?.compile_matcher();
        Ok(Self { text: text.into(), glob })
    }

    fn is_recursive(&self) -> bool {
        self.text == "**"
    }

    fn fits(&self, name: &OsStr) -> bool {
        let is_hidden = name.as_encoded_bytes().starts_with(b".") && !self.text.starts_with('.');
        name == &*self.text || (!is_hidden && self.glob.is_match(name))
    }
}

struct Search {
    top: Dir,
    steps: Vec<Step>,
    found: Vec<String>,
}

impl Search {
    /// Searches `folder`, whose names are tried against the steps at these `positions`.
    fn visit(&mut self, folder: &Path, mut positions: BTreeSet<usize>) -> Result<(), MountError> {
        if folder.components().count() > TreePath::MAX_DEPTH {
            return Err(MountError::TooDeep { path: format!("{folder:?}") });
        }
        // `**` may stand for no folder at all.
        for position in 1..self.steps.len() {
            if self.steps[position - 1].is_recursive() && positions.contains(&(position - 1)) {
                positions.insert(position);
            }
        }
        let unreadable = |error: io::Error| MountError::Unreadable {
            path: format!("{folder:?}"),
            cause: error.to_string(),
        };
        let entries = match self.top.read_dir(Path::new(".").join(folder)) {
            // It belongs to the file system, and only root may read it.
            Err(_) if folder.ends_with("lost+found") => return Ok(()),
            entries => entries.map_err(unreadable)?,
        };
        for entry in entries {
            let entry = entry.map_err(unreadable)?;
            let (name, kind) = (entry.file_name(), entry.file_type().map_err(unreadable)?);
            let path = folder.join(&name);
            let (mut is_match, mut inside) = (false, BTreeSet::new());
            for &position in positions.iter().filter(|at| self.steps[**at].fits(&name)) {
                let is_last = position + 1 == self.steps.len();
                is_match |= is_last;
                if self.steps[position].is_recursive() {
                    inside.extend(kind.is_dir().then_some(position));
                } else if !is_last && self.top.is_dir(&path) {
                    inside.insert(position + 1);
                }
            }
            if is_match {
                self.add(&path)?;
            }
            if !inside.is_empty() {
                self.visit(&path, inside)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path) -> Result<(), MountError> {
        let names: Option<Vec<_>> = path.iter().map(OsStr::to_str).collect();
        let names = names.ok_or_else(|| MountError::NotUtf8 { path: format!("{path:?}") })?;
        if self.found.len() == MAX_ITEMS {
            return Err(MountError::TooManyMatches(MAX_ITEMS));
        }
        self.found.push(names.join("/"));
        Ok(())
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_path_leads_through_a_folder_by_any_link_on_its_way() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        for folder in ["data/sub", "beside"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        for (link, target) in [("data/out", "../beside"), ("in", "data/out"), ("alias", "data")] {
            symlink(target, top.join(link)).unwrap();
        }
        let leads = |path| leads_through(&top.join(path), &top.join("data"));
        assert_eq!(["data/sub", "data/out", "in", "in/", "alias/sub"].map(leads), [true; 5]);
        assert_eq!(["", "data", "data/", "alias", "beside"].map(leads), [false; 5]);
    }
}
