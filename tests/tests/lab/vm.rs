//! `--isolation vm` through real nodes. The sandbox's contract suite has what a job sees.

use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Node, Ran, eventually, marker};
use pitchin_tests::stand_ins::{import, parts};

use crate::setup::check_start_options;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// Lets the node find a kernel and QEMU, at a path that its user can reach.
fn offer_guest_parts(node: &Node) {
    let (guest, place) = (parts().join("guest"), node.dir().join("guest"));
    assert!(guest.join("ready").exists(), "there is no {guest:?}; `tests/run` fetches it");
    std::fs::create_dir(&place).unwrap();
    Ran::of(node.root_command("mount").arg("--bind").args([&guest, &place])).ok();
    node.env("PATH", format!("{}/bin:{}", place.display(), node.sh("echo $PATH").text()));
    node.env("PITCHIN_VM_KERNEL", place.join("boot/vmlinuz"));
}

#[test]
fn a_vm_job_runs_in_a_guest_or_not_at_all() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), lab.user_node("desk"));
    // The laptop is idle and could run the job in a container, as the desk could.
    laptop.set("sandbox.vm", "off").start();
    offer_guest_parts(&desk);
    // As on a computer where this user may not use KVM.
    Ran::of(
        desk.root_command("sh")
            .args(["-c", "! test -e /dev/kvm || mount --bind /etc/passwd /dev/kvm"]),
    )
    .ok();
    laptop.pair(desk.start());
    import(&laptop, "base", &TestImage::busybox());
    let marker = marker();
    laptop.write("word", &marker);
    let script = format!("cat {BOOT_ID}; cp word out/; exit 3");
    let run =
        ["run", "base", "--isolation=vm", "-f", "word", "-o", "made", "--", "sh", "-c", &script];

    let refused = laptop.run(run).exits(125).says("sandbox.vm emulated");
    assert_eq!(
        (refused.text().as_str(), laptop.attempts_taken(), desk.attempts_taken()),
        ("", 0, 0)
    );

    desk.stop();
    eventually("the desk is missed", || !laptop.sees(&desk));
    desk.set("sandbox.vm", "emulated").start();
    laptop.wait_to_see(&desk);
    let record = laptop.json(run);
    assert!(record["sandbox"] == "vm" && record["ran_on"]["name"] == "desk", "{record:#}");
    let (boot, host) =
        (record["stdout"].as_str().unwrap(), std::fs::read_to_string(BOOT_ID).unwrap());
    assert!(record["exit_code"] == 3 && boot.len() == host.len() && boot != host, "{record:#}");
    assert_eq!(laptop.read("made/word"), marker);

    laptop
        .run(["run", "base", "--isolation=vm", "--network", "--", "true"])
        .exits(125)
        .says("no network");
    let setup = ["run", "base", "--isolation=vm", "--setup", "true", "--", "true"];
    laptop.run(setup).exits(125).says("a set-up step needs the network");
    assert_eq!(laptop.attempts_taken(), 0);
    desk.assert_nothing_remains(&marker);

    // A guest cannot run a set-up step, but it uses the result that a container left.
    import(&desk, "base", &TestImage::busybox());
    check_start_options(&desk, "run --on desk");
    let batch = check_start_options(&desk, "batch --range 1..1 --isolation=vm");
    let item = batch["items"][0]["execution_id"].as_str().unwrap();
    assert_eq!(desk.json(["job", item])["sandbox"], "vm");
}
