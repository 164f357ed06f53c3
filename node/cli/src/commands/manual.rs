//! `completions` and `man`. Both are made from the help, so neither can fall behind it.

use std::fmt::Write;

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use super::Arguments;
use crate::{Context, Outcome};

/// Print a script that completes commands and options in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  echo 'source <(pitchin completions bash)' >>~/.bashrc
  echo 'source <(pitchin completions zsh)' >>~/.zshrc
  pitchin completions fish >~/.config/fish/completions/pitchin.fish")]
pub struct Completions {
    /// The shell that will read it
    shell: Shell,
}

impl Completions {
    pub async fn run(self, cx: &Context) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut public(), "pitchin", &mut script);
        let script = String::from_utf8_lossy(&script);
        cx.report(&json!({ "shell": self.shell.to_string(), "script": script }), || &script)
    }
}

/// Print the manual page, for `man`
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin man | man -l -
  pitchin man >~/.local/share/man/man1/pitchin.1")]
pub struct Man;

impl Man {
    pub async fn run(self, cx: &Context) -> Outcome {
        let page = page();
        cx.report(&json!({ "page": page }), || &page)
    }
}

/// The command line without its hidden commands, which a completion script would offer.
fn public() -> Command {
    let all = Arguments::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set());
    Command::new("pitchin")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments().cloned())
        .subcommands(shown.cloned())
}

fn page() -> String {
    let mut top = public().disable_help_subcommand(true);
    top.build();
    let (mut options, mut commands) = (String::new(), String::new());
    top.get_arguments().for_each(|option| add_argument(&mut options, option));
    top.get_subcommands().for_each(|command| add_command(&mut commands, command));
    format!(
        include_str!("manual.roff"),
        release = env!("CARGO_PKG_VERSION"),
        options = options.trim_end(),
        commands = commands.trim_end()
    )
}

fn add_command(page: &mut String, command: &Command) {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let usage = command.clone().render_usage().to_string();
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let _ = writeln!(page, ".SS {}\n{}.", escaped(name), escaped(&about));
    add_verbatim(page, &usage);
    let own = command.get_arguments().filter(|it| !it.is_global_set() && it.get_id() != "help");
    own.filter(|it| !it.is_hide_set()).for_each(|argument| add_argument(page, argument));
    if let Some(more) = command.get_after_help() {
        add_verbatim(page, &more.to_string());
    }
    let inner = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
    inner.for_each(|inner| add_command(page, inner));
}

fn add_argument(page: &mut String, argument: &Arg) {
    let short = argument.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let values: Vec<_> =
        argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
    if !values.is_empty() {
        help += &format!(": {}", values.join(", "));
    }
    if let ([default], true) = (argument.get_default_values(), argument.get_action().takes_values())
    {
        help += &format!(" [default: {}]", default.to_string_lossy());
    }
    let term = escaped(&format!("{short}{argument}"));
    let _ = writeln!(page, ".TP\n\\fB{term}\\fR\n{}", escaped(&help));
}

fn add_verbatim(page: &mut String, text: &str) {
    let _ = writeln!(page, ".PP\n.nf\n{}\n.fi", escaped(text));
}

/// `text` as roff that prints it as it is, so that an example can be copied.
fn escaped(text: &str) -> String {
    let mut roff = String::new();
    for character in text.chars() {
        match character {
            '.' if roff.is_empty() || roff.ends_with('\n') => roff += r"\&.",
            '\\' => roff += r"\e",
            '-' => roff += r"\-",
            '\'' => roff += r"\(aq",
            '`' => roff += r"\(ga",
            '~' => roff += r"\(ti",
            '^' => roff += r"\(ha",
            _ if character.is_ascii() => roff.push(character),
            _ => roff += &format!(r"\[u{:04X}]", u32::from(character)),
        }
    }
    roff
}
