//! JSON and JSON Lines: a list, or one value after another.

use std::collections::BTreeMap;

use api::batches::Table;
use serde_json::{Deserializer, Value};

use super::{ItemsError, check_shape, plain};

/// A sheet may start with a bracket too, as in `[draft] prices`.
pub fn is_json(text: &str) -> bool {
    match without_comments(text).trim_start().split_at_checked(1) {
        Some(("{", _)) => true,
        Some(("[", rest)) => !rest.trim_start().starts_with(char::is_alphabetic),
        _ => false,
    }
}

/// `text` with each line that starts with `#` or `//` left blank. No line of JSON starts so.
fn without_comments(text: &str) -> String {
    let is_comment = |line: &str| ["#", "//"].iter().any(|it| line.trim_start().starts_with(it));
    let line_end = |line| str::trim_start_matches(line, |it| it != '\n' && it != '\r');
    let lines = text.split_inclusive(['\n', '\r']);
    lines.map(|line| if is_comment(line) { line_end(line) } else { line }).collect()
}

pub fn read(text: &str) -> Result<Table, ItemsError> {
    let text = without_comments(text);
    let mut values: Vec<Value> =
        Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>()?;
    let is_list_of_objects = |value: &Value| value.get(0).is_some_and(Value::is_object);
    match values.as_mut_slice() {
        [Value::Array(list)] => values = std::mem::take(list),
        [Value::Object(fields)] => {
            if let Some((name, _)) = fields.iter().find(|(_, value)| is_list_of_objects(value)) {
                return Err(ItemsError::WrappedList(name.clone()));
            }
        }
        _ => {}
    }
    if !values.iter().any(Value::is_object) {
        return plain(values.into_iter());
    }
    let (mut table, mut places) = (Table::default(), BTreeMap::new());
    let count = values.len();
    for (index, value) in values.into_iter().enumerate() {
        let Value::Object(fields) = value else {
            return Err(ItemsError::NotAnObject(index));
        };
        let mut row = Vec::new();
        for (name, value) in fields {
            let place = *places.entry(name).or_insert_with_key(|name| {
                table.columns.push(name.clone());
                table.columns.len() - 1
            });
            row.resize(table.columns.len(), Value::Null);
            row[place] = value;
        }
        check_shape(count, table.columns.len())?;
        table.rows.push(row);
    }
    table.rows.iter_mut().for_each(|row| row.resize(table.columns.len(), Value::Null));
    Ok(table)
}
