//! The programs that run cells: the notebook's processes, and a single `code_run`.

use std::path::Path;

use pitchin_tests::assistant::{Assistant, program};
use pitchin_tests::lab::{Lab, Ran};
use pitchin_tests::stand_ins::{debian, import};
use serde_json::json;

use super::column;

/// Runs the tests of one class in `notebook.py`, on the sources for `language`.
fn check_notebook(language: &str, class: &str) {
    let desk = Lab::new().node("desk");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../node/services/src/runtimes");
    for file in std::fs::read_dir(sources.join(language)).unwrap() {
        let path = file.unwrap().path();
        if path.is_file() {
            desk.write(path.strip_prefix(&sources).unwrap(), std::fs::read(&path).unwrap());
        }
    }
    desk.write("standby.sh", std::fs::read(sources.join("standby.sh")).unwrap());
    let mut checks = program(&desk, "notebook.py");
    checks.arg(class).env("RUNTIME_SOURCES", ".").env("TMPDIR", "/tmp");
    Ran::of(&mut checks).ok();
}

#[test]
fn the_python_notebook_keeps_its_state() {
    check_notebook("python", "Python");
}

#[test]
fn the_python_notebook_keeps_its_state_with_a_standby() {
    check_notebook("python", "Standby");
}

#[test]
fn the_node_notebook_keeps_its_state() {
    check_notebook("node", "Node");
}

#[test]
fn a_program_sees_only_its_uploads_shows_its_value_and_keeps_its_file_at_a_timeout() {
    let desk = Lab::new().node("desk");
    desk.set("runtimes.python", "ready").start();
    import(&desk, "ready", &debian(&["python.tar"]));
    let mut assistant = Assistant::on(&desk);

    let file = assistant.call("files_upload", json!({ "name": "a.csv", "text": "1" }));
    let code = "import os\nopen('/input/b', 'w').write('2')\nsorted(os.listdir('/input'))";
    let call = json!({ "language": "python", "code": code, "files": [file["file_id"]] });
    let record = assistant.call("code_run", call);
    let record = assistant.finish(record);
    assert_eq!(record["stdout"], "['a.csv', 'b']\n", "{record:#}");
    assert_eq!(column(&record["outputs"], "path"), json!(["b"]));

    let code = "import time\nopen('early', 'w').write('kept')\ntime.sleep(999)";
    let call = json!({ "language": "python", "code": code, "timeout_seconds": 5 });
    let record = assistant.call("code_run", call);
    let record = assistant.finish(record);
    assert_eq!(record["error"]["code"], "timeout", "{record:#}");
    assert_eq!(column(&record["outputs"], "text"), json!(["kept"]));
}
