//! The request that starts a batch.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::{MAIN_SEPARATOR_STR, Path};

use protocol::batch::MAX_ITEMS;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::sandbox::{cannot_send, resolve};
use super::{JobRequest, usage};
use crate::batches::{Inputs, Start, Table, Work};
use crate::each::split_out;
use crate::jobs::Submit;
use crate::{Error, ErrorKind};

/// The most values in a table, which has one for each column of each item.
const MAX_CELLS: usize = 4_000_000;

/// A batch, with the options of `pitchin batch`. Give one of `items` and `each`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchRequest {
    /// What each item runs. Its `command`, `env` and `out` take placeholders.
    pub job: JobRequest,
    /// Plain values, each of which is `{}`, or objects, whose values are `{NAME}`.
    #[schemars(length(min = 1, max = MAX_ITEMS))]
    items: Option<Vec<Value>>,
    /// Absolute paths of files or folders. Each is sent to a job of its own, as `{}`.
    #[schemars(length(min = 1, max = MAX_ITEMS))]
    each: Option<Vec<String>>,
    /// A task to run, with each item as its inputs. `job` then has no command, image or files.
    task: Option<String>,
    /// The inputs of `task` that all items share.
    defaults: Inputs,
    /// The most items that run at once. By default every free core is used.
    #[schemars(range(min = 1, max = MAX_ITEMS))]
    concurrency: Option<u32>,
}

impl BatchRequest {
    /// The call, which the caller gives a copy of [`JobRequest::stdin_path`]. Blocks.
    pub fn into_start(mut self) -> Result<Start, Error> {
        if self.task.is_some() && !self.job.suits_a_task() {
            return Err(usage("with `task`, `job` can state only limits, placement and outputs"));
        }
        if self.task.is_none() && !self.defaults.is_empty() {
            return Err(usage("`defaults` needs a `task`"));
        }
        let items = match (self.items, self.each) {
            (Some(items), None) => table_of_values(items)?,
            (None, Some(paths)) => table_of_files(&paths)?,
            _ => return Err(usage("give exactly one of `items` and `each`")),
        };
        let mut out_below = None;
        if let Some((fixed, below)) = self.job.out.as_deref().map(Path::new).and_then(split_out) {
            self.job.out = Some(fixed.to_string_lossy().into_owned());
            out_below = Some(below.to_string_lossy().into_owned());
        }
        let mut job = self.job.into_submit()?;
        Ok(Start {
            items,
            out: job.out.clone(),
            out_below,
            overwrite: job.overwrite,
            tag: job.tag.clone(),
            key: job.key.take(),
            deterministic: job.deterministic,
            concurrency: self.concurrency.and_then(NonZeroU32::new),
            max_cost: job.terms.max_cost.take(),
            via: job.via.take(),
            work: work(job, self.task, self.defaults),
        })
    }
}

fn work(job: Submit, task: Option<String>, defaults: Inputs) -> Work {
    match task {
        Some(id) => {
            let (folder, terms) = (MAIN_SEPARATOR_STR.into(), Box::new(job.terms));
            Work::Task { id, defaults, folder, terms }
        }
        None => Work::Command(Box::new(job)),
    }
}

fn table_of_values(items: Vec<Value>) -> Result<Table, Error> {
    let objects: Vec<_> = items.iter().filter_map(Value::as_object).collect();
    if objects.is_empty() {
        let rows = items.into_iter().map(|value| vec![value]).collect();
        return Ok(Table { columns: vec![String::new()], rows, ..Table::default() });
    }
    if objects.len() < items.len() {
        return Err(usage("either all `items` are objects, or none is"));
    }
    let (mut columns, mut seen) = (Vec::<String>::new(), BTreeSet::new());
    for name in objects.iter().flat_map(|object| object.keys()) {
        if seen.insert(name) {
            columns.push(name.clone());
        }
    }
    if columns.len().saturating_mul(objects.len()) > MAX_CELLS {
        let why = format!("the number of `items` times that of their names is over {MAX_CELLS}");
        return Err(ErrorKind::Usage.because(why));
    }
    let row = |item: &Inputs| -> Vec<Value> {
        columns.iter().map(|name| item.get(name).cloned().unwrap_or_default()).collect()
    };
    let rows = objects.into_iter().map(row).collect();
    Ok(Table { columns, rows, ..Table::default() })
}

fn table_of_files(paths: &[String]) -> Result<Table, Error> {
    let mut table = Table::of_files();
    for path in paths {
        let (source, is_folder) = resolve("each", path)?;
        let pushed = table.push_file(Path::new(path), &source, is_folder);
        pushed.map_err(|why| cannot_send(path, &why))?;
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn start(request: Value) -> Result<Start, Error> {
        serde_json::from_value::<BatchRequest>(request).unwrap().into_start()
    }

    #[test]
    fn objects_become_rows_with_their_columns_in_order_of_first_use() {
        let table = start(json!({ "items": [{ "b": 1 }, { "a": 2, "b": 3 }] })).unwrap().items;
        assert_eq!(table.columns, ["b", "a"]);
        assert_eq!(json!(table.rows), json!([[1, null], [3, 2]]));
        assert!(start(json!({ "items": [{ "b": 1 }, 2] })).is_err());
    }

    #[test]
    fn what_a_task_would_ignore_is_refused() {
        let with = |job: Value| start(json!({ "task": "fetch", "items": [1], "job": job }));
        assert!(with(json!({ "tag": "a", "limits": { "cpus": 2 } })).is_ok());
        assert!(with(json!({ "env": { "A": "b" } })).is_err());
    }
}
