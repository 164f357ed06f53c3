//! Lists a file, or all that is in a folder, and changes nothing there.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::rc::Rc;

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, Metadata};
use protocol::codec;
use protocol::files::{
    Entry, Kind, LinkTarget, MAX_ENTRIES, STAGING_PREFIX, Skipped, Skips, Totals, TreePath,
};
use protocol::ids::Blake3;
use protocol::units::Bytes;
use protocol::workspace::copy::{Root, Shape};

use crate::transfer::error::shown;
use crate::transfer::manifest::{Anchor, Item, Writer};
use crate::transfer::names::Names;
use crate::transfer::{Error, disk};

/// What [`list_whole`] found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub shape: Shape,
    pub skipped: Vec<Skipped>,
    /// The first path that was skipped because this user may not read it.
    pub denied: Option<TreePath>,
    /// A hash of all the metadata, which changes with every write.
    pub stamp: Blake3,
}

/// Lists `source`, and writes its `manifest` if one is wanted. Blocks.
///
/// `source` is resolved, and no link is followed. The folder `private` is skipped if it lies inside.
pub fn list_whole(
    source: &Path,
    private: Option<&Path>,
    manifest: Option<&Path>,
) -> Result<Listed, Error> {
    let unreadable = |cause: io::Error| Error::unreadable(shown(source), cause);
    let anchor = Anchor { folder: source.into(), path: "".into(), listed_as: TreePath::ROOT };
    let mut walk = Walk {
        source,
        private,
        anchor: Rc::new(anchor),
        manifest: manifest.map(Writer::create).transpose()?,
        totals: Totals::default(),
        skips: Skips::default(),
        denied: None,
        stamp: blake3::Hasher::new(),
    };
    let found = source.symlink_metadata().map_err(unreadable)?;
    let root = if found.is_dir() {
        let folder = disk::open_folder(source).map_err(unreadable)?;
        let metadata = folder.dir_metadata().map_err(unreadable)?;
        let Entry { mode, modified, .. } = walk.stamp(TreePath::ROOT, Kind::Folder, &metadata);
        walk.folder(&folder, &TreePath::ROOT, Names::new(&folder, 0).map_err(unreadable)?)?;
        Root::Folder { mode, modified }
    } else if found.is_file() {
        let (anchor, metadata) = open_alone(source).map_err(unreadable)?;
        let path = anchor.listed_as.clone();
        walk.anchor = Rc::new(anchor);
        walk.add(path, Kind::File(Bytes(metadata.len())), &metadata)?;
        Root::File
    } else {
        return Err(Error::unreadable(shown(source), "it is neither a file nor a folder"));
    };
    walk.manifest.map(Writer::finish).transpose()?;
    Ok(Listed {
        shape: Shape { root, entries: walk.totals.entries, size: walk.totals.size },
        skipped: walk.skips.finish(),
        denied: walk.denied,
        stamp: walk.stamp.finalize().into(),
    })
}

/// The anchor and the metadata of a file that is a whole listing.
fn open_alone(file: &Path) -> io::Result<(Anchor, Metadata)> {
    let (folder, name) = file.parent().zip(file.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let metadata = Metadata::from_file(&disk::open_file(&disk::open_folder(folder)?, name)?)?;
    let listed_as = TreePath::new(disk::portable(name)).map_err(io::Error::other)?;
    Ok((Anchor { folder: folder.into(), path: name.into(), listed_as }, metadata))
}

struct Walk<'a> {
    source: &'a Path,
    private: Option<&'a Path>,
    anchor: Rc<Anchor>,
    manifest: Option<Writer>,
    totals: Totals,
    skips: Skips,
    denied: Option<TreePath>,
    stamp: blake3::Hasher,
}

