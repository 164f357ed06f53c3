//! Lists what a job left in `/work/out`, trusting none of it.
//!
//! No link is followed out of the tree and no special file is opened. What cannot travel is noted
//! and left, so that the rest arrives.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::rc::Rc;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use protocol::files::{Kind, LinkTarget, STAGING_PREFIX, TreePath};
use protocol::units::Bytes;
use protocol::workspace::merge::names::may_mean_git;

use super::manifest::{Anchor, Item, Writer};
use super::names::Names;
use super::{Error, Summary, disk};

const OUT: &str = "out";

/// Writes the manifest of `work/out`, and returns once both are on disk. Blocks.
///
/// The job must have ended. Files and folders that it made unreadable are made readable.
pub fn list_outputs(work: &Path, manifest: &Path) -> Result<Summary, Error> {
    list(work, manifest, false)
}

/// The same for an assistant's folder: each `.git`, and each link into one, is skipped.
pub fn list_outputs_without_git(work: &Path, manifest: &Path) -> Result<Summary, Error> {
    list(work, manifest, true)
}

fn list(work: &Path, manifest: &Path, skip_git: bool) -> Result<Summary, Error> {
    let unreadable = |cause| Error::unreadable("the job's outputs", cause);
    let mut manifest = Writer::create(manifest)?;
    let (Some(parent), Some(name)) = (work.parent().map(disk::resolve), work.file_name()) else {
        return Err(unreadable(io::ErrorKind::InvalidInput.into()));
    };
    let work_dir = open_work(&parent, name).map_err(unreadable)?;
    let metadata = match work_dir.symlink_metadata(OUT) {
        Err(gone) if gone.kind() == io::ErrorKind::NotFound => return manifest.finish(),
        metadata => metadata.map_err(unreadable)?,
    };
    if !metadata.is_dir() {
        manifest
            .skips
            .add("/work/out".into(), "the job replaced this folder with a link or a file");
        return manifest.finish();
    }
    unlock(&work_dir, OUT.as_ref(), &metadata);
    let out = work_dir.open_dir_nofollow(OUT).map_err(unreadable)?;
    let anchor =
        Anchor { folder: parent.join(name).into(), path: OUT.into(), listed_as: TreePath::ROOT };
    let mut walk = Walk { out: &out, anchor: Rc::new(anchor), manifest, skip_git };
    walk.folder(&out, &TreePath::ROOT, Names::new(&out, 0).map_err(unreadable)?)?;

    let summary = walk.manifest.finish()?;
    if summary.entries > 0 {
        disk::sync_tree(&out, summary.entries)
            .and_then(|()| disk::sync_folder(&work_dir))
            .map_err(|cause| Error::unwritable("the job's outputs", cause))?;
    }
    Ok(summary)
}

fn open_work(parent: &Path, name: &OsStr) -> io::Result<Dir> {
    let parent = disk::open_folder(parent)?;
    unlock(&parent, name, &parent.symlink_metadata(name)?);
    parent.open_dir_nofollow(name)
}

/// Lets the owner read a file or folder. If that fails, so does opening it, with a better reason.
fn unlock(folder: &Dir, name: &OsStr, metadata: &Metadata) {
    let (mode, needed) = (disk::mode(metadata), if metadata.is_dir() { 0o500 } else { 0o400 });
    if mode & needed != needed {
        let _ = disk::set_mode(folder, name, mode & 0o777 | needed);
    }
}

struct Walk<'a> {
    out: &'a Dir,
    anchor: Rc<Anchor>,
    manifest: Writer,
    skip_git: bool,
}

/// Why one name was not listed.
enum Stop {
    Skip(String),
    Fail(Error),
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => {
                Self::Skip(format!("it cannot be read: {cause}"))
            }
            // The worker's own trouble must not pass for a result with a file less.
            _ => Self::Fail(Error::unreadable("the job's outputs", cause)),
        }
    }
}

