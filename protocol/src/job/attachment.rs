//! Named folders on a worker that a job can use: a mount of the owner's, or a cache.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::SpecError;
use crate::files::TreePath;
use crate::hint;
use crate::hint::{Advice, Hint};

/// The most mounts and caches that one job has together.
pub const MAX_ATTACHMENTS: usize = 16;
const MAX_PATH_BYTES: usize = 1024;
/// The paths that cannot be attached to: the sandbox's own, and the output folder.
const TAKEN: [&str; 5] = ["/dev", "/etc", "/proc", "/sys", "/work/out"];

/// One `NAME:PATH`, or `NAME:PATH:rw`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// The folder's name on the worker.
    pub name: String,
    /// Where the job finds it: an absolute path with no `.` or `..` in it.
    pub path: String,
    /// Whether the job asks to write to this mount. A cache is writable without that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub writable: bool,
}

/// The folders that a computer has for own jobs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Folders {
    /// The names of its `mounts.*`.
    pub mounts: BTreeSet<String>,
    /// Those of them that are in its `writable_mounts`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub writable_mounts: BTreeSet<String>,
    /// The names of the caches that earlier jobs have left.
    pub caches: BTreeSet<String>,
}

/// Why text cannot name a mount or a cache.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0:?} cannot name a mount or a cache; use 1 to 64 of a-z, 0-9, `-` and `_`")]
pub struct FolderNameError(String);

/// Why a computer cannot use or search one of its mounts. A `path` is quoted, and safe to show.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum MountError {
    /// Stands for every variant that a later release adds.
    #[default]
    #[error("it gave a reason that this release of pitchin does not know")]
    Unknown,
    #[error("it no longer offers that mount")]
    NotOffered,
    #[error("cannot open {path}: {cause}")]
    Unopenable { path: String, cause: String },
    #[error("{path} is not a folder")]
    NotAFolder { path: String },
    #[error("{path} overlaps pitchin's home, which holds its keys")]
    OverlapsHome { path: String },
    #[error("{0}")]
    Pattern(String),
    #[error("{path} is over {} folders deep", TreePath::MAX_DEPTH)]
    TooDeep { path: String },
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: String },
    #[error("{path} matches, but is not UTF-8 text, so no command can name it")]
    NotUtf8 { path: String },
    #[error("over {0} names match, which is the most that a batch takes")]
    TooManyMatches(usize),
    #[error("it no longer lets jobs write to that mount")]
    NotWritable,
    #[error(
        "the way to {path} leads through the writable mount {writable}, where a job could redirect it with a link"
    )]
    InsideWritable { path: String, writable: String },
}

impl Advice for MountError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::OverlapsHome { .. } => hint!["name a folder inside or beside it"],
            Self::InsideWritable { .. } => {
                hint!["name a folder outside that one, or use that mount in its place"]
            }
            Self::Unreadable { .. } => hint!["make it readable, or narrow the pattern"],
            Self::NotUtf8 { .. } => hint!["rename it"],
            _ => return None,
        })
    }
}

/// Checks that `name` is also valid as a folder's and a setting's name, on any system.
pub fn check_folder_name(name: &str) -> Result<(), FolderNameError> {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    let is_sound = (1..=64).contains(&name.len()) && name.bytes().all(is_plain);
    is_sound.then_some(()).ok_or_else(|| FolderNameError(name.into()))
}

impl Attachment {
    /// The folder `name` at `place`, which is a path that may end in `:rw` or `:ro`.
    pub fn at(name: &str, place: &str) -> Self {
        let (path, writable) = match place.rsplit_once(':') {
            Some((path, mode @ ("rw" | "ro"))) => (path, mode == "rw"),
            _ => (place, false),
        };
        Self { name: name.into(), path: Self::locate(path), writable }
    }

    /// Makes `path` absolute and normal, ignoring links. A relative path starts at `/work`.
    pub fn locate(path: &str) -> String {
        let mut names = if path.starts_with('/') { Vec::new() } else { vec!["work"] };
        for name in path.split('/') {
            match name {
                "" | "." => {}
                ".." => names.truncate(names.len().saturating_sub(1)),
                name => names.push(name),
            }
        }
        format!("/{}", names.join("/"))
    }

    /// `path` relative to this folder, if it is inside it. `path` must come from [`Self::locate`].
    pub fn rest_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        below(&self.path, path)
    }

    pub(super) fn check_all<'a>(
        all: impl Iterator<Item = &'a Self> + Clone,
    ) -> Result<(), SpecError> {
        if all.clone().count() > MAX_ATTACHMENTS {
            return Err(SpecError::Attachments);
        }
        for (at, Self { name, path, .. }) in all.clone().enumerate() {
            check_folder_name(name)?;
            let others = all.clone().take(at).map(|other| other.path.as_str());
            let overlaps = |other: &&str| below(other, path).or(below(path, other)).is_some();
            if *path != Self::locate(path) || path.len() > MAX_PATH_BYTES || path.contains('\0') {
                return Err(SpecError::AttachmentPath(path.clone()));
            }
            if let Some(other) = TAKEN.into_iter().chain(others).find(overlaps) {
                return Err(SpecError::Overlap(path.clone(), other.into()));
            }
        }
        Ok(())
    }
}

fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// `NAME:PATH[:rw]`, or `NAME` for `/work/NAME`.
impl FromStr for Attachment {
    type Err = FolderNameError;

    fn from_str(text: &str) -> Result<Self, FolderNameError> {
        let (name, path) = text.split_once(':').unwrap_or((text, text));
        check_folder_name(name).map(|()| Self::at(name, path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(typed: &[&str]) -> Result<Vec<String>, String> {
        let all: Result<Vec<Attachment>, _> = typed.iter().map(|text| text.parse()).collect();
        let all = all.map_err(|error| error.to_string())?;
        Attachment::check_all(all.iter()).map_err(|error| error.to_string())?;
        Ok(all.into_iter().map(|it| it.path).collect())
    }

    #[test]
    fn a_path_is_taken_from_the_working_folder() {
        let paths = check(&["a", "b:./x/../target/", "c:/work/outer", "d:../../data"]).unwrap();
        assert_eq!(paths, ["/work/a", "/work/target", "/work/outer", "/data"]);
    }

    #[test]
    fn only_a_last_rw_after_a_path_asks_to_write() {
        for (typed, path, writable) in [
            ("a:/d:rw", "/d", true),
            ("a:/d:ro", "/d", false),
            ("a:/d:e:rw", "/d:e", true),
            ("a:/d:rw/e", "/d:rw/e", false),
            ("a:rw", "/work/rw", false),
        ] {
            let parsed: Attachment = typed.parse().unwrap();
            assert_eq!((parsed.path.as_str(), parsed.writable), (path, writable), "{typed}");
        }
    }

    #[test]
    fn nothing_covers_the_results_the_sandbox_or_another_folder() {
        for typed in [&["a:/"][..], &["a:."], &["a:out/x"], &["a:/proc/1"], &["a:/x/y", "b:/x"]] {
            assert!(check(typed).unwrap_err().contains("overlaps"), "{typed:?}");
        }
        assert!(check(&["../a:/data"]).unwrap_err().contains("cannot name"));
        let sent = Attachment { name: "a".into(), path: "/data/../proc".into(), writable: false };
        assert!(Attachment::check_all([&sent].into_iter()).is_err());
    }
}
