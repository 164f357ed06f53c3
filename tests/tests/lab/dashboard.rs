//! `pitchin dashboard`: who gets in, what it serves of a job, and the page in a real browser.

use pitchin_tests::assistant::http;
use pitchin_tests::browser::Browser;
use pitchin_tests::lab::{Lab, Node, Ran, eventually};
use serde_json::json;

const MARKUP: &str = "<img id=planted src=x onerror=alert(1)>";
const SVG: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="40" height="30">
    <script>fetch("../../../lending/off", { method: "POST" })</script></svg>"#;

fn dashboard(node: &Node) -> String {
    node.json(["dashboard"])["url"].as_str().unwrap().into()
}

/// The whole answer: its status line, its headers and its body.
fn curl(node: &Node, url: &str, options: &[&str]) -> String {
    Ran::of(node.command("curl").args(["-si", url]).args(options)).text()
}

#[track_caller]
fn assert_holds(answer: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| answer.contains(part)), "expected {parts:?} in {answer:.2000}");
}

#[test]
fn only_its_own_key_opens_it_and_only_from_its_own_origin() {
    let desk = Lab::new().user_node("desk");
    let (url, [_, token]) = (dashboard(&desk), http(&desk));
    let key = url.split('/').nth(4).unwrap();
    assert_eq!(desk.run(["dashboard"]).ok().text(), url);
    assert_holds(&curl(&desk, &url, &[]), &["200 OK", "default-src 'none'; script-src 'self';"]);

    let bearer = format!("Authorization: Bearer {token}");
    for (path, method) in [("", "GET"), ("main.js", "GET"), ("api/lending/on", "POST")] {
        let url = format!("{url}{path}");
        for (url, header) in [
            (&url.replace(key, &key[1..]), "Accept: */*"),
            (&url.replace(key, &token), &bearer),
            (&url, "Origin: http://127.0.0.1:1"),
            (&url, "Host: example.org"),
        ] {
            assert_holds(&curl(&desk, url, &["-X", method, "-H", header]), &["403 Forbidden"]);
        }
    }
    assert_holds(&curl(&desk, &format!("{url}api/lending/on"), &[]), &["405 Method"]);
    assert_eq!(desk.json(["lend"])["enabled"], false);
    assert_holds(&curl(&desk, &format!("{url}api/jobs/0000"), &[]), &["404", "there is no job"]);
    // Of the API it has only what its page needs.
    for (method, path, status) in [
        ("POST", "jobs", "405 Method"),
        ("DELETE", "jobs/last", "405 Method"),
        ("POST", "jobs/last/save", "no such route"),
        ("POST", "workspaces", "no such route"),
        ("GET", "files", "no such route"),
        ("POST", "jobs/last/retry", "cannot state options"),
    ] {
        let options = ["-X", method, "--json", r#"{"again": true}"#];
        assert_holds(&curl(&desk, &format!("{url}api/{path}"), &options), &[status]);
    }
    assert!(!desk.log().contains(key));

    desk.stop();
    assert_eq!(dashboard(&desk), url);
}

#[test]
fn an_output_is_a_download_and_only_as_it_was_delivered() {
    let desk = Lab::new().node("desk");
    let script = "echo said {}; echo '<p>{}' > out/page.html; seq 100000 > out/z{}";
    let batch = desk.json(["batch", "--range", "1..2", "--out", "r", "--", "sh", "-c", script]);
    let job = batch["items"][1]["execution_id"].as_str().unwrap();
    let url = format!("{}api/jobs/{job}", dashboard(&desk));
    let get = |path: &str| curl(&desk, &format!("{url}/{path}"), &[]);

    // Both items made this name, so each has it in a folder of its own.
    let inert = ["application/octet-stream", "attachment;", "policy: sandbox;", "nosniff"];
    assert_holds(&get("outputs/0"), &[&inert[..], &["<p>2"]].concat());
    assert_holds(&get("logs/stdout"), &[&inert[..], &["said 2"]].concat());
    assert_holds(&get("outputs/2"), &["404", "has no output 2"]);
    desk.sh(&format!("curl -s {url}/outputs/1 | cmp - r/z2")).ok();

    desk.sh("echo '<p>3' > r/1/page.html; sed -i s/^1$/2/ r/z2").ok();
    assert_holds(&get("outputs/0"), &["404", "was moved, changed or deleted"]);
    assert_ne!(desk.sh(&format!("curl -sf -o got {url}/outputs/1")).code, 0);
}

#[test]
fn a_browser_follows_cancels_and_retries_jobs_and_pauses_lending() {
    let lab = Lab::new();
    let [alice, _bob] = lab.borrower_and_lender();
    let paid = alice.json(["run", "--tag", "trial", "--timeout", "5m", "--", "true"]);
    assert!(paid["charged"].as_f64() > Some(0.0), "{paid:#}");
    alice.set("capacity.cpus", "1").set("jobs.placement", "mine").lend();
    let first = alice.submit(["--", "sleep", "600"]);
    alice.wait_until(&first, "running");
    alice.write("in/evil.svg", SVG);
    alice.write("in/page.html", format!("{MARKUP}{SVG}"));
    alice.write(format!("in/{MARKUP}.png"), MARKUP);
    let script = format!("echo '{MARKUP}'; test -e in/go || sleep 600; cp in/*.* out");
    let second = alice.submit(["--file", "in", "--", "sh", "-c", &script]);

    let (url, mut browser) = (dashboard(&alice), Browser::on(&alice));
    assert!(browser.open(&url));
    browser.sees(".computer", "1 of 1").sees(".computer", "bob/bob");
    browser.sees(".computer", "Direct").press("planted").sees("h1", &second);
    let waiting = alice.json(["job", &second])["waiting"][0]["message"].take();
    browser.sees(".callout", waiting.as_str().unwrap());

    // The log arrives in the page that is already open.
    alice.run(["cancel", &first]).ok();
    browser.sees("#stdout", MARKUP).sees(".pill", "Running");
    browser.press("Cancel").sees(".pill", "Cancelled");
    alice.wait_until(&second, "cancelled");
    alice.write("in/go", "");
    browser.press("Retry").sees(".pill", "Succeeded").sees("figcaption", MARKUP);
    let retried = alice.json(["job", "last"]);
    assert!(retried["retry_of"] == *second && retried["output_count"] == 3, "{retried:#}");

    let width = "document.querySelector('img[alt=\"evil.svg\"]').naturalWidth";
    eventually("the picture is shown", || browser.value(width) == 40);
    assert_eq!(browser.value("document.querySelectorAll('#planted, main script').length"), 0);
    let links = "[...document.querySelectorAll('a[href*=\"/outputs/\"]')].map((it) => it.href)";
    let links = browser.value(links);
    assert_eq!(links.as_array().unwrap().len(), 3);
    for link in links.as_array().unwrap() {
        assert!(!browser.open(link.as_str().unwrap()), "{link} opened as a page");
    }
    assert_eq!(alice.json(["lend"])["enabled"], true);

    let script = r#"cp in/evil.svg out/{}.svg; echo '{"loss": 0.{}5}'; test {} = 1"#;
    alice.run(["batch", "--range", "1..2", "-f", "in", "--", "sh", "-c", script]).exits(1);
    browser.press("Jobs").press("loss").sees("th", "loss").sees("td.value", "0.25");
    browser.sees("figcaption", "1.svg").sees(".legend", "1 failed").sees("button", "Retry");

    browser.resize(360);
    let fits = "document.documentElement.scrollWidth <= innerWidth";
    assert_eq!(browser.value(fits), true);
    browser.press("Credits").sees(".meter", "trial").sees("td", "bob/bob");
    let charged = protocol::credits::show(paid["charged"].as_f64().unwrap());
    browser.press("Month").sees(".legend", &format!("{charged} paid"));
    assert_eq!(browser.value(fits), true);

    alice.run(["workspace", "start", "--name", "scratch"]).ok();
    browser.press("Overview").sees("td", "scratch").sees("small", "on disk");
    assert_eq!(browser.value(fits), true);

    browser.press("Computers").press("Pause lending").sees(".lending", "Lending is off");
    assert_eq!(alice.json(["lend"])["enabled"], false);
    browser.press("Start lending").sees("button", "Pause lending");
    assert_eq!(alice.json(["config", "get", "lend.enabled"])["value"], true);

    alice.stop();
    browser.sees("#alerts", "The node does not answer");
    alice.start();
    browser.press("Overview").sees("td", "sleep 600");

    let nas = lab.node("nas");
    alice.pair(nas.start());
    alice.run(["run", "--via", "nas", "--", "sh", "-c", "echo overnight; touch out/made"]).ok();
    browser.sees("td", "via nas").press("overnight").sees("small", "Handed to nas");
    browser.sees("#stdout", "overnight").sees("td", "made");
    assert_eq!(json!(browser.complaints), json!([]));
    assert_eq!(browser.value("(document.body.innerHTML = 'markup', 'was taken')"), json!(null));
}
