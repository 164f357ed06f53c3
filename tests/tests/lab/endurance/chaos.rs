//! Five computers of three accounts trade jobs and run a batch, while they are killed, frozen and cut
//! off, their disks fill and their work folders break.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pitchin_tests::lab::{Lab, Node, PATIENCE, eventually, marker};
use serde_json::Value;

use super::faults::{Faults, on_own_disk};
use super::{length, problems};

const STEP: Duration = Duration::from_secs(1);
/// A submitter is named after its account. `desk` is alice's, and `nas` is bob's.
const ACCOUNTS: [&str; 3] = ["alice", "bob", "carol"];

struct Job<'a> {
    submitter: &'a Node,
    number: usize,
    id: String,
}

/// The submitters `alice` and `bob`, then the workers `desk`, `nas` and `carol`, which all lend.
fn cast(lab: &Lab) -> [Node; 5] {
    let [alice, bob, carol] = ACCOUNTS.map(|name| on_own_disk(lab, name));
    carol.set("capacity.cpus", "2");
    alice.start().run(["community", "create", "makers"]).ok();
    for member in [&bob, &carol] {
        member.start().run(["join", &alice.invite(["--line", "600"])]).ok();
    }
    let [desk, nas] = [("desk", &alice), ("nas", &bob)].map(|(name, submitter)| {
        let worker = on_own_disk(lab, name);
        submitter.set("capacity.cpus", "0").pair(worker.set("capacity.cpus", "1").start());
        worker
    });
    for worker in [&desk, &nas, &carol] {
        worker.lend();
    }
    alice.wait_for_lender(&carol);
    bob.wait_for_lender(&carol);
    [alice, bob, desk, nas, carol]
}

/// Jobs are submitted no faster than they end, or most would run only after the last fault.
fn has_room(submitter: &Node) -> bool {
    submitter.json(["status"])["queued_jobs"].as_u64().unwrap() < 25
}

/// Each attempt signs its stdout and its file with a word of its own.
fn submit<'a>(submitter: &'a Node, number: usize, secret: &str) -> Job<'a> {
    let (input, out) = (format!("inputs/{number}"), format!("results/{number}"));
    submitter.write(&input, format!("{number} {secret}\n"));
    let script = format!(
        "read n secret < {number}; read attempt < /proc/sys/kernel/random/uuid; sleep 0.3
         echo $((n * n)) $secret $attempt | tee out/answer"
    );
    let options = ["-f", &input, "-o", &out, "--timeout", "3m", "--", "sh", "-c", &script];
    Job { submitter, number, id: submitter.submit(options) }
}

impl Job<'_> {
    /// The record of its one result. A job whose three attempts were all lost has rightly failed,
    /// and is retried as its owner would.
    fn finish(&self, secret: &str, retries: &mut BTreeMap<String, usize>) -> Value {
        let Self { submitter, number, id } = self;
        let mut record = submitter.json(["wait", id]);
        if record["error"]["code"] == "worker_lost" {
            // `attempts` also counts those that a full disk or a broken work folder gave back.
            let message = record["error"]["message"].as_str().unwrap();
            let lost = message.split_once(" attempts were lost").and_then(|it| it.0.parse().ok());
            assert!(lost >= Some(3_u32), "{record:#}");
            assert_eq!(record["charged"], 0.0);
            *retries.entry(submitter.name().into()).or_default() += 1;
            record = submitter.json(["retry", id]);
        }
        assert_eq!(record["status"], "succeeded", "{record:#}");
        let stdout = record["stdout"].as_str().unwrap();
        assert!(stdout.starts_with(&format!("{} {secret} ", number * number)), "{record:#}");
        assert_eq!(submitter.read(format!("results/{number}/answer")), stdout);
        let folder = submitter.path(format!("results/{number}"));
        assert_eq!(folder.read_dir().unwrap().count(), 1, "{record:#}");
        record
    }
}

/// Starts a batch whose items build on a cache as `make` would: a target that exists is trusted, and
/// it takes a moment to write. So a cache that a lost attempt left would give a wrong result.
fn start_batch(submitter: &Node, name: &str) -> String {
    let script = "target=build/$(({} % 10))
        [ -e $target ] || { seq 1 2000 > $target; sleep 0.3; seq 2001 4000 >> $target; }
        sleep 0.2; seq {} 30000; cksum < $target; mkdir out/{}; cp $target out/{}/target";
    let (range, cache) = (format!("1..{}", length(20, 400)), format!("{name}:build"));
    let options = ["--range", &range, "--cache", &cache, "-o", name, "--attempts", "100"];
    let words = [&["batch", "-d"], &options[..], &["--", "sh", "-c", script]].concat();
    submitter.run(words).ok().text()
}

/// All that the batch printed, and a checksum of each file that it left.
fn batch_results(submitter: &Node, name: &str, id: &str) -> [String; 2] {
    let files = format!("cd {name} && find . -type f | sort | xargs cksum");
    let stdout = submitter.run(["logs", "-f", id]).ok().text();
    [stdout, submitter.sh(&files).ok().text()]
}

fn millionths(credits: f64) -> i64 {
    (credits * 1e6).round() as i64
}

