//! Checks a request against the schema that the OpenAPI document gives for it.
//!
//! Serde alone knows no bounds, and takes a list for a struct. The schemas are in the plain form of
//! [`api::schema::of`], with no references or unions, so a few keywords are all there is to check.

use api::schema::Schema;
use serde_json::{Map, Number, Value, json};

/// The largest whole number that every JSON library holds exactly.
const MAX_INTEGER: u64 = (1 << 53) - 1;

/// The schema of a route's parameters, which has no room for an unknown one.
pub fn parameters(mut schema: Schema) -> Schema {
    close(&mut schema, false);
    schema
}

/// The same for a body, in which an optional field may also be null.
pub fn body(mut schema: Schema) -> Schema {
    close(&mut schema, true);
    schema
}

fn close(schema: &mut Schema, allows_null: bool) {
    if has_type(schema, "integer") {
        schema.entry("maximum").or_insert(MAX_INTEGER.into());
    }
    if let Some(Value::Object(items)) = schema.get_mut("items") {
        close(items, allows_null);
    }
    let required = list(schema, "required").to_vec();
    let Some(Value::Object(fields)) = schema.get_mut("properties") else { return };
    for (name, field) in fields {
        let Value::Object(field) = field else { continue };
        close(field, allows_null);
        if allows_null && !required.iter().any(|it| it == name.as_str()) {
            if let Some(kind) = field.get_mut("type") {
                *kind = json!([kind.clone(), "null"]);
            }
            if let Some(Value::Array(words)) = field.get_mut("enum") {
                words.push(Value::Null);
            }
        }
    }
    schema.insert("additionalProperties".into(), false.into());
}

/// The value that `text` stands for as the parameter `name`. If it is none, [`check`] will say so.
pub fn typed(parameters: &Schema, name: &str, text: &str) -> Value {
    let value = match field(parameters, name) {
        Some(it) if has_type(it, "boolean") => text.parse::<bool>().ok().map(Value::Bool),
        Some(it) if has_type(it, "integer") => text.parse::<Number>().ok().map(Value::Number),
        _ => None,
    };
    value.unwrap_or_else(|| text.into())
}

/// Fails with the first fault in `value`, which is at the path `at`. It also drops the fields that
/// are null, and writes a whole number such as 1e3 as one.
pub fn check(schema: &Schema, value: &mut Value, at: &str) -> Result<(), String> {
    let fault = |rule: String| match at {
        "" => format!("the request must {rule}"),
        _ => format!("`{at}` must {rule}"),
    };
    let (kind, size) = match &*value {
        Value::Null => ("null", None),
        Value::Bool(_) => ("boolean", None),
        Value::Number(number) => match number.as_f64() {
            Some(it) if it.fract() == 0.0 && has_type(schema, "integer") => ("integer", Some(it)),
            amount => ("number", amount),
        },
        Value::String(text) => ("string", Some(text.chars().count() as f64)),
        Value::Array(items) => ("array", Some(items.len() as f64)),
        Value::Object(_) => ("object", None),
    };
    if let Some(wanted) = schema.get("type").filter(|_| !has_type(schema, kind)) {
        return Err(fault(format!("be of type {}", wanted.get(0).unwrap_or(wanted))));
    }
    let words = list(schema, "enum");
    if !words.is_empty() && !words.contains(value) {
        return Err(fault(format!("be one of {}", json!(words))));
    }
    if let Some(size) = size {
        check_bounds(schema, kind, size).map_err(fault)?;
    }
    match value {
        Value::Number(number) if kind == "integer" => {
            *number = Number::from(size.unwrap_or_default() as i64);
        }
        Value::Array(items) => {
            if let Some(Value::Object(schema)) = schema.get("items") {
                for (index, item) in items.iter_mut().enumerate() {
                    check(schema, item, &format!("{at}[{index}]"))?;
                }
            }
        }
        Value::Object(fields) => check_fields(schema, fields, at)?,
        _ => {}
    }
    Ok(())
}

fn check_bounds(schema: &Schema, kind: &str, size: f64) -> Result<(), String> {
    let (least, most, verb) = match kind {
        "string" => ("minLength", "maxLength", "have a length of"),
        "array" => ("minItems", "maxItems", "have a length of"),
        _ => ("minimum", "maximum", "be"),
    };
    let bound = |keyword: &str| schema.get(keyword).and_then(Value::as_f64);
    match (bound(least), bound(most)) {
        (Some(least), _) if size < least => Err(format!("{verb} at least {least}")),
        (_, Some(most)) if size > most => Err(format!("{verb} at most {most}")),
        _ => Ok(()),
    }
}

fn check_fields(schema: &Schema, fields: &mut Map<String, Value>, at: &str) -> Result<(), String> {
    let path = |name: &str| if at.is_empty() { name.to_owned() } else { format!("{at}.{name}") };
    for (name, value) in fields.iter_mut() {
        match (field(schema, name), schema.get("additionalProperties")) {
            (Some(schema), _) | (None, Some(Value::Object(schema))) => {
                check(schema, value, &path(name))?;
            }
            (None, Some(Value::Bool(false))) => return Err(format!("`{}` is unknown", path(name))),
            _ => {}
        }
    }
    fields.retain(|name, value| !value.is_null() || field(schema, name).is_none());
    let mut required = list(schema, "required").iter().filter_map(Value::as_str);
    match required.find(|name| !fields.contains_key(*name)) {
        Some(name) => Err(format!("`{}` is missing", path(name))),
        None => Ok(()),
    }
}

fn field<'a>(schema: &'a Schema, name: &str) -> Option<&'a Schema> {
    schema.get("properties")?.get(name)?.as_object()
}

fn has_type(schema: &Schema, kind: &str) -> bool {
    schema.get("type").is_some_and(|it| it == kind)
        || list(schema, "type").iter().any(|it| it == kind)
}

/// The list that `keyword` holds, or an empty one.
pub fn list<'a>(schema: &'a Schema, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map(Vec::as_slice).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use api::v1::JobRequest;

    use super::*;

    fn checked(mut request: Value) -> Result<Value, String> {
        check(&body(api::schema::of::<JobRequest>()), &mut request, "").map(|()| request)
    }

    #[test]
    fn each_fault_is_named_with_its_place() {
        for (request, expected) in [
            (json!([]), r#"the request must be of type "object""#),
            (json!({ "assistant": true }), "`assistant` is unknown"),
            (json!({ "files": [{ "access": "Allowed" }] }), "`files[0].access` is unknown"),
            (json!({ "setup_files": [{}] }), "`setup_files[0].path` is missing"),
            (json!({ "env": { "A": null } }), r#"`env.A` must be of type "string""#),
            (json!({ "limits": { "gpus": 0.5 } }), r#"`limits.gpus` must be of type "integer""#),
            (json!({ "limits": { "attempts": 101 } }), "`limits.attempts` must be at most 100"),
            (json!({ "limits": { "cpus": 0 } }), "`limits.cpus` must be at least 0.01"),
            (json!({ "tag": "" }), "`tag` must have a length of at least 1"),
            (json!({ "placement": "any" }), r#"`placement` must be one of ["auto","mine",null]"#),
        ] {
            assert_eq!(checked(request), Err(expected.into()));
        }
    }

    #[test]
    fn what_passes_can_be_read() {
        let request = json!({ "command": null, "limits": { "cpus": 2, "timeout_ms": 1e3 } });
        let request = checked(request).unwrap();
        assert_eq!(request, json!({ "limits": { "cpus": 2, "timeout_ms": 1000 } }));
        serde_json::from_value::<JobRequest>(request).unwrap();
    }
}
