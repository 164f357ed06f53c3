//! What `run_job`, `code_run` and `files_read` take beyond the basics.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::Lab;
use serde_json::json;

use super::{allow, job, text};

#[test]
fn a_job_leaves_files_out_and_starts_where_and_as_whom_it_is_told() {
    let desk = Lab::new().node("desk");
    let (data, mut assistant) = (allow(&desk), Assistant::on(desk.start()));
    desk.sh("cd data && echo '*.log' > .gitignore && touch a.txt b.log c.tmp").ok();
    let more = json!({
        "files": { "src": data }, "exclude": ["*.tmp"], "gitignore": true, "workdir": "src",
        "user": "0", "waitSec": 500,
    });
    let ran = assistant.call("run_job", job("pwd; id -u; ls", more));
    assert_eq!(ran["stdout"], "/work/src\n0\na.txt\n", "{ran:#}");

    // Items that leave out different files do not share one listing of their folder.
    let defaults = job("echo src/*", json!({ "files": { "src": data } }));
    let items = json!([{ "exclude": ["*.tmp"] }, { "exclude": ["*.log"] }]);
    let call = json!({ "id": "run_job", "defaults": defaults, "items": items, "waitSec": 500 });
    let items = assistant.call("run_batch", call)["items"].take();
    assert_eq!(items[0]["rows"], json!(["src/a.txt src/b.log"]));
    assert_eq!(items[1]["rows"], json!(["src/a.txt src/c.tmp"]));

    desk.set("runtimes.python", "host").stop();
    let runtime = json!({ "image": "pitchin/python", "waitSec": 500 });
    let ran = assistant.call("run_job", job("python3 -c 'print(6 * 7)'", runtime));
    assert_eq!(ran["stdout"], "42\n", "{ran:#}");
}

#[test]
fn a_file_is_read_by_its_path_and_two_of_one_name_both_arrive() {
    let desk = Lab::new().node("desk");
    desk.set("runtimes.python", "host").start();
    let (data, mut assistant) = (allow(&desk), Assistant::on(&desk));
    desk.sh("printf abcdef > data/a && echo secret > key && ln -s ../key data/link").ok();
    let page = json!({ "path": format!("{data}/a"), "offset": 1, "length": 3 });
    let page = assistant.call("files_read", page);
    assert!(page["text"] == "bcd" && page["next_offset"] == 4 && page["size"] == 6, "{page:#}");
    assistant.refuses("files_read", json!({ "path": format!("{data}/link") }), "not_allowed");
    assistant.refuses("files_read", json!({}), "exactly one of");

    let ids = ["one", "two"].map(|page| {
        let upload = json!({ "name": "index.md", "text": page });
        assistant.call("files_upload", upload)["file_id"].take()
    });
    let second = format!("index-{:.8}.md", text(&ids[1]));
    let code = format!("print(open('/input/index.md').read(), open('/input/{second}').read())");
    let call = json!({ "language": "python", "code": code, "files": ids, "waitSec": 500 });
    let ran = assistant.call("code_run", call);
    assert_eq!(ran["stdout"], "one two\n", "{ran:#}");
    assert!(ran["notes"].to_string().contains(&format!("{} is {second}", text(&ids[1]))));
}
