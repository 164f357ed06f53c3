//! A transfer that is cut at 60% sends at most 5% twice.

use pitchin_tests::images::noise;

use super::*;

const MEBIBYTES: u64 = 64;

/// Cuts a job's input and then its output by `fault`, which is given the sender and the receiver.
fn cut_both_ways(fault: impl Fn(&Node, &Node)) {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.write("large", noise("large", (MEBIBYTES << 20) as usize));
    for node in [&laptop, &desk] {
        let rule =
            format!("meta l4proto tcp quota over {} mbytes counter drop", MEBIBYTES * 6 / 10);
        let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
        node.sh(&format!("nft 'table ip cut {{ {chain}; }}'")).ok();
    }
    let job = laptop.submit(["-f", "large", "-o", "results", "--", "mv", "large", "out"]);
    for (sender, receiver) in [(&laptop, &desk), (&desk, &laptop)] {
        let untouched = || receiver.sh("nft list table ip cut").ok().text().contains("packets 0 ");
        eventually("the transfer is cut", || !untouched());
        fault(sender, receiver);
        receiver.sh("nft delete table ip cut").ok();
    }
    laptop.wait_until(&job, "succeeded");
    laptop.sh("cmp large results/large").ok();
    eventually("the worker keeps nothing", || {
        desk.sh("ls -A $PITCHIN_HOME/work").ok().text().is_empty()
    });
    for node in [&laptop, &desk] {
        // Headers, acknowledgements and all other talk count as sent twice.
        let extra = node.bytes_sent() as f64 / (MEBIBYTES << 20) as f64 - 1.0;
        println!("{} sent {:.1}% more than the file", node.name(), 100.0 * extra);
        assert!((0.0..=0.05).contains(&extra));
    }
}

#[test]
fn after_a_partition_that_outlasts_the_link() {
    cut_both_ways(|sender, receiver| {
        wait_to_lose(sender, receiver);
        wait_to_lose(receiver, sender);
    });
}

#[test]
fn after_the_sender_is_killed() {
    cut_both_ways(|sender, _| {
        sender.kill();
        sender.start();
    });
}

#[test]
fn after_the_receiver_is_killed() {
    cut_both_ways(|_, receiver| {
        receiver.kill();
        receiver.start();
    });
}
