//! One budget bounds all that can be made again, and `status` shows it by kind.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::images::noise;
use pitchin_tests::lab::{Lab, eventually};
use serde_json::json;

use super::sh;

const MIB: usize = 1 << 20;

#[test]
fn the_oldest_of_all_caches_goes_and_a_stored_file_stays() {
    let desk = Lab::new().node("desk");
    let sizes = || {
        let disk = desk.json(["status"])["disk"].take();
        let kinds = ["stored_files", "cache_folders", "kept_inputs", "cached_results"];
        kinds.map(|kind| disk[format!("{kind}_bytes")].as_u64().unwrap() as usize)
    };
    Assistant::on(&desk).call("files_upload", json!({ "name": "note", "text": "remember" }));
    desk.run(sh("run --cache app:build", "head -c 3M /dev/zero > build/a")).ok();
    desk.write("data", noise("data", 2 * MIB));
    desk.run(sh("run --keep -f data", "true")).ok();
    let cached = || desk.json(sh("run --deterministic", "head -c 1M /dev/zero > out/a"));
    let job = cached()["job_id"].take();
    assert_eq!(sizes(), [8, 3 * MIB, 2 * MIB, MIB]);
    desk.run(["status"]).ok().prints("stored files 8 B").prints("kept inputs 2 MiB");

    desk.set("cache.total", "2.5m");
    eventually("the caches fit", || sizes() == [8, 0, 0, MIB]);
    assert_eq!(cached()["cached"], true);
    desk.run(["rm", job.as_str().unwrap()]).ok();
    assert_eq!(desk.sh("find $PITCHIN_HOME/results -type f").ok().text(), "");
    assert_eq!(cached()["cached"], false);
}
