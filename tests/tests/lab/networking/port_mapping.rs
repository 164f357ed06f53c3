//! Ports that miniupnpd opens. Both homes' routers pick ports at random and there is no relay, so
//! a mapped port is the only way from one to the other.

use pitchin_tests::lab::{Gateway, Mapping, Nat, Router};
use pitchin_tests::stand_ins::fetched;

use super::*;

const PORT: u16 = 4100;

fn desk_at_home(lab: &Lab) -> (Node, Router) {
    let desk = lab.node("desk");
    let router = lab.behind_router(&desk, Nat::RandomPorts);
    desk.set("network.listen", &format!("0.0.0.0:{PORT}"));
    (desk, router)
}

fn start_gateway(router: &Router, mapping: Mapping) -> Gateway<'_> {
    Gateway::start(router, &fetched("routers"), mapping)
}

#[track_caller]
fn wait_for_doctor(node: &Node, finding: &str) {
    eventually(&format!("doctor says {finding:?}"), || {
        node.run(["doctor", "--json"]).text().contains(finding)
    });
}

fn a_job_crosses_a_port_that_is_released_at_a_stop(mapping: Mapping, name: &str) {
    let lab = Lab::new();
    let ((desk, router), laptop) = (desk_at_home(&lab), lab.node("laptop"));
    let _near = lab.behind_router(&laptop, Nat::RandomPorts);
    let gateway = start_gateway(&router, mapping);
    desk.set("network.upnp", "true").run(["pair"]).ok();
    let external = format!("{}:{PORT}", router.public_ip());
    wait_for_address(&desk, &external);
    wait_for_doctor(&desk, &format!("forwards {external} by {name}"));

    desk.pair(&laptop);
    laptop.run(["run", "--on", "desk", "--", "echo", "crossed"]).ok().prints("crossed");

    assert!(gateway.forwards_to(PORT));
    desk.stop();
    eventually("the port is released", || !gateway.forwards_to(PORT));
}

#[test]
fn pcp_opens_a_port_for_a_job() {
    a_job_crosses_a_port_that_is_released_at_a_stop(Mapping::Pcp(3600), "PCP");
}

#[test]
fn nat_pmp_opens_a_port_for_a_job() {
    a_job_crosses_a_port_that_is_released_at_a_stop(Mapping::NatPmp, "NAT-PMP");
}

#[test]
fn upnp_opens_a_port_for_a_job() {
    a_job_crosses_a_port_that_is_released_at_a_stop(Mapping::Upnp, "UPnP");
}

#[test]
fn the_router_is_asked_only_after_the_command_that_pair_and_doctor_offer() {
    let (desk, router) = desk_at_home(&Lab::new());
    let gateway = start_gateway(&router, Mapping::Pcp(3600));
    let invitation = desk.json(["pair"]);
    assert_eq!(invitation["reach"], "lan");
    let command = invitation["note"].as_str().unwrap().split('`').nth(1).unwrap();
    desk.run(["doctor", "--json"]).prints(command);
    assert!(!gateway.log().contains("request received"), "{}", gateway.log());

    desk.sh(command).ok();
    desk.run(["pair"]).ok();
    wait_for_address(&desk, &format!("{}:{PORT}", router.public_ip()));
    assert_eq!(desk.json(["pair"])["note"], serde_json::Value::Null);
}

#[test]
fn a_short_lease_is_renewed_and_a_restarted_router_gets_its_mapping_back() {
    let (desk, router) = desk_at_home(&Lab::new());
    let gateway = start_gateway(&router, Mapping::Pcp(2));
    desk.set("network.upnp", "true").run(["pair"]).ok();
    eventually("the lease is renewed", || gateway.log().matches("PCP MAP: added").count() > 2);

    drop(gateway);
    let gateway = start_gateway(&router, Mapping::Pcp(3600));
    eventually("the mapping is back", || gateway.forwards_to(PORT));
}

#[test]
fn a_new_gateway_is_asked_and_a_silent_one_is_reported() {
    let (desk, router) = desk_at_home(&Lab::new());
    let gateway = start_gateway(&router, Mapping::NatPmp);
    desk.set("network.upnp", "true").run(["pair"]).ok();
    let external = format!("{}:{PORT}", router.public_ip());
    wait_for_address(&desk, &external);

    let refusals = || desk.log().matches("Refused").count();
    let before = refusals();

    // The desk keeps its address, and its lease is not due for renewal.
    drop(gateway);
    let [a, b, c, _] = router.gateway().octets();
    let moved = format!("{a}.{b}.{c}.254");
    router.sh(&format!("ip address flush dev lan && ip address add {moved}/24 dev lan")).ok();
    desk.sh(&format!("ip route replace default via {moved}")).ok();
    eventually("the desk is refused", || refusals() > before);
    eventually("the address is withdrawn", || !addresses(&desk).contains(&external));
    desk.run(["pair"]).ok().prints("opens no port").prints("network.announce HOST:4100");

    let gateway = start_gateway(&router, Mapping::Pcp(3600));
    wait_for_address(&desk, &external);
    assert!(gateway.forwards_to(PORT));
}
