//! A git repository, and its metadata as a workspace gets it. These calls block.
//!
//! A repository may come from a stranger, and may name any folder as its own. So only files with
//! the names that git uses are taken, and no link to one is followed.

mod inputs;
mod lister;
mod metadata;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use ignore::gitignore::gitconfig_excludes_path;
use protocol::files::TreePath;
use protocol::workspace::merge::git as rules;
use protocol::workspace::merge::wire::IgnoreFile;

pub use self::inputs::GitInputs;
pub use self::metadata::GitMetadata;
use super::tree::{read_file, read_text};
use crate::allowed::Allowed;
use crate::transfer::disk;
use crate::transfer::inputs::git::git;

/// The most object folders that one repository may borrow from, directly or not.
const MAX_ALTERNATES: usize = 16;

/// A git work tree that is in the project, or that the project is in.
#[derive(Clone, PartialEq, Eq)]
pub struct Repository {
    /// The folder of the project that gets its `.git`.
    at: TreePath,
    /// The project relative to `top`, if the project is only a part of the work tree.
    project: TreePath,
    top: PathBuf,
    /// The git folder of this work tree.
    pub own: PathBuf,
    /// The git folder that it shares with its linked work trees.
    pub common: PathBuf,
    /// Set once it is confined: the object folders that passed the check.
    confined_objects: Option<Vec<PathBuf>>,
}

impl Repository {
    /// The work tree at `top`, which is the folder `at` of the project.
    pub fn inside(top: &Path, at: TreePath) -> Self {
        let dot_git = top.join(".git");
        let own = match text_of(&dot_git).strip_prefix("gitdir: ") {
            Some(elsewhere) => top.join(elsewhere.trim_end()),
            None => dot_git,
        };
        let common = own.join(text_of(&own.join("commondir")).trim_end());
        Self { at, project: TreePath::ROOT, top: top.into(), own, common, confined_objects: None }
    }

    /// The work tree that holds the project at `root`.
    pub fn around(root: &Path) -> Option<Self> {
        let top = root.ancestors().find(|above| above.join(".git").exists())?;
        Some(Self { project: relative(root, top)?, ..Self::inside(top, TreePath::ROOT) })
    }

    /// The repository without the person's global settings, if all that is read of it lies in
    /// `allowed` folders.
    pub fn confine(&self, allowed: &Allowed) -> Option<Self> {
        let checked =
            |path: &Path| Some(allowed.check(&disk::resolve(path)).ok()?.path().to_owned());
        let (own, common) = (checked(&self.own)?, checked(&self.common)?);
        for path in [&self.top, &common.join("config"), &common.join("info")] {
            checked(path)?;
        }
        let objects: Option<Vec<_>> = self.object_folders().iter().map(|it| checked(it)).collect();
        Some(Self { own, common, confined_objects: Some(objects?), ..self.clone() })
    }

    /// Whether what is sent of it has data that stays on own computers.
    pub fn holds_mine(&self, allowed: &Allowed) -> bool {
        let objects = self.object_folders();
        [&self.own, &self.common].into_iter().chain(&objects).any(|it| allowed.holds_mine(it))
    }

    /// The path of its `.git` in the project, as it is shown.
    pub fn dot_git(&self) -> String {
        join(&self.at, ".git").map_or_else(|_| self.at.to_text(), |path| path.to_text())
    }

    /// The person's global ignore rules, and then the repository's private ones.
    pub fn excludes(&self) -> String {
        let global = gitconfig_excludes_path().filter(|_| self.confined_objects.is_none());
        let global = global.map(|file| text_of(&disk::resolve(&file)));
        format!("{}\n{}", global.unwrap_or_default(), text_of(&self.common.join("info/exclude")))
    }

    /// The rules that reach the project at `root` from outside it, the weakest first.
    pub fn outer_rules(&self, root: &Path) -> Vec<IgnoreFile> {
        let above = root.ancestors().skip(1).take_while(|above| above.starts_with(&self.top));
        let files = above.filter_map(|above| {
            let text = text_of(&above.join(".gitignore"));
            Some(IgnoreFile { project: relative(root, above)?, text })
        });
        let mut files: Vec<_> = files.collect();
        files.push(IgnoreFile { project: self.project.clone(), text: self.excludes() });
        files.reverse();
        files
    }

