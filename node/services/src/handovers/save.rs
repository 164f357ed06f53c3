//! `save` on the origin of a hand-over.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use api::jobs::{Out, Saved};
use api::via::State;
use api::{Error, ErrorKind, Updates};
use content::transfer;
use os::blocking;
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::JobId;

use super::{HandoverService, cannot_record};
use crate::batches::Copier;
use crate::custody::{Handover, Placed};

impl HandoverService {
    pub(super) async fn save_handed(
        &self,
        handover: &Arc<Handover>,
        id: JobId,
        folder: OsString,
        overwrite: bool,
        updates: &Updates,
    ) -> Result<Saved, Error> {
        let (to, own) = (PathBuf::from(&folder), Arc::clone(handover));
        let (record, is_blocked) = (handover.record.read().clone(), handover.is_blocked());
        if is_blocked && record.state.is_on_holder() {
            let destination = to.clone();
            blocking::run(move || transfer::check_destination(&destination))
                .await
                .map_err(cannot_save)?;
            let (out, since) = (Out::Folder(folder), jiff::Timestamp::now());
            let saving =
                handover.record.change(move |it| (it.out, it.overwrite) = (out, overwrite));
            saving.await.map_err(cannot_record)?;
            handover.status.send_modify(|status| status.blocked = None);
            self.await_results(handover, updates).await;
            let mut placed = blocking::run(move || own.placed()).await;
            placed.retain(|(_, placed)| placed.at >= since);
            return Ok(Saved {
                job_id: id,
                output_path: to.to_string_lossy().into(),
                output_count: placed.iter().map(|(_, placed)| placed.files).sum(),
                output_bytes: placed.iter().map(|(_, placed)| placed.size.0).sum(),
            });
        }
        if matches!(record.state, State::Sending | State::Held | State::Uncollected) {
            return Err(ErrorKind::Conflict
                .because(format_args!("not all of {id} is here yet"))
                .with_hint(hint![
                    "wait for it with ",
                    Action::Wait.on(id),
                    ", then save its outputs"
                ]));
        }
        let copy = if record.is_batch() { copy_batch } else { copy_job };
        blocking::run(move || copy(&own, id, &to, overwrite)).await
    }
}

/// Blocks.
fn copy_job(handover: &Handover, id: JobId, to: &Path, overwrite: bool) -> Result<Saved, Error> {
    let Some(placed) = handover.placing_of(id) else {
        let why = "left no outputs; a job's outputs are what it writes in /work/out";
        return Err(ErrorKind::NotFound.because(format_args!("job {id} {why}")));
    };
    let copied = transfer::save(&handover.result(id), placed.path.as_ref(), to, overwrite);
    let copied = copied.map_err(cannot_save)?;
    let output_path = copied.path.to_string_lossy().into();
    Ok(Saved { job_id: id, output_path, output_count: copied.files, output_bytes: copied.size.0 })
}

/// Blocks.
fn copy_batch(handover: &Handover, id: JobId, to: &Path, overwrite: bool) -> Result<Saved, Error> {
    let mut tries = handover.placed();
    // An item is represented by a try that succeeded, or else by its last try.
    tries.sort_by_key(|(_, placed)| placed.succeeded);
    let items: BTreeMap<_, _> =
        tries.into_iter().filter_map(|it| Some((it.1.position?, it))).collect();
    let mut copier = Copier::new(id, to, overwrite);
    for (position, (job, Placed { succeeded, path, .. })) in items {
        copier.copy((position, job), succeeded, &handover.result(job), path.as_ref())?;
    }
    copier.finish()
}

fn cannot_save(error: transfer::Error) -> Error {
    ErrorKind::Output.caused_by(error)
}
