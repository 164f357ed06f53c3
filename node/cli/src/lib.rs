//! The command line. It holds no rules: it turns arguments into calls, and replies into text.
//!
//! A command is a file in `commands` with a `clap::Args` type that has
//! `async fn run(self, cx: &Context) -> Outcome`, and a line in `commands/mod.rs`.

mod commands;
mod context;
mod exit;
mod follow;
mod input;
mod launch;
mod output;
mod usage;

use std::process::ExitCode;

use api::ErrorKind;
use clap::Parser;

use self::commands::{Arguments, Command};
use self::context::Context;
use self::exit::{Exit, Outcome};
pub use self::input::items::read_items;
pub use self::launch::RunNode;

/// Runs the command in this process's arguments. `run_node` is for the commands that become the node.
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
    // A thread may still be blocked reading from the terminal or the node.
    runtime.shutdown_background();
    outcome
}