    /// The resolved folder of its hooks, which `core.hooksPath` or a link can put in the work tree.
    pub fn hook_folder(&self) -> Option<PathBuf> {
        let printed = git(&self.top, ["rev-parse", "--git-path", "hooks"]).output().ok()?.stdout;
        let folder = str::from_utf8(&printed).ok()?.strip_suffix('\n')?;
        Some(disk::resolve(&self.top.join(folder)))
    }

    fn config(&self) -> io::Result<String> {
        let mut list = git(&self.top, ["config", "--list", "-z"]);
        if self.confined_objects.is_some() {
            list.args(["--local", "--no-includes"]);
        }
        let listed = list.output()?;
        if !listed.status.success() {
            return Err(io::Error::other("`git config --list` failed"));
        }
        Ok(rules::config(&String::from_utf8_lossy(&listed.stdout), self.project.names().count()))
    }

    /// Its index, with the skip-worktree bit on all files outside the project. The workspace lacks
    /// those, and git would report them as deleted. It fails if one of them has a merge conflict.
    fn index_for_project(&self, scratch: &Path) -> io::Result<Vec<u8>> {
        let scratch = tempfile::tempdir_in(scratch)?;
        let [index, list, empty, common] =
            ["index", "list", "empty", "common"].map(|name| scratch.path().join(name));
        io::copy(&mut read_file(&open(&self.own)?, "index")?, &mut File::create(&index)?)?;
        let outside = format!(":(exclude,literal){}", self.project.to_text());
        let mut lister = git(&self.top, ["ls-files", "-z", "--", ".", outside.as_str()]);
        fs::write(&list, lister.env("GIT_INDEX_FILE", &index).output()?.stdout)?;

        // In an empty work tree, git has no file to run one of the repository's filters on.
        fs::create_dir(&empty)?;
        self.make_plain_common_folder(&common)?;
        let mut marker = git(&empty, ["-c", "core.hooksPath=/dev/null"]);
        marker.args(["-c", "core.splitIndex=false", "-c", "core.untrackedCache=false"]);
        marker.args(["update-index", "--skip-worktree", "-z", "--stdin"]).stdin(File::open(&list)?);
        marker.env("GIT_DIR", &self.own).env("GIT_WORK_TREE", ".").env("GIT_INDEX_FILE", &index);
        marker
            .env("GIT_COMMON_DIR", &common)
            .env("GIT_OBJECT_DIRECTORY", self.common.join("objects"));
        if !marker.output()?.status.success() {
            return Err(io::Error::other("`git update-index` failed"));
        }
        fs::read(&index)
    }

    /// Makes a stand-in for [`Self::common`] with none of the repository's settings. Since git 2.54
    /// those can define hooks, which `core.hooksPath` does not turn off.
    fn make_plain_common_folder(&self, folder: &Path) -> io::Result<()> {
        let format = git(&self.top, ["rev-parse", "--show-object-format"]).output()?.stdout;
        let config = match format.trim_ascii() {
            b"sha256" => {
                "[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n"
            }
            _ => "",
        };
        fs::create_dir_all(folder.join("refs"))?;
        fs::write(folder.join("config"), config)
    }

    /// Its own object folder, and those that it borrows from.
    fn object_folders(&self) -> Vec<PathBuf> {
        if let Some(checked) = &self.confined_objects {
            return checked.clone();
        }
        let mut folders = vec![disk::resolve(&self.common.join("objects"))];
        let mut next = 0;
        while let Some(folder) = folders.get(next).cloned() {
            let alternates = text_of(&folder.join("info/alternates"));
            for line in alternates.lines().filter(|it| !it.is_empty() && !it.starts_with('#')) {
                let alternate = disk::resolve(&folder.join(line));
                if folders.len() <= MAX_ALTERNATES && !folders.contains(&alternate) {
                    folders.push(alternate);
                }
            }
            next += 1;
        }
        folders
    }
}

fn open(folder: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(folder, ambient_authority())
}

/// The text of `file`, or nothing if it is no regular file.
fn text_of(file: &Path) -> String {
    let text = || Some(read_text(&open(file.parent()?).ok()?, file.file_name()?));
    text().unwrap_or_default()
}

fn relative(path: &Path, folder: &Path) -> Option<TreePath> {
    TreePath::typed(&disk::portable(path.strip_prefix(folder).ok()?.as_os_str())).ok()
}

fn join(folder: &TreePath, path: &str) -> io::Result<TreePath> {
    let joined = path.split('/').try_fold(folder.clone(), |at, name| at.join(name.as_bytes()));
    joined.map_err(io::Error::other)
}
