//! `ITEMS`: from what a person typed or saved to a table of values.
//!
//! A file is read as people and their programs save it. Where it could mean two things, the reader
//! stops and names the line.

mod json;
mod mounted;
mod sheet;
#[cfg(test)]
mod tests;
mod text;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use api::ErrorKind;
use api::batches::Table;
use protocol::batch::MAX_ITEMS;
use protocol::units::Bytes;
use serde_json::Value;

/// The largest file of items.
const MAX_FILE: Bytes = Bytes::mib(32);

#[derive(Debug, clap::Args)]
#[group(id = "ITEMS", required = true, multiple = false)]
#[command(next_help_heading = "Items (one of these)")]
pub struct ItemsArgs {
    /// Each path is sent to its own job: {} is its name, {stem} that without its ending. A quoted pattern inside a --mount is looked up there
    #[arg(long, value_name = "PATH", num_args = 1..)]
    each: Vec<PathBuf>,
    /// Each line that is not blank is {}; `-` reads stdin
    #[arg(long, value_name = "FILE")]
    lines: Option<PathBuf>,
    /// Each whole number from A to B, both included, is {}
    #[arg(long, value_name = "A..B", allow_hyphen_values = true)]
    range: Option<String>,
    /// Each row of a CSV, TSV, JSON or JSON Lines file gives {column}; `-` reads stdin
    #[arg(long, value_name = "FILE")]
    items: Option<PathBuf>,
}

impl ItemsArgs {
    /// `wanted` holds the names that may be columns, by which a header is told from a title.
    pub fn read(&self, wanted: &[&str]) -> Result<Table, api::Error> {
        match (&self.lines, &self.range, &self.items) {
            (Some(path), ..) => from_file(path, |bytes| lines(&text::decode(bytes)?)),
            (_, Some(text), _) => range(text).map_err(|why| ErrorKind::Usage.because(why)),
            (.., Some(path)) => from_file(path, |bytes| read_items(bytes, wanted)),
            _ => each(&self.each),
        }
    }
}

fn from_file(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<Table, String>,
) -> Result<Table, api::Error> {
    let refuse = |why: &dyn Display| {
        ErrorKind::Usage.because(format!("cannot take items from {path:?}: {why}"))
    };
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(|error| refuse(&error))?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE.0 + 1).read_to_end(&mut bytes).map_err(|error| refuse(&error))?;
    if bytes.len() as u64 > MAX_FILE.0 {
        return Err(refuse(&format!("it is over {MAX_FILE}; send large data with --file")));
    }
    match parse(&bytes) {
        Ok(table) if table.rows.is_empty() => Err(refuse(&"it holds no items")),
        read => read.map_err(|why| refuse(&why)),
    }
}

/// The table that `--items` makes of a file's bytes, or why it makes none.
pub fn read_items(bytes: &[u8], wanted: &[&str]) -> Result<Table, String> {
    table(&text::decode(bytes)?, wanted)
}

fn table(text: &str, wanted: &[&str]) -> Result<Table, String> {
    if json::is_json(text) { json::read(text) } else { sheet::read(text, wanted) }
}

fn lines(text: &str) -> Result<Table, String> {
    plain(text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).map(Value::from))
}

fn range(text: &str) -> Result<Table, String> {
    let ends = text.split_once("..").map(|(first, last)| (first.trim(), last.trim()));
    let numbers = ends.and_then(|(a, b)| Some((a.parse::<i64>().ok()?, b.parse::<i64>().ok()?)));
    let (Some((typed, _)), Some((first, last))) = (ends, numbers) else {
        return Err(format!("{text:?} is no range; write two whole numbers, like --range 1..100"));
    };
    if first > last {
        return Err(format!("the range {text} is empty; write --range {last}..{first}"));
    }
    // As in a shell, 001..100 keeps its zeros.
    let width = if typed.starts_with('0') { typed.len() } else { 0 };
    plain((first..=last).map(|number| format!("{number:0width$}").into()))
}

fn each(paths: &[PathBuf]) -> Result<Table, api::Error> {
    check_count(paths.len()).map_err(|why| ErrorKind::Usage.because(why))?;
    let mut table = Table { columns: vec![String::new(), "stem".into()], ..Table::default() };
    for path in paths {
        let refuse =
            |why: &dyn Display| ErrorKind::Input.because(format!("cannot send {path:?}: {why}"));
        let is_pattern = || path.to_string_lossy().contains(['*', '?', '[']);
        let source = fs::canonicalize(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if is_pattern() => refuse(
                &"no file has that name; a pattern must match some files, and stand without quotes",
            ),
            _ => refuse(&error),
        })?;
        let name = Path::new(path.file_name().or(source.file_name()).unwrap_or_default());
        let stem =
            if source.is_dir() { name.as_os_str() } else { name.file_stem().unwrap_or_default() };
        let (Some(source), Some(name), Some(stem)) =
            (source.to_str(), name.to_str(), stem.to_str())
        else {
            return Err(refuse(&"its path is not UTF-8 text, so no command can name it"));
        };
        // A program would take such a name for an option.
        let name = if name.starts_with('-') { format!("./{name}") } else { name.into() };
        table.rows.push(vec![name.into(), stem.into()]);
        table.files.push(source.into());
    }
    Ok(table)
}

/// A table whose one column is `{}`.
fn plain(values: impl Iterator<Item = Value>) -> Result<Table, String> {
    let rows: Vec<_> = values.take(MAX_ITEMS + 1).map(|value| vec![value]).collect();
    check_count(rows.len())?;
    Ok(Table { columns: vec![String::new()], rows, files: Vec::new() })
}

fn check_count(items: usize) -> Result<(), String> {
    if items > MAX_ITEMS {
        return Err(format!(
            "a batch takes at most {MAX_ITEMS} items; split them, or give each job several"
        ));
    }
    Ok(())
}

/// Bounds the table, which has a cell for each column of each row, filled or not.
fn check_shape(rows: usize, columns: usize) -> Result<(), String> {
    const MAX_CELLS: usize = 4_000_000;
    check_count(rows)?;
    if rows.saturating_mul(columns) > MAX_CELLS {
        return Err(format!("it has over {MAX_CELLS} cells; drop the columns that no job needs"));
    }
    Ok(())
}
