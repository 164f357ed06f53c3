//! Decides where each output of a batch goes, so that none takes the place of another.
//!
//! An output has two possible places: its own name, and `POSITION/NAME`. It keeps its own name
//! unless the batch needs that path for anything else: another output, or a folder. Needs are never
//! withdrawn, so the layout does not depend on the order in which items end.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, Metadata};
use protocol::ids::Blake3;
use store::Claim;

/// One batch's claims, by the hash of a path.
pub trait Claims {
    /// The claim on `path`.
    fn get(&self, path: Blake3) -> io::Result<Option<Claim>>;
    /// Returns once these are kept.
    fn put(&mut self, claims: &[(Blake3, Claim)]);
}

impl Claims for BTreeMap<Blake3, Claim> {
    fn get(&self, path: Blake3) -> io::Result<Option<Claim>> {
        Ok(Self::get(self, &path).copied())
    }

    fn put(&mut self, claims: &[(Blake3, Claim)]) {
        self.extend(claims.iter().copied());
    }
}

/// The answer to a request for a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Answer {
    Granted,
    UsedByBatch,
    /// Something that the batch did not make is in the way.
    Obstructed,
}

/// The claims that one item adds. It reads the disk and changes nothing there.
pub(super) struct Layout<'a, C> {
    out: &'a Dir,
    out_path: &'a Path,
    overwrite: bool,
    stored: &'a mut C,
    added: BTreeMap<PathBuf, Claim>,
    /// Earlier outputs that must leave their own names, each with its item's position.
    pub displaced: BTreeMap<PathBuf, usize>,
    /// The folders that this item has asked for already.
    folders: BTreeSet<PathBuf>,
}

/// `POSITION/NAME`.
pub(super) fn aside(position: usize, name: &Path) -> PathBuf {
    Path::new(&position.to_string()).join(name)
}

impl<'a, C: Claims> Layout<'a, C> {
    pub fn new(out: &'a Dir, out_path: &'a Path, overwrite: bool, stored: &'a mut C) -> Self {
        let (added, displaced, folders) = Default::default();
        Self { out, out_path, overwrite, stored, added, displaced, folders }
    }

    /// Claims a place for a file or a link. A later call may still move it: see [`Self::place`].
    pub fn add_file(&mut self, position: usize, name: &Path) -> io::Result<()> {
        if self.claim_name(position, name)? == Answer::UsedByBatch {
            self.claim_aside(position, name)?;
        }
        Ok(())
    }

    /// Claims a place for an empty folder, and returns it.
    pub fn add_folder(&mut self, position: usize, name: &Path) -> io::Result<PathBuf> {
        if self.claim_folders(name)? != Answer::UsedByBatch {
            return Ok(name.into());
        }
        let place = aside(position, name);
        self.claim_folders(&place).map(|_| place)
    }

    /// Where a file goes, and whether it holds the claim to go there.
    pub fn place(&self, position: usize, name: &Path) -> io::Result<(PathBuf, bool)> {
        let (claim, aside) = (self.get(name)?, aside(position, name));
        Ok(if claim.is_some_and(|claim| owner(claim, name) == Some(position)) {
            (name.into(), true)
        } else if self.is_aside_of(position, &aside)? {
            (aside, true)
        } else {
            (if claim.is_some() { aside } else { name.into() }, false)
        })
    }

    /// Whether `place` is claimed as `POSITION/NAME` by the item at `position`.
    pub fn is_aside_of(&self, position: usize, place: &Path) -> io::Result<bool> {
        Ok(self.get(place)? == Some(Claim::Aside(position)))
    }

    /// Claims `folder` for the files of a try that failed. Returns whether it was free.
    pub fn add_failure(&mut self, folder: &Path) -> io::Result<bool> {
        let is_free = self.claim_parents(folder)? == Answer::Granted
            && self.found(folder).is_none()
            && matches!(self.get(folder)?, None | Some(Claim::Pinned));
        if is_free {
            self.pin(folder);
        }
        Ok(is_free)
    }

    /// Leaves what is at `path` there for good.
    pub fn pin(&mut self, path: &Path) {
        self.displaced.remove(path);
        self.added.insert(path.into(), Claim::Pinned);
    }

    /// Returns once the new claims are kept.
    pub fn commit(&mut self) {
        let added = self.added.iter().map(|(path, claim)| (key(&self.out_path.join(path)), *claim));
        let added: Vec<_> = added.collect();
        if !added.is_empty() {
            self.stored.put(&added);
        }
    }

