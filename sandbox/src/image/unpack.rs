//! Applies layers to a folder, as a container would see them.
//!
//! A link on the way to an entry is resolved here, inside the image, and `cap-std` is a second
//! line of defence. Everything gets one owner, who can read every file and change every
//! folder: that is how a job with one user needs it. The true owners, modes and capabilities go to
//! a table, for a node that has a range of ids. Devices, pipes and other attributes are left out.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, OpenOptions};
use rustix::fs::{AtFlags, Gid, Uid};
use tokio_util::sync::CancellationToken;

use super::ImageError;
use super::walk::{self, Entry, Kind, MAX_DEPTH, WHITEOUT};
use crate::owner::Owner;
use crate::owners::{Owners, Ownership, PathKey};

/// [`WHITEOUT`] followed by this marks an opaque folder, which hides the lower layers' contents.
const OPAQUE: &[u8] = b".wh..opq";
/// As many as Linux follows.
const MAX_LINKS: u32 = 40;
/// The year 2446, where ext4's times end.
const MAX_TIME_SECS: u64 = 15_000_000_000;
/// How many more folders an image may imply than it has entries. One deep name can make a hundred,
/// which no size in its layer accounts for.
pub(super) const SPARE_FOLDERS: usize = 10_000;
/// The most that the paths in [`Unpacker::folder_times`] take.
const MAX_WAITING_BYTES: usize = 32 << 20;

pub(super) struct Unpacker {
    root: Dir,
    /// Set when the files must be given to another owner.
    owner: Option<Owner>,
    owners: Owners,
    /// What the current layer made, which its own whiteouts do not delete. `None` in the bottom layer.
    /// Hashes, because links can make two million paths of 4 KiB from a small layer.
    fresh: Option<BTreeSet<[u8; 32]>>,
    /// A folder's time is set last, because each entry in it changes that.
    folder_times: Vec<(PathBuf, SystemTime)>,
    waiting_bytes: usize,
    spare_folders: usize,
    abandoned: CancellationToken,
}

impl Unpacker {
    /// Starts on the empty folder `root`. It fails at the next entry once it is `abandoned`.
    pub fn new(root: &Path, abandoned: CancellationToken) -> io::Result<Self> {
        let root = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
        let owner = Some(Owner::get()).filter(|owner| owner.is_borrowed());
        let unpacker = Self {
            root,
            owner,
            owners: Owners { others_are_roots: true, ..Owners::default() },
            fresh: None,
            folder_times: Vec::new(),
            waiting_bytes: 0,
            spare_folders: SPARE_FOLDERS,
            abandoned,
        };
        unpacker.own_folder(Path::new(""), 0o755)?;
        Ok(unpacker)
    }

    pub fn apply(&mut self, packed: impl Read, packed_size: u64) -> Result<(), ImageError> {
        walk::walk(walk::plain(packed)?, packed_size, |entry| {
            if self.abandoned.is_cancelled() {
                return Err(io::Error::from(ErrorKind::Interrupted).into());
            }
            if self.waiting_bytes > MAX_WAITING_BYTES {
                self.set_folder_times();
            }
            self.spare_folders += 1;
            let path = entry.path.clone();
            self.entry(entry).map_err(|error| classify(&path, error))
        })?;
        self.fresh = Some(BTreeSet::new());
        self.set_folder_times();
        Ok(())
    }

    /// Who owns the files that have been unpacked.
    pub fn into_owners(self) -> Owners {
        self.owners
    }

    /// Notes whose the entry at `path` is, which was made with `mode`. Most are root's as they are.
    fn note(&mut self, path: &Path, ownership: Ownership, mode: u32) {
        let as_made = Ownership { uid: 0, gid: 0, mode, capabilities: None };
        self.replace_note(path, Some(ownership).filter(|it| *it != as_made));
    }

    fn replace_note(&mut self, path: &Path, ownership: Option<Ownership>) {
        match ownership {
            Some(ownership) => self.owners.listed.insert(PathKey::of(path), ownership),
            None => self.owners.listed.remove(&PathKey::of(path)),
        };
    }

    fn set_folder_times(&mut self) {
        self.waiting_bytes = 0;
        for (path, time) in std::mem::take(&mut self.folder_times) {
            // A later entry may have removed it.
            let _ = self.open(&path).and_then(|folder| folder.set_modified(time));
        }
    }

