//! Turns an overlay's upper folder into an image layer. The job that wrote it has ended, so nothing
//! changes under the walk. The sandbox has one user, so all of it belongs to root.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use crate::setup::is_passing;

/// Writes what is in `upper` to the tar `layer`, with the overlay's deletions as OCI whiteouts.
pub(super) fn pack(upper: &Path, layer: &Path) -> io::Result<()> {
    let mut layer = Builder::new(BufWriter::with_capacity(256 << 10, File::create(layer)?));
    let mut linked = HashMap::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(upper.join(&folder))? {
            let entry = entry?;
            let (source, name) = (entry.path(), folder.join(entry.file_name()));
            if is_passing(&name) {
                continue;
            }
            let found = entry.metadata()?;
            let kind = found.file_type();
            if kind.is_symlink() {
                let target = fs::read_link(&source)?;
                layer.append_link(&mut header(EntryType::Symlink, &found), name, target)?;
            } else if kind.is_char_device() {
                let mut whiteout = OsString::from(".wh.");
                whiteout.push(entry.file_name());
                mark(&mut layer, &folder.join(whiteout), &found)?;
            } else if kind.is_dir() {
                fs::set_permissions(&source, Permissions::from_mode(0o700))?;
                layer.append_data(&mut header(EntryType::Directory, &found), &name, io::empty())?;
                if is_opaque(&source) {
                    mark(&mut layer, &name.join(".wh..wh..opq"), &found)?;
                }
                folders.push(name);
            } else if kind.is_file() {
                file(&mut layer, &source, name, &found, &mut linked)?;
            }
        }
    }
    layer.into_inner()?.flush()
}

/// `linked` has the first name and the mode of each file with several names.
fn file(
    layer: &mut Builder<impl Write>,
    source: &Path,
    name: PathBuf,
    found: &Metadata,
    linked: &mut HashMap<u64, (PathBuf, u32)>,
) -> io::Result<()> {
    if found.nlink() > 1 {
        match linked.entry(found.ino()) {
            Entry::Vacant(first) => drop(first.insert((name.clone(), found.mode()))),
            Entry::Occupied(first) => {
                let (mut header, (target, mode)) = (header(EntryType::Link, found), first.get());
                header.set_mode(mode & 0o7777);
                return layer.append_link(&mut header, name, target);
            }
        }
    }
    if found.mode() & 0o400 == 0 {
        fs::set_permissions(source, Permissions::from_mode(0o400))?;
    }
    let mut header = header(EntryType::Regular, found);
    header.set_size(found.len());
    layer.append_data(&mut header, name, File::open(source)?)
}

fn mark(layer: &mut Builder<impl Write>, name: &Path, found: &Metadata) -> io::Result<()> {
    layer.append_data(&mut header(EntryType::Regular, found), name, io::empty())
}

/// Whether the folder hides what the layers below have in it.
fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}

fn header(kind: EntryType, found: &Metadata) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(found.mode() & 0o7777);
    header.set_mtime(found.mtime().try_into().unwrap_or(0));
    header.set_size(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}
