//! Keeps a command from changing the rules so that it is sent more files. These calls block.
//!
//! Rules are compared as text. Matching them here would miss a pattern that git reads differently.

use std::io::Read;

use protocol::files::TreePath;
use protocol::workspace::merge::Item;

use super::survey::Survey;
use crate::project::{FILE_NAME, excludes_in};
use crate::workspace::scan::Index;
use crate::workspace::tree::{Draft, Tree};

const MAX_FILE_BYTES: u64 = 1 << 20;

type Rules = Vec<Vec<u8>>;

/// Whether replacing what is at `path` could have a file sent that the rules leave out. `draft` has
/// the new contents, unless the path is to be no file.
pub fn could_expose(
    survey: &Survey,
    index: &Index,
    path: &TreePath,
    draft: Option<&Draft<'_>>,
) -> bool {
    let Some((folder, name)) = path.split() else { return false };
    let local = index.items.get(path);
    let loosens = |parse: fn(&[u8]) -> Rules| {
        let rules = |file: Option<&TreePath>| match file {
            Some(file) => read(&survey.tree, file).map(|bytes| parse(&bytes)),
            None => Some(Rules::new()),
        };
        let old = rules(matches!(local, Some(Item::File { .. })).then_some(path));
        let new = rules(draft.map(|draft| &draft.path));
        old.zip(new).is_none_or(|(old, new)| !only_adds(&old, &new))
    };
    // The person's rules also cover files that do not exist yet. One in a subfolder may be
    // deleted, since that is part of deleting the folder.
    let guards_later_files = local.is_some() && (draft.is_some() || folder.is_root());
    let is_in_git = !survey.repositories.is_empty();
    if name.eq_ignore_ascii_case(b".gitignore") {
        (index.withholds_under(&folder) || is_in_git && guards_later_files) && loosens(lines)
    } else if name.eq_ignore_ascii_case(FILE_NAME.as_bytes()) {
        // A new one makes its folder a project, in which the present globs do not hold.
        let starts_project = local.is_none() && !folder.is_root();
        let is_link = matches!(local, Some(Item::Link(_)));
        index.excludes_under(&folder) && (starts_project || is_link || loosens(globs))
            || guards_later_files && loosens(globs)
    } else {
        false
    }
}

/// Whether `new` has all of `old` in the same order, and no other rule that takes a match away.
fn only_adds(old: &[Vec<u8>], new: &[Vec<u8>]) -> bool {
    let mut old = old.iter().peekable();
    new.iter().all(|rule| old.next_if_eq(&rule).is_some() || !rule.starts_with(b"!"))
        && old.next().is_none()
}

fn lines(file: &[u8]) -> Rules {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let lines = file.split(|byte| *byte == b'\n').map(|it| it.strip_suffix(b"\r").unwrap_or(it));
    lines.filter(|line| !line.is_empty() && !line.starts_with(b"#")).map(Vec::from).collect()
}

fn globs(file: &[u8]) -> Rules {
    excludes_in(file).into_iter().map(String::into_bytes).collect()
}

/// `None` if it cannot be read whole.
fn read(tree: &Tree, path: &TreePath) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    tree.read(path).ok()?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= MAX_FILE_BYTES).then_some(bytes)
}
