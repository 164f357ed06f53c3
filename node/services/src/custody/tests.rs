//! What this release does with the hand-over calls and records of a later one.

use std::ffi::OsString;
use std::time::Duration;

use api::batches::{self, BatchRecord, Start, Table, Work};
use api::jobs::{self, Out, Submit, Terms};
use api::record::{
    Activity, Given, JobError, JobRecord, Output, Progress, RanOn, Relation, Skipped, Timings,
    Totals, Usage, Via, Waiting,
};
use api::{Error, ErrorKind};
use jiff::Timestamp;
use protocol::handover::State;
use protocol::hint;
use protocol::hint::Notice;
use protocol::ids::{Blake3, ComputerId, JobId, Sha256};
use protocol::image::{ImageRef, Platform};
use protocol::job::{Attachment, ErrorCode, Status};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use store::{Key, Keyed};

use super::holding::HoldingRecord;
use super::{HandoverRecord, Load, Order, Placed, wire};

const ID: JobId = JobId([1; 6]);
const UNKNOWN: &str = "from_a_later_release";

/// `sample`, read as a `T`, must be the same with a further field in each struct at any depth.
fn check<T: Serialize + DeserializeOwned>(sample: Value) {
    let reread = |value: &Value| json!(serde_json::from_str::<T>(&value.to_string()).unwrap());
    let known = reread(&sample);
    let mut later = known.clone();
    add_field(&mut later);
    later[UNKNOWN] = json!([{ "a": 1 }]);
    assert_eq!(reread(&later), known);
}

fn add_field(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(add_field),
        Value::Object(fields) => {
            fields.values_mut().for_each(add_field);
            // A duration is serde's own, and an object with one entry may be an enum.
            if fields.len() > 1 && !fields.contains_key("secs") {
                fields.insert(UNKNOWN.into(), json!([{ "a": 1 }]));
            }
        }
        _ => {}
    }
}

fn image() -> ImageRef {
    let platform = Platform { os: "linux".into(), architecture: "arm64".into() };
    ImageRef::Held { name: "debian".into(), id: Sha256([2; 32]), platform }
}

fn error() -> Error {
    Error { code: ErrorKind::Input, message: "unreadable".into(), hint: Some(hint!["mend it"]) }
}

fn job() -> JobRecord {
    let notice = Notice::new("noted", hint!["mend it"]);
    let waiting = vec![Waiting::new("desk", "busy", notice.clone())];
    let activity = Activity::Waiting(waiting.clone());
    let (holder, origin) = ("desk".into(), "laptop".into());
    JobRecord {
        job_id: ID,
        tag: None,
        status: Status::Failed,
        image: "debian".into(),
        command: vec!["true".into()],
        given: Some(Box::new(Given::default())),
        created_at: Timestamp::UNIX_EPOCH,
        retry_of: None,
        batch_id: None,
        totals: Some(Totals::default()),
        waiting,
        progress: Some(Progress { activity, computer: None, done_bytes: 3, total_bytes: 4 }),
        exit_code: Some(5),
        error: Some(JobError { code: ErrorCode::Image, message: "gone".into(), hint: None }),
        stdout: "out".into(),
        stdout_gap: None,
        stderr: "err".into(),
        truncated: false,
        dropped_bytes: 0,
        output_path: None,
        outputs: vec![Output { path: "a".into(), size: 6, blake3: Blake3([7; 32]), file_id: None }],
        output_count: 1,
        output_bytes: 6,
        skipped: vec![Skipped { path: "b".into(), reason: notice.clone() }],
        ran_on: Some(RanOn { name: "nas".into(), relation: Relation::Own }),
        placement_note: None,
        sandbox: None,
        unenforced: Vec::new(),
        notes: vec![notice],
        attempts: 1,
        charged: 0.0,
        cached: false,
        verified: false,
        bytes_sent: 8,
        image_bytes_sent: 9,
        timings: Timings::default(),
        usage: Some(Usage { cpu_ms: 10, peak_memory_bytes: 11 }),
        via: Some(Via { holder, origin, state: State::Held, problem: None }),
    }
}

