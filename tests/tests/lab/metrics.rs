//! `/metrics`, read by the parser of Prometheus's own Python client.

use pitchin_tests::assistant::http;
use pitchin_tests::lab::{Lab, eventually};

const PARSE: &str = "import json, sys
from prometheus_client.parser import text_string_to_metric_families as families
samples = [sample for family in families(sys.stdin.read()) for sample in family.samples]
print(json.dumps({' '.join([s.name, *s.labels.values()]): s.value for s in samples}))";

#[test]
fn metrics_need_the_token_and_count_what_happened() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    alice.run(["run", "--tag", "private", "--", "true"]).ok();
    alice.run(["run", "--", "false"]).exits(1);
    let scrape = |node| {
        let [url, token] = http(node);
        let curl = format!("curl -sS --fail {}", url.replace("/mcp", "/metrics"));
        node.sh(&curl).exits(22).says("401");
        node.write("parse.py", PARSE);
        let bearer = format!("-H 'Authorization: Bearer {token}'");
        node.sh(&format!("{curl} {bearer} | /usr/bin/python3 parse.py")).ok().json()
    };
    eventually("both jobs are counted", || {
        scrape(&alice)["pitchin_jobs_ended_total failed"] == 1.0
    });
    let [borrower, lender] = [&alice, &bob].map(scrape);
    for (page, sample, value) in [
        (&borrower, "pitchin_jobs_ended_total succeeded", 1.0),
        (&borrower, "pitchin_jobs queued", 0.0),
        (&borrower, "pitchin_lenders", 1.0),
        (&borrower, "pitchin_attempts_taken_total community", 0.0),
        (&lender, "pitchin_attempts_taken_total community", 2.0),
        (&lender, "pitchin_computer_cpus bob", 2.0),
    ] {
        assert_eq!(page[sample], value, "{sample} in {page:#}");
    }
    assert!(borrower["pitchin_credits_balance makers"].as_f64().unwrap() < 0.0, "{borrower:#}");
    assert!(!borrower.to_string().contains("private"));
}
