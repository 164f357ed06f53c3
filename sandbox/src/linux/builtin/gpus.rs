//! Gives a job its GPUs: their device nodes and the host's driver, as [`Edits`] lists them.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use protocol::job::Ending;
use rustix::fs::{AtFlags, CWD, FileType, Mode};
use rustix::io::Errno;
use rustix::mount::MountFlags;

use super::attached::DetachedMount;
use super::mounts::{self, READ_ONLY};
use super::{Container, RootSource, layer, paths};
use crate::cdi::{Edits, Spec};
use crate::step::{Step, blocking};

/// Holds a link to each of the driver's libraries, and is on `LD_LIBRARY_PATH`. An image's loader
/// may not search the folders that the host uses, and naming those would also put the image's
/// system libraries ahead of a program's own.
const LIBRARIES: &str = "/dev/.gpu-driver";

/// What a job on `base` needs for the GPUs with these `indexes`. Its variables are added to `env`.
pub(super) async fn plan(
    indexes: &[u32],
    base: &RootSource,
    env: &mut BTreeMap<String, String>,
) -> Result<Edits, Ending> {
    if indexes.is_empty() {
        return Ok(Edits::default());
    }
    let indexes = indexes.to_vec();
    let edits = blocking(move || Spec::find().edits(&indexes).map_err(io::Error::other)).await;
    let mut edits = edits.map_err(|error| Ending::Fault(error.to_string()))?;

    let in_folder = |folder| {
        let paths = edits.files.keys().chain(edits.links.keys());
        paths.filter(move |path| path.parent() == Some(folder))
    };
    // Of two libraries with one name, the last to be inserted stays.
    let libraries = edits.library_folders.iter().rev().flat_map(|folder| in_folder(folder));
    let links = libraries
        .filter_map(|path| Some((Path::new(LIBRARIES).join(path.file_name()?), path.clone())));
    let links: Vec<_> = links.collect();
    edits.links.extend(links);
    if let RootSource::Host { .. } = base {
        // The system folders are read-only, and have the driver already.
        edits.files.retain(|path, _| !layer::is_in_system_folder(path));
        edits.links.retain(|path, _| !layer::is_in_system_folder(path));
    }

    env.extend(edits.env.clone());
    let search_path = env.entry("LD_LIBRARY_PATH".into()).or_default();
    if !search_path.is_empty() {
        search_path.push(':');
    }
    search_path.push_str(LIBRARIES);
    Ok(edits)
}

/// Takes the device nodes and the driver's files from the host, before the root changes.
pub(super) fn detach(container: &Container) -> impl Iterator<Item = io::Result<DetachedMount<'_>>> {
    // A read-only mount still lets a device be written, but keeps its owner and mode.
    let as_device = READ_ONLY & !libc::MOUNT_ATTR_NODEV;
    let devices = container.gpus.devices.iter().enumerate().map(move |(number, (path, source))| {
        let copy = container.borrowed.and_then(|_| copy_for_everybody(source, number));
        DetachedMount::new(copy.as_ref().unwrap_or(source), path, as_device)
    });
    let files = container.gpus.files.iter();
    devices.chain(files.map(|(path, source)| DetachedMount::new(source, path, READ_ONLY)))
}

/// A new node for `device` that every user may open, if the host's is for a group such as `video`.
/// A root node's jobs have none of the host's groups. Adding that one, as the specification's
/// `additionalGids` asks, would also open the group's other files, and would not survive `su`.
fn copy_for_everybody(device: &Path, number: usize) -> Option<PathBuf> {
    let found = device.metadata().ok()?;
    let kind = FileType::from_raw_mode(found.mode());
    let is_for_a_group = found.mode() & 0o060 == 0o060 && found.mode() & 0o006 != 0o006;
    if kind != FileType::CharacterDevice || !is_for_a_group || found.gid() == 0 {
        return None;
    }
    // The home's file system may allow no devices.
    let folder = PathBuf::from(format!("scratch/device-{number}"));
    std::fs::create_dir(&folder).ok()?;
    mounts::mount("tmpfs", &folder, MountFlags::NOEXEC, "mode=700,size=4k").ok()?;
    let copy = folder.join("node");
    rustix::fs::mknodat(CWD, &copy, kind, Mode::empty(), found.rdev()).ok()?;
    rustix::fs::chmod(&copy, 0o666.into()).ok()?;
    Some(copy)
}

/// Makes the links, after the root has changed and before the job's folders are attached, so that
/// none lands in those. They replace the links of a driver in the image.
pub(super) fn link(edits: &Edits) -> io::Result<()> {
    for (path, target) in &edits.links {
        let make = || {
            paths::make(path.parent().unwrap_or(path), true, None, &[])?;
            let (folder, name) = paths::open_parent(path)?;
            if path.is_symlink() {
                rustix::fs::unlinkat(&folder, name, AtFlags::empty())?;
            }
            match rustix::fs::symlinkat(target, folder, name) {
                Err(Errno::EXIST) => io::Result::Ok(()),
                made => Ok(made?),
            }
        };
        make().step(format!("link the GPU driver's {}", path.display()))?;
    }
    Ok(())
}

/// Whether some users may not open one of the device nodes, as where they belong to the group
/// `video`. Call it after the root has changed.
pub(super) fn are_restricted(edits: &Edits) -> bool {
    edits.devices.keys().any(|path| path.metadata().is_ok_and(|it| it.mode() & 0o006 != 0o006))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn one_device_that_needs_a_group_makes_the_gpus_restricted() {
        let (folder, mut edits) = (tempfile::tempdir().unwrap(), Edits::default());
        assert!(!are_restricted(&edits));
        for (name, mode, expected) in [("control", 0o666, false), ("gpu", 0o660, true)] {
            let path = folder.path().join(name);
            let file = fs::File::create(&path).unwrap();
            file.set_permissions(fs::Permissions::from_mode(mode)).unwrap();
            edits.devices.insert(path.clone(), path);
            assert_eq!(are_restricted(&edits), expected, "{name}");
        }
    }
}
