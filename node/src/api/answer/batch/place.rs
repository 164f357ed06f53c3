//! Puts an item's result where it belongs, once its job has ended. These calls block.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use protocol::ids::{Blake3, JobId};
use protocol::job::Status;
use protocol::units::Bytes;

use crate::api::answer::Api;
use crate::api::jobs::Out;
use crate::batches::{rows, rows_folder};
use crate::daemon::JobFolder;
use crate::store::{Entry, Store};
use crate::transfer::{self, Claim, Claims, Merge};
use crate::{direct, durable};

pub(super) struct Placed {
    /// The size of what stays in the home.
    pub kept: Bytes,
    /// Why its outputs are not where they were asked for.
    pub problem: Option<String>,
}

impl Api {
    /// Keeps the job's rows, and merges its outputs.
    pub(super) fn place(&self, batch: JobId, position: usize, entry: Entry) -> Placed {
        let is_stored = matches!(entry.local.out, Out::Store(_));
        let stored = is_stored.then(|| self.outputs_folder(&entry).ok()).flatten();
        let (Entry { job, mut local }, store) = (entry, &self.base.store);
        let kept = JobFolder::of(&self.base.home, job.id).kept_size() + local.cached_size();
        let Some(delivered) = &mut local.delivered else { return Placed { kept, problem: None } };
        let folder = match (&stored, &local.out) {
            (Some((folder, _)), _) => folder.clone(),
            (_, Out::Allowed(_)) => PathBuf::from(&delivered.path),
            _ => direct::resolve(delivered.path.as_ref()),
        };
        let kept = kept + self.keep_rows(batch, job.id, &folder).unwrap_or_default();
        let Some(out) = folder.parent().filter(|_| folder.ends_with(Merge::stage(job.id))) else {
            return Placed { kept, problem: None };
        };
        let merge = Merge { out: out.into(), job: job.id, position, overwrite: local.overwrite };
        let merged = match job.status() {
            Status::Succeeded => merge.succeeded(&mut Stored(store, batch)),
            _ => merge.failed(),
        };
        let problem = match merged {
            Ok(merged) => {
                delivered.path = merged.path.into();
                store.amend(job.id, &local);
                merged.diverted
            }
            Err(error) => Some(format!("its results could not be moved from {folder:?}: {error}")),
        };
        Placed { kept, problem }
    }

    /// Takes away what these tries left under `failed`, since a later one has succeeded.
    pub(super) fn clear_failures(&self, tries: &[JobId]) {
        for mut entry in tries.iter().filter_map(|job| self.base.store.entry(*job).ok()?) {
            if entry.job.status() != Status::Succeeded
                && let Some((index, delivered)) = self.delivered(&entry)
                && transfer::withdraw(&index, delivered.path.as_ref()).is_ok()
            {
                entry.local.delivered = None;
                self.base.store.amend(entry.job.id, &entry.local);
            }
        }
    }

    /// Copies the start of a job's `rows.jsonl`, since the person may move or change its outputs.
    fn keep_rows(&self, batch: JobId, job: JobId, outputs: &Path) -> io::Result<Bytes> {
        let file = direct::open_file(&direct::open_folder(outputs)?, rows::FILE)?;
        let mut bytes = Vec::new();
        file.take(rows::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        self.write_rows(batch, job, &bytes)
    }

    pub(super) fn write_rows(&self, batch: JobId, run: JobId, bytes: &[u8]) -> io::Result<Bytes> {
        let folder = rows_folder(&self.base.home, batch);
        fs::create_dir_all(&folder)?;
        durable::write(&folder.join(run.to_string()), bytes).map(|()| Bytes(bytes.len() as u64))
    }
}

/// A batch's claims in the store.
pub(in crate::api::answer) struct Stored<'a>(pub &'a Store, pub JobId);

impl Claims for Stored<'_> {
    fn get(&self, path: Blake3) -> io::Result<Option<Claim>> {
        self.0.claim(self.1, path)
    }

    fn put(&mut self, claims: &[(Blake3, Claim)]) {
        tokio::runtime::Handle::current().block_on(self.0.save_claims(self.1, claims));
    }
}
