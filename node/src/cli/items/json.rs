//! JSON and JSON Lines: a list, or one value after another.

use std::collections::BTreeMap;

use serde_json::{Deserializer, Value};

use super::{check_shape, plain};
use crate::api::batches::Table;

/// A sheet may start with a bracket too, as in `[draft] prices`.
pub fn is_json(text: &str) -> bool {
    match text.trim_start().split_at_checked(1) {
        Some(("{", _)) => true,
        Some(("[", rest)) => !rest.trim_start().starts_with(char::is_alphabetic),
        _ => false,
    }
}

pub fn read(text: &str) -> Result<Table, String> {
    let values = Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>();
    let mut values = values.map_err(|error| format!("it is not valid JSON: {error}"))?;
    let is_list_of_objects = |value: &Value| value.get(0).is_some_and(Value::is_object);
    match values.as_mut_slice() {
        [Value::Array(list)] => values = std::mem::take(list),
        [Value::Object(fields)] => {
            if let Some((name, _)) = fields.iter().find(|(_, value)| is_list_of_objects(value)) {
                return Err(format!(
                    "it is one object that holds the list {name:?}; give that list alone, or put \
                     the object in [ ] if it is the one item"
                ));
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
            return Err(format!("item {index} is not an object, as others are"));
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
