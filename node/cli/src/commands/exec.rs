//! `exec`.

use std::collections::BTreeMap;
use std::time::Duration;

use api::workspaces::{self, Entered};
use hints::Reader;
use protocol::units::parse_duration;
use protocol::workspace::exec::{Command, Program};
use serde::Serialize;

use super::job_args::variables;
use crate::follow::attached::{self, Verdict, terminal};
use crate::follow::transcript::Transcript;
use crate::{Context, Exit, Outcome};

/// Run a command in a workspace or in a running job
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "pitchin exec [OPTIONS] TARGET -- COMMAND...",
    after_help = "\
A stopped workspace is started again. Processes that the command leaves in the
background keep running. The exit codes are those of `pitchin run`.

Examples:
  pitchin exec lab -- python train.py
  pitchin exec -it last -- top
  pitchin exec -d lab -- python -m http.server 8000
  tar -c src | pitchin exec -i lab -- tar -x"
)]
pub struct Exec {
    /// A workspace's name or id, a running job's id, or `last`
    target: String,
    /// The program and its arguments [default with --tty: bash, or else sh]
    #[arg(trailing_var_arg = true, required_unless_present = "tty")]
    command: Vec<String>,
    /// Give the command this command's standard input
    #[arg(short = 'i', long, alias = "interactive")]
    stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    tty: bool,
    /// Start the command and return at once; its output is discarded
    #[arg(short, long, conflicts_with_all = ["stdin", "tty"])]
    detach: bool,
    /// Run as this user of the image, by name or number [default: the target's user]
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Start in this folder [default: the target's working folder]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    /// Set an environment variable; NAME alone copies your value; repeatable
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Stop the command after this long: 90s, 1h30m
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    entered: Option<Entered>,
    #[serde(flatten)]
    verdict: Verdict,
}

impl Exec {
    pub async fn run(self, cx: &Context) -> Outcome {
        let mut env = if self.tty { terminal::variables(true) } else { BTreeMap::new() };
        env.extend(variables(&self.env)?);
        let program =
            if self.command.is_empty() { Program::Shell } else { Program::Words(self.command) };
        let command = Command {
            program,
            env,
            user: self.user,
            workdir: self.workdir,
            terminal: self.tty.then(terminal::size),
            timeout: self.timeout,
            detach: self.detach,
        };
        let request = workspaces::Exec { target: self.target, command };
        let mut transcript = Transcript::new(cx)?;
        let mut signals = attached::listen()?;
        let ran = attached::run(cx, request, self.stdin, &mut signals, &mut transcript).await?;
        let (verdict, entered) = match ran {
            Ok(ran) => (Verdict::of(&ran.end, &ran.entered.ran_on), Some(ran.entered)),
            Err(signal) => (Verdict::cancelled(Exit::signalled(signal)), None),
        };
        verdict.explain(cx);
        let exit = verdict.exit;
        let printed = transcript.print(&Reader::Terminal.json(&Report { entered, verdict }))?;
        Ok(if printed == Exit::SUCCESS { exit } else { printed })
    }
}
