//! Mounts the host's [`share`](crate::linux::vm::share) as a read-only FUSE file system.
//!
//! Nothing in it changes while a job runs, so the kernel is told to keep every answer for good.
//! The layouts are those of `linux/fuse.h`, version 7.31.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::mount::MountFlags;

use crate::linux::framing;
use crate::linux::vm::share::{Answer, Exchange, Listed, Question};
use crate::owners::CAPABILITY_ATTRIBUTE;

const LOOKUP: u32 = 1;
const FORGET: u32 = 2;
const GETATTR: u32 = 3;
const READLINK: u32 = 5;
const READ: u32 = 15;
const STATFS: u32 = 17;
const GETXATTR: u32 = 22;
const INIT: u32 = 26;
const READDIR: u32 = 28;
const INTERRUPT: u32 = 36;
const BATCH_FORGET: u32 = 42;

const HEADER_BYTES: usize = 40;
const FOR_GOOD: u64 = u32::MAX as u64;
/// `FUSE_ASYNC_READ` and `FUSE_CACHE_SYMLINKS`.
const FEATURES: u32 = 1 | 1 << 23;

/// Mounts the files that `port` serves at `path`. With an `owner`, they are all that user's.
pub(super) fn mount(path: &str, owner: Option<u32>, port: File) -> io::Result<()> {
    let device = File::options().read(true).write(true).open("/dev/fuse")?;
    let options = "rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions";
    let options = CString::new(format!("fd={},{options}", device.as_raw_fd()))?;
    fs::create_dir_all(path)?;
    rustix::mount::mount("host", path, "fuse", MountFlags::RDONLY, options.as_c_str())?;
    let files = Files { port, owner, paths: vec![PathBuf::new()], numbers: HashMap::new() };
    std::thread::Builder::new().spawn(move || files.serve(device)).map(drop)
}

struct Files {
    port: File,
    owner: Option<u32>,
    /// The path of node `n` is at `n - 1`. There is at most one for each file of the image.
    paths: Vec<PathBuf>,
    numbers: HashMap<PathBuf, u64>,
}

/// A reply's body, or an `errno`.
type Reply = Result<Vec<u8>, i32>;

impl Files {
    fn serve(mut self, mut device: File) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];
        loop {
            let length = device.read(&mut buffer)?;
            let request = &buffer[..length];
            let (operation, unique, node) =
                (field(request, 4, 4) as u32, field(request, 8, 8), field(request, 16, 8));
            if [FORGET, BATCH_FORGET, INTERRUPT].contains(&operation) {
                continue;
            }
            let reply = self.reply(operation, node, &request[HEADER_BYTES..]);
            let (error, body) = reply.map_or_else(|errno| (-errno, Vec::new()), |body| (0, body));
            let header = [narrow(&[16 + body.len() as u32, error as u32]), wide(&[unique])];
            // It fails if the process that asked has been killed meanwhile.
            let _ = device.write(&[header.concat(), body].concat());
        }
    }

    fn reply(&mut self, operation: u32, node: u64, body: &[u8]) -> Reply {
        match operation {
            // Version, read-ahead, features, queue sizes, largest write, and defaults for the rest.
            INIT => return Ok([narrow(&[7, 31, 1 << 20, FEATURES, 0, 4096]), vec![0; 40]].concat()),
            // No counts; block size, longest name and fragment size.
            STATFS => return Ok([vec![0; 40], narrow(&[4096, 255, 4096]), vec![0; 28]].concat()),
            _ => {}
        }
        let path = self.paths.get(node.wrapping_sub(1) as usize).ok_or(libc::ESTALE)?.clone();
        let extent = || (field(body, 8, 8), field(body, 16, 4) as u32);
        let question = match operation {
            LOOKUP => {
                let name = CStr::from_bytes_until_nul(body).map_err(|_| libc::EINVAL)?;
                return self.look_up(path.join(OsStr::from_bytes(name.to_bytes())));
            }
            GETXATTR if self.owner.is_none() => return self.attribute(path, body),
            GETATTR => Question::Stat,
            READLINK => Question::Target,
            READ => Question::Read { offset: extent().0, length: extent().1 },
            READDIR => Question::List { cookie: extent().0 },
            // For `open` and `opendir` this tells the kernel that it need never ask again.
            _ => return Err(libc::ENOSYS),
        };
        match self.ask(path, question)? {
            Answer::Bytes(bytes) => Ok(bytes.into_vec()),
            Answer::List(listed) => Ok(entries(&listed, extent().1 as usize)),
            stat => Ok([wide(&[FOR_GOOD, 0]), self.attributes(node, &stat)?].concat()),
        }
    }

    fn look_up(&mut self, path: PathBuf) -> Reply {
        let (node, attributes) = match self.ask(path.clone(), Question::Stat) {
            // Node 0 lets the kernel remember that the name is absent.
            Err(libc::ENOENT) => (0, vec![0; 88]),
            stat => {
                let node = *self.numbers.entry(path).or_insert_with_key(|path| {
                    self.paths.push(path.clone());
                    self.paths.len() as u64
                });
                (node, self.attributes(node, &stat?)?)
            }
        };
        Ok([wide(&[node, 0, FOR_GOOD, FOR_GOOD, 0]), attributes].concat())
    }

    /// Of the extended attributes, an unpacked image has only programs' capabilities.
    fn attribute(&self, path: PathBuf, body: &[u8]) -> Reply {
        let name = body.get(8..).and_then(|name| CStr::from_bytes_until_nul(name).ok());
        if name.map(CStr::to_bytes) != Some(CAPABILITY_ATTRIBUTE.as_bytes()) {
            return Err(libc::ENODATA);
        }
        let Ok(Answer::Bytes(value)) = self.ask(path, Question::Capabilities) else {
            return Err(libc::ENODATA);
        };
        match field(body, 0, 4) as usize {
            0 => Ok(narrow(&[value.len() as u32, 0])),
            room if room < value.len() => Err(libc::ERANGE),
            _ => Ok(value.into_vec()),
        }
    }

    fn attributes(&self, node: u64, stat: &Answer) -> Reply {
        let &Answer::Stat { mode, owner, size, modified } = stat else { return Err(libc::EIO) };
        let (uid, gid) = self.owner.map_or(owner, |id| (id, id));
        let time = modified as u64;
        let numbers = wide(&[node, size, size.div_ceil(512), time, time, time]);
        Ok([numbers, narrow(&[0, 0, 0, mode, 1, uid, gid, 0, 4096, 0])].concat())
    }

    fn ask(&self, path: PathBuf, question: Question) -> Result<Answer, i32> {
        let asked = framing::write(&self.port, &Exchange::Question((path.into(), question)));
        match asked.and_then(|()| framing::read(&self.port)) {
            Ok(Exchange::Answer(answer)) => answer,
            _ => Err(libc::EIO),
        }
    }
}

/// As many of `listed` as fit in `room` bytes.
fn entries(listed: &[Listed], room: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Listed { name, mode, cookie } in listed {
        let name = name.to_bytes();
        // An entry's node is not known until it is looked up, which this number says.
        let mut entry = [
            wide(&[u32::MAX.into(), *cookie]),
            narrow(&[name.len() as u32, mode >> 12]),
            name.into(),
        ]
        .concat();
        entry.resize(entry.len().next_multiple_of(8), 0);
        if bytes.len() + entry.len() > room {
            break;
        }
        bytes.extend(entry);
    }
    bytes
}

/// The number of `width` bytes at `offset`, or 0 past the end.
fn field(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let bytes = bytes.get(offset..offset + width).unwrap_or_default();
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn wide(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

fn narrow(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}
