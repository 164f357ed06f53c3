//! Every command, in the order of the help. A command's own type holds its help.

mod allow;
mod batch;
mod cache;
mod code;
mod community;
mod config;
mod cp;
mod credits;
mod dashboard;
mod demo;
mod doctor;
mod exec;
mod forward;
mod here;
mod http_api;
mod image;
mod job_args;
mod jobs;
mod keyring;
mod lend;
mod manual;
mod mcp;
mod node;
mod pair;
mod project;
mod receipts;
mod run;
mod service;
mod status;
mod tasks;
mod workspace;
mod workspace_args;

use std::ffi::OsString;
use std::path::PathBuf;

use api::ErrorKind;
use clap::{ArgMatches, Args, FromArgMatches};

use crate::{Context, Outcome};

/// Run container jobs on whichever of your computers is free
#[derive(Debug, clap::Parser)]
#[command(name = "pitchin", bin_name = "pitchin", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  pitchin run --file notes.txt -- wc notes.txt   Runs here in a sandbox, with no set-up
  pitchin do make test                           Runs in this folder, on your best computer
  pitchin pair                                   Add another computer
  pitchin demo                                   See two people share their computers
  pitchin help run                               More about one command")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalArgs,
}

#[derive(Debug, clap::Args)]
pub struct GlobalArgs {
    /// Print one JSON object on stdout
    #[arg(long, global = true, help_heading = "Global options", overrides_with = "json")]
    pub json: bool,
    /// The folder where the node keeps its state [env: PITCHIN_HOME]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global options")]
    pub home: Option<PathBuf>,
}

impl Arguments {
    /// Parses `words`, which start with a command's name, without building the other commands.
    /// That takes a millisecond less. For help and for errors it gives `None`.
    pub fn parse_one_command(words: Vec<OsString>) -> Option<Self> {
        let (augment, read) = Command::parser(words.first()?.to_str()?)?;
        let alone = GlobalArgs::augment_args(augment(clap::Command::new("pitchin")));
        let mut matches = alone.try_get_matches_from(words).ok()?;
        let global = GlobalArgs::from_arg_matches_mut(&mut matches).ok()?;
        Some(Self { command: read(&mut matches)?, global })
    }
}

/// Adds one command's arguments to a parser, and reads them from its matches.
type CommandParser = (fn(clap::Command) -> clap::Command, fn(&mut ArgMatches) -> Option<Command>);

macro_rules! commands {
    ($($name:ident($module:ident),)+) => {
        #[derive(Debug, clap::Subcommand)]
        pub enum Command {
            $($name($module::$name),)+
            #[command(hide = true)]
            Node(node::Node),
        }

        impl Command {
            fn parser(name: &str) -> Option<CommandParser> {
                if name.contains(char::is_uppercase) {
                    return None;
                }
                $(if name.eq_ignore_ascii_case(stringify!($name)) {
                    let parser: CommandParser = (<$module::$name as Args>::augment_args, |matches| {
                        <$module::$name>::from_arg_matches_mut(matches).ok().map(Self::$name)
                    });
                    return Some(parser);
                })+
                None
            }

            pub async fn run(self, cx: &Context) -> Outcome {
                match self {
                    $(Self::$name(command) => command.run(cx).await,)+
                    Self::Node(_) => Err(ErrorKind::Usage.because("a node cannot start a node")),
                }
            }
        }
    };
}

commands! {
    Do(project),
    Shell(project),
    Run(run),
    Code(code),
    Batch(batch),
    Jobs(jobs),
    Job(jobs),
    Logs(jobs),
    Wait(jobs),
    Cancel(jobs),
    Retry(run),
    Save(jobs),
    Rm(jobs),
    Workspace(workspace),
    Exec(exec),
    Cp(cp),
    Forward(forward),
    Trust(project),
    Tasks(tasks),
    Image(image),
    Cache(cache),
    Status(status),
    Dashboard(dashboard),
    Pair(pair),
    Join(pair),
    Keyring(keyring),
    Community(community),
    Lend(lend),
    Credits(credits),
    Receipts(receipts),
    Up(node),
    Down(node),
    Service(service),
    Doctor(doctor),
    Mcp(mcp),
    Api(http_api),
    Allow(allow),
    Config(config),
    Demo(demo),
    Completions(manual),
    Man(manual),
}
