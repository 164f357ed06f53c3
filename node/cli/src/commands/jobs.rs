//! The commands about jobs that exist.

use std::path::PathBuf;

use api::jobs::{Acknowledge, Follow, List, Remove, Show};
use api::record::JobRecord;
use api::{ErrorKind, jobs};
use protocol::hint;
use protocol::job::{Status, Wants};
use serde_json::json;

use crate::follow::transcript::Transcript;
use crate::input::options::{absolute, one_of};
use crate::output::describe;
use crate::output::table::Table;
use crate::{Context, Exit, Outcome, follow};

const DEFAULT_ROWS: usize = 20;
const COMMAND_WIDTH: usize = 60;

#[derive(Debug, clap::Args)]
struct Which {
    /// The id of a job or batch, a prefix of it, or `last`
    #[arg(value_name = "ID")]
    job: String,
}

/// List jobs, the newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin jobs
  pitchin jobs --tag nightly --status failed --all
  pitchin jobs --here   What runs on this computer; `pitchin cancel ID` stops one")]
pub struct Jobs {
    /// List only jobs with this tag
    #[arg(long)]
    tag: Option<String>,
    /// List only jobs with this status
    #[arg(long, value_parser = one_of(Status::ALL.iter().map(|&each| (each.as_str(), each))))]
    status: Option<Status>,
    /// List at most this many [default: 20; with --json, all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    /// List every job in the history
    #[arg(short, long, conflicts_with = "limit")]
    all: bool,
    /// List what runs on this computer now, for you and for members
    #[arg(long, conflicts_with_all = ["tag", "status", "limit", "all"])]
    here: bool,
}

impl Jobs {
    pub async fn run(self, cx: &Context) -> Outcome {
        if self.here {
            return super::here::list(cx).await;
        }
        let usual = if self.all || cx.json { u32::MAX as usize } else { DEFAULT_ROWS };
        let wanted = self.limit.map_or(usual, usize::from);
        let mut found = jobs::Jobs { jobs: Vec::new(), more: true };
        let (mut offset, mut seen) = (0, std::collections::BTreeSet::new());
        while found.more && found.jobs.len() < wanted {
            let (tag, limit) = (self.tag.clone(), wanted - found.jobs.len());
            let page = cx.call(List { tag, status: self.status, offset, limit }).await?;
            offset += page.jobs.len();
            found.more = page.more && !page.jobs.is_empty();
            // A job that is submitted meanwhile pushes others on to the next page.
            found.jobs.extend(page.jobs.into_iter().filter(|job| seen.insert(job.job_id)));
        }
        let (tag, limit) = (self.tag.clone(), wanted + 1);
        let handed = cx.call(api::via::List(List { tag, status: self.status, offset: 0, limit }));
        add_handed_over(&mut found, handed.await?, wanted);
        cx.report(&found, || match found.jobs.as_slice() {
            [] if self.tag.is_some() || self.status.is_some() => "No job matches.".into(),
            [] => "No jobs yet. Try `pitchin run -- uname -a`.".into(),
            jobs => listing(jobs),
        })?;
        if found.more && !cx.json {
            cx.note("There are older jobs; --all lists them.");
        }
        Ok(Exit::SUCCESS)
    }
}

/// Merges `handed` into `found` by creation time, and keeps the order of this computer's own jobs.
fn add_handed_over(found: &mut jobs::Jobs, handed: Vec<JobRecord>, wanted: usize) {
    let ids: std::collections::BTreeSet<_> = handed.iter().map(|job| job.job_id).collect();
    let mut handed = handed.into_iter().peekable();
    for own in std::mem::take(&mut found.jobs).into_iter().filter(|it| !ids.contains(&it.job_id)) {
        found
            .jobs
            .extend(std::iter::from_fn(|| handed.next_if(|it| it.created_at > own.created_at)));
        found.jobs.push(own);
    }
    found.jobs.extend(handed);
    found.more |= found.jobs.len() > wanted;
    found.jobs.truncate(wanted);
}

