//! The hash of a result, which a receipt commits to and which two computers' results are compared by.

use std::path::Path;

use protocol::codec;
use protocol::ids::Blake3;
use protocol::job::Outcome;
use protocol::units::Bytes;

use super::logs::{Channel, Logs, PIECE_BYTES};
use crate::transfer::{self, Error};

/// Covers how the job ended, its standard output, and the outputs in `manifest`. Standard error is
/// left out, since progress and timings go there. It reads every byte, and blocks.
pub(super) fn of_result(outcome: &Outcome, logs: &Logs, manifest: &Path) -> Result<Blake3, Error> {
    let mut stdout = blake3::Hasher::new();
    for offset in (0..outcome.logs.stdout.0).step_by(PIECE_BYTES) {
        let piece = logs.read_at(Channel::Stdout, Bytes(offset), PIECE_BYTES);
        stdout.update(
            &piece
                .map_err(|error| Error::Source(format!("cannot read the job's logs: {error}")))?,
        );
    }
    let outputs = (outcome.output_entries > 0).then(|| transfer::contents(manifest)).transpose()?;
    Ok(Blake3::of(&codec::encode(&(&outcome.ending, Blake3::from(stdout.finalize()), outputs))))
}
