//! Help, the version and wrong usage, which `--json` covers too.

mod docker;
mod habits;

use api::ErrorKind;
use clap::error::{ContextKind, ErrorKind as Clap};
use protocol::hint;
use serde_json::json;

use crate::output::console::lines;
use crate::{Context, Exit};

const COMMAND_GOES_LAST: &str =
    "the job's command goes after `--`, as in `pitchin run alpine -- ls -l`";

/// Shows what stopped the parsing of the arguments.
pub fn explain(error: &clap::Error) -> Exit {
    let mut ours = std::env::args_os().skip(1).take_while(|word| word != "--");
    let cx = Context::new(ours.any(|word| word == "--json"), None);
    let text = error.render().to_string();
    if !cx.json && !text.starts_with("error: ") {
        // A closed pipe is not an error here.
        let _ = error.print();
        return if error.use_stderr() { Exit::USAGE } else { Exit::SUCCESS };
    }
    let shown = match error.kind() {
        Clap::DisplayHelp => cx.report(&json!({ "help": text }), String::new),
        Clap::DisplayVersion => {
            cx.report(&json!({ "version": env!("CARGO_PKG_VERSION") }), String::new)
        }
        _ => Err(refusal(error, &text, cx.json)),
    };
    shown.unwrap_or_else(|error| cx.fail(&error))
}

/// clap's `text` as an error. Where we know the next step better, our hint replaces clap's tips.
fn refusal(error: &clap::Error, text: &str, json: bool) -> api::Error {
    let for_people = |part: &&str| part.starts_with("Usage:") || part.starts_with("For more");
    let parts = text.trim_start_matches("error: ").split("\n\n");
    let parts: Vec<_> = parts.filter(|part| !(json && for_people(part))).collect();
    let words: Vec<_> = std::env::args_os().skip(1).map(|it| it.to_string_lossy().into()).collect();
    let line = habits::read(&words);
    let mut advice = line.advice;
    if error.kind() == Clap::UnknownArgument && ["run", "batch"].contains(&line.command.as_str()) {
        if !words.iter().any(|word| word == "--") {
            advice.push(COMMAND_GOES_LAST.into());
        } else if advice.is_empty() {
            // clap's tip to pass it as a value would make it the job's command.
            advice.push(match error.get(ContextKind::SuggestedArg) {
                Some(similar) => format!("did you mean {similar}?"),
                None => format!("`pitchin help {}` lists the options", line.command),
            });
        }
    }
    if advice.is_empty() {
        let message = parts.join("\n").trim_end().replace("\nUsage:", "\n\nUsage:");
        return ErrorKind::Usage.because(lines(&message));
    }
    let cause = parts.first().map_or("", |cause| cause.trim_end());
    ErrorKind::Usage.because(lines(cause)).with_hint(hint![advice.join("; ")])
}
