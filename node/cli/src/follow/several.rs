//! Waits for several jobs and batches, or cancels them.

use api::batches::{BatchRecord, Whose};
use api::jobs::{ListUnfinished, Show, Unfinished};
use api::record::JobRecord;
use api::{ErrorKind, batches, jobs};
use futures::StreamExt;
use protocol::job::Wants;
use serde::Serialize;
use serde_json::json;

use super::{batch, job};
use crate::output::describe;
use crate::{Context, Exit, Outcome};

/// How many cancels wait for their grace periods at once. Each holds a connection to the node.
const CANCELS_AT_ONCE: usize = 128;

/// The record that `--json` prints for one id.
#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Record {
    Job(Box<JobRecord>),
    Batch(Box<BatchRecord>),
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
        }
    }

    fn ending(&self) -> String {
        match self {
            Self::Job(record) => describe::ending(record),
            Self::Batch(record) => batch::ending(record),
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
    let (mut exit, mut records) = (Exit::SUCCESS, Vec::new());
    for (id, is_batch) in targets {
        let lost = |error| job::disconnected(error, id);
        let record = match is_batch {
            true => {
                Record::of_batch(cx, batch::watch(cx, id, Whose::None).await.map_err(lost)?).await?
            }
            false => Record::of_job(cx, job::watch(cx, id, false).await.map_err(lost)?).await?,
        };
        if exit == Exit::SUCCESS {
            exit = record.exit();
        }
        if cx.json {
            records.push(record);
            continue;
        }
        // One exit code cannot say which of them failed.
        match record.exit() {
            Exit::SUCCESS => cx.note(record.ending()),
            _ => cx.warn(record.ending()),
        }
        if let Record::Job(record) = &record {
            job::remark(cx, record, Wants::default());
        }
    }
    cx.report(&json!({ "jobs": records }), String::new)?;
    for record in &records {
        match record {
            Record::Job(record) => job::acknowledge_record(cx, record).await,
            Record::Batch(record) => batch::acknowledge_record(cx, record).await,
        }
    }
    Ok(exit)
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
        let mut cancels = futures::stream::iter(cancels).buffer_unordered(CANCELS_AT_ONCE);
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
