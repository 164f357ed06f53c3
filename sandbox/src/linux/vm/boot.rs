//! Writes what a guest boots from: a copy of the kernel, and an initramfs that holds this program,
//! its libraries and the kernel's modules. Both are made anew each time that the node starts, so a
//! guest never runs another version of pitchin than its host.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::guest;
use super::kernel::Kernel;
use crate::linux::remove_folder;
use crate::step::Step;

const PROGRAM: &str = "/proc/self/exe";

/// The paths of the kernel and the initramfs.
pub(super) fn write(folder: &Path, kernel: &Kernel) -> io::Result<[PathBuf; 2]> {
    let paths = ["kernel", "initramfs"].map(|name| folder.join(name));
    remove_folder(folder).and_then(|()| fs::create_dir(folder)).step("make a folder for guests")?;
    fs::copy(&kernel.image, &paths[0]).step("copy the guests' kernel")?;
    initramfs(&paths[1], kernel).step("write the guests' initramfs")?;
    for path in &paths {
        // QEMU may run as another user, who is handed an open file and opens it again.
        fs::set_permissions(path, Permissions::from_mode(0o644))?;
    }
    Ok(paths)
}

fn initramfs(path: &Path, kernel: &Kernel) -> io::Result<()> {
    let mut archive = Cpio { out: BufWriter::new(File::create(path)?), folders: BTreeSet::new() };
    let program = File::open(PROGRAM)?;
    archive.file(Path::new(guest::NAME), &program, loaded_length(&program)?)?;
    let modules = kernel.modules.iter().enumerate().map(|(position, module)| {
        let name = format!("{position:02}-{}", module.file_name().unwrap_or_default().display());
        (Path::new(guest::MODULES).join(name), module.clone())
    });
    for (name, source) in libraries()?.into_iter().map(|path| (path.clone(), path)).chain(modules) {
        let file = File::open(source)?;
        archive.file(&name, &file, file.metadata()?.len())?;
    }
    archive.entry(Path::new("TRAILER!!!"), 0, io::empty(), 0)?;
    archive.out.flush()
}

/// The libraries that this program needs, as its loader finds them.
fn libraries() -> io::Result<Vec<PathBuf>> {
    if cfg!(target_feature = "crt-static") {
        return Ok(Vec::new());
    }
    // With this variable the loader prints their paths and runs nothing.
    let listed = Command::new(PROGRAM).env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    let words = String::from_utf8_lossy(&listed.stdout);
    Ok(words.split_whitespace().filter(|word| word.starts_with('/')).map(Into::into).collect())
}

/// How much of an ELF file is ever loaded. Symbols come after that, and would slow every boot.
fn loaded_length(program: &File) -> io::Result<u64> {
    let number = |offset: u64, width: usize| {
        let mut bytes = [0; 8];
        program.read_exact_at(&mut bytes[..width], offset).map(|()| u64::from_le_bytes(bytes))
    };
    let (table, entry_size, entries) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
    (0..entries).map(|index| table + index * entry_size).try_fold(0, |end, segment| {
        Ok(u64::max(end, number(segment + 8, 8)? + number(segment + 32, 8)?))
    })
}

/// An archive in the kernel's "newc" format.
struct Cpio {
    out: BufWriter<File>,
    folders: BTreeSet<PathBuf>,
}

impl Cpio {
    fn file(&mut self, path: &Path, content: &File, length: u64) -> io::Result<()> {
        let above: Vec<_> = path.ancestors().skip(1).collect();
        for folder in above.into_iter().rev().skip(1) {
            if self.folders.insert(folder.into()) {
                self.entry(folder, libc::S_IFDIR | 0o755, io::empty(), 0)?;
            }
        }
        self.entry(path, libc::S_IFREG | 0o755, content, length)
    }

    fn entry(&mut self, path: &Path, mode: u32, content: impl Read, length: u64) -> io::Result<()> {
        let name = path.strip_prefix("/").unwrap_or(path).as_os_str().as_bytes();
        let padding = |written: u64| &[0; 3][..(written.wrapping_neg() % 4) as usize];
        let name_size = name.len() as u64 + 1;
        // Inode, mode, user, group, links, time, size, four device numbers, name size, checksum.
        let fields = [0, mode.into(), 0, 0, 1, 0, length, 0, 0, 0, 0, name_size, 0];
        self.out.write_all(b"070701")?;
        fields.iter().try_for_each(|field| write!(self.out, "{field:08x}"))?;
        self.out.write_all(&[name, &[0], padding(110 + name_size)].concat())?;
        io::copy(&mut content.take(length), &mut self.out)?;
        self.out.write_all(padding(length))
    }
}
