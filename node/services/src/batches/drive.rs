//! Carries out a batch's effects. Each is started under the batch's lock, and none waits.

use std::sync::Arc;
use std::time::Duration;

use api::{Error, ErrorKind};
use os::random;
use protocol::batch::{Effect, Event};
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::units::Cpus;
use store::{Header, Run};
use tokio_util::sync::CancellationToken;

use super::admit::Changes;
use super::live::{BatchState, OpenBatch};
use super::recipe::Recipe;
use super::{BatchService, unknown};
use crate::daemon::JobFolder;

/// How often the cores that are online are counted.
const SURVEY: Duration = Duration::from_secs(1);

impl BatchService {
    /// Takes up the batches that were unfinished when the node stopped.
    pub(crate) async fn resume_batches(&self) -> Result<(), Error> {
        for id in self.store.query(|store| store.unfinished_batches()).await? {
            let Ok(live) = self.batch(id).await else {
                tracing::error!(batch = %id, "a batch cannot be read, and stays as it is");
                continue;
            };
            let mut batch_state = live.lock();
            for position in batch_state.machine.active().collect::<Vec<_>>() {
                self.launch(&live, &mut batch_state, position);
            }
            if batch_state.header.cancelled {
                batch_state.stops.values().for_each(CancellationToken::cancel);
            }
            self.drive(&live);
        }
        Ok(())
    }

    /// Keeps a batch that is on disk going until it has ended.
    pub(super) fn drive(&self, live: &Arc<OpenBatch>) {
        let (service, live) = (self.clone(), Arc::clone(live));
        let holds: Vec<_> = live.recipe.stored.iter().map(|id| self.files.hold(*id)).collect();
        self.background.spawn(async move {
            let is_over = |batch_state: &BatchState| batch_state.machine.status().is_final();
            live.lock().restart_clock();
            let _turn = loop {
                let cores = service.cores_online();
                service.feed(&live, &mut live.lock(), Event::Cores(cores));
                service.follow_redirection(&live);
                let over = live.until(|batch_state| is_over(batch_state).then_some(()));
                if tokio::time::timeout(SURVEY, over).await.is_ok() {
                    let turn = live.turn.lock().await;
                    if is_over(&live.lock()) {
                        break turn;
                    }
                }
            };
            let shared = live.lock().header.shared;
            if !live.recipe.shared.files.is_empty() {
                service.jobs.unshare(shared).await;
            }
            let saving = {
                let batch_state = live.lock();
                live.save(&batch_state, batch_state.machine.status())
            };
            let header = saving.await;
            tracing::info!(batch = %live.id, status = %header.status, "a batch ended");
            drop(holds);
            live.lock().header = header;
            live.touch();
        });
    }

    /// Gives items another turn, by `event`. The caller holds the batch's turn.
    pub(super) async fn restart_items(
        &self,
        live: &Arc<OpenBatch>,
        event: Event,
        apply_terms: impl FnOnce(&mut Header),
    ) -> Result<(), Error> {
        let (had_ended, is_idle) = {
            let batch_state = live.lock();
            let is_idle =
                !matches!(event, Event::Retry(_)) && batch_state.totals().not_started == 0;
            (batch_state.header.status.is_final(), is_idle)
        };
        let changes = match event {
            Event::Retry(_) => self.find_changes(live).await?,
            _ => Changes::default(),
        };
        if had_ended && !is_idle {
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
        }
        let saving = {
            let mut batch_state = live.lock();
            if batch_state.retired {
                return Err(unknown(live.id));
            }
            apply_terms(&mut batch_state.header);
            self.record_changes(live, &mut batch_state, changes);
            if !is_idle {
                (batch_state.header.status, batch_state.header.cancelled) =
                    (Status::Running, false);
            }
            // The header goes first, so that a crash cannot leave runs in a batch that has ended.
            let saving = live.save(&batch_state, batch_state.header.status);
            self.feed(live, &mut batch_state, event);
            saving
        };
        if had_ended && !is_idle {
            self.drive(live);
        }
        saving.await;
        Ok(())
    }

    /// Cancels the batch, unless it has ended.
    pub(crate) async fn halt(&self, live: &Arc<OpenBatch>) {
        let _turn = live.turn.lock().await;
        let mut batch_state = live.lock();
        if !batch_state.machine.status().is_final() {
            batch_state.header.cancelled = true;
            drop(live.save(&batch_state, Status::Running));
            self.feed(live, &mut batch_state, Event::Cancel);
        }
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
                Effect::Start(position) => self.launch(live, batch_state, position),
                Effect::Stop(position) => self.stop_item(batch_state, position),
                Effect::Reset(position) if batch_state.runs.contains_key(&position) => {
                    live.amend(batch_state, position, Run::reset);
                }
                Effect::Reset(_) => {}
            }
        }
        live.touch();
    }

    fn launch(&self, live: &Arc<OpenBatch>, batch_state: &mut BatchState, position: usize) {
        let (service, live, stop) = (self.clone(), Arc::clone(live), CancellationToken::new());
        batch_state.stops.insert(position, stop.clone());
        batch_state.line.insert(position);
        self.background.spawn(async move { service.run_item(&live, position, &stop).await });
    }

    /// A job that is told twice stops waiting for its worker, as for a second Ctrl-C.
    fn stop_item(&self, batch_state: &BatchState, position: usize) {
        let Some(stop) = batch_state.stops.get(&position) else { return };
        let run =
            batch_state.run(position).filter(|run| stop.is_cancelled() && run.lender.is_none());
        run.and_then(|run| run.execution).inspect(|job| self.daemon.get().submitting.cancel(*job));
        stop.cancel();
    }

    fn cores_online(&self) -> usize {
        self.daemon.get().submitting.inspect(|machine, now| {
            let adverts = machine.fleet().values().filter_map(|computer| computer.advert(now));
            let cores =
                adverts.map(|advert| advert.profile.capacity.cpus.0.div_ceil(Cpus::cores(1).0));
            cores.map(|cores| cores as usize).sum()
        })
    }
}

/// Runs `work` to its end, even if the caller is dropped.
pub(crate) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|error| ErrorKind::Node.because(error))?
}
