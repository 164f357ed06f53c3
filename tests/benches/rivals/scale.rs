//! The rows about memory, and about how time grows with the work.

use std::time::Duration;

use pitchin_tests::lab::Node;

use crate::rig::{Rig, medians, time};
use crate::{Form, Line};

const MIB: f64 = (1 << 20) as f64;

/// The sum of the numbers at `place` in the line of a node's `file` that starts with `label`.
fn figure(node: &Node, file: &str, label: &str, place: std::ops::Range<usize>) -> f64 {
    let path = format!("/proc/{}/{file}", node.pid().expect("a running node"));
    let text = std::fs::read_to_string(path).expect("the node's figures");
    let line = text.lines().find(|line| line.starts_with(label)).expect("the figure");
    Vec::from_iter(line.split_whitespace())[place].iter().flat_map(|it| it.parse::<f64>()).sum()
}

pub fn idle(form: Form) -> Vec<Line> {
    let (Rig { laptop, desk }, seconds) = (Rig::new(), form.turns(20));
    // Hundredths of a second, so each second they count in percent.
    let ticks = || [&laptop, &desk].map(|node| figure(node, "stat", "", 13..15));
    std::thread::sleep(Duration::from_secs(3));
    let before = ticks();
    std::thread::sleep(Duration::from_secs(seconds as u64));
    let after = ticks();
    let load = (after[0] - before[0]).max(after[1] - before[1]) / seconds as f64;
    let [a, b] = [&laptop, &desk].map(|node| figure(node, "status", "VmRSS:", 1..2) / 1024.0);
    vec![
        Line::bound("An idle, paired node's memory", a.max(b), 40.0, " MiB"),
        Line::bound("Its share of a core", load, 0.5, "%"),
    ]
}

/// Times `script` after `prepare`, with `$n` at `small` and at ten times that.
fn tenfold(rig: &Rig, form: Form, small: u32, [prepare, script]: [&str; 2], work: &str) -> Line {
    let [less, more] = [(small, 3), (10 * small, 1)].map(|(n, turns)| {
        time(&rig.laptop, &format!("n={n}; {prepare}"));
        medians(form.turns(turns), || {
            rig.settle();
            [time(&rig.laptop, &format!("n={n}; {script}"))]
        })[0]
    });
    let theirs = format!("{} and {}", crate::seconds(more), crate::seconds(less));
    Line { theirs, ..Line::bound(work, more / less, 12.0, "×") }
}

fn peak(rig: &Rig, work: &str) -> Line {
    Line::bound(
        work,
        rig.laptop.peak_memory().max(rig.desk.peak_memory()) as f64 / MIB,
        150.0,
        " MiB",
    )
}

pub fn bytes(form: Form) -> Vec<Line> {
    let scripts = ["head -c ${n}G /dev/urandom >large", "pitchin run box -f large -- true"];
    let rig = Rig::new();
    let growth = tenfold(&rig, form, 1, scripts, "The time for 10 GiB, against 1 GiB");
    vec![growth, peak(&rig, "A node's most memory meanwhile")]
}

pub fn files(form: Form) -> Vec<Line> {
    let prepare = "rm -rf many; mkdir many; head -c ${n}K /dev/urandom | split -b 1K -a 4 - many/";
    let (rig, scripts) = (Rig::new(), [prepare, "pitchin run box -f many -- true"]);
    let growth = tenfold(&rig, form, 20_000, scripts, "The time for 200,000 files, against 20,000");
    vec![growth, peak(&rig, "A node's most memory meanwhile")]
}

pub fn items(form: Form) -> Vec<Line> {
    let (scripts, work) =
        ([":", "pitchin batch box --range 1..$n -- true"], "The time for 3,000 items, against 300");
    vec![tenfold(&Rig::new(), form, 300, scripts, work)]
}

pub fn history(form: Form) -> Vec<Line> {
    let (rig, jobs) = (Rig::new(), if form == Form::Quick { 5_000 } else { 100_000 });
    rig.laptop.set("history.jobs", &jobs.to_string());
    // No computer fits these, which is the quickest way into the history.
    let submit = "sh -c 'for _; do pitchin run -d --cpus 999 -- true 2>/dev/null || :; done' sh";
    time(&rig.laptop, &format!("seq {jobs} | xargs -P 8 -n 100 {submit}"));
    assert_eq!(rig.laptop.json(["job", "last"])["error"]["code"], "no_computer");
    let commands = ["pitchin status", "pitchin jobs"];
    let times = rig.race(form.turns(7), ":", commands);
    let line = |(command, time): (&str, f64)| {
        Line::bound(&format!("`{command}` after {jobs} jobs"), time * 1000.0, 100.0, " ms")
    };
    commands.into_iter().zip(times).map(line).collect()
}
