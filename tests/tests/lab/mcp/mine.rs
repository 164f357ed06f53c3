//! `allow --mine`, where only a member's computer could run a job.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::{Lab, Node, eventually};
use serde_json::{Value, json};

use super::{allow, column, job, text};

fn run_with(assistant: &mut Assistant, file: &Value) -> Value {
    let more = json!({ "files": { "in": file }, "placement": "auto", "waitSec": 500 });
    assistant.call("run_job", job("true", more))
}

fn give_cores(node: &Node, cores: f64) {
    node.set("capacity.cpus", &cores.to_string());
    eventually("the setting holds", || node.json(["status"])["computers"][0]["cpus"] == cores);
}

#[test]
fn nothing_that_comes_from_a_marked_folder_reaches_a_member() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let (data, mut assistant) = (allow(&alice), Assistant::on(&alice));
    let folders = "mkdir -p data/private/child && echo a > data/private/child/a.txt && \
                   echo b > data/b.txt && ln -s private/child data/link";
    alice.sh(folders).ok();
    alice.run(["allow", "--mine", "data/private"]).ok();
    alice.run(["allow", "data/private/child"]).ok();
    alice.run(["allow"]).ok().prints("private (mine)");
    let limits = assistant.call("file_limits", json!({}));
    assert_eq!(column(&limits["allowed_folders"], "mine"), json!([false, true, true]));

    // The outputs of a job that ran at home, in the store and in a folder that had no mark.
    give_cores(&alice, 1.0);
    let private = format!("{data}/private/child/a.txt");
    let more = json!({ "files": { "in": private }, "outputFolder": format!("{data}/made"), "waitSec": 500 });
    let made = assistant.call("run_job", job("cat in in > out/twice", more));
    assert_eq!(made["status"], "succeeded", "{made:#}");
    give_cores(&alice, 0.0);
    let uploaded = assistant.call("files_upload", json!({ "path": private }))["file_id"].take();
    assistant.call("files_save", json!({ "file_id": uploaded, "path": format!("{data}/copy") }));

    let paths = ["", "/private/child/a.txt", "/link/a.txt", "/made/twice", "/copy"];
    let paths = paths.map(|path| json!(format!("{data}{path}")));
    for file in paths.iter().chain([&uploaded, &made["outputs"][0]["file_id"]]) {
        let record = run_with(&mut assistant, file);
        assert_eq!(record["error"]["code"], "no_computer", "{file}: {record:#}");
        alice.run(["retry", text(&record["job_id"]), "--placement", "auto"]).exits(125);
    }

    let open = json!(format!("{data}/b.txt"));
    let item = |file: &Value| job("true", json!({ "files": { "in": file } }));
    for call in [
        json!({ "id": "run_job", "items": [item(&open), item(&uploaded)], "waitSec": 500 }),
        json!({ "id": "run_job", "items": [item(&open)], "placement": "mine", "waitSec": 500 }),
    ] {
        let record = assistant.call("run_batch", call);
        assert!(record["status"] == "failed" && record["totals"]["succeeded"] == 0, "{record:#}");
    }
    let each = json!({ "id": "run_job", "each": format!("{data}/**/*.txt"), "defaults": job("true", json!({})), "waitSec": 500 });
    let record = assistant.call("run_batch", each);
    assert!(record["status"] == "failed" && record["totals"]["succeeded"] == 0, "{record:#}");
    assert_eq!(bob.attempts_taken(), 0);

    assert_eq!(run_with(&mut assistant, &open)["ran_on"]["relation"], "community");
}
