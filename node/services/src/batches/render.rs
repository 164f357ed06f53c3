//! A batch's results as a web page and as CSV. What a job wrote stays text in both.

use std::collections::BTreeMap;
use std::fmt::Write;

use api::batches::{BatchRecord, ItemRecord};
use protocol::text::{printable, steers};
use serde_json::Value;

/// The most columns that rows' fields get. A row with a further field is shown whole, as text.
const MAX_COLUMNS: usize = 200;
/// The column of a row that is not an object.
const TEXT: &str = "text";
const OWN_COLUMNS: [&str; 4] = ["position", "item", "state", "error"];

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { margin: 2rem }
table { border-collapse: collapse }
th, td { padding: .3rem .8rem; border-top: 1px solid #8884; text-align: left; vertical-align: top }
td { white-space: pre-wrap; overflow-wrap: anywhere }
.succeeded td:nth-child(3) { color: #2a9d4a }
.failed td:nth-child(3), .refused td:nth-child(3) { color: #d9483b }
</style>
"#;

/// The page for the items in `batch`.
pub fn page(batch: &BatchRecord) -> String {
    let (id, sheet) = (batch.batch_id, Sheet::of(&batch.items));
    let mut html = format!(
        "{HEAD}<title>Batch {id}</title>\n<h1>Batch {id}: {}</h1>\n<p><code>{}</code></p>\n<p>{}.",
        batch.status,
        escape(&batch.work.join(" ")),
        batch.totals.summary(),
    );
    if let Some(url) = &batch.csv_url {
        let _ = write!(html, " <a href=\"{}\">Download as CSV</a>", escape(url));
    }
    let cells = |tag: &str, cells: Vec<String>| -> String {
        cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell))).collect()
    };
    let _ = write!(html, "</p>\n<table>\n<tr>{}</tr>\n", cells("th", sheet.header()));
    for item in &batch.items {
        for line in sheet.lines(item) {
            let _ =
                writeln!(html, "<tr class=\"{}\">{}</tr>", item.state.as_str(), cells("td", line));
        }
    }
    html += "</table>\n";
    if batch.items.iter().any(|item| item.rows_truncated) {
        html += "<p>Some items have more rows than these.</p>\n";
    }
    if let Some(next) = batch.next_offset {
        let _ = writeln!(html, "<p><a href=\"?offset={next}\">More items</a></p>");
    }
    html
}

/// A line for each row of each item, and one for an item with none.
pub fn csv(items: &[ItemRecord]) -> String {
    let sheet = Sheet::of(items);
    let lines = items.iter().flat_map(|item| sheet.lines(item));
    // Without the mark, Excel reads UTF-8 in the local code page.
    let mut text = String::from('\u{feff}');
    for line in std::iter::once(sheet.header()).chain(lines) {
        text += &line.iter().map(|cell| quote(cell)).collect::<Vec<_>>().join(",");
        text += "\r\n";
    }
    text
}

/// A value as it is shown in a cell, or put in a command.
pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

/// The columns that the rows need, each with its place.
struct Sheet<'a>(BTreeMap<&'a str, usize>);

impl<'a> Sheet<'a> {
    fn of(items: &'a [ItemRecord]) -> Self {
        let mut sheet = Self(BTreeMap::new());
        for row in items.iter().flat_map(|item| &item.rows) {
            let names = row.as_object().into_iter().flat_map(|fields| fields.keys());
            for name in names {
                if sheet.0.len() < MAX_COLUMNS {
                    sheet.add(name);
                }
            }
            if sheet.fields(row).is_none() {
                sheet.add(TEXT);
            }
        }
        sheet
    }

    fn add(&mut self, name: &'a str) {
        let place = OWN_COLUMNS.len() + self.0.len();
        self.0.entry(name).or_insert(place);
    }

    /// The place of each field of `row`, if it is an object and each has one.
    fn fields(&self, row: &'a Value) -> Option<Vec<(usize, &'a Value)>> {
        let placed = |(name, value): (&String, _)| Some((*self.0.get(name.as_str())?, value));
        row.as_object()?.iter().map(placed).collect()
    }

