//! Starts, follows and shows a batch.

use std::time::Duration;

use api::batches::{Acknowledge, BatchRecord, Find, Follow, Show, Start, Whose};
use api::socket::CallError;
use api::{Call, batches};
use protocol::hint::Notice;
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::text::{counted, printable};
use serde_json::json;

use super::interrupt::{self, Target};
use super::transcript::Transcript;
use super::{handover, job};
use crate::output::table::Table;
use crate::output::{describe, given};
use crate::{Context, Exit, Outcome};

/// How many of the items that did not succeed `job` lists.
const PROBLEMS_SHOWN: usize = 20;
const LABEL_WIDTH: usize = 40;
/// A batch counts as long from its start if it has this many items, and else once it has run so long.
const MANY_ITEMS: u64 = 100;
const LONG: Duration = Duration::from_mins(1);

/// The id of the batch that `name` refers to, or `None` if it refers to a job.
pub async fn named(cx: &Context, name: &str) -> Result<Option<JobId>, api::Error> {
    cx.call(Find { job: name.into() }).await
}

/// Starts or resumes a batch with `request`, and follows it to its end unless `detach` is set.
pub async fn start<C: Call<Reply = BatchRecord>>(
    cx: &Context,
    request: C,
    logs: Whose,
    detach: bool,
) -> Outcome {
    let client = cx.connect().await?;
    let cancel_on_interrupt = (!detach).then(|| interrupt::arm(cx)).transpose()?;
    let mut record = cx.call_with(client, request, |update| cx.show(update)).await?;
    let batch = record.batch_id;
    let hands_over = record.via.is_some() && C::NAME == Start::NAME;
    if let Some(cancel_on_interrupt) = cancel_on_interrupt {
        let _ = cancel_on_interrupt.send(Target::Batch(batch));
    } else if hands_over {
        let _ = interrupt::arm(cx)?.send(Target::Batch(batch));
    }
    if hands_over {
        let is_withdrawn = handover::await_transfer(cx, batch).await?;
        record = cx.call(Show { batch, offset: 0, limit: 0, only_problems: false }).await?;
        if is_withdrawn {
            return report(cx, record, |_| String::new()).await.map(|_| Exit::CANCELLED);
        }
    }
    let is_local = record.via.is_none();
    let has_many = record.totals.items - record.totals.ended() >= MANY_ITEMS;
    if is_local && has_many {
        handover::suggest(cx).await.inspect(|hint| cx.warn(hint));
    }
    if detach {
        report(cx, record, |_| batch.to_string()).await?;
        cx.note(format!("Watch it with `pitchin logs -f {batch}`."));
        return Ok(Exit::SUCCESS);
    }
    let hint = async {
        tokio::time::sleep(LONG).await;
        handover::suggest(cx).await.inspect(|hint| cx.note(hint));
        std::future::pending().await
    };
    let watched = tokio::select! {
        watched = watch(cx, batch, if cx.json { Whose::None } else { logs }) => watched,
        never = hint, if is_local && !has_many => never,
    };
    match watched {
        Ok(record) => {
            if !cx.json {
                job::acknowledge(cx, Acknowledge { batch, logs, only_rows: false }).await;
            }
            conclude(cx, record).await
        }
        // A local program would have been killed by SIGPIPE here, so cancel the work.
        Err(error) if job::is_closed_pipe(&error) => {
            cx.call(batches::Cancel { batch }).await.map(|_| Exit::CLOSED_PIPE)
        }
        Err(error) => Err(job::disconnected(error, batch)),
    }
}

pub async fn show(cx: &Context, batch: JobId) -> Outcome {
    let (limit, only_problems) = if cx.json { (usize::MAX, false) } else { (PROBLEMS_SHOWN, true) };
    report(cx, cx.call(Show { batch, offset: 0, limit, only_problems }).await?, record).await
}

