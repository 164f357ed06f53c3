//! Carries out a batch's effects. Each is started under the batch's lock, and none waits.

use std::sync::Arc;
use std::time::Duration;

use protocol::batch::{Effect, Event};
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::units::Cpus;
use tokio_util::sync::CancellationToken;

use super::unknown;
use crate::api::answer::Api;
use crate::api::{Error, ErrorKind};
use crate::batches::{Live, Recipe, Standing};
use crate::random;
use crate::store::{Header, Run};

/// How often the cores that are online are counted.
const SURVEY: Duration = Duration::from_secs(1);

impl Api {
    /// Takes up the batches that were unfinished when the node stopped.
    pub(in crate::api::answer) async fn resume_batches(&self) -> Result<(), Error> {
        for id in self.read(|store| store.unfinished_batches()).await? {
            let Ok(live) = self.batch(id).await else {
                tracing::error!(batch = %id, "a batch cannot be read, and stays as it is");
                continue;
            };
            let mut standing = live.lock();
            for position in standing.machine.active().collect::<Vec<_>>() {
                self.launch(&live, &mut standing, position);
            }
            if standing.header.cancelled {
                standing.stops.values().for_each(CancellationToken::cancel);
            }
            self.tend(&live);
        }
        Ok(())
    }

    /// Keeps a batch that is on disk going until it has ended.
    pub(super) fn tend(&self, live: &Arc<Live>) {
        let (api, live) = (self.clone(), Arc::clone(live));
        let holds: Vec<_> = live.recipe.stored.iter().map(|id| self.base.files.hold(*id)).collect();
        tokio::spawn(async move {
            let is_over = |standing: &Standing| standing.machine.status().is_final();
            live.lock().restart_clock();
            let _turn = loop {
                let cores = api.cores_online();
                api.feed(&live, &mut live.lock(), Event::Cores(cores));
                let over = live.until(|standing| is_over(standing).then_some(()));
                if tokio::time::timeout(SURVEY, over).await.is_ok() {
                    let turn = live.turn.lock().await;
                    if is_over(&live.lock()) {
                        break turn;
                    }
                }
            };
            let shared = live.lock().header.shared;
            if !live.recipe.shared.files.is_empty() {
                api.unshare(shared).await;
            }
            let saving = {
                let standing = live.lock();
                live.save(&standing, standing.machine.status())
            };
            let header = saving.await;
            tracing::info!(batch = %live.id, status = %header.status, "a batch ended");
            drop(holds);
            live.lock().header = header;
            live.touch();
        });
    }

    /// Gives items another turn, by `event`. The caller holds the batch's turn.
    pub(super) async fn take_up(
        &self,
        live: &Arc<Live>,
        event: Event,
        restate: impl FnOnce(&mut Header),
    ) -> Result<(), Error> {
        let (had_ended, is_idle) = {
            let standing = live.lock();
            let is_idle = !matches!(event, Event::Retry(_)) && standing.totals().not_started == 0;
            (standing.header.status.is_final(), is_idle)
        };
        if had_ended && !is_idle {
            let shared = JobId(random::bytes());
            self.share_inputs(shared, &live.recipe).await?;
            live.lock().header.shared = shared;
        }
        let saving = {
            let mut standing = live.lock();
            if standing.retired {
                return Err(unknown(live.id));
            }
            restate(&mut standing.header);
            if !is_idle {
                (standing.header.status, standing.header.cancelled) = (Status::Running, false);
            }
            // The header goes first, so that a crash cannot leave runs in a batch that has ended.
            let saving = live.save(&standing, standing.header.status);
            self.feed(live, &mut standing, event);
            saving
        };
        if had_ended && !is_idle {
            self.tend(live);
        }
        saving.await;
        Ok(())
    }

    /// Cancels the batch, unless it has ended.
    pub(in crate::api::answer) async fn halt(&self, live: &Arc<Live>) {
        let _turn = live.turn.lock().await;
        let mut standing = live.lock();
        if !standing.machine.status().is_final() {
            standing.header.cancelled = true;
            drop(live.save(&standing, Status::Running));
            self.feed(live, &mut standing, Event::Cancel);
        }
    }

    pub(super) async fn share_inputs(&self, id: JobId, recipe: &Recipe) -> Result<(), Error> {
        if !recipe.shared.files.is_empty() {
            self.share(id, recipe.shared.clone()).await?;
        }
        Ok(())
    }

    pub(super) fn feed(&self, live: &Arc<Live>, standing: &mut Standing, event: Event) {
        for effect in standing.machine.handle(event) {
            match effect {
                Effect::Start(position) => self.launch(live, standing, position),
                Effect::Stop(position) => self.stop_item(standing, position),
                Effect::Reset(position) if standing.runs.contains_key(&position) => {
                    live.amend(standing, position, Run::reset);
                }
                Effect::Reset(_) => {}
            }
        }
        live.touch();
    }

    fn launch(&self, live: &Arc<Live>, standing: &mut Standing, position: usize) {
        let (api, live, stop) = (self.clone(), Arc::clone(live), CancellationToken::new());
        standing.stops.insert(position, stop.clone());
        standing.line.insert(position);
        tokio::spawn(async move { api.carry_out(&live, position, &stop).await });
    }

    /// A job that is told twice stops waiting for its worker, as for a second Ctrl-C.
    fn stop_item(&self, standing: &Standing, position: usize) {
        let Some(stop) = standing.stops.get(&position) else { return };
        let run = standing.run(position).filter(|run| stop.is_cancelled() && run.lender.is_none());
        run.and_then(|run| run.execution).inspect(|job| self.daemon().submitting.cancel(*job));
        stop.cancel();
    }

    fn cores_online(&self) -> usize {
        self.daemon().submitting.inspect(|machine, now| {
            let adverts = machine.fleet().values().filter_map(|computer| computer.advert(now));
            let cores =
                adverts.map(|advert| advert.profile.capacity.cpus.0.div_ceil(Cpus::cores(1).0));
            cores.map(|cores| cores as usize).sum()
        })
    }
}

/// Runs `work` to its end, even if the caller is dropped.
pub(in crate::api::answer) async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|error| ErrorKind::Node.because(error))?
}
