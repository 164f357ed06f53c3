//! Kept inputs and images that workers get from each other, so that the laptop uploads them once.

use pitchin_tests::images::{Tar, noise};
use pitchin_tests::lab::eventually;

use super::*;

const NAMES: [&str; 3] = ["desk", "nas", "attic"];

/// A laptop and three workers, all linked to each other.
fn keyring() -> (Node, [Node; 3]) {
    let (laptop, workers) = Lab::new().laptop_with(NAMES);
    for worker in &workers {
        eventually("the workers see each other", || {
            let keyring = worker.json(["keyring", "ls"]);
            let computers = keyring["computers"].as_array().unwrap();
            computers.iter().filter(|computer| computer["online"] == true).count() == 4
        });
    }
    (laptop, workers)
}

/// Starts `job` on each of `workers` at once, and gives what they printed and the laptop sent.
fn run_on(laptop: &Node, workers: &[&str], job: &[&str]) -> (Vec<String>, usize) {
    let before = laptop.bytes_sent();
    let run = |name: &str| laptop.run([&["run", "--on", name], job].concat()).ok().text();
    let printed = std::thread::scope(|scope| {
        let runs: Vec<_> = workers.iter().map(|name| scope.spawn(move || run(name))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    (printed, (laptop.bytes_sent() - before) as usize)
}

#[test]
fn three_workers_cost_the_laptop_one_upload_of_a_kept_input() {
    let size = if std::env::var_os("PITCHIN_SOAK").is_some() { 1024 * MIB } else { 48 * MIB };
    let (laptop, workers) = keyring();
    let sum = laptop.sh(&format!("head -c {size} /dev/urandom > large; cksum large")).ok().text();
    let job = ["--keep", "-f", "large", "--", "cksum", "large"];
    let (printed, sent) = run_on(&laptop, &NAMES, &job);
    println!("the laptop sent {:.3} times the input", sent as f64 / size as f64);
    assert_eq!(printed, [&*sum; 3]);
    assert!((size..size * 13 / 10).contains(&sent), "{sent}");

    // A laptop that has restarted knows nothing of who has it.
    workers[2].run(["cache", "rm", "large"]).ok();
    laptop.stop();
    laptop.start();
    let before = [0, 1].map(|nth| workers[nth].bytes_sent());
    let (printed, sent) = run_on(&laptop, &NAMES[2..], &job);
    assert!(printed == [sum] && sent < size / 20, "{printed:?} {sent}");
    for (holder, before) in workers.iter().zip(before) {
        assert!(holder.bytes_sent() - before > size as u64 / 4);
    }
}

#[test]
fn three_workers_cost_the_laptop_one_upload_of_an_image() {
    let (laptop, workers) = keyring();
    let layer = Tar::default().file("large", noise("layer", 8 * MIB));
    import(&laptop, &TestImage::of([Tar::busybox(), layer]));
    let size = laptop.json(["image", "ls"])["images"][0]["size_bytes"].as_u64().unwrap() as usize;
    let job = ["box", "--", "stat", "-c", "%s", "/large"];
    let (printed, sent) = run_on(&laptop, &NAMES, &job);
    assert_eq!(printed, [&*(8 * MIB).to_string(); 3]);
    assert!((size..size * 13 / 10).contains(&sent), "{sent} of {size}");

    let afresh = || {
        eventually("the image is free", || {
            let id = workers[2].json(["image", "ls"])["images"][0]["id"].clone();
            let Some(id) = id.as_str() else { return true };
            workers[2].run(["image", "rm", id]);
            false
        });
        run_on(&laptop, &NAMES[2..], &job).1
    };
    let before = [0, 1].map(|nth| workers[nth].bytes_sent());
    assert!(afresh() < size / 10);
    for (holder, before) in workers.iter().zip(before) {
        assert!(holder.bytes_sent() - before > size as u64 / 4);
    }

    // The desk now gives wrong bytes, without knowing it.
    let spoil = r#"for layer in "$PITCHIN_HOME"/sandbox/images/layers/*; do
        head -c "$(stat -c %s "$layer")" /dev/zero 1<> "$layer"; done"#;
    workers[0].sh(spoil).ok();
    assert!(afresh() > size);
}
