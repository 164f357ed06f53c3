//! The origin fetches the results that are ready, and delivers them like its own.
//!
//! It acknowledges each result only once that is in place and on disk. Every step is idempotent, so
//! after a crash on either side they are simply repeated.

use std::fs;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use api::{Activity, Error, ErrorKind, Progress};
use content::transfer;
use content::transfer::{ByteCounter, Delivered, Delivery, Expect, Merge, Origin};
use futures::StreamExt;
use jiff::Timestamp;
use os::{blocking, direct};
use protocol::handover::{Ack, Handing};
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::JobId;
use protocol::text::printable;
use protocol::units::Bytes;

use super::call::decode;
use super::{HandoverService, PROGRESS_EVERY, cannot_record};
use crate::batches::StoredClaims;
use crate::batches::spec::{BatchCall, BatchSpec};
use crate::custody::wire::ReadyResult;
use crate::custody::{Handover, HandoverRecord, Placed};

/// How many results are fetched at once.
const AT_ONCE: usize = 4;
const CLASHES_SHOWN: usize = 20;

/// The state that is carried from one collection to the next.
#[derive(Default)]
pub(super) struct Collector {
    /// The deliveries that ran out of room, and may have left partial files.
    stalled: Vec<Delivery>,
    /// Gives each item's folder below `--out`.
    items: Option<BatchSpec>,
}

impl Collector {
    /// Fetches and places `results`, and returns those that are now on disk.
    pub async fn collect(
        &mut self,
        service: &HandoverService,
        handover: &Arc<Handover>,
        results: Vec<ReadyResult>,
    ) -> Result<Vec<Ack>, Error> {
        let (record, mut planned) = (handover.record.read().clone(), Vec::new());
        for result in results {
            let delivery = plan(handover, &record, result, &mut self.items).await?;
            planned.push((result, delivery, ByteCounter::default()));
        }
        for stalled in std::mem::take(&mut self.stalled) {
            if planned.iter().all(|(_, delivery, _)| delivery.out != stalled.out) {
                blocking::run(move || transfer::abandon(&stalled)).await;
            }
        }
        let counters: Vec<_> = planned.iter().map(|(.., counter)| counter.clone()).collect();
        let total_bytes = planned.iter().map(|(result, ..)| result.size).sum::<Bytes>().0;
        let fetches: Vec<_> =
            planned.into_iter().map(|it| service.fetch_result(&record, it)).collect();
        let mut fetched = pin!(futures::stream::iter(fetches).buffer_unordered(AT_ONCE));
        let (mut acks, mut blocked) = (Vec::new(), None);
        loop {
            let done_bytes = counters.iter().map(ByteCounter::done).sum::<Bytes>().0;
            let (activity, computer) = (Activity::Outputs, Some(record.holder_name.clone()));
            let progress = Some(Progress { activity, computer, done_bytes, total_bytes });
            handover.status.send_modify(|status| status.progress = progress);
            let Ok(next) = tokio::time::timeout(PROGRESS_EVERY, fetched.next()).await else {
                continue;
            };
            let Some((result, delivery, delivered)) = next else { break };
            let placed = match delivered {
                Ok(done) => service.place_result(handover, result, &delivery, done).await,
                Err(transfer::Error::Link(_)) => continue,
                Err(error) => Err(ErrorKind::Output.because(error)),
            };
            match placed {
                Ok(problem) => acks.push((result.job, problem)),
                Err(why) => {
                    let (id, holder) = (handover.id, printable(&record.holder_name));
                    let text = format!("{why}. The results wait on {holder}");
                    blocked = Some(Notice::new(
                        text,
                        hint![Action::Save.on(id), " sends them elsewhere"],
                    ));
                    self.stalled.push(delivery);
                }
            }
        }
        handover.status.send_modify(|status| status.blocked = blocked);
        Ok(acks)
    }
}

