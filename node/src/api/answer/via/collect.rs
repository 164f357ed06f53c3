//! The origin fetches the results that are ready, and puts them where its own would go.
//!
//! The holder hears of each only once it is in place and on disk. After a crash on either side the
//! same steps are taken again, and each finds what it had done.

use std::fs;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use jiff::Timestamp;
use protocol::ids::JobId;
use protocol::text::printable;
use protocol::units::Bytes;
use protocol::via::Handing;

use super::ask::decode;
use super::cannot_record;
use super::sibling::Miss;
use crate::api::answer::Api;
use crate::api::answer::batch::Stored;
use crate::api::record::JobRecord;
use crate::api::via::State;
use crate::api::{Activity, Error, ErrorKind, Progress};
use crate::batches::{Asked, Recipe};
use crate::transfer::{self, Delivered, Delivery, Expect, Merge, Meter, Origin};
use crate::via::wire::{Due, Parcel, Visit};
use crate::via::{Handed, Handover, Placed};
use crate::{blocking, direct};

/// How many results are fetched at once.
const AT_ONCE: usize = 4;
const CLASHES_TOLD: usize = 20;
const GLANCE: Duration = Duration::from_millis(200);

/// What one visit to the holder leaves for the next.
#[derive(Default)]
pub(super) struct Round {
    /// What the holder has yet to hear of.
    collected: Vec<(JobId, Option<String>)>,
    /// The deliveries that found no room, and may have left a part.
    stalled: Vec<Delivery>,
    /// Gives each item's folder below `--out`.
    items: Option<Recipe>,
}

impl Api {
    /// Returns whether there was anything to collect.
    pub(super) async fn collect(
        &self,
        handover: &Arc<Handover>,
        handed: &Handed,
        round: &mut Round,
    ) -> Result<bool, Miss> {
        let (id, asked_at) = (handover.id, Instant::now());
        let due =
            match self.call(handed.holder, &Visit { id, collected: round.collected.clone() }).await
            {
                Err(Miss::Refused(gone)) if gone.code == ErrorKind::NotFound => {
                    let holder = printable(&handed.holder_name);
                    let why = format!("{holder} no longer has it; run the command again");
                    self.give_up(handover, ErrorKind::NotFound.because(why)).await?;
                    return Ok(true);
                }
                due => due?,
            };
        round.collected.clear();
        let Due { state, closed, jobs, parcels, mended } = due;
        let step = |job: &JobRecord| (job.job_id, job.status, job.totals);
        let is_known = |job| handed.jobs.iter().any(|known| step(known) == step(job));
        if (state, closed) != (handed.state, handed.closed) || !jobs.iter().all(is_known) {
            let own = Arc::clone(handover);
            blocking::run(move || clear_failures(&own, &mended)).await;
            self.settle(handover, move |handed| {
                (handed.state, handed.closed) = (state, closed);
                jobs.into_iter().for_each(|job| handed.note(job));
            })
            .await?;
        }
        if parcels.is_empty() {
            let drained = (state != State::Uncollected).then_some(asked_at);
            handover.news.send_modify(|news| (news.held_up, news.drained) = (None, drained));
            return Ok(false);
        }
        self.fetch_parcels(handover, parcels, round).await?;
        Ok(!round.collected.is_empty())
    }

    async fn fetch_parcels(
        &self,
        handover: &Arc<Handover>,
        parcels: Vec<Parcel>,
        round: &mut Round,
    ) -> Result<(), Error> {
        let (handed, mut planned) = (handover.record.read().clone(), Vec::new());
        for parcel in parcels {
            let delivery = plan(handover, &handed, parcel, &mut round.items).await?;
            planned.push((parcel, delivery, Meter::default()));
        }
        for stalled in std::mem::take(&mut round.stalled) {
            if planned.iter().all(|(_, delivery, _)| delivery.out != stalled.out) {
                blocking::run(move || transfer::abandon(&stalled)).await;
            }
        }
        let meters: Vec<_> = planned.iter().map(|(.., meter)| meter.clone()).collect();
        let total_bytes = planned.iter().map(|(parcel, ..)| parcel.size).sum::<Bytes>().0;
        let fetches: Vec<_> =
            planned.into_iter().map(|it| self.fetch_parcel(&handed, it)).collect();
        let mut fetched = pin!(futures::stream::iter(fetches).buffer_unordered(AT_ONCE));
        let mut held_up = None;
        loop {
            let done_bytes = meters.iter().map(Meter::done).sum::<Bytes>().0;
            let (activity, computer) = (Activity::Outputs, Some(handed.holder_name.clone()));
            let progress = Some(Progress { activity, computer, done_bytes, total_bytes });
            handover.news.send_modify(|news| news.progress = progress);
            let Ok(next) = tokio::time::timeout(GLANCE, fetched.next()).await else { continue };
            let Some((parcel, delivery, delivered)) = next else { break };
            let placed = match delivered {
                Ok(done) => self.place_parcel(handover, parcel, &delivery, done).await,
                Err(transfer::Error::Link(_)) => continue,
                Err(error) => Err(ErrorKind::Output.because(error)),
            };
            match placed {
                Ok(problem) => round.collected.push((parcel.job, problem)),
                Err(why) => {
                    let (id, holder) = (handover.id, printable(&handed.holder_name));
                    let step = format!("`pitchin save {id} DIR` sends them elsewhere");
                    held_up = Some(format!("{why}; the results wait on {holder}, and {step}"));
                    round.stalled.push(delivery);
                }
            }
        }
        handover.news.send_modify(|news| news.held_up = held_up);
        Ok(())
    }

