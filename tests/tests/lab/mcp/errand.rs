//! An assistant's real errand, through MCP alone.

use std::fs::File;
use std::os::unix::fs::FileExt;

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::Lab;
use pitchin_tests::stand_ins::{MIRROR, debian, import, part, serve};
use serde_json::{Value, json};

use super::{allow, column, job, runs, text};

const CHART: &str = "\
import pandas, matplotlib.pyplot as plot
totals = pandas.read_csv('/input/sales.csv').groupby('city').sum()
totals.plot.bar()
plot.savefig('chart.png')
print(totals.sold.to_dict())";

#[test]
fn it_charts_a_csv_crawls_a_site_and_runs_the_example_tasks_in_the_python_runtime() {
    let desk = Lab::new().node("desk");
    desk.set("web.enabled", "true").set("web.allow", "127.0.0.1").start();
    import(&desk, "python:3.12-slim", &debian(&["python.tar"]));
    let mirror = serve(&desk, &part("mirror"));
    let mut assistant = Assistant::new(&desk, Sdk::Python, Transport::Stdio);

    let csv = json!({ "name": "sales.csv", "text": "city,sold\nOslo,3\nLima,4\nOslo,5\n" });
    let csv = assistant.call("files_upload", csv)["file_id"].take();
    let program = json!({ "language": "python", "code": CHART, "files": [csv], "timeout_seconds": 300, "waitSec": 500 });
    let charted = assistant.result("code_run", program);
    let (record, picture) = (&charted["structuredContent"], &charted["content"][1]);
    assert_eq!(record["stdout"], "{'Lima': 4, 'Oslo': 8}\n", "{record:#}");
    assert_eq!(column(&record["outputs"], "path"), json!(["chart.png"]));
    assert!(picture["mimeType"] == "image/png" && text(&picture["data"]).len() > 5000);
    drop(mirror);

    let code = "import matplotlib.pyplot as p, PIL.Image\n\
        p.plot([1]); p.show(); p.plot([2]); PIL.Image.new('CMYK', (9, 9))";
    let shown = assistant.call("code_run", json!({ "language": "python", "code": code }));
    let figures = column(&assistant.finish(shown)["outputs"], "path");
    assert_eq!(figures, json!(["figure-1.png", "figure-2.png", "figure-3.png"]));

    desk.run(["tasks", "--examples"]).ok().prints("thumbnail");
    let photo = json!({ "photo": record["outputs"][0]["file_id"], "size": 64 });
    let small = assistant.call("create_job", json!({ "operation": "thumbnail", "payload": photo }));
    let small = assistant.finish(small);
    assert!(
        small["stdout"] == "64x48\n" && small["outputs"][0]["path"] == "chart.jpg",
        "{small:#}"
    );
    let code = "import matplotlib.pyplot as p; p.title('Sales in Oslo'); p.savefig('a.pdf')";
    let pdf = assistant
        .call("code_run", json!({ "language": "python", "code": code, "timeout_seconds": 300 }));
    let items = [json!({ "pdf": assistant.finish(pdf)["outputs"][0]["file_id"], "find": "oslo" })];
    let found = assistant.call("run_batch", json!({ "id": "pdf-text", "items": items }));
    assert_eq!(assistant.finish(found)["items"][0]["rows"][0]["page"], 1);

    desk.write("site/index.html", "<p>Fruit: <a href=a.html>one</a> <a href=b.html>two</a></p>");
    desk.write("site/a.html", "<p>An apple and an apple.</p>");
    desk.write("site/b.html", "<p>A pear and an apple.</p>");
    let _site = serve(&desk, &desk.dir().join("site"));
    let crawl = json!({ "operation": "crawl", "payload": { "url": MIRROR, "max_pages": 5 } });
    let crawl = assistant.call("create_job", crawl);
    let pages = assistant.finish(crawl)["items"][0]["rows"].take();
    let mut pages = pages.as_array().unwrap().clone();
    pages.sort_by_key(|page| page["url"].to_string());
    let items: Value = pages.iter().map(|page| json!({ "files": [page["file_id"]] })).collect();
    let code = "import glob; print(open(glob.glob('/input/*.md')[0]).read().count('apple'))";
    let defaults = json!({ "language": "python", "code": code });
    let counted = assistant
        .call("run_batch", json!({ "id": "code_run", "defaults": defaults, "items": items }));
    let counted = assistant.finish(counted);
    assert_eq!(column(&counted["items"], "rows"), json!([["0"], ["2"], ["1"]]), "{counted:#}");
}

#[test]
fn it_follows_a_90_s_job_that_an_impatient_client_cannot_start_twice_and_sends_2_gib_meanwhile() {
    let lab = Lab::new();
    let (laptop, workers) = lab.laptop_with(["desk", "nas"]);
    let mut assistant = Assistant::new(&laptop, Sdk::TypeScriptLegacy, Transport::Http);
    let mut impatient = Assistant::on(&laptop);
    let long = job("echo begun; sleep 90; echo done", json!({ "idempotency_key": "the-long-one" }));
    let started = assistant.call("create_job", json!({ "operation": "run_job", "payload": long }));
    impatient.send(json!({ "name": "run_job", "arguments": long, "timeout": 1 }));
    impatient.send(json!({ "name": "run_job", "arguments": long, "timeout": 60 }));

    let (data, size) = (allow(&laptop), 2_u64 << 30);
    File::create(laptop.path("data/big")).unwrap().write_all_at(b"the end", size - 7).unwrap();
    let more = json!({ "files": { "big": format!("{data}/big") }, "outputFolder": format!("{data}/made") });
    let arguments =
        job("wc -c < big; tail -c 7 big > out/end; head -c 9000000 big > out/start", more);
    let mut sent =
        assistant.request(json!({ "name": "run_job", "arguments": arguments, "progress": true }));
    let ran = sent["structuredContent"].take();
    assert_eq!(ran["stdout"], format!("{size}\n"), "{ran:#} {sent:#}");
    assert!(sent["heard"].to_string().contains("of 2 GiB"), "{sent:#}");
    assert_eq!(laptop.read("data/made/end"), "the end");
    assert_eq!(laptop.path("data/made/start").metadata().unwrap().len(), 9_000_000);
    // The small one is inline too, and the large one is not in the store.
    assert_eq!(column(&ran["outputs"], "text"), json!(["the end", null]));
    assert!(ran["outputs"][0]["file_id"].is_string() && ran["outputs"][1]["file_id"].is_null());

    assert!(text(&impatient.receive()["failure"]).contains("timed out"));
    let in_time = impatient.receive()["structuredContent"].take();
    assert!(
        in_time["job_id"] == started["job_id"] && in_time["exit_code"].is_null(),
        "{in_time:#}"
    );
    assert_eq!(assistant.finish(started)["stdout"], "begun\ndone\n");
    assert_eq!(runs(&workers), 2);
}
