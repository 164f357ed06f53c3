//! Asks git which files of a work tree count: those that it tracks, and those that it does not
//! ignore. These calls block.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use protocol::files::{Folding, TreePath};
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::text::printable;

use crate::transfer::error::shown;
use crate::transfer::{Error, disk};

/// The variables of git that the node passes on. Others, such as `GIT_DIR`, would be left over from
/// whichever command started the node.
const KEPT_VARIABLES: [&str; 3] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

/// The files that git counts under one folder.
pub struct GitFiles {
    folder: PathBuf,
    /// Where the file system takes two spellings for one name, git's may differ from the disk's.
    folding: Folding,
    /// The paths that git listed. One that is a folder is a submodule or a nested repository.
    listed: HashSet<Vec<u8>>,
    /// The folders that lead to them.
    parents: HashSet<Vec<u8>>,
}

impl GitFiles {
    /// Git's answer for `folder`, unless that is in no work tree or is itself ignored.
    pub fn of(folder: &Path) -> Result<Option<Self>, Error> {
        let outside_git_folder = !folder.iter().any(|name| name == ".git");
        let top = folder.ancestors().find(|above| is_repository(above));
        let Some(top) = top.filter(|_| outside_git_folder) else { return Ok(None) };
        let listing = git(folder, ["ls-files", "-z", "--cached", "--others", "--exclude-standard"])
            .output()
            .map_err(|cause| cannot_run(folder, &cause))?;
        let Output { status, stdout, stderr } = listing;
        let complaints = String::from_utf8_lossy(&stderr);
        if complaints.contains("not a git repository (or any") {
            return Ok(None);
        }
        if !status.success() {
            let words: Vec<_> = complaints.split_whitespace().collect();
            let text = format!(
                "cannot list the files of {}, because git failed: {}",
                shown(folder),
                printable(&words.join(" "))
            );
            return Err(Error::Source(Notice::new(
                text,
                hint!["fix that, or use ", Param::Exclude, " instead"],
            )));
        }
        if stdout.is_empty() && folder != top && is_ignored(folder) {
            return Ok(None);
        }

        let folds = is_same_file(&top.join(".git"), &top.join(".GIT"));
        let mut files = Self {
            folder: folder.into(),
            folding: Folding { case: folds, accents: folds },
            listed: HashSet::new(),
            parents: HashSet::new(),
        };
        for path in stdout.split(|byte| *byte == 0).filter(|path| !path.is_empty()) {
            files.add(path.strip_suffix(b"/").unwrap_or(path));
        }
        // Git only warns of a folder that it cannot read. The walk must meet it, and refuse it.
        for unreadable in complaints.lines().filter_map(unreadable_folder) {
            if let Ok(path) = top.join(unreadable).strip_prefix(folder) {
                files.add(&disk::portable(path.as_os_str()));
            }
        }
        Ok(Some(files))
    }

    /// Whether `path` counts, or leads to something that does.
    pub fn contains(&self, path: &Path) -> bool {
        self.key_of(path).is_some_and(|it| self.listed.contains(&it) || self.parents.contains(&it))
    }

    /// Whether git listed anything inside the folder `path`.
    pub fn looks_inside(&self, path: &Path) -> bool {
        self.key_of(path).is_some_and(|key| self.parents.contains(&key))
    }

    /// The paths for which the two lists of one folder differ. `None` if their spelling is unknown.
    pub fn differences(&self, other: &Self) -> Option<Vec<TreePath>> {
        if self.folding.case || other.folding.case {
            return None;
        }
        let listed = self.listed.symmetric_difference(&other.listed);
        let paths = listed.chain(self.parents.symmetric_difference(&other.parents));
        Some(paths.filter_map(|path| TreePath::new(path.as_slice()).ok()).collect())
    }

    fn add(&mut self, mut path: &[u8]) {
        self.listed.insert(self.key(path));
        while let Some(slash) = path.iter().rposition(|byte| *byte == b'/') {
            path = &path[..slash];
            if !self.parents.insert(self.key(path)) {
                break;
            }
        }
    }

    fn key_of(&self, path: &Path) -> Option<Vec<u8>> {
        Some(self.key(&disk::portable(path.strip_prefix(&self.folder).ok()?.as_os_str())))
    }

    fn key(&self, path: &[u8]) -> Vec<u8> {
        self.folding.key(path).map_or_else(|| path.into(), Vec::from)
    }
}

/// Whether `folder` looks like the top of a work tree. In a submodule or a linked work tree, `.git`
/// is a file.
pub fn is_repository(folder: &Path) -> bool {
    folder.join(".git").exists()
}

fn is_ignored(folder: &Path) -> bool {
    folder.parent().zip(folder.file_name()).is_some_and(|(parent, name)| {
        let mut check = git(parent, ["check-ignore", "--quiet", "--"]);
        check.arg(Path::new(".").join(name)).output().is_ok_and(|it| it.status.success())
    })
}

/// A git command that runs no other program, whatever the repository's own configuration says. A
/// repository may come from a stranger's archive.
pub fn git<const N: usize>(folder: &Path, arguments: [&str; N]) -> Command {
    let mut git = Command::new("git");
    for (name, _) in std::env::vars_os() {
        let is_kept = KEPT_VARIABLES.iter().any(|kept| name == *kept);
        if name.as_encoded_bytes().starts_with(b"GIT_") && !is_kept {
            git.env_remove(name);
        }
    }
    // A partial clone fetches a missing `.gitignore` through a program of the repository's choice.
    git.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "none");
    git.env("GIT_OPTIONAL_LOCKS", "0").env("LC_ALL", "C").stdin(Stdio::null());
    if cfg!(windows) {
        // Git does not understand a path that starts with `\\?\`.
        git.current_dir(folder);
    } else {
        // With a relative folder in `PATH`, starting there could run the repository's own `git`.
        git.arg("-C").arg(folder);
    }
    git.args(["--no-pager", "-c", "core.fsmonitor="]).args(arguments);
    git
}

fn unreadable_folder(warning: &str) -> Option<&str> {
    Some(warning.strip_prefix("warning: could not open directory '")?.rsplit_once("/': ")?.0)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    use cap_fs_ext::MetadataExt;
    let identity = |path: &Path| {
        let folder = disk::open_folder(path.parent()?).ok()?;
        let metadata = folder.symlink_metadata(path.file_name()?).ok()?;
        Some((metadata.dev(), metadata.ino()))
    };
    identity(other).is_some_and(|other| identity(one) == Some(other))
}

fn cannot_run(folder: &Path, cause: &io::Error) -> Error {
    let text = format!(
        "{} is in a git repository, and the node cannot run git to list its files ({cause})",
        shown(folder)
    );
    Error::Source(Notice::new(
        text,
        hint!["install git and restart the node, or use ", Param::Exclude, " instead"],
    ))
}
