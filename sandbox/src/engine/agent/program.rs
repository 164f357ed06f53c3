//! This program as files for a container: with its loader and its libraries, it runs in any image.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use protocol::units::Bytes;
use tar::EntryType;
use tokio::sync::OnceCell;

use super::elf::Elf;
use crate::engine::files::made;
use crate::step::blocking;

/// Where the files are in a container.
pub(super) const FOLDER: &str = "/.pitchin-agent";
const BINARY: &str = "pitchin";
const LOADER: &str = "loader";
const VERSION: &str = "version";

/// It leads to the running program even after an upgrade has replaced its file.
const THIS_PROGRAM: &str = "/proc/self/exe";
const IS_STATIC: bool = cfg!(target_feature = "crt-static");
/// Enough for a program's headers and the path of its loader.
const HEAD_BYTES: u64 = 64 << 10;

/// The command that runs the program in a container, with the one argument `marker`.
pub(super) fn command(marker: &str) -> Vec<String> {
    let loader = [format!("{FOLDER}/{LOADER}"), "--library-path".into(), FOLDER.into()];
    let loader = loader.into_iter().filter(|_| !IS_STATIC);
    loader.chain([format!("{FOLDER}/{BINARY}"), marker.into()]).collect()
}

/// The file in a container that holds [`Program::version`], once all the others are whole.
pub(super) fn version_path() -> String {
    format!("{FOLDER}/{VERSION}")
}

pub(super) struct Program {
    /// A hash of all its files.
    pub version: String,
    /// How much of the binary is sent.
    length: u64,
    /// The loader and the libraries, by name.
    libraries: BTreeMap<String, Vec<u8>>,
}

impl Program {
    /// Reads it on the first call.
    pub async fn get() -> io::Result<&'static Self> {
        static PROGRAM: OnceCell<Program> = OnceCell::const_new();
        PROGRAM.get_or_try_init(|| blocking(Self::read)).await
    }

    fn read() -> io::Result<Self> {
        let unusable = || io::Error::other("it is not a 64-bit ELF program of a known layout");
        let mut head = Vec::new();
        File::open(THIS_PROGRAM)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let elf = Elf::parse(&head).ok_or_else(unusable)?;
        let libraries = match IS_STATIC {
            true => BTreeMap::new(),
            false => read_libraries(elf.loader().ok_or_else(unusable)?)?,
        };
        let length = elf.loaded_length();
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(File::open(THIS_PROGRAM)?.take(length))?;
        for bytes in libraries.values() {
            hasher.update(bytes);
        }
        Ok(Self { version: hasher.finalize().to_string(), length, libraries })
    }

    /// The size of all its files.
    pub fn size(&self) -> Bytes {
        let libraries: usize = self.libraries.values().map(Vec::len).sum();
        Bytes(self.length + (libraries + self.version.len()) as u64)
    }

    /// Writes it as a tar to unpack at the root.
    pub fn pack(&self, to: &mut dyn Write) -> io::Result<()> {
        let (mut archive, folder) = (tar::Builder::new(to), Path::new(&FOLDER[1..]));
        archive.append_data(&mut made(EntryType::Directory, 0o755, 0), folder, io::empty())?;
        let mut add = |name: &str, size: usize, bytes: &mut dyn Read| {
            archive.append_data(
                &mut made(EntryType::Regular, 0o755, size),
                folder.join(name),
                bytes,
            )
        };
        // An upload that is cut short must not pass for the version that it was replacing.
        add(VERSION, 0, &mut io::empty())?;
        add(BINARY, self.length as usize, &mut File::open(THIS_PROGRAM)?.take(self.length))?;
        for (name, bytes) in &self.libraries {
            add(name, bytes.len(), &mut bytes.as_slice())?;
        }
        add(VERSION, self.version.len(), &mut self.version.as_bytes())?;
        archive.finish()
    }
}

/// The file `loader` and the libraries that this process has mapped. They are read together, so
/// that they match each other even if the system is upgraded later.
fn read_libraries(loader: &str) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let loader = fs::read(loader)?;
    let maps = String::from_utf8_lossy(&fs::read("/proc/self/maps")?).into_owned();
    let this_program = fs::read_link(THIS_PROGRAM)?;
    let mut libraries = BTreeMap::new();
    for path in mapped_code(&maps).into_iter().filter(|path| Path::new(path) != this_program) {
        // If one that is needed has gone, the loader names it.
        let Ok(bytes) = fs::read(path.trim_end_matches(" (deleted)")) else { continue };
        let name = Elf::parse(&bytes).and_then(|elf| elf.soname()).map(str::to_owned);
        if let Some(name) = name.filter(|name| !name.contains('/') && bytes != loader) {
            libraries.insert(name, bytes);
        }
    }
    libraries.insert(LOADER.into(), loader);
    Ok(libraries)
}

/// The files in the text of `/proc/PID/maps` that have an executable mapping.
fn mapped_code(maps: &str) -> BTreeSet<&str> {
    let is_code = |line: &&str| line.split(' ').nth(1).is_some_and(|access| access.contains('x'));
    maps.lines().filter(is_code).filter_map(|line| Some(&line[line.find('/')?..])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_with_code_are_libraries() {
        let maps = "1-2 r--p 0 fe:01 7    /usr/lib/locale\n\
                    2-3 r-xp 0 fe:01 8    /my lib/libc.so.6 (deleted)\n\
                    3-4 r-xp 0 00:00 0    [vdso]\n";
        assert_eq!(mapped_code(maps), ["/my lib/libc.so.6 (deleted)"].into());
    }

    #[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
    #[test]
    fn the_packed_program_runs_with_only_its_own_libraries() {
        let (program, root) = (Program::read().unwrap(), tempfile::tempdir().unwrap());
        // Another process writes the files. A test that forks could inherit one that is open for
        // writing, which then could not be run.
        let mut unpack = std::process::Command::new("tar");
        unpack.args(["-x", "--no-same-owner", "-C"]).arg(root.path());
        let mut unpack = unpack.stdin(std::process::Stdio::piped()).spawn().unwrap();
        program.pack(unpack.stdin.as_mut().unwrap()).unwrap();
        assert!(unpack.wait().unwrap().success());
        let moved =
            |word: &str| word.replace(FOLDER, &format!("{}{FOLDER}", root.path().display()));
        assert_eq!(fs::read_to_string(moved(&version_path())).unwrap(), program.version);

        let words: Vec<_> = command("--list").iter().map(|word| moved(word)).collect();
        let mut list = std::process::Command::new(&words[0]);
        let listed = list.args(&words[1..]).env("LD_DEBUG", "libs").output().unwrap();
        assert!(String::from_utf8_lossy(&listed.stdout).contains("only_its_own_libraries"));
        let log = String::from_utf8_lossy(&listed.stderr);
        let mut loaded = log.lines().filter(|line| line.contains("calling init: ")).peekable();
        assert!(loaded.peek().is_some() && loaded.all(|line| line.contains(FOLDER)), "{log}");
    }
}