/// Why one name was not listed.
enum Stop {
    Skip(&'static str),
    Unreadable(io::Error),
    Fail(Error),
}

impl From<io::Error> for Stop {
    fn from(cause: io::Error) -> Self {
        Self::Unreadable(cause)
    }
}

impl Walk<'_> {
    fn folder(&mut self, dir: &Dir, parent: &TreePath, names: Names) -> Result<(), Error> {
        let in_memory = names.in_memory();
        for name in names {
            let name = name.map_err(|cause| Error::unreadable(shown(self.source), cause))?;
            if name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
                continue;
            }
            let path = parent.join(&disk::portable(&name));
            let path = path.map_err(|why| Error::unreadable(format!("a path in {parent}"), why))?;
            match self.visit(dir, &name, &path, in_memory) {
                Ok(()) => {}
                Err(Stop::Skip(reason)) => self.skips.add(path.to_text(), reason),
                Err(Stop::Unreadable(cause)) => match cause.kind() {
                    // It was deleted during the walk.
                    io::ErrorKind::NotFound => {}
                    io::ErrorKind::PermissionDenied => {
                        self.skips.add(path.to_text(), format!("it cannot be read: {cause}"));
                        self.denied.get_or_insert(path);
                    }
                    _ => return Err(Error::unreadable(path, cause)),
                },
                Err(Stop::Fail(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn visit(
        &mut self,
        dir: &Dir,
        name: &OsStr,
        path: &TreePath,
        in_memory: usize,
    ) -> Result<(), Stop> {
        let metadata = dir.symlink_metadata(name)?;
        let kind = if metadata.is_dir() {
            if self.private == Some(self.source.join(disk::native(path.as_bytes())?).as_path()) {
                return Err(Stop::Skip("it is pitchin's home, which holds this computer's keys"));
            }
            let inner = dir.open_dir_nofollow(name)?;
            let names = Names::new(&inner, in_memory)?;
            self.add(path.clone(), Kind::Folder, &metadata).map_err(Stop::Fail)?;
            return self.folder(&inner, path, names).map_err(Stop::Fail);
        } else if metadata.is_file() {
            disk::open_file(dir, name)?;
            Kind::File(Bytes(metadata.len()))
        } else if metadata.is_symlink() {
            let target = self.link(path, &dir.read_link_contents(name)?);
            Kind::Link(target.ok_or(Stop::Skip("it is a link that leads outside the folder"))?)
        } else {
            return Err(Stop::Skip("it is a pipe, a socket or a device"));
        };
        self.add(path.clone(), kind, &metadata).map_err(Stop::Fail)
    }

    /// The link at `path` as it travels, if it stays inside the folder.
    fn link(&self, path: &TreePath, text: &Path) -> Option<LinkTarget> {
        let target = match text.strip_prefix(self.source) {
            Ok(inside) => {
                let inside = TreePath::typed(&disk::portable(inside.as_os_str())).ok()?;
                LinkTarget::between(path, &inside)
            }
            Err(_) => LinkTarget(disk::portable(text.as_os_str())),
        };
        target.resolve(path).is_some().then_some(target)
    }

    fn add(&mut self, path: TreePath, kind: Kind, metadata: &Metadata) -> Result<(), Error> {
        if self.totals.entries >= MAX_ENTRIES {
            let why = format!("it holds more than {MAX_ENTRIES} files, folders and links");
            return Err(Error::unreadable(shown(self.source), why));
        }
        let entry = self.stamp(path, kind, metadata);
        self.totals.entries += 1;
        self.totals.size = self.totals.size + Bytes(entry.size());
        match &mut self.manifest {
            Some(manifest) => manifest.add(Item::new(entry, Some(Rc::clone(&self.anchor)))),
            None => Ok(()),
        }
    }

    /// Makes an entry, and adds it to the stamp.
    fn stamp(&mut self, path: TreePath, kind: Kind, metadata: &Metadata) -> Entry {
        let entry = disk::entry(path, kind, metadata);
        self.stamp.update(&codec::encode(&(&entry, disk::version(metadata))));
        entry
    }
}
