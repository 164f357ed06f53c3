//! An item's rows: the lines of its `rows.jsonl`, else of its stdout. These calls block.

use std::io;
use std::io::Read;

use serde_json::Value;

/// How much of either is read.
pub const MAX_BYTES: usize = 1 << 20;
/// What a job calls the file, in `/work/out`.
pub const FILE: &str = "rows.jsonl";

/// The first rows of an item.
#[derive(Debug, Default, PartialEq)]
pub struct Rows {
    /// In order.
    pub rows: Vec<Value>,
    /// Whether there is more.
    pub truncated: bool,
    /// How long their lines are together.
    pub bytes: usize,
}

/// The most rows to take, and the most bytes.
#[derive(Debug, Clone, Copy)]
pub struct Cap {
    /// Rows.
    pub rows: usize,
    /// Bytes of their lines.
    pub bytes: usize,
}

/// Reads rows. Where lines are not known to be JSON, only an object is taken for it, so that `007`
/// and `true` stay as they were printed.
pub fn read(source: impl Read, is_json: bool, cap: Cap) -> io::Result<Rows> {
    let mut bytes = Vec::new();
    source.take(cap.bytes as u64 + 1).read_to_end(&mut bytes)?;
    let is_cut = bytes.len() > cap.bytes;
    if is_cut {
        // Half a line is given only where there is no whole one.
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').unwrap_or(cap.bytes));
    }
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim_start_matches('\u{feff}').lines().filter(|l| !l.trim().is_empty());
    let mut found = Rows::default();
    for line in lines.by_ref().take(cap.rows) {
        let value = serde_json::from_str::<Value>(line).ok();
        found.rows.push(value.filter(|value| is_json || value.is_object()).unwrap_or(line.into()));
        found.bytes += line.len();
    }
    Ok(Rows { truncated: is_cut || lines.next().is_some(), ..found })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rows(is_json: bool, rows: usize, bytes: usize) -> Value {
        let text = b"1\r\n\n{\"a\":2}\nnot json\n";
        let found = read(&text[..], is_json, Cap { rows, bytes }).unwrap();
        json!([found.rows, found.truncated])
    }

    #[test]
    fn rows_are_lines_up_to_the_caps() {
        assert_eq!(rows(false, 3, 99), json!([["1", {"a": 2}, "not json"], false]));
        assert_eq!(rows(true, 2, 99), json!([[1, {"a": 2}], true]));
        assert_eq!(rows(true, 9, 15), json!([[1, {"a": 2}], true]));
    }
}
