//! Compresses data that compresses, in the time that the sender would spend waiting for its link.

use std::time::{Duration, Instant};

use protocol::codec::Frame;
use protocol::files::wire::{DATA_KIND, MAX_WINDOW_BYTES, PACKED_KIND};
use zstd::bulk::Compressor;

use super::Error;

const LEVEL: i32 = 3;
/// Less than this fits a packet or two as it is.
const SHORTEST: usize = 2 << 10;
/// A window is judged by this many samples of this size, which costs a hundredth of trying it.
const SAMPLES: usize = 4;
const SAMPLE_BYTES: usize = 2 << 10;
/// The most idle time that can be saved up for compressing. A sender starts with it,
/// since buffers hide a slow link at first.
const ALLOWANCE: Duration = Duration::from_millis(100);

pub struct Packer {
    zstd: Option<Compressor<'static>>,
    time_budget: Duration,
}

impl Packer {
    pub fn new() -> Self {
        Self { zstd: None, time_budget: ALLOWANCE }
    }

    /// The frame that carries `bytes`. `waited` is the time spent idle since the last one.
    pub fn frame(&mut self, bytes: Vec<u8>, waited: Duration) -> Frame {
        self.time_budget = (self.time_budget + waited).min(ALLOWANCE);
        // Half is left untouched, so that a slow window is paid for in full before the next.
        if bytes.len() >= SHORTEST && self.time_budget > ALLOWANCE / 2 {
            let began = Instant::now();
            let packed = self.pack(&bytes);
            self.time_budget = self.time_budget.saturating_sub(began.elapsed());
            if let Some(body) = packed {
                return Frame { kind: PACKED_KIND, body };
            }
        }
        Frame { kind: DATA_KIND, body: bytes }
    }

    fn pack(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        let zstd = self.zstd.take().or_else(|| Compressor::new(LEVEL).ok())?;
        let zstd = self.zstd.insert(zstd);
        let mut shrink = |bytes: &[u8]| {
            zstd.compress(bytes).ok().filter(|packed| packed.len() < bytes.len() / 16 * 15)
        };
        let mut parts = bytes.chunks(bytes.len().div_ceil(SAMPLES));
        let promising = parts.any(|part| shrink(&part[..part.len().min(SAMPLE_BYTES)]).is_some());
        promising.then(|| shrink(bytes)).flatten()
    }
}

/// The bytes in a frame of [`PACKED_KIND`].
pub fn unpack(body: &[u8]) -> Result<Vec<u8>, Error> {
    zstd::bulk::decompress(body, MAX_WINDOW_BYTES)
        .map_err(|_| Error::invalid("compressed data is malformed, or larger than a window"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compression_stops_on_a_link_that_never_waits_and_starts_again_when_it_does() {
        let (mut packer, text) = (Packer::new(), b"a,b,c\n".repeat(100_000));
        let mut kind = |waited| packer.frame(text.clone(), waited).kind;
        assert_eq!(kind(Duration::ZERO), PACKED_KIND);
        assert!((0..100_000).any(|_| kind(Duration::ZERO) == DATA_KIND));
        assert_eq!(kind(ALLOWANCE), PACKED_KIND);
    }

    #[test]
    fn nothing_unpacks_to_more_than_a_window() {
        let packed = |length| zstd::bulk::compress(&vec![0; length], LEVEL).unwrap();
        assert_eq!(unpack(&packed(MAX_WINDOW_BYTES)).unwrap().len(), MAX_WINDOW_BYTES);
        assert!(unpack(&packed(MAX_WINDOW_BYTES + 1)).is_err() && unpack(b"junk").is_err());
    }
}
