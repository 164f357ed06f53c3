//! Waits for several jobs and batches, or cancels them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use api::batches::{BatchRecord, Whose};
use api::jobs::{ListUnfinished, Show, Unfinished};
use api::record::JobRecord;
use api::{ErrorKind, Progress, Update, batches, jobs};
use futures::StreamExt;
use protocol::ids::JobId;
use protocol::job::Wants;
use serde::Serialize;
use serde_json::json;

use super::{batch, job};
use crate::output::describe;
use crate::{Context, Exit, Outcome};

/// How many jobs are watched or cancelled at once. Each holds a connection to the node.
const CALLS_AT_ONCE: usize = 128;

/// The record that `--json` prints for one id.
#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Record {
    Job(Box<JobRecord>),
    Batch(Box<BatchRecord>),
    /// It left the history before its record was read.
    Gone {
        job_id: JobId,
        error: Box<api::Error>,
    },
}

impl Record {
    /// Under `--json`, it gets every page of its outputs.
    async fn of_job(cx: &Context, mut record: JobRecord) -> Result<Self, api::Error> {
        if cx.json {
            record = job::with_all_outputs(cx, record).await?;
        }
        Ok(Self::Job(Box::new(record)))
    }

    /// Under `--json`, it gets every page of its items.
    async fn of_batch(cx: &Context, mut record: BatchRecord) -> Result<Self, api::Error> {
        if cx.json {
            record = batch::with_all_items(cx, record).await?;
        }
        Ok(Self::Batch(Box::new(record)))
    }

    fn exit(&self) -> Exit {
        match self {
            Self::Job(record) => Exit::of(record),
            Self::Batch(record) => batch::exit_code(record),
            Self::Gone { .. } => Exit::FAILURE,
        }
    }

    fn ending(&self) -> String {
        match self {
            Self::Job(record) => describe::ending(record),
            Self::Batch(record) => batch::ending(record),
            Self::Gone { job_id, .. } => {
                format!("Job {job_id} has ended, but the history no longer says how.")
            }
        }
    }

    /// Says on stderr how it ended. One exit code cannot say which of several failed.
    fn tell(&self, cx: &Context) {
        match self.exit() {
            Exit::SUCCESS => cx.note(self.ending()),
            _ => cx.warn(self.ending()),
        }
        if let Self::Job(record) = self {
            job::remark(cx, record, Wants::default());
        }
    }
}

/// Waits until all of `names` have ended. The exit code is that of the first that did not succeed.
pub async fn wait(cx: &Context, names: Vec<String>) -> Outcome {
    // A mistyped id is refused at once, and `last` means what it does now.
    let mut targets = Vec::new();
    for name in names {
        targets.push(match batch::named(cx, &name).await? {
            Some(id) => (id, true),
            None => (cx.call(Show { job: name }).await?.job_id, false),
        });
    }
    // Each record is taken as its job ends, since the history may forget it before the others end.
    let progress = &RefCell::new(BTreeMap::new());
    let watches = targets.into_iter().enumerate().map(|(index, (id, is_batch))| async move {
        let show = |update: Update| match update {
            Update::Progress(now) => {
                progress.borrow_mut().insert(index, now);
                show_first(cx, &progress.borrow());
                Ok(())
            }
            update => cx.show(update),
        };
        (index, id, watch(cx, id, is_batch, show).await)
    });
    let mut watches = futures::stream::iter(watches).buffer_unordered(CALLS_AT_ONCE);
    let (mut exits, mut records) = (BTreeMap::new(), BTreeMap::new());
    while let Some((index, job_id, watched)) = watches.next().await {
        let record = match watched {
            Err(error) if error.code == ErrorKind::NotFound => {
                Record::Gone { job_id, error: Box::new(error) }
            }
            watched => watched?,
        };
        exits.insert(index, record.exit());
        if cx.json {
            records.insert(index, record);
        } else {
            record.tell(cx);
        }
        progress.borrow_mut().remove(&index);
        show_first(cx, &progress.borrow());
    }
    let records = Vec::from_iter(records.into_values());
    cx.report(&json!({ "jobs": records }), String::new)?;
    for record in &records {
        match record {
            Record::Job(record) => job::acknowledge_record(cx, record).await,
            Record::Batch(record) => batch::acknowledge_record(cx, record).await,
            Record::Gone { .. } => {}
        }
    }
    Ok(exits.into_values().find(|exit| *exit != Exit::SUCCESS).unwrap_or(Exit::SUCCESS))
}

/// Shows the progress of the first in the list that has not ended.
fn show_first(cx: &Context, progress: &BTreeMap<usize, Progress>) {
    cx.console.progress(progress.values().next().cloned());
}

async fn watch(
    cx: &Context,
    id: JobId,
    is_batch: bool,
    show: impl FnMut(Update) -> io::Result<()>,
) -> Result<Record, api::Error> {
    let (client, lost) = (cx.connect().await?, |error| job::disconnected(error, id));
    if is_batch {
        let follow = batches::Follow { batch: id, logs: Whose::None, to_the_end: true };
        Record::of_batch(cx, cx.call_with(client, follow, show).await.map_err(lost)?).await
    } else {
        let follow = jobs::Follow { job: id.to_string(), logs: false, to_the_end: true };
        Record::of_job(cx, cx.call_with(client, follow, show).await.map_err(lost)?).await
    }
}

/// Cancels the unfinished jobs and batches that were started here, or those of them with `tag`. One
/// that cannot be cancelled does not keep the others running.
pub async fn cancel_all(cx: &Context, tag: Option<String>) -> Outcome {
    let unfinished = cx.call(ListUnfinished { tag }).await?;
    let nothing = if unfinished.is_empty() { "There is nothing to cancel." } else { "" };
    // Queued jobs go first and then batches, or they would start on the cores that the others free.
    let (queued, mut started): (Vec<_>, Vec<_>) =
        unfinished.into_iter().partition(|it| it.is_queued);
    started.sort_by_key(|it| !it.is_batch);
    let (mut records, mut errors) = (Vec::new(), Vec::new());
    for group in [queued, started] {
        let cancels = group.into_iter().map(|it| async move { (it.id, cancel(cx, it).await) });
        let mut cancels = futures::stream::iter(cancels).buffer_unordered(CALLS_AT_ONCE);
        while let Some((id, outcome)) = cancels.next().await {
            match outcome {
                Ok(record) => {
                    cx.say(record.ending())?;
                    records.extend(cx.json.then_some(record));
                }
                // It has ended and been removed meanwhile.
                Err(error) if error.code == ErrorKind::NotFound => {}
                Err(error) => {
                    if !cx.json {
                        cx.explain(&format!("cannot cancel {id}: {error}"), error.hint.as_ref());
                    }
                    errors.push(json!({ "job_id": id, "error": error }));
                }
            }
        }
    }
    cx.report(&json!({ "jobs": records, "errors": errors }), || nothing)?;
    Ok(if errors.is_empty() { Exit::SUCCESS } else { Exit::FAILURE })
}

async fn cancel(
    cx: &Context,
    Unfinished { id, is_batch, .. }: Unfinished,
) -> Result<Record, api::Error> {
    match is_batch {
        true => Record::of_batch(cx, cx.call(batches::Cancel { batch: id }).await?).await,
        false => Record::of_job(cx, cx.call(jobs::Cancel { job: id.to_string() }).await?).await,
    }
}
