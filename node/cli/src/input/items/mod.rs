//! `ITEMS`: turns an argument or a file into a table of values.
//!
//! Files are accepted as editors and spreadsheets save them. Where one is ambiguous, the reader
//! stops and names the line.

mod error;
mod json;
mod mounted;
mod sheet;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use api::ErrorKind;
use api::batches::Table;
use protocol::batch::MAX_ITEMS;
use protocol::hint;
use protocol::units::Bytes;
use serde_json::Value;

pub use self::error::ItemsError;

/// The largest file of items.
const MAX_FILE: Bytes = Bytes::mib(32);

#[derive(Debug, clap::Args)]
#[group(id = "ITEMS", required = true, multiple = false)]
#[command(next_help_heading = "Items (one of these)")]
pub struct ItemsArgs {
    /// One job for each path, which is sent to it: {} is its name, {stem} and {ext} are the name's two parts, {path} is the path as typed, and {dir} is its folder. A quoted pattern inside a --mount is expanded there
    #[arg(long, value_name = "PATH", num_args = 1..)]
    each: Vec<PathBuf>,
    /// One job for each non-blank line, which is {}; `-` reads stdin
    #[arg(long, value_name = "FILE")]
    lines: Option<PathBuf>,
    /// One job for each whole number from A to B inclusive, which is {}
    #[arg(long, value_name = "A..B", allow_hyphen_values = true)]
    range: Option<String>,
    /// One job for each row of a CSV, TSV, JSON or JSON Lines file, whose values are {column}; `-` reads stdin
    #[arg(long, value_name = "FILE")]
    items: Option<PathBuf>,
}

impl ItemsArgs {
    /// `wanted` holds the names that may be columns, by which a header is told from a title.
    pub fn read(&self, wanted: &[&str]) -> Result<Table, api::Error> {
        match (&self.lines, &self.range, &self.items) {
            (Some(path), ..) => from_file(path, |bytes| lines(&decode(bytes)?)),
            (_, Some(text), _) => Ok(range(text)?),
            (.., Some(path)) => from_file(path, |bytes| read_items(bytes, wanted)),
            _ => each(&self.each),
        }
    }
}

fn from_file(
    path: &Path,
    parse: impl FnOnce(&[u8]) -> Result<Table, ItemsError>,
) -> Result<Table, api::Error> {
    let read = || {
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(MAX_FILE.0 + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE.0 {
            return Err(ItemsError::TooLarge(MAX_FILE));
        }
        let table = parse(&bytes)?;
        if table.rows.is_empty() { Err(ItemsError::Empty) } else { Ok(table) }
    };
    read().map_err(|error| {
        let error = api::Error::from(error);
        api::Error {
            message: format!("cannot read items from {path:?}: {}", error.message),
            ..error
        }
    })
}

/// The table that `--items` makes of a file's bytes, or why it makes none.
pub fn read_items(bytes: &[u8], wanted: &[&str]) -> Result<Table, ItemsError> {
    let text = decode(bytes)?;
    if json::is_json(&text) { json::read(&text) } else { sheet::read(&text, wanted) }
}

fn decode(bytes: &[u8]) -> Result<String, ItemsError> {
    if let [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] = bytes {
        return Err(ItemsError::Workbook);
    }
    // Concatenated files keep a byte order mark each, and DOS ends a file with Ctrl-Z.
    let text = os::text::decode(bytes)?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}').replace("\n\u{feff}", "\n"))
}

fn lines(text: &str) -> Result<Table, ItemsError> {
    plain(text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).map(Value::from))
}

fn range(text: &str) -> Result<Table, ItemsError> {
    let ends = text.split_once("..").map(|(first, last)| (first.trim(), last.trim()));
    let numbers = ends.and_then(|(a, b)| Some((a.parse::<i64>().ok()?, b.parse::<i64>().ok()?)));
    let (Some((typed, _)), Some((first, last))) = (ends, numbers) else {
        return Err(ItemsError::NotARange(text.into()));
    };
    if first > last {
        return Err(ItemsError::EmptyRange { first, last });
    }
    // As in a shell, 001..100 keeps its zeros.
    let width = if typed.starts_with('0') { typed.len() } else { 0 };
    plain((first..=last).map(|number| format!("{number:0width$}").into()))
}

fn each(paths: &[PathBuf]) -> Result<Table, api::Error> {
    check_count(paths.len())?;
    let mut table = Table::of_files();
    for path in paths {
        let refuse =
            |why: &dyn Display| ErrorKind::Input.because(format!("cannot send {path:?}: {why}"));
        let is_pattern = || path.to_string_lossy().contains(['*', '?', '[']);
        let source = fs::canonicalize(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if is_pattern() => refuse(&"no file has that name")
                .with_hint(hint!["a pattern must match some files, and must not be in quotes"]),
            _ => refuse(&error),
        })?;
        table.push_file(path, &source, source.is_dir()).map_err(|why| refuse(&why))?;
    }
    Ok(table)
}

/// A table whose one column is `{}`.
fn plain(values: impl Iterator<Item = Value>) -> Result<Table, ItemsError> {
    let rows: Vec<_> = values.take(MAX_ITEMS + 1).map(|value| vec![value]).collect();
    check_count(rows.len())?;
    Ok(Table { columns: vec![String::new()], rows, ..Table::default() })
}

fn check_count(items: usize) -> Result<(), ItemsError> {
    if items > MAX_ITEMS {
        return Err(ItemsError::TooManyItems);
    }
    Ok(())
}

/// Bounds the table, which has a cell for each column of each row, filled or not.
fn check_shape(rows: usize, columns: usize) -> Result<(), ItemsError> {
    const MAX_CELLS: usize = 4_000_000;
    check_count(rows)?;
    if rows.saturating_mul(columns) > MAX_CELLS {
        return Err(ItemsError::TooManyCells(MAX_CELLS));
    }
    Ok(())
}
