//! The page's calls. Each answers with the JSON that the command line gives.

use api::community::{GetLending, Reclaim, SetLending};
use api::jobs::Terms;
use api::node::GetStatus;
use api::{Call, ErrorKind, batches, credits, jobs, via};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use hints::Reader;
use jiff::Timestamp;
use protocol::ids::JobId;
use protocol::job::Status;
use serde::Deserialize;
use serde_json::json;

use super::Refusal;
use crate::Web;

type Answer = Result<Response, Refusal>;

#[derive(Deserialize)]
pub struct Job<Id = String> {
    job: Id,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Page {
    offset: usize,
    limit: usize,
    only_problems: bool,
    tag: Option<String>,
    status: Option<Status>,
}

#[derive(Deserialize)]
pub struct Lend {
    change: Change,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    On,
    Off,
    Reclaim,
}

#[derive(Deserialize)]
pub struct Periods {
    /// Times in RFC 3339, with commas between.
    starts: String,
}

async fn answer(web: &Web, call: impl Call) -> Answer {
    Ok(Json(Reader::Dashboard.json(&web.ask(call).await?)).into_response())
}

pub async fn status(State(web): State<Web>) -> Answer {
    answer(&web, GetStatus).await
}

pub async fn lending(State(web): State<Web>) -> Answer {
    answer(&web, GetLending).await
}

pub async fn change_lending(State(web): State<Web>, Path(Lend { change }): Path<Lend>) -> Answer {
    match change {
        Change::On => answer(&web, SetLending { enabled: true }).await,
        Change::Off => answer(&web, SetLending { enabled: false }).await,
        Change::Reclaim => answer(&web, Reclaim).await,
    }
}

pub async fn credits(State(web): State<Web>) -> Answer {
    answer(&web, credits::Show { community: None }).await
}

pub async fn history(State(web): State<Web>, Query(Periods { starts }): Query<Periods>) -> Answer {
    let starts: Result<_, _> = starts.split(',').map(str::parse::<Timestamp>).collect();
    let starts = starts.map_err(|error| ErrorKind::Usage.because(error))?;
    answer(&web, credits::GetHistory { starts }).await
}

pub async fn receipts(State(web): State<Web>, Query(page): Query<Page>) -> Answer {
    answer(&web, credits::ListReceipts { limit: page.limit }).await
}

pub async fn jobs(State(web): State<Web>, Query(page): Query<Page>) -> Answer {
    let Page { offset, limit, tag, status, .. } = page;
    answer(&web, jobs::List { tag, status, offset, limit }).await
}

pub async fn handed(State(web): State<Web>, Query(page): Query<Page>) -> Answer {
    let Page { limit, tag, status, .. } = page;
    answer(&web, via::List(jobs::List { tag, status, offset: 0, limit })).await
}

/// A job's record, or a batch's with a page of its items.
pub async fn job(
    State(web): State<Web>,
    Path(Job { job }): Path<Job>,
    Query(Page { offset, limit, only_problems, .. }): Query<Page>,
) -> Answer {
    match web.ask(batches::Find { job: job.clone() }).await? {
        Some(batch) => answer(&web, batches::Show { batch, offset, limit, only_problems }).await,
        None => answer(&web, jobs::Show { job }).await,
    }
}

pub async fn outputs(
    State(web): State<Web>,
    Path(Job { job }): Path<Job<JobId>>,
    Query(page): Query<Page>,
) -> Answer {
    let mut outputs = web.ask(jobs::ListOutputs { job, offset: page.offset }).await?;
    outputs.truncate(page.limit);
    Ok(Json(outputs).into_response())
}

pub async fn cancel(State(web): State<Web>, Path(Job { job }): Path<Job>) -> Answer {
    let job_id = match web.ask(batches::Find { job: job.clone() }).await? {
        Some(batch) => web.ask(batches::Cancel { batch }).await?.job_id,
        None => web.ask(jobs::Cancel { job }).await?.job_id,
    };
    Ok(Json(json!({ "job_id": job_id })).into_response())
}

/// Answers with the id to follow: a new job's, or the batch's own.
pub async fn retry(State(web): State<Web>, Path(Job { job }): Path<Job>) -> Answer {
    let (terms, overwrite) = (Terms::default(), false);
    let job_id = match web.ask(batches::Find { job: job.clone() }).await? {
        Some(batch) => {
            web.ask(batches::Retry { batch, terms, overwrite, again: false }).await?.job_id
        }
        None => {
            web.ask(jobs::Retry { job, terms, overwrite, unattended: false, again: false })
                .await?
                .job_id
        }
    };
    Ok(Json(json!({ "job_id": job_id })).into_response())
}
