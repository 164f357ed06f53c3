//! Makes records small enough to read, and says where the rest is.

mod batch;

use api::assistant::{LogPage, Report};
use api::files::{Page, Read};
use api::record::{JobRecord, Output};
use hints::Reader;
use protocol::ids::FileId;
use rmcp::model::{CallToolResult, ContentBlock};
use serde::Serialize;
use serde_json::{Value, json};

use super::caller::Caller;

/// Of each of `stdout` and `stderr`.
const LOG_BYTES: usize = 16 << 10;
/// Of each word of a command, which the caller has seen before.
const WORD_BYTES: usize = 200;
const MAX_LISTED: usize = 50;
/// Of the files, and of the variables, that a job was given.
const MAX_GIVEN: usize = 10;
/// Of one output that is given inline, and of all.
const INLINE_BYTES: (u64, u64) = (16 << 10, 32 << 10);
const MAX_PICTURES: usize = 4;
/// Of all the pictures in an answer.
const PICTURE_BYTES: u64 = 2 << 20;
/// How each kind of picture starts in base64. A model's API refuses one that is not as labelled.
const PICTURES: [(&str, &str); 4] = [
    ("iVBORw0KGg", "image/png"),
    ("/9j/", "image/jpeg"),
    ("R0lGOD", "image/gif"),
    ("UklGR", "image/webp"),
];

/// What a tool returns.
pub struct Answer {
    record: Value,
    pictures: Vec<ContentBlock>,
}

/// What the caller asked to see.
#[derive(Debug, Clone, Copy, Default)]
pub struct Detail {
    pub is_further_page: bool,
    pub output_offset: usize,
    pub wants_rows: bool,
}

impl Answer {
    pub fn of(record: impl Serialize) -> Self {
        Self { record: json!(record), pictures: Vec::new() }
    }

    fn with_next(mut self, steps: Vec<String>) -> Self {
        self.record["next"] = json!(Some(steps.join(" ")).filter(|next| !next.is_empty()));
        self
    }
}

impl From<Answer> for CallToolResult {
    fn from(Answer { record, pictures }: Answer) -> Self {
        let mut record = Reader::Assistant.json(&record);
        drop_nulls(&mut record);
        let mut result = Self::structured(record);
        result.content.extend(pictures);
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

    pub async fn present_page(&self, page: Page) -> Answer {
        let (file, mut pictures) = (&page.file, Vec::new());
        if page.offset == 0 && file.size <= PICTURE_BYTES {
            pictures.extend(self.picture(file.file_id, &file.name).await);
        }
        Answer { pictures, ..Answer::of(page) }
    }

    async fn present_job(
        &self,
        mut job: JobRecord,
        log: Option<LogPage>,
        detail: Detail,
    ) -> Answer {
        let mut next = Vec::from_iter((!job.status.is_final()).then(goes_on));
        let kept = if detail.is_further_page { 0 } else { LOG_BYTES };
        job.shorten_stdout(kept);
        job.truncated |= shorten(&mut job.stderr, kept);
        match log.as_ref().map(|page| page.next_offset) {
            Some(Some(_)) => next.push("get_job with next_offset as offset gives more log.".into()),
            None if job.truncated => next.push(
                "The middle of the log is left out; get_job gives the whole log, page by page."
                    .into(),
            ),
            _ => {}
        }
        job.outputs.truncate(if detail.is_further_page { 0 } else { MAX_LISTED });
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
        if !self.inline(&job.outputs, &mut answer).await {
            next.push("Give an output's file_id to files_read, files_save or another job.".into());
        }
        if let Some(LogPage { log, next_offset }) = log {
            (answer.record["log"], answer.record["next_offset"]) = (log.into(), json!(next_offset));
        }
        answer.with_next(next)
    }

    /// Adds the content of the small outputs. Returns whether that is all that are in the store.
    async fn inline(&self, outputs: &[Output], answer: &mut Answer) -> bool {
        let (mut room, mut picture_room, mut is_all) = (INLINE_BYTES.1, PICTURE_BYTES, true);
        for (index, Output { path, size, file_id, .. }) in outputs.iter().enumerate() {
            let Some(id) = *file_id else { continue };
            if answer.pictures.len() < MAX_PICTURES
                && *size <= picture_room
                && let Some(picture) = self.picture(id, path).await
            {
                answer.pictures.push(picture);
                picture_room -= size;
            } else if *size <= room.min(INLINE_BYTES.0)
                && let Some(Page { text, base64, .. }) = self.whole(id).await
            {
                let output = &mut answer.record["outputs"][index];
                (output["text"], output["base64"]) = (json!(text), json!(base64));
                room -= size;
            } else {
                is_all = false;
            }
        }
        is_all
    }

    async fn picture(&self, id: FileId, name: &str) -> Option<ContentBlock> {
        let guessed = mime_guess::from_path(name).first_raw()?;
        PICTURES.iter().find(|(_, kind)| *kind == guessed)?;
        let base64 = self.whole(id).await?.base64?;
        let (_, kind) = PICTURES.iter().find(|(start, _)| base64.starts_with(start))?;
        Some(ContentBlock::image(base64, *kind))
    }

    async fn whole(&self, file_id: FileId) -> Option<Page> {
        self.ask(Read { file_id, offset: None, length: Some(PICTURE_BYTES) }).await.ok()
    }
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