    fn entry(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let (Some(parent), Some(name)) = (entry.path.parent(), entry.path.file_name()) else {
            return Ok(());
        };
        let parent = self.resolve(parent)?;
        match name.as_bytes().strip_prefix(WHITEOUT.as_bytes()) {
            Some(OPAQUE) => return self.hide_children(&parent),
            Some(hidden) => return self.hide(&parent.join(OsStr::from_bytes(hidden))),
            None => {}
        }
        self.make_folders(&parent)?;
        let path = parent.join(name);
        let time =
            SystemTime::UNIX_EPOCH + Duration::from_secs(entry.modified_secs.min(MAX_TIME_SECS));
        let mode = entry.ownership.mode | least_mode(&path);
        let ownership = Ownership { mode, ..entry.ownership };
        match entry.kind {
            Kind::Folder => {
                if !self.is_folder(&path) {
                    self.remove(&path)?;
                    self.root.create_dir(&path)?;
                }
                let mode = ownership.mode & 0o1777 | 0o700;
                self.own_folder(&path, mode)?;
                self.note(&path, ownership, mode);
                self.waiting_bytes += path.as_os_str().len();
                self.folder_times.push((path.clone(), time));
            }
            Kind::File => {
                self.remove(&path)?;
                let mut options = OpenOptions::new();
                let file = self.root.open_with(&path, options.write(true).create_new(true))?;
                let mut file = file.into_std();
                let mut writer = io::BufWriter::with_capacity(walk::BUFFER_BYTES, &mut file);
                io::copy(entry.data, &mut writer)?;
                writer.into_inner()?.set_modified(time)?;
                let mode = ownership.mode & 0o777 | 0o400;
                self.own(&file, mode)?;
                self.note(&path, ownership, mode);
            }
            Kind::Symlink(target) => {
                self.symlink(&parent, name, &target)?;
                self.note(&path, ownership, ownership.mode);
            }
            Kind::HardLink(target) => self.hard_link(&path, &target)?,
            Kind::Special => self.remove(&path)?,
        }
        if let Some(fresh) = &mut self.fresh {
            for made in path.ancestors() {
                if !fresh.insert(key(made)) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn symlink(&self, parent: &Path, name: &OsStr, target: &Path) -> io::Result<()> {
        self.remove(&parent.join(name))?;
        // `cap-std` makes no absolute links. A bare name in an open folder cannot escape.
        let folder = self.open(parent)?;
        rustix::fs::symlinkat(target, folder.as_fd(), name)?;
        if let Some(Owner { uid, gid }) = self.owner {
            let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
            rustix::fs::chownat(folder, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Ok(())
    }

    fn hard_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = target.parent().zip(target.file_name()).ok_or(ErrorKind::NotFound)?;
        let target = self.resolve(parent)?.join(name);
        if self.is_folder(&target) {
            return Err(ErrorKind::IsADirectory.into());
        }
        if target != path {
            self.remove(path)?;
            self.root.hard_link(&target, &self.root, path)?;
            self.replace_note(path, self.owners.listed.get(&PathKey::of(&target)).copied());
        }
        Ok(())
    }

    /// `path` with no link left in it. As in a container, `/` and `/..` are the image's root.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let mut reached = PathBuf::new();
        self.descend(&mut reached, path, &mut 0)?;
        if reached.components().count() > MAX_DEPTH {
            return Err(io::Error::other("it lies too deep"));
        }
        Ok(reached)
    }

    fn descend(&self, reached: &mut PathBuf, path: &Path, links: &mut u32) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir | Component::Prefix(_) => reached.clear(),
                Component::CurDir => {}
                Component::ParentDir => drop(reached.pop()),
                Component::Normal(name) => match self.root.read_link_contents(reached.join(name)) {
                    Err(_) => reached.push(name),
                    Ok(_) if *links == MAX_LINKS => return Err(io::Error::other("its links loop")),
                    Ok(target) => {
                        *links += 1;
                        self.descend(reached, &target, links)?;
                    }
                },
            }
        }
        Ok(())
    }

    /// A layer need not list the folders above its entries.
    fn make_folders(&mut self, path: &Path) -> io::Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|path| !self.is_folder(path)).collect();
        let spare = self.spare_folders.checked_sub(missing.len());
        let excess = || io::Error::other("the image implies far more folders than it has entries");
        self.spare_folders = spare.ok_or_else(excess)?;
        for folder in missing.into_iter().rev() {
            self.root.create_dir(folder)?;
            self.own_folder(folder, 0o755)?;
            self.replace_note(folder, None);
        }
        Ok(())
    }

    /// Removes what lower layers put at or below `path`.
    fn hide(&self, path: &Path) -> io::Result<()> {
        match &self.fresh {
            None => Ok(()),
            Some(fresh) if fresh.contains(&key(path)) => self.hide_children(path),
            Some(_) => self.remove(path),
        }
    }

    fn hide_children(&self, folder: &Path) -> io::Result<()> {
        if self.is_folder(folder) {
            for child in self.root.read_dir(Path::new(".").join(folder))? {
                self.hide(&folder.join(child?.file_name()))?;
            }
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match self.root.symlink_metadata(path) {
            Ok(status) if status.is_dir() => self.root.remove_dir_all(path),
            Ok(_) => self.root.remove_file(path),
            Err(_) => Ok(()),
        }
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.as_os_str().is_empty()
            || self.root.symlink_metadata(path).is_ok_and(|status| status.is_dir())
    }

    fn open(&self, folder: &Path) -> io::Result<std::fs::File> {
        let folder = self.root.open_dir_nofollow(Path::new(".").join(folder).components())?;
        Ok(folder.open(".")?.into_std())
    }

    fn own_folder(&self, path: &Path, mode: u32) -> io::Result<()> {
        self.own(&self.open(path)?, mode)
    }

    fn own(&self, file: &std::fs::File, mode: u32) -> io::Result<()> {
        file.set_permissions(PermissionsExt::from_mode(mode))?;
        self.owner.map_or(Ok(()), |owner| fchown(file, Some(owner.uid), Some(owner.gid)))
    }
}

/// The permissions that `path` must have. An ordinary user's node looks up each job's user in the
/// unpacked image, whose files may be another user's by then.
fn least_mode(path: &Path) -> u32 {
    match path.as_os_str().as_bytes() {
        b"etc" => 0o555,
        b"etc/passwd" | b"etc/group" => 0o444,
        _ => 0,
    }
}

fn key(path: &Path) -> [u8; 32] {
    blake3::hash(path.as_os_str().as_bytes()).into()
}

/// Distinguishes a malformed layer from a failing disk.
fn classify(path: &Path, error: io::Error) -> ImageError {
    use ErrorKind::{
        AlreadyExists, InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound, Other,
        TooManyLinks,
    };
    match error.kind() {
        AlreadyExists | InvalidFilename | InvalidInput | IsADirectory | NotADirectory
        | NotFound | Other | TooManyLinks => {
            ImageError::malformed(format!("{} cannot be unpacked: {error}", path.display()))
        }
        _ => ImageError::Store(error),
    }
}
