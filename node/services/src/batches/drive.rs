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
use super::live::{BatchState, OpenBatch};
use super::recipe::Recipe;
use super::{BatchService, unknown};
use crate::daemon::JobFolder;

const TICK: Duration = Duration::from_secs(1);

impl BatchService {
    /// Resumes the batches that were unfinished when the node stopped.
    pub(crate) async fn resume_batches(&self) -> Result<(), Error> {
        for id in self.store.query(|store| store.unfinished_batches()).await? {
            match self.batch(id).await {
                Ok(live) => self.drive(&live),
                Err(_) => {
                    tracing::error!(batch = %id, "a batch cannot be read, and stays as it is")
                }
            }
        }
        Ok(())
    }

    /// Sends ticks to a batch that is on disk until it is idle, and then releases its inputs.
    pub(super) fn drive(&self, live: &Arc<OpenBatch>) {
        let (service, live) = (self.clone(), Arc::clone(live));
        let holds: Vec<_> = live.recipe.stored.iter().map(|id| self.files.hold(*id)).collect();
        self.background.spawn(async move {
            live.lock().restart_clock();
            let _turn = loop {
                let cores = service.daemon.get().submitting.inspect(Submitter::cores_online);
                service.feed(&live, &mut live.lock(), Event::Tick { cores });
                service.follow_redirection(&live);
                let idle = live.until(|batch_state| batch_state.machine.is_idle().then_some(()));
                if tokio::time::timeout(TICK, idle).await.is_ok() {
                    let turn = live.turn.lock().await;
                    if live.lock().machine.is_idle() {
                        break turn;
                    }
                }
            };
            let shared = live.lock().header.shared;
            if !live.recipe.shared.files.is_empty() {
                service.jobs.unshare(shared).await;
            }
            drop(holds);
            service.feed(&live, &mut live.lock(), Event::Released);
            let status = live.ended().await;
            tracing::info!(batch = %live.id, %status, "a batch ended");
        });
    }

    /// Runs the items that did not start, for a repeated call. The caller holds the batch's turn.
    pub(super) async fn resume_items(
        &self,
        live: &Arc<OpenBatch>,
        bounds: Bounds,
        max_rows: Option<usize>,
    ) -> Result<(), Error> {
        let reopens = {
            let machine = &live.lock().machine;
            machine.status().is_final() && machine.record().counts.of(State::NotStarted) > 0
        };
        if reopens {
            self.share_inputs_again(live, &Changes::default()).await?;
        }
        self.requeue(live, Event::Resume(bounds), |header| header.max_rows = max_rows).await
    }

    /// Runs the items of an ended batch that did not succeed. The caller holds the batch's turn.
    pub(super) async fn retry_items(
        &self,
        live: &Arc<OpenBatch>,
        bounds: Bounds,
        apply_terms: impl FnOnce(&mut Header),
    ) -> Result<(), Error> {
        let changes = self.find_changes(live).await?;
        self.share_inputs_again(live, &changes).await?;
        let has_changed = changes.affect_any_item();
        self.requeue(live, Event::Retry(bounds, changes.0), |header| {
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
        live: &Arc<OpenBatch>,
        event: Event,
        change: impl FnOnce(&mut Header),
    ) -> Result<(), Error> {
        let is_reopened = {
            let mut batch_state = live.lock();
            if batch_state.retired {
                return Err(unknown(live.id));
            }
            let had_ended = batch_state.machine.status().is_final();
            change(&mut batch_state.header);
            self.feed(live, &mut batch_state, event);
            had_ended && !batch_state.machine.status().is_final()
        };
        if is_reopened {
            self.drive(live);
        }
        live.saved().await;
        Ok(())
    }

    /// Cancels the batch, unless it has ended.
    pub(crate) async fn halt(&self, live: &Arc<OpenBatch>) {
        let _turn = live.turn.lock().await;
        self.feed(live, &mut live.lock(), Event::Cancel);
    }

    /// Lists the shared inputs of an ended batch as they are now.
    async fn share_inputs_again(&self, live: &OpenBatch, changes: &Changes) -> Result<(), Error> {
        let (shared, recipe) = (JobId(random::bytes()), &live.recipe);
        self.share_inputs(shared, recipe).await?;
        let folder = JobFolder::shared(&self.home, shared);
        if !changes.affect_every_item()
            && let Err(error) = self.confirm_inputs(recipe, &recipe.shared, folder).await
        {
            self.jobs.unshare(shared).await;
            return Err(error);
        }
        live.lock().header.shared = shared;
        Ok(())
    }

    pub(super) async fn share_inputs(&self, id: JobId, recipe: &Recipe) -> Result<(), Error> {
        if !recipe.shared.files.is_empty() {
            self.jobs.share(id, recipe.shared.clone()).await?;
        }
        Ok(())
    }

    pub(super) fn feed(&self, live: &Arc<OpenBatch>, batch_state: &mut BatchState, event: Event) {
        for effect in batch_state.machine.handle(event) {
            match effect {
                Effect::Save(revision, record) => {
                    batch_state.header.set_record(record);
                    let kept = batch_state.machine.runs().values().map(|run| run.kept).sum();
                    let on_disk = self.store.save_batch(&batch_state.header, kept);
                    let (service, live) = (self.clone(), Arc::clone(live));
                    self.background.spawn(async move {
                        on_disk.await;
                        service.feed(&live, &mut live.lock(), Event::Saved(revision));
                    });
                }
                Effect::SaveRun(position, run) => self.store.save_run(live.id, position, &run),
                Effect::Item(position, action) => {
                    let (service, live) = (Arc::new(self.clone()), Arc::clone(live));
                    ItemDriver { service, live, position }.start(batch_state, action);
                }
                Effect::Interrupt => std::mem::take(&mut batch_state.interrupt).cancel(),
            }
        }
        live.touch();
    }
}

/// Runs `work` to its end, even if the caller is dropped.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|error| ErrorKind::Node.because(error))?
}
