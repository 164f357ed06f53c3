//! What a node holds stops growing, however many jobs it has seen.

use std::fs;

use pitchin_tests::lab::{Lab, Node, eventually, marker};

use super::length;

const MIB: u64 = 1 << 20;

#[derive(Debug, Clone, Copy)]
struct Footprint {
    memory_bytes: u64,
    open_files: u64,
    home_bytes: u64,
    home_files: u64,
}

impl Footprint {
    fn of(node: &Node) -> Self {
        let pid = node.pid().unwrap();
        let count = |script: &str| node.sh(script).text().trim().parse::<u64>().unwrap();
        Self {
            memory_bytes: count(&format!("awk '/^RssAnon/ {{ print $2 }}' /proc/{pid}/status"))
                << 10,
            open_files: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64,
            // The log has a bound of its own, and a test of that.
            home_bytes: count("du -sk --exclude 'node.log*' \"$PITCHIN_HOME\" | cut -f1") << 10,
            home_files: count("find \"$PITCHIN_HOME\" | wc -l"),
        }
    }

    fn is_level_with(&self, before: &Self) -> bool {
        self.memory_bytes < before.memory_bytes + 12 * MIB
            && self.open_files < before.open_files + 10
            && self.home_bytes < before.home_bytes + 12 * MIB
            && self.home_files < before.home_files + 30
    }
}

/// The margins are less than a tenth of a file for each job of the short form, and than a third of
/// its output; in the long form they come to 2.5 kB a job. The long form has the default history,
/// which is full after ten of its twenty rounds. The database reuses its file from about the
/// fifteenth.
#[test]
fn memory_open_files_and_the_home_level_off() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let (items, remembered) = (length(100, 1000), length(2, 10));
    if remembered < 10 {
        laptop.set("history.jobs", &(items * remembered).to_string());
    }
    laptop.write("input", "some words");
    let keyed = || laptop.json(["run", "--key", "only-once", "--", "true"])["job_id"].take();
    let first = keyed();
    let round = || {
        let script = format!("cp input out/{{}}; seq {}", length(25_000, 2500));
        let batch = laptop.sh(&format!(
            "pitchin batch --range 1..{items} -f input -o results -- sh -c '{script}' >/dev/null &&
             ls results | wc -l && rm -r results"
        ));
        assert!(batch.ok().text().ends_with(&items.to_string()));
        desk.assert_nothing_remains(&marker());
        eventually("the oldest batch is forgotten", || {
            let folders = fs::read_dir(laptop.home().join("jobs")).unwrap().count();
            folders <= (items + 1) * remembered + 1
        });
        let footprints = [&laptop, &desk].map(Footprint::of);
        println!("{footprints:?}");
        footprints
    };
    let rounds: Vec<_> = (0..length(5, 20)).map(|_| round()).collect();
    let warm = rounds[length(1, 14)];
    for (node, warm) in [&laptop, &desk].into_iter().zip(warm) {
        eventually(&format!("{} is back at {warm:?}", node.name()), || {
            Footprint::of(node).is_level_with(&warm)
        });
    }
    assert_eq!(laptop.json(["jobs"])["jobs"].as_array().unwrap().len(), remembered + 1);
    assert_eq!(keyed(), first);
}
