//! GPUs in the built-in sandbox. The CDI specification has the form of NVIDIA's, and its devices and
//! driver are made up: GPU 0 reads as empty, and GPU 1 as zeroes.

use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Node, Ran};
use pitchin_tests::stand_ins::import;

const SPEC: &str = r#"---
cdiVersion: 0.5.0
kind: nvidia.com/gpu
devices:
- name: "0"
  containerEdits:
    deviceNodes:
    - {path: /dev/nvidia0, hostPath: /dev/null}
- name: "1"
  containerEdits:
    deviceNodes:
    - {path: /dev/nvidia1, hostPath: /dev/zero}
- name: all
  containerEdits:
    deviceNodes:
    - {path: /dev/nvidia0, hostPath: /dev/null}
    - {path: /dev/nvidia1, hostPath: /dev/zero}
containerEdits:
  env: [NVIDIA_VISIBLE_DEVICES=void]
  deviceNodes:
  - {path: /dev/nvidiactl, hostPath: /dev/full}
  mounts:
  - {hostPath: /run/driver/libcuda.so.580.1, containerPath: /opt/lib/libcuda.so.580.1, options: [ro]}
  - {hostPath: /run/nvidia-persistenced/socket, containerPath: /run/nvidia-persistenced/socket}
  hooks:
  - hookName: createContainer
    path: /run/driver/hook
    args: [nvidia-cdi-hook, create-symlinks, --link, "libcuda.so.1::/opt/lib/libcuda.so"]
  - hookName: createContainer
    path: /run/driver/hook
    args: [nvidia-cdi-hook, update-ldcache, --folder, /opt/lib]
"#;

/// Each host has a `/run` of its own.
fn as_root(node: &Node, script: &str) {
    Ran::of(node.root_command("sh").args(["-ec", script, "sh", SPEC])).ok();
}

pub fn with_gpus(node: &Node) {
    let install = "mkdir /run/cdi /run/driver; printf %s \"$1\" > /run/cdi/nvidia.yaml
        echo ': not a specification' > /run/cdi/other.json
        cd /run/driver; echo driver > libcuda.so.580.1; chmod 666 libcuda.so.580.1
        ln -s libcuda.so.580.1 libcuda.so.1";
    as_root(node, install);
    import(node.set("capacity.cpus", "2").start(), "base", &TestImage::busybox());
}

#[test]
fn a_job_gets_its_own_gpu_and_the_driver_with_no_engine() {
    let lab = Lab::new();
    for desk in [lab.node("root"), lab.user_node("user")] {
        with_gpus(&desk);
        assert_eq!(desk.json(["status"])["computers"][0]["gpus"], 2);
        desk.run(["run", "base", "--gpus=3", "--", "true"]).exits(125).says("needs 3 GPUs, has 2");
        let without = ["run", "base", "--", "sh", "-c", "ls /dev /opt | grep -c -e nvidia -e lib"];
        assert_eq!(desk.run(without).exits(1).text(), "0");

        let holder = desk.submit(["base", "--gpus=1", "--grace=0", "--", "sleep", "600"]);
        desk.wait_until(&holder, "running");
        let script = "echo /dev/nvidia* $NVIDIA_VISIBLE_DEVICES
            head -c 3 /dev/nvidia1 | wc -c; echo work > /dev/nvidia1
            cat /opt/lib/libcuda.so ${LD_LIBRARY_PATH##*:}/libcuda.so.1
            (echo spoilt > /opt/lib/libcuda.so.1) 2> /dev/null || echo read-only";
        for image in ["base", "host"] {
            let job = ["run", image, "--gpus=1", "--cache=models:m", "--", "sh", "-ec", script];
            let expected = "/dev/nvidia1 /dev/nvidiactl void\n3\ndriver\ndriver\nread-only";
            assert_eq!(desk.run(job).ok().text(), expected, "{image}");
        }
    }
}

#[test]
fn a_specification_that_a_driver_upgrade_left_behind_is_named() {
    let desk = Lab::new().node("desk");
    with_gpus(&desk);
    as_root(&desk, "mv /run/driver/libcuda.so.580.1 /run/driver/libcuda.so.590.1");
    let job = ["run", "base", "--gpus=1", "--attempts=1", "--", "cat", "/opt/lib/libcuda.so.590.1"];
    desk.run(job).exits(125).says("libcuda.so.580.1").says("nvidia-ctk cdi generate");

    as_root(&desk, "sed -i s/580/590/g /run/cdi/nvidia.yaml");
    assert_eq!(desk.run(job).ok().text(), "driver");
}

#[test]
fn a_root_nodes_job_opens_a_gpu_that_belongs_to_a_group() {
    let desk = Lab::new().node("desk");
    with_gpus(&desk);
    let devices = "cd /run/driver; mknod -m 660 gpu c 1 5; chgrp 44 gpu; mknod -m 600 control c 1 7
        sed -i 's|/dev/null|/run/driver/gpu|; s|/dev/full|/run/driver/control|' ../cdi/nvidia.yaml";
    as_root(&desk, devices);
    let script = "head -c 3 /dev/nvidia0 | wc -c; echo work > /dev/nvidia0
        head -c 1 /dev/nvidiactl 2> /dev/null || echo only for root";
    for image in [&["host"][..], &["base"], &["base", "--user=app"]] {
        let job = [&["run"], image, &["--gpus=1", "--", "sh", "-ec", script]].concat();
        assert_eq!(desk.run(job).ok().text(), "3\nonly for root", "{image:?}");
    }
    as_root(&desk, "test $(stat -c %a /run/driver/gpu) = 660");
}
