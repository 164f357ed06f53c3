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
mod ports;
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
    let parsed = Arguments::parse_one_command(std::env::args_os().skip(1).collect());
    let arguments = match parsed.map_or_else(Arguments::try_parse, Ok) {
        Ok(arguments) => arguments,
        Err(error) => return usage::explain(&error).into(),
    };
    let cx = Context::new(arguments.global.json, arguments.global.home);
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;
    use hints::Reader;
    use protocol::hint::{Action, Param};

    use super::*;

    pub fn has_flag(command: &clap::Command, flag: &str) -> bool {
        command.get_arguments().any(|argument| argument.get_long() == Some(flag))
            || command.get_subcommands().any(|command| has_flag(command, flag))
    }

    #[test]
    fn a_command_that_is_parsed_alone_is_read_as_it_is_among_the_others() {
        let alone =
            |typed: &str| Arguments::parse_one_command(typed.split(' ').map(Into::into).collect());
        for typed in [
            "exec --json lab --home /h -- ls --json",
            "do -p 80 ls -l --json",
            "run --json --json box -- true",
            "workspace --home /h ls --json",
            "status",
        ] {
            let whole = Arguments::try_parse_from(format!("pitchin {typed}").split(' ')).unwrap();
            assert_eq!(format!("{:?}", alone(typed).unwrap()), format!("{whole:?}"));
        }
        for typed in ["Status", "status --help", "status --typo", "--json status", "workspace help"]
        {
            assert!(alone(typed).is_none(), "{typed}");
        }
    }

    #[test]
    fn hints_name_only_commands_and_flags_that_exist() {
        let params = Param::ALL.iter().map(|&param| protocol::hint![param]);
        for hint in params.chain(Action::ALL.iter().map(|&action| protocol::hint![action])) {
            let text = Reader::Terminal.word(&hint).unwrap();
            let mut command = &Arguments::command();
            for word in text.trim_matches('`').split(' ') {
                if let Some(flag) = word.strip_prefix("--").filter(|flag| !flag.is_empty()) {
                    assert!(has_flag(command, flag), "{text}");
                } else if text.starts_with("`pitchin")
                    && word != "pitchin"
                    && word != word.to_uppercase()
                {
                    command = command.find_subcommand(word).expect(&text);
                }
            }
        }
    }
}
