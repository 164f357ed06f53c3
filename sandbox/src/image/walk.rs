//! Reads an untrusted tar, compressed or not, entry by entry and in constant memory.
//!
//! It refuses names that leave the root, and anything that unpacks to far more than its size.
//! The same walk checks a layer on arrival and feeds the unpacker later.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use protocol::units::Bytes;
use tar::EntryType;

use super::ImageError;
use super::meter::Tap;
use crate::owners::{CAPABILITY_PAX_KEY, Capabilities, Ownership};

/// Real layers shrink 2 to 10 times; a run of zeros shrinks 1,000 times and more.
pub(super) const MAX_RATIO: u64 = 200;
/// Any layer may unpack to this much more, so that a small one can hold an empty database file.
const ALLOWANCE: Bytes = Bytes::mib(256);
/// The `tar` crate holds long names and extended headers in memory, whatever their size.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_ENTRIES: u64 = 2_000_000;
/// The deepest path, which also bounds every recursion over an unpacked image.
pub(super) const MAX_DEPTH: usize = 128;
pub(super) const BUFFER_BYTES: usize = 128 << 10;

/// A name with this prefix deletes the rest of the name from the layers below.
pub(super) const WHITEOUT: &str = ".wh.";

/// One entry of a tar.
pub(super) struct Entry<'a> {
    /// Relative, without `.` or `..`, and empty for the root.
    pub path: PathBuf,
    pub kind: Kind,
    pub ownership: Ownership,
    pub modified_secs: u64,
    pub size: u64,
    /// Where `data` starts in the plain tar.
    pub offset: u64,
    pub data: &'a mut dyn Read,
}

pub(super) enum Kind {
    File,
    Folder,
    /// To this text, which may be absolute or have a surplus of `..`: it is resolved inside the image.
    Symlink(PathBuf),
    /// To this path from the root.
    HardLink(PathBuf),
    /// A device or a pipe.
    Special,
}

/// Refuses a decompression bomb: a ratio of `unpacked` to `packed` that no real image has.
pub(super) fn check_growth(packed: u64, unpacked: u64) -> Result<(), ImageError> {
    let limit = Bytes(packed.saturating_mul(MAX_RATIO)) + ALLOWANCE;
    if Bytes(unpacked) > limit {
        return Err(ImageError::Bomb { packed: Bytes(packed), limit });
    }
    Ok(())
}

/// How a tar is compressed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    Plain,
    Gzip,
    Zstd,
}

impl Compression {
    /// Uses the magic bytes, since file names and media types are often wrong.
    pub fn of(reader: &mut impl BufRead) -> Result<Self, ImageError> {
        match reader.fill_buf().map_err(ImageError::decoding)? {
            [] => Err(ImageError::malformed("it is empty")),
            [0x1f, 0x8b, ..] => Ok(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, 0x31, 0x41, ..] => Err(
                ImageError::malformed("it is packed with xz or bzip2; use plain tar, gzip or zstd"),
            ),
            _ => Ok(Self::Plain),
        }
    }
}

/// Decompresses `packed`, if it is compressed.
pub(crate) fn plain<'a>(packed: impl Read + 'a) -> Result<Box<dyn Read + 'a>, ImageError> {
    let mut packed = BufReader::with_capacity(BUFFER_BYTES, packed);
    Ok(match Compression::of(&mut packed)? {
        Compression::Plain => Box::new(packed),
        Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
        Compression::Zstd => Box::new(zstd::Decoder::with_buffer(packed)?),
    })
}

