//! Starts, follows, retries and forgets batches. [`protocol::batch`] decides what their items do.

mod admit;
mod copy;
mod drive;
mod each;
mod follow;
mod handed;
mod item;
mod loaded;
mod mounts;
pub(crate) mod open;
mod place;
mod placement;
mod redirect;
mod render;
mod rerun;
mod room;
pub(crate) mod rows;
pub(crate) mod spec;
mod view;
mod work;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use api::batches::{
    BatchRecord, Cancel, Find, MAX_CALL_ITEMS, MAX_ROWS, Remove, Retry, RunBatch, Save, Start,
    Totals,
};
use api::jobs::{Removed, Saved};
use api::{Error, ErrorKind, Updates};
use content::files::Files;
use content::transfer::Merge;
use os::blocking;
use parking_lot::RwLock;
use protocol::batch::{Bounds, State};
use protocol::hint;
use protocol::hint::{Action, Hint, Param};
use protocol::ids::JobId;
use store::home::Home;
use store::settings::Settings;
use store::{Entry, Store};

pub(crate) use self::admit::{Admitted, hopeless};
pub(crate) use self::copy::Copier;
pub(crate) use self::loaded::OpenBatch;
pub(crate) use self::open::OpenBatches;
pub(crate) use self::place::StoredClaims;
use self::spec::{BatchCall, BatchSpec};
pub(crate) use self::view::new_outline;
use crate::background::Background;
use crate::daemon::CurrentDaemon;
use crate::health::{Health, warn};
use crate::history::History;
use crate::history::follow::kept;
use crate::jobs::JobService;
use crate::privacy::PrivacyService;
use crate::site::Site;
use crate::tasks::TaskService;

const USUAL_ROWS: usize = 10;

/// Starts batches, and runs their items.
#[derive(Clone)]
pub(crate) struct BatchService {
    pub home: Home,
    pub settings: Arc<RwLock<Settings>>,
    pub store: Store,
    pub files: Files,
    pub open_batches: OpenBatches,
    pub daemon: CurrentDaemon,
    pub site: Site,
    pub background: Background,
    pub health: Arc<Health>,
    pub privacy: Arc<PrivacyService>,
    pub history: Arc<History>,
    pub jobs: Arc<JobService>,
    pub tasks: Arc<TaskService>,
}

impl BatchService {
    pub(crate) async fn start_batch(
        &self,
        call: Start,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let bounds = bounds(call.concurrency, call.max_cost)?;
        let spec = BatchSpec::new(BatchCall::Person(Box::new(call)))?;
        let batch = self.admit(spec, bounds, None, updates).await?.batch;
        self.batch_record(&batch, view::Page::NONE).await
    }

    /// Starts an assistant's batch, or takes up the one that the same call started.
    pub(crate) async fn run_batch(
        &self,
        call: RunBatch,
        updates: &Updates,
    ) -> Result<Admitted, Error> {
        let (bounds, max_rows) = check_call(&call)?;
        let asked = match call.each.clone() {
            Some(glob) => {
                let start = self.start_for_each(glob, &call).await?;
                BatchCall::Each(Box::new(call), Box::new(start))
            }
            None => BatchCall::Assistant(Box::new(call)),
        };
        self.admit(BatchSpec::new(asked)?, bounds, Some(max_rows), updates).await
    }

    pub(crate) async fn find_batch(&self, call: Find, _: &Updates) -> Result<Option<JobId>, Error> {
        let id = self.history.resolve(&call.job).await?;
        Ok(self.store.query(move |store| store.batch(id)).await?.map(|_| id))
    }

    pub(crate) async fn cancel_batch(
        &self,
        call: Cancel,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let batch = self.batch(call.batch).await?;
        self.request_cancel(&batch).await;
        tokio::select! {
            () = self.report_progress(&batch, updates) => {}
            () = self.until_only_results_wait(&batch) => warn(updates, [kept(batch.id)]).await,
        }
        self.batch_record(&batch, view::Page::FIRST).await
    }

    pub(crate) async fn retry_batch(
        &self,
        mut call: Retry,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        self.daemon.get().mesh.check_not_a_copy()?;
        let batch = self.batch(call.batch).await?;
        let id = batch.id;
        if let Some(name) = &call.terms.on {
            self.jobs.computer_named(name)?;
        }
        let transition = batch.transition.lock().await;
        let totals = has_ended(&batch, hint!["wait for it, or cancel it first"])?;
        if totals.failed + totals.cancelled + totals.not_started == 0 && !call.again {
            let but = if totals.refused > 0 { " but items that can never run" } else { "" };
            let why = format!("batch {id} has nothing to retry{but}");
            let hint = match batch.spec.start().and_then(|start| start.out.held()) {
                Some(_) => hint!["run the command again"],
                None => hint!["to run every item again, add ", Param::Again],
            };
            return Err(ErrorKind::Conflict.because(why).with_hint(hint));
        }
        let max_cost = call.terms.max_cost.take().map(crate::jobs::max_cost).transpose()?;
        let earlier = batch.lock().header.bounds;
        let bounds = Bounds { max_cost: max_cost.or(earlier.max_cost), ..earlier };
        let terms = call.terms.clone().or(batch.lock().header.terms.clone());
        if call.again {
            drop(transition);
            let new = self.rerun_batch(&batch, bounds, terms, call.overwrite, updates).await?;
            return self.batch_record(&new, view::Page::NONE).await;
        }
        self.announce_batch(&batch.spec, &terms, updates).await;
        self.retry_items(&batch, bounds, |header| {
            header.terms = call.terms.or(header.terms.clone());
            header.overwrite |= call.overwrite;
        })
        .await?;
        drop(transition);
        self.batch_record(&batch, view::Page::FIRST).await
    }

