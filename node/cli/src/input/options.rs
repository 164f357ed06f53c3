//! The options that several commands share.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use api::ErrorKind;
use api::jobs::{Out, Terms};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use protocol::job::{Placement, Wants};
use protocol::units::{Bytes, Cpus, parse_duration};

/// The heading of the options that choose a job's computer and bound it there.
pub const LIMITS: &str = "Limits and placement";

#[derive(Debug, clap::Args)]
pub struct TermsArgs {
    /// Reserve this many cores, which is also the job's limit
    #[arg(long, value_name = "N", help_heading = LIMITS, allow_negative_numbers = true)]
    cpus: Option<Cpus>,
    /// Reserve this much memory, which is also the job's limit: 512m, 2GiB
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory: Option<Bytes>,
    /// Reserve this much disk in addition to the inputs, which is also the job's limit
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    disk: Option<Bytes>,
    /// Reserve this many GPUs
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    gpus: Option<u32>,
    /// Stop the command after this long: 90s, 1h30m
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Time between SIGTERM and SIGKILL when the job is stopped [default: 10s]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Try at most this many times if computers fail, up to 100; with 1 the job never runs twice [default: 3]
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100))]
    attempts: Option<u32>,
    /// Give up if no computer takes the job in this time
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    queue_timeout: Option<Duration>,
    /// Whose computers may run the job; `auto` allows members' computers, even if the job has a secret [default: jobs.placement]
    #[arg(long, value_name = "WHOSE", help_heading = LIMITS, value_parser = placement())]
    placement: Option<Placement>,
    /// Run the job only on the named computer of yours
    #[arg(long, value_name = "NAME", help_heading = LIMITS)]
    on: Option<String>,
    /// Pay members at most this many credits in total
    #[arg(long, value_name = "CREDITS", help_heading = LIMITS, allow_negative_numbers = true)]
    #[arg(value_parser = parse_amount)]
    max_cost: Option<f64>,
}

impl From<TermsArgs> for Terms {
    fn from(args: TermsArgs) -> Self {
        let TermsArgs { cpus, memory, disk, gpus, timeout, .. } = args;
        Self {
            wants: Wants { cpus, memory, disk, gpus, timeout },
            queue_timeout: args.queue_timeout,
            placement: args.placement,
            on: args.on,
            max_cost: args.max_cost,
            grace: args.grace,
            attempts: args.attempts.and_then(NonZeroU32::new),
            lenders: None,
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct OutArgs {
    /// The folder for the results [default: pitchin-out/ID]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Let results replace existing files
    #[arg(long)]
    pub overwrite: bool,
}

impl OutArgs {
    pub fn typed(&self) -> Option<&Path> {
        self.out.as_deref()
    }

    pub fn out(&self) -> Result<Out, api::Error> {
        match &self.out {
            Some(folder) => absolute(folder).map(Out::Folder),
            None => absolute(Path::new("pitchin-out")).map(Out::Under),
        }
    }
}

/// `path` made absolute, because the node has another working folder.
pub fn absolute(path: &Path) -> Result<OsString, api::Error> {
    let absolute = std::path::absolute(path).map_err(|error| {
        ErrorKind::Usage.because(format!("cannot make {path:?} an absolute path: {error}"))
    })?;
    Ok(absolute.components().collect::<PathBuf>().into())
}

/// Parses one of a few words, which the help lists.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.into_iter().collect();
    PossibleValuesParser::new(choices.iter().map(|&(word, _)| word)).try_map(move |typed| {
        let found = choices.iter().find(|&&(word, _)| word == typed);
        found.map(|&(_, choice)| choice).ok_or("it is not one of the choices")
    })
}

fn placement() -> impl TypedValueParser<Value = Placement> {
    one_of([("auto", Placement::Auto), ("mine", Placement::Mine)])
}

/// `NaN` and `inf` are refused here, since JSON would carry them to the node as "not stated".
pub fn parse_amount(text: &str) -> Result<f64, &'static str> {
    let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite());
    amount.ok_or("write a number of credits, such as 50 or 0.5")
}