/// Reads all of `tar`, which came out of `packed_size` bytes, and returns the disk space that its
/// entries would take.
pub(super) fn walk(
    tar: impl Read,
    packed_size: u64,
    mut visit: impl FnMut(Entry<'_>) -> Result<(), ImageError>,
) -> Result<Bytes, ImageError> {
    let (read, headers_end) = (Cell::new(0), Cell::new(MAX_HEADER_BYTES));
    let buffered = BufReader::with_capacity(BUFFER_BYTES, tar);
    let mut archive = tar::Archive::new(Tap::new(buffered, |bytes: &[u8]| {
        read.set(read.get() + bytes.len() as u64);
        if read.get() > headers_end.get() {
            return Err(io::Error::other("an entry's header is over 1 MiB"));
        }
        check_growth(packed_size, read.get()).map_err(io::Error::other)
    }));
    let (mut entries, mut content) = (0, Bytes::ZERO);
    for entry in archive.entries().map_err(ImageError::decoding)? {
        let mut entry = entry.map_err(|error| match ImageError::decoding(error) {
            ImageError::Malformed(_) if entries == 0 => ImageError::malformed("it is not a tar"),
            other => other,
        })?;
        headers_end.set(u64::MAX);
        entries += 1;
        if entries > MAX_ENTRIES {
            return Err(ImageError::malformed(format!("a layer has over {MAX_ENTRIES} entries")));
        }
        // A sparse file counts at its full size.
        content = content + Bytes(entry.size());
        check_growth(packed_size, content.0)?;
        if !entry.header().entry_type().is_pax_global_extensions() {
            visit(describe(&mut entry)?)?;
        }
        drain(&mut entry)?;
        headers_end.set(read.get() + MAX_HEADER_BYTES);
    }
    headers_end.set(u64::MAX);
    // A digest covers the padding after the last entry too.
    drain(&mut archive.into_inner())?;
    // On average an entry wastes half a block.
    Ok(content + Bytes(entries * 2048))
}

fn drain(reader: &mut impl Read) -> Result<u64, ImageError> {
    io::copy(reader, &mut io::sink()).map_err(ImageError::decoding)
}

fn describe<'a>(entry: &'a mut tar::Entry<'_, impl Read>) -> Result<Entry<'a>, ImageError> {
    let path = inside(&entry.path().map_err(ImageError::malformed)?)?;
    let target = || match entry.link_name() {
        Ok(Some(target)) => Ok(target.into_owned()),
        _ => Err(ImageError::malformed(format!("the link {} has no target", path.display()))),
    };
    let kind = match entry.header().entry_type() {
        EntryType::Directory => Kind::Folder,
        // The oldest tars mark a folder only by its last character.
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => Kind::Folder,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => Kind::File,
        EntryType::Symlink => Kind::Symlink(target()?),
        EntryType::Link => Kind::HardLink(inside(&target()?)?),
        _ => Kind::Special,
    };
    if path.as_os_str().is_empty() && !matches!(kind, Kind::Folder) {
        return Err(ImageError::malformed("a layer's root is not a folder"));
    }
    let hidden = path.file_name().and_then(|name| name.to_str()?.strip_prefix(WHITEOUT));
    if matches!(hidden, Some("" | "." | "..")) {
        return Err(ImageError::escapes(&path));
    }
    Ok(Entry {
        path,
        kind,
        ownership: ownership(entry),
        modified_secs: entry.header().mtime().unwrap_or_default(),
        size: entry.size(),
        offset: entry.raw_file_position(),
        data: entry,
    })
}

/// A field that cannot be read gets its usual value.
fn ownership(entry: &mut tar::Entry<'_, impl Read>) -> Ownership {
    let capabilities = entry.pax_extensions().ok().flatten().and_then(|extensions| {
        let attribute = extensions.flatten().find(|it| it.key() == Ok(CAPABILITY_PAX_KEY))?;
        Capabilities::parse(attribute.value_bytes())
    });
    let header = entry.header();
    let id = |id: io::Result<u64>| id.map_or(0, |id| id.try_into().unwrap_or(u32::MAX));
    let mode = header.mode().unwrap_or(0o644) & 0o7777;
    Ownership { uid: id(header.uid()), gid: id(header.gid()), mode, capabilities }
}

/// `path` in its one spelling, unless it climbs. A leading slash stands for the image's root.
pub(super) fn inside(path: &Path) -> Result<PathBuf, ImageError> {
    let mut clean = PathBuf::new();
    for (depth, component) in path.components().enumerate() {
        match component {
            _ if depth > MAX_DEPTH => return Err(ImageError::malformed("a path is too deep")),
            Component::Normal(name) => clean.push(name),
            Component::CurDir | Component::RootDir => {}
            _ => return Err(ImageError::escapes(path)),
        }
    }
    Ok(clean)
}

/// Where a symbolic link at `link` leads by its text alone, unless that is above the root.
pub(super) fn follow(link: &Path, target: &Path) -> Option<PathBuf> {
    let mut reached = link.parent()?.to_owned();
    for component in target.components() {
        match component {
            Component::Normal(name) => reached.push(name),
            Component::CurDir => {}
            Component::ParentDir => reached.pop().then_some(())?,
            Component::RootDir | Component::Prefix(_) => reached.clear(),
        }
    }
    Some(reached)
}