    pub(crate) async fn save_batch(&self, call: Save, updates: &Updates) -> Result<Saved, Error> {
        let batch = self.batch(call.batch).await?;
        if self.can_redirect(&batch) {
            return self.redirect_batch(&batch, call, updates).await;
        }
        has_ended(
            &batch,
            hint!["wait for it with ", Action::Wait.on(batch.id), ", then save its outputs"],
        )?;
        let service = self.clone();
        blocking::run(move || service.copy_outputs(&batch, call.folder.as_ref(), call.overwrite))
            .await
    }

    pub(crate) async fn remove_batch(&self, call: Remove, _: &Updates) -> Result<Removed, Error> {
        let (id, service) = (call.batch, self.clone());
        let batch = self.batch(id).await?;
        self.discard_unsaved_items(&batch).await;
        let output_path = view::output_path(&batch);
        match blocking::run(move || service.open_batches.forget(&service.home, &service.store, id))
            .await
        {
            Ok(true) => {
                self.history.prune_cached_results().await;
                Ok(Removed { job_id: id, output_path })
            }
            Ok(false) => Err(ErrorKind::Conflict
                .because(format_args!("batch {id} has not ended"))
                .with_hint(hint!["stop it first with ", Action::Cancel.on(id)])),
            Err(error) => {
                Err(ErrorKind::Node.because(format!("cannot forget batch {id}: {error}")))
            }
        }
    }

    pub(crate) async fn batch(&self, id: JobId) -> Result<Arc<OpenBatch>, Error> {
        self.open_batches.open(&self.home, &self.store, id).await?.ok_or_else(|| unknown(id))
    }

    /// Blocks.
    fn copy_outputs(&self, batch: &OpenBatch, to: &Path, overwrite: bool) -> Result<Saved, Error> {
        let mut copier = Copier::new(batch.id, to, overwrite);
        for source in sources(self, batch) {
            let Source { position, made_at, succeeded, entry, index } = source?;
            let (from, _links) = self.history.outputs_folder(&entry)?;
            let merge = copier.merge_of(position, entry.job.id);
            copier.copy_from(&Merge::places(&from, made_at), &index, merge, succeeded)?;
        }
        copier.finish()
    }
}

/// The outputs of one item.
struct Source {
    position: usize,
    /// Its position in the batch that ran it, which may be another under the same key.
    made_at: usize,
    succeeded: bool,
    entry: Entry,
    index: PathBuf,
}

/// Each item that left outputs. Blocks.
fn sources(
    service: &BatchService,
    batch: &OpenBatch,
) -> impl Iterator<Item = Result<Source, Error>> {
    let runs = batch.lock().machine.runs().clone().into_iter().filter(|(_, run)| run.has_outputs);
    runs.filter_map(|(position, run)| Some((position, run.execution?, run))).map(
        move |(position, job, run)| {
            let entry = service.store.entry(job).ok().flatten();
            let index = entry
                .as_ref()
                .and_then(|entry| service.history.delivered(entry))
                .map(|found| found.0);
            let Some((entry, index)) = entry.zip(index.filter(|index| index.exists())) else {
                let why = format!("item {position}'s list of outputs is no longer in the history");
                return Err(ErrorKind::NotFound.because(why));
            };
            let made_at = run.reuses.map_or(position, |(_, theirs)| theirs);
            Ok(Source {
                position,
                made_at,
                succeeded: run.state == Some(State::Succeeded),
                entry,
                index,
            })
        },
    )
}

/// What is wrong with a call as a whole. Gives its bounds and its cap on rows.
fn check_call(call: &RunBatch) -> Result<(Bounds, usize), Error> {
    let (count, max_rows) = (call.items.len(), call.max_items.unwrap_or(USUAL_ROWS));
    let refusal: String = if call.max_cost_usd.is_some() {
        "credits are not money, so there is no max_cost_usd; state max_cost, in credits".into()
    } else if call.each.is_some() && count > 0 {
        "give either items or each, and put what all files share in defaults".into()
    } else if call.each.is_none() && !(1..=MAX_CALL_ITEMS).contains(&count) {
        format!(
            "items holds {count}, and must hold 1 to {MAX_CALL_ITEMS}; for the files of a folder \
             use each, or else make several calls"
        )
    } else if !(1..=MAX_ROWS).contains(&max_rows) {
        format!("max_items is 1 to {MAX_ROWS}")
    } else if call.concurrency == Some(0) {
        "concurrency is 1 or more".into()
    } else {
        return Ok((bounds(call.concurrency.and_then(NonZeroU32::new), call.max_cost)?, max_rows));
    };
    Err(ErrorKind::Usage.because(refusal))
}

fn bounds(concurrency: Option<NonZeroU32>, max_cost: Option<f64>) -> Result<Bounds, Error> {
    Ok(Bounds { concurrency, max_cost: max_cost.map(crate::jobs::max_cost).transpose()? })
}

fn has_ended(batch: &OpenBatch, hint: Hint) -> Result<Totals, Error> {
    let batch_state = batch.lock();
    batch_state.machine.status().is_final().then(|| batch_state.totals()).ok_or_else(|| {
        ErrorKind::Conflict
            .because(format_args!("batch {} has not ended", batch.id))
            .with_hint(hint)
    })
}

fn unknown(id: JobId) -> Error {
    ErrorKind::NotFound
        .because(format_args!("there is no batch {id}"))
        .with_hint(hint![Action::ListJobs, " lists them"])
}
