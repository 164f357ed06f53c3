//! CSV and similar formats, with any usual separator, blank rows, and a title above the header.
//!
//! The header is the row near the top that has most of the names that the command uses. If it uses
//! none, it is the first row that is as full as rows usually are.

use std::cmp::Reverse;

use api::batches::Table;
use protocol::template::is_alike;
use serde_json::Value;

use super::{ItemsError, check_shape};

const SEPARATORS: [u8; 4] = *b",\t;|";
/// How many rows decide the separator and the header.
const SAMPLE_ROWS: usize = 40;

/// A row that is not blank.
struct Row {
    line: u64,
    cells: csv::StringRecord,
}

impl Row {
    /// Up to its last cell that holds something.
    fn width(&self) -> usize {
        self.cells.len() - self.cells.iter().rev().take_while(|cell| is_blank(cell)).count()
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }

    fn is_like(&self, other: &Self) -> bool {
        self.cells.iter().map(str::trim).eq(other.cells.iter().map(str::trim))
    }
}

pub fn read(text: &str, wanted: &[&str]) -> Result<Table, ItemsError> {
    let readings = SEPARATORS.into_iter().filter_map(|separator| {
        let sample: Vec<_> =
            rows(&trim_values(text, separator), separator).take(SAMPLE_ROWS).collect();
        let (header, merit) = header_of(&sample, wanted)?;
        Some((separator, header, merit))
    });
    let Some((separator, skipped, _)) = readings.min_by_key(|(.., merit)| Reverse(*merit)) else {
        return Ok(Table::default());
    };
    let text = &trim_values(text, separator);
    check_quotes(text, separator)?;
    let mut rows = rows(text, separator).skip(skipped);
    let Some(header) = rows.next() else { return Ok(Table::default()) };
    let names = header.cells.iter().map(str::trim).enumerate();
    let (places, columns): (Vec<_>, Vec<_>) = names.filter(|(_, name)| !name.is_empty()).unzip();
    let is_wanted = |name: &str| wanted.iter().any(|typed| is_alike(name, typed));
    for (index, name) in columns.iter().enumerate().filter(|(_, name)| is_wanted(name)) {
        if columns[..index].contains(name) {
            return Err(ItemsError::DuplicateColumn { line: header.line, name: name.to_string() });
        }
    }

    let (mut table, mut last_line) = (Table::default(), 0);
    // Files that were joined repeat their header.
    for row in rows.filter(|row| columns.len() == 1 || !row.is_like(&header)) {
        if row.width() > header.cells.len() || row.cells.len() < header.width() {
            return Err(ItemsError::RowLength {
                line: row.line,
                values: row.cells.len(),
                header_line: header.line,
                columns: header.width(),
                separator: separator.into(),
            });
        }
        table.rows.push(places.iter().map(|&place| Value::from(&row.cells[place])).collect());
        check_shape(table.rows.len(), columns.len())?;
        last_line = row.line;
    }
    if ends_with_totals(&table.rows) {
        return Err(ItemsError::TotalsRow(last_line));
    }
    table.columns = columns.into_iter().map(String::from).collect();
    Ok(table)
}

/// Whether the last row is labelled as a total, and has the sum of one of the columns.
fn ends_with_totals(rows: &[Vec<Value>]) -> bool {
    const LABELS: [&str; 4] = ["total", "totals", "grand total", "sum"];
    let Some((last, above @ [_, _, ..])) = rows.split_last() else { return false };
    let is_label = |text: &str| LABELS.contains(&&*text.trim_end_matches(':').to_lowercase());
    let number = |value: &Value| value.as_str()?.replace(',', ".").parse::<f64>().ok();
    let is_sum = |(column, value): (usize, &Value)| {
        let sum: f64 = above.iter().filter_map(|row| row.get(column).and_then(number)).sum();
        number(value).is_some_and(|total| (total - sum).abs() <= total.abs() * 1e-6)
    };
    last.iter().filter_map(Value::as_str).any(is_label) && last.iter().enumerate().any(is_sum)
}

/// Which row is the header, and how well this reading fits: the higher the better.
fn header_of(sample: &[Row], wanted: &[&str]) -> Option<(usize, (usize, bool, usize, usize))> {
    let named = |row: &Row| {
        wanted.iter().filter(|typed| row.cells.iter().any(|cell| is_alike(cell, typed))).count()
    };
    let as_long = |length| sample.iter().filter(|row| row.cells.len() == length).count();
    let usual = sample.iter().map(|row| row.cells.len()).max_by_key(|&n| (as_long(n), n))?;
    let fullest = sample.iter().filter(|row| row.cells.len() == usual).map(Row::filled).max()?;
    // A title fills one cell, and a header may leave the corner above the row numbers empty.
    let is_full =
        |row: &Row| row.cells.len() >= usual && row.filled() >= (fullest - 1).max(2).min(fullest);
    let rank = |(_, row): &(usize, &Row)| Reverse((named(row), is_full(row)));
    let (index, header) = sample.iter().enumerate().min_by_key(rank)?;
    let (body, length) = (&sample[index..], header.cells.len());
    let fitting = body.iter().filter(|row| row.cells.len() == length).count();
    Some((index, (named(header), length > 1, fitting * 100 / body.len(), length)))
}

/// `text` without the blanks around its values. Those inside quotes stay. The CSV reader's own
/// trimming would remove them too, and takes no quote that follows a blank for an opening one.
fn trim_values(text: &str, separator: u8) -> String {
    let ends_value = |it: char| [char::from(separator), '\n', '\r'].contains(&it);
    let (mut trimmed, mut rest) = (String::with_capacity(text.len()), text);
    while !rest.is_empty() {
        rest = rest.trim_start_matches(|it: char| it.is_whitespace() && !ends_value(it));
        // A doubled quote reads as one quoted part that ends, and another that starts.
        while let Some(inside) = rest.strip_prefix('"') {
            let (quoted, after) = rest.split_at(inside.find('"').map_or(rest.len(), |end| end + 2));
            trimmed += quoted;
            rest = after;
        }
        let (unquoted, after) = rest.split_at(rest.find(ends_value).unwrap_or(rest.len()));
        let (end, after) = after.split_at(after.len().min(1));
        trimmed += unquoted.trim_end();
        trimmed += end;
        rest = after;
    }
    trimmed
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true);
    // Text that is in memory, read flexibly, has no errors to give.
    let records = reader.from_reader(text.as_bytes()).into_records().flatten();
    let rows = records.map(|cells| Row { line: line_of(text, cells.position()), cells });
    rows.filter(|row| row.filled() > 0)
}

/// The reader places a row where the one before it ended, which may be some line ends earlier.
fn line_of(text: &str, position: Option<&csv::Position>) -> u64 {
    position.map_or(0, |position| {
        let ends =
            text.as_bytes()[position.byte() as usize..].iter().take_while(|b| b"\r\n".contains(b));
        position.line() + ends.filter(|byte| **byte == b'\n').count() as u64
    })
}

/// The reader lets a quote that is never closed swallow the rest of the file.
fn check_quotes(text: &str, separator: u8) -> Result<(), ItemsError> {
    const END: &str = "\0";
    match rows(&format!("{text}\n{END}"), separator).last() {
        Some(last) if last.cells.get(0) != Some(END) => Err(ItemsError::UnclosedQuote(last.line)),
        _ => Ok(()),
    }
}

fn is_blank(cell: &str) -> bool {
    cell.trim().is_empty()
}
