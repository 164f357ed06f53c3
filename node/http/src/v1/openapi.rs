//! The OpenAPI document of a table of routes.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::route::Route;
use super::shapes::{BYTES, Takes};
use super::validate;

const ABOUT: &str = "Runs jobs, batches and workspaces on your computers. Paths are absolute paths \
    on the computer that serves this. A job or a command that ran and failed is an answer with \
    status 200, whose `status` says so.";

/// Each error's status, its name among the document's responses, and its meaning.
const ERRORS: [(&str, &str, &str); 10] = [
    ("400", "Malformed", "The request does not match this document."),
    ("401", "Unauthorized", "The token is missing or wrong."),
    ("403", "Forbidden", "The Host or Origin is foreign, or the node does not allow this."),
    ("404", "NotFound", "What the request names does not exist."),
    (
        "405",
        "WrongMethod",
        "The path does not take this method. `Allow` lists those that it takes.",
    ),
    ("409", "Refused", "The request is well formed, but cannot be carried out. `code` says why."),
    ("413", "TooLarge", "The body is too large."),
    ("415", "WrongMediaType", "The body is not marked as `application/json`."),
    ("500", "Fault", "The node has failed."),
    ("507", "DiskFull", "The disk that holds the node's home is full."),
];

pub fn document(routes: &[Route]) -> Value {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    let mut schemas =
        settings.with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = json!({});
    for route in routes {
        let (path, method) = (format!("/v1{}", route.path), route.method.as_str().to_lowercase());
        paths[path][method] = operation(route, &mut schemas);
    }
    let error = schemas.subschema_for::<api::Error>();
    let error =
        json!({ "type": "object", "required": ["error"], "properties": { "error": error } });
    let mut responses = json!({});
    for (_, name, description) in ERRORS {
        let content = json!({ "application/json": { "schema": error } });
        responses[name] = json!({ "description": description, "content": content });
    }
    let token = "The token that `pitchin api url` prints.";
    let mut document = json!({
        "openapi": "3.1.0",
        "info": { "title": "pitchin", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas.take_definitions(true),
            "responses": responses,
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer", "description": token },
            },
        },
    });
    remove_rust_terms(&mut document);
    document
}

fn operation(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let (status, success) = (route.gives)(schemas);
    let mut responses = Map::from_iter([(status.as_str().to_owned(), success)]);
    for (status, name, _) in ERRORS {
        let reference = json!({ "$ref": format!("#/components/responses/{name}") });
        responses.insert(status.into(), reference);
    }
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "parameters": parameters(route),
        "responses": responses,
    });
    match &route.takes {
        Takes::Nothing => {}
        Takes::Json { name, schema } => {
            schemas.definitions_mut().insert(name.clone(), Value::Object(schema.clone()));
            let reference = json!({ "$ref": format!("#/components/schemas/{name}") });
            let content = json!({ "application/json": { "schema": reference } });
            operation["requestBody"] = json!({ "required": true, "content": content });
        }
        Takes::Bytes => {
            let schema = json!({ "type": "string", "format": "binary" });
            operation["requestBody"] = json!({ "content": { BYTES: { "schema": schema } } });
        }
    }
    operation
}

fn parameters(route: &Route) -> Vec<Value> {
    let required = validate::list(&route.parameters, "required");
    let fields = route.parameters.get("properties").and_then(Value::as_object);
    let describe = |(name, schema): (&String, &Value)| {
        let mut schema = schema.as_object().cloned().unwrap_or_default();
        let description = schema.shift_remove("description").unwrap_or_else(|| "".into());
        let place = if route.has_in_path(name) { "path" } else { "query" };
        let is_required = required.iter().any(|it| it == name.as_str());
        json!({
            "name": name,
            "in": place,
            "required": is_required,
            "description": description,
            "schema": schema,
        })
    };
    fields.into_iter().flatten().map(describe).collect()
}

/// Drops formats such as `uint64`, and rewords the comments that were written for Rust.
fn remove_rust_terms(value: &mut Value) {
    match value {
        Value::Array(values) => values.iter_mut().for_each(remove_rust_terms),
        Value::Object(fields) => {
            if fields.get("format").and_then(Value::as_str).is_some_and(|it| it != "binary") {
                fields.shift_remove("format");
            }
            if let Some(Value::String(text)) = fields.get_mut("description") {
                for (rust, plain) in [("`None`", "null"), ("[`", "`"), ("`]", "`"), ("\n", " ")] {
                    *text = text.replace(rust, plain);
                }
            }
            fields.values_mut().for_each(remove_rust_terms);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::super::routes::ROUTES;
    use super::*;

    #[test]
    fn the_document_has_nothing_of_rust() {
        let text = document(&ROUTES).to_string();
        for term in ["nanos", "\"Unix\"", "hint_parts", "uint", "[`", "`None`", "$defs"] {
            assert!(!text.contains(term), "{term}");
        }
    }

    #[test]
    fn each_name_in_a_path_is_a_required_parameter() {
        for route in ROUTES.iter() {
            let is_in_path = |it: &&Value| it["in"] == "path" && it["required"] == true;
            let described = parameters(route).iter().filter(is_in_path).count();
            assert_eq!(described, route.path.matches('{').count(), "{}", route.name);
        }
    }

    #[test]
    fn the_dashboard_can_only_look_cancel_retry_and_switch_lending() {
        let routes = ROUTES.iter().filter(|route| route.is_for_dashboard);
        let changing = routes.filter(|route| route.method != "GET").map(|route| route.name);
        assert_eq!(
            changing.collect::<Vec<_>>(),
            ["cancel_job", "retry_job", "cancel_batch", "retry_batch", "change_lending"]
        );
    }
}
