//! Puts an item's result where it belongs, once its job has ended. These calls block.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{fs, io};

use api::ErrorKind;
use api::jobs::Out;
use content::files::renaming_note;
use content::transfer;
use content::transfer::{Claims, Merge};
use os::disk::is_disk_full;
use os::{direct, durable};
use protocol::batch::Placed;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::{Blake3, JobId};
use protocol::job::Status;
use protocol::text::printable;
use protocol::units::Bytes;
use store::{Claim, Entry, Store};

use super::open::rows_folder;
use super::{BatchService, rows};
use crate::daemon::JobFolder;

impl BatchService {
    /// Keeps the job's rows, and merges its outputs. It fails only on a full disk, and can then be
    /// called again.
    pub(super) fn place(&self, batch: JobId, position: usize, entry: Entry) -> io::Result<Placed> {
        let is_stored = matches!(entry.local.out, Out::Store(_));
        let stored = match is_stored.then(|| self.history.outputs_folder(&entry)) {
            Some(Err(error)) if error.code == ErrorKind::DiskFull => {
                return Err(io::ErrorKind::StorageFull.into());
            }
            stored => stored.and_then(Result::ok),
        };
        let has_outputs = entry.local.delivered.is_some();
        let notes =
            left_behind(&entry).into_iter().chain(renaming_note(&entry.local.sources.files));
        let placed =
            |kept, problem| Placed { kept, has_outputs, problem, notes: Vec::from_iter(notes) };
        let (Entry { job, mut local }, store) = (entry, &self.store);
        let kept = JobFolder::of(&self.home, job.id).kept_size() + local.size_of_outputs_in_home();
        let asked = local.out.folder(job.id);
        let Some(delivered) = &mut local.delivered else {
            return Ok(placed(kept, None));
        };
        let is_confined = matches!(local.out, Out::Allowed(_));
        let locate = |path: &Path| if is_confined { path.into() } else { direct::resolve(path) };
        let is_stage = |path: &Path| path.ends_with(Merge::stage(job.id));
        let (asked, found): (PathBuf, PathBuf) = (locate(&asked), locate(delivered.path.as_ref()));
        // After a restart `delivered` may name the merged folder, which holds other items' files.
        let is_merged = is_stage(&asked)
            && !is_stage(&found)
            && asked.parent().is_some_and(|out| found.starts_with(out));
        let folder = match &stored {
            Some((folder, _)) => folder.clone(),
            None if is_merged => asked.clone(),
            None => found,
        };
        if is_stage(&folder) && folder != asked {
            // It arrived just as `save` sent it elsewhere.
            local.out = Out::Folder(folder.clone().into());
        }
        let kept = kept + self.keep_rows(batch, job.id, &folder)?;
        let Some(out) = folder.parent().filter(|_| is_stage(&folder)) else {
            return Ok(placed(kept, None));
        };
        let (stage, overwrite) = (Merge::stage(job.id), local.overwrite);
        let merge = Merge { out: out.into(), job: job.id, stage, position, overwrite };
        let merged = match job.status() {
            Status::Succeeded => merge.succeeded(&mut StoredClaims(store, batch)),
            _ => merge.failed(&mut StoredClaims(store, batch)),
        };
        let problem = match merged {
            Ok(merged) => {
                delivered.path = merged.path.into();
                store.amend(job.id, &local);
                merged.diverted
            }
            Err(error) if is_disk_full(&error) => return Err(error),
            Err(error) => Some(format!("its results could not be moved from {folder:?}: {error}")),
        };
        Ok(placed(kept, problem))
    }

    /// Takes away what these tries left under `failed`, since a later one has succeeded.
    pub(super) fn clear_failures(&self, tries: &[JobId]) {
        for mut entry in tries.iter().filter_map(|job| self.store.entry(*job).ok()?) {
            if entry.job.status() != Status::Succeeded
                && let Some((index, delivered)) = self.history.delivered(&entry)
                && transfer::withdraw(&index, delivered.path.as_ref()).is_ok()
            {
                entry.local.delivered = None;
                self.store.amend(entry.job.id, &entry.local);
            }
        }
    }

    /// Copies the start of a job's `rows.jsonl`, since the person may move or change its outputs.
    /// Returns the size of the copy. It fails only on a full disk.
    fn keep_rows(&self, batch: JobId, job: JobId, outputs: &Path) -> io::Result<Bytes> {
        let copy = || {
            let file = direct::open_file(&direct::open_folder(outputs)?, rows::FILE)?;
            let mut bytes = Vec::new();
            file.take(rows::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            self.write_rows(batch, job, &bytes)
        };
        let earlier = fs::metadata(rows_folder(&self.home, batch).join(job.to_string()));
        match earlier.map(|file| Bytes(file.len())).or_else(|_| copy()) {
            Err(error) if is_disk_full(&error) => Err(error),
            kept => Ok(kept.unwrap_or_default()),
        }
    }

    pub(super) fn write_rows(&self, batch: JobId, run: JobId, bytes: &[u8]) -> io::Result<Bytes> {
        let folder = rows_folder(&self.home, batch);
        fs::create_dir_all(&folder)?;
        durable::write(&folder.join(run.to_string()), bytes).map(|()| Bytes(bytes.len() as u64))
    }
}

/// One line on the inputs and outputs that were left out. The job's own record lists them.
fn left_behind(Entry { job, local }: &Entry) -> Option<Notice> {
    let outcome = job.verdict.as_ref().and_then(|verdict| verdict.outcome());
    let mut all = local.skipped.iter().chain(outcome.into_iter().flat_map(|it| &it.skipped));
    let first = all.next()?;
    let Notice { text: reason, hint } = first.notice();
    let text = printable(&format!("left behind {} ({reason})", first.path));
    Some(match all.count() {
        0 => Notice::new(text, hint),
        more => Notice::new(
            format!("{text}, and {more} more"),
            hint![Action::ShowJob.on(job.id), " lists them"],
        ),
    })
}

/// A batch's claims in the store.
pub(crate) struct StoredClaims<'a>(pub &'a Store, pub JobId);

impl Claims for StoredClaims<'_> {
    fn get(&self, path: Blake3) -> io::Result<Option<Claim>> {
        self.0.claim(self.1, path)
    }

    fn put(&mut self, claims: &[(Blake3, Claim)]) {
        tokio::runtime::Handle::current().block_on(self.0.save_claims(self.1, claims));
    }
}
