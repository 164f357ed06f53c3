//! HTTP on loopback: who gets in, the pages of results, and the conformance suite.

use pitchin_tests::assistant::{Assistant, http, program};
use pitchin_tests::lab::{Lab, Node, Ran};
use serde_json::json;

use super::{job, text};

const HELLO: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":
    {"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"curl","version":"1"}}}"#;

/// The status and the body of the answer.
fn curl(node: &Node, url: &str, options: &[&str]) -> (u16, String) {
    let printed =
        Ran::of(node.command("curl").args(["-s", "-w", "%{http_code}", url]).args(options)).text();
    let (body, status) = printed.split_at(printed.len() - 3);
    (status.parse().unwrap(), body.into())
}

fn hello(node: &Node, url: &str, headers: &[&str]) -> u16 {
    let usual = ["Content-Type: application/json", "Accept: application/json, text/event-stream"];
    let headers = usual.iter().chain(headers).flat_map(|header| ["-H", header]);
    curl(node, url, &headers.chain(["-d", HELLO]).collect::<Vec<_>>()).0
}

#[test]
fn only_a_local_caller_with_the_token_gets_in() {
    let desk = Lab::new().user_node("desk");
    let [url, token] = http(&desk);
    let (bearer, origin) = (format!("Authorization: Bearer {token}"), url.replace("/mcp", ""));
    let listening = desk.sh("ss -Htln | awk '{ print $4 }'").text();
    assert!(origin == format!("http://{listening}") && listening.starts_with("127.0.0.1:"));
    for (headers, expected) in [
        (&[&*bearer][..], 200),
        (&[&bearer, &format!("Origin: {origin}")], 200),
        (&[], 401),
        (&["Authorization: Bearer"], 401),
        (&[&bearer[..bearer.len() - 1]], 401),
        (&[&bearer, "Origin: http://example.org"], 403),
        (&[&bearer, "Origin: http://127.0.0.1:1"], 403),
        (&[&bearer, "Origin: null"], 403),
        (&[&bearer, "Host: example.org"], 403),
    ] {
        assert_eq!(hello(&desk, &url, headers), expected, "{headers:?}");
    }
    desk.sh("head -c 17000000 /dev/zero > large").ok();
    let large = ["-H", &bearer, "-H", "Transfer-Encoding: chunked", "--json", "@large"];
    let accept = ["-H", "Accept: application/json, text/event-stream"];
    assert_eq!(curl(&desk, &url, &[&large[..], &accept].concat()).0, 413);
    assert!(!desk.log().contains(&token));

    // A client's settings stay good across a restart.
    desk.stop();
    desk.run(["up"]).ok();
    assert_eq!(hello(&desk, &url, &[&bearer]), 200);
    desk.run(["config", "set", "http.listen", "0.0.0.0:7401"]).exits(125).says("not on loopback");
    desk.set("http.listen", "127.0.0.1:7401").stop();
    desk.run(["up"]).ok();
    assert_eq!(hello(&desk, "http://localhost:7401/mcp", &[&bearer]), 200);
}

#[test]
fn a_taken_port_stops_nothing_else() {
    let desk = Lab::new().node("desk");
    let _squatter = pitchin_tests::stand_ins::serve(&desk, &desk.dir());
    desk.set("http.listen", "127.0.0.1:8099").start();
    desk.run(["mcp", "url"]).exits(125).says("cannot serve HTTP on 127.0.0.1:8099");
    let batch = desk.json(["batch", "--range", "1..1", "--", "true"]);
    assert!(batch["status"] == "succeeded" && batch["results_page"].is_null(), "{batch:#}");
}

#[test]
fn a_link_opens_one_batchs_results_as_text() {
    let desk = Lab::new().node("desk");
    let mut assistant = Assistant::on(desk.start());
    let mut run = |script| {
        let items = [job(script, json!({}))];
        assistant.call("run_batch", json!({ "id": "run_job", "items": items, "waitSec": 500 }))
    };
    let (batch, other) = (run("echo '<script>'; echo '=1+1'"), run("true"));
    for record in [&batch, &batch["items"][0]] {
        let (status, page) = curl(&desk, text(&record["results_page"]), &[]);
        assert!(
            status == 200 && page.contains("&lt;script&gt;") && !page.contains("<script>"),
            "{page}"
        );
        let (_, csv) = curl(&desk, text(&record["csv_url"]), &["-i"]);
        assert!(csv.contains("text/csv") && csv.contains("'=1+1"), "{csv}");
    }
    let page = text(&batch["results_page"]);
    let borrowed = page.replace(text(&batch["batch_id"]), text(&other["batch_id"]));
    assert_eq!(curl(&desk, &borrowed, &[]).0, 403);
    assert_eq!(curl(&desk, page, &["-H", "Host: example.org"]).0, 403);
    assert_eq!(curl(&desk, &format!("{page}/1"), &[]).0, 404);
    assert!(!page.contains(&http(&desk)[1]));
}

/// The suite's other scenarios call its own test tools, or features that pitchin does not declare.
#[test]
fn the_conformance_suite_passes() {
    let desk = Lab::new().node("desk");
    let shared = "tools-list resources-list dns-rebinding-protection server-sse-multiple-streams";
    for (revision, own) in [
        ("2025-11-25", "server-initialize server-session-lifecycle ping"),
        (
            "2026-07-28",
            "sep-2164-resource-not-found http-header-validation server-stateless caching",
        ),
    ] {
        let mut suite = program(&desk, "conformance.js");
        suite.args(http(&desk)).arg(revision).args(shared.split(' ').chain(own.split(' ')));
        let ran = Ran::of(&mut suite);
        assert!(
            ran.code == 0 && !ran.text().contains("Passed: 0/"),
            "{}{}",
            ran.text(),
            ran.stderr
        );
    }
}
