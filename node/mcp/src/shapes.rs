//! The output schemas of the records that every face shares.
//!
//! Six tools repeat the job record, so each schema names only the fields that an assistant acts on.
//! An answer may hold more, and leaves out a field that has no value.

use api::batches::BatchRecord;
use api::schema;
use api::schema::Schema;
use serde_json::{Value, json};

const STATUS: &str = "queued, preparing, running, collecting; then succeeded, failed or cancelled.";
const STREAM: &str = "Up to 16 KiB, or 64 KiB from code_run, with the start and the end kept.";

pub fn job() -> Schema {
    let output = object(
        &["path", "size", "blake3"],
        [
            ("path", "string", "Under /work/out."),
            ("size", "integer", "In bytes."),
            ("blake3", "string", "The hash of its content."),
            ("file_id", "string", "While it is in the store."),
            ("text", "string", "All of a small text file."),
            (
                "base64",
                "string",
                "All of a small binary file, unless it is a picture or in outputFolder.",
            ),
        ],
    );
    let mut job = object(
        &["job_id", "status"],
        [
            ("job_id", "string", "Names it to get_job, cancel_job and retry_job."),
            ("status", "string", STATUS),
            ("tag", "string", "The group that it was put in."),
            ("exit_code", "integer", "The command's own, if it ended by itself."),
            (
                "error",
                "object",
                "Why it failed: a `code`, a `message`, and a `hint` at what to do.",
            ),
            ("stdout", "string", STREAM),
            ("stderr", "string", STREAM),
            ("truncated", "boolean", "Whether get_job with offset 0 gives more than those two."),
            ("output_path", "string", "The folder that holds its outputs."),
            ("output_count", "integer", "How many files it left in all."),
            ("ran_on", "object", "Its worker's `name` and `relation`."),
            ("placement_note", "string", "Says that it may yet run on a member's computer."),
            ("sandbox", "string", "builtin, engine or vm."),
            ("attempts", "integer", "How many times a worker took it."),
            ("charged", "number", "Credits."),
            ("cached", "boolean", "Whether the result cache answered it."),
            ("verified", "boolean", "Whether a second computer confirmed the result."),
            ("bytes_sent", "integer", "Input bytes that crossed the network."),
            ("timings", "object", "Milliseconds in each phase."),
            ("usage", "object", "CPU time and peak memory."),
            ("next", "string", "Where the rest is, if this answer is not all."),
        ],
    );
    let (any, text) = (json!({ "type": "object" }), json!({ "type": "string" }));
    add_list(&mut job, "outputs", "The first of the files that it left.", output);
    add_list(&mut job, "waiting", "While it is queued: each computer's reason.", any.clone());
    add_list(&mut job, "skipped", "What was left behind, and why.", any);
    add_list(&mut job, "notes", "What else there is to know about it.", text);
    into_schema(job)
}

pub fn batch() -> Schema {
    let mut batch = Value::from(schema::of::<BatchRecord>());
    if let Some(fields) = batch["properties"].as_object_mut() {
        // Only the person's own batches have these.
        fields.retain(|name, _| name != "given" && name != "via");
    }
    let kinds = ["object", "string", "number", "boolean", "array"].map(|it| json!({ "type": it }));
    let item = &mut batch["properties"]["items"]["items"];
    item["properties"]["rows"]["items"] = json!({ "anyOf": kinds });
    batch["properties"]["next"] = job()["properties"]["next"].clone();
    into_schema(batch)
}

/// A job or a batch.
pub fn work() -> Schema {
    let (mut work, batch) = (Value::from(job()), batch());
    for (name, field) in batch["properties"].as_object().into_iter().flatten() {
        if work["properties"].get(name).is_none() {
            work["properties"][name] = field.clone();
        }
    }
    let log = "With `offset`: a page of a job's stdout, then of its stderr once it has ended.";
    work["properties"]["log"] = json!({ "type": "string", "description": log });
    work["properties"]["next_offset"]["description"] = "The `offset` of the next page.".into();
    into_schema(work)
}

pub fn jobs() -> Schema {
    let job = object(
        &["job_id", "status"],
        [
            ("job_id", "string", "Names it to get_job."),
            ("status", "string", STATUS),
            ("tag", "string", "The group that it was put in."),
            ("created_at", "string", "When it was submitted."),
            ("totals", "object", "For a batch: how many items are in each state."),
            ("charged", "number", "Credits."),
        ],
    );
    let mut jobs = object(&["jobs"], [("next_offset", "integer", "The `offset` of older ones.")]);
    add_list(&mut jobs, "jobs", "The newest first.", job);
    into_schema(jobs)
}

pub fn workspace() -> Schema {
    let mut workspace = object(
        &["workspace_id", "status"],
        [
            ("workspace_id", "string", "Names it to workspace_exec, code_run and workspace_stop."),
            ("status", "string", "starting, running or stopped."),
            ("ran_on", "string", "The name of its computer."),
            ("workdir", "string", "Where commands and cells start."),
        ],
    );
    let text = json!({ "type": "string" });
    add_list(&mut workspace, "notes", "What else there is to know about it.", text);
    into_schema(workspace)
}

pub fn mesh() -> Schema {
    let computer = object(
        &["name", "relation", "online"],
        [
            ("name", "string", "Names it to run_job's `on`."),
            ("relation", "string", "self, own or community."),
            ("online", "boolean", "Whether it is connected."),
            ("cpus", "number", "The cores that it gives to jobs."),
            ("free_cpus", "number", "Those that are not reserved."),
            ("free_memory_bytes", "integer", "The memory that is neither reserved nor in use."),
            ("free_disk_bytes", "integer", "The disk that is not reserved."),
            ("platform", "string", "What its jobs run on, such as linux/amd64."),
        ],
    );
    let mut mesh = object(
        &["name", "computers"],
        [
            ("name", "string", "This computer's."),
            ("queued_jobs", "integer", "Its jobs that wait for a computer."),
            ("active_jobs", "integer", "Its jobs that a computer has taken."),
            ("assistant_left_today", "number", "The credits that you may still spend today."),
        ],
    );
    let account = object(
        &["name", "balance", "available"],
        [
            ("name", "string", "The community's."),
            ("balance", "number", "Credits earned less credits paid."),
            ("line", "number", "How far below zero the balance may go."),
            ("held", "number", "The quotes of unfinished jobs."),
            ("available", "number", "What can be spent now."),
            ("largest_quote", "number", "The dearest job that a member would take now."),
        ],
    );
    add_list(&mut mesh, "computers", "This computer first.", computer);
    add_list(&mut mesh, "communities", "The person's credits in each.", account);
    into_schema(mesh)
}

/// An object with these fields, each a name, a type and a description.
fn object<const N: usize>(required: &[&str], fields: [(&str, &str, &str); N]) -> Value {
    let fields =
        fields.map(|(name, kind, about)| (name, json!({ "type": kind, "description": about })));
    json!({ "type": "object", "properties": Value::from_iter(fields), "required": required })
}

fn add_list(object: &mut Value, name: &str, about: &str, items: Value) {
    object["properties"][name] = json!({ "type": "array", "description": about, "items": items });
}

fn into_schema(object: Value) -> Schema {
    object.as_object().cloned().unwrap_or_default()
}
