//! The web tasks, which bring data to jobs, since jobs have no network.
//!
//! They run in the node itself, dial only what [`protocol::web::judge`] permits, and put what they
//! get in the file store. Dropping a task's future cancels it. `docs/web-tasks.md` has the bounds.

mod body;
mod crawl;
mod error;
mod fetch;
mod http;
mod page;
mod research;
mod robots;
mod task;
#[cfg(test)]
mod tests;

use std::time::Duration;

use api::ErrorKind;
use api::files::FileInfo;
use content::files::Files;
use protocol::hint;
use protocol::hint::Action;
use protocol::units::Bytes;
use serde_json::{Map, Value};
use store::settings;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use self::http::Http;
use self::task::Work;
pub use self::task::{TASKS, Task, WebRequest};

/// How many tasks run at once in this process. The others wait, and their time has not started.
static RUNNING: Semaphore = Semaphore::const_new(8);

/// Runs web tasks under the settings that it was made with.
pub struct Browser {
    http: Http,
    files: Files,
    limits: Limits,
}

#[derive(Debug, Clone, Copy)]
struct Limits {
    /// Of one file, and of all that one `batch_fetch` gets.
    download: Bytes,
    /// Of one page that is read for its text.
    page: Bytes,
    /// For one such page, with its redirects.
    page_time: Duration,
    task_time: Duration,
}

const LIMITS: Limits = Limits {
    download: Bytes::gib(1),
    page: Bytes::mib(5),
    page_time: Duration::from_mins(1),
    task_time: Duration::from_mins(10),
};

/// What a task brought.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WebResult {
    /// One for each file, page or passage.
    pub rows: Vec<Map<String, Value>>,
    /// The files that the rows name.
    pub files: Vec<FileInfo>,
    /// What was passed over, and why.
    pub notes: Vec<String>,
}

impl Browser {
    /// Fails, saying how to fix that, unless web tasks are switched on.
    pub fn new(settings: &settings::Web, files: Files) -> Result<Self, api::Error> {
        if !settings.enabled {
            return Err(ErrorKind::Settings
                .because("web tasks are off")
                .with_hint(hint!["switch them on with ", Action::Set.on("web.enabled true")]));
        }
        Ok(Self { http: Http::new(settings.allow.clone()), files, limits: LIMITS })
    }

    /// Does an errand.
    pub async fn run(&self, WebRequest(work): WebRequest) -> Result<WebResult, api::Error> {
        let _turn = RUNNING.acquire().await;
        let deadline = Instant::now() + self.limits.task_time;
        Ok(match work {
            Work::Fetch(url) => self.fetch(vec![url], deadline).await,
            Work::BatchFetch(urls) => self.fetch(urls, deadline).await,
            Work::Extract(url) => self.extract(url).await,
            Work::Crawl(url, max_pages) => self.crawl(url, max_pages, deadline).await,
            Work::Research(research) => self.research(research, deadline).await,
        }?)
    }
}

impl WebResult {
    const MAX_NOTES: usize = 20;

    fn row(&mut self, row: Value) {
        if let Value::Object(mut row) = row {
            row.retain(|_, value| !value.is_null());
            self.rows.push(row);
        }
    }

    fn file(&mut self, file: &FileInfo) {
        if self.files.iter().all(|other| other.file_id != file.file_id) {
            self.files.push(file.clone());
        }
    }

    fn note(&mut self, note: impl ToString) {
        if self.notes.len() < Self::MAX_NOTES {
            self.notes.push(note.to_string());
        }
    }
}

/// Gives up on `work` after `limit`.
async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, error::Cause>>,
) -> Result<T, error::Cause> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(error::Cause::Slow))
}

/// Up to `bytes` of the start of `text`.
fn start_of(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
