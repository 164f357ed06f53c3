//! What an assistant is told of a job or a batch, page by page.

use std::io;

use api::assistant::{LogPage, Look, Report};
use api::batches::{BatchRecord, MAX_CALL_ITEMS, Show};
use api::jobs::{Access, Input, ListOutputs};
use api::{Error, ErrorKind, Updates};
use os::blocking;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::JobId;
use protocol::units::Bytes;
use store::Entry;
use tokio::time::{Instant, timeout_at};

use super::AssistantService;
use crate::batches::rows;
use crate::batches::rows::Cap;
use crate::daemon::logs::{Channel, Logs};
use crate::history::describe::{cannot_read, outline};

const LOG_PAGE_BYTES: usize = 16 << 10;
const ROWS_PAGE_BYTES: usize = 32 << 10;

impl AssistantService {
    /// The job's record, with the pages that `look` asks for.
    pub(super) async fn report_job(&self, id: JobId, look: Option<Look>) -> Result<Report, Error> {
        let snapshot = self.history.snapshot(id).await?;
        let (logs, ended) =
            (self.history.logs_of(&snapshot.entry.job), snapshot.entry.job.status().is_final());
        if !self.is_within_reach(&snapshot.entry).await {
            let mut record = outline(self.daemon.get().mesh.me(), &snapshot);
            if record.batch_id.is_some() {
                // An item's values came from a file.
                record.command.clear();
            }
            record.notes.push(withheld(id, "its logs and outputs"));
            return Ok(Report::Job { record: Box::new(record), log: None });
        }
        let (mut record, mut log) = (self.history.describe(snapshot).await?, None);
        if let Some(Look { offset, output_offset, .. }) = look {
            let offset = offset.unwrap_or(0) as u64;
            let page = blocking::run(move || log_page(logs, offset, ended)).await;
            log = Some(page.map_err(cannot_read)?);
            if let Some(offset) = output_offset {
                let (unheard, _) = tokio::sync::mpsc::channel(1);
                record.outputs =
                    self.history.list_outputs(ListOutputs { job: id, offset }, &unheard).await?;
            }
        }
        if ended {
            self.rejoin_keys.told(id);
        }
        Ok(Report::Job { record: Box::new(record), log })
    }

    /// Waits for the batch to end, but not past `end`.
    pub(super) async fn look_at_batch(
        &self,
        batch: JobId,
        look: &Look,
        end: Instant,
        updates: &Updates,
    ) -> Result<Report, Error> {
        let open_batch = self.batches.batch(batch).await?;
        timeout_at(end, self.batches.report_progress(&open_batch, updates)).await.ok();
        let show = |offset, limit| Show { batch, offset, limit, only_problems: false };
        if open_batch.spec.start().is_some() {
            let record = self.batches.show_batch(show(0, 0), updates).await?;
            let record =
                BatchRecord { results_page: None, csv_url: None, next_offset: None, ..record };
            let withheld = Some(withheld(batch, "its items"));
            return Ok(Report::Batch { record: Box::new(record), withheld });
        }
        let (count, offset) = (open_batch.spec.count(), look.offset.unwrap_or(0));
        let Some(position) = look.position.or(look.offset.filter(|_| count == 1).map(|_| 0)) else {
            let record =
                Box::new(self.batches.show_batch(show(offset, MAX_CALL_ITEMS), updates).await?);
            return Ok(Report::Batch { record, withheld: None });
        };
        let mut record = self.batches.show_batch(show(position, 1), updates).await?;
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
        Ok(Report::Batch { record: Box::new(record), withheld: None })
    }

    /// Whether an assistant started the job, or could have given it all that it had.
    async fn is_within_reach(&self, Entry { job, local }: &Entry) -> bool {
        let spec = &job.request.spec;
        let has_more = spec.is_for_own_computers() || spec.shared.is_some() || local.sources.stdin;
        if local.assistant || has_more || local.batch.is_some() || !spec.env.is_empty() {
            return local.assistant;
        }
        let confined = |input: &Input| Input { access: Access::Allowed, ..input.clone() };
        let mut files: Vec<_> = local.sources.files.iter().map(confined).collect();
        let service = self.clone();
        blocking::run(move || service.jobs.confine_inputs(&mut files).is_ok()).await
    }
}

fn withheld(id: JobId, what: &str) -> Notice {
    let text = format!(
        "it was started on the command line and may hold data from outside the allowed folders, \
         so {what} are left out"
    );
    Notice::new(text, hint![hint::Part::PersonOnly(Action::Logs, id.to_string()), " shows them"])
}

/// Stderr is added only at the end, so that an offset always means the same byte. Blocks.
fn log_page(logs: Option<Logs>, offset: u64, ended: bool) -> io::Result<LogPage> {
    let (mut bytes, mut size) = (Vec::new(), 0);
    if let Some(logs) = logs {
        let sizes = logs.sizes();
        size = sizes.stdout.0 + if ended { sizes.stderr.0 } else { 0 };
        bytes = logs.read_at(Channel::Stdout, Bytes(offset.min(size)), LOG_PAGE_BYTES)?;
        if ended {
            let (from, room) =
                (Bytes(offset.min(size)) - sizes.stdout, LOG_PAGE_BYTES - bytes.len());
            bytes.extend(logs.read_at(Channel::Stderr, from, room)?);
        }
    }
    // A character that the page cuts in two is left for the next page.
    let tail = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    if !ended || offset + (bytes.len() as u64) < size {
        bytes.truncate(bytes.len() - tail);
    }
    let next_offset = Some(offset + bytes.len() as u64).filter(|next| !ended || *next < size);
    Ok(LogPage { log: String::from_utf8_lossy(&bytes).into(), next_offset })
}
