//! `jobs --here`, and `cancel` for a job that another computer runs on this one.

use api::here::{Cancel, JobHere, List};
use api::record::Relation;
use protocol::job::Status;
use protocol::text::printable;
use protocol::units::Bytes;

use crate::output::describe;
use crate::output::table::Table;
use crate::{Context, Outcome};

const COMMAND_WIDTH: usize = 60;

pub async fn list(cx: &Context) -> Outcome {
    let found = cx.call(List).await?;
    cx.report(&found, || match found.jobs.as_slice() {
        [] => "No job is running on this computer.".into(),
        jobs => listing(jobs),
    })
}

/// Cancels `job` if it runs here. Otherwise the result is `unknown`, the error of the search for
/// it among the person's own jobs.
pub async fn cancel(cx: &Context, job: String, unknown: api::Error) -> Outcome {
    let job = cx.call(Cancel { job }).await?.ok_or(unknown)?;
    let (id, name) = (job.job_id, printable(&job.submitter.name));
    cx.report(&job, || match job.submitter.relation {
        _ if job.status != Status::Cancelled => {
            format!("Job {id} of {name} {} before it could be cancelled.", job.status)
        }
        Relation::Community => {
            format!("Cancelled job {id} of {name}. It is not charged, and may run elsewhere.")
        }
        Relation::Own | Relation::This => format!("Cancelled job {id} of {name}."),
    })
}

fn listing(jobs: &[JobHere]) -> String {
    let mut table = Table::new(["ID", "STATUS", "FOR", "STARTED", "CPUS", "MEMORY", "COMMAND"]);
    for job in jobs {
        let work = match (&job.command, &job.image) {
            (Some(command), _) if !command.is_empty() => describe::command(command),
            (_, Some(image)) => printable(image),
            _ => "(a member's job)".into(),
        };
        table.row([
            job.job_id.to_string(),
            job.status.to_string(),
            job.submitter.name.clone(),
            describe::ago(job.started_at),
            job.cpus.to_string(),
            Bytes(job.memory_bytes).to_string(),
            console::truncate_str(&work, COMMAND_WIDTH, "…").into(),
        ]);
    }
    table.to_string()
}
