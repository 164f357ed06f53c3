//! Sockets, and links that break.

mod peers;
mod port_mapping;
pub mod reach;
mod resume;
pub mod time;

use pitchin_tests::lab::{Lab, Node, Running, eventually};

/// Its host's TCP and UDP sockets, as `tcp 0.0.0.0:4100`, but for those that are winding down.
fn sockets(node: &Node) -> Vec<String> {
    let table =
        node.sh("ss -Htuna | awk '$2 ~ /LISTEN|UNCONN|ESTAB/ { print $1, $5 }'").ok().text();
    table.lines().map(String::from).collect()
}

fn paired(lab: &Lab, mdns: &str) -> [Node; 2] {
    let nodes = ["laptop", "desk"].map(|name| lab.node(name));
    for node in &nodes {
        node.set("network.mdns", mdns);
    }
    nodes[0].pair(&nodes[1]);
    nodes
}

/// The addresses that it gives to others, as JSON.
fn addresses(node: &Node) -> String {
    node.json(["status"])["addresses"].to_string()
}

#[track_caller]
fn wait_for_address(node: &Node, part: &str) {
    eventually(&format!("{} gives out {part}", node.name()), || addresses(node).contains(part));
}

fn wait_to_lose(node: &Node, other: &Node) {
    eventually(&format!("{} has no link to {}", node.name(), other.name()), || {
        node.json(["keyring", "ls"])["computers"][1]["online"] == false
    });
}

#[test]
fn no_socket_is_open_before_pairing() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    laptop.run(["up", "--listen", "0.0.0.0:4100"]).ok();
    laptop.run(["run", "--", "true"]).ok();
    assert_eq!(sockets(&laptop), [""; 0]);

    let invitation = laptop.json(["pair"]);
    assert!(sockets(&laptop).contains(&"tcp 0.0.0.0:4100".into()));
    eventually("mDNS runs", || sockets(&laptop).contains(&"udp 0.0.0.0:5353".into()));

    // Neither an invitation that nobody took, nor a join that failed, leaves one behind.
    laptop.stop();
    laptop.run(["up"]).ok();
    assert_eq!(sockets(&laptop), [""; 0]);
    desk.run(["join", invitation["ticket"].as_str().unwrap()]).exits(125).says("does not answer");
    desk.run(["join", invitation["code"].as_str().unwrap()]).exits(125).says("no computer on this");
    eventually("the search has ended", || sockets(&desk).is_empty());
}

#[test]
fn a_computer_on_no_network_offers_no_short_code() {
    let laptop = Lab::new().node("laptop");
    laptop.sh("ip address flush dev eth0").ok();
    let offer =
        laptop.run(["pair"]).ok().prints("no short code, since this node is not on any network");
    assert!(!offer.text().contains("On the same LAN"), "{offer:?}");
    assert_eq!(laptop.json(["pair"])["code_works"], false);
}

#[test]
fn a_node_on_loopback_uses_no_mdns() {
    let laptop = Lab::new().node("laptop");
    laptop.run(["up", "--listen", "127.0.0.1:4100"]).ok();
    let sent = laptop.bytes_sent();
    laptop.run(["pair"]).ok().prints("no short code").prints("only on this computer");
    laptop.run(["join", "4kq-7xm-p2d"]).exits(125).says("use the ticket");
    assert_eq!(sockets(&laptop), ["tcp 127.0.0.1:4100"]);
    assert_eq!(laptop.bytes_sent(), sent);
}

#[test]
fn saved_addresses_bring_a_link_back_after_both_restart() {
    let [laptop, desk] = paired(&Lab::new(), "false");
    desk.kill();
    wait_to_lose(&laptop, &desk);
    desk.wait_to_see(&laptop);
    laptop.kill();
    desk.kill();
    desk.run(["up"]).ok();
    laptop.wait_to_see(&desk);
    assert!(!sockets(&laptop).iter().any(|socket| socket.starts_with("udp")));
}

#[test]
fn a_computer_that_moves_tells_its_own_peer_where() {
    let [laptop, desk] = paired(&Lab::new(), "false");
    for (mover, other) in [(&laptop, &desk), (&desk, &laptop)] {
        mover.change_address();
        let from_there = format!("ss -Htn state established dst {}", mover.ip());
        eventually("a link from the new address", || !other.sh(&from_there).text().is_empty());
        mover.run(["run", "--on", other.name(), "--", "true"]).ok();
    }
}

#[test]
fn mdns_finds_an_own_peer_when_both_have_moved() {
    let [laptop, desk] = paired(&Lab::new(), "true");
    desk.stop();
    wait_to_lose(&laptop, &desk);
    laptop.change_address();
    desk.change_address();
    desk.wait_to_see(&laptop);
    laptop.wait_to_see(&desk);
}

#[test]
fn a_frozen_own_peer_is_given_up_and_comes_back_when_it_thaws() {
    let [laptop, desk] = paired(&Lab::new(), "false");
    desk.freeze();
    wait_to_lose(&laptop, &desk);
    assert!(!laptop.sees(&desk));
    desk.thaw();
    laptop.run(["run", "--on", "desk", "--", "true"]).ok();
    desk.run(["run", "--on", "laptop", "--", "true"]).ok();
}

#[test]
fn noise_and_idle_callers_on_the_port_do_not_keep_a_newcomer_out() {
    let lab = Lab::new();
    let ([laptop, desk], scanner) =
        (["laptop", "desk"].map(|it| lab.node(it)), lab.node("scanner"));
    laptop.run(["up", "--listen", "0.0.0.0:4100"]).ok();
    laptop.run(["pair"]).ok();
    let port = format!("/dev/tcp/{}/4100", laptop.ip());
    let script = format!(
        "head -c 1M /dev/urandom > {port}; for _ in $(seq 200); do exec {{held}}<>{port}; done; \
         echo holding; exec sleep infinity"
    );
    let scan = Running::start(scanner.command("bash").args(["-c", &script]));
    scan.wait_for("holding");
    laptop.pair(&desk);
    let held = laptop.sh(&format!("ss -Htn state established dst {}", scanner.ip())).text();
    assert!(held.lines().count() <= 12, "{held}");
}
