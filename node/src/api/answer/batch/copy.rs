//! `save` for a batch: copies each item's outputs to a stage, and merges them as the batch did.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use protocol::ids::{Blake3, JobId};

use crate::api::jobs::Saved;
use crate::api::{Error, ErrorKind};
use crate::direct;
use crate::transfer::{self, Claim, Merge};

/// Its calls block.
pub(in crate::api::answer) struct Copier {
    out: PathBuf,
    overwrite: bool,
    claims: BTreeMap<Blake3, Claim>,
    saved: Saved,
}

impl Copier {
    pub fn new(batch: JobId, to: &Path, overwrite: bool) -> Self {
        let output_path = to.to_string_lossy().into();
        let saved = Saved { job_id: batch, output_path, output_count: 0, output_bytes: 0 };
        Self { out: direct::resolve(to), overwrite, claims: BTreeMap::new(), saved }
    }

    /// Copies the outputs that `index` lists, and that were merged into `from`.
    pub fn copy(
        &mut self,
        (position, job): (usize, JobId),
        succeeded: bool,
        index: &Path,
        from: &Path,
    ) -> Result<(), Error> {
        let cannot_save = |why: &dyn std::fmt::Display| ErrorKind::Output.because(why);
        let places = Merge::places(from, position);
        let copied = transfer::save_from(index, &places, &self.out.join(Merge::stage(job)), false);
        let copied = copied.map_err(|error| cannot_save(&error))?;
        let merge = Merge { out: self.out.clone(), job, position, overwrite: self.overwrite };
        let merged = if succeeded { merge.succeeded(&mut self.claims) } else { merge.failed() };
        if let Some(why) = merged.map_err(|error| cannot_save(&error))?.diverted {
            return Err(cannot_save(&why));
        }
        self.saved.output_count += copied.files;
        self.saved.output_bytes += copied.size.0;
        Ok(())
    }

    pub fn finish(self) -> Result<Saved, Error> {
        if self.saved.output_count == 0 {
            let why = "left no outputs; an item's outputs are what it writes in /work/out";
            let batch = self.saved.job_id;
            return Err(ErrorKind::NotFound.because(format_args!("batch {batch} {why}")));
        }
        Ok(self.saved)
    }
}
