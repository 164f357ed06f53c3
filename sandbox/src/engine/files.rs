//! Copies `/work` into a container, and `/work/out` back, as tar streams.
//!
//! Nothing is bind-mounted. A copy works the same whether the engine is root, rootless, confined or in
//! a virtual machine; it belongs to the image's user inside and to the node's outside; and it lies
//! in the container's own layer, whose size the engine can tell.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use cap_std::fs::{Dir, OpenOptions};
use protocol::units::Bytes;
use tar::{EntryType, Header, HeaderMode};

use super::os;
use crate::user_database::MAX_ACCOUNTS_BYTES;

/// What a container is given before it starts.
pub(super) struct Delivery {
    /// The folder that becomes `/work`. Without one, that holds only an empty `out`.
    pub work: Option<PathBuf>,
    /// The user and the group that own it there.
    pub owner: (u32, u32),
    /// Further files, by their paths without the first slash.
    pub extras: Vec<(String, String)>,
    /// The working folder, if it has to be made, in the same form.
    pub workdir: Option<String>,
    /// Where the worker's folders are mounted, in the same form. Docker unpacks with them in place,
    /// so whatever was delivered there would overwrite their files.
    pub mounts: Vec<PathBuf>,
}

impl Delivery {
    /// Writes it as a tar to unpack at the root.
    pub fn pack(&self, to: &mut dyn Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(to);
        if !self.is_mounted("tmp".as_ref()) {
            archive.append_data(&mut made(EntryType::Directory, 0o1777, 0), "tmp", io::empty())?;
        }
        append_texts(&mut archive, &self.extras)?;
        let empty = ["work", "work/out"].into_iter().filter(|_| self.work.is_none());
        for name in empty.chain(self.workdir.as_deref().filter(|it| !self.is_mounted(it.as_ref())))
        {
            let mut header = made(EntryType::Directory, usual_mode(name.as_ref()), 0);
            header.set_uid(self.owner.0.into());
            header.set_gid(self.owner.1.into());
            header.set_mtime(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
            archive.append_data(&mut header, name, io::empty())?;
        }
        let Some(work) = &self.work else { return archive.finish() };
        self.append(&mut archive, work, Path::new("work"))?;
        let mut folders = vec![(work.clone(), PathBuf::from("work"))];
        while let Some((folder, inside)) = folders.pop() {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                let name = inside.join(entry.file_name());
                if self.is_mounted(&name) {
                    continue;
                }
                self.append(&mut archive, &entry.path(), &name)?;
                if entry.file_type()?.is_dir() {
                    folders.push((entry.path(), name));
                }
            }
        }
        archive.finish()
    }

    fn is_mounted(&self, name: &Path) -> bool {
        self.mounts.iter().any(|mount| name.starts_with(mount))
    }

    fn append(
        &self,
        archive: &mut tar::Builder<impl Write>,
        source: &Path,
        name: &Path,
    ) -> io::Result<()> {
        let metadata = fs::symlink_metadata(source)?;
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
        if cfg!(windows) {
            // The modes were lost on this disk, and a script must still run.
            header.set_mode(usual_mode(name));
        }
        header.set_uid(self.owner.0.into());
        header.set_gid(self.owner.1.into());
        if metadata.is_symlink() {
            archive.append_link(&mut header, name, fs::read_link(source)?)
        } else if metadata.is_file() {
            archive.append_data(&mut header, name, File::open(source)?.take(metadata.len()))
        } else {
            archive.append_data(&mut header, name, io::empty())
        }
    }
}

/// Writes a tar of `texts`, each with its path without the first slash.
pub(super) fn pack_texts(texts: &[(String, String)], to: &mut dyn Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    append_texts(&mut archive, texts)?;
    archive.finish()
}

fn append_texts(
    archive: &mut tar::Builder<impl Write>,
    texts: &[(String, String)],
) -> io::Result<()> {
    texts.iter().try_for_each(|(path, text)| {
        archive.append_data(&mut made(EntryType::Regular, 0o644, text.len()), path, text.as_bytes())
    })
}

/// A tar of one empty folder, given by its path without the first slash.
pub(super) fn tar_of_folder(name: &str) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut made(EntryType::Directory, 0o755, 0), name, io::empty())?;
    archive.into_inner()
}

/// Whether `work` holds more than an empty `out`.
pub(super) fn has_inputs(work: &Path) -> bool {
    let holds_at_most =
        |folder: &Path, most| fs::read_dir(folder).is_ok_and(|mut it| it.nth(most).is_none());
    !(holds_at_most(work, 1) && holds_at_most(&work.join("out"), 0))
}

/// Every user of a job may write its results.
fn usual_mode(name: &Path) -> u32 {
    if name == Path::new("work/out") { 0o777 } else { 0o755 }
}

/// The header of an entry that belongs to root.
pub(super) fn made(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Whether the outputs fitted.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unpacked {
    Whole,
    /// A file would have passed the allowance. Those before it are there.
    TooLarge,
}

/// Unpacks the entries of the engine's tar that have a `place` in `work`, up to `room` bytes of
/// files. Links and pipes are made as they were, and are checked when outputs are listed. Nothing can
/// land outside `work`.
pub(super) fn unpack(
    tar: &mut dyn Read,
    work: &Dir,
    mut room: Bytes,
    place: impl Fn(&Path) -> Option<PathBuf>,
) -> io::Result<Unpacked> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        os::check_name(&entry.path_bytes())?;
        let Some(path) = place(&entry.path()?) else { continue };
        if Bytes(entry.size()) > room {
            return Ok(Unpacked::TooLarge);
        }
        room = room - Bytes(entry.size());
        let mode = entry.header().mode()? & 0o777;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => {
                work.create_dir(&path)?;
                os::set_mode(work, &path, mode | 0o700)?;
            }
            EntryType::Symlink => os::link(work, &path, &target)?,
            EntryType::Link => {
                let target = place(&target).ok_or(io::ErrorKind::NotFound)?;
                work.hard_link(target, work, &path)?;
            }
            EntryType::Regular | EntryType::GNUSparse => {
                let file =
                    work.open_with(&path, OpenOptions::new().write(true).create_new(true))?;
                let mut file = io::BufWriter::with_capacity(256 << 10, file.into_std());
                io::copy(&mut entry, &mut file)?;
                let age = Duration::from_secs(entry.header().mtime().unwrap_or_default());
                let modified = UNIX_EPOCH.checked_add(age).unwrap_or(UNIX_EPOCH);
                file.into_inner()?.set_modified(modified)?;
                os::set_mode(work, &path, mode | 0o400)?;
            }
            _ => os::special(work, &path)?,
        }
    }
    Ok(Unpacked::Whole)
}

/// The text of the first file in `tar`, up to the bound on a list of accounts.
pub(super) fn first_text(tar: &mut dyn Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(entry) = tar::Archive::new(tar).entries()?.next() {
        entry?.take(MAX_ACCOUNTS_BYTES).read_to_end(&mut bytes)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
