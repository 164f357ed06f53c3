//! Merges the outputs of a batch's items into one folder, each item as it ends. These calls block.
//!
//! An item's job delivers to a hidden folder of its own in the destination, and its files are moved
//! from there. The first item to produce a name claims it. When a second does, both go to
//! `POSITION/NAME`, so the result does not depend on the order in which items end. Claims are on
//! disk before the moves that rely on them, and a second call moves what is left.

use std::io;
use std::path::{Path, PathBuf};

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use protocol::files::STAGING_PREFIX;
use protocol::ids::{Blake3, JobId};
use serde::{Deserialize, Serialize};

use super::disk;
use super::error::shown;

/// Holds a folder for each try that did not succeed.
pub(super) const FAILED: &str = "failed";

/// Which items have produced a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// Only the one at this position.
    By(usize),
    /// More than one.
    Several,
}

/// One batch's claims, by the hash of a path.
pub trait Claims {
    /// The claim on `path`.
    fn get(&self, path: Blake3) -> io::Result<Option<Claim>>;
    /// Returns once these are kept.
    fn put(&mut self, claims: &[(Blake3, Claim)]);
}

impl Claims for std::collections::BTreeMap<Blake3, Claim> {
    fn get(&self, path: Blake3) -> io::Result<Option<Claim>> {
        Ok(Self::get(self, &path).copied())
    }

    fn put(&mut self, claims: &[(Blake3, Claim)]) {
        self.extend(claims.iter().copied());
    }
}

/// One item's outputs, on their way from its stage into a folder.
#[derive(Debug, Clone)]
pub struct Merge {
    /// The folder, resolved.
    pub out: PathBuf,
    /// The item's job.
    pub job: JobId,
    /// The item's position.
    pub position: usize,
    /// Whether its files may replace those that were there before the batch.
    pub overwrite: bool,
}

/// Where an item's outputs went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Merged {
    /// The folder that holds them, or most of them.
    pub path: PathBuf,
    /// If some had no place: a sentence that says where they are.
    pub diverted: Option<String>,
}

impl Merge {
    /// The name of the folder that `job` must deliver to, inside the destination.
    pub fn stage(job: JobId) -> String {
        format!("{STAGING_PREFIX}item-{job}")
    }

    /// Where the files that were merged into `path` may be by now, the likeliest first. A later item
    /// may have moved some aside, and a clash others.
    pub fn places(path: &Path, position: usize) -> [PathBuf; 3] {
        [path.join(position.to_string()), path.into(), path.with_file_name("")]
    }

    /// Moves the files of an item that succeeded. Those that would replace something that they may
    /// not go to a folder named after its job.
    pub fn succeeded(&self, claims: &mut impl Claims) -> io::Result<Merged> {
        let (out, stage) = (disk::open_folder(&self.out)?, Self::stage(self.job));
        let (mut path, spare) = (self.out.clone(), self.job.to_string());
        let mut clash = None;
        if out.exists(&stage) {
            let mut names = Vec::new();
            list(&out.open_dir_nofollow(&stage)?, Path::new(""), &mut names)?;
            let places = self.claim(&out, &names, claims)?;
            for ((name, _), (place, replace)) in names.iter().zip(&places) {
                let from = Path::new(&stage).join(name);
                if relocate(&out, &from, place, *replace).is_err() {
                    clash.get_or_insert(place.clone());
                }
            }
            if names.iter().zip(&places).all(|((name, _), (place, _))| name != place) {
                path.push(self.position.to_string());
            }
            match clash {
                Some(_) => relocate(&out, stage.as_ref(), spare.as_ref(), false)?,
                None => out.remove_dir_all(&stage)?,
            }
            sync(&out, places.iter().map(|(place, _)| place.as_path()))?;
        }
        if clash.is_none() && !out.exists(&spare) {
            return Ok(Merged { path, diverted: None });
        }
        let (taken, path) = (clash.as_deref().map_or("a name".into(), shown), self.out.join(spare));
        let why = format!(
            "{taken} already exists in {}, so that result is in {}; choose another folder, or let \
             results overwrite",
            shown(&self.out),
            shown(&path)
        );
        Ok(Merged { path, diverted: Some(why) })
    }

