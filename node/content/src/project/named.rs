//! The paths in a project that a command line names. They are kept in step even if git ignores them.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use protocol::files::TreePath;
use shlex::Shlex;

use super::Project;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "fish"];
const SHELL_OPERATORS: [char; 8] = ['<', '>', '|', '&', ';', '(', ')', '`'];

impl Project {
    /// The paths that `command` may mean when it starts in [`Self::subfolder`], relative to the
    /// root. They need not exist. The subfolder is among them if it would not be sent otherwise.
    pub fn named_by(&self, command: &[String]) -> Vec<OsString> {
        let start = self.root.join(&self.subfolder);
        let mut named = BTreeSet::new();
        for word in words(command) {
            named.extend(self.locate(&start, &word));
            // `--out=x`, `OUT=x`
            named.extend(word.split_once('=').and_then(|(_, value)| self.locate(&start, value)));
            // `-Ix` cannot be told from a group of flags, so it counts only if `x` is there.
            let attached = word.strip_prefix('-').filter(|rest| !rest.starts_with('-'));
            let attached = attached.and_then(|rest| self.locate(&start, rest.get(1..)?));
            named.extend(attached.filter(|path| self.root.join(path).exists()));
        }
        if start != self.root && !self.sends_a_file_in(&start) {
            named.insert(self.subfolder.clone());
        }
        let is_gits = |path: &PathBuf| path.iter().any(|name| name == ".git");
        named.into_iter().filter(|path| !is_gits(path)).map(OsString::from).collect()
    }

    /// `word` as a path relative to the root, if it can be one.
    fn locate(&self, start: &Path, word: &str) -> Option<PathBuf> {
        if word.starts_with('-') || word.contains('\n') {
            return None;
        }
        let mut path = PathBuf::new();
        for part in start.join(word).components() {
            if part == Component::ParentDir {
                path.pop();
            } else {
                path.push(part);
            }
        }
        // `.` and `..` say where to work. They do not ask for all that is ignored there.
        if start.starts_with(&path) {
            return None;
        }
        let path = path.strip_prefix(&self.root).ok()?;
        TreePath::typed(path.as_os_str().as_encoded_bytes()).is_ok().then(|| path.into())
    }

    /// Whether `folder` holds a file that is not ignored, and so comes to exist in the workspace.
    fn sends_a_file_in(&self, folder: &Path) -> bool {
        let goal = folder.to_owned();
        let mut walk = ignore::WalkBuilder::new(&self.root);
        walk.hidden(false).ignore(false).filter_entry(move |entry| {
            goal.starts_with(entry.path()) || entry.path().starts_with(&goal)
        });
        walk.build().flatten().any(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
    }
}

/// The words of `command` that may be paths. A shell's `-c` script is split into its own words.
fn words(command: &[String]) -> Vec<String> {
    let mut words = Vec::new();
    let mut follows_shell = false;
    let mut is_script = false;
    for (index, word) in command.iter().enumerate() {
        if is_script {
            for token in Shlex::new(word) {
                words.extend(token.split(SHELL_OPERATORS).map(String::from));
            }
        } else if index > 0 || word.contains('/') {
            // A bare program's name is looked up on the `PATH`.
            words.push(word.clone());
        }
        let is_flags = word.starts_with('-') && !word.starts_with("--");
        is_script = follows_shell && is_flags && word.contains('c');
        follows_shell |= word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
    }
    words
}
