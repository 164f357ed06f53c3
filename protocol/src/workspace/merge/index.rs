//! Reads git's index far enough to tell a change to what is staged from a refresh of its times.

use crate::ids::Blake3;

/// The lengths of an object id, for SHA-1 and for SHA-256. The file does not say which it has.
const ID_BYTES: [usize; 2] = [20, 32];
/// The flag of an entry that has two more bytes of flags.
const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;

/// A hash of the paths, modes, objects and stages in `index`, which is empty if there is no file.
/// `None` if it is damaged, or is split over two files.
pub fn staged(index: &[u8]) -> Option<Blake3> {
    if index.is_empty() {
        return Some(Blake3::of(&[]));
    }
    ID_BYTES.into_iter().find_map(|id_bytes| read(index, id_bytes))
}

fn read(index: &[u8], id_bytes: usize) -> Option<Blake3> {
    let mut rest = index.strip_prefix(b"DIRC")?;
    let version = number(&mut rest).filter(|version| (2..=4).contains(version))?;
    let (mut hasher, mut path) = (blake3::Hasher::new(), Vec::new());
    for _ in 0..number(&mut rest)? {
        let start = rest.len();
        let mode = take(&mut rest, 40)?.get(24..28)?;
        let id = take(&mut rest, id_bytes)?;
        let flags = u16::from_be_bytes(take(&mut rest, 2)?.try_into().ok()?);
        if flags & EXTENDED != 0 {
            take(&mut rest, 2)?;
        }
        // Version 4 gives a path as a change to the end of the one before.
        let dropped = if version == 4 { varint(&mut rest)? } else { path.len() };
        path.truncate(path.len().checked_sub(dropped)?);
        let length = rest.iter().position(|byte| *byte == 0)?;
        path.extend_from_slice(take(&mut rest, length)?);
        let zeros = if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 };
        take(&mut rest, zeros)?;
        hasher.update(mode).update(id).update(&(flags & STAGE).to_be_bytes());
        hasher.update(&path).update(&[0]);
    }
    // Extensions follow, and then a checksum.
    while rest.len() > id_bytes {
        take(&mut rest, 4).filter(|name| *name != b"link")?;
        let length = number(&mut rest)?;
        take(&mut rest, length)?;
    }
    (rest.len() == id_bytes).then(|| hasher.finalize().into())
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    rest.split_off(..count)
}

fn number(rest: &mut &[u8]) -> Option<usize> {
    u32::from_be_bytes(take(rest, 4)?.try_into().ok()?).try_into().ok()
}

/// Git's own encoding, in which each further byte also adds one.
fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *take(rest, 1)?.first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
