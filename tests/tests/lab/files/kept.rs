//! `--keep` and `pitchin cache`. The cache's own rules have unit tests.

use pitchin_tests::images::noise;
use pitchin_tests::lab::marker;

use super::*;

fn sent(record: Value) -> usize {
    succeeded(record)["bytes_sent"].as_u64().unwrap() as usize
}

fn kept(node: &Node) -> Vec<String> {
    let list = node.json(["cache", "ls"]);
    let names = list["caches"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    names.map(String::from).collect()
}

#[test]
fn a_kept_input_is_sent_once_and_no_job_can_change_it() {
    let (lab, secret) = (Lab::new(), marker());
    let (laptop, desk) = (lab.node("laptop"), lab.user_node("desk"));
    join(&laptop, &desk);
    laptop.write("data/large", noise("large", 17 * MIB));
    laptop.write("data/small", &secret);
    let sum = || laptop.sh("cksum data/*").ok().text();
    let keep = |script: &str| run(&laptop, &["--keep", "-f", "data"], script);
    let spoil = "
        set -e; echo mine > data/small; mv data moved; chmod 777 moved/large
        echo more >> moved/large; gzip -1 moved/large";
    assert!(sent(keep(spoil)) > 17 * MIB);
    let again = keep(&format!("cksum data/*; {spoil}"));
    assert_eq!((again["stdout"].as_str().unwrap().trim(), sent(again.clone())), (&*sum(), 0));

    laptop.sh("touch -r data/large time; echo edit | dd of=data/large conv=notrunc; touch -r time data/large").ok();
    let edited = keep("cksum data/*");
    assert_eq!(edited["stdout"].as_str().unwrap().trim(), sum());
    assert!((1..MIB).contains(&sent(edited)));

    let before = laptop.bytes_sent();
    let batch = ["batch", "--range", "1..3", "--keep", "-f", "data", "--", "sh", "-c"];
    let printed = laptop.run(batch.into_iter().chain(["cksum data/*; : > data/large"])).ok();
    assert_eq!(printed.text(), [sum(), sum(), sum()].join("\n"));
    assert!(laptop.bytes_sent() - before < MIB as u64);

    assert_eq!((kept(&desk), kept(&laptop).len()), (vec!["data".into()], 0));
    desk.run(["cache", "rm", "other"]).exits(125).says("pitchin cache ls");
    desk.run(["cache", "rm", "data/"]).ok().prints("Removed 34");
    desk.assert_nothing_remains(&secret);
}

#[test]
fn a_returned_file_draws_the_next_job_to_its_maker_and_is_not_sent_back() {
    let (laptop, _workers) = Lab::new().laptop_with(["desk", "tower"]);
    let make = "head -c 17M /dev/urandom > out/large; head -c 2M /dev/urandom > got";
    succeeded(run(&laptop, &["--keep", "--on", "desk", "--get", "got"], make));
    let batch = ["batch", "--range", "1..1", "--keep", "--on", "tower", "--out", "results", "--"];
    laptop.run(batch.into_iter().chain(["sh", "-c", "head -c 2M /dev/urandom > out/item"])).ok();

    let before = laptop.bytes_sent();
    for (name, maker) in [("got", "desk"), ("item", "tower"), ("large", "desk")] {
        let sum = laptop.sh(&format!("mv results/{name} next; touch next; cksum next")).ok().text();
        let next = run(&laptop, &["--keep", "-f", "next"], "cksum next");
        assert_eq!(next["ran_on"]["name"], maker, "{name}");
        assert_eq!((next["stdout"].as_str().unwrap().trim(), sent(next.clone())), (&*sum, 0));
    }
    assert!(laptop.bytes_sent() - before < MIB as u64);
}

#[test]
fn sending_a_large_input_again_gives_a_hint_and_a_full_cache_says_so() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), lab.node("desk"));
    join(&laptop, desk.set("cache.size", "20m"));
    laptop.write("large", vec![0; 33 * MIB]);
    let run = |options: &[&str]| {
        laptop.run([&["run", "-f", "large"], options, &["--", "touch", "large"]].concat())
    };
    assert_eq!(run(&[]).ok().stderr, "");
    run(&[]).ok().says("33 MiB of these inputs had been sent before\nhint: with --keep");
    run(&["--keep"]).ok().says("keeps at most 20 MiB of these 33 MiB");
    assert!(kept(&desk).is_empty());
}

#[test]
fn a_job_on_this_computer_keeps_a_copy_and_never_links_to_the_source() {
    let desk = Lab::new().node("desk");
    desk.write("large", noise("large", 17 * MIB));
    for _ in 0..2 {
        assert_eq!(sent(run(&desk, &["--keep", "-f", "large"], "echo more >> large")), 0);
    }
    assert_eq!(desk.sh("stat -c %h large").ok().text(), "1");
    assert_eq!(kept(&desk), ["large"]);
}

#[test]
fn a_members_computer_keeps_nothing_and_lends_nothing_that_its_owner_kept() {
    let (lab, secret) = (Lab::new(), marker());
    let alice = lab.steward("alice");
    let bob = lab.member("bob", &alice, "600");
    bob.set("capacity.cpus", "0");
    alice.lend();
    bob.wait_for_lender(&alice);
    import(&bob, &TestImage::busybox());
    [&alice, &bob].into_iter().for_each(|node| node.write("both", noise("both", MIB)));
    succeeded(run(&alice, &["--keep", "-f", "both"], "true"));
    bob.write("his", &secret);
    let copy = "cat his both > out/copy";
    assert!(sent(run(&bob, &["box", "--keep", "-f", "both", "-f", "his"], copy)) > MIB);
    assert_eq!(kept(&alice), ["both"]);
    alice.assert_nothing_remains(&secret);
}
