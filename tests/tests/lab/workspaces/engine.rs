//! What a kept container must still do after a restart: mount a deep folder, and let users in.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::TestImage;
use pitchin_tests::stand_ins::import;

use super::*;
use crate::networking::reach::entry;

#[test]
fn a_deep_writable_mount_and_another_users_files_survive_a_restart_on_docker() {
    let desk = Lab::new().node("desk");
    let engine = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    desk.write("data/log", "host\n");
    desk.set("sandbox.backend", "engine").set("sandbox.engine", &engine.address());
    desk.set("sandbox.vm", "off").set("sandbox.spares", "false");
    desk.set("mounts.data", "data").set("writable_mounts", "data").start();
    eventually("the engine is found", || entry(&desk, &desk)["sandboxes"][0] == "engine");
    import(&desk, "base", &TestImage::busybox());

    // A mount point this deep is checked for links at each start, in a temporary commit.
    desk.run(["workspace", "start", "base", "--name", "deep", "--mount", "data:/work/a/b:rw"]).ok();
    exec_script(&desk, "deep", "echo first >> a/b/log; echo beside > a/note").ok();
    let images = || engine.docker(&["images", "--all", "--quiet"]).lines().count();
    let before = images();
    desk.run(["workspace", "stop", "deep"]).ok();
    let found = exec_script(&desk, "deep", "echo second >> a/b/log; cat a/note a/b/log");
    assert_eq!(found.ok().text(), "beside\nhost\nfirst\nsecond");
    assert_eq!(desk.read("data/log"), "host\nfirst\nsecond\n");
    eventually("the temporary commit is removed", || images() == before);

    let as_app = |name, script| desk.run(["exec", "-u", "app", name, "--", "sh", "-c", script]);
    as_app("deep", "true").exits(125).says("only one user");

    desk.run(["workspace", "start", "base", "--name", "plain"]).ok();
    as_app("plain", "id -u > /tmp/mine").ok();
    desk.run(["workspace", "stop", "plain"]).ok();
    let found = as_app("plain", "id -g >> /tmp/mine; cat /tmp/mine; stat -c %u /tmp/mine");
    assert_eq!(found.ok().text(), "1234\n5678\n1234");
}