impl Walk<'_> {
    fn folder(&mut self, dir: &Dir, path: &TreePath, names: Names) -> Result<(), Error> {
        let in_memory = names.in_memory();
        for name in names {
            let name = name.map_err(|cause| Error::unreadable("the job's outputs", cause))?;
            match self.visit(dir, path, &name, in_memory) {
                Ok(()) => {}
                Err(Stop::Fail(error)) => return Err(error),
                Err(Stop::Skip(reason)) => {
                    let slash = if path.is_root() { "" } else { "/" };
                    let shown = format!("{}{slash}{}", path.to_text(), name.display());
                    self.manifest.skips.add(shown, reason);
                }
            }
        }
        Ok(())
    }

    fn visit(
        &mut self,
        dir: &Dir,
        parent: &TreePath,
        name: &OsStr,
        in_memory: usize,
    ) -> Result<(), Stop> {
        let skip = |reason: &str| Err(Stop::Skip(reason.into()));
        let path = parent.join(&disk::portable(name)).map_err(|why| Stop::Skip(why.to_string()))?;
        if self.manifest.is_full() {
            return skip("the job left too many files");
        }
        if name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
            return skip("pitchin keeps this name for itself");
        }
        if self.skip_git && may_mean_git(&disk::portable(name)) {
            return skip("an assistant may not write into .git");
        }
        let metadata = dir.symlink_metadata(name)?;
        if metadata.is_dir() {
            unlock(dir, name, &metadata);
            let inner = dir.open_dir_nofollow(name)?;
            let names = Names::new(&inner, in_memory)?;
            self.add(path.clone(), Kind::Folder, &metadata)?;
            self.folder(&inner, &path, names).map_err(Stop::Fail)
        } else if metadata.is_file() {
            unlock(dir, name, &metadata);
            disk::open_file(dir, name)?;
            self.add(path, Kind::File(Bytes(metadata.len())), &metadata)
        } else if metadata.is_symlink() {
            let text = disk::portable(dir.read_link_contents(name)?.as_os_str());
            match self.link(&path, text) {
                Ok(target) => self.add(path, Kind::Link(target), &metadata),
                Err(reason) => skip(reason),
            }
        } else {
            skip("it is a pipe, a socket or a device")
        }
    }

    /// The link at `path` as it travels, if it leads to another output.
    fn link(&self, path: &TreePath, text: Vec<u8>) -> Result<LinkTarget, &'static str> {
        const OUTSIDE: &str = "it is a link that leads outside /work/out";
        let target = match text.strip_prefix(b"/work/out/").map(TreePath::typed) {
            Some(Ok(inside)) => LinkTarget::between(path, &inside),
            _ => LinkTarget(text),
        };
        let leads_to = target.resolve(path).ok_or(OUTSIDE)?;
        let native = disk::native(leads_to.as_bytes()).map_err(|_| OUTSIDE)?;
        if self.skip_git && self.leads_into_git(native) {
            return Err("it is a link into .git, which is not returned");
        }
        // A dangling link could come to point at whatever the person has in the results' folder.
        match self.out.metadata(Path::new(".").join(native)) {
            Ok(found) if found.is_file() || found.is_dir() => Ok(target),
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
                // The system's own refusal is for a folder that the walk has yet to unlock.
                if cause.raw_os_error().is_some() { Ok(target) } else { Err(OUTSIDE) }
            }
            _ => Err("it is a link that leads to no file or folder"),
        }
    }

    /// Whether `path` names a `.git`, or ends up in one by way of other links.
    fn leads_into_git(&self, path: &Path) -> bool {
        let real = self.out.canonicalize(path).unwrap_or_default();
        path.iter().chain(&real).any(|name| may_mean_git(&disk::portable(name)))
    }

    fn add(&mut self, path: TreePath, kind: Kind, metadata: &Metadata) -> Result<(), Stop> {
        let (entry, anchor) = (disk::entry(path, kind, metadata), Some(Rc::clone(&self.anchor)));
        self.manifest.add(Item::new(entry, anchor)).map_err(Stop::Fail)
    }
}