    fn header(&self) -> Vec<String> {
        let mut header = self.line(OWN_COLUMNS.map(String::from));
        for (name, &place) in &self.0 {
            let prefix = if OWN_COLUMNS.contains(name) { "row." } else { "" };
            header[place] = format!("{prefix}{name}");
        }
        header
    }

    fn lines(&self, item: &'a ItemRecord) -> Vec<Vec<String>> {
        let error = item.error.as_ref().map(|error| error.message.clone()).unwrap_or_default();
        let state = item.state.as_str().into();
        let bare = self.line([item.position.to_string(), item.label.clone(), state, error]);
        let filled = |row| {
            let mut line = bare.clone();
            for (place, value) in self.fields(row).unwrap_or_else(|| vec![(self.0[TEXT], row)]) {
                line[place] = plain(value);
            }
            line
        };
        if item.rows.is_empty() { vec![bare] } else { item.rows.iter().map(filled).collect() }
    }

    fn line(&self, own: [String; 4]) -> Vec<String> {
        own.into_iter().chain(self.0.keys().map(|_| String::new())).collect()
    }
}

fn escape(text: &str) -> String {
    calm(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// Quotes hold a cell together whatever separator a spreadsheet expects, and an apostrophe keeps it
/// from being run as a formula.
fn quote(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        && !cell.parse::<f64>().is_ok_and(f64::is_finite);
    // A spreadsheet that splits at semicolons or tabs ignores quotes that follow a comma.
    let mut text = calm(cell);
    for separator in [';', '\t', '\n'] {
        for start in ['=', '+', '-', '@'] {
            text = text.replace(&format!("{separator}{start}"), &format!("{separator}'{start}"));
        }
    }
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
}

/// `text` with no control characters but line breaks and tabs.
fn calm(text: &str) -> String {
    let mut calm = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => calm.push(character),
            _ if steers(character) => calm += &printable(&character.to_string()),
            _ => calm.push(character),
        }
    }
    calm
}

#[cfg(test)]
mod tests {
    use api::batches::Totals;
    use serde_json::json;

    use super::*;

    fn batch(rows: Value) -> BatchRecord {
        let item = |position, rows| {
            json!({
                "position": position, "label": "<i>", "state": "succeeded", "rows": rows,
                "rows_truncated": false, "charged": 0, "reused": false,
            })
        };
        let record = json!({
            "batch_id": "0123456789ab", "job_id": "0123456789ab", "status": "succeeded",
            "work": ["echo", "<b>"], "created_at": "2026-01-01T00:00:00Z", "waiting": [],
            "totals": Totals::default(), "items": [item(0, rows), item(1, json!([]))],
        });
        serde_json::from_value(record).unwrap()
    }

    #[test]
    fn fields_become_columns_and_no_cell_is_a_formula() {
        let rows = json!([{"=n": -1.5, "state": " @x"}, "=1+1", "a;=b \"é\"\r"]);
        let expected = [
            "\u{feff}\"position\",\"item\",\"state\",\"error\",\"'=n\",\"row.state\",\"text\"",
            r#""0","<i>","succeeded","","-1.5","' @x","""#,
            r#""0","<i>","succeeded","","","","'=1+1""#,
            r#""0","<i>","succeeded","","","","a;'=b ""é""\r""#,
            r#""1","<i>","succeeded","","","","""#,
            "",
        ];
        assert_eq!(csv(&batch(rows).items), expected.join("\r\n"));
    }

    #[test]
    fn markup_in_a_result_stays_text() {
        let html = page(&batch(json!([{"<u>": "<script>alert(1)</script>"}])));
        assert!(html.contains("<td>&lt;script&gt;alert(1)&lt;/script&gt;</td>"));
        assert!(["<script", "<u>", "<i>", "<b>"].iter().all(|tag| !html.contains(tag)));
    }
}
