//! Tells whether git could answer differently than before, with no process. These calls block.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ignore::gitignore::gitconfig_excludes_path;
use protocol::ids::Blake3;
use protocol::workspace::merge::Stamp;

use super::{Repository, text_of};
use crate::transfer::disk;
use crate::transfer::inputs::git::git;
use crate::workspace::hashes::stamp_at;

/// All that git's list of files depends on, other than the project itself. Read it before the list.
pub struct GitInputs {
    settings: Settings,
    index: Option<Stamp>,
    /// Whether any later write changes that stamp.
    is_settled: bool,
}

/// The files that git reads its settings and its outer ignore rules from, or would if they existed.
pub struct Settings {
    repository: Repository,
    files: BTreeSet<PathBuf>,
    hash: Blake3,
}

impl GitInputs {
    pub fn read(repository: &Repository) -> Self {
        Self::with(Settings::read(repository))
    }

    /// As [`Self::read`], but it starts no process if only the index has changed.
    pub fn renew(self, repository: &Repository) -> Self {
        if self.settings.is_current(repository) {
            Self::with(self.settings)
        } else {
            Self::read(repository)
        }
    }

    pub fn repository(&self) -> &Repository {
        &self.settings.repository
    }

    pub fn is_current(&self, repository: &Repository) -> bool {
        self.is_settled
            && stamp_at(&repository.own.join("index")) == self.index
            && self.settings.is_current(repository)
    }

    fn with(settings: Settings) -> Self {
        let now = SystemTime::now();
        let index = stamp_at(&settings.repository.own.join("index"));
        let is_settled = index.is_none_or(|stamp| stamp.is_settled(now.into()));
        Self { settings, index, is_settled }
    }
}

impl Settings {
    pub fn read(repository: &Repository) -> Self {
        let Repository { top, own, common, project, .. } = repository;
        let mut files = BTreeSet::from([
            own.join("HEAD"),
            own.join("config.worktree"),
            common.join("config"),
            common.join("info/exclude"),
        ]);
        files.extend(personal_files());
        let project = disk::native(project.as_bytes()).unwrap_or(Path::new(""));
        files.extend(project.ancestors().skip(1).map(|above| top.join(above).join(".gitignore")));
        // If git fails here, it fails where its answer is needed too.
        if let Ok(listed) = git(top, ["config", "--list", "-z", "--show-origin"]).output() {
            files.extend(files_named_in(&listed.stdout, top));
        }
        Self { repository: repository.clone(), hash: hash(&files), files }
    }

    pub fn is_current(&self, repository: &Repository) -> bool {
        self.repository == *repository && hash(&self.files) == self.hash
    }
}

/// The usual places of the user's and the system's settings.
fn personal_files() -> impl Iterator<Item = PathBuf> {
    let variable = |name: &str| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let home = env::home_dir();
    let xdg = variable("XDG_CONFIG_HOME").or_else(|| Some(home.as_ref()?.join(".config")));
    let files = [
        variable("GIT_CONFIG_SYSTEM").or_else(|| Some("/etc/gitconfig".into())),
        variable("GIT_CONFIG_GLOBAL").or_else(|| Some(home?.join(".gitconfig"))),
        xdg.as_ref().map(|xdg| xdg.join("git/config")),
        xdg.as_ref().map(|xdg| xdg.join("git/ignore")),
        gitconfig_excludes_path(),
    ];
    files.into_iter().flatten()
}

/// The files that hold the settings in `listed`, and those that the settings refer to.
fn files_named_in(listed: &[u8], top: &Path) -> Vec<PathBuf> {
    let resolve = |folder: &Path, path: &[u8]| match path.strip_prefix(b"~/") {
        Some(rest) => Some(env::home_dir()?.join(os_path(rest)?)),
        None => Some(folder.join(os_path(path)?)),
    };
    let (mut fields, mut files) = (listed.split(|byte| *byte == 0), Vec::new());
    while let (Some(origin), Some(setting)) = (fields.next(), fields.next()) {
        let Some(file) = origin.strip_prefix(b"file:").and_then(|it| resolve(top, it)) else {
            continue;
        };
        let mut parts = setting.splitn(2, |byte| *byte == b'\n');
        let (key, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if key == b"core.excludesfile" {
            files.extend(resolve(top, value));
        } else if key.starts_with(b"include") && key.ends_with(b".path") {
            files.extend(file.parent().and_then(|folder| resolve(folder, value)));
        }
        files.push(file);
    }
    files
}

/// A path as git prints it, which on Windows is UTF-8 and may name a drive.
fn os_path(bytes: &[u8]) -> Option<&Path> {
    str::from_utf8(bytes).map(Path::new).ok().or_else(|| disk::native(bytes).ok())
}

fn hash(files: &BTreeSet<PathBuf>) -> Blake3 {
    let mut hasher = blake3::Hasher::new();
    for file in files {
        let text = file.canonicalize().map(|file| text_of(&file)).unwrap_or_default();
        hasher.update(&text.len().to_le_bytes()).update(text.as_bytes());
    }
    hasher.finalize().into()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    #[test]
    fn an_included_file_counts_although_it_has_no_setting_yet() {
        let listed = [
            "file:/etc/git/config\0includeif.onbranch:x.path\nmore\0",
            "file:.git/config\0core.excludesfile\nrules\0",
            "command line:\0core.fsmonitor\n\0",
        ];
        let expected = ["/etc/git/more", "/etc/git/config", "/app/rules", "/app/.git/config"];
        let files = files_named_in(listed.concat().as_bytes(), Path::new("/app"));
        assert_eq!(files, expected.map(PathBuf::from));
    }
}
