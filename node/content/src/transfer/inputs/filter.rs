//! What stays out of a job's inputs by the person's choice: `--exclude` and `--gitignore`.

use std::path::Path;
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use protocol::files::TreePath;
use protocol::text::printable;

use super::git::{GitFiles, is_repository};
use crate::transfer::{Error, disk};

/// The `--exclude` globs, which read like lines of a `.gitignore`.
pub struct Excludes(Gitignore);

impl Excludes {
    pub fn new(globs: &[String]) -> Result<Self, Error> {
        Self::of_option("exclude", globs)
    }

    /// The globs of another option, which are read in the same way.
    pub fn of_option(option: &str, globs: &[String]) -> Result<Self, Error> {
        let refuse = |error: ignore::Error| {
            Error::Source(
                format!("cannot use the {option} pattern: {}", printable(&error.to_string()))
                    .into(),
            )
        };
        let mut builder = GitignoreBuilder::new(".");
        builder.allow_unclosed_class(false);
        for glob in globs {
            // People anchor a path with `./`, and never mean a comment.
            let line = match glob.strip_prefix("./") {
                Some(anchored) => format!("/{anchored}"),
                None if glob.starts_with('#') => format!("\\{glob}"),
                None => glob.clone(),
            };
            builder.add_line(None, &line).map_err(refuse)?;
        }
        builder.build().map(Self).map_err(refuse)
    }

    pub fn cover(&self, path: &TreePath, is_folder: bool) -> bool {
        disk::native(path.as_bytes()).is_ok_and(|path| self.0.matched(path, is_folder).is_ignore())
    }
}

/// What `--gitignore` lets through in one folder.
#[derive(Clone)]
pub enum GitFilter {
    /// In a work tree, git's own list.
    Listed(Rc<GitFiles>),
    /// Git has no answer outside a work tree, or for an ignored folder that was named as an input.
    /// There the ignore files decide.
    Rules(IgnoreRules),
}

impl GitFilter {
    /// The filter in `folder`, which was named as an input.
    pub fn of(folder: &Path) -> Result<Self, Error> {
        Ok(match GitFiles::of(folder)? {
            Some(files) => Self::Listed(files.into()),
            None => Self::Rules(IgnoreRules::around(folder).within(folder)),
        })
    }

    /// The filter in `folder`, which this one has let through.
    pub fn within(&self, folder: &Path) -> Result<Self, Error> {
        // A submodule or a nested repository has its own index and its own rules.
        let is_listed_here = matches!(self, Self::Listed(files) if files.looks_inside(folder));
        if !is_listed_here
            && is_repository(folder)
            && let Some(files) = GitFiles::of(folder)?
        {
            return Ok(Self::Listed(files.into()));
        }
        Ok(match self {
            Self::Listed(_) => self.clone(),
            Self::Rules(rules) => Self::Rules(rules.within(folder)),
        })
    }

    /// Whether `path` stays out.
    pub fn cover(&self, path: &Path, is_folder: bool) -> bool {
        match self {
            Self::Listed(files) => !files.contains(path),
            Self::Rules(rules) => rules.cover(path, is_folder),
        }
    }
}

/// The ignore files that apply in one folder, the weakest first.
#[derive(Clone)]
pub struct IgnoreRules(Vec<Rc<Gitignore>>);

impl IgnoreRules {
    /// The rules that reach `folder` from outside it.
    fn around(folder: &Path) -> Self {
        let top = folder.ancestors().find(|above| is_repository(above)).unwrap_or(folder);
        let global = Self(vec![Rc::new(GitignoreBuilder::new(top).build_global().0)]);
        let above = folder.ancestors().skip(1).take_while(|above| above.starts_with(top));
        above.collect::<Vec<_>>().into_iter().rfold(global, |rules, above| rules.within(above))
    }

    /// These rules and those that `folder` adds.
    fn within(&self, folder: &Path) -> Self {
        let mut rules = self.clone();
        for file in [".git/info/exclude", ".gitignore"].map(|name| folder.join(name)) {
            if file.is_file() {
                // Git, too, passes over a line that it cannot read.
                let mut builder = GitignoreBuilder::new(folder);
                builder.add(file);
                rules.0.extend(builder.build().map(Rc::new));
            }
        }
        rules
    }

    fn cover(&self, path: &Path, is_folder: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_folder));
        path.ends_with(".git")
            || verdicts.find(|verdict| !verdict.is_none()).is_some_and(|found| found.is_ignore())
    }
}