#[test]
fn an_order_is_taken_without_its_unknown_fields() {
    let mut job = Submit::new(Out::STORE);
    job.launch.user = Some("app".into());
    job.mounts = vec![Attachment { name: "data".into(), path: "/d".into(), writable: true }];
    let batch = |work: Work| {
        let items = Table { rows: vec![vec![1.into()]], ..Table::default() };
        let start = json!({
            "work": work, "items": items, "out": Out::STORE, "overwrite": false,
            "deterministic": true,
        });
        Load::Batch(Box::new(serde_json::from_value::<Start>(start).unwrap()))
    };
    let made = Work::Jobs { task: "task".into(), jobs: vec![Ok(job.clone()), Err(error())] };
    let job = Box::new(job);
    for load in [Load::Job(job.clone()), batch(Work::Command(job)), batch(made)] {
        let (mut order, _) = Order::pack(load, ID);
        order.images.push(image());
        check::<wire::Take>(json!({ "id": ID, "order": order }));
    }
}

#[test]
fn a_holders_calls_and_replies_are_read_without_their_unknown_fields() {
    check::<wire::Withdraw>(json!({ "id": ID }));
    check::<wire::Visit>(json!({ "id": ID, "collected": [[ID, "elsewhere"]] }));
    check::<wire::Locate>(json!({ "job": "last" }));
    check::<wire::Located>(json!({ "id": ID, "handover": ID }));
    check::<wire::List>(json!({ "tag": "night", "limit": 2 }));
    let ready =
        json!({ "job": ID, "succeeded": true, "overwrite": false, "entries": 3, "size": 4 });
    check::<wire::VisitReply>(json!({
        "state": State::Held, "closed": false, "jobs": [job()], "results": [ready],
        "superseded": [ID],
    }));
    check::<Error>(json!(error()));
}

#[test]
fn calls_that_are_passed_on_to_a_holder_are_read_without_their_unknown_fields() {
    // Each call takes the fields that it has from this one.
    let mut call = json!({
        "job": ID, "batch": ID, "offset": 2, "limit": 3, "only_problems": true, "only_rows": true,
        "logs": true, "to_the_end": true, "terms": Terms::default(), "overwrite": true,
        "folder": OsString::from("results"),
    });
    check::<jobs::Show>(call.clone());
    check::<jobs::ListOutputs>(call.clone());
    check::<jobs::Follow>(call.clone());
    check::<jobs::Acknowledge>(call.clone());
    check::<jobs::Cancel>(call.clone());
    check::<jobs::Retry>(call.clone());
    check::<jobs::Save>(call.clone());
    check::<jobs::Remove>(call.clone());

    call["logs"] = json!(batches::Whose::All);
    check::<batches::Find>(call.clone());
    check::<batches::Show>(call.clone());
    check::<batches::Follow>(call.clone());
    check::<batches::Acknowledge>(call.clone());
    check::<batches::Cancel>(call.clone());
    check::<batches::Retry>(call.clone());
    check::<batches::Save>(call.clone());
    check::<batches::Remove>(call);
}

#[test]
fn replies_to_calls_that_were_passed_on_are_read_without_their_unknown_fields() {
    let mut record = json!(job());
    check::<JobRecord>(record.clone());
    record["output_path"] = json!("results");
    check::<jobs::Saved>(record.clone());
    check::<jobs::Removed>(record.clone());

    record["batch_id"] = json!(ID);
    record["work"] = json!(["true"]);
    record["computers"] = json!([{ "name": "nas", "relation": "own", "items": 1 }]);
    record["items"] = json!([{
        "position": 1, "label": "a", "state": "failed", "ran_on": job().ran_on, "rows": [],
        "rows_truncated": false, "charged": 0.0, "reused": false, "error": error(),
    }]);
    check::<BatchRecord>(record);
}

#[test]
fn stored_hand_overs_are_read_without_their_unknown_fields() {
    let (computer, hash, time) = (ComputerId([2; 32]), Blake3([3; 32]), Timestamp::UNIX_EPOCH);
    let key = Key { key: hash, request: hash, keyed: Keyed::ForGood, files: Some(hash) };
    check::<HandoverRecord>(json!({
        "holder": computer, "holder_name": "desk", "key": key, "out": Out::STORE,
        "overwrite": false, "keep": true, "images": [image()], "skipped": [], "state": State::Held,
        "problem": error(), "cancelled": false, "closed": false, "jobs": [job()],
        "latest": [time, ID], "saved": {},
    }));
    check::<Placed>(json!({
        "succeeded": true, "path": OsString::from("results"), "files": 4, "size": 5, "at": time,
    }));
    check::<HoldingRecord>(json!({
        "origin": computer, "origin_name": "laptop", "created_at": time, "images": [image()],
        "jobs": [ID], "confirmed": true, "idle": Duration::from_secs(6), "released": false,
        "expired": false,
    }));
}
