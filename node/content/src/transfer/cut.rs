//! Cuts a manifest's files into chunks, and gathers those into windows.

use std::mem;
use std::rc::Rc;

use fastcdc::v2020::{FastCDC, Normalization};
use protocol::files::wire::{Chunk, MAX_WINDOW_BYTES, MAX_WINDOW_CHUNKS};

use super::Error;
use super::kept::{Hashing, SourceCache};
use super::manifest::Item;
use super::source::{Check, Source};

/// Where files are cut: exactly, or on average if it is by their content.
const USUAL_BYTES: usize = 256 << 10;
/// The bounds on a cut by content. Workers' caches miss once if any of these changes.
const SHORTEST_BYTES: usize = USUAL_BYTES / 2;
const LONGEST_BYTES: usize = USUAL_BYTES * 2;

/// Where a chunk's bytes are.
pub struct Piece {
    pub item: Rc<Item>,
    pub offset: u64,
    pub length: usize,
}

/// One window's worth.
pub struct Cut {
    pub pieces: Vec<Piece>,
    pub chunks: Vec<Chunk>,
    pub bytes: Vec<u8>,
}

pub struct Cutter<I> {
    items: I,
    /// Set for files that either side keeps. An insertion then moves no later cut.
    is_by_content: bool,
    /// Set for files that the receiver keeps, whose hashes are remembered.
    source_cache: Option<SourceCache>,
    /// A file that is partly cut, and how far.
    rest: Option<(Rc<Item>, u64)>,
    /// Its next bytes, if they have been read.
    ahead: Vec<u8>,
    hashing: Option<Hashing>,
    /// Set if that file is judged by its hash. Its last chunk is offered only if it passes.
    check: Option<Check>,
}

impl<I: Iterator<Item = Result<Item, Error>>> Cutter<I> {
    pub fn new(items: I, is_by_content: bool, source_cache: Option<SourceCache>) -> Self {
        Self {
            items,
            is_by_content,
            source_cache,
            rest: None,
            ahead: Vec::new(),
            hashing: None,
            check: None,
        }
    }

    /// Empty after the last window.
    pub fn next_window(&mut self, source: &mut Source) -> Result<Cut, Error> {
        let (mut pieces, mut chunks, mut used) = (Vec::new(), Vec::new(), 0);
        let longest = if self.is_by_content { LONGEST_BYTES } else { USUAL_BYTES };
        let mut bytes = mem::take(&mut self.ahead);
        bytes.reserve_exact(MAX_WINDOW_BYTES - USUAL_BYTES + longest - bytes.len());
        while pieces.len() < MAX_WINDOW_CHUNKS {
            let Some((item, offset)) =
                self.rest.as_mut().filter(|(item, at)| *at < item.entry.size())
            else {
                self.hashing.take().into_iter().for_each(Hashing::finish);
                let Some(item) = self.items.next().transpose()? else { break };
                let item = Rc::new(item);
                self.check = source.check(&item)?;
                self.hashing = self
                    .source_cache
                    .as_ref()
                    .and_then(|source_cache| source_cache.begin(source, &item));
                self.rest = Some((item, 0));
                continue;
            };
            let reach = (item.entry.size() - *offset).min(longest as u64) as usize;
            if used + reach.min(USUAL_BYTES) > MAX_WINDOW_BYTES {
                break;
            }
            let read = bytes.len();
            if read < used + reach {
                bytes.resize(used + reach, 0);
                source.read(item, *offset + (read - used) as u64, &mut bytes[read..])?;
            }
            let ahead = &bytes[used..used + reach];
            let length = if self.is_by_content { by_content(ahead) } else { reach };
            if used + length > MAX_WINDOW_BYTES {
                break;
            }
            if let Some(check) = &mut self.check {
                check.update(&item.entry, &ahead[..length])?;
            }
            let chunk = Chunk::of(&ahead[..length]);
            self.hashing.iter_mut().for_each(|hashing| hashing.add(chunk, &ahead[..length]));
            chunks.push(chunk);
            pieces.push(Piece { item: Rc::clone(item), offset: *offset, length });
            (used, *offset) = (used + length, *offset + length as u64);
        }
        self.ahead = bytes.split_off(used);
        Ok(Cut { pieces, chunks, bytes })
    }
}

/// The length of the first chunk of `bytes`.
fn by_content(bytes: &[u8]) -> usize {
    let level = Normalization::Level2;
    FastCDC::with_level(bytes, SHORTEST_BYTES, USUAL_BYTES, LONGEST_BYTES, level)
        .cut(0, bytes.len())
        .1
}