pub async fn logs(cx: &Context, batch: JobId, to_the_end: bool) -> Outcome {
    let mut transcript = Transcript::new(cx)?;
    let take = |update| transcript.take(update);
    let request = Follow { batch, logs: Whose::All, to_the_end };
    let record = match cx.call_with(cx.connect().await?, request, take).await {
        Err(error) if job::is_closed_pipe(&error) => return Ok(Exit::SUCCESS),
        ended => ended.map_err(|error| job::disconnected(error, batch))?,
    };
    let printed = transcript.print(&json!({ "batch_id": batch, "status": record.status }))?;
    if !record.status.is_final() {
        return Ok(Exit::SUCCESS);
    }
    if printed == Exit::SUCCESS {
        job::acknowledge(cx, Acknowledge { batch, logs: Whose::All, only_rows: false }).await;
    }
    match exit_code(&record) {
        Exit::SUCCESS if !to_the_end => Ok(Exit::SUCCESS),
        exit if cx.json => Ok(exit),
        _ => conclude(cx, record).await,
    }
}

pub async fn wait(cx: &Context, batch: JobId) -> Outcome {
    let record = watch(cx, batch, Whose::None).await;
    conclude(cx, record.map_err(|error| job::disconnected(error, batch))?).await
}

pub async fn cancel(cx: &Context, batch: JobId) -> Outcome {
    report(cx, cx.call(batches::Cancel { batch }).await?, ending).await
}

pub async fn watch(cx: &Context, batch: JobId, logs: Whose) -> Result<BatchRecord, CallError> {
    let follow = Follow { batch, logs, to_the_end: true };
    cx.call_with(cx.connect().await?, follow, |update| cx.show(update)).await
}

pub fn exit_code(record: &BatchRecord) -> Exit {
    match record.status {
        Status::Succeeded => Exit::SUCCESS,
        Status::Cancelled => Exit::CANCELLED,
        _ => Exit::SOME_FAILED,
    }
}

async fn conclude(cx: &Context, record: BatchRecord) -> Outcome {
    let exit = exit_code(&record);
    match exit {
        _ if cx.json => drop(report(cx, record, ending).await?),
        // What was spent is said to scripts too.
        Exit::SUCCESS if !has_used_members(&record) => cx.note(ending(&record)),
        _ => cx.warn(ending(&record)),
    }
    Ok(exit)
}

/// Under `--json`, the record with every page of its items.
async fn report(
    cx: &Context,
    mut record: BatchRecord,
    text: impl FnOnce(&BatchRecord) -> String,
) -> Outcome {
    if !cx.json {
        return cx.report(&record, || text(&record));
    }
    record = with_all_items(cx, record).await?;
    let exit = cx.report(&record, String::new)?;
    acknowledge_record(cx, &record).await;
    Ok(exit)
}

/// `record` with every page of its items.
pub async fn with_all_items(
    cx: &Context,
    mut record: BatchRecord,
) -> Result<BatchRecord, api::Error> {
    while let Some(offset) = record.next_offset {
        let (batch, limit) = (record.batch_id, usize::MAX);
        let page = cx.call(Show { batch, offset, limit, only_problems: false }).await?;
        record.items.extend(page.items);
        record.next_offset = page.next_offset;
    }
    Ok(record)
}

/// Acknowledges the rows of a batch that has ended, if the `record` that was printed holds them all.
pub async fn acknowledge_record(cx: &Context, record: &BatchRecord) {
    let has_all_rows = record.items.len() as u64 == record.totals.items
        && record.items.iter().all(|item| !item.rows_truncated);
    if record.status.is_final() && has_all_rows {
        let batch = record.batch_id;
        job::acknowledge(cx, Acknowledge { batch, logs: Whose::All, only_rows: true }).await;
    }
}

