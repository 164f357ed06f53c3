//! Makes a batch's record small enough to read, however many items it has.

use api::batches::{BatchRecord, ItemRecord};
use hints::Reader;
use protocol::hint::Notice;
use serde_json::{Value, json};

use super::{Answer, Detail, goes_on, shorten, shorten_command};

/// Of all the rows in an answer: as a rule, and where the caller has stated `max_items`.
const ROWS_BYTES: (usize, usize) = (64 << 10, 1 << 20);
/// Of a record that lists only failed items: on its first page, and on a further one.
const FAILURES_BYTES: (usize, usize) = (5 << 10, 16 << 10);
/// Of such an item's rows together, and of each of its other texts.
const FAILURE_TEXT_BYTES: usize = 400;

pub(super) fn present(
    mut batch: BatchRecord,
    withheld: Option<Notice>,
    only_failed: bool,
    replayed: usize,
    detail: Detail,
) -> Answer {
    let withheld = withheld.map(|why| Reader::Assistant.sentence(&why));
    let mut next =
        Vec::from_iter((!batch.status.is_final()).then(goes_on).into_iter().chain(withheld));
    if replayed > 0 {
        next.push(format!(
            "This is a replay for {replayed} of {} items: they are `reused` from an earlier call and \
             did not run again. Give a new idempotency_key to run them afresh.",
            batch.totals.items
        ));
    }
    shorten_command(&mut batch.work);
    // Only the person's batches have it, and their files are not for an assistant to see.
    batch.given = None;
    if only_failed {
        let room = if detail.is_further_page { FAILURES_BYTES.1 } else { FAILURES_BYTES.0 };
        fit_failures(&mut batch, room);
        next.push("Only failed items are listed; get_job with only_failed false lists all.".into());
    } else {
        fit_rows(&mut batch.items, if detail.wants_rows { ROWS_BYTES.1 } else { ROWS_BYTES.0 });
    }
    if batch.next_offset.is_some() {
        next.push(
            "get_job with next_offset as offset and the same only_failed gives the next page."
                .into(),
        );
    } else if batch.items.iter().any(|item| item.rows_truncated) {
        next.push("get_job with an item's position gives all its rows, page by page.".into());
    }
    if batch.items.iter().any(|item| item.stderr.is_some() || !item.outputs.is_empty()) {
        next.push("get_job with an item's execution_id gives all its logs and outputs.".into());
    }
    Answer::of(batch).with_next(next)
}

/// Leaves the items that do not fit in `room` for the next page, but never the first.
fn fit_failures(batch: &mut BatchRecord, room: usize) {
    for item in &mut batch.items {
        fit_rows(std::slice::from_mut(item), FAILURE_TEXT_BYTES);
        let message = item.error.as_mut().map(|error| &mut error.message);
        let paths = item.outputs.iter_mut().map(|output| &mut output.path);
        for text in paths.chain(message).chain([&mut item.label]) {
            shorten(text, FAILURE_TEXT_BYTES);
        }
        (item.results_page, item.csv_url) = (None, None);
    }
    while batch.items.len() > 1 && Reader::Assistant.json(&json!(batch)).to_string().len() > room {
        batch.next_offset = batch.items.pop().map(|item| item.position);
    }
}

/// Shortens long texts before it drops rows, since a row's ids and numbers are of most use.
fn fit_rows(items: &mut [ItemRecord], room: usize) {
    let size = |item: &ItemRecord| item.rows.iter().map(|row| row.to_string().len()).sum::<usize>();
    let rows = items.iter_mut().flat_map(|item| &mut item.rows);
    rows.filter(|row| row.is_null()).for_each(|row| *row = "null".into());
    for most in [4096, 1024, 256] {
        if items.iter().map(size).sum::<usize>() <= room {
            return;
        }
        for item in &mut *items {
            item.rows.iter_mut().for_each(|row| item.rows_truncated |= shorten_all(row, most));
        }
    }
    let share = room / items.len();
    if items.iter().map(size).sum::<usize>() > room {
        for item in items {
            while size(item) > share && item.rows.pop().is_some() {
                item.rows_truncated = true;
            }
        }
    }
}

/// Returns whether any text in `value` was over `most` bytes.
fn shorten_all(value: &mut Value, most: usize) -> bool {
    let any = |was: bool, inner| was | shorten_all(inner, most);
    match value {
        Value::String(text) => shorten(text, most),
        Value::Array(values) => values.iter_mut().fold(false, any),
        Value::Object(fields) => fields.values_mut().fold(false, any),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use api::batches::Totals;

    use super::*;

    #[test]
    fn failures_that_do_not_fit_are_left_for_the_next_page() {
        let item = |index: usize| {
            json!({
                "position": index * 7, "label": "x".repeat(4000), "state": "failed",
                "rows": ["y".repeat(30_000)], "rows_truncated": false, "charged": 0, "reused": false,
                "error": { "code": "exit", "message": "z".repeat(4000) }, "stderr": "no such format",
            })
        };
        let record = json!({
            "batch_id": "0123456789ab", "job_id": "0123456789ab", "status": "failed", "work": [],
            "created_at": "2026-01-01T00:00:00Z", "waiting": [], "totals": Totals::default(),
            "items": Vec::from_iter((0..30).map(item)),
        });
        let mut batch: BatchRecord = serde_json::from_value(record).unwrap();
        fit_failures(&mut batch, FAILURES_BYTES.0);
        assert!(json!(batch).to_string().len() <= FAILURES_BYTES.0 && batch.items.len() > 1);
        assert_eq!(batch.next_offset, Some(batch.items.len() * 7));
        assert_eq!(batch.items[0].stderr.as_deref(), Some("no such format"));
    }
}
