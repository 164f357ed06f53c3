//! Lets a guest read its root file system from the host, a question at a time.
//!
//! Nothing has to be packed into a disk image first, so a job starts as fast on a large image as on
//! a small one, and the `host` image works too. The host keeps no state for a guest, writes
//! nothing, and follows no link: the guest resolves links by itself, inside its own root.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};

use protocol::messages;
use rustix::fs::{FileType, Mode, OFlags, RawDir, ResolveFlags, SeekFrom};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::linux::builtin::{RootSource, host_links, host_paths};
use crate::linux::framing::{self, out_of_turn};
use crate::owners::CAPABILITY_ATTRIBUTE;

const MAX_READ_BYTES: u32 = 1 << 20;
/// About what fits in the page that a guest's kernel asks for.
const MAX_LISTED: usize = 128;

messages! {
    encoding = fixed;
    /// What passes on the port for files.
    pub(super) enum Exchange {
        1 => Question((OsString, Question)),
        2 => Answer(Result<Answer, i32>),
    }
}

/// What a guest can ask about a path, which is relative to its root.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Question {
    Stat,
    Target,
    Capabilities,
    Read { offset: u64, length: u32 },
    List { cookie: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    Stat {
        mode: u32,
        owner: (u32, u32),
        size: u64,
        modified: i64,
    },
    Bytes(ByteBuf),
    /// Empty at the folder's end.
    List(Vec<Listed>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Listed {
    pub name: CString,
    pub mode: u32,
    /// Asks for the entries after this one.
    pub cookie: u64,
}

/// The files that one guest may read.
pub(super) struct Share {
    root: File,
    /// These are seen with all that is under them, and with the folders that lead to them.
    shown: Vec<PathBuf>,
    /// These look empty.
    hidden: Vec<PathBuf>,
    /// What is served as `/etc`, in place of the root's own.
    etc: Option<File>,
}

impl Share {
    pub fn of(base: &RootSource) -> io::Result<Self> {
        let mut etc = None;
        let (root, shown, hidden) = match base {
            RootSource::Image { rootfs } => (File::open(rootfs)?, vec!["/".into()], Vec::new()),
            RootSource::Host { hidden, etc: copy } => {
                etc = copy.as_ref().map(File::open).transpose()?;
                let mut shown = [host_paths(), host_links()].concat();
                shown.extend(etc.is_some().then(|| "/etc".into()));
                let within = |folder: &PathBuf| {
                    shown.iter().any(|it| folder.starts_with(it) && folder != it)
                };
                let hidden = hidden.iter().map(PathBuf::from).filter(within).collect();
                (File::open("/")?, shown, hidden)
            }
        };
        Ok(Self { root, shown, hidden, etc })
    }

    /// Answers until the guest has gone.
    pub fn serve(&self, port: &UnixStream) -> io::Result<()> {
        loop {
            let Exchange::Question((path, question)) = framing::read(port)? else {
                return Err(out_of_turn());
            };
            let answer = self.answer(Path::new(&path), &question).map_err(Errno::raw_os_error);
            framing::write(port, &Exchange::Answer(answer))?;
        }
    }

    fn sees(&self, path: &Path) -> bool {
        let plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        let path = Path::new("/").join(path);
        plain
            && self.shown.iter().any(|shown| path.starts_with(shown) || shown.starts_with(&path))
            && !self.hidden.iter().any(|hidden| path.starts_with(hidden) && path != *hidden)
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        if !self.sees(path) {
            return Err(Errno::NOENT);
        }
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        let in_etc = self.etc.as_ref().zip(path.strip_prefix("etc").ok());
        let (root, path) = in_etc.unwrap_or((&self.root, path));
        rustix::fs::openat2(root, Path::new(".").join(path), flags, Mode::empty(), resolve)
    }

    fn answer(&self, path: &Path, question: &Question) -> Result<Answer, Errno> {
        let handle = self.open(path, OFlags::PATH)?;
        let stat = rustix::fs::fstat(&handle)?;
        match (question, FileType::from_raw_mode(stat.st_mode)) {
            (Question::Stat, _) => Ok(Answer::Stat {
                mode: stat.st_mode,
                owner: (stat.st_uid, stat.st_gid),
                size: stat.st_size as u64,
                modified: stat.st_mtime,
            }),
            (Question::Target, FileType::Symlink) => Ok(Answer::Bytes(
                rustix::fs::readlinkat(handle, "", Vec::new())?.into_bytes().into(),
            )),
            (Question::Capabilities, FileType::RegularFile) => {
                let (file, mut attribute) = (self.open(path, OFlags::RDONLY)?, [0; 24]);
                let length = rustix::fs::fgetxattr(file, CAPABILITY_ATTRIBUTE, &mut attribute)?;
                Ok(Answer::Bytes(attribute[..length].to_vec().into()))
            }
            (&Question::Read { offset, length }, FileType::RegularFile) => {
                let left = (stat.st_size as u64).saturating_sub(offset);
                let mut bytes = vec![0; left.min(length.min(MAX_READ_BYTES).into()) as usize];
                let file = File::from(self.open(path, OFlags::RDONLY)?);
                file.read_exact_at(&mut bytes, offset).map_err(|_| Errno::IO)?;
                Ok(Answer::Bytes(bytes.into()))
            }
            (&Question::List { cookie }, FileType::Directory) => self.list(path, cookie),
            _ => Err(Errno::INVAL),
        }
    }

    fn list(&self, path: &Path, cookie: u64) -> Result<Answer, Errno> {
        let folder = self.open(path, OFlags::DIRECTORY)?;
        rustix::fs::seek(&folder, SeekFrom::Start(cookie))?;
        let (mut listed, mut buffer) = (Vec::new(), Vec::with_capacity(8192));
        let mut entries = RawDir::new(&folder, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next().filter(|_| listed.len() < MAX_LISTED).transpose()? {
            let name = entry.file_name();
            if [c".", c".."].contains(&name)
                || self.sees(&path.join(OsStr::from_bytes(name.to_bytes())))
            {
                let mode = if entry.file_type() == FileType::Unknown {
                    0
                } else {
                    entry.file_type().as_raw_mode()
                };
                listed.push(Listed { name: name.into(), mode, cookie: entry.next_entry_cookie() });
            }
        }
        Ok(Answer::List(listed))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_guest_reads_only_what_is_shown() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().join("root");
        for file in
            ["root/usr/tool", "root/usr/home/key", "root/etc/shadow", "root/etc/fonts/a", "outside"]
        {
            let file = scratch.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "text").unwrap();
        }
        symlink("../etc", root.join("usr/link")).unwrap();
        let (shown, hidden) = (vec!["/usr".into(), "/etc/fonts".into()], vec!["/usr/home".into()]);
        let share = Share { root: File::open(root).unwrap(), shown, hidden, etc: None };

        let read = |path: &str| {
            share.answer(Path::new(path), &Question::Read { offset: 1, length: u32::MAX })
        };
        assert!(matches!(read("usr/tool"), Ok(Answer::Bytes(bytes)) if bytes == b"ext"));
        for path in [
            "etc/shadow",
            "usr/home/key",
            "usr/./home//key",
            "usr/link/shadow",
            "usr/../etc/shadow",
            "../outside",
            "/usr/tool",
        ] {
            assert!(read(path).is_err(), "{path}");
        }
        let Ok(Answer::List(listed)) = share.list(Path::new("etc"), 0) else { panic!() };
        let mut names: Vec<_> = listed.iter().map(|entry| entry.name.as_c_str()).collect();
        names.sort();
        assert_eq!(names, [c".", c"..", c"fonts"]);
    }
}
