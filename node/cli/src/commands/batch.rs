//! `batch`.

use std::num::NonZeroU32;
use std::path::Path;

use api::ErrorKind;
use api::batches::{DryRun, Inputs, Start, Whose, Work};
use api::jobs::{Out, Submit};
use protocol::template::candidates;
use protocol::text::counted;
use serde_json::Value;

use super::job_args::{JobArgs, ProgramArgs, describe_plan};
use crate::input::braces;
use crate::input::items::ItemsArgs;
use crate::input::options::{LIMITS, absolute};
use crate::input::stdin::Spooled;
use crate::{Context, Exit, Outcome, follow};

/// Run one job for each item, spread over all free computers
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "pitchin batch [IMAGE] ITEMS [OPTIONS] -- COMMAND...\n       \
                      pitchin batch --task ID ITEMS [OPTIONS]",
    after_help = "\
The command, --env and --out take placeholders: {}, {COLUMN} and {position}, and
with --each also {stem}, {ext}, {path} and {dir}. A value stays one argument,
also inside the script of `sh -c`.

Output is printed item by item, in input order. Results merge into --out: a name
that several items produce goes to POSITION/NAME, and a failed item's files to
failed/POSITION/. The exit code is 0 only if every item succeeded, and
`pitchin retry` runs the others again.

Examples:
  pitchin batch ffmpeg-image --each clips/*.mov --out webm -- ffmpeg -i {} out/{stem}.webm
  pitchin batch --each clips/*/*.mov --out 'webm/{dir}' -- ffmpeg -i {} out/{stem}.webm
  pitchin batch --range 1..100 --file sim.py -- python3 sim.py --seed {}
  pitchin batch --items runs.csv --out 'runs/{name}' -- sh -c './fit {rate} > out/log'
  pitchin batch --via desk --each clips/*.mov -d -- ffmpeg -i {} out/{stem}.webm
  pitchin batch --task extract --lines urls.txt"
)]
pub struct Batch {
    /// Run this task, with each item as its inputs; `pitchin tasks` lists them
    #[arg(long, value_name = "ID", conflicts_with_all = JobArgs::NOT_FOR_TASKS)]
    task: Option<String>,
    /// Set this input of the task for every item; repeatable
    #[arg(long, value_name = "NAME=VALUE", requires = "task", value_parser = input)]
    input: Vec<(String, Value)>,
    #[command(flatten)]
    program: ProgramArgs,
    #[command(flatten)]
    job: JobArgs,
    /// Run at most this many items at once [default: every free core]
    #[arg(long, value_name = "N", help_heading = LIMITS, value_parser = at_least_one)]
    concurrency: Option<NonZeroU32>,
    #[command(flatten)]
    items: ItemsArgs,
}

impl Batch {
    pub async fn run(self, cx: &Context) -> Outcome {
        let (detach, dry_run, takes_stdin) = (self.job.detach, self.job.dry_run, self.job.stdin);
        let (out, out_below) = split(self.job.out.typed())?;
        let typed_out =
            self.job.out.typed().unwrap_or(Path::new("")).to_string_lossy().into_owned();
        let mut job = self.job.into_submit()?;
        self.program.complete(&mut job);
        let texts = job.command.iter().chain(job.env.values()).chain(&out_below);
        let named = texts.flat_map(|text| candidates(text)).filter(|name| *name != "position");
        let named: Vec<_> = named.collect();
        let items = match self.items.in_mounts(cx, &job).await? {
            Some(items) => items,
            None => self.items.read(&named)?,
        };
        braces::check_out(&typed_out, &items)?;
        for warning in braces::warnings(&job, &items, &named) {
            cx.explain(&warning.text, warning.hint.as_ref());
        }
        let stdin = (takes_stdin && !dry_run).then(|| Spooled::read(cx)).transpose()?;
        job.stdin = stdin.as_ref().map(Spooled::path);
        let count = items.rows.len() as u64;
        let start = Start {
            items,
            out: out.unwrap_or(job.out.clone()),
            out_below,
            overwrite: job.overwrite,
            tag: job.tag.clone(),
            key: job.key.clone(),
            deterministic: job.deterministic,
            concurrency: self.concurrency,
            max_cost: job.terms.max_cost.take(),
            via: job.via.take(),
            work: match self.task {
                Some(id) => {
                    let (defaults, terms) = (Inputs::from_iter(self.input), Box::new(job.terms));
                    let folder = absolute(Path::new("."))?;
                    Work::Task { id, defaults, folder, terms }
                }
                None => Work::Command(Box::new(Submit { key: None, ..job })),
            },
        };
        if !dry_run {
            return follow::batch::start(cx, start, Whose::All, detach).await;
        }
        let plan = cx.call(DryRun(start)).await?;
        let mut reply = serde_json::json!(plan);
        reply["items"] = count.into();
        cx.report(&reply, || {
            format!("{}. The first:\n{}", counted(count, "item"), describe_plan(&plan))
        })?;
        Ok(if plan.possible { Exit::SUCCESS } else { Exit::FAILURE })
    }
}

/// Splits `--out` into a fixed folder and a template, at the first component that has a brace.
fn split(typed: Option<&Path>) -> Result<(Option<Out>, Option<String>), api::Error> {
    let Some((fixed, below)) = typed.and_then(api::each::split_out) else {
        return Ok((None, None));
    };
    let fixed = Path::new(".").join(fixed);
    let below = below.into_os_string().into_string();
    let below =
        below.map_err(|_| ErrorKind::Usage.because("an --out with placeholders must be UTF-8"))?;
    Ok((Some(Out::Folder(absolute(&fixed)?)), Some(below)))
}

fn at_least_one(text: &str) -> Result<NonZeroU32, &'static str> {
    text.parse().map_err(|_| "write a whole number, 1 or more")
}

fn input(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
