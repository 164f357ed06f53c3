//! A back end is offered only for what a trial job has shown to work in it.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Node, Ran, eventually};
use pitchin_tests::stand_ins::import;
use serde_json::{Value, json};

/// What `status` says of `node`, once its engine has passed or failed.
fn after_trial(node: &Node) -> Value {
    let itself = || node.json(["status"])["computers"][0].clone();
    eventually("the engine is tried", || {
        let seen = itself();
        seen["problem"].is_string() || seen["sandboxes"].to_string().contains("engine")
    });
    itself()
}

fn engine_only(node: &Node, address: &str) {
    node.set("sandbox.vm", "off").set("sandbox.backend", "engine").set("sandbox.engine", address);
}

#[test]
fn podman_caps_cores_although_it_does_not_claim_to() {
    let desk = Lab::new().node("desk");
    let podman = Engine::start_by(Kind::Podman, desk.root_command("unshare"));
    engine_only(&desk, &podman.altered(r#""CpuCfsQuota":true"#, r#""CpuCfsQuota":null"#));
    assert_eq!(after_trial(desk.start())["hard_limits"], json!(["cpus", "memory", "processes"]));
    assert_eq!(podman.docker(&["images", "--quiet"]) + &podman.docker(&["ps", "-aq"]), "");
    import(&desk, "base", &TestImage::busybox());
    let quota = "cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu.max | cut -d' ' -f1";
    desk.run(["run", "base", "--cpus=0.5", "--", "sh", "-c", quota]).ok().prints("50000");
}

/// The engine is real. A script in front of its runtime breaks it as each line of the test says.
#[test]
fn docker_is_offered_with_the_limits_that_its_runtime_applies_or_not_at_all() {
    let desk = Lab::new().node("desk");
    let (runc, fault) = (desk.sh("command -v runc").ok().text(), desk.dir().join("fault"));
    let wrapper = format!(
        r#"#!/bin/sh
        for word; do
            if [ "$last" = --bundle ]; then config=$word/config.json; . {}; fi
            last=$word
        done
        exec {runc} "$@""#,
        fault.display()
    );
    desk.write("../bin/runc", wrapper);
    desk.sh("chmod +x ../bin/runc").ok();
    let docker = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    engine_only(&desk, &docker.address());
    desk.set("sandbox.spares", "false");

    desk.write(&fault, "echo confined >&2; exit 1");
    let seen = after_trial(desk.start());
    assert_eq!(seen["sandboxes"], json!([]));
    assert!(seen["problem"].as_str().unwrap().contains("a trial job failed"), "{seen}");
    desk.run(["doctor"]).exits(1).prints("could not start a container");
    import(&desk, "base", &TestImage::busybox());
    desk.run(["run", "base", "--", "true"]).exits(125).says("a trial job failed");

    let refuses = r#"if grep -q '"quota":[1-9]' $config; then exit 1; fi"#;
    let ignores = r#"sed -i 's/"quota":[0-9]*/"quota":-1/' $config"#;
    for script in [refuses, ignores] {
        desk.stop();
        desk.write(&fault, script);
        assert_eq!(after_trial(desk.start())["hard_limits"], json!(["memory", "processes"]));
        assert_eq!(desk.json(["run", "base", "--", "true"])["unenforced"], json!(["cpus"]));
    }
}

#[test]
fn a_home_that_cannot_hold_an_overlay_runs_images_only_in_an_engine() {
    let desk = Lab::new().node("desk");
    let mount = "mkdir lower upper spare stacked
                 mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=spare overlay stacked";
    Ran::of(desk.root_command("sh").args(["-ec", mount])).ok();
    desk.env("PITCHIN_HOME", desk.dir().join("stacked/home"));
    import(desk.set("sandbox.vm", "off").start(), "base", &TestImage::busybox());
    assert!(after_trial(&desk)["problem"].as_str().unwrap().contains("only the host image"));
    desk.run(["doctor"]).prints("PITCHIN_HOME");
    desk.run(["run", "base", "--", "true"]).exits(125).says("only the host image");

    // The engine cannot see the home, as if it were confined.
    desk.stop();
    let mut unshare = desk.root_command("unshare");
    unshare.args(["--mount", "sh", "-ec", r#"umount stacked; exec unshare "$@""#, "sh"]);
    let docker = Engine::start_by(Kind::Docker, unshare);
    desk.set("sandbox.engine", &docker.address()).set("sandbox.spares", "false").start();
    assert_eq!(desk.json(["run", "base", "--", "true"])["sandbox"], "engine");
    assert_eq!(desk.json(["run", "--", "true"])["sandbox"], "builtin");
}
