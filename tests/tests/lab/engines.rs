//! A node and its engine: finding it, the images in it, and GPUs. The sandbox's contract suite has
//! what a job sees.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Node, eventually};
use pitchin_tests::stand_ins::import;
use serde_json::Value;

fn itself(node: &Node) -> Value {
    node.json(["status"])["computers"][0].clone()
}

#[test]
fn docker_is_found_when_it_starts_late_and_keeps_only_held_images() {
    let desk = Lab::new().user_node("desk");
    let socket = desk.dir().join("engine.sock");
    desk.set("sandbox.backend", "engine").set("sandbox.engine", socket.to_str().unwrap()).start();
    assert!(itself(&desk)["problem"].as_str().unwrap().contains("neither Docker nor Podman"));

    let docker = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    std::os::unix::fs::symlink(docker.address().trim_start_matches("unix://"), socket).unwrap();
    eventually("the engine is found", || itself(&desk)["sandboxes"][0] == "engine");
    import(&desk, "base", &TestImage::busybox());
    assert_eq!(desk.run(["run", "base", "--", "echo", "ran"]).ok().text(), "ran");
    desk.run(["run", "--", "true"]).exits(125).says("image");

    // A kept input is copied into the container, so no write there reaches the kept one.
    desk.sh("truncate -s 17M large").ok();
    for _ in 0..2 {
        let script = "wc -c < large; echo spoilt > large";
        let job = ["run", "base", "--keep", "-f", "large", "--", "sh", "-ec", script];
        assert_eq!(desk.run(job).ok().text(), (17 << 20).to_string());
    }
    desk.run(["cache", "rm", "large"]).ok().prints("17 MiB");

    assert_eq!(docker.docker(&["images", "--quiet"]).lines().count(), 1);
    eventually("the image can go", || {
        desk.pitchin(["image", "rm", "base"]).output().unwrap().status.success()
    });
    assert_eq!(docker.docker(&["images", "--quiet"]), "");

    desk.stop();
    desk.set("sandbox.runtime", "runsc").start();
    assert!(itself(&desk)["problem"].as_str().unwrap().contains("`runsc`"));
}

#[test]
fn docker_keeps_a_fresh_container_ready_for_the_next_job_like_the_last() {
    let desk = Lab::new().node("desk");
    let docker = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    desk.set("sandbox.backend", "engine").set("sandbox.engine", &docker.address()).start();
    import(&desk, "base", &TestImage::busybox());
    let spare = || {
        let count = |text| desk.read(desk.home().join("node.log")).matches(text).count();
        eventually("each job has left a spare", || {
            count("container waits") == count("took an attempt")
        });
        docker.docker(&["ps", "--quiet", "--filter=name=spare"])
    };
    let exists = |id: &str| docker.docker(&["ps", "--all", "--quiet"]).contains(id);
    // Its shell is told its command on standard input, and a cold container's has it in a file.
    let in_spare = "grep -q read /proc/1/cmdline";
    desk.run(["run", "base", "--", "sh", "-c", &format!("touch /tmp/seen; ! {in_spare}")]).ok();

    desk.write("notes", "file\n");
    let script = format!("{in_spare} && [ ! -e /tmp/seen ] && cat - notes | tee out/both; exit 3");
    for (command, code, says) in [
        (
            format!("echo piped | pitchin run base -i -f notes -o back -- sh -c '{script}'"),
            3,
            "piped\nfile",
        ),
        (
            format!("pitchin run base -- sh -c '{in_spare} && cat && touch a out/b && pwd'"),
            0,
            "/work",
        ),
        ("pitchin run base -- nonesuch".into(), 127, ""),
        ("pitchin run base --timeout 1s -- sleep 600".into(), 124, ""),
    ] {
        let used = spare();
        assert_eq!(desk.sh(&command).exits(code).text(), says);
        eventually(&format!("the spare is removed after {command}"), || !exists(&used));
    }
    assert_eq!(desk.read("back/both"), "piped\nfile\n");

    let unlike = spare();
    desk.run(["run", "base", "--memory=64m", "--", "sh", "-c", in_spare]).exits(1);
    assert!(exists(&unlike));
    assert_eq!(spare().lines().count(), 2);
    spare().lines().for_each(|id| drop(docker.docker(&["kill", id])));
    desk.run(["run", "base", "--", "true"]).ok();
    spare();
    desk.kill();
    eventually("spares go with their node", || {
        docker.docker(&["ps", "--all", "--quiet"]).is_empty()
    });
}

/// NVIDIA's programs are stand-ins. The engine that calls its hook is real.
#[test]
fn each_job_gets_its_own_gpus_from_docker() {
    let lab = Lab::new();
    let desk = lab.node("desk");
    let log = desk.dir().join("asked");
    desk.write("../bin/nvidia-smi", "#!/bin/sh\nprintf 'GPU %s: T4\\n' 0 1 2");
    let hook = format!(
        r#"#!/bin/sh
        bundle=$(sed 's/.*"bundle":"\([^"]*\)".*/\1/')
        grep -o 'NVIDIA_VISIBLE_DEVICES=[^"]*' "$bundle/config.json" | cut -d= -f2 >> {}"#,
        log.display()
    );
    desk.write("../bin/nvidia-container-runtime-hook", hook);
    desk.sh("chmod +x ../bin/nvidia-*").ok();
    desk.set("capacity.cpus", "2").start();
    assert_eq!(itself(&desk)["gpus"], 0, "there is no engine to pass them");

    desk.stop();
    let docker = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    desk.env("DOCKER_HOST", docker.address());
    import(desk.start(), "base", &TestImage::busybox());
    eventually("the GPUs are offered", || itself(&desk)["gpus"] == 3);
    assert_eq!(desk.json(["run", "base", "--", "true"])["sandbox"], "builtin");

    let holder = desk.submit(["base", "--gpus=2", "--", "sleep", "600"]);
    desk.wait_until(&holder, "running");
    let greedy = ["run", "base", "--gpus=1", "-e", "NVIDIA_VISIBLE_DEVICES=all", "--", "true"];
    assert_eq!(desk.json(greedy)["sandbox"], "engine");
    assert_eq!(desk.read(&log), "0,1\n2\n");
    desk.run(["run", "base", "--gpus=4", "--", "true"]).exits(125).says("needs 4 GPUs, has 3");

    // Another computer learns of them from the desk's advert.
    let laptop = lab.node("laptop");
    desk.pair(laptop.start());
    import(&laptop, "base", &TestImage::busybox());
    let waiter = laptop.submit(["base", "--gpus=2", "--", "true"]);
    let reason = || laptop.json(["job", &waiter]).to_string();
    eventually("it waits for a GPU", || reason().contains("GPU"));
    assert_eq!(
        laptop.json(["job", &waiter])["status"],
        "queued",
        "a core is free, and only one GPU"
    );
    desk.run(["cancel", &holder]).ok();
    laptop.wait_until(&waiter, "succeeded");
    assert_eq!(desk.read(&log), "0,1\n2\n0,1\n");
}
