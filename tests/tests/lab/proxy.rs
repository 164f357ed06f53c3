//! A computer behind a proxy whose address holds a password.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Node};
use pitchin_tests::registry::{ACCOUNT, ACCOUNT_BASE64, Mock};
use pitchin_tests::stand_ins::import;
use serde_json::Value;

const PASSWORD: &str = "hunter2";
/// Nothing listens there, so only the proxy can answer.
const FETCH: &str = "wget -qO /page http://127.0.0.1:9/page";

/// Starts a proxy on the loopback of `node`, and returns its address.
fn start_proxy(node: &Node) -> String {
    let proxy = node.on_network(|| {
        Mock::start(|request| match request.head.contains(ACCOUNT_BASE64) {
            true => request.reply("200 OK", b"proxied"),
            false => request.reply("407 Proxy Authentication Required", &[]),
        })
    });
    format!("http://{ACCOUNT}@{}", proxy.address)
}

#[track_caller]
fn assert_step_is_proxied(node: &Node) {
    let job = ["run", "base", "--setup", FETCH, "--", "sh", "-c", "cat /page; env | grep -i http:"];
    assert_eq!(node.run(job).exits(1).text(), "proxied");
}

fn check_steps(desk: &Node) {
    desk.env("http_proxy", start_proxy(desk));
    import(desk.start(), "base", &TestImage::busybox());
    assert_step_is_proxied(desk);
    let step = |setup| desk.run(["run", "base", "--setup", setup, "--", "true"]).exits(125);
    step("echo $http_proxy; false").says("ada:****@");
    step("env > /settings").says("password of the worker's proxy");
    assert!(!desk.json(["jobs"]).to_string().contains(PASSWORD) && !desk.log().contains(PASSWORD));

    // The proxy is no part of the step's cache key.
    desk.stop();
    desk.env("http_proxy", "http://127.0.0.1:9");
    assert_step_is_proxied(desk.start());
}

#[test]
fn a_step_uses_the_proxy_and_keeps_its_password() {
    check_steps(&Lab::new().user_node("desk"));
}

#[test]
fn a_step_in_podman_uses_the_proxy_and_keeps_its_password() {
    let desk = Lab::new().node("desk");
    let podman = Engine::start_by(Kind::Podman, desk.root_command("unshare"));
    desk.env("DOCKER_HOST", podman.address());
    check_steps(desk.set("sandbox.backend", "engine"));
}

#[test]
fn a_service_keeps_the_proxy_in_a_private_file() {
    let desk = Lab::new().user_node("desk");
    let manager = desk.start_systemd();
    let install = format!("http_proxy={} pitchin service install --json", start_proxy(&desk));
    let installed = desk.sh(&install).ok().json();
    assert!(!desk.read(installed["path"].as_str().unwrap()).contains(PASSWORD));
    assert_eq!(desk.sh("stat -c %a $PITCHIN_HOME/service-proxy.env").ok().text(), "600");
    import(&desk, "base", &TestImage::busybox());
    assert_step_is_proxied(&desk);

    desk.run(["service", "uninstall"]).ok();
    desk.sh("test ! -e $PITCHIN_HOME/service-proxy.env").ok();
    desk.systemctl(["exit"]).ok();
    manager.finish().ok();
}

#[test]
fn an_mcp_clients_settings_name_the_proxy_without_its_password() {
    let desk = Lab::new().user_node("desk");
    desk.sh(&format!("http_proxy={} pitchin mcp install cursor", start_proxy(&desk))).ok();
    let settings = desk.read("../user/.cursor/mcp.json");
    assert!(!settings.contains(PASSWORD), "{settings}");
    let settings: Value = settings.parse().unwrap();
    for (name, value) in settings["mcpServers"]["pitchin"]["env"].as_object().unwrap() {
        desk.env(name, value.as_str().unwrap());
    }
    assert_eq!(desk.sh("stat -c %a $PITCHIN_PROXY_FILE").ok().text(), "600");
    import(desk.start(), "base", &TestImage::busybox());
    assert_step_is_proxied(&desk);
}

#[test]
fn installing_a_client_without_a_proxy_leaves_the_other_clients_theirs() {
    let desk = Lab::new().user_node("desk");
    let address = start_proxy(&desk);
    let clients = [("cursor", ".cursor/mcp.json"), ("codex", ".codex/config.toml")];
    for (client, _) in clients {
        desk.sh(&format!("http_proxy={address} pitchin mcp install {client}")).ok();
    }
    for (client, file) in clients {
        let names_it = || desk.read(format!("../user/{file}")).contains("PITCHIN_PROXY_FILE");
        assert!(names_it(), "{client}");
        desk.run(["mcp", "install", client]).ok();
        assert!(!names_it(), "{client}");
        desk.sh("cat $PITCHIN_HOME/mcp-proxy.env").ok().prints(&address);
    }
}
