//! What an assistant is told of a job, page by page.

use std::io;

use api::Error;
use api::assistant::{LogPage, Look, Report};
use api::jobs::{Access, Input, ListOutputs};
use os::blocking;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::JobId;
use protocol::units::Bytes;
use store::Entry;

use super::AssistantService;
use crate::daemon::logs::{Channel, Logs};
use crate::history::describe::{cannot_read, outline};

const LOG_PAGE_BYTES: usize = 16 << 10;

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

pub(super) fn withheld(id: JobId, what: &str) -> Notice {
    let text = format!(
        "it was started on the command line and may hold data from outside the allowed folders, \
         so {what} are left out"
    );
    Notice::new(text, hint![hint::Part::PersonOnly(Action::Logs, id.to_string()), " shows them"])
}

/// Stderr is added only at the end, so that an offset always means the same byte. Blocks.
pub(super) fn log_page(logs: Option<Logs>, offset: u64, ended: bool) -> io::Result<LogPage> {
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