pub fn ending(batch: &BatchRecord) -> String {
    let BatchRecord { batch_id: id, totals, .. } = batch;
    let mut text = format!("Batch {id}: {}.", totals.summary());
    if has_used_members(batch) {
        let cost = protocol::credits::show(totals.charged);
        text += &format!(" It cost {cost} credits on members' computers.");
    }
    if let Some(path) = &batch.output_path {
        text += &format!("\nResults are in {}", describe::place(path));
    }
    text.extend(describe::whereabouts(batch.via.as_ref()).map(|line| format!("\n{line}")));
    text.extend(
        batch
            .via
            .iter()
            .flat_map(|via| &via.problem)
            .map(|why| format!("\n{}", describe::notice(why))),
    );
    if totals.failed + totals.cancelled + totals.not_started > 0 {
        text += &format!(
            "\n`pitchin job {id}` says why; `pitchin retry {id}` reruns the items that did not succeed."
        );
    }
    text
}

fn has_used_members(batch: &BatchRecord) -> bool {
    batch.totals.charged > 0.0 || batch.computers.iter().any(|it| !it.computer.relation.is_own())
}

fn record(batch: &BatchRecord) -> String {
    let mut table = Table::plain();
    let waiting =
        batch.waiting.iter().map(|why| format!("{}: {}", why.name, describe::notice(&why.message)));
    let computers = batch
        .computers
        .iter()
        .map(|it| format!("{} ({})", describe::computer(&it.computer), counted(it.items, "item")));
    let charged = batch.totals.charged;
    let given = batch.given.as_deref().into_iter().flat_map(given::rows);
    let work = [
        ("Batch", Some(batch.batch_id.to_string())),
        ("Status", Some(batch.status.to_string())),
        ("Items", Some(batch.totals.summary())),
        ("Waiting", Some(describe::joined(waiting, "\n"))),
        ("Runs", Some(describe::command(&batch.work))),
    ];
    let course = [
        ("Computers", Some(describe::joined(computers, "\n"))),
        (
            "Placement",
            batch
                .placement_note
                .as_ref()
                .map(describe::notice)
                .filter(|_| !batch.status.is_final()),
        ),
        ("Tag", batch.tag.clone()),
        ("Via", batch.via.as_ref().map(describe::handover)),
        ("Created", Some(describe::ago(batch.created_at))),
        ("Charged", (charged > 0.0).then(|| format!("{charged} credits"))),
        ("Results", batch.output_path.as_deref().map(describe::place)),
        ("Page", batch.results_page.clone()),
    ];
    let given = given.map(|(name, value)| (name, Some(value)));
    for (name, value) in work.into_iter().chain(given).chain(course) {
        for (index, line) in value.iter().flat_map(|value| value.lines()).enumerate() {
            table.row([if index == 0 { name } else { "" }, line]);
        }
    }
    if batch.items.is_empty() {
        return table.to_string();
    }
    let mut problems = Table::new(["POSITION", "STATE", "JOB", "COMPUTER", "ITEM", "WHY"]);
    for item in &batch.items {
        let why = item.error.as_ref().map(|error| {
            let headline = error.message.lines().next().unwrap_or_default();
            describe::notice(&Notice::new(headline, error.hint.clone()))
        });
        problems.row([
            item.position.to_string(),
            item.state.as_str().into(),
            item.execution_id.map(|id| id.to_string()).unwrap_or_default(),
            item.ran_on.as_ref().map(|it| it.name.clone()).unwrap_or_default(),
            short_label(&printable(&item.label)),
            why.unwrap_or_default(),
        ]);
    }
    let more = if batch.next_offset.is_some() { "and more, which --json lists" } else { "" };
    format!("{table}\n{problems}{more}")
}

/// Cuts the middle out of a long label, since paths often differ only at their ends.
fn short_label(label: &str) -> String {
    let characters: Vec<_> = label.chars().collect();
    if characters.len() <= LABEL_WIDTH {
        return label.into();
    }
    let (start, end) = (LABEL_WIDTH / 2 - 1, characters.len() - LABEL_WIDTH / 2);
    characters[..start].iter().chain(&['…']).chain(&characters[end..]).collect()
}
