//! The rows about moving files.

use std::fmt::Write;

use pitchin_tests::images::noise;
use pitchin_tests::lab::{Lab, Nat, Running, eventually};
use serde_json::Value;

use crate::rig::{Rig, medians, ssh, time};
use crate::{Form, Line};

const GIBIBYTE: &str = "head -c 1G /dev/urandom >large";
const RSYNC: &str = "rsync -a -e 'ssh -F ssh.conf'";

/// A rig, its ssh server, and the path on the desk to which rivals copy.
fn with_ssh() -> (Rig, Running, String) {
    let rig = Rig::new();
    let sshd = ssh(&rig.laptop, &rig.desk, rig.desk.ip(), None);
    let copy = rig.desk.dir().join("copy").display().to_string();
    (rig, sshd, copy)
}

/// Races a job with the input `name` against `rival`, which copies it to a desk that lacks it.
fn send(rig: &Rig, turns: usize, name: &str, rival: &str, copy: &str) -> [f64; 2] {
    let ours = format!("pitchin run box -f {name} -- true");
    rig.race(turns, &format!("rm -rf {copy}"), [&ours, &format!("{rival} {name} desk:{copy}")])
}

pub fn input(form: Form) -> Vec<Line> {
    let (rig, _sshd, copy) = with_ssh();
    time(&rig.laptop, GIBIBYTE);
    let times = send(&rig, form.turns(3), "large", "scp -F ssh.conf", &copy);
    vec![Line::race("A job with a new 1 GiB random input", "`scp`", times, 2.0)]
}

pub fn output(form: Form) -> Vec<Line> {
    let (rig, _sshd, _) = with_ssh();
    time(&rig.desk, GIBIBYTE);
    let job = "cat /proc/uptime; head -c 1073741824 /dev/urandom >out/large; cat /proc/uptime";
    let ours = &format!("pitchin run box --json -o back -- sh -c '{job}' >record");
    let theirs = format!("scp -F ssh.conf desk:{}/large back; sync", rig.desk.dir().display());
    let times = medians(form.turns(3), || {
        let [ours, theirs] = rig.race(1, "rm -rf back", [ours, &theirs]);
        let record: Value = serde_json::from_str(&rig.laptop.read("record")).expect("a record");
        assert_eq!(record["outputs"][0]["size"], 1 << 30);
        let clock = record["stdout"].as_str().expect("the job's clock").split_whitespace();
        let clock = Vec::<f64>::from_iter(clock.flat_map(str::parse));
        [ours - (clock[2] - clock[0]), theirs]
    });
    let work = "A job that returns 1 GiB, less its own time";
    vec![Line::race(work, "`scp`, then `sync`", times, 2.0)]
}

/// Orders in time: a counter and a clock, two ids and a price at random, and words from short lists.
fn orders(size: usize) -> String {
    let cities = ["Oslo", "Lima", "Nairobi", "Osaka", "Toronto", "Lisbon", "Perth", "Mumbai"];
    let states = ["paid", "shipped", "delivered", "returned"];
    let mut csv = String::from("order,time,customer,product,city,state,count,price\n");
    for (row, dice) in noise("orders", size / 4).as_chunks::<10>().0.iter().enumerate() {
        let [customer, product, cents] =
            [0, 2, 4].map(|at| u16::from_le_bytes([dice[at], dice[at + 1]]));
        let (city, state) = (cities[usize::from(dice[6] % 8)], states[usize::from(dice[7] % 4)]);
        let (day, hour, minute) = (1 + row / 86_400, row / 3600 % 24, row / 60 % 60);
        let time = format!("2026-03-{day:02}T{hour:02}:{minute:02}:{:02}Z", row % 60);
        let (product, count, price) =
            (product % 2000, 1 + dice[8] % 9, f32::from(cents % 20_000) / 100.0);
        writeln!(
            csv,
            "{row},{time},C{customer:05},SKU-{product:04},{city},{state},{count},{price:.2}"
        )
        .ok();
    }
    csv.truncate(size);
    csv
}

pub fn csv(form: Form) -> Vec<Line> {
    let (rig, _sshd, copy) = with_ssh();
    rig.laptop.write("orders.csv", orders(64 << 20));
    rig.desk.limit_rate("100mbit");
    let times = send(&rig, form.turns(1), "orders.csv", "scp -F ssh.conf", &copy);
    vec![Line::race("64 MiB of CSV at 100 Mbit/s", "`scp`", times, 2.5)]
}

pub fn small(form: Form) -> Vec<Line> {
    let (rig, _sshd, copy) = with_ssh();
    time(&rig.laptop, "mkdir many; head -c 40000K /dev/urandom | split -b 4K -a 4 - many/");
    let times = send(&rig, form.turns(5), "many", RSYNC, &copy);
    vec![Line::race("10,000 files of 4 KiB", "`rsync -a`", times, 1.0)]
}

pub fn keep(form: Form) -> Vec<Line> {
    let (rig, _sshd, copy) = with_ssh();
    let scripts =
        ["pitchin run box --keep -f large -- true", &format!("{RSYNC} large desk:{copy}")];
    time(&rig.laptop, GIBIBYTE);
    rig.race(1, ":", scripts);
    let unchanged = rig.race(form.turns(7), ":", scripts);

    let mut at = 0;
    let [ours, theirs, sent] = medians(form.turns(3), || {
        at += 123_456_789;
        let parts =
            format!("head -c {at} large; head -c 1K /dev/urandom; tail -c +{} large", at + 1);
        time(&rig.laptop, &format!("({parts}) >edited; mv edited large"));
        rig.settle();
        let before = rig.laptop.bytes_sent();
        let ours = time(&rig.laptop, scripts[0]);
        let sent = rig.laptop.bytes_sent() - before;
        rig.settle();
        [ours, time(&rig.laptop, scripts[1]), sent as f64 / 1e6]
    });
    vec![
        Line::race("An unchanged 1 GiB input, with `--keep`", "`rsync -a`", unchanged, 5.0),
        Line::race("The same after 1 KiB is inserted", "`rsync -a`", [ours, theirs], 1.0),
        Line::bound("What that puts on the cable", sent, 1.5, " MB"),
    ]
}

/// Both are behind routers that no hole gets through. `scp` goes to the relay, which it can reach.
pub fn relay(form: Form) -> Vec<Line> {
    let lab = Lab::new();
    let [server, laptop, desk] = ["server", "laptop", "desk"].map(|name| lab.node(name));
    let _routers = [&laptop, &desk].map(|node| lab.behind_router(node, Nat::RandomPorts));
    server.go_public();
    server.set("capacity.cpus", "0").start().pair(desk.start());
    eventually("the desk has a relay", || desk.json(["pair"])["reach"] == "internet");
    desk.pair(laptop.set("capacity.cpus", "0").start());
    let _sshd = ssh(&laptop, &server, server.public_ip(), None);
    let rig = Rig::of(laptop, desk);
    time(&rig.laptop, GIBIBYTE);
    let (turns, copy) = (form.turns(3), server.dir().join("copy"));
    let times = send(&rig, turns, "large", "scp -F ssh.conf", &copy.to_string_lossy());
    assert!(server.bytes_sent() > (turns as u64) << 30, "the input did not go through the relay");
    vec![Line::race("1 GiB through a relay", "direct `scp`", times, 0.5)]
}
