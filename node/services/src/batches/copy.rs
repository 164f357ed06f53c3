//! `save` for a batch: copies each item's outputs to a stage, and merges them as the batch did.

use std::fs;
use std::path::{Path, PathBuf};

use api::jobs::Saved;
use api::{Error, ErrorKind};
use content::transfer;
use content::transfer::{Claims, Merge};
use os::direct;
use protocol::ids::JobId;

/// All items are staged before any is merged, since the destination may be where they come from.
/// Dropping it deletes the stages that were not merged. Its calls block.
pub(crate) struct Copier {
    out: PathBuf,
    overwrite: bool,
    /// Each with whether its item succeeded.
    staged: Vec<(Merge, bool)>,
    saved: Saved,
}

impl Copier {
    pub fn new(batch: JobId, to: &Path, overwrite: bool) -> Self {
        let output_path = to.to_string_lossy().into();
        let saved = Saved { job_id: batch, output_path, output_count: 0, output_bytes: 0 };
        Self { out: direct::resolve(to), overwrite, staged: Vec::new(), saved }
    }

    /// Copies the outputs that `index` lists, and that were merged into `from`.
    pub fn copy(
        &mut self,
        (position, job): (usize, JobId),
        succeeded: bool,
        index: &Path,
        from: &Path,
    ) -> Result<(), Error> {
        let merge = self.merge_of(position, job);
        self.copy_from(&Merge::places(from, position), index, merge, succeeded)
    }

    /// How an item is merged into the destination.
    pub fn merge_of(&self, position: usize, job: JobId) -> Merge {
        let stage = Merge::stage(job);
        Merge { out: self.out.clone(), job, stage, position, overwrite: self.overwrite }
    }

    /// Copies the outputs that `index` lists from `places` to a stage of its own for `merge`.
    pub fn copy_from(
        &mut self,
        places: &[PathBuf],
        index: &Path,
        merge: Merge,
        succeeded: bool,
    ) -> Result<(), Error> {
        let merge = merge.for_copy();
        let stage = merge.stage_path();
        self.staged.push((merge, succeeded));
        // A `save` that was killed may have left a part.
        let copied = transfer::save_from(index, places, &stage, true).map_err(cannot_save)?;
        self.saved.output_count += copied.files;
        self.saved.output_bytes += copied.size.0;
        Ok(())
    }

    /// Merges the copies. It stops at the first name that is taken.
    pub fn merge(&self, claims: &mut impl Claims) -> Result<(), Error> {
        for (merge, succeeded) in &self.staged {
            let merged = if *succeeded { merge.succeeded(claims) } else { merge.failed(claims) };
            if let Some(why) = merged.map_err(cannot_save)?.diverted {
                return Err(cannot_save(why));
            }
        }
        Ok(())
    }

    /// Merges the copies into a folder that the batch itself does not use.
    pub fn finish(self) -> Result<Saved, Error> {
        if self.saved.output_count == 0 {
            let why = "left no outputs; an item's outputs are what it writes in /work/out";
            let batch = self.saved.job_id;
            return Err(ErrorKind::NotFound.because(format_args!("batch {batch} {why}")));
        }
        self.merge(&mut std::collections::BTreeMap::new()).map(|()| self.saved.clone())
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        for (merge, _) in self.staged.iter().filter(|(merge, _)| !merge.holds_others()) {
            fs::remove_dir_all(merge.stage_path()).ok();
        }
    }
}

fn cannot_save(why: impl ToString) -> Error {
    ErrorKind::Output.because(why)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copier_leaves_the_results_that_are_still_in_an_items_own_stage() {
        let (out, job) = (tempfile::tempdir().unwrap(), JobId([1; 6]));
        let stage = out.path().join(Merge::stage(job));
        fs::create_dir(&stage).unwrap();
        fs::write(stage.join("result"), "the only copy").unwrap();
        let mut copier = Copier::new(JobId([2; 6]), out.path(), false);
        copier.copy((0, job), true, &out.path().join("no index"), &stage).unwrap();
        drop(copier);
        assert_eq!(fs::read_to_string(stage.join("result")).unwrap(), "the only copy");
    }
}
