//! Disks that are full, or that a job tries to fill.

use pitchin_tests::images::noise;
use pitchin_tests::lab::{eventually_some, marker};

use super::*;

#[test]
fn a_result_waits_until_there_is_room_or_another_folder() {
    let (lab, secret) = (Lab::new(), marker());
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    laptop.mount_disk("small", "8m");
    laptop.write("small/filler", noise("filler", 6 * MIB));
    laptop.write(&secret, noise("result", 5 * MIB));
    let held_up = |folder: &str| {
        let job = laptop.submit(["-f", &secret, "-o", folder, "--", "mv", &secret, "out/result"]);
        let record = eventually_some("the result waits", || {
            Some(laptop.json(["job", &job]))
                .filter(|job| job["waiting"][0]["reason"] == "cannot_save")
        });
        assert_eq!(record["status"], "collecting");
        assert!(record["waiting"][0]["message"].as_str().unwrap().contains("need 5 MiB"));
        assert_eq!(laptop.sh(&format!("ls {folder}")).text(), "");
        job
    };

    let job = held_up("small/first");
    laptop.sh("rm small/filler").ok();
    assert_eq!(laptop.wait_until(&job, "succeeded")["attempts"], 1);
    laptop.sh(&format!("cmp {secret} small/first/result")).ok();

    let job = held_up("small/second");
    laptop.run(["save", &job, "roomy"]).ok();
    assert_eq!(laptop.wait_until(&job, "succeeded")["attempts"], 1);
    assert_eq!(
        laptop.sh(&format!("cmp {secret} roomy/result && ls -A small")).ok().text(),
        "first"
    );
    desk.assert_nothing_remains(&secret);
}

#[test]
fn filling_out_tmp_or_the_image_or_leaving_a_vast_hole_meets_the_disk_limit() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    import(&laptop, &TestImage::busybox());
    let scripts = ["/work/out", "/tmp", ""].map(|folder| format!("cat /dev/zero > {folder}/flood"));
    for script in scripts.iter().map(String::as_str).chain(["truncate -s 1024G out/sparse"]) {
        let record = run(&laptop, &["box", "--disk", "32m", "--overwrite"], script);
        assert!(failed(&record, "disk_limit").contains("32 MiB"), "{script}: {record:#}");
        assert_eq!(record["attempts"], 1);
        assert!(record["output_bytes"].as_u64().unwrap() <= 32 << 20);
    }
    desk.assert_nothing_remains(&marker());
}

#[test]
fn a_small_disk_refuses_large_inputs_unsent_and_keeps_its_reserve() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    desk.mount_disk("disk", "400m");
    desk.env("PITCHIN_HOME", desk.dir().join("disk/home"));
    join(&laptop, &desk);

    // It would fit the disk, but not beside the reserve of a twentieth.
    laptop.sh("truncate -s 390m large").ok();
    let record = run(&laptop, &["-f", "large"], "true");
    assert!(failed(&record, "no_computer").contains("MiB of disk, has"), "{record:#}");
    assert!(laptop.bytes_sent() < 1 << 20);

    // The job itself reports the free space after each write.
    let flood =
        "while head -c 4m /dev/zero >> out/flood; do df -m --output=avail . | tail -1; done";
    let record = run(&laptop, &[], flood);
    failed(&record, "disk_limit");
    let free = record["stdout"].as_str().unwrap().split_whitespace();
    let least = free.map(|mebibytes| mebibytes.parse::<u64>().unwrap()).min().unwrap();
    assert!((20..300).contains(&least), "{least} MiB were free");
    succeeded(run(&laptop, &[], "true"));
}