    fn claim_name(&mut self, position: usize, name: &Path) -> io::Result<Answer> {
        let parents = self.claim_parents(name)?;
        if parents != Answer::Granted {
            return Ok(parents);
        }
        match self.get(name)? {
            Some(claim) if owner(claim, name) == Some(position) => Ok(Answer::Granted),
            Some(claim) => self.vacate(name, claim).map(|_| Answer::UsedByBatch),
            None => self.take(name, Claim::Named { position, depth: name.iter().count() }),
        }
    }

    /// Returns whether `POSITION/NAME` could be had.
    fn claim_aside(&mut self, position: usize, name: &Path) -> io::Result<bool> {
        let place = aside(position, name);
        if self.claim_parents(&place)? != Answer::Granted {
            return Ok(false);
        }
        let is_vacant = match self.get(&place)? {
            Some(Claim::Aside(holder)) => return Ok(holder == position),
            Some(claim) => self.vacate(&place, claim)?,
            None => true,
        };
        Ok(is_vacant && self.take(&place, Claim::Aside(position))? == Answer::Granted)
    }

    fn claim_parents(&mut self, path: &Path) -> io::Result<Answer> {
        self.claim_folders(path.parent().unwrap_or(Path::new("")))
    }

    /// Claims `path` and each folder on the way to it.
    fn claim_folders(&mut self, path: &Path) -> io::Result<Answer> {
        let mut folder = PathBuf::new();
        for name in path {
            folder.push(name);
            if self.folders.contains(&folder) {
                continue;
            }
            let claim = self.get(&folder)?;
            if let Some(claim) = claim
                && !self.vacate(&folder, claim)?
            {
                return Ok(Answer::UsedByBatch);
            }
            if self.found(&folder).is_some_and(|found| !found.is_dir()) {
                return Ok(Answer::Obstructed);
            }
            if claim.is_none() {
                self.added.insert(folder.clone(), Claim::Several);
            }
            self.folders.insert(folder.clone());
        }
        Ok(Answer::Granted)
    }

    /// Displaces the output that has `path` as its own name. Returns whether no output is left there.
    fn vacate(&mut self, path: &Path, claim: Claim) -> io::Result<bool> {
        let Some(position) = owner(claim, path) else { return Ok(claim == Claim::Several) };
        // Marked first, since its new place may need its old one as a folder: `0` goes to `0/0`.
        if self.added.insert(path.into(), Claim::Several).is_none() {
            self.displaced.insert(path.into(), position);
        }
        let has_place = self.claim_aside(position, path)?;
        if !has_place && self.displaced.contains_key(path) {
            self.pin(path);
            return Ok(false);
        }
        Ok(true)
    }

    /// Claims a path that holds no output, unless something is there that may not be replaced.
    fn take(&mut self, path: &Path, claim: Claim) -> io::Result<Answer> {
        match self.found(path) {
            Some(found) if !found.is_symlink() && self.is_respelt(path)? => Ok(Answer::UsedByBatch),
            Some(found) if found.is_dir() || !self.overwrite => Ok(Answer::Obstructed),
            _ => {
                self.added.insert(path.into(), claim);
                Ok(Answer::Granted)
            }
        }
    }

    /// Whether `path` is another spelling of a claimed one, on a disk that ignores case.
    fn is_respelt(&self, path: &Path) -> io::Result<bool> {
        let spelt = self.out_path.join(path);
        match spelt.canonicalize() {
            Ok(real) if real != spelt => Ok(self.stored.get(key(&real))?.is_some()),
            _ => Ok(false),
        }
    }

    /// What will be at `path` once the displaced outputs have left.
    fn found(&self, path: &Path) -> Option<Metadata> {
        let is_leaving = path.ancestors().any(|path| self.displaced.contains_key(path));
        self.out.symlink_metadata(path).ok().filter(|_| !is_leaving)
    }

    fn get(&self, path: &Path) -> io::Result<Option<Claim>> {
        match self.added.get(path) {
            Some(claim) => Ok(Some(*claim)),
            None => self.stored.get(key(&self.out_path.join(path))),
        }
    }
}

/// The position of the item that has `name` as its own, if that item's folder is this one.
fn owner(claim: Claim, name: &Path) -> Option<usize> {
    match claim {
        Claim::By(position) => Some(position),
        Claim::Named { position, depth } if depth == name.iter().count() => Some(position),
        _ => None,
    }
}

fn key(path: &Path) -> Blake3 {
    Blake3::of(path.as_os_str().as_encoded_bytes())
}
