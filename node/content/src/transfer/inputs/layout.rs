//! Where each named input goes in `/work`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use api::jobs::{Access, Input};
use protocol::files::{STAGING_PREFIX, STDIN_NAME, TreePath};
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::text::printable;

use super::Inputs;
use crate::transfer::error::shown;
use crate::transfer::{Error, disk};

/// One place in `/work`, and the places inside it that inputs were given.
#[derive(Default)]
pub struct Layout {
    /// The input that goes to exactly this place, with its links resolved.
    pub source: Option<PathBuf>,
    pub inside: BTreeMap<Vec<u8>, Layout>,
}

impl Layout {
    /// The layout of `/work` itself.
    pub fn of(inputs: &Inputs) -> Result<Self, Error> {
        let mut work = Self::default();
        for input in &inputs.files {
            let source = match input.access {
                Access::Allowed => PathBuf::from(&input.source),
                Access::Anywhere | Access::Stored => resolve(input.source.as_ref())?,
            };
            let path = destination(input, source.is_dir())?;
            let place =
                path.names().fold(&mut work, |at, name| at.inside.entry(name.into()).or_default());
            if let Some(other) = place.source.as_ref().filter(|other| **other != source) {
                return Err(clash(other, &source, &path));
            }
            place.source = Some(source);
        }
        if let Some(stdin) = &inputs.stdin {
            work.inside.entry(STDIN_NAME.into()).or_default().source = Some(resolve(stdin)?);
        }
        Ok(work)
    }

    /// Whether `path` is an input or is inside one.
    pub fn covers(&self, path: &TreePath) -> bool {
        let mut at = self;
        for name in path.names() {
            match at.inside.get(name) {
                Some(inner) if at.source.is_none() => at = inner,
                _ => return at.source.is_some(),
            }
        }
        true
    }

    /// An input at this place or inside it, to name in an error.
    pub fn any_source(&self) -> &Path {
        let inner = || self.inside.values().next().map_or(Path::new(""), Self::any_source);
        self.source.as_deref().unwrap_or_else(inner)
    }
}

/// The error for two inputs that both need `path`.
pub fn clash(one: &Path, other: &Path, path: &TreePath) -> Error {
    let text = format!("{} and {} both need /work/{path}", shown(one), shown(other));
    Error::Source(Notice::new(text, hint!["send one elsewhere with ", Param::FileAt]))
}

fn resolve(source: &Path) -> Result<PathBuf, Error> {
    source.canonicalize().map_err(|cause| Error::unreadable(shown(source), cause))
}

fn destination(input: &Input, is_folder: bool) -> Result<TreePath, Error> {
    let source = Path::new(&input.source);
    let refuse = |why: &dyn std::fmt::Display| {
        let typed = printable(&input.destination.to_string_lossy());
        Error::Source(format!(
            "cannot send {} to \"{typed}\": {why}; give a path inside /work, such as data/a.csv",
            shown(source)
        ).into())
    };
    let typed = disk::portable(&input.destination);
    let typed =
        if typed == b"/work" { &[] } else { typed.strip_prefix(b"/work/").unwrap_or(&typed) };
    let mut path = TreePath::typed(typed).map_err(|why| refuse(&why))?;
    // As with `cp`, a file that is sent to a folder keeps its name.
    if !is_folder && (path.is_root() || typed.ends_with(b"/")) {
        let name = disk::portable(source.file_name().unwrap_or_default());
        path = path.join(&name).map_err(|why| refuse(&why))?;
    }
    let staging = path.names().any(|name| name.starts_with(STAGING_PREFIX.as_bytes()));
    if staging || path.names().next() == Some(STDIN_NAME.as_bytes()) {
        return Err(refuse(&"pitchin keeps that name for itself"));
    }
    Ok(path)
}
