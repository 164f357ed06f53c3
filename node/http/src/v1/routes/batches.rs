//! `/batches`.

use std::time::Duration;

use api::batches::{
    Acknowledge, BatchRecord, Cancel, DryRun, Find, Follow, Remove, Retry, Save, Show, Whose, Work,
};
use api::jobs::{Plan, Removed, Saved};
use api::v1::{BatchRequest, RetryRequest, SaveRequest, absolute};
use api::{Error, ErrorKind};
use axum::Json;
use os::blocking;
use protocol::hint;
use protocol::ids::JobId;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::timeout;

use super::jobs::{Reading, spool_stdin};
use super::{Answer, MAX_OFFSET, MAX_PAGE, MAX_WAIT_MS, USUAL_PAGE};
use crate::refusal::Refusal;
use crate::v1::Caller;
use crate::v1::download::{self, Download};
use crate::v1::shapes::Empty;

#[derive(Deserialize, JsonSchema)]
pub struct Batch {
    /// A batch's id, a unique prefix of it, or `last`.
    batch: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Showing {
    #[serde(flatten)]
    batch: Batch,
    /// How long to wait for its end before answering.
    #[serde(default)]
    #[schemars(range(max = MAX_WAIT_MS))]
    wait_ms: u64,
    /// The position of the first item to return.
    #[serde(default)]
    #[schemars(range(max = MAX_OFFSET))]
    offset: usize,
    /// The most items to return: 100 by default. The node may return fewer.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
    /// Whether to leave out the items that succeeded, and those that may yet.
    #[serde(default)]
    only_problems: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct WhichLog {
    #[serde(flatten)]
    batch: Batch,
    #[serde(flatten)]
    reading: Reading,
}

impl Batch {
    async fn id(self, caller: &Caller) -> Result<JobId, Error> {
        let found = caller.ask(Find { job: self.batch }).await?;
        found.ok_or_else(|| {
            ErrorKind::NotFound
                .because("that is a job, not a batch")
                .with_hint(hint!["use /v1/jobs"])
        })
    }
}

pub async fn start(
    caller: Caller,
    _: Empty,
    Json(request): Json<BatchRequest>,
) -> Answer<BatchRecord> {
    let stdin_path = request.job.stdin_path.clone();
    let mut start = blocking::run(move || request.into_start()).await?;
    let spooled = spool_stdin(&caller, stdin_path).await?;
    if let Work::Command(job) = &mut start.work {
        job.stdin = spooled.as_ref().map(|path| path.as_os_str().to_owned());
    }
    Ok(Json(caller.ask(start).await?))
}

pub async fn plan(caller: Caller, _: Empty, Json(request): Json<BatchRequest>) -> Answer<Plan> {
    let start = blocking::run(move || request.into_start()).await?;
    Ok(Json(caller.ask(DryRun(start)).await?))
}

pub async fn show(caller: Caller, showing: Showing, (): ()) -> Answer<BatchRecord> {
    let Showing { batch, wait_ms, offset, limit, only_problems } = showing;
    let batch = batch.id(&caller).await?;
    if wait_ms > 0 {
        let follow = Follow { batch, logs: Whose::None, to_the_end: true };
        timeout(Duration::from_millis(wait_ms), caller.ask(follow)).await.ok().transpose()?;
    }
    let limit = limit.unwrap_or(USUAL_PAGE);
    Ok(Json(caller.ask(Show { batch, offset, limit, only_problems }).await?))
}

pub async fn remove(caller: Caller, batch: Batch, (): ()) -> Answer<Removed> {
    let batch = batch.id(&caller).await?;
    Ok(Json(caller.ask(Remove { batch }).await?))
}

pub async fn cancel(caller: Caller, batch: Batch, (): ()) -> Answer<BatchRecord> {
    let batch = batch.id(&caller).await?;
    Ok(Json(caller.ask(Cancel { batch }).await?))
}

pub async fn retry(
    caller: Caller,
    batch: Batch,
    Json(request): Json<RetryRequest>,
) -> Answer<BatchRecord> {
    let batch = batch.id(&caller).await?;
    let (terms, overwrite, again) = (request.terms(), request.overwrite, request.again);
    let call = Retry { batch, terms, overwrite, again };
    caller.ask(call).await.map(Json).map_err(Refusal::about_existing)
}

pub async fn save(caller: Caller, batch: Batch, Json(request): Json<SaveRequest>) -> Answer<Saved> {
    let batch = batch.id(&caller).await?;
    let folder = absolute("folder", &request.folder)?;
    let call = Save { batch, folder, overwrite: request.overwrite };
    caller.ask(call).await.map(Json).map_err(Refusal::about_existing)
}

pub async fn log(caller: Caller, which: WhichLog, (): ()) -> Result<Download, Refusal> {
    let WhichLog { batch, reading: Reading { log, offset, follow } } = which;
    let batch = batch.id(&caller).await?;
    let call = Follow { batch, logs: Whose::All, to_the_end: follow };
    let body = download::relay(&caller, call, log, offset).await?;
    Ok(Download { name: log.file_name(&batch.to_string()), size: None, body })
}

pub async fn acknowledge(caller: Caller, batch: Batch, (): ()) -> Answer<Empty> {
    let batch = batch.id(&caller).await?;
    caller.ask(Acknowledge { batch, logs: Whose::All, only_rows: false }).await?;
    Ok(Json(Empty {}))
}
