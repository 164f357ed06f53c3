//! The answers about batches.

mod admit;
mod copy;
mod drive;
mod follow;
mod handed;
mod item;
mod place;
mod view;
mod work;

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use protocol::batch::{Bounds, Event, State};
use protocol::ids::JobId;

pub(super) use self::admit::hopeless;
pub(super) use self::copy::Copier;
pub(super) use self::drive::detached;
pub(super) use self::place::Stored;
pub(super) use self::view::new_outline;
use super::Api;
use crate::api::batches::{
    BatchRecord, Cancel, Find, MAX_CALL_ITEMS, MAX_ROWS, Remove, Retry, RunBatch, Save, Start,
    Totals,
};
use crate::api::jobs::{Removed, Saved};
use crate::api::{Error, ErrorKind, Updates};
use crate::batches::{Asked, Live};
use crate::blocking;

const USUAL_ROWS: usize = 10;

impl Api {
    pub(super) async fn start_batch(
        &self,
        mut call: Start,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let bounds = bounds(call.concurrency, call.max_cost)?;
        self.take_via_from_task(&mut call).await?;
        if call.via.is_some() {
            return self.hand_batch_over(call, updates).await;
        }
        let live = self.admit(Asked::Person(Box::new(call)), bounds, None, updates).await?;
        self.batch_record(&live, view::Page::NONE).await
    }

    /// Starts an assistant's batch, or takes up the one that the same call started.
    pub(super) async fn run_batch(
        &self,
        call: RunBatch,
        updates: &Updates,
    ) -> Result<JobId, Error> {
        let (bounds, max_rows) = check_call(&call)?;
        let asked = Asked::Assistant(Box::new(call));
        Ok(self.admit(asked, bounds, Some(max_rows), updates).await?.id)
    }

    pub(super) async fn find_batch(&self, call: Find, _: &Updates) -> Result<Option<JobId>, Error> {
        let id = self.resolve(&call.job).await?;
        Ok(self.read(move |store| store.batch(id)).await?.map(|_| id))
    }

    pub(super) async fn cancel_batch(
        &self,
        call: Cancel,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let live = self.batch(call.batch).await?;
        self.halt(&live).await;
        self.report_progress(&live, updates).await;
        self.batch_record(&live, view::Page::FIRST).await
    }

    pub(super) async fn retry_batch(
        &self,
        mut call: Retry,
        _: &Updates,
    ) -> Result<BatchRecord, Error> {
        let live = self.batch(call.batch).await?;
        let id = live.id;
        if let Some(name) = &call.terms.on {
            self.computer_named(name)?;
        }
        let turn = live.turn.lock().await;
        let totals = has_ended(&live, "wait for it, or cancel it first")?;
        if totals.failed + totals.cancelled + totals.not_started == 0 {
            let but = if totals.refused > 0 { " but items that can never run" } else { "" };
            let why = format!("batch {id} has nothing to retry{but}");
            return Err(ErrorKind::Conflict.because(why));
        }
        let max_cost = call.terms.max_cost.take().map(super::submit::max_cost).transpose()?;
        let earlier = live.lock().header.bounds;
        let bounds = Bounds { max_cost: max_cost.or(earlier.max_cost), ..earlier };
        self.take_up(&live, Event::Retry(bounds), |header| {
            header.bounds = bounds;
            header.terms = call.terms.or(header.terms.clone());
            header.overwrite |= call.overwrite;
            header.round += 1;
        })
        .await?;
        drop(turn);
        self.batch_record(&live, view::Page::FIRST).await
    }

    pub(super) async fn save_batch(&self, call: Save, _: &Updates) -> Result<Saved, Error> {
        let live = self.batch(call.batch).await?;
        has_ended(&live, &format!("save its outputs after `pitchin wait {}`", live.id))?;
        let api = self.clone();
        blocking::run(move || api.copy_outputs(&live, call.folder.as_ref(), call.overwrite)).await
    }

    pub(super) async fn remove_batch(&self, call: Remove, _: &Updates) -> Result<Removed, Error> {
        let (id, base) = (call.batch, self.base.clone());
        let output_path = view::output_path(&*self.batch(id).await?);
        match blocking::run(move || base.batches.forget(&base.home, &base.store, id)).await {
            Ok(true) => Ok(Removed { job_id: id, output_path }),
            Ok(false) => Err(ErrorKind::Conflict.because(format_args!(
                "batch {id} has not ended; stop it first with `pitchin cancel {id}`"
            ))),
            Err(error) => {
                Err(ErrorKind::Node.because(format!("cannot forget batch {id}: {error}")))
            }
        }
    }

    pub(super) async fn batch(&self, id: JobId) -> Result<Arc<Live>, Error> {
        self.base.batches.open(&self.base, id).await?.ok_or_else(|| unknown(id))
    }

    /// Blocks.
    fn copy_outputs(&self, live: &Live, to: &Path, overwrite: bool) -> Result<Saved, Error> {
        let mut copier = Copier::new(live.id, to, overwrite);
        let runs = live.lock().runs.clone();
        for (position, run) in runs.into_iter().filter(|(_, run)| run.has_outputs) {
            let Some(job) = run.execution else { continue };
            let entry = self.base.store.entry(job).ok().flatten();
            let index = entry.as_ref().and_then(|entry| self.delivered(entry)).map(|found| found.0);
            let Some((entry, index)) = entry.zip(index.filter(|index| index.exists())) else {
                let why = format!("item {position}'s list of outputs made room for newer ones");
                return Err(ErrorKind::NotFound.because(why));
            };
            let (from, _links) = self.outputs_folder(&entry)?;
            copier.copy((position, job), run.state == Some(State::Succeeded), &index, &from)?;
        }
        copier.finish()
    }
}

/// What is wrong with a call as a whole. Gives its bounds and its cap on rows.
fn check_call(call: &RunBatch) -> Result<(Bounds, usize), Error> {
    let (count, max_rows) = (call.items.len(), call.max_items.unwrap_or(USUAL_ROWS));
    let refusal: String = if call.max_cost_usd.is_some() {
        "credits are not money, so there is no max_cost_usd; state max_cost, in credits".into()
    } else if !(1..=MAX_CALL_ITEMS).contains(&count) {
        format!(
            "items holds {count}, and must hold 1 to {MAX_CALL_ITEMS}; make several calls, or \
             give each item more work"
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
    Ok(Bounds { concurrency, max_cost: max_cost.map(super::submit::max_cost).transpose()? })
}

fn has_ended(live: &Live, step: &str) -> Result<Totals, Error> {
    let standing = live.lock();
    standing.status().is_final().then(|| standing.totals()).ok_or_else(|| {
        ErrorKind::Conflict.because(format_args!("batch {} has not ended; {step}", live.id))
    })
}

fn unknown(id: JobId) -> Error {
    ErrorKind::NotFound.because(format_args!("there is no batch {id}; `pitchin jobs` lists them"))
}
