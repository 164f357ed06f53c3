//! `/jobs`.

use std::time::Duration;

use api::jobs::{
    Acknowledge, Cancel, DryRun, Follow, Jobs, List, ListOutputs, Plan, ReadOutput, Remove,
    Removed, Retry, Save, Saved, Show, Submit,
};
use api::record::{JobRecord, Output};
use api::v1::{JobRequest, RetryRequest, SaveRequest, absolute};
use api::{Error, ErrorKind, batches, via};
use axum::Json;
use os::blocking;
use protocol::hint;
use protocol::ids::JobId;
use protocol::job::Status;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use tokio::time::timeout;

use super::{Answer, MAX_OFFSET, MAX_PAGE, MAX_WAIT_MS, USUAL_PAGE};
use crate::refusal::Refusal;
use crate::v1::download::{self, Download, Log};
use crate::v1::shapes::Empty;
use crate::v1::{Caller, Rights, spool};

#[derive(Deserialize, JsonSchema)]
pub struct Job {
    /// A job's id, a unique prefix of it, or `last`.
    job: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Filter {
    /// Only those with this tag.
    tag: Option<String>,
    /// Only those with this status.
    status: Option<Status>,
    /// The most to return: 100 by default. The node may return fewer.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Listing {
    #[serde(flatten)]
    filter: Filter,
    /// How many matches to pass over.
    #[serde(default)]
    #[schemars(range(max = MAX_OFFSET))]
    offset: usize,
}

#[derive(Deserialize, JsonSchema)]
pub struct Showing {
    #[serde(flatten)]
    job: Job,
    /// How long to wait for its end before answering.
    #[serde(default)]
    #[schemars(range(max = MAX_WAIT_MS))]
    wait_ms: u64,
}

#[derive(Deserialize, JsonSchema)]
pub struct Reading {
    /// Which of the two logs.
    pub log: Log,
    /// How many bytes to pass over.
    #[serde(default)]
    pub offset: u64,
    /// Whether to go on until the work ends, rather than stop after what there is now.
    #[serde(default)]
    pub follow: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct WhichLog {
    #[serde(flatten)]
    job: Job,
    #[serde(flatten)]
    reading: Reading,
}

#[derive(Deserialize, JsonSchema)]
pub struct WhichOutputs {
    #[serde(flatten)]
    job: Job,
    /// How many to pass over.
    #[serde(default)]
    #[schemars(range(max = MAX_OFFSET))]
    offset: usize,
    /// The most to return: 100 by default. The node may return fewer.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
pub struct WhichOutput {
    #[serde(flatten)]
    job: Job,
    /// The file's place among the job's outputs, from 0.
    #[schemars(range(max = MAX_OFFSET))]
    index: usize,
}

/// The jobs and batches that were handed over from here, or that an own computer holds.
#[derive(Serialize, JsonSchema)]
pub struct Handovers {
    jobs: Vec<JobRecord>,
}

/// A page of a job's outputs. The page after the last is empty.
#[derive(Serialize, JsonSchema)]
pub struct Outputs {
    outputs: Vec<Output>,
}

impl Job {
    /// Fails unless it names a job.
    async fn checked(self, caller: &Caller) -> Result<String, Error> {
        match caller.ask(batches::Find { job: self.job.clone() }).await? {
            None => Ok(self.job),
            Some(batch) => Err(ErrorKind::NotFound
                .because(format_args!("{batch} is a batch, not a job"))
                .with_hint(hint![format!("use /v1/batches/{batch}")])),
        }
    }

