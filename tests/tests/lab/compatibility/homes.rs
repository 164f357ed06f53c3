//! Every build opens the homes of every release whole, and carries on where they left off.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use pitchin_tests::lab::{Node, eventually};
use serde_json::{Map, Value, json};

use super::story::{Cast, FOLDER, KEYED};
use super::{recorded, set_clock_after, to_record, unix_time};
use crate::communities::stewards::appoint;

const QUESTIONS: [&str; 10] = [
    "keyring ls",
    "jobs",
    "community ls",
    "community members",
    "credits",
    "receipts",
    "image ls",
    "allow",
    "mcp url",
    "config get jobs.placement",
];
/// Words for people, which a release may change, and what depends on the moment.
const PASSING: [&str; 6] =
    ["message", "waiting", "queued_ms", "largest_quote", "lenders", "last_used_at"];
/// What tells of one process or one machine, and is made afresh.
const LEFT_OUT: [&str; 6] =
    ["node.log", "node.pid", "node.lock", "start.lock", "gate.lock", "node.sock"];

#[test]
fn the_homes_of_every_release_open_whole() {
    if let Some(archive) = to_record("homes.tar.zst") {
        record(&archive);
    }
    recorded("homes.tar.zst").iter().for_each(|archive| open(archive));
}

fn record(archive: &Path) {
    let cast = Cast::new();
    cast.live();
    cast.bob.stop();
    let jobs = cast.ask("jobs")["jobs"].take();
    let ids = jobs.as_array().unwrap().iter().map(|job| job["job_id"].as_str().unwrap());
    let of_jobs = ids.flat_map(|id| [format!("job {id}"), format!("logs {id}")]);
    let questions = QUESTIONS.map(String::from).into_iter().chain(of_jobs);
    let answers: Map<_, _> =
        questions.map(|words| (words.clone(), lasting(cast.ask(&words)))).collect();
    cast.ask("receipts export receipts.jsonl");
    cast.laptop.stop();

    let mut tar = tar::Builder::new(Vec::new());
    for node in cast.all() {
        LEFT_OUT.iter().for_each(|name| drop(fs::remove_file(node.path(node.home().join(name)))));
        tar.follow_symlinks(false);
        tar.append_dir_all(node.name(), node.path(folder_of(node))).unwrap();
    }
    let tar = tar.into_inner().unwrap();
    assert!(
        !String::from_utf8_lossy(&tar).contains("pitchin-lab"),
        "a home names this machine's paths"
    );
    fs::write(archive, zstd::encode_all(&tar[..], 19).unwrap()).unwrap();
    let said = json!({ "unix_time": unix_time(), "answers": answers });
    fs::write(archive.with_file_name("answers.json"), format!("{said:#}\n")).unwrap();
}

fn open(archive: &Path) {
    let said: Value =
        fs::read_to_string(archive.with_file_name("answers.json")).unwrap().parse().unwrap();
    let cast = Cast::new();
    let Cast { laptop, desk, bob } = &cast;
    for node in cast.all() {
        node.write("homes.tar", zstd::decode_all(File::open(archive).unwrap()).unwrap());
        let place = folder_of(node);
        let (name, place) = (node.name(), place.display());
        node.sh(&format!(
            "mkdir -p {place} && tar -xf homes.tar -C {place} --strip-components 1 {name}"
        ))
        .ok();
        set_clock_after(node, &said["unix_time"]);
    }

    assert_eq!(laptop.start().json(["status"])["problems"], json!([]));
    for (words, then) in said["answers"].as_object().unwrap() {
        assert_holds(&cast.ask(words), then, &format!("{archive:?}: {words}: "));
    }
    assert_eq!(cast.ask("receipts verify receipts.jsonl")["valid"], true);
    let keyed = &said["answers"]["jobs"]["jobs"].as_array().unwrap().last().unwrap()["job_id"];
    assert_eq!(&cast.ask(KEYED)["job_id"], keyed);
    cast.ask(&format!("save {} copy", keyed.as_str().unwrap()));
    assert_eq!(laptop.read(format!("{FOLDER}/work/copy/n")), "5 poem\n");
    let tomorrow = said["unix_time"].as_i64().unwrap() + 86_400;
    for edit in [
        format!("sed -i s/Many/More/ poem; touch -d @{tomorrow}"),
        "echo >> poem; touch -d @0".into(),
    ] {
        laptop.sh(&format!("cd {FOLDER}/work; {edit} poem")).ok();
        assert_eq!(cast.run(KEYED).json()["error"]["code"], "conflict", "{edit}");
    }

    // The keys, the addresses and the ledger still work.
    let before = bob.start().view_of("bob")["balance"].as_f64().unwrap();
    laptop.wait_for_lender(bob);
    let charged = cast.ask("run --placement auto -- true")["charged"].as_f64().unwrap();
    let gain = || bob.view_of("bob")["balance"].as_f64().unwrap() - before;
    eventually("the lender is paid", || charged > 0.0 && (gain() - charged).abs() < 1e-6);

    // The community gains a second steward, whose word the founder takes.
    appoint(laptop, bob);
    bob.run(["community", "line", "bob", "700"]).ok();
    eventually("the founder hears", || laptop.view_of("bob")["line"] == 700.0);
    assert_eq!(cast.ask("receipts verify receipts.jsonl")["valid"], true);

    desk.start();
    let waiting = said["answers"]["jobs"]["jobs"][0]["job_id"].as_str().unwrap();
    assert_eq!(laptop.wait_until(waiting, "succeeded")["stdout"], "at last\n");
    laptop.write("who.csv", "who\nAda\n");
    laptop.run(["batch", "--task", "greet", "--items", "who.csv"]).ok().prints("hello Ada");
    cast.all().iter().for_each(|node| assert_eq!(node.json(["status"])["problems"], json!([])));
}

/// The laptop's folder holds its home and its files.
fn folder_of(node: &Node) -> PathBuf {
    if node.name() == "laptop" { FOLDER.into() } else { node.home() }
}

fn lasting(mut answer: Value) -> Value {
    match &mut answer {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = lasting(item.take())),
        Value::Object(fields) => {
            fields.retain(|name, _| !PASSING.contains(&name.as_str()));
            fields.values_mut().for_each(|field| *field = lasting(field.take()));
        }
        _ => {}
    }
    answer
}

/// `now` may have more fields than `then`, and differ in nothing else.
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(name, then)| {
                assert_holds(&now[name], then, &format!("{place}.{name}"))
            });
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter()
                .zip(then)
                .for_each(|(now, then)| assert_holds(now, then, &format!("{place}[]")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}
