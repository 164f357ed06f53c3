//! Git's metadata, which is copied to the workspace and never returned.
//!
//! Every repository gets a plain `.git` folder there, also a submodule or a linked work tree.

use std::collections::BTreeSet;

use super::{Item, Listing};
use crate::files::TreePath;

/// The workspace's `reference-transaction` hook. Unlike permissions, it also stops root.
pub const HOOK: &str = "#!/bin/sh
test \"$1\" = prepared || exit 0
echo 'pitchin: git cannot commit or move a ref in a workspace, because .git is never returned' >&2
echo 'hint: run this git command on your own computer' >&2
exit 1
";

/// The settings that are copied, with `*` for any subsection. None of them names a program.
const KEPT_SETTINGS: [&str; 25] = [
    "branch.*.merge",
    "branch.*.remote",
    "core.abbrev",
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.quotepath",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "extensions.objectformat",
    "extensions.partialclone",
    "extensions.refstorage",
    "index.sparse",
    "init.defaultbranch",
    "remote.*.fetch",
    "remote.*.promisor",
    "remote.*.url",
    "status.showuntrackedfiles",
    "submodule.*.active",
    "submodule.*.url",
    "submodule.active",
    "user.email",
    "user.name",
];

/// Whether `path` is a `.git` folder, or is inside one.
pub fn is_metadata(path: &TreePath) -> bool {
    path.names().any(|name| name == b".git")
}

/// Whether `path` is among the places where git stores refs.
pub fn holds_refs(path: &TreePath) -> bool {
    matches!(part_of(path), Some(b"HEAD" | b"refs" | b"packed-refs" | b"reftable"))
        && !is_lock(path)
}

/// The changes that make the metadata in `remote` equal to `local`, if they differ only at `paths`.
/// While a command runs, its locks and the objects that it may be reading are left in place.
pub fn mirror(
    paths: &BTreeSet<TreePath>,
    local: &Listing,
    remote: &Listing,
    is_busy: bool,
) -> Vec<(TreePath, Option<Item>)> {
    let is_in_use =
        |path: &TreePath| is_busy && (is_lock(path) || matches!(part_of(path), Some(b"objects")));
    let changes = paths.iter().filter(|path| is_metadata(path)).filter_map(|path| {
        let item = local.get(path);
        let is_due = item != remote.get(path) && (item.is_some() || !is_in_use(path));
        is_due.then(|| (path.clone(), item.cloned()))
    });
    changes.collect()
}

/// The workspace's `.git/config`, from the output of `git config --list -z`. `depth` is how many
/// folders below the top of the work tree the project is.
pub fn config(listed: &str, depth: usize) -> String {
    let mut config: String = listed.split('\0').filter_map(setting).collect();
    config.push_str("[core]\n\tbare = false\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n");
    if depth > 0 {
        config.push_str(&format!("[core]\n\tworktree = ..{}\n", "/..".repeat(depth)));
    }
    config
}

/// One entry of the list as lines of a configuration file, if it is kept.
fn setting(entry: &str) -> Option<String> {
    let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
    let (section, rest) = key.split_once('.')?;
    let (header, pattern, name) = match rest.rsplit_once('.') {
        Some((subsection, name)) => {
            (format!("{section} {}", quoted(subsection)?), format!("{section}.*.{name}"), name)
        }
        None => (section.to_owned(), key.to_owned(), rest),
    };
    if !KEPT_SETTINGS.contains(&pattern.as_str()) {
        return None;
    }
    Some(format!("[{header}]\n\t{name} = {}\n", quoted(&without_credentials(value)?)?))
}

/// `value` without a URL's user, password and query. `None` if it names a remote helper.
fn without_credentials(value: &str) -> Option<String> {
    if value.contains("::") {
        return None;
    }
    let Some((scheme, rest)) = value.split_once("://") else { return Some(value.into()) };
    let (rest, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
    let place = rest.rsplit_once('@').map_or(rest, |(_, place)| place);
    // Otherwise the mark that looked like the start of a query may be part of a password.
    (!query.contains('@')).then(|| format!("{scheme}://{place}"))
}

fn quoted(text: &str) -> Option<String> {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
    (!text.contains(char::is_control)).then(|| format!("\"{escaped}\""))
}

/// The name that follows `.git` in `path`.
fn part_of(path: &TreePath) -> Option<&[u8]> {
    path.names().skip_while(|name| *name != b".git").nth(1)
}

fn is_lock(path: &TreePath) -> bool {
    path.as_bytes().ends_with(b".lock")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_configuration_holds_no_credentials_and_no_programs() {
        let listed = [
            "core.filemode\nfalse",
            "core.hookspath\n/secret",
            "credential.helper\n!secret",
            "http.https://a.net/.extraheader\nAuthorization: secret",
            "remote.origin.url\nhttps://ada:secret@a.net/app.git?token=secret",
            "remote.odd.url\nhttps://ada:secret#1@a.net/app.git",
            "remote.helper.url\next::secret",
            "branch.v1.\"2.remote\norigin",
            "user.name\nAda\n[alias]\nsecret",
        ];
        let config = config(&listed.join("\0"), 2);
        assert!(!config.contains("secret"), "{config}");
        assert!(config.starts_with("[core]\n\tfilemode = \"false\"\n"));
        assert!(config.contains("[remote \"origin\"]\n\turl = \"https://a.net/app.git\"\n"));
        assert!(config.contains("[branch \"v1.\\\"2\"]\n\tremote = \"origin\"\n"));
        assert!(config.ends_with("worktree = ../../..\n"));
    }

    #[test]
    fn a_running_command_keeps_its_locks_and_objects() {
        let paths = [".git/index.lock", ".git/objects/ab", ".git/refs/x", "src"];
        let remote: Listing =
            paths.map(|it| (TreePath::new(it).unwrap(), Item::Folder { mode: 0 })).into();
        let all = remote.keys().cloned().collect();
        let removed = |is_busy| -> Vec<_> {
            mirror(&all, &Listing::new(), &remote, is_busy)
                .iter()
                .map(|it| it.0.to_text())
                .collect()
        };
        assert_eq!(removed(false), &paths[..3]);
        assert_eq!(removed(true), [".git/refs/x"]);
    }
}
