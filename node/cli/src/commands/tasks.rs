//! `tasks`.

use std::fs::{self, File};
use std::io::{self, Write};

use api::ErrorKind;
use api::tasks::{EXAMPLES, List, TaskInfo};
use protocol::text::printable;
use serde_json::Value;

use crate::output::describe;
use crate::output::table::Table;
use crate::{Context, Outcome};

/// List the built-in tasks and your own
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A task is a job with named inputs, for `pitchin batch --task` and for assistants.
Your own are the files tasks/ID.toml in pitchin's home.

Examples:
  pitchin tasks --examples                Add three files to start from
  pitchin tasks thumbnail                 Show its inputs
  pitchin batch --task thumbnail --input size=256 --each photos/*.jpg --out small")]
pub struct Tasks {
    /// A task's id, or words to search for
    query: Option<String>,
    /// Add the example task files, without replacing existing ones
    #[arg(long)]
    examples: bool,
}

impl Tasks {
    pub async fn run(self, cx: &Context) -> Outcome {
        if self.examples {
            add_examples(cx)?;
        }
        let found = cx.call(List { query: self.query.clone() }).await?;
        found.broken.iter().for_each(|broken| cx.warn(broken.to_string()));
        let named = found.tasks.iter().find(|task| Some(&task.id) == self.query.as_ref());
        cx.report(&found, || match named {
            Some(task) => describe(task),
            None if found.tasks.is_empty() => "No task matches; `pitchin tasks` lists all.".into(),
            None => list(&found.tasks),
        })
    }
}

fn add_examples(cx: &Context) -> Result<(), api::Error> {
    let folder = cx.home()?.tasks();
    for (name, text) in EXAMPLES {
        let path = folder.join(name);
        match fs::create_dir_all(&folder).and_then(|()| File::create_new(&path)) {
            Err(there) if there.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
            // A file that is left empty would be a broken task, and never be written again.
            Ok(mut file) => {
                file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(&path)))
            }
        }
        .map_err(|error| ErrorKind::Output.because(format!("cannot write {path:?}: {error}")))?;
    }
    cx.note(format!("The examples are in {}.", folder.display()));
    Ok(())
}

fn list(tasks: &[TaskInfo]) -> String {
    let mut table = Table::new(["TASK", "STATE", "DOES"]);
    for task in tasks {
        let first = task.description.split_inclusive(". ").next().unwrap_or_default();
        table.row([task.id.as_str(), if task.ready { "" } else { "off" }, first]);
    }
    table.to_string()
}

fn describe(task: &TaskInfo) -> String {
    let (schema, mut table) =
        (&task.input_schema, Table::new(["INPUT", "TYPE", "DEFAULT", "ABOUT"]));
    let required = schema.get("required").and_then(Value::as_array);
    for (name, input) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let text = |key: &str| input[key].as_str().unwrap_or_default().to_owned();
        let default = match required.is_some_and(|all| all.iter().any(|it| it == name)) {
            true => "required".into(),
            false => input.get("default").map(Value::to_string).unwrap_or_default(),
        };
        let kind = input.get("enum").map_or_else(|| text("type"), Value::to_string);
        table.row([name.clone(), kind, default, text("description")]);
    }
    let problem = task.problem.as_ref().map(describe::notice);
    let about = [&task.description, &task.price].into_iter().chain(&problem).chain(&task.file);
    format!("{}\n{table}", about.map(|line| printable(line) + "\n").collect::<String>())
}
