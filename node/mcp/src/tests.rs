use api::tasks::EXAMPLES;
use serde_json::{Value, json};
use services::tasks::Task;
use store::home::Home;

use super::catalogue::Tool;

/// Adds to `faults` each form in `schema` that breaks some client.
fn lint(schema: &Value, place: &str, is_input: bool, faults: &mut Vec<String>) {
    let mut fault = |what: &str| faults.push(format!("{place}: {what}"));
    let kind = schema["type"].as_str();
    if kind.is_none_or(|kind| kind == "null") && (is_input || schema.get("anyOf").is_none()) {
        fault("it has no single type");
    }
    for key in ["$ref", "$defs", "$schema", "allOf", "oneOf", "not", "const", "format"] {
        schema.get(key).inspect(|_| fault(key));
    }
    let mut stated = schema["enum"].as_array().into_iter().flatten().chain(schema.get("default"));
    if stated.any(Value::is_null) || (is_input && schema.get("anyOf").is_some()) {
        fault("it has a null or a union");
    }
    if kind == Some("array") && is_input && schema.get("items").is_none() {
        fault("it does not say what its items are");
    }
    let mut required = schema["required"].as_array().into_iter().flatten().flat_map(Value::as_str);
    if required.any(|name| schema["properties"].get(name).is_none()) {
        fault("it requires what it does not describe");
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        if property["description"].as_str().is_none_or(str::is_empty) {
            faults.push(format!("{place}.{name}: it is not described"));
        }
        lint(property, &format!("{place}.{name}"), is_input, faults);
    }
    let values = schema.get("additionalProperties").filter(|values| values.is_object());
    let forms = schema["anyOf"].as_array().into_iter().flatten();
    for inner in schema.get("items").into_iter().chain(values).chain(forms) {
        lint(inner, &format!("{place}[]"), is_input, faults);
    }
}

#[test]
fn no_schema_has_a_form_that_breaks_a_client() {
    let mut faults = Vec::new();
    for tool in Tool::ALL.map(|tool| json!(tool.describe())) {
        for (side, is_input) in [("inputSchema", true), ("outputSchema", false)] {
            // A picture has no structured content, which an output schema would require.
            if tool["name"] == "files_read" && !is_input {
                assert!(tool.get(side).is_none());
                continue;
            }
            assert!(
                tool[side]["type"] == "object" && tool[side]["properties"].is_object(),
                "{tool}"
            );
            lint(&tool[side], &format!("{} {side}", tool["name"]), is_input, &mut faults);
        }
        // Some clients refuse a longer one.
        assert!(tool["description"].as_str().unwrap().len() <= 1024, "{}", tool["name"]);
    }
    let scratch = tempfile::tempdir().unwrap();
    let home = Home::open(scratch.path()).unwrap();
    std::fs::create_dir(home.tasks()).unwrap();
    EXAMPLES.iter().for_each(|(name, text)| std::fs::write(home.tasks().join(name), text).unwrap());
    for task in Task::all(&home).0 {
        lint(&task.schema().into(), task.id(), true, &mut faults);
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn the_descriptions_and_input_schemas_fit_in_22_kb() {
    let tools = Tool::ALL.map(|tool| json!(tool.describe()));
    let sizes = tools.iter().flat_map(|tool| [&tool["description"], &tool["inputSchema"]]);
    let bytes: usize = sizes.map(|part| part.to_string().len()).sum();
    assert!(bytes < 22_000, "they take {bytes} bytes");
}

#[test]
fn every_description_says_where_the_data_may_go() {
    for tool in Tool::ALL.map(|tool| json!(tool.describe())) {
        let about = tool["description"].as_str().unwrap();
        let travels = about.contains("own computer") || about.contains("member");
        let stays =
            about.contains("this computer") && tool["annotations"]["openWorldHint"] == false;
        assert!(travels || stays, "{}: {about}", tool["name"]);
    }
}

#[test]
fn the_lint_finds_each_such_form() {
    for property in [
        json!({ "description": "x" }),
        json!({ "description": "x", "type": ["string", "null"] }),
        json!({ "description": "x", "type": "object", "$ref": "#/$defs/x" }),
        json!({ "description": "x", "type": "string", "anyOf": [{ "type": "string" }] }),
        json!({ "description": "x", "type": "array" }),
        json!({ "description": "x", "type": "array", "items": true }),
        json!({ "type": "string" }),
    ] {
        let mut faults = Vec::new();
        lint(&json!({ "type": "object", "properties": { "x": property } }), "", true, &mut faults);
        assert_eq!(faults.len(), 1, "{property}: {faults:?}");
    }
}

/// An output schema on one line: each field with its type, and `!` if it is required.
fn outline(schema: &Value) -> String {
    let required =
        |name: &str| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    if let Some(fields) = schema["properties"].as_object() {
        let fields = fields.iter().map(|(name, field)| {
            format!("{name}{}: {}", if required(name) { "!" } else { "" }, outline(field))
        });
        format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
    } else if let Some(items) = schema.get("items") {
        format!("[{}]", outline(items))
    } else {
        schema["type"].as_str().unwrap_or("any").into()
    }
}

#[test]
fn the_tools_are_pinned() {
    let tools = Tool::ALL.map(|tool| {
        let mut tool = json!(tool.describe());
        tool["outputSchema"] = outline(&tool["outputSchema"]).into();
        tool
    });
    insta::assert_snapshot!(format!("{:#}", json!(tools)));
}

#[test]
fn hints_name_only_tools_and_arguments_that_exist() {
    use protocol::hint::{Action, Param};

    let tools = Tool::ALL.map(|tool| json!(tool.describe()));
    let exists = |name: &str| {
        tools.iter().any(|tool| {
            tool["name"] == name || tool["inputSchema"]["properties"].get(name).is_some()
        })
    };
    let params = Param::ALL.iter().map(|&param| protocol::hint![param]);
    let all = params.chain(Action::ALL.iter().map(|&action| protocol::hint![action]));
    for text in all.filter_map(|hint| hints::Reader::Assistant.word(&hint)) {
        for quoted in text.split('`').skip(1).step_by(2) {
            let name = quoted.split(':').next().unwrap();
            assert!(exists(name) || text.contains("ask the person"), "{text}");
        }
    }
}
