//! Computers behind routers.

use pitchin_tests::lab::{GATE, Nat, Router};
use serde_json::Value;

use super::*;

/// Two homes, and a server that only relays.
pub struct World {
    server: Node,
    pub laptop: Node,
    pub desk: Node,
    routers: [Router; 2],
}

impl World {
    pub fn new(nat: Nat) -> Self {
        let lab = Lab::new();
        let [server, laptop, desk] = ["server", "laptop", "desk"].map(|name| lab.node(name));
        let routers = [&laptop, &desk].map(|node| lab.behind_router(node, nat));
        server.go_public();
        server.set("capacity.cpus", "0");
        laptop.set("capacity.cpus", "0");
        Self { server, laptop, desk, routers }
    }

    /// The laptop joins by the desk's ticket, which can work only through the server.
    pub fn pair(&self) {
        self.server.pair(&self.desk);
        wait_for_address(&self.desk, &format!("the relay at {}:", self.server.public_ip()));
        assert_eq!(self.desk.json(["pair"])["reach"], "internet");
        self.desk.pair(&self.laptop);
    }

    /// Starts a job that runs `script`, and then gives back its input of `mebibytes`.
    fn send_large(&self, mebibytes: usize, script: &str) -> String {
        self.laptop.sh(&format!("head -c {mebibytes}M /dev/urandom > large")).ok();
        let script = format!("{script}; mv large out");
        self.laptop.submit(["-f", "large", "-o", "results", "--", "sh", "-c", &script])
    }

    fn assert_came_back(&self, job: &str) {
        let record = self.laptop.json(["wait", job]);
        assert!(record["status"] == "succeeded" && record["attempts"] == 1, "{record:#}");
        self.laptop.sh("cmp large results/large").ok();
    }
}

/// What `node`'s status says of `other`.
pub fn entry(node: &Node, other: &Node) -> Value {
    let status = node.json(["status"]);
    let all = status["computers"].as_array().unwrap();
    all.iter().find(|it| it["name"] == other.name()).cloned().unwrap_or_default()
}

#[test]
fn two_homes_meet_at_a_server_and_go_direct_in_the_middle_of_their_jobs() {
    let world = World::new(Nat::KeepsPorts);
    let World { server, laptop, desk, routers: [near, far] } = &world;
    near.block(far);
    far.block(near);
    world.pair();
    let waiting = laptop.submit(["--", "sh", "-c", GATE]);
    desk.wait_at_gate(&waiting);
    server.limit_rate("8mbit");
    let travelling = world.send_large(24, "true");
    eventually("the input is on its way", || server.bytes_sent() > 1 << 20);
    assert_eq!(entry(laptop, desk)["link"], "relayed");

    near.unblock();
    far.unblock();
    for (node, other) in [(laptop, desk), (desk, laptop)] {
        eventually("the link is direct", || entry(node, other)["link"] == "direct");
    }
    server.stop();
    world.assert_came_back(&travelling);
    desk.open_gate(&waiting);
    assert_eq!(laptop.wait_until(&waiting, "succeeded")["attempts"], 1);
}

/// libp2p's own relay would stop at 128 KiB, or after 2 minutes.
#[test]
fn homes_that_cannot_punch_a_hole_send_whole_files_through_the_server() {
    let soak = std::env::var_os("PITCHIN_SOAK").is_some();
    let (mebibytes, script) = if soak { (1024, "sleep 125") } else { (8, "true") };
    let world = World::new(Nat::RandomPorts);
    let World { server, laptop, desk, .. } = &world;
    world.pair();
    eventually("the link is timed", || entry(laptop, desk)["round_trip_ms"].as_f64() > Some(0.0));
    let ended = || laptop.log().matches("the link has ended").count();
    let before = ended();

    world.assert_came_back(&world.send_large(mebibytes, script));
    assert!(server.bytes_sent() >> 20 >= 2 * mebibytes as u64);
    assert!(server.peak_memory() < 200 << 20);
    assert_eq!(ended(), before);
    assert_eq!(entry(laptop, desk)["link"], "relayed");
    assert_eq!(entry(laptop, server)["link"], "direct");
    laptop.run(["status"]).ok().prints("relayed, ");

    server.kill();
    eventually("the link ends with its relay", || !laptop.sees(desk));
    server.run(["up"]).ok();
    laptop.wait_to_see(desk);
}

#[test]
fn a_forwarded_port_is_found_without_a_setting() {
    let World { server, laptop, desk, routers: [near, far] } = World::new(Nat::RandomPorts);
    far.forward(4100);
    for node in [&laptop, &desk] {
        node.set("network.listen", "0.0.0.0:4100");
        server.pair(node);
    }
    wait_for_address(&desk, &format!("{}:4100", far.public_ip()));
    eventually("the link is direct", || entry(&laptop, &desk)["link"] == "direct");
    assert!(!addresses(&laptop).contains(&format!("{}:", near.public_ip())));
}

#[test]
fn homes_with_no_way_in_cannot_pair() {
    let World { laptop, desk, routers: _routers, .. } = World::new(Nat::RandomPorts);
    let invitation = desk.json(["pair"]);
    assert_eq!(invitation["reach"], "lan");
    laptop.run(["join", invitation["ticket"].as_str().unwrap()]).exits(125).says("does not answer");
}

#[test]
fn computers_with_only_ipv6_pair_and_run_jobs() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    laptop.set_address("2001:db8::1/64");
    desk.set_address("2001:db8::2/64");
    laptop.pair(&desk);
    laptop.run(["run", "--on", "desk", "--", "true"]).ok();
    assert!(addresses(&desk).contains("[2001:db8::2]:"));
}
