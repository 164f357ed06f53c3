//! Keeps a job's outputs as they are sent, from the chunks that are cut and hashed for that.

use std::io::{self, Write};
use std::path::Path;

use cap_std::fs::Metadata;
use protocol::files::Entry;
use protocol::units::Bytes;

use super::InputCache;
use super::keeper::{Keeper, Located};
use crate::transfer::cut::{Cut, Piece};
use crate::transfer::disk;
use crate::transfer::sink::split;
use crate::transfer::source::path_of;

/// A smaller result is quick to send again, and a batch of them would use up the cache's units.
const WORTH_KEEPING: Bytes = Bytes(32 << 10);

pub struct Outgoing {
    keeper: Keeper,
    /// How much has yet to be cut.
    left: u64,
}

impl Outgoing {
    /// For outputs of this total `size`. `None` if they are not worth keeping.
    pub fn new(input_cache: InputCache, size: Bytes) -> Option<Self> {
        (size >= WORTH_KEEPING).then(|| Self { keeper: Keeper::new(input_cache), left: size.0 })
    }

    /// Call this before `cut` is offered. Then all is kept before the receiver can have all.
    pub fn keep(&mut self, cut: &Cut) {
        let mut rest = cut.bytes.as_slice();
        for (piece, chunk) in cut.pieces.iter().zip(&cut.chunks) {
            let (bytes, after) = rest.split_at(piece.length);
            self.keeper.keep(*chunk, &mut InOutput { piece, bytes });
            rest = after;
        }
        self.left = self.left.saturating_sub(cut.bytes.len() as u64);
        if self.left == 0 {
            self.keeper.seal();
        }
    }
}

struct InOutput<'a> {
    piece: &'a Piece,
    bytes: &'a [u8],
}

impl Located for InOutput<'_> {
    fn entry(&self) -> &Entry {
        &self.piece.item.entry
    }

    fn offset(&self) -> u64 {
        self.piece.offset
    }

    fn copy_to(&mut self, pack: &mut dyn Write) -> io::Result<()> {
        pack.write_all(self.bytes)
    }

    fn link_at(&self, path: &Path) -> io::Result<()> {
        let output = path_of(&self.piece.item)?;
        let ((from, from_name), (to, to_name)) = (split(&output)?, split(path)?);
        let file = disk::open_file(&from, from_name)?;
        if disk::is_shared(&Metadata::from_file(&file)?) {
            return Err(io::Error::other("it could be written to under its other name"));
        }
        // A later job must not get a setuid bit that this one has set.
        disk::set_file_mode(&file, self.entry().mode & Entry::MODE_BITS | 0o400)?;
        from.hard_link(from_name, &to, to_name)
    }
}
