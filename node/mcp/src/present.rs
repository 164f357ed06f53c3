//! Makes records small enough to read, and says where the rest is.

mod batch;

use api::Error;
use api::assistant::{LogPage, Report};
use api::files::Read;
use api::record::JobRecord;
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

use super::caller::Caller;
use super::outputs;
use super::picture::{self, Picture};
use super::wording::Wording;

/// Claude Desktop refuses an answer of over 1 MB. This leaves room for `next` and the envelope.
const ANSWER_BYTES: usize = 990_000;
/// Of each of `stdout` and `stderr`: as a rule, and where they are a program's result.
const LOG_BYTES: (usize, usize) = (16 << 10, 64 << 10);
/// Of each word of a command, which the caller has seen before.
const WORD_BYTES: usize = 200;
const MAX_LISTED: usize = 50;
/// Of the files, and of the variables, that a job was given.
const MAX_GIVEN: usize = 10;

/// What a tool returns.
pub struct Answer {
    record: Value,
    pictures: Vec<Picture>,
    /// Codex ignores the pictures of an answer that has structured content.
    is_structured: bool,
}

/// What the caller asked to see.
#[derive(Debug, Clone, Copy, Default)]
pub struct Detail {
    pub is_further_page: bool,
    /// A page of `log`, in place of `stdout` and `stderr`.
    pub wants_log: bool,
    /// What the job prints is its result, so more of it is kept.
    pub is_program: bool,
    pub output_offset: usize,
    pub wants_rows: bool,
}

impl Answer {
    pub fn of(record: impl Serialize) -> Self {
        Self { record: json!(record), pictures: Vec::new(), is_structured: true }
    }

    fn with_next(mut self, steps: Vec<String>) -> Self {
        self.record["next"] = json!(Some(steps.join(" ")).filter(|next| !next.is_empty()));
        self
    }

    /// What is left for pictures. The record is sent twice: as it is, and as a string.
    fn room(&self) -> usize {
        let text = self.record.to_string();
        ANSWER_BYTES.saturating_sub(text.len() + json!(text).to_string().len())
    }

    pub fn into_result(self, wording: &Wording) -> CallToolResult {
        let mut record = wording.record(&self.record);
        drop_nulls(&mut record);
        let mut result = match self.is_structured {
            true => CallToolResult::structured(record),
            false => CallToolResult::success(vec![ContentBlock::text(record.to_string())]),
        };
        result.content.extend(self.pictures.into_iter().map(ContentBlock::from));
        result
    }
}

impl Caller {
    pub async fn present(&self, report: Report, detail: Detail) -> Answer {
        match report {
            Report::Job { record, log } => self.present_job(*record, log, detail).await,
            Report::Batch { record, withheld, only_failed, replayed } => {
                batch::present(*record, withheld, only_failed, replayed, detail)
            }
        }
    }

    /// A picture as an image, unless the call asks for a range of bytes; otherwise a page.
    pub async fn read_stored(&self, read: Read) -> Result<Answer, Error> {
        let mut page = self.ask(read.clone()).await?;
        let is_picture = read.offset.is_none()
            && read.length.is_none()
            && page.base64.is_some()
            && outputs::bytes_of(&page).is_some_and(|start| picture::format_of(&start).is_some());
        if !is_picture {
            return Ok(Answer::of(page));
        }
        (page.base64, page.next_offset) = (None, None);
        let mut answer = Answer::of(page);
        let mut next = Vec::new();
        match self.picture(read, answer.room()).await {
            Some(picture) => {
                next.extend(picture.is_scaled.then(scaled));
                answer.pictures.push(picture);
                answer.is_structured = false;
            }
            None => next.push(format!(
                "The picture cannot be shown: it is damaged, or over {} as a file or {} decoded.",
                picture::MAX_FILE,
                picture::MAX_DECODED
            )),
        }
        next.push("files_read with offset 0 gives its bytes.".into());
        Ok(answer.with_next(next))
    }

