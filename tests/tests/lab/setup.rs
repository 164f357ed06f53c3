//! `--setup` and `--network`.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::{Tar, TestImage};
use pitchin_tests::lab::{Lab, Node, eventually, marker};
use pitchin_tests::stand_ins::{MIRROR, debian, import, serve};
use serde_json::Value;

/// Adds, replaces and deletes, as root, in an image whose jobs are not root.
fn check_changes_are_kept(desk: &Node) {
    let root = Tar::busybox().folder("old", 0o555).file("old/file", "").file("gone", "");
    import(desk, "base", &TestImage::of([root]).with("User", "app"));
    desk.write("site/page", "fetched\n");
    let _server = serve(desk, &desk.dir().join("site"));
    let setup = format!(
        "set -e; rm -r /gone /old; mkdir /old; wget -qO /old/new {MIRROR}/page; ln /old/new /linked
         id -u > /who; echo ${{KEY-unset}} >> /who; touch /tmp/passing passing"
    );
    let job = format!("id -u; cat /who /linked; ls /old /tmp . /gone; wget -qO- {MIRROR}/page");
    let run = |options: &[&str]| {
        let start = ["run", "base", "--setup", &setup, "-e", "KEY=job"];
        desk.run([&start, options, &["--", "sh", "-c", &job]].concat())
    };
    let seen = "1234\n0\nunset\nfetched\n.:\nout\n\n/old:\nnew\n\n/tmp:";
    assert_eq!(run(&[]).exits(1).says("/gone: No such file").text(), seen);
    assert_eq!(run(&["--network"]).ok().text(), format!("{seen}\nfetched"));

    let failing = "seq 5000 >&2; echo the cause >&2; exit 7";
    desk.run(["run", "base", "--setup", failing, "--", "true"]).exits(125).says("exited with 7");
    let record = desk.json(["job", "last"]);
    let message = record["error"]["message"].as_str().unwrap();
    assert!(message.contains("5000\n  the cause") && message.len() < 5000, "{message}");
    assert!(record["error"]["code"] == "image" && record["attempts"] == 1, "{record:#}");
    let hog = ["run", "base", "--memory=32m", "--setup", "tail /dev/zero", "--", "true"];
    desk.run(hog).exits(125).says("the job's memory limit");
}

/// `--setup-file`, `--user`, `--workdir`, `--entrypoint` and `--get` together, on the image `base`.
/// `start` is `run` or `batch` with further options. Returns the record.
pub fn check_start_options(node: &Node, start: &str) -> Value {
    node.write("list.txt", "listed\n");
    let options = "--setup-file list.txt --setup 'cp list.txt /kept; chmod 644 /kept' \
                   -u 1234 -w deep --entrypoint sh --get 'deep/*.got'";
    let script = "echo $(cat /kept) $(id -u) $PWD > a.got";
    let record =
        node.sh(&format!("pitchin --json {start} base {options} -- -c '{script}'")).ok().json();
    let got = node.read(format!("{}/deep/a.got", record["output_path"].as_str().unwrap()));
    assert_eq!(got, "listed 1234 /work/deep\n", "{start}");
    record
}

fn check_start_options_of_run_and_batch(node: &Node, sandbox: &str) {
    assert_eq!(check_start_options(node, "run")["sandbox"], sandbox);
    check_start_options(node, "batch --range 1..1");
}

#[test]
fn a_batchs_retry_takes_its_set_up_file_as_it_is_now() {
    let desk = Lab::new().node("desk");
    import(desk.start(), "base", &TestImage::busybox());
    desk.write("list.txt", "broken\n");
    let step = "--setup-file list.txt --setup 'grep -v broken list.txt >/kept'";
    desk.sh(&format!("pitchin batch base --range 1..1 {step} -- cat /kept")).exits(1);
    desk.write("list.txt", "fixed\n");
    assert_eq!(desk.run(["retry", "last"]).ok().text(), "fixed");
    desk.write("list.txt", "changed\n");
    assert_eq!(desk.run(["retry", "--again", "last"]).ok().text(), "changed");
}

#[test]
fn a_step_changes_the_image_with_network_and_the_job_has_none() {
    let desk = Lab::new().user_node("desk");
    check_changes_are_kept(desk.start());
    desk.run(["run", "--setup", "true", "--", "true"]).exits(2).says("name an image");
    check_start_options_of_run_and_batch(&desk, "builtin");
}

