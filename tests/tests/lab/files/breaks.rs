//! Transfers that are interrupted at a set byte.

use pitchin_tests::images::noise;
use pitchin_tests::lab::eventually;

use super::*;

/// A packet filter that lets a host take so many bytes, and no more until it is lifted.
struct Barrier<'a>(&'a Node);

impl<'a> Barrier<'a> {
    /// After `mebibytes`, TCP packets meet `verdict`.
    fn raise(host: &'a Node, mebibytes: usize, verdict: &str) -> Self {
        let rule = format!("ip protocol tcp quota over {mebibytes} mbytes counter {verdict}");
        let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
        host.sh(&format!("nft 'table ip barrier {{ {chain}; }}'")).ok();
        Self(host)
    }

    fn wait(&self) {
        let untouched =
            || self.0.sh("nft list table ip barrier").ok().text().contains("packets 0 ");
        eventually("a transfer reaches the barrier", || !untouched());
    }

    fn lift(self) {
        self.0.sh("nft delete table ip barrier").ok();
    }
}

#[test]
fn a_link_that_is_cut_on_the_way_out_and_back_costs_only_what_was_under_way() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write("large", noise("large", 100 * MIB));
    let cuts = [&desk, &laptop].map(|host| Barrier::raise(host, 60, "reject with tcp reset"));
    let job = laptop.submit(["-f", "large", "-o", "results", "--", "mv", "large", "out"]);
    for cut in cuts {
        cut.wait();
        assert!(!laptop.path("results/large").exists());
        cut.lift();
    }
    assert_eq!(laptop.wait_until(&job, "succeeded")["attempts"], 1);
    laptop.sh("cmp large results/large").ok();
    for node in [&laptop, &desk] {
        // Starting again would come to 160.
        let sent = node.bytes_sent() >> 20;
        assert!((100..135).contains(&sent), "{} sent {sent} MiB", node.name());
    }
}

#[test]
fn a_submitter_that_dies_while_results_arrive_fetches_only_the_rest() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write("large", noise("large", 100 * MIB));
    let stall = Barrier::raise(&laptop, 60, "drop");
    let job = laptop.submit(["-f", "large", "-o", "results", "--", "mv", "large", "out"]);
    stall.wait();
    laptop.kill();
    assert_eq!(laptop.sh("ls results").ok().text(), "");
    stall.lift();
    assert_eq!(laptop.start().wait_until(&job, "succeeded")["attempts"], 1);
    assert_eq!(laptop.sh("cmp large results/large && ls -A results").ok().text(), "large");
    assert!(desk.bytes_sent() >> 20 < 145, "the desk sent {} bytes", desk.bytes_sent());
}

#[test]
fn a_source_that_changes_midway_is_an_input_error() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write("large", noise("large", 64 * MIB));
    let stall = Barrier::raise(&desk, 4, "drop");
    let job = laptop.submit(["-f", "large", "--", "true"]);
    stall.wait();
    laptop.sh("echo edit | dd of=large conv=notrunc").ok();
    stall.lift();
    let record = laptop.wait_until(&job, "failed");
    assert!(failed(&record, "input").contains("large changed"), "{record:#}");
    assert_eq!(record["attempts"], 1);
    desk.assert_nothing_remains("no such text");
}

#[test]
fn a_source_that_is_only_touched_midway_arrives_also_when_it_is_handed_over() {
    for (options, folder) in [("", "jobs/*/inputs"), ("--via desk", "handed/*/sending")] {
        let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
        laptop.write("large", noise("large", 48 * MIB));
        let stall = Barrier::raise(&desk, 4, "drop");
        let run = laptop.spawn(format!("run {options} -f large -- cksum large").split_whitespace());
        stall.wait();
        let is_hashed = format!("test -s $PITCHIN_HOME/{folder}/manifest.baseline && echo yes");
        eventually("the input is hashed", || laptop.sh(&is_hashed).text() == "yes");
        laptop.sh("chmod u+r large; ln large backup").ok();
        stall.lift();
        assert_eq!(run.finish().ok().text(), laptop.sh("cksum large").text(), "{options}");
    }
}

#[test]
fn a_job_that_is_cancelled_while_inputs_arrive_leaves_nothing() {
    let (lab, secret) = (Lab::new(), pitchin_tests::lab::marker());
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write(&secret, noise("large", 64 * MIB));
    desk.limit_rate("4mbit");
    let job = laptop.submit(["-f", &secret, "--", "true"]);
    let arriving = || desk.leftovers(&secret).iter().any(|trace| trace.starts_with("name"));
    eventually("the input is arriving", arriving);
    assert_eq!(laptop.json(["cancel", &job])["status"], "cancelled");
    desk.assert_nothing_remains(&secret);
}
