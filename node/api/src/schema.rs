//! JSON Schemas in the plain form that every assistant's client takes, and inputs read by them.
//!
//! Clients break on `$ref`, on a union with null and on formats that they do not know. So a value
//! that is absent is left out, and a null that a caller gives counts as absent.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::batches::Inputs;
use super::{Error, ErrorKind};

/// The most of a refusal, which may quote a value of any size.
const MAX_REFUSAL_BYTES: usize = 600;

/// The schema of an object.
pub type Schema = Map<String, Value>;

/// The schema of the struct `T`, described by its fields' comments.
pub fn of<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true);
    let mut root = settings.into_generator().into_root_schema_for::<T>();
    let mut root = std::mem::take(root.ensure_object());
    simplify(&mut root);
    root.shift_remove("description");
    root.entry("properties").or_insert(Map::new().into());
    root
}

/// Reads `inputs`, and names the one that is wrong.
pub fn read<T: DeserializeOwned>(mut inputs: Inputs) -> Result<T, Error> {
    inputs.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(inputs)).map_err(refusal)
}

/// A refusal of inputs, with the middle of a long `cause` left out.
pub fn refusal(cause: impl ToString) -> Error {
    let mut text = cause.to_string();
    if text.len() > MAX_REFUSAL_BYTES {
        let half = MAX_REFUSAL_BYTES / 2;
        let middle = text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half);
        text.replace_range(middle, "…");
    }
    ErrorKind::Usage.because(text)
}

fn simplify(schema: &mut Schema) {
    let union = ["anyOf", "oneOf"].into_iter().find_map(|key| schema.shift_remove(key));
    if let Some(Value::Array(mut forms)) = union {
        forms.retain(|form| form["type"] != "null");
        match forms.iter().map(|form| form.get("const").cloned()).collect::<Option<Vec<_>>>() {
            Some(words) => {
                schema.extend([("type".into(), "string".into()), ("enum".into(), words.into())]);
            }
            None if forms.len() == 1 => {
                for (key, value) in forms[0].as_object().cloned().unwrap_or_default() {
                    schema.entry(key).or_insert(value);
                }
                return simplify(schema);
            }
            None => drop(schema.insert("anyOf".into(), forms.into())),
        }
    }
    let is_noise = |key: &str| ["$schema", "title", "format"].contains(&key);
    schema.retain(|key, value| !is_noise(key) && !value.is_null());
    for (key, value) in schema {
        match (key.as_str(), &mut *value) {
            ("type", Value::Array(types)) => *value = types.swap_remove(0),
            ("enum", Value::Array(words)) => words.retain(|word| !word.is_null()),
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("items" | "additionalProperties", Value::Object(inner)) => simplify(inner),
            ("properties", Value::Object(properties)) => {
                properties.values_mut().filter_map(Value::as_object_mut).for_each(simplify);
            }
            _ => {}
        }
    }
}
