//! Files that a job makes outside `out/`: they are named, and `--get` brings them back.

use pitchin_tests::lab::Lab;
use serde_json::Value;

fn skipped(record: &Value) -> Vec<&str> {
    record["skipped"].as_array().unwrap().iter().flat_map(|it| it["path"].as_str()).collect()
}

#[test]
fn a_job_that_leaves_out_empty_has_its_new_files_named() {
    let (laptop, [_desk]) = Lab::new().laptop_with(["desk"]);
    laptop.write("a.txt", "text");
    laptop.write("b.txt", "untouched");
    let run = ["run", "-f", "a.txt", "-f", "b.txt", "--"];
    laptop.run([&run[..], &["gzip", "a.txt"]].concat()).ok().says("a.txt.gz").says("--get");
    assert_eq!(skipped(&laptop.json(["job", "last"])), ["/work/a.txt.gz"]);

    let edited = laptop.json([&run[..], &["sed", "-i", "s/x/s/", "a.txt"]].concat());
    assert_eq!(skipped(&edited), ["/work/a.txt"]);
    assert_eq!(skipped(&laptop.json([&run[..], &["cat", "a.txt"]].concat())), [""; 0]);
    laptop.run(["batch", "--each", "a.txt", "b.txt", "--", "gzip", "{}"]).ok().says("b.txt.gz");
}

#[test]
fn get_brings_back_the_matching_files_of_a_job_a_batch_and_a_cache() {
    let (laptop, [_desk]) = Lab::new().laptop_with(["desk"]);
    laptop.write("a.txt", "first");
    laptop.write("b.txt", "second");
    let gzip = ["-f", "a.txt", "--deterministic", "--", "gzip", "a.txt"];
    laptop.run([&["run"][..], &gzip].concat()).ok();
    // The result without the file must not answer for this one.
    let record = laptop.json([&["run", "--get", "*.gz", "-o", "one"][..], &gzip].concat());
    assert!(record["cached"] == false && skipped(&record).is_empty(), "{record:#}");
    assert_eq!(laptop.sh("zcat one/a.txt.gz").ok().text(), "first");

    laptop
        .run([
            "batch", "--each", "a.txt", "b.txt", "--get", "*.gz", "-o", "all", "--", "gzip", "{}",
        ])
        .ok();
    assert_eq!(laptop.sh("zcat all/a.txt.gz all/b.txt.gz").ok().text(), "firstsecond");

    for out in ["cold", "warm"] {
        let job = ["run", "--cache", "c:build", "--get", "build/app", "-o", out, "--", "sh", "-c"];
        laptop.run([&job[..], &["echo more >> build/app"]].concat()).ok();
    }
    assert_eq!(laptop.read("warm/build/app"), "more\nmore\n");

    laptop.run(["run", "--get", "*.typo", "--", "true"]).ok().says("no file in /work matches");
    for bad in ["/etc/passwd", "../x", "[a"] {
        laptop
            .run(["run", "--get", bad, "--", "true"])
            .says("cannot use the output pattern")
            .exits(2);
    }
}
