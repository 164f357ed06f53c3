//! Help, the version and wrong usage, which `--json` covers too.

use api::ErrorKind;
use clap::error::ErrorKind as Clap;
use protocol::hint;
use serde_json::json;

use crate::output::console::lines;
use crate::{Context, Exit};

/// Shows what stopped the parsing of the arguments.
pub fn explain(error: &clap::Error) -> Exit {
    let ours: Vec<_> = std::env::args_os().skip(1).take_while(|word| word != "--").collect();
    let has = |wanted| ours.iter().any(|word| word == wanted);
    let cx = Context::new(has("--json"), None);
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
        kind => {
            let for_people =
                |part: &&str| part.starts_with("Usage:") || part.starts_with("For more");
            let parts = text.trim_start_matches("error: ").split("\n\n");
            let parts: Vec<_> = parts.filter(|part| !(cx.json && for_people(part))).collect();
            let message = lines(&parts.join("\n").trim_end().replace("\nUsage:", "\n\nUsage:"));
            let dashes = ours.len() + 1 < std::env::args_os().len();
            if kind == Clap::UnknownArgument && has("run") && !dashes {
                let cause = message.lines().next().unwrap_or_default();
                let hint =
                    hint!["the job's command goes after `--`, as in `pitchin run alpine -- ls -l`"];
                return cx.fail(&ErrorKind::Usage.because(cause).with_hint(hint));
            }
            Err(ErrorKind::Usage.because(message))
        }
    };
    shown.unwrap_or_else(|error| cx.fail(&error))
}
