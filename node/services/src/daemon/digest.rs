//! The hash of a result. A receipt commits to it, and results from two computers are compared by
//! it.

use std::path::Path;

use content::transfer;
use content::transfer::Error;
use protocol::codec;
use protocol::ids::Blake3;
use protocol::job::Outcome;

use super::logs::{Channel, Logs};

/// Covers how the job ended, its standard output, and the outputs in `manifest`. Standard error is
/// left out, since progress and timings go there. It reads every byte, and blocks.
pub(super) fn of_result(outcome: &Outcome, logs: &Logs, manifest: &Path) -> Result<Blake3, Error> {
    let stdout = logs
        .hash(Channel::Stdout, outcome.logs.stdout)
        .map_err(|error| Error::Source(format!("cannot read the job's logs: {error}").into()))?;
    let outputs = (outcome.output_entries > 0).then(|| transfer::contents(manifest)).transpose()?;
    Ok(Blake3::of(&codec::encode(&(&outcome.ending, Blake3::from(stdout), outputs))))
}
