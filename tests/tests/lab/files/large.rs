//! Gigabytes and great numbers of files, in little memory and with nothing to be seen or left.

use std::fs::{self, File};
use std::io::Write;

use pitchin_tests::images::noise;
use pitchin_tests::lab::{Running, eventually_some, marker};

use super::*;

/// Writes 1 GiB with `marker` in each MiB, and returns its hash.
fn write_gibibyte(laptop: &Node, marker: &str) -> String {
    let (mut file, mut hasher) =
        (File::create(laptop.path("large")).unwrap(), blake3::Hasher::new());
    for number in 0..1024 {
        let mut bytes = noise(&number.to_string(), MIB);
        bytes[..marker.len()].copy_from_slice(marker.as_bytes());
        file.write_all(&bytes).unwrap();
        hasher.update(&bytes);
    }
    hasher.finalize().to_string()
}

#[test]
fn a_gibibyte_and_ten_thousand_files_return_whole_and_a_capture_shows_none_of_it() {
    let (lab, secret, control) = (Lab::new(), marker(), marker());
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let hash = write_gibibyte(&laptop, &secret);
    for number in 0..10_000 {
        let content = [secret.as_bytes(), &noise(&format!("small {number}"), 4096)].concat();
        laptop.write(format!("many/{}/{secret}-{number}", number % 10), content);
    }
    // Prints `OFFSET:MARKER` for each sighting, so the capture need not be stored.
    let watch = r#"tcpdump -i br0 -B 262144 -U -w - | LC_ALL=C grep --line-buffered -aobF "$@""#;
    let mut capture = lab.command("sh");
    let capture = Running::start(capture.args(["-c", watch, "sh", "-e", &secret, "-e", &control]));
    capture.wait_for("listening on");

    let script =
        format!("mv large many out; echo {secret} | tee out/{secret} /dev/stderr; echo $NOTE");
    let options = ["-f", "large", "-f", "many", "-e", &format!("NOTE={secret}")];
    let record = succeeded(run(&laptop, &options, script));
    assert_eq!(record["ran_on"]["name"], "desk");
    assert_eq!(record["stdout"], format!("{secret}\n{secret}\n"));
    assert_eq!(record["output_count"], 10_002);
    assert_eq!(record["outputs"][0]["blake3"], hash);
    laptop.sh("cmp large results/large && diff -r many results/many").ok();
    assert_eq!(laptop.read(format!("results/{secret}")), format!("{secret}\n"));
    for node in [&laptop, &desk] {
        let peak = node.peak_memory();
        eprintln!("{} held {} MiB at most; {}", node.name(), peak >> 20, record["timings"]);
        assert!(peak < 150 << 20);
    }

    // Text that is sent in the clear shows that the search works, and marks the capture's end.
    let sighting = eventually_some("the capture shows plain text", || {
        laptop.sh(&format!("echo {control} >/dev/udp/{}/9", desk.ip())).ok();
        capture.printed().lines().find(|line| line.ends_with(&control)).map(String::from)
    });
    let captured: u64 = sighting.split(':').next().unwrap().parse().unwrap();
    let sent = record["bytes_sent"].as_u64().unwrap();
    assert!(captured >= sent && sent >= (1 << 30) + 10_000 * 4096, "{captured} of {sent}");
    assert!(!capture.printed().contains(&secret));
    assert_eq!(desk.log().matches("opened a bulk connection").count(), 2);
    desk.assert_nothing_remains(&secret);
}

#[test]
fn two_hundred_thousand_files_in_one_folder_take_little_memory() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    // In memory, since the test is not of the disk.
    for (node, folder) in [(&laptop, "many"), (&laptop, "results"), (&desk, "disk")] {
        node.mount_disk(folder, "4g");
    }
    desk.env("PITCHIN_HOME", desk.dir().join("disk/home"));
    join(&laptop, &desk);
    succeeded(run(&laptop, &[], "true"));
    let before = [&laptop, &desk].map(Node::peak_memory);
    let many = laptop.path("many");
    for number in 0..200_000 {
        let content = if number % 4 == 0 { number.to_string() } else { String::new() };
        fs::write(many.join(format!("file-{number}")), content).unwrap();
    }
    let record = succeeded(run(&laptop, &["-f", "many"], "mv many out"));
    assert_eq!(record["output_count"], 200_000);
    laptop.sh("diff -r many results/many").ok();
    for (node, before) in [&laptop, &desk].into_iter().zip(before) {
        let growth = node.peak_memory() - before;
        eprintln!("{} grew by {} MiB; {}", node.name(), growth >> 20, record["timings"]);
        assert!(growth < 40 << 20);
    }
}
