//! The three facts about a 64-bit little-endian ELF file that are needed to run it elsewhere.

use std::ffi::CStr;

const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const PROGRAM_HEADER_BYTES: usize = 56;
const PT_LOAD: usize = 1;
const PT_DYNAMIC: usize = 2;
const PT_INTERP: usize = 3;
const DT_STRTAB: usize = 5;
const DT_SONAME: usize = 14;

pub(super) struct Elf<'a> {
    bytes: &'a [u8],
    segments: Vec<Segment>,
}

struct Segment {
    kind: usize,
    offset: usize,
    address: usize,
    /// In the file.
    size: usize,
}

impl<'a> Elf<'a> {
    /// `bytes` is the file, or enough of its start to hold what will be asked for.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if !bytes.starts_with(MAGIC) {
            return None;
        }
        let table = bytes.get(number(bytes, 32, 8)?..)?;
        let table = table.get(..number(bytes, 56, 2)? * PROGRAM_HEADER_BYTES)?;
        let segments = table.chunks(PROGRAM_HEADER_BYTES).map(|header| {
            Some(Segment {
                kind: number(header, 0, 4)?,
                offset: number(header, 8, 8)?,
                address: number(header, 16, 8)?,
                size: number(header, 32, 8)?,
            })
        });
        Some(Self { bytes, segments: segments.collect::<Option<_>>()? })
    }

    /// How much of the file's start is needed to run it. Symbols and debug information follow.
    pub fn loaded_length(&self) -> u64 {
        let ends = self.segments.iter().map(|it| it.offset.saturating_add(it.size));
        ends.max().unwrap_or(0) as u64
    }

    /// The path of a program's loader.
    pub fn loader(&self) -> Option<&'a str> {
        self.text_at(self.segment(PT_INTERP)?.offset)
    }

    /// The name under which a loader looks for this library, which its file may not have.
    pub fn soname(&self) -> Option<&'a str> {
        let dynamic = self.segment(PT_DYNAMIC)?;
        let entries = self.bytes.get(dynamic.offset..)?.get(..dynamic.size)?;
        let value = |tag| {
            let entry = entries.chunks(16).find(|entry| number(entry, 0, 8) == Some(tag))?;
            number(entry, 8, 8)
        };
        let address = value(DT_STRTAB)?.checked_add(value(DT_SONAME)?)?;
        self.segments.iter().filter(|it| it.kind == PT_LOAD).find_map(|segment| {
            let within = address.checked_sub(segment.address).filter(|it| *it < segment.size)?;
            self.text_at(segment.offset.checked_add(within)?)
        })
    }

    fn segment(&self, kind: usize) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    fn text_at(&self, offset: usize) -> Option<&'a str> {
        CStr::from_bytes_until_nul(self.bytes.get(offset..)?).ok()?.to_str().ok()
    }
}

fn number(bytes: &[u8], offset: usize, width: usize) -> Option<usize> {
    let mut number = [0; 8];
    number[..width].copy_from_slice(bytes.get(offset..)?.get(..width)?);
    u64::from_le_bytes(number).try_into().ok()
}
