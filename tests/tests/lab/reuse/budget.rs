//! One budget bounds all that can be made again, and `status` shows it by kind.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::{Lab, eventually};
use serde_json::json;

use super::sh;

#[test]
fn the_oldest_of_all_caches_goes_and_a_stored_file_stays() {
    let desk = Lab::new().node("desk");
    let sizes = || {
        let disk = desk.json(["status"])["disk"].take();
        let kinds = ["stored_files", "cache_folders", "kept_inputs", "cached_results"];
        kinds.map(|kind| disk[format!("{kind}_bytes")].as_u64().unwrap())
    };
    Assistant::on(&desk).call("files_upload", json!({ "name": "note", "text": "remember" }));
    desk.run(sh("run --cache app:build", "head -c 3000 /dev/zero > build/a")).ok();
    desk.write("data", [1; 2000]);
    desk.run(sh("run --keep -f data", "true")).ok();
    let cached = || desk.json(sh("run --deterministic", "head -c 1000 /dev/zero > out/a"));
    let job = cached()["job_id"].take();
    assert_eq!(sizes(), [8, 3000, 2000, 1000]);
    desk.run(["status"]).ok().prints("stored files 8 B").prints("kept inputs 2 KiB");

    desk.set("cache.total", "2500");
    eventually("the caches fit", || sizes() == [8, 0, 0, 1000]);
    assert_eq!(cached()["cached"], true);
    desk.run(["rm", job.as_str().unwrap()]).ok();
    assert_eq!(desk.sh("find $PITCHIN_HOME/results -type f").ok().text(), "");
    assert_eq!(cached()["cached"], false);
}
