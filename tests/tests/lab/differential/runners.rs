//! Runs every case under Docker, or on a node.

use std::fs::{self, File};
use std::process::Command;

use pitchin_tests::engine::Engine;
use pitchin_tests::lab::{Host, Node, Ran};
use pitchin_tests::stand_ins::fetched;

use super::case::{self, Case, Outcome};

const IMAGE: &str = "programs";
const ARCHIVE: &str = "programs/image.tar";

/// Gives the user of `host` an account and a range of ids, which only that host sees.
pub fn grant_range(host: &Host) {
    let script = format!(
        "echo node:x:{0}:{0}::/: >passwd; echo node:3000000:65536 | tee subuid >subgid
         for file in passwd subuid subgid; do chmod 644 $file; mount --bind $file /etc/$file; done",
        host.user()
    );
    Ran::of(host.root_command("sh").args(["-ec", &script])).ok();
}

pub fn docker(host: &Host, engine: &Engine, cases: &[Case]) -> Vec<Outcome> {
    engine.docker(&["load", "--input", fetched(ARCHIVE).to_str().unwrap()]);
    let run = |case: &Case| {
        let work = host.dir().join(&case.name);
        write_cases(host, &format!("{}/cases", case.name));
        host.sh(&format!("cd {}; mkdir out; chmod 777 . out; chmod -R a+rX cases", case.name)).ok();
        let mut command = host.command("docker");
        command.env("DOCKER_HOST", engine.address()).args(["run", "--rm", "--interactive"]);
        // A job's surroundings: its folder, its host name, and a loopback that also has IPv6.
        command.arg(format!("--volume={}:/work", work.display())).arg("--workdir=/work");
        command.args(["--hostname=pitchin", "--add-host=pitchin:127.0.1.1", "--network=none"]);
        command.arg("--sysctl=net.ipv6.conf.all.disable_ipv6=0");
        command.args(&case.options).arg(IMAGE).args(case.command());
        Outcome::new(with_input(host, case, command), &work.join("out"))
    };
    cases.iter().map(run).collect()
}

pub fn pitchin(node: &Node, cases: &[Case]) -> Vec<Outcome> {
    // The cache that holds the archive may be closed to other users.
    node.write("image.tar", "");
    Ran::of(node.root_command("mount").arg("--bind").arg(fetched(ARCHIVE)).arg("image.tar")).ok();
    node.start().run(["image", "import", "image.tar", "--name", IMAGE]).ok();
    write_cases(node, "cases");
    let run = |case: &Case| {
        let mut command = node.pitchin(["run", IMAGE, "--file", "cases", "--out", &case.name]);
        command.arg("--stdin").args(&case.options).arg("--").args(case.command());
        Outcome::new(with_input(node, case, command), &node.dir().join(&case.name))
    };
    cases.iter().map(run).collect()
}

fn write_cases(host: &Host, folder: &str) {
    for (name, text) in case::files() {
        host.write(format!("{folder}/{name}"), text);
    }
}

fn with_input(host: &Host, case: &Case, mut command: Command) -> Ran {
    let input = host.dir().join("input");
    fs::write(&input, &case.stdin).unwrap();
    Ran::of(command.stdin(File::open(input).unwrap()))
}