fn listing(jobs: &[JobRecord]) -> String {
    let mut table = Table::new(["ID", "STATUS", "ON", "CREATED", "RAN", "TAG", "COMMAND"]);
    for job in jobs {
        let ran = Some(job.timings.running_ms).filter(|&spent| spent > 0).map(describe::millis);
        let command = if job.command.is_empty() {
            job.image.clone()
        } else {
            describe::command(&job.command)
        };
        let worker = job.ran_on.as_ref().map(|worker| worker.name.clone());
        let holder = job.via.as_ref().map(|via| format!("via {}", via.holder));
        table.row([
            job.job_id.to_string(),
            describe::status(job),
            describe::joined(worker.into_iter().chain(holder), " "),
            describe::ago(job.created_at),
            ran.unwrap_or_default(),
            job.tag.clone().unwrap_or_default(),
            console::truncate_str(&command, COMMAND_WIDTH, "…").into(),
        ]);
    }
    // On a terminal each job gets one line, at the cost of its command's end.
    let width =
        console::Term::stdout().size_checked().map_or(usize::MAX, |(_, width)| width.into());
    describe::joined(
        table.to_string().lines().map(|line| console::truncate_str(line, width, "…")),
        "\n",
    )
}

/// Show a job or batch, including why it is waiting
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin job last
  pitchin job 3fa9 --json")]
pub struct Job {
    #[command(flatten)]
    which: Which,
}

impl Job {
    pub async fn run(self, cx: &Context) -> Outcome {
        if let Some(batch) = follow::batch::named(cx, &self.which.job).await? {
            return follow::batch::show(cx, batch).await;
        }
        let mut job = cx.call(Show { job: self.which.job }).await?;
        if cx.json {
            job = follow::job::with_all_outputs(cx, job).await?;
        }
        cx.report(&job, || describe::record(&job))
    }
}

/// Print what a job wrote to stdout and stderr
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin logs last
  pitchin logs -f 3fa9   Follow until it ends; Ctrl-C leaves the job running")]
pub struct Logs {
    #[command(flatten)]
    which: Which,
    /// Keep printing until the job ends
    #[arg(short, long)]
    follow: bool,
}

impl Logs {
    pub async fn run(self, cx: &Context) -> Outcome {
        if let Some(batch) = follow::batch::named(cx, &self.which.job).await? {
            return follow::batch::logs(cx, batch, self.follow).await;
        }
        let id = cx.call(Show { job: self.which.job }).await?.job_id;
        let request = Follow { job: id.to_string(), logs: true, to_the_end: self.follow };
        let mut transcript = Transcript::new(cx)?;
        let ended = if self.follow && !cx.json {
            follow::job::watch(cx, id, true).await
        } else {
            cx.call_with(cx.connect().await?, request, |update| transcript.take(update)).await
        };
        let job = match ended {
            Err(error) if follow::job::is_closed_pipe(&error) => return Ok(Exit::SUCCESS),
            ended => ended.map_err(|error| follow::job::disconnected(error, id))?,
        };
        let fields =
            json!({ "job_id": id, "status": job.status, "dropped_bytes": job.dropped_bytes });
        if transcript.print(&fields)? == Exit::SUCCESS && job.status.is_final() {
            follow::job::acknowledge(cx, Acknowledge { job: id.to_string() }).await;
        }
        if self.follow && !cx.json {
            follow::job::conclude(cx, job, Wants::default()).await?;
        }
        Ok(Exit::SUCCESS)
    }
}

/// Wait for jobs to end, and exit with the code that `run` would
#[derive(Debug, clap::Args)]
#[command(after_help = "\
With several ids it waits for all of them, and exits with the code of the first
in the list that did not succeed. Ctrl-C ends the wait, not the jobs.

Examples:
  id=$(pitchin run -d --file . -- make) && pitchin wait $id
  pitchin wait 3fa9 c07e")]
pub struct Wait {
    /// The id of a job or batch, a prefix of it, or `last`; up to 10,000
    #[arg(value_name = "ID", required = true)]
    jobs: Vec<String>,
}

impl Wait {
    const MAX_IDS: usize = 10_000;

