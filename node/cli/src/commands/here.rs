//! `jobs --here`, and `cancel` for a job that another computer runs on this one.

use api::here::{Cancel, JobHere, List};
use api::record::Relation;
use api::{ErrorKind, batches, jobs};
use protocol::credits::show;
use protocol::hint;
use protocol::ids::JobId;
use protocol::job::Status;
use protocol::text::printable;
use protocol::units::Bytes;

use crate::output::describe;
use crate::output::table::Table;
use crate::{Context, Exit, Outcome};

const IMAGE_WIDTH: usize = 40;
const COMMAND_WIDTH: usize = 60;

pub async fn list(cx: &Context) -> Outcome {
    let found = cx.call(List).await?;
    cx.report(&found, || match found.jobs.as_slice() {
        [] => "No job is running on this computer.".into(),
        jobs => listing(jobs),
    })
}

/// Handles a `name` that refers to the person's own job or `batch`, and also to a job that another
/// computer runs here. The result is `None` if the person's own is the one to cancel.
pub async fn cancel_instead(
    cx: &Context,
    name: &str,
    batch: Option<JobId>,
) -> Result<Option<Exit>, api::Error> {
    let Some((first, last)) = JobId::starting_with(name.trim()) else { return Ok(None) };
    // A node of an older release has no such list, and can still cancel the person's own.
    let mut others = cx.call(List).await.map(|found| found.jobs).unwrap_or_default();
    others.retain(|job| {
        job.submitter.relation != Relation::This && (first..=last).contains(&job.job_id)
    });
    if others.is_empty() {
        return Ok(None);
    }
    let (id, status) = if let Some(batch) = batch {
        let show = batches::Show { batch, offset: 0, limit: 0, only_problems: false };
        (batch, cx.call(show).await?.status)
    } else {
        let own = cx.call(jobs::Show { job: name.into() }).await?;
        (own.job_id, own.status)
    };
    if let Some(other) = others.iter().map(|job| job.job_id).find(|other| *other != id) {
        return Err(ErrorKind::Usage
            .because(format_args!(
                "{name} is the start of more than one job's id, such as {id} and {other}"
            ))
            .with_hint(hint!["give more of the id"]));
    }
    if status.is_final() {
        return cancel(cx, id.to_string()).await;
    }
    // From an own computer it is the same job, which that computer holds. A member's is another.
    if others.iter().any(|job| job.submitter.relation == Relation::Community) {
        let hint = hint!["once yours has ended, cancel that id again to stop the member's"];
        cx.explain(&format!("a member's job here also has the id {id}"), Some(&hint));
    }
    Ok(None)
}

/// Cancels `job` if it runs here. Otherwise the result is `None`.
pub async fn cancel(cx: &Context, job: String) -> Result<Option<Exit>, api::Error> {
    let Some(job) = cx.call(Cancel { job }).await? else { return Ok(None) };
    let (id, name) = (job.job_id, printable(&job.submitter.name));
    let reported = cx.report(&job, || match job.submitter.relation {
        _ if job.status != Status::Cancelled => {
            format!("Job {id} of {name} {} before it could be cancelled.", job.status)
        }
        Relation::Community => {
            format!("Cancelled job {id} of {name}. It is not charged, and may run elsewhere.")
        }
        Relation::Own | Relation::This => format!("Cancelled job {id} of {name}."),
    });
    reported.map(Some)
}

fn listing(jobs: &[JobHere]) -> String {
    let mut table = Table::new([
        "ID", "STATUS", "FOR", "STARTED", "CPUS", "MEMORY", "GPUS", "EARNED", "IMAGE", "COMMAND",
    ]);
    for job in jobs {
        let command = job.command.as_deref().map(describe::command).unwrap_or_default();
        let earned = job.earnings.as_ref().map(|it| format!("{} credits", show(it.so_far)));
        table.row([
            job.job_id.to_string(),
            job.status.to_string(),
            job.submitter.name.clone(),
            describe::ago(job.started_at),
            job.cpus.to_string(),
            Bytes(job.memory_bytes).to_string(),
            if job.gpus > 0 { job.gpus.to_string() } else { String::new() },
            earned.unwrap_or_default(),
            console::truncate_str(&printable(&job.image), IMAGE_WIDTH, "…").into(),
            console::truncate_str(&command, COMMAND_WIDTH, "…").into(),
        ]);
    }
    table.to_string()
}