    async fn present_job(
        &self,
        mut job: JobRecord,
        log: Option<LogPage>,
        detail: Detail,
    ) -> Answer {
        let mut next = Vec::from_iter((!job.status.is_final()).then(goes_on));
        let kept = stream_bytes(&job, detail);
        job.shorten_stdout(kept);
        job.truncated |= shorten(&mut job.stderr, kept);
        let page = log.as_ref().filter(|_| detail.wants_log);
        match page.map(|page| page.next_offset) {
            Some(Some(_)) => next.push("get_job with next_offset as offset gives more log.".into()),
            None if job.truncated => next.push(
                "The middle of the log is left out; get_job with offset 0 gives all of it, page \
                 by page."
                    .into(),
            ),
            _ => {}
        }
        let count = outputs::count_to_list(&job.outputs, detail.output_offset);
        job.outputs.truncate(if detail.is_further_page { 0 } else { count });
        job.skipped.truncate(MAX_LISTED);
        shorten_command(&mut job.command);
        // Whoever has just started the job knows what it was given, so only `get_job` says.
        job.given = job.given.filter(|_| log.is_some() && !detail.is_further_page);
        if let Some(given) = &mut job.given {
            given.files.truncate(MAX_GIVEN);
            given.env.truncate(MAX_GIVEN);
            given.drop_sources();
        }
        let listed = detail.output_offset.saturating_add(job.outputs.len());
        if !job.outputs.is_empty() && (listed as u64) < job.output_count {
            next.push(format!("get_job with output_offset {listed} lists more outputs."));
        }
        let mut answer = Answer::of(&job);
        if let Some(LogPage { log, next_offset }) = page {
            (answer.record["log"], answer.record["next_offset"]) = (json!(log), json!(next_offset));
        } else if log.is_some() && (job.truncated || !job.status.is_final()) {
            answer.record["next_offset"] = 0.into();
        }
        let inlined = self.inline(&job, &mut answer.record["outputs"]).await;
        answer.pictures = self.pictures(&job.outputs, answer.room()).await;
        next.extend(answer.pictures.iter().any(|picture| picture.is_scaled).then(scaled));
        if !answer.pictures.is_empty() {
            next.push("If you cannot see a picture, files_read with its file_id shows it.".into());
        }
        let stored = job.outputs.iter().filter(|output| output.file_id.is_some()).count();
        if inlined + answer.pictures.len() < stored {
            next.push("Give an output's file_id to files_read, files_save or another job.".into());
        }
        answer.with_next(next)
    }
}

/// How much of each of `stdout` and `stderr` to keep.
fn stream_bytes(job: &JobRecord, detail: Detail) -> usize {
    // JSON spells a control character in six bytes, so binary output could overfill an answer.
    let is_text = || json!([job.stdout, job.stderr]).to_string().len() <= 3 * LOG_BYTES.1;
    if detail.wants_log {
        0
    } else if detail.is_program && is_text() {
        LOG_BYTES.1
    } else {
        LOG_BYTES.0
    }
}

fn scaled() -> String {
    "A large picture is shown scaled down; its file is unchanged.".into()
}

/// A job as one of many.
pub fn line(job: &JobRecord) -> Value {
    let mut command = job.command.clone();
    shorten_command(&mut command);
    json!({
        "job_id": job.job_id, "batch_id": job.batch_id, "status": job.status, "tag": job.tag,
        "created_at": job.created_at, "image": job.image, "command": command, "totals": job.totals,
        "exit_code": job.exit_code, "error": job.error, "ran_on": job.ran_on,
        "notes": Some(&job.notes).filter(|notes| !notes.is_empty()), "charged": job.charged,
    })
}

fn goes_on() -> String {
    "It is not finished, and goes on: call get_job with its job_id and waitSec 40.".into()
}

fn shorten_command(words: &mut Vec<String>) {
    if words.len() > MAX_LISTED {
        words.splice(MAX_LISTED.., ["…".into()]);
    }
    for word in words {
        shorten(word, WORD_BYTES);
    }
}

/// Takes the middle out of a text that is over `most` bytes, and returns whether it was.
fn shorten(text: &mut String, most: usize) -> bool {
    const GAP: &str = "[…]";
    let (is_long, half) = (text.len() > most, most.saturating_sub(GAP.len()) / 2);
    if is_long {
        let middle = text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half);
        text.replace_range(middle, if half > 0 { GAP } else { "" });
    }
    is_long
}

/// Rows are a job's own, and stay as they are.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(values) => values.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields
                .iter_mut()
                .filter(|(name, _)| *name != "rows")
                .for_each(|(_, it)| drop_nulls(it));
        }
        _ => {}
    }
}