    async fn fetch_parcel(
        &self,
        handed: &Handed,
        (parcel, delivery, meter): (Parcel, Delivery, Meter),
    ) -> (Parcel, Delivery, Result<Delivered, transfer::Error>) {
        let Parcel { job, entries, size, .. } = parcel;
        let fetching = async {
            let state = delivery.state.clone();
            blocking::run(move || fs::create_dir_all(state))
                .await
                .map_err(|cause| transfer::Error::Destination(cannot_record(cause).message))?;
            let stream = self.daemon().open(handed.holder, Handing::Outputs(job), size).await;
            let origin = Origin::Peer(stream.map_err(transfer::Error::Link)?);
            let expect = Expect { entries, size, reserve: Bytes::ZERO };
            transfer::deliver(origin, &delivery, expect, &meter).await
        };
        let delivered = fetching.await;
        (parcel, delivery, delivered)
    }

    /// Merges an item's outputs, and notes where they are. Gives the reason if that is not where
    /// they were asked for.
    async fn place_parcel(
        &self,
        handover: &Arc<Handover>,
        Parcel { job, position, succeeded, .. }: Parcel,
        delivery: &Delivery,
        Delivered { mut path, files, size, mut diverted }: Delivered,
    ) -> Result<Option<String>, Error> {
        let (store, own, overwrite) =
            (self.base.store.clone(), Arc::clone(handover), delivery.overwrite);
        let placing = blocking::run(move || {
            if let Some(position) = position {
                let out = direct::resolve(&path).with_file_name("");
                let merge = Merge { out: out.components().collect(), job, position, overwrite };
                let merged = if succeeded {
                    merge.succeeded(&mut Stored(&store, own.id))
                } else {
                    merge.failed()
                };
                let merged = merged.map_err(|cause| {
                    ErrorKind::Output
                        .because(format_args!("cannot move results from {path:?}: {cause}"))
                })?;
                (path, diverted) = (merged.path, merged.diverted);
            }
            let at = Timestamp::now();
            let placed = Placed { position, succeeded, path: path.clone().into(), files, size, at };
            own.note_placed(job, &placed).map_err(cannot_record)?;
            Ok::<_, Error>((path, diverted))
        });
        let (path, diverted) = placing.await?;
        let (whose, path) = match position {
            Some(_) => (handover.id, handover.record.read().out.folder(handover.id)),
            None => (job, path),
        };
        let path = path.to_string_lossy().into_owned();
        if handover.record.read().saved.get(&whose) != Some(&path) {
            self.settle(handover, move |handed| drop(handed.saved.insert(whose, path))).await?;
        }
        handover.news.send_modify(|news| {
            news.clashes.extend(position.zip(diverted.clone()));
            news.clashes.truncate(CLASHES_TOLD);
        });
        Ok(diverted)
    }
}

/// Takes away what these tries left under `failed`, since a later one has succeeded. Blocks.
fn clear_failures(handover: &Handover, tries: &[JobId]) {
    for &job in tries {
        if let Some(placed) = handover.placing_of(job).filter(|placed| !placed.succeeded)
            && transfer::withdraw(&handover.result(job), placed.path.as_ref()).is_ok()
        {
            fs::remove_dir_all(handover.result(job)).ok();
        }
    }
}

/// Where a job delivers to: as a job of this computer would, or as an item, to its stage.
async fn plan(
    handover: &Handover,
    handed: &Handed,
    Parcel { job, position, overwrite, .. }: Parcel,
    items: &mut Option<Recipe>,
) -> Result<Delivery, Error> {
    let out = match position {
        None => handed.out.folder(job),
        Some(position) => {
            let below = below(handover, position, items).await?;
            handed.out.folder(handover.id).join(below).join(Merge::stage(job))
        }
    };
    let (overwrite, state) = (overwrite || handed.overwrite, handover.result(job));
    Ok(Delivery { job, out, confined: false, overwrite, state })
}

/// An item's folder inside `--out`, by this computer's own record of its values.
async fn below(
    handover: &Handover,
    position: usize,
    items: &mut Option<Recipe>,
) -> Result<PathBuf, Error> {
    let path = handover.items();
    if items.is_none() && path.exists() {
        let json = blocking::run(move || fs::read(path)).await.map_err(cannot_record)?;
        *items = Some(Recipe::new(Asked::Person(decode(&json)?))?);
    }
    match items {
        None => Ok(PathBuf::new()),
        Some(items) if position < items.count() => {
            items.out(handover.id, position).map(Option::unwrap_or_default)
        }
        Some(_) => Err(ErrorKind::Output.because("the holder has a result for no item")),
    }
}
