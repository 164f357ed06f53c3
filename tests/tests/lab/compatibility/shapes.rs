//! Every field that a release's `--json` had is still there, with its type.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::story::Cast;
use super::{recorded, to_record};

/// Whether these are null, and what they hold, depends on the machine or the moment. A task's
/// schema is pinned with the MCP tools.
const UNSETTLED: [&str; 9] = [
    "input_schema",
    "round_trip_ms",
    "link",
    "problem",
    "owner_load",
    "on_battery",
    "paused",
    "fix",
    "progress",
];

/// In an order in which each has something to say.
const COMMANDS: &str = "\
    job last
    run --dry-run -f poem -- true
    cancel last
    run --placement auto -f poem -o shape -- sh -c 'cp poem out; mkfifo out/pipe'
    wait last
    logs last
    save last again
    rm last
    run --placement auto -- false
    retry last
    batch --dry-run --range 1..2 -- true
    batch --placement auto --range 0..1 -- sh -c 'echo row; exit {}'
    jobs
    job nothing
    tasks
    image ls
    image rm poem:1
    cache ls
    status
    up
    doctor
    pair
    keyring ls
    keyring rename desk attic
    community ls
    community members
    community invite
    community line bob 10
    credits
    credits give bob 1
    receipts
    receipts export shape.jsonl
    receipts verify shape.jsonl
    lend status
    lend block bob
    community ban bob
    allow
    mcp url
    mcp install cursor
    config list
    config get name
    config set jobs.placement auto
    service install --dry-run
    service uninstall
    keyring remove attic
    completions bash
    man
    --version
    down";

#[test]
fn json_keeps_the_fields_of_every_release() {
    let cast = Cast::new();
    cast.live();
    let mut shapes = BTreeSet::new();
    for words in COMMANDS.lines().map(str::trim) {
        add_fields(&cast.run(words).json(), &format!("{words} => "), &mut shapes);
    }
    if let Some(file) = to_record("shapes.txt") {
        fs::write(file, shapes.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    for file in recorded("shapes.txt") {
        let promised = fs::read_to_string(&file).unwrap();
        let broken: Vec<_> = promised.lines().filter(|line| !shapes.contains(*line)).collect();
        assert!(broken.is_empty(), "{file:?} promises {broken:#?}");
    }
}

/// Adds a line for each field, with its type.
fn add_fields(value: &Value, place: &str, lines: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            items.iter().for_each(|item| add_fields(item, &format!("{place}[]"), lines))
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let kind = match field {
                    _ if UNSETTLED.contains(&name.as_str()) => "any",
                    Value::Null => "null",
                    Value::Bool(_) => "boolean",
                    Value::Number(_) => "number",
                    Value::String(_) => "string",
                    Value::Array(_) => "list",
                    Value::Object(_) => "object",
                };
                lines.insert(format!("{place}.{name}: {kind}"));
                if kind != "any" {
                    add_fields(field, &format!("{place}.{name}"), lines);
                }
            }
        }
        _ => {}
    }
}
