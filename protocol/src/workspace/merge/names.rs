//! The names that a sync keeps for itself, and those that a workspace may not write.

use super::Item;
use crate::files::{LinkTarget, STAGING_PREFIX, TreePath};

/// The file in which a workspace remembers its last sync.
pub const MEMORY_FILE: &str = ".pitchin-sync";

const CONFLICT_SUFFIX: &str = ".pitchin-conflict";
/// How many conflict files one path may have.
const MAX_CONFLICT_FILES: u32 = 1000;
/// The longest name that still fits in 255 bytes with a number and the suffix.
const MAX_STEM_BYTES: usize = 230;

/// Whether `name` is one of pitchin's own, which are never synced.
pub fn is_reserved(name: &[u8]) -> bool {
    name.starts_with(STAGING_PREFIX.as_bytes())
        || name.ends_with(CONFLICT_SUFFIX.as_bytes())
        || name == MEMORY_FILE.as_bytes()
}

/// The names under which another version of `name` may be saved, in the order to try them.
pub fn conflict_names(name: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let length = match str::from_utf8(name) {
        Ok(text) => text.floor_char_boundary(MAX_STEM_BYTES),
        Err(_) => name.len().min(MAX_STEM_BYTES),
    };
    (1..=MAX_CONFLICT_FILES).map(move |number| {
        let number = if number == 1 { String::new() } else { format!(".{number}") };
        [&name[..length], number.as_bytes(), CONFLICT_SUFFIX.as_bytes()].concat()
    })
}

/// Why the workspace's `item` may not be put at `path` on the person's computer, if it may not.
/// `root` is the project's absolute path.
pub fn objection(path: &TreePath, item: Option<&Item>, root: &[u8]) -> Option<&'static str> {
    if path.names().any(may_mean_git) {
        Some("git could take it for a part of the repository")
    } else if path.is_root() || path.names().any(is_reserved) {
        Some("pitchin keeps this name for itself")
    } else if let Some(Item::Link(target)) = item {
        match destination(target, path, root) {
            None => Some(LEAVES_PROJECT),
            Some(to) if to.names().any(may_mean_git) => Some("it is a link into .git"),
            Some(_) => None,
        }
    } else {
        None
    }
}

/// The objection to a link that leads elsewhere.
pub const LEAVES_PROJECT: &str = "it is a link that leads out of the project";

/// Where the link at `link` leads, if its text stays in the project at `root`.
pub fn destination(target: &LinkTarget, link: &TreePath, root: &[u8]) -> Option<TreePath> {
    match target.0.strip_prefix(root).and_then(|rest| rest.strip_prefix(b"/")) {
        Some(inside) => TreePath::typed(inside).ok(),
        None => target.resolve(link),
    }
}

/// Whether some file system takes `name` for `.git`. These are the rules of git's own
/// `core.protectHFS` and `core.protectNTFS`.
pub fn may_mean_git(name: &[u8]) -> bool {
    let is_ignored_by_hfs = |character: &char| {
        matches!(character, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
            || matches!(character, '\u{206a}'..='\u{206f}' | '\u{feff}')
    };
    let name: String =
        String::from_utf8_lossy(name).chars().filter(|it| !is_ignored_by_hfs(it)).collect();
    name.split('\\').any(|part| {
        let file = part.split_once(':').map_or(part, |(file, _stream)| file);
        let file = file.trim_end_matches(['.', ' ']);
        file.eq_ignore_ascii_case(".git") || file.eq_ignore_ascii_case("git~1")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(path: &str, item: Option<&Item>) -> Option<&'static str> {
        objection(&TreePath::new(path).unwrap(), item, b"/home/ada/app")
    }

    #[test]
    fn no_spelling_of_git_is_written() {
        for path in [
            ".git",
            "a/.git/hooks/x",
            ".GiT/config",
            ".git. ./config",
            "GIT~1/config",
            ".git::$INDEX_ALLOCATION/config",
            ".g\u{200c}it/config",
            r"a\.git\config",
        ] {
            assert!(refusal(path, None).is_some(), "{path}");
        }
        for path in [".gitignore", ".github/ci.yml", "app.git/x", "git"] {
            assert_eq!(refusal(path, None), None, "{path}");
        }
    }

    #[test]
    fn a_link_must_stay_in_the_project_and_out_of_git() {
        let link = |target: &str| refusal("a/link", Some(&Item::Link(LinkTarget(target.into()))));
        for inside in ["b", "../b", "/home/ada/app/b"] {
            assert_eq!(link(inside), None, "{inside}");
        }
        for outside in ["../..", "b/../c", "/etc", "/home/ada/app/../x", "/home/ada/apple/x", ""] {
            assert_eq!(link(outside), Some(LEAVES_PROJECT), "{outside}");
        }
        assert_eq!(link("../.git/hooks"), Some("it is a link into .git"));
    }

    #[test]
    fn conflict_files_are_numbered_reserved_and_short_enough() {
        let names: Vec<_> = conflict_names(b"a.rs").take(2).collect();
        assert_eq!(names, [&b"a.rs.pitchin-conflict"[..], &b"a.rs.2.pitchin-conflict"[..]]);
        let long = "€".repeat(85);
        for name in conflict_names(long.as_bytes()) {
            assert!(is_reserved(&name) && name.len() <= 255 && str::from_utf8(&name).is_ok());
        }
    }
}
