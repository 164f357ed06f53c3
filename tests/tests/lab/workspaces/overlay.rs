//! A laptop that reaches its worker over WireGuard, with no network settings on either.

use std::fs;
use std::net::Ipv4Addr;

use pitchin_tests::lab::{GATE, WireGuard};
use pitchin_tests::stand_ins::fetched;

use super::terminal::open_shell;
use super::*;

/// From now on only WireGuard's packets reach `desk` on its cable, as if they came through a router.
fn close_the_lan(desk: &Node) {
    let rules = "iif eth0 udp dport 51820 accept; iif eth0 drop;";
    let chain = format!("type filter hook input priority 0; {rules}");
    desk.sh(&format!("nft 'table ip away {{ chain input {{ {chain} }}; }}'")).ok();
}

fn is_linked_to(node: &Node, ip: Ipv4Addr) -> bool {
    !node.sh(&format!("ss -Htn state established dst {ip}")).ok().text().is_empty()
}

#[test]
fn two_computers_pair_over_wireguard_alone() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    close_the_lan(&desk);
    let [near, far] = WireGuard::between(&laptop, &desk, &fetched("routers"));
    desk.pair(&laptop);
    laptop.run(["run", "--on", "desk", "--", "true"]).ok();
    assert!(is_linked_to(&laptop, far.ip));

    let addresses = desk.json(["status"])["addresses"].to_string();
    let gives_out = |ip: Ipv4Addr| addresses.contains(&format!("{ip}:"));
    assert!(gives_out(far.ip) && !gives_out(near.ip), "{addresses}");
}

#[test]
fn a_job_and_a_shell_survive_a_move_to_wireguard_and_back() {
    let (laptop, desk) = laptop_and_desk(&Lab::new());
    let [near, far] = WireGuard::between(&laptop, &desk, &fetched("routers"));
    eventually("the laptop has saved the desk's new address", || {
        let saved = fs::read(laptop.path(laptop.home().join("keyring/addresses")));
        saved.unwrap_or_default().windows(4).any(|bytes| bytes == far.ip.octets())
    });
    let job = laptop.submit(["--", "sh", "-c", GATE]);
    desk.wait_at_gate(&job);
    let terminal = open_shell(&laptop);
    terminal.enter("kept=21; echo home $((kept+1))");
    terminal.wait_for("home 22");

    close_the_lan(&desk);
    laptop.change_address();
    near.connect(&far);
    terminal.enter("echo away $((kept*2))");
    terminal.wait_for("away 42");
    assert!(is_linked_to(&laptop, far.ip));

    desk.sh("nft delete table ip away").ok();
    laptop.change_address();
    laptop.sh("ip link delete wg0").ok();
    terminal.enter("echo back $((kept*3))");
    terminal.wait_for("back 63");

    desk.open_gate(&job);
    assert_eq!(laptop.wait_until(&job, "succeeded")["attempts"], 1);
    terminal.enter("exit 0");
    terminal.wait_for("left with 0");
}
