//! `completions` and `man`. Both are generated from the help, so they are never out of date.

use std::io::{self, Write};

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::roff::{Roff, roman};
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
    /// The shell to print the script for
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

/// One page for all commands, where `clap_mangen` alone would write a page for each.
fn page() -> String {
    let mut top = public().disable_help_subcommand(true);
    top.build();
    let man = clap_mangen::Man::new(top.clone());
    format!(
        include_str!("manual.roff"),
        release = env!("CARGO_PKG_VERSION"),
        options = render(|roff| man.render_options_section(roff)).trim_end(),
        commands = top.get_subcommands().map(section).collect::<String>().trim_end()
    )
}

/// The section about `command`, followed by those about its subcommands.
fn section(command: &Command) -> String {
    let own = command.clone().mut_args(|argument| {
        let is_common = argument.is_global_set() || argument.get_id() == "help";
        if is_common { argument.hide(true) } else { argument }
    });
    let man = clap_mangen::Man::new(own);
    let body = render(|roff| {
        man.render_synopsis_section(roff)?;
        man.render_description_section(roff)?;
        man.render_options_section(roff)
    });
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let mut page = Roff::new().control("SH", [name]).to_roff() + &body.replace("\n.SH ", "\n.SS ");
    if let Some(examples) = command.get_after_help() {
        let mut roff = Roff::new();
        roff.control("PP", []).control("nf", []).text([roman(examples.to_string())]);
        page += &roff.control("fi", []).render();
    }
    page + &command.get_subcommands().map(section).collect::<String>()
}

fn render(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> String {
    let mut roff = Vec::new();
    write(&mut roff).expect("writing to memory does not fail");
    String::from_utf8_lossy(&roff).into()
}
