//! What an assistant is told of a batch, page by page.

use std::collections::BTreeSet;
use std::path::Path;

use api::assistant::{Look, Report};
use api::batches::{BatchRecord, ItemOutput, ItemRecord, MAX_CALL_ITEMS, Show};
use api::record::{JobRecord, Output};
use api::{Error, ErrorKind, Updates};
use os::blocking;
use protocol::batch::State;
use protocol::ids::JobId;
use tokio::time::{Instant, timeout_at};

use super::AssistantService;
use super::look::withheld;
use crate::batches::rows::Cap;
use crate::batches::{OpenBatch, rows};
use crate::history::describe::cannot_read;

const ROWS_PAGE_BYTES: usize = 32 << 10;
/// The most items on a page of only those that failed.
const MAX_FAILED: usize = 30;
/// Of a failed item. `get_job` with its `execution_id` gives the rest of both.
const STDERR_BYTES: usize = 500;
const MAX_OUTPUTS: usize = 3;

impl AssistantService {
    /// Waits for the batch to end, but not past `end`. The items at the positions `replayed` had
    /// run before this call.
    pub(super) async fn look_at_batch(
        &self,
        batch: JobId,
        look: &Look,
        mut replayed: BTreeSet<usize>,
        end: Instant,
        updates: &Updates,
    ) -> Result<Report, Error> {
        let open_batch = self.batches.batch(batch).await?;
        timeout_at(end, self.batches.report_progress(&open_batch, updates)).await.ok();
        let show = |offset, limit, only_problems| Show { batch, offset, limit, only_problems };
        if !open_batch.spec.is_assistants() {
            let record = self.batches.show_batch(show(0, 0, false), updates).await?;
            let record =
                BatchRecord { results_page: None, csv_url: None, next_offset: None, ..record };
            let (record, withheld) = (Box::new(record), Some(withheld(batch, "its items")));
            return Ok(Report::Batch { record, withheld, only_failed: false, replayed: 0 });
        }
        let (count, offset) = (open_batch.spec.count(), look.offset.unwrap_or(0));
        let position = look.position.or(look.offset.filter(|_| count == 1).map(|_| 0));
        let only_failed =
            position.is_none() && look.only_failed.unwrap_or(open_batch.spec.is_each());
        let mut record = match position {
            Some(position) => self.page_of_rows(&open_batch, position, offset, updates).await?,
            None => {
                let limit = if only_failed { MAX_FAILED } else { MAX_CALL_ITEMS };
                self.batches.show_batch(show(offset, limit, only_failed), updates).await?
            }
        };
        replayed.extend(reused_from_other_batches(&open_batch));
        for item in &mut record.items {
            item.reused |= replayed.contains(&item.position);
            if let Some(job) = self.failed_job(item).await {
                explain(item, job);
            }
        }
        let (record, replayed) = (Box::new(record), replayed.len());
        Ok(Report::Batch { record, withheld: None, only_failed, replayed })
    }

    /// The record with one item, and that item's rows from `offset`.
    async fn page_of_rows(
        &self,
        open_batch: &OpenBatch,
        position: usize,
        offset: usize,
        updates: &Updates,
    ) -> Result<BatchRecord, Error> {
        let (batch, count) = (open_batch.id, open_batch.spec.count());
        let show = Show { batch, offset: position, limit: 1, only_problems: false };
        let mut record = self.batches.show_batch(show, updates).await?;
        let Some(item) = record.items.first_mut() else {
            let why = format!("batch {batch} has {count} items, from position 0");
            return Err(ErrorKind::NotFound.because(why));
        };
        let run =
            open_batch.lock().machine.run(position).filter(|_| item.state.is_final()).cloned();
        let (service, cap) = (self.clone(), Cap { rows: usize::MAX, bytes: rows::MAX_BYTES });
        let all =
            blocking::run(move || service.batches.rows(batch, &run.unwrap_or_default(), cap)).await;
        let (all, mut bytes) = (all.map_err(cannot_read)?, 0);
        let fits = |row: &&serde_json::Value| {
            let is_first = bytes == 0;
            bytes += row.to_string().len();
            is_first || bytes <= ROWS_PAGE_BYTES
        };
        item.rows = all.rows.iter().skip(offset).take_while(fits).cloned().collect();
        let next = Some(offset + item.rows.len()).filter(|next| *next < all.rows.len());
        (item.rows_truncated, record.next_offset) = (next.is_some() || all.truncated, next);
        Ok(record)
    }

    /// A web task has no job, and the history may have forgotten one.
    async fn failed_job(&self, item: &ItemRecord) -> Option<JobRecord> {
        let id = item.execution_id.filter(|_| item.state == State::Failed)?;
        let snapshot = self.history.snapshot(id).await.ok()?;
        // Under a shared idempotency key, the run may be one that the person started.
        if !snapshot.entry.local.assistant {
            return None;
        }
        self.history.describe(snapshot).await.ok()
    }
}

fn reused_from_other_batches(batch: &OpenBatch) -> Vec<usize> {
    let machine = &batch.lock().machine;
    let reused = machine.runs().iter().filter(|(_, run)| run.reuses.is_some());
    reused.map(|(position, _)| *position).collect()
}

/// Adds to a failed item what its job wrote last, and the files that it left.
fn explain(item: &mut ItemRecord, JobRecord { stderr, outputs, output_path, .. }: JobRecord) {
    let stderr = stderr.trim_end();
    item.stderr = match stderr.ceil_char_boundary(stderr.len().saturating_sub(STDERR_BYTES)) {
        _ if stderr.is_empty() => None,
        0 => Some(stderr.into()),
        start => Some(format!("…{}", &stderr[start..])),
    };
    let folder = Path::new(output_path.as_deref().unwrap_or_default());
    let output = |Output { path, size, file_id, .. }: Output| ItemOutput {
        path: folder.join(path).to_string_lossy().into(),
        size,
        file_id,
    };
    item.outputs = outputs.into_iter().take(MAX_OUTPUTS).map(output).collect();
}