    async fn id(self, caller: &Caller) -> Result<JobId, Error> {
        if let Ok(id) = self.job.parse::<JobId>() {
            return Ok(id);
        }
        let job = self.checked(caller).await?;
        Ok(caller.ask(Show { job }).await?.job_id)
    }
}

impl Filter {
    fn list(self, offset: usize) -> List {
        List { tag: self.tag, status: self.status, offset, limit: self.limit.unwrap_or(USUAL_PAGE) }
    }
}

/// A copy of the file at `path`, which lasts until it is dropped or the node takes it.
pub async fn spool_stdin(caller: &Caller, path: Option<String>) -> Result<Option<TempPath>, Error> {
    let Some(path) = path else { return Ok(None) };
    let home = caller.home.clone();
    blocking::run(move || spool::copy_stdin(&home, &path)).await.map(Some)
}

pub async fn submit(
    caller: Caller,
    _: Empty,
    Json(request): Json<JobRequest>,
) -> Answer<JobRecord> {
    let stdin_path = request.stdin_path.clone();
    let job = blocking::run(move || request.into_submit()).await?;
    let spooled = spool_stdin(&caller, stdin_path).await?;
    let stdin = spooled.as_ref().map(|path| path.as_os_str().to_owned());
    Ok(Json(caller.ask(Submit { stdin, unattended: true, ..job }).await?))
}

pub async fn plan(caller: Caller, _: Empty, Json(request): Json<JobRequest>) -> Answer<Plan> {
    let job = blocking::run(move || request.into_submit()).await?;
    Ok(Json(caller.ask(DryRun(job)).await?))
}

pub async fn list(caller: Caller, Listing { filter, offset }: Listing, (): ()) -> Answer<Jobs> {
    Ok(Json(caller.ask(filter.list(offset)).await?))
}

pub async fn list_handed_over(caller: Caller, filter: Filter, (): ()) -> Answer<Handovers> {
    Ok(Json(Handovers { jobs: caller.ask(via::List(filter.list(0))).await? }))
}

pub async fn show(caller: Caller, Showing { job, wait_ms }: Showing, (): ()) -> Answer<JobRecord> {
    let job = job.checked(&caller).await?;
    if wait_ms > 0 {
        let follow = Follow { job: job.clone(), logs: false, to_the_end: true };
        if let Ok(ended) = timeout(Duration::from_millis(wait_ms), caller.ask(follow)).await {
            return Ok(Json(ended?));
        }
    }
    Ok(Json(caller.ask(Show { job }).await?))
}

pub async fn remove(caller: Caller, job: Job, (): ()) -> Answer<Removed> {
    let job = job.checked(&caller).await?;
    Ok(Json(caller.ask(Remove { job }).await?))
}

pub async fn cancel(caller: Caller, job: Job, (): ()) -> Answer<JobRecord> {
    let job = job.checked(&caller).await?;
    Ok(Json(caller.ask(Cancel { job }).await?))
}

pub async fn retry(
    caller: Caller,
    job: Job,
    Json(request): Json<RetryRequest>,
) -> Answer<JobRecord> {
    let call = Retry {
        job: job.checked(&caller).await?,
        terms: request.terms(),
        overwrite: request.overwrite,
        // The dashboard goes on to show where the job runs.
        unattended: caller.rights == Rights::Person,
        again: request.again,
    };
    caller.ask(call).await.map(Json).map_err(Refusal::about_existing)
}

pub async fn save(caller: Caller, job: Job, Json(request): Json<SaveRequest>) -> Answer<Saved> {
    let job = job.checked(&caller).await?;
    let folder = absolute("folder", &request.folder)?;
    let call = Save { job, folder, overwrite: request.overwrite };
    caller.ask(call).await.map(Json).map_err(Refusal::about_existing)
}

pub async fn log(caller: Caller, which: WhichLog, (): ()) -> Result<Download, Refusal> {
    let WhichLog { job, reading: Reading { log, offset, follow } } = which;
    let job = job.checked(&caller).await?;
    let name = log.file_name(&job);
    let call = Follow { job, logs: true, to_the_end: follow };
    Ok(Download { name, size: None, body: download::relay(&caller, call, log, offset).await? })
}

pub async fn acknowledge(caller: Caller, job: Job, (): ()) -> Answer<Empty> {
    let job = job.checked(&caller).await?;
    caller.ask(Acknowledge { job }).await?;
    Ok(Json(Empty {}))
}

pub async fn outputs(caller: Caller, which: WhichOutputs, (): ()) -> Answer<Outputs> {
    let job = which.job.id(&caller).await?;
    let mut outputs = caller.ask(ListOutputs { job, offset: which.offset }).await?;
    outputs.truncate(which.limit.unwrap_or(USUAL_PAGE));
    Ok(Json(Outputs { outputs }))
}

pub async fn output(caller: Caller, which: WhichOutput, (): ()) -> Result<Download, Refusal> {
    let (job, index) = (which.job.id(&caller).await?, which.index);
    let listed = caller.ask(ListOutputs { job, offset: index }).await?;
    let body = download::relay(&caller, ReadOutput { job, index }, Log::Stdout, 0).await?;
    let name = listed.first().and_then(|output| output.path.rsplit('/').next());
    let size = listed.first().map(|output| output.size);
    Ok(Download { name: name.unwrap_or_default().into(), size, body })
}
