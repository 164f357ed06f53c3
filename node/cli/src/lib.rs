//! The command line. It holds no rules: it turns arguments into calls, and replies into text.
//!
//! A command is a file with a `clap::Args` type that has
//! `async fn run(self, cx: &Context) -> Outcome`, and a line in `commands.rs`.

mod allow;
mod batch;
mod batches;
mod cache;
mod code;
mod commands;
mod community;
mod config;
mod console;
mod context;
mod credits;
mod dashboard;
mod demo;
mod describe;
mod doctor;
mod exit;
mod follow;
mod image;
mod input;
mod interrupt;
mod items;
mod job_args;
mod jobs;
mod keyring;
mod launch;
mod lend;
mod manual;
mod mcp;
mod node;
mod options;
mod pair;
mod progress;
mod prompt;
mod receipts;
mod run;
mod service;
mod status;
mod stdin;
mod table;
mod tasks;
mod transcript;
mod usage;
mod via;

use std::path::PathBuf;
use std::process::ExitCode;

use api::ErrorKind;
use clap::Parser;

use self::commands::Command;
use self::context::Context;
use self::exit::Exit;
pub use self::items::read_items;
pub use self::launch::RunNode;
use self::table::Table;

/// How a command ends: with a code after its own output, or with an error to show.
type Outcome = Result<Exit, api::Error>;

/// Run container jobs on whichever of your computers is free
#[derive(Debug, Parser)]
#[command(name = "pitchin", bin_name = "pitchin", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  pitchin run --file notes.txt -- wc notes.txt   Needs no set-up: runs here, sandboxed
  pitchin pair                                   Add another computer
  pitchin demo                                   See two people share their computers
  pitchin help run                               More about one command")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object on stdout
    #[arg(long, global = true, help_heading = "Global options", overrides_with = "json")]
    json: bool,
    /// The folder of the node's state [env: PITCHIN_HOME]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global options")]
    home: Option<PathBuf>,
}

/// Carries out this process's arguments. `run_node` is for the commands that become the node.
pub fn main(run_node: RunNode) -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return usage::explain(&error).into(),
    };
    let cx = Context::new(arguments.json, arguments.home);
    let outcome = match arguments.command {
        // These two become the node, which builds a runtime of its own.
        Command::Node(node) => node.serve(&cx, run_node),
        Command::Up(up) if up.foreground => up.serve(&cx, run_node),
        command => on_one_thread(command.run(&cx)),
    };
    outcome.unwrap_or_else(|error| cx.fail(&error)).into()
}

fn on_one_thread(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| ErrorKind::Node.because(error))?;
    let outcome = runtime.block_on(command);
    // A thread may still be reading from a person or a node that says nothing.
    runtime.shutdown_background();
    outcome
}
