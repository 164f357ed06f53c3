//! Turns an overlay's upper folder into an image layer. The job that wrote it has ended, so nothing
//! changes under the walk. Its files are the node's by now, and a table says whose they were.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tar::{Builder, EntryType, Header};

use crate::image::is_transient;
use crate::owners::{CAPABILITY_PAX_KEY, Owners, Ownership, PathKey};

/// Writes what is in `upper` to the tar `layer`, with the overlay's deletions as OCI whiteouts.
/// What `owners` does not list is root's.
pub(super) fn pack(upper: &Path, owners: &Owners, layer: &Path) -> io::Result<()> {
    let mut layer = Builder::new(BufWriter::with_capacity(256 << 10, File::create(layer)?));
    let mut linked = HashMap::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(upper.join(&folder))? {
            let entry = entry?;
            let (source, name) = (entry.path(), folder.join(entry.file_name()));
            if is_transient(&name) {
                continue;
            }
            let found = Found::new(entry.metadata()?, owners.listed.get(&PathKey::of(&name)));
            let kind = found.metadata.file_type();
            if kind.is_symlink() {
                let target = fs::read_link(&source)?;
                layer.append_link(&mut found.header(EntryType::Symlink), name, target)?;
            } else if kind.is_char_device() {
                let mut whiteout = OsString::from(".wh.");
                whiteout.push(entry.file_name());
                mark(&mut layer, &folder.join(whiteout), &found)?;
            } else if kind.is_dir() {
                fs::set_permissions(&source, Permissions::from_mode(0o700))?;
                layer.append_data(&mut found.header(EntryType::Directory), &name, io::empty())?;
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

/// One entry of the upper folder.
struct Found {
    metadata: Metadata,
    ownership: Ownership,
}

impl Found {
    fn new(metadata: Metadata, listed: Option<&Ownership>) -> Self {
        let roots =
            Ownership { uid: 0, gid: 0, mode: metadata.mode() & 0o7777, capabilities: None };
        Self { metadata, ownership: listed.copied().unwrap_or(roots) }
    }

    fn header(&self, kind: EntryType) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(self.ownership.mode);
        header.set_mtime(self.metadata.mtime().try_into().unwrap_or(0));
        header.set_size(0);
        header.set_uid(self.ownership.uid.into());
        header.set_gid(self.ownership.gid.into());
        header
    }
}

/// `linked` has the first name and the header of each file with several names.
fn file(
    layer: &mut Builder<impl Write>,
    source: &Path,
    name: PathBuf,
    found: &Found,
    linked: &mut HashMap<u64, (PathBuf, Header)>,
) -> io::Result<()> {
    let Found { metadata, ownership } = found;
    if let Some((target, header)) = linked.get(&metadata.ino()) {
        return layer.append_link(&mut header.clone(), name, target);
    }
    if metadata.nlink() > 1 {
        linked.insert(metadata.ino(), (name.clone(), found.header(EntryType::Link)));
    }
    if metadata.mode() & 0o400 == 0 {
        fs::set_permissions(source, Permissions::from_mode(0o400))?;
    }
    if let Some(capabilities) = &ownership.capabilities {
        layer.append_pax_extensions([(CAPABILITY_PAX_KEY, capabilities.portable())])?;
    }
    let mut header = found.header(EntryType::Regular);
    header.set_size(metadata.len());
    layer.append_data(&mut header, name, File::open(source)?)
}

fn mark(layer: &mut Builder<impl Write>, name: &Path, found: &Found) -> io::Result<()> {
    layer.append_data(&mut found.header(EntryType::Regular), name, io::empty())
}

/// Whether the folder hides what the layers below have in it.
fn is_opaque(folder: &Path) -> bool {
    let mut value = [0; 1];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}
