//! When files take a bulk connection, and when they do without. `large` has the capture of one.

use pitchin_tests::images::noise;
use pitchin_tests::lab::eventually;

use super::*;

const PORT: u16 = 4100;

fn pair() -> (Node, Node) {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    for node in [&laptop, &desk] {
        node.set("network.listen", &format!("{}:{PORT}", node.ip()));
    }
    join(&laptop, &desk);
    laptop.write("large", noise("large", 5 * MIB));
    (laptop, desk)
}

/// Applies `rule` to what `node` gets outside the link.
fn filter(node: &Node, rule: &str) {
    let rule = format!("tcp dport {PORT} accept; tcp sport {PORT} accept; {rule}");
    let chain = format!("chain input {{ type filter hook input priority 0; {rule}; }}");
    node.sh(&format!("nft 'table ip wall {{ {chain}; }}'")).ok();
}

fn there_and_back(laptop: &Node) {
    succeeded(run(laptop, &["-f", "large", "--overwrite"], "mv large out"));
    laptop.sh("cmp large results/large").ok();
}

fn logged(node: &Node, text: &str) -> usize {
    node.log().matches(text).count()
}

#[test]
fn large_files_take_a_bulk_connection_if_either_side_can_be_reached_and_a_wall_is_tried_once() {
    let (laptop, desk) = pair();
    laptop.write("small", "text");
    succeeded(run(&laptop, &["-f", "small"], "mv small out"));
    assert_eq!(logged(&desk, "bulk connection"), 0);

    let wall = "tcp flags == syn drop";
    filter(&desk, wall);
    there_and_back(&laptop);
    assert_eq!(logged(&desk, "opened a bulk connection"), 2);
    eventually("only the link's port is open", || {
        [&laptop, &desk].iter().all(|node| node.sh("ss -Hltn").text().lines().count() == 1)
    });

    filter(&laptop, wall);
    there_and_back(&laptop);
    there_and_back(&laptop);
    for node in [&laptop, &desk] {
        assert_eq!(
            (
                logged(node, "opened a bulk connection"),
                logged(node, "no bulk connections for a while")
            ),
            (2, 1)
        );
    }
}

#[test]
fn a_bulk_connection_whose_bytes_are_changed_is_given_up_for_the_link() {
    let (laptop, desk) = pair();
    filter(&desk, "quota over 1 mbytes ip length gt 1000 @th,4000,32 set 0");
    there_and_back(&laptop);
    assert_eq!(
        (logged(&desk, "opened a bulk connection"), logged(&desk, "bytes arrived damaged")),
        (1, 1)
    );
}
