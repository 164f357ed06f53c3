//! `run_batch` over the files that a glob matches.

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::{Lab, eventually};
use serde_json::{Value, json};

use super::{allow, column, job, text, with};

/// Turns a colour PPM picture of one pixel into a grey PGM one, and starts no other program.
const TO_GREY: &str = r#"read magic w h max r g b < {}
if [ "$magic" != P3 ]; then echo "$magic" > out/{stem}.log; echo {} is not a picture >&2; exit 1; fi
echo "P2 $w $h $max $(((r + g + b) / 3))" > out/{stem}.pgm"#;

/// Follows a batch to its end, for as long as items keep ending.
fn finish_in_steps(assistant: &mut Assistant, mut record: Value) -> Value {
    let ended = |record: &Value| {
        ["succeeded", "failed"].map(|state| record["totals"][state].as_u64().unwrap())
    };
    let is_final = |record: &Value| !["queued", "running"].contains(&text(&record["status"]));
    while !is_final(&record) {
        let before = ended(&record);
        eventually("more items end", || {
            record = assistant.call("get_job", json!({ "job_id": record["job_id"], "waitSec": 5 }));
            is_final(&record) || ended(&record) != before
        });
    }
    record
}

#[test]
fn one_small_call_converts_1000_pictures_and_each_failed_item_says_why() {
    let lab = Lab::new();
    let (laptop, _workers) = lab.laptop_with(["desk", "nas"]);
    let (data, broken) = (allow(&laptop), [7, 500, 999]);
    let pictures = "for n in $(seq -w 0 999); do echo P3 1 1 255 30 60 90 > data/$n.ppm; done";
    laptop.sh(pictures).ok();
    for position in broken {
        laptop.write(format!("data/{position:03}.ppm"), "junk\n");
    }
    let defaults = job(TO_GREY, json!({ "outputFolder": format!("{data}/grey") }));
    let call = json!({
        "id": "run_job", "each": format!("{data}/*.ppm"), "defaults": defaults, "waitSec": 0,
        "idempotency_key": "the-pictures",
    });

    let mut python = Assistant::new(&laptop, Sdk::Python, Transport::Stdio);
    let started = python.call("run_batch", call.clone());
    let ended = finish_in_steps(&mut python, started.clone());
    let mut typescript = Assistant::new(&laptop, Sdk::TypeScript, Transport::Http);
    let replayed = typescript.call("run_batch", call.clone());
    for answer in [&started, &ended, &replayed] {
        assert!(call.to_string().len() + answer.to_string().len() < 8000, "{answer:#}");
    }
    for answer in [&ended, &replayed] {
        assert_eq!(answer["totals"]["succeeded"], 997, "{answer:#}");
        assert_eq!(column(&answer["items"], "position"), json!(broken));
        for item in answer["items"].as_array().unwrap() {
            assert_eq!(item["stderr"], format!("{} is not a picture", text(&item["label"])));
            assert_eq!(item["error"]["code"], "exit");
            assert!(["desk", "nas"].contains(&text(&item["ran_on"]["name"])));
            assert_eq!(laptop.read(text(&item["outputs"][0]["path"])), "junk\n");
        }
    }
    assert!(ended["items"][0]["reused"] == false && replayed["items"][0]["reused"] == true);
    assert!(text(&replayed["next"]).contains("replay for 1000 of 1000"), "{replayed:#}");
    assert_eq!(laptop.sh("ls data/grey/*.pgm | wc -l").text(), "997");
    assert_eq!(laptop.read("data/grey/123.pgm"), "P2 1 1 255 60\n");
    assert_eq!(python.call("files_list", json!({}))["total"], 0);
}

#[test]
fn a_tree_is_mirrored_and_a_link_that_leaves_is_refused_alone() {
    let desk = Lab::new().node("desk");
    let (data, mut assistant) = (allow(&desk), Assistant::on(desk.start()));
    let tree = "mkdir -p data/in/b data/in/c && cd data/in && echo one > b/x.txt && \
                echo two > c/x.txt && echo end > ../tail && echo secret > ../../key && \
                ln -s ../../key a.txt";
    desk.sh(tree).ok();
    let more = json!({ "files": { "tail": format!("{data}/tail") }, "outputFolder": format!("{data}/made/{{dir}}") });
    let call = json!({
        "id": "run_job", "each": format!("{data}/in/**/*.txt"), "waitSec": 500,
        "defaults": job("cat {} tail | tee out/{stem}.all", more),
    });
    let record = assistant.call("run_batch", call.clone());
    assert_eq!(column(&record["items"], "label"), json!(["a.txt"]), "{record:#}");
    assert_eq!(record["items"][0]["error"]["code"], "not_allowed");
    assert_eq!(desk.read("data/made/b/x.all"), "one\nend\n");
    assert_eq!(desk.read("data/made/c/x.all"), "two\nend\n");
    let all =
        assistant.call("get_job", json!({ "job_id": record["job_id"], "only_failed": false }));
    assert_eq!(column(&all["items"], "rows"), json!([[], ["one", "end"], ["two", "end"]]));

    let outside = desk.dir().display().to_string();
    for (more, expected) in [
        (json!({ "each": format!("{outside}/*") }), "not_allowed"),
        (json!({ "each": "*.txt" }), "absolute"),
        (json!({ "each": format!("{data}/*.png") }), "no file matches"),
        (json!({ "items": [{}] }), "either items or each"),
        (json!({ "defaults": job("true", json!({ "outputFolder": outside })) }), "not_allowed"),
        (json!({ "defaults": job("true", json!({ "files": { "a": outside } })) }), "not_allowed"),
    ] {
        assistant.refuses("run_batch", with(call.clone(), more), expected);
    }
}