fn check_in_engine(kind: Kind) {
    let desk = Lab::new().node("desk");
    let engine = Engine::start_by(kind, desk.root_command("unshare"));
    desk.env("DOCKER_HOST", engine.address());
    desk.set("sandbox.spares", "false");
    check_changes_are_kept(desk.set("sandbox.backend", "engine").start());
    assert_eq!(engine.docker(&["ps", "--all", "--quiet"]), "");
    // The base and the result, and nothing that was committed on the way.
    assert_eq!(engine.docker(&["images", "--quiet"]).lines().count(), 2);
    check_start_options_of_run_and_batch(&desk, "engine");
}

#[test]
fn a_step_does_the_same_in_docker() {
    check_in_engine(Kind::Docker);
}

#[test]
fn a_step_does_the_same_in_podman() {
    check_in_engine(Kind::Podman);
}

#[test]
fn racing_jobs_share_one_build_and_it_travels() {
    let lab = Lab::new();
    let (laptop, [desk, _nas]) = lab.laptop_with(["desk", "nas"]);
    import(&laptop, "base", &TestImage::busybox());
    desk.write("site/page", "");
    let _server = serve(&desk, &desk.dir().join("site"));
    // Only the desk can build it, and each build would differ.
    let setup = format!("wget -q {MIRROR}/page && sleep 2 && cp /proc/sys/kernel/random/uuid /id");
    let submit = |on| laptop.submit(["base", "--on", on, "--setup", &setup, "--", "cat", "/id"]);
    let id = |job: String| laptop.wait_until(&job, "succeeded")["stdout"].clone();

    let [first, second] = [submit("desk"), submit("desk")].map(id);
    assert!(first == second && first.as_str().unwrap().len() > 32, "{first} {second}");
    assert_eq!(id(submit("nas")), first);
}

#[test]
fn a_cancelled_step_leaves_nothing() {
    // A submitter keeps the job's command in its history, so the worker is another computer.
    let ((laptop, [desk]), marker) = (Lab::new().laptop_with(["desk"]), marker());
    import(&laptop, "base", &TestImage::busybox());
    let job =
        laptop.submit(["base", "--setup", &format!("echo {marker} > /f; sleep 600"), "--", "true"]);
    let written = || Some(desk.attempt_folder(&job)?.join("scratch/scratch/upper/f").exists());
    eventually("the step runs", || written() == Some(true));
    assert_eq!(laptop.json(["cancel", &job])["status"], "cancelled");
    desk.assert_nothing_remains(&marker);
}

/// The package has what a sandbox with one user finds hard: a new user, who is given a file and
/// runs a command.
const PACKAGE: &str = r#"set -e; umask 022
    mkdir -p site package/DEBIAN package/usr/bin; cd package
    printf '#!/bin/sh\ncat /var/lib/greeter/word\n' > usr/bin/greet
    printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n' > DEBIAN/control
    printf '#!/bin/sh -e\nuseradd --system greeter\ninstall -d -o greeter /var/lib/greeter\n' > DEBIAN/postinst
    echo 'runuser -u greeter -- sh -c "echo hello > /var/lib/greeter/word"' >> DEBIAN/postinst
    chmod 755 usr/bin/greet DEBIAN/postinst
    dpkg-deb --root-owner-group --build . ../site/greeter.deb; cd ../site
    { cat ../package/DEBIAN/control; echo Filename: greeter.deb; echo Size: $(wc -c < greeter.deb)
      echo SHA256: $(sha256sum < greeter.deb | cut -c-64); } > Packages"#;

#[test]
fn apt_installs_a_package_with_no_engine_and_no_root() {
    let desk = Lab::new().user_node("desk");
    import(desk.start(), "debian", &debian(&[]));
    desk.sh(PACKAGE).ok();
    let _mirror = serve(&desk, &desk.dir().join("site"));
    let setup = format!(
        "echo 'deb [trusted=yes] {MIRROR} /' > /etc/apt/sources.list
         apt-get update && apt-get install -y greeter"
    );
    assert_eq!(desk.run(["run", "debian", "--setup", &setup, "--", "greet"]).ok().text(), "hello");
}
