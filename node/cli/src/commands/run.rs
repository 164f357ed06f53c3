//! `run` and `retry`.

use std::num::NonZeroU32;

use api::batches::Whose;
use api::jobs;
use api::jobs::{Submit, Terms};
use content::project::PortMapping;

use super::job_args::{JobArgs, ProgramArgs};
use crate::follow::attached::terminal;
use crate::input::options::TermsArgs;
use crate::{Context, Outcome, follow};

/// Run a command in a sandbox, on whichever computer is free
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "pitchin run [IMAGE] [OPTIONS] -- COMMAND...",
    after_help = "\
The job starts in /work, which holds its input files. Files that it writes to
/work/out are returned. Ctrl-C cancels it; closing the terminal does not.

The exit code is the job's own, or: 124 timed out, 125 could not be run,
127 no such command, 130 cancelled, 137 out of memory.

Examples:
  pitchin run --file notes.txt -- wc notes.txt
  pitchin run python:3.12-slim -f train.py -f data/ --out results -- python train.py
  pitchin run -d --cpus 4 --memory 8g --file . --gitignore -- make check
  gzip -dc words.gz | pitchin run -i -- sort -u
  pitchin run -it -p 8000 python:3.12-slim -- bash"
)]
pub struct Run {
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    job: JobArgs,
    /// Give the job a terminal, on one of your own computers; it ends if you close yours
    #[arg(short, long, conflicts_with_all = ["detach", "via", "key", "deterministic"])]
    tty: bool,
    /// Serve this port of the job on this computer's loopback; repeatable
    #[arg(short, long, value_name = "[LOCAL:]PORT", conflicts_with_all = ["detach", "via"])]
    publish: Vec<PortMapping>,
    /// If the job fails, keep its files as a stopped workspace that is named after it
    #[arg(long)]
    debug: bool,
}

impl Run {
    pub async fn run(self, cx: &Context) -> Outcome {
        let Self { program, job, tty, publish, debug } = self;
        let complete = |job: &mut Submit| {
            program.complete(job);
            job.debug = debug;
            job.tty = tty;
            if tty {
                // Another attempt would not get what was typed into the first.
                job.terms.attempts.get_or_insert(NonZeroU32::MIN);
                for (name, value) in terminal::variables(true) {
                    job.env.entry(name).or_insert(value);
                }
            }
        };
        job.submit(cx, &publish, complete).await
    }
}

/// Rerun a failed or cancelled job, with the current contents of its files
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The new job keeps every limit that you do not set again. For a batch, only the
items that did not succeed run again; with --again all do, in a new batch.

Examples:
  pitchin retry last
  pitchin retry 3fa9 --memory 16g --overwrite
  pitchin retry --again last")]
pub struct Retry {
    /// The id of a job or batch, a prefix of it, or `last`
    id: String,
    /// Run it even if it succeeded, and use no cached result
    #[arg(long)]
    again: bool,
    /// Let results replace existing files
    #[arg(long)]
    overwrite: bool,
    /// Print the new job's id and return at once
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    terms: TermsArgs,
}

impl Retry {
    pub async fn run(self, cx: &Context) -> Outcome {
        let Self { id, again, overwrite, detach, terms } = self;
        let terms = Terms::from(terms);
        if let Some(batch) = follow::batch::named(cx, &id).await? {
            let logs = if again { Whose::All } else { Whose::Retried };
            let retry = api::batches::Retry { batch, terms, overwrite, again };
            return follow::batch::start(cx, retry, logs, detach).await;
        }
        let stated = terms.wants;
        let retry = jobs::Retry { job: id, terms, overwrite, unattended: detach, again };
        follow::job::start(cx, retry, stated, detach).await
    }
}