    /// Moves the files of an item that did not succeed to `failed/POSITION`, or beside that if an
    /// earlier try has it.
    pub fn failed(&self) -> io::Result<Merged> {
        let (out, stage) = (disk::open_folder(&self.out)?, Self::stage(self.job));
        let Self { position, job, .. } = self;
        let [first, later] =
            [format!("{position}"), format!("{position}-{job}")].map(|n| Path::new(FAILED).join(n));
        if out.exists(&stage) {
            relocate(&out, stage.as_ref(), &first, false)
                .or_else(|_| relocate(&out, stage.as_ref(), &later, false))?;
            sync(&out, [first.as_path()])?;
        }
        let path = self.out.join(if out.exists(&later) { later } else { first });
        Ok(Merged { path, diverted: None })
    }

    /// Makes room for `names`. Gives the place of each, and whether it may replace what is there.
    fn claim(
        &self,
        out: &Dir,
        names: &[(PathBuf, Leaf)],
        claims: &mut impl Claims,
    ) -> io::Result<Vec<(PathBuf, bool)>> {
        let aside = |position: usize, name| Path::new(&position.to_string()).join(name);
        let (mut places, mut made, mut displaced) = (Vec::new(), Vec::new(), Vec::new());
        for (name, leaf) in names {
            let key = Blake3::of(self.out.join(name).as_os_str().as_encoded_bytes());
            places.push(match claims.get(key)? {
                _ if *leaf == Leaf::EmptyFolder => (name.clone(), false),
                None => {
                    let found = out.symlink_metadata(name).ok();
                    if found.is_none_or(|found| self.overwrite && !found.is_dir()) {
                        made.push((key, Claim::By(self.position)));
                    }
                    (name.clone(), self.overwrite)
                }
                Some(Claim::By(position)) if position == self.position => (name.clone(), true),
                Some(Claim::By(other)) => {
                    // Where the other's file cannot move it stays, which loses nothing.
                    let _ = relocate(out, name, &aside(other, name), self.overwrite);
                    displaced.push(aside(other, name));
                    made.push((key, Claim::Several));
                    (aside(self.position, name), self.overwrite)
                }
                Some(Claim::Several) => (aside(self.position, name), self.overwrite),
            });
        }
        if !displaced.is_empty() {
            sync(out, displaced.iter().map(PathBuf::as_path))?;
        }
        if !made.is_empty() {
            claims.put(&made);
        }
        Ok(places)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Leaf {
    FileOrLink,
    EmptyFolder,
}

fn list(folder: &Dir, path: &Path, leaves: &mut Vec<(PathBuf, Leaf)>) -> io::Result<()> {
    for entry in folder.entries()? {
        let (entry, before) = (entry?, leaves.len());
        let inner = path.join(entry.file_name());
        if !entry.file_type()?.is_dir() {
            leaves.push((inner, Leaf::FileOrLink));
            continue;
        }
        list(&folder.open_dir_nofollow(entry.file_name())?, &inner, leaves)?;
        if leaves.len() == before {
            leaves.push((inner, Leaf::EmptyFolder));
        }
    }
    Ok(())
}

/// Renames within `out`, through no link: another item may have made one.
fn relocate(out: &Dir, from: &Path, to: &Path, replace: bool) -> io::Result<()> {
    let (Some(name), Some(new_name)) = (from.file_name(), to.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let source = parent(out, from, false)?;
    let is_folder = source.symlink_metadata(name)?.is_dir();
    let target = parent(out, to, true)?;
    match disk::move_new(&source, name, &target, new_name) {
        Err(taken) if taken.kind() == io::ErrorKind::AlreadyExists => {
            match (is_folder, target.symlink_metadata(new_name)?.is_dir()) {
                (false, false) if replace => source.rename(name, &target, new_name),
                (true, true) => source.remove_dir(name),
                _ => Err(taken),
            }
        }
        moved => moved,
    }
}

fn parent(out: &Dir, path: &Path, make: bool) -> io::Result<Dir> {
    path.parent().into_iter().flatten().try_fold(out.try_clone()?, |folder, name| {
        if make {
            disk::forgive(folder.create_dir(name), io::ErrorKind::AlreadyExists)?;
        }
        folder.open_dir_nofollow(name)
    })
}

/// Returns once every folder on the way to `paths` is on disk.
fn sync<'a>(out: &Dir, paths: impl IntoIterator<Item = &'a Path>) -> io::Result<()> {
    let folders: std::collections::BTreeSet<_> =
        paths.into_iter().flat_map(|path| path.ancestors().skip(1)).collect();
    // One that cannot be opened is `out` itself, or took nothing.
    let opened = folders.into_iter().flat_map(|folder| out.open_dir(folder));
    opened.into_iter().try_for_each(|folder| disk::sync_folder(&folder))?;
    disk::sync_folder(out)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;

    use super::*;

    /// Stages files that each hold the item's position.
    fn staged(out: &Path, position: usize, names: &[&str]) -> Merge {
        let (out, job) = (out.canonicalize().unwrap(), JobId([position as u8; 6]));
        for path in names.iter().map(|name| out.join(Merge::stage(job)).join(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, position.to_string()).unwrap();
        }
        Merge { out, job, position, overwrite: false }
    }

    fn contents(out: &Path) -> String {
        let mut leaves = Vec::new();
        list(&disk::open_folder(&out.canonicalize().unwrap()).unwrap(), "".as_ref(), &mut leaves)
            .unwrap();
        leaves.sort_by(|a, b| a.0.cmp(&b.0));
        let read = |name| fs::read_to_string(out.join(name)).unwrap_or_default();
        let lines = leaves.iter().map(|(name, _)| format!("{}={}", name.display(), read(name)));
        lines.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_layout_is_the_same_in_any_order_and_after_a_second_call() {
        let made = [&["log", "pics/a"][..], &["log", "pics/b"], &["log"], &["log", "half"]];
        for order in [[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2]] {
            let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
            for position in order {
                let merge = staged(out.path(), position, made[position]);
                for _ in 0..2 {
                    let merged =
                        if position == 3 { merge.failed() } else { merge.succeeded(&mut claims) };
                    assert_eq!(merged.unwrap().diverted, None);
                }
            }
            let expected =
                "0/log=0 1/log=1 2/log=2 failed/3/half=3 failed/3/log=3 pics/a=0 pics/b=1";
            assert_eq!(contents(out.path()), expected);
        }
    }

    #[test]
    fn what_was_there_is_neither_replaced_nor_followed() {
        let (out, mut claims) = (tempfile::tempdir().unwrap(), BTreeMap::new());
        fs::create_dir(out.path().join("real")).unwrap();
        fs::write(out.path().join("real/mine"), "mine").unwrap();
        std::os::unix::fs::symlink("real", out.path().join("link")).unwrap();
        let merged = staged(out.path(), 1, &["real/mine", "link/x", "new"]).succeeded(&mut claims);
        assert!(merged.unwrap().diverted.unwrap().contains("already exists"));
        let expected = "010101010101/link/x=1 010101010101/real/mine=1 link= new=1 real/mine=mine";
        assert_eq!(contents(out.path()), expected);

        let merge = Merge { overwrite: true, ..staged(out.path(), 2, &["real/mine"]) };
        assert_eq!(merge.succeeded(&mut claims).unwrap().diverted, None);
        assert!(contents(out.path()).ends_with("real/mine=2"));
    }
}
