//! `run` and `retry`.

use api::batches::Whose;
use api::jobs;
use api::jobs::Terms;

use super::job_args::{JobArgs, ProgramArgs};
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
  gzip -dc words.gz | pitchin run -i -- sort -u"
)]
pub struct Run {
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    job: JobArgs,
}

impl Run {
    pub async fn run(self, cx: &Context) -> Outcome {
        self.job.submit(cx, |job| self.program.complete(job)).await
    }
}

/// Rerun a failed or cancelled job, with the current contents of its files
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The new job keeps every limit that you do not set again. For a batch, only the
items that did not succeed run again.

Examples:
  pitchin retry last
  pitchin retry 3fa9 --memory 16g --overwrite")]
pub struct Retry {
    /// The id of a job or batch, a prefix of it, or `last`
    id: String,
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
        let terms = Terms::from(self.terms);
        if let Some(batch) = follow::batch::named(cx, &self.id).await? {
            let again = api::batches::Retry { batch, terms, overwrite: self.overwrite };
            return follow::batch::start(cx, again, Whose::Retried, self.detach).await;
        }
        let stated = terms.wants;
        let again =
            jobs::Retry { job: self.id, terms, overwrite: self.overwrite, unattended: self.detach };
        follow::job::start(cx, again, stated, self.detach).await
    }
}
