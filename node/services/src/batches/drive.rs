//! Carries out a batch's effects. Each is started under the batch's lock, and none waits.

use std::sync::Arc;
use std::time::Duration;

use api::{Error, ErrorKind};
use os::random;
use protocol::batch::{Bounds, Effect, Event, State};
use protocol::ids::JobId;
use protocol::submitter::Submitter;
use store::Header;

use super::admit::Changes;
use super::item::ItemDriver;
use super::loaded::{BatchState, OpenBatch};
use super::spec::BatchSpec;
use super::{BatchService, unknown};
use crate::daemon::JobFolder;

const TICK: Duration = Duration::from_secs(1);

impl BatchService {
    /// Resumes the batches that were unfinished when the node stopped.
    pub(crate) async fn resume_batches(&self) -> Result<(), Error> {
        for id in self.store.query(|store| store.unfinished_batches()).await? {
            match self.batch(id).await {
                Ok(batch) => self.drive(&batch),
                Err(_) => {
                    tracing::error!(batch = %id, "a batch cannot be read, and stays as it is")
                }
            }
        }
        Ok(())
    }

    /// Sends ticks to a batch that is on disk until it is idle, and then releases its inputs.
    pub(super) fn drive(&self, batch: &Arc<OpenBatch>) {
        let (service, batch) = (self.clone(), Arc::clone(batch));
        let leases: Vec<_> = batch.spec.stored.iter().map(|id| self.files.lease(*id)).collect();
        self.background.spawn(async move {
            batch.lock().restart_clock();
            let _guard = loop {
                let cores = service.daemon.get().submitting.inspect(Submitter::cores_online);
                service.feed(&batch, &mut batch.lock(), Event::Tick { cores });
                service.follow_redirection(&batch);
                if tokio::time::timeout(TICK, batch.idle()).await.is_ok() {
                    let transition = batch.transition.lock().await;
                    if batch.lock().machine.is_idle() {
                        break transition;
                    }
                }
            };
            let shared = batch.lock().header.shared;
            if !batch.spec.shared.files.is_empty() {
                service.jobs.unshare(shared).await;
            }
            drop(leases);
            service.feed(&batch, &mut batch.lock(), Event::Released);
            let status = batch.ended().await;
            tracing::info!(batch = %batch.id, %status, "a batch ended");
        });
    }

    /// Runs the items that did not start, for a repeated call. The caller holds [`OpenBatch::transition`].
    pub(super) async fn resume_items(
        &self,
        batch: &Arc<OpenBatch>,
        bounds: Bounds,
        max_rows: Option<usize>,
    ) -> Result<(), Error> {
        let reopens = {
            let machine = &batch.lock().machine;
            machine.status().is_final() && machine.record().counts.of(State::NotStarted) > 0
        };
        if reopens {
            self.share_inputs_again(batch, &Changes::default()).await?;
        }
        self.requeue(batch, Event::Resume(bounds), |header| header.max_rows = max_rows).await
    }

    /// Runs the items of an ended batch that did not succeed. The caller holds [`OpenBatch::transition`].
    pub(super) async fn retry_items(
        &self,
        batch: &Arc<OpenBatch>,
        bounds: Bounds,
        apply_terms: impl FnOnce(&mut Header),
    ) -> Result<(), Error> {
        let changes = self.find_changes(batch).await?;
        self.share_inputs_again(batch, &changes).await?;
        let has_changed = changes.affect_any_item();
        self.requeue(batch, Event::Retry(bounds, changes.0), |header| {
            apply_terms(header);
            if let Some(key) = header.key.take_if(|_| has_changed) {
                self.store.withdraw_key(key);
            }
        })
        .await
    }

    /// Returns once `event` and the change to the header are on disk.
    async fn requeue(
        &self,
        batch: &Arc<OpenBatch>,
        event: Event,
        change: impl FnOnce(&mut Header),
    ) -> Result<(), Error> {
        let is_reopened = {
            let mut batch_state = batch.lock();
            if batch_state.retired {
                return Err(unknown(batch.id));
            }
            let had_ended = batch_state.machine.status().is_final();
            if had_ended {
                batch_state.restart_clock();
            }
            change(&mut batch_state.header);
            self.feed(batch, &mut batch_state, event);
            had_ended && !batch_state.machine.status().is_final()
        };
        if is_reopened {
            self.drive(batch);
        }
        batch.saved().await;
        Ok(())
    }

    /// Cancels the batch, unless it has ended.
    pub(crate) async fn request_cancel(&self, batch: &Arc<OpenBatch>) {
        let _guard = batch.transition.lock().await;
        self.feed(batch, &mut batch.lock(), Event::Cancel);
    }

    /// Lists the shared inputs of an ended batch as they are now.
    async fn share_inputs_again(&self, batch: &OpenBatch, changes: &Changes) -> Result<(), Error> {
        let (shared, spec) = (JobId(random::bytes()), &batch.spec);
        self.share_inputs(shared, spec).await?;
        let folder = JobFolder::shared(&self.home, shared);
        if !changes.affect_every_item()
            && let Err(error) = self.confirm_inputs(spec, &spec.shared, folder).await
        {
            self.jobs.unshare(shared).await;
            return Err(error);
        }
        batch.lock().header.shared = shared;
        Ok(())
    }

    pub(super) async fn share_inputs(&self, id: JobId, spec: &BatchSpec) -> Result<(), Error> {
        if !spec.shared.files.is_empty() {
            self.jobs.share(id, spec.shared.clone()).await?;
        }
        Ok(())
    }

    pub(super) fn feed(&self, batch: &Arc<OpenBatch>, batch_state: &mut BatchState, event: Event) {
        for effect in batch_state.machine.handle(event) {
            match effect {
                Effect::Save(revision, record) => {
                    batch_state.header.set_record(record);
                    let kept = batch_state.machine.runs().values().map(|run| run.kept).sum();
                    let on_disk = self.store.save_batch(&batch_state.header, kept);
                    let (service, batch) = (self.clone(), Arc::clone(batch));
                    self.background.spawn(async move {
                        on_disk.await;
                        service.feed(&batch, &mut batch.lock(), Event::Saved(revision));
                    });
                }
                Effect::SaveRun(position, run) => self.store.save_run(batch.id, position, &run),
                Effect::Item(position, action) => {
                    let (service, batch) = (Arc::new(self.clone()), Arc::clone(batch));
                    ItemDriver { service, batch, position }.start(batch_state, action);
                }
                Effect::Interrupt => std::mem::take(&mut batch_state.interrupt).cancel(),
            }
        }
        batch.notify(batch_state);
    }
}

/// Runs `work` to its end, even if the caller is dropped.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|error| ErrorKind::Node.because(error))?
}