impl HandoverService {
    async fn fetch_result(
        &self,
        record: &HandoverRecord,
        (result, delivery, counter): (ReadyResult, Delivery, ByteCounter),
    ) -> (ReadyResult, Delivery, Result<Delivered, transfer::Error>) {
        let ReadyResult { job, entries, size, .. } = result;
        let fetching = async {
            let state = delivery.state.clone();
            blocking::run(move || fs::create_dir_all(state))
                .await
                .map_err(|cause| transfer::Error::Destination(cannot_record(cause).message))?;
            let stream = self.daemon.get().open(record.holder, Handing::Outputs(job), size).await;
            let origin = Origin::Peer(stream.map_err(transfer::Error::Link)?);
            let expect = Expect { entries, size, reserve: Bytes::ZERO };
            transfer::deliver(origin, &delivery, expect, &counter).await
        };
        let delivered = fetching.await;
        (result, delivery, delivered)
    }

    /// Merges an item's outputs, and records where they are. Returns the reason if they had to go
    /// elsewhere than requested.
    async fn place_result(
        &self,
        handover: &Arc<Handover>,
        ReadyResult { job, position, succeeded, .. }: ReadyResult,
        delivery: &Delivery,
        Delivered { mut path, files, size, mut diverted }: Delivered,
    ) -> Result<Option<String>, Error> {
        let (store, own, overwrite) =
            (self.store.clone(), Arc::clone(handover), delivery.overwrite);
        let placing = blocking::run(move || {
            if let Some(position) = position {
                let out = direct::resolve(&path).with_file_name("");
                let (out, stage) = (out.components().collect(), Merge::stage(job));
                let merge = Merge { out, job, stage, position, overwrite };
                let merged = if succeeded {
                    merge.succeeded(&mut StoredClaims(&store, own.id))
                } else {
                    merge.failed(&mut StoredClaims(&store, own.id))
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
            let saving = handover.record.change(move |it| drop(it.saved.insert(whose, path)));
            saving.await.map_err(cannot_record)?;
        }
        handover.status.send_modify(|status| {
            status.clashes.extend(position.zip(diverted.clone()));
            status.clashes.truncate(CLASHES_SHOWN);
        });
        Ok(diverted)
    }
}

/// Removes what these tries left under `failed`, because a later one has succeeded. Blocks.
pub(super) fn remove_superseded(handover: &Handover, tries: &[JobId]) {
    for &job in tries {
        if let Some(placed) = handover.placing_of(job).filter(|placed| !placed.succeeded)
            && transfer::withdraw(&handover.result(job), placed.path.as_ref()).is_ok()
        {
            fs::remove_dir_all(handover.result(job)).ok();
        }
    }
}

/// Where a result is delivered: to the job's output folder or, for an item, to its staging folder.
async fn plan(
    handover: &Handover,
    record: &HandoverRecord,
    ReadyResult { job, position, overwrite, .. }: ReadyResult,
    items: &mut Option<BatchSpec>,
) -> Result<Delivery, Error> {
    let out = match position {
        None => record.out.folder(job),
        Some(position) => {
            let below = below(handover, position, items).await?;
            record.out.folder(handover.id).join(below).join(Merge::stage(job))
        }
    };
    let (overwrite, state) = (overwrite || record.overwrite, handover.result(job));
    Ok(Delivery { job, out, confined: false, overwrite, state })
}

/// An item's folder inside `--out`, computed from this computer's own copy of its values.
async fn below(
    handover: &Handover,
    position: usize,
    items: &mut Option<BatchSpec>,
) -> Result<PathBuf, Error> {
    let path = handover.items();
    if items.is_none() && path.exists() {
        let json = blocking::run(move || fs::read(path)).await.map_err(cannot_record)?;
        *items = Some(BatchSpec::new(BatchCall::Person(decode(&json)?))?);
    }
    match items {
        None => Ok(PathBuf::new()),
        Some(items) if position < items.count() => {
            items.out(handover.id, position).map(Option::unwrap_or_default)
        }
        Some(_) => Err(ErrorKind::Output.because("the holder has a result for no item")),
    }
}