/// The ids of its receipts, each of which holds offline.
fn receipt_ids(node: &Node) -> Vec<String> {
    node.run(["receipts", "export", "receipts.jsonl"]).ok();
    let id = |line| serde_json::from_str::<Value>(line).unwrap()["receipt_id"].to_string();
    let ids = node.read("receipts.jsonl").lines().map(id).collect();
    std::fs::remove_file(node.path("receipts.jsonl")).unwrap();
    ids
}

/// Every node's ledger says what the jobs' records say, and each charge has one receipt, which is
/// with its payer and its payee.
fn assert_accounts_agree(nodes: &[Node], results: &[(&Node, Value)]) -> usize {
    let (mut expected, mut paid) = (BTreeMap::from(ACCOUNTS.map(|it| (it.to_owned(), 0))), 0);
    for (submitter, record) in results {
        let charged = millionths(record["charged"].as_f64().unwrap());
        assert_eq!(charged > 0, record["ran_on"]["relation"] == "community", "{record:#}");
        if let Some((payee, _)) = record["ran_on"]["name"].as_str().unwrap().split_once('/') {
            *expected.get_mut(submitter.name()).unwrap() -= charged;
            *expected.get_mut(payee).unwrap() += charged;
            paid += 1;
        }
    }
    for node in nodes {
        eventually(&format!("{}'s ledger is {expected:?}", node.name()), || {
            let balances = node.balances().into_iter();
            expected == balances.map(|(name, balance)| (name, millionths(balance))).collect()
        });
        assert_eq!(node.json(["credits"])["communities"][0]["held"], 0.0);
    }
    let sorted = |nodes: &[Node]| {
        let mut ids: Vec<_> = nodes.iter().flat_map(receipt_ids).collect();
        ids.sort();
        ids
    };
    let payers = sorted(&nodes[..2]);
    assert_eq!(payers.len(), paid);
    eventually("each payee has its receipts", || sorted(&nodes[2..]) == payers);
    paid
}

#[test]
fn through_every_kind_of_fault_each_job_ends_once_with_the_right_result_and_the_accounts_agree() {
    let seed = std::env::var("PITCHIN_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (lab, secret) = (Lab::new(), marker());
    let nodes = cast(&lab);
    let (submitters, workers) = nodes.split_at(2);
    let expected = batch_results(&nodes[0], "calm", &start_batch(&nodes[0], "calm"));
    assert_eq!(expected[1].lines().count(), length(20, 400));
    nodes.iter().for_each(|node| node.lose_packets(2));
    let batches: Vec<_> = submitters.iter().map(|node| start_batch(node, "stormy")).collect();

    let (mut faults, mut jobs, total) = (Faults::new(&nodes, seed), Vec::new(), length(80, 2000));
    let mut last_submitted = Instant::now();
    while jobs.len() < total {
        let started = Instant::now();
        faults.step();
        let ready = submitters.iter().filter(|node| faults.is_awake(node) && has_room(node));
        let ready: Vec<_> = ready.collect();
        for submitter in ready.into_iter().cycle().take(length(4, 8).min(total - jobs.len())) {
            jobs.push(submit(submitter, jobs.len(), &secret));
            last_submitted = Instant::now();
        }
        assert!(last_submitted.elapsed() < PATIENCE, "no job ends");
        // This paces the faults, and waits for nothing.
        std::thread::sleep(STEP.saturating_sub(started.elapsed()));
    }
    let fault_count = faults.count;
    faults.heal();

    let mut retries = BTreeMap::new();
    let results: Vec<_> =
        jobs.iter().map(|job| (job.submitter, job.finish(&secret, &mut retries))).collect();
    for (submitter, id) in submitters.iter().zip(&batches) {
        let [stdout, files] = batch_results(submitter, "stormy", id);
        assert!(stdout == expected[0], "{} got other output", submitter.name());
        assert_eq!(files, expected[1]);
    }
    let paid = assert_accounts_agree(&nodes, &results);
    let repeated = results.iter().filter(|(_, record)| record["attempts"] != 1).count();
    let lost: u64 = nodes.iter().map(|node| node.packets_lost()).sum();
    println!(
        "seed {seed}: {total} jobs, {fault_count} faults, {lost} packets lost; {paid} jobs were \
         paid for, {repeated} took further attempts, and these were retried: {retries:?}"
    );
    assert!(paid > 0 && lost > 0);

    for submitter in submitters {
        let own = jobs.iter().filter(|job| job.submitter.name() == submitter.name()).count();
        let listed = submitter.json(["jobs"])["jobs"].take();
        let listed = listed.as_array().unwrap().iter().filter(|it| it["totals"].is_null()).count();
        assert_eq!(listed, own + retries.get(submitter.name()).unwrap_or(&0));
        assert_eq!(submitter.path("results").read_dir().unwrap().count(), own);
        // Its history rightly keeps the jobs' logs.
        submitter.assert_nothing_remains(&marker());
    }
    workers.iter().for_each(|worker| worker.assert_nothing_remains(&secret));
    for node in &nodes {
        // A kill can tear a write to the accounting records, but must lose nothing that was
        // committed.
        assert!(problems(node).iter().all(|problem| !problem.contains("job history")));
        assert!(!node.log().contains("panicked"));
    }
}
