//! `pitchin code`: the shipped recipes, built from stand-in base images and mirrors on loopback.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::{Tar, TestImage};
use pitchin_tests::lab::Lab;
use pitchin_tests::stand_ins::{debian, import, part, serve};
use serde_json::Value;

fn outputs(record: &Value) -> Vec<&str> {
    let outputs = record["outputs"].as_array().unwrap().iter();
    let mut paths: Vec<_> = outputs.map(|output| output["path"].as_str().unwrap()).collect();
    paths.sort_unstable();
    paths
}

const CHART: &str = r#"
import sys, docx, numpy, openpyxl, pandas, PIL.Image, pypdf, scipy.stats, xlsxwriter
import matplotlib.pyplot as plot

totals = pandas.read_csv("/input/sales.csv").groupby("city").sum()
totals.to_excel("totals.xlsx", engine="xlsxwriter")
totals.plot.bar()
plot.savefig("chart.png", dpi=50)
print(sys.version_info[:2], list(openpyxl.load_workbook("totals.xlsx").active.values)[1:])
print(PIL.Image.open("chart.png").size)
"#;

#[test]
fn python_turns_a_csv_into_a_workbook_and_a_chart() {
    let desk = Lab::new().user_node("desk");
    desk.start();
    import(&desk, "python:3.12-slim", &debian(&["python.tar"]));
    desk.write("sales.csv", "city,sold\nOslo,3\nLima,4\nOslo,5\n");
    desk.write("chart.py", CHART);
    let mirror = serve(&desk, &part("mirror"));

    let record =
        desk.json(["code", "python", "chart.py", "-f", "sales.csv", "-o", "made", "--timeout=9m"]);
    assert_eq!(record["stdout"], "(3, 12) [('Lima', 4), ('Oslo', 8)]\n(320, 240)\n", "{record:#}");
    assert_eq!((&record["sandbox"], &record["notes"][0]), (&"builtin".into(), &Value::Null));
    assert_eq!(outputs(&record), ["chart.png", "totals.xlsx"]);
    assert!(std::fs::read(desk.path("made/chart.png")).unwrap().starts_with(b"\x89PNG"));

    drop(mirror);
    desk.write("again.py", "import pypdf; print('built once')");
    assert_eq!(desk.run(["code", "python", "again.py"]).ok().text(), "built once");

    // A missing glyph would be a warning. A script shows no value, and no figure that it left open.
    let shown = "import matplotlib.pyplot as plot\n\
        plot.title('销售额 売上ひらがな', weight='bold'); plot.show(); plot.plot([1])";
    desk.write("shown.py", shown);
    let record = desk.json(["code", "python", "shown.py", "--timeout=9m"]);
    assert!(record["stdout"] == "" && record["stderr"] == "", "{record:#}");
    assert_eq!(outputs(&record), ["figure-1.png"]);

    // numpy's OpenBLAS starts a thread for each core that it may use.
    desk.write("threads.py", "import numpy, os; print(len(os.listdir('/proc/self/task')))");
    assert_eq!(desk.run(["code", "python", "threads.py", "--cpus=1"]).ok().text(), "1");
}

const REPORT: &str = r#"
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { differenceInDays, format, parseISO } from "date-fns";
import { parse } from "csv-parse/sync";
import { stringify } from "csv-stringify/sync";
const { sortBy } = createRequire(import.meta.url)("lodash");

const today = parseISO(process.argv[2]);
const rows = sortBy(parse(readFileSync("due.csv"), { columns: true }), "due").map(({ task, due }) => [
  task, format(parseISO(due), "EEEE"), differenceInDays(parseISO(due), today),
]);
writeFileSync("report.csv", stringify(rows));
console.log(process.versions.node.split(".")[0]);
"#;

#[test]
fn node_writes_a_date_report_in_docker() {
    let desk = Lab::new().node("desk");
    let docker = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    desk.set("sandbox.backend", "engine").set("sandbox.engine", &docker.address()).start();
    import(&desk, "node:22-slim", &debian(&["node.tar"]));
    desk.write("due.csv", "task,due\ntaxes,2024-04-15\nleap,2024-02-29\n");
    desk.write("report.js", REPORT);
    let _mirror = serve(&desk, &part("mirror"));

    let record =
        desk.json(["code", "node", "report.js", "-f", ".", "-o", "made", "--", "2024-02-01"]);
    assert!(record["stdout"] == "22\n" && record["sandbox"] == "engine", "{record:#}");
    assert_eq!(outputs(&record), ["report.csv"]);
    assert_eq!(desk.read("made/report.csv"), "leap,Thursday,28\ntaxes,Monday,74\n");
}

#[test]
fn without_its_base_image_a_program_runs_on_the_host_and_says_so() {
    let desk = Lab::new().node("desk");
    desk.start();
    desk.write("changed", "old\n");
    desk.write("unchanged", "old\n");
    let program = "import os, sys\n\
        open('changed', 'a').write(sys.stdin.read() + 'new')\n\
        os.mkdir('a b'); open('a b/dated', 'w').close(); os.utime('a b/dated', (1, 1))\n\
        open('both', 'w').write('loses'); open('out/both', 'w').write('wins'); sys.exit(3)";
    desk.write("main.py", program);

    let run = ["code", "python", "main.py", "-f", "changed", "-f", "unchanged", "-o", "made"];
    desk.run(run).exits(3).says("the worker's own python3");
    let record = desk.json(["job", "last"]);
    assert!(record["notes"][0].as_str().unwrap().contains("python:3.12-slim"), "{record:#}");
    assert_eq!(outputs(&record), ["a b/dated", "both", "changed"]);
    assert_eq!([desk.read("made/changed"), desk.read("made/both")], ["old\nnew", "wins"]);

    // The person's own step could not run there.
    desk.run(["code", "python", "main.py", "--setup", "true"]).exits(125).says("python:3.12-slim");
    desk.run(["code", "python", "."]).exits(2).says("must be a file");
}

#[test]
fn a_ready_image_takes_the_place_of_a_recipe() {
    let desk = Lab::new().node("desk");
    desk.set("runtimes.node", "ready").start();
    let root = Tar::busybox().symlink("bin/node", "../node");
    let root = root.entry(tar::EntryType::Regular, "node", 0o755, "", b"#!/bin/sh\n. ./$1");
    import(&desk, "ready", &TestImage::of([root]));
    desk.write("-main.js", "echo $2 > made");
    let record = desk.json(["code", "node", "./-main.js", "--", "argument"]);
    assert!(record["status"] == "succeeded" && record["image"] == "ready", "{record:#}");
    assert_eq!(outputs(&record), ["made"]);
}

#[test]
fn a_program_whose_file_cannot_be_returned_fails() {
    let desk = Lab::new().node("desk");
    let program = "import os; os.mkdir('a'); open('a/b', 'w').close(); open('out/a', 'w').close()";
    desk.write("clash.py", program);
    desk.run(["code", "python", "clash.py"]).exits(1).says("a/b");
}