    pub async fn run(self, cx: &Context) -> Outcome {
        if self.jobs.len() > Self::MAX_IDS {
            return Err(ErrorKind::Usage
                .because(format_args!("wait takes at most {} ids", Self::MAX_IDS))
                .with_hint(hint!["split them over several calls"]));
        }
        let [name] = self.jobs.as_slice() else {
            return follow::several::wait(cx, self.jobs).await;
        };
        if let Some(batch) = follow::batch::named(cx, name).await? {
            return follow::batch::wait(cx, batch).await;
        }
        let id = cx.call(Show { job: name.clone() }).await?.job_id;
        let job = follow::job::watch(cx, id, false)
            .await
            .map_err(|error| follow::job::disconnected(error, id))?;
        follow::job::conclude(cx, job, Wants::default()).await
    }
}

/// Stop a job, and keep its results so far
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin cancel last
  pitchin cancel --all --tag nightly")]
pub struct Cancel {
    /// The id of a job or batch, a prefix of it, or `last`
    #[arg(value_name = "ID", required_unless_present = "all", conflicts_with_all = ["all", "tag"])]
    job: Option<String>,
    /// Cancel every unfinished job and batch that was started on this computer
    #[arg(short, long)]
    all: bool,
    /// With --all, cancel only those with this tag
    #[arg(long, requires = "all")]
    tag: Option<String>,
}

impl Cancel {
    pub async fn run(self, cx: &Context) -> Outcome {
        let Some(name) = self.job else { return follow::several::cancel_all(cx, self.tag).await };
        let batch = match follow::batch::named(cx, &name).await {
            Err(unknown) if unknown.code == ErrorKind::NotFound => {
                return super::here::cancel(cx, name).await?.ok_or(unknown);
            }
            found => found?,
        };
        if let Some(exit) = super::here::cancel_instead(cx, &name, batch).await? {
            return Ok(exit);
        }
        if let Some(batch) = batch {
            return follow::batch::cancel(cx, batch).await;
        }
        let mut job = cx.call(jobs::Cancel { job: name }).await?;
        if cx.json {
            job = follow::job::with_all_outputs(cx, job).await?;
        }
        cx.report(&job, || describe::ending(&job))
    }
}

/// Copy a job's results to a folder
#[derive(Debug, clap::Args)]
#[command(after_help = "\
This also works for results that are waiting because their own folder has no space.

Examples:
  pitchin save last ~/reports")]
pub struct Save {
    #[command(flatten)]
    which: Which,
    /// The destination folder, which is created if necessary
    dir: PathBuf,
    /// Let results replace existing files
    #[arg(long)]
    overwrite: bool,
}

impl Save {
    pub async fn run(self, cx: &Context) -> Outcome {
        let (job, folder) = (self.which.job, absolute(&self.dir)?);
        let overwrite = self.overwrite;
        let saved = match follow::batch::named(cx, &job).await? {
            Some(batch) => cx.call(api::batches::Save { batch, folder, overwrite }).await?,
            None => cx.call(jobs::Save { job, folder, overwrite }).await?,
        };
        cx.report(&saved, || {
            let files = describe::files(saved.output_count, saved.output_bytes);
            format!("Saved {files} in {}", describe::place(&saved.output_path))
        })
    }
}

/// Remove an ended job and its logs from the history; its saved results are kept
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin rm 3fa9")]
pub struct Rm {
    #[command(flatten)]
    which: Which,
}

impl Rm {
    pub async fn run(self, cx: &Context) -> Outcome {
        let (kind, removed) = match follow::batch::named(cx, &self.which.job).await? {
            Some(batch) => ("batch", cx.call(api::batches::Remove { batch }).await?),
            None => ("job", cx.call(Remove { job: self.which.job }).await?),
        };
        let id = removed.job_id;
        cx.report(&removed, || match &removed.output_path {
            Some(path) => {
                format!("Removed {kind} {id}. Its results are still in {}", describe::place(path))
            }
            None => format!("Removed {kind} {id}."),
        })
    }
}
