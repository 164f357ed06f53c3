//! The options that several commands share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use protocol::job::{Placement, Wants};
use protocol::units::{Bytes, Cpus, parse_duration};

use crate::api::jobs::{Out, Terms};
use crate::api::{self, ErrorKind};

/// The heading of the options that choose a job's computer and bound it there.
pub const LIMITS: &str = "Limits and placement";

#[derive(Debug, clap::Args)]
pub struct TermsArgs {
    /// Reserve this many cores, and use no more
    #[arg(long, value_name = "N", help_heading = LIMITS, allow_negative_numbers = true)]
    cpus: Option<Cpus>,
    /// Reserve this much memory, and use no more: 512m, 2GiB
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    memory: Option<Bytes>,
    /// Reserve this much disk beyond the inputs, and write no more
    #[arg(long, value_name = "SIZE", help_heading = LIMITS)]
    disk: Option<Bytes>,
    /// Reserve this many GPUs
    #[arg(long, value_name = "N", help_heading = LIMITS)]
    gpus: Option<u32>,
    /// Stop the command after this long: 90s, 1h30m
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Give up if no computer takes the job in this time
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse_duration)]
    queue_timeout: Option<Duration>,
    /// Whose computers may run it
    #[arg(long, value_name = "WHOSE", help_heading = LIMITS, value_parser = placement())]
    placement: Option<Placement>,
    /// Run it only on this computer of yours
    #[arg(long, value_name = "NAME", help_heading = LIMITS)]
    on: Option<String>,
    /// Pay members no more than this in all
    #[arg(long, value_name = "CREDITS", help_heading = LIMITS, allow_negative_numbers = true)]
    #[arg(value_parser = super::credits::parse_amount)]
    max_cost: Option<f64>,
}

impl From<TermsArgs> for Terms {
    fn from(args: TermsArgs) -> Self {
        let TermsArgs { cpus, memory, disk, gpus, timeout, queue_timeout, placement, on, max_cost } =
            args;
        let wants = Wants { cpus, memory, disk, gpus, timeout };
        Self { wants, queue_timeout, placement, on, max_cost }
    }
}

#[derive(Debug, clap::Args)]
pub struct OutArgs {
    /// Where results go [default: pitchin-out/ID]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Let results replace files that are there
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

/// `path` as the node, which has another working folder, needs it.
pub fn absolute(path: &Path) -> Result<OsString, api::Error> {
    let absolute = std::path::absolute(path).map_err(|error| {
        ErrorKind::Usage.because(format!("cannot tell where {path:?} is from here: {error}"))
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
