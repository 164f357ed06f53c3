//! The size of an answer: long output, many files and large pictures.

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::Lab;
use serde_json::{Value, json};

use super::{allow, job, text};

/// Defines `png(name, side)`, which writes a square of noise.
const DRAW: &str = r#"
import random, struct, zlib
def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
def png(name, side):
    rows = b"".join(b"\0" + random.randbytes(3 * side) for _ in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b"")
    open(name, "wb").write(b"\x89PNG\r\n\x1a\n" + header + body)
"#;

fn drawing(code: &str, more: Value) -> Value {
    job(&format!("python3 - <<'END'{DRAW}{code}\nEND"), more)
}

fn pictures(result: &Value) -> usize {
    result["content"].as_array().unwrap().iter().filter(|it| it["type"] == "image").count()
}

#[test]
fn a_program_returns_60_kb_of_each_stream_and_get_job_does_not_repeat_them() {
    let desk = Lab::new().node("desk");
    let mut assistant = Assistant::on(desk.start());
    let code = "import sys; print('o' * 60000); print('e' * 60000, file=sys.stderr)";
    let ran =
        assistant.call("code_run", json!({ "language": "python", "code": code, "waitSec": 500 }));
    let sizes = ["stdout", "stderr"].map(|stream| text(&ran[stream]).len());
    assert!(sizes == [60_001; 2] && ran["truncated"] == false, "{sizes:?}");

    let ran = assistant.call("run_job", job("echo once", json!({ "waitSec": 500 })));
    let shown = assistant.call("get_job", json!({ "job_id": ran["job_id"] }));
    assert!(shown["stdout"] == "once\n" && shown["log"].is_null(), "{shown:#}");
    assert!(shown["next_offset"].is_null(), "{shown:#}");
    let page = assistant.call("get_job", json!({ "job_id": ran["job_id"], "offset": 0 }));
    assert!(page["stdout"] == "" && page["log"] == "once\n", "{page:#}");
}

#[test]
fn a_job_with_150_pictures_answers_in_under_6_kb_of_text() {
    let desk = Lab::new().node("desk");
    let (data, mut assistant) = (allow(&desk), Assistant::on(desk.start()));
    let code = "open('out/a.bin', 'wb').write(b'\\xff')\n\
                for n in range(150): png(f'out/photo-{n:03}.png', 8)";
    for more in [json!({ "waitSec": 500, "outputFolder": data }), json!({ "waitSec": 500 })] {
        let is_stored_only = more["outputFolder"].is_null();
        let result = assistant.result("run_job", drawing(code, more));
        let said = text(&result["content"][0]["text"]);
        assert_eq!(result["structuredContent"]["output_count"], 151, "{said}");
        assert!(said.len() < 6000 && said.contains("output_offset"), "{said}");
        assert_eq!(said.matches("\"base64\"").count(), usize::from(is_stored_only), "{said}");
        assert_eq!(pictures(&result), 4);
    }
}

#[test]
fn a_large_picture_is_scaled_to_fit_and_files_read_shows_it_without_structured_content() {
    let desk = Lab::new().node("desk");
    desk.start();
    let arguments = drawing("png('out/large.png', 600)", json!({ "waitSec": 500 }));
    let mut python = Assistant::new(&desk, Sdk::Python, Transport::Http);
    let drawn = python.result("run_job", arguments);
    let output = &drawn["structuredContent"]["outputs"][0];
    assert!(output["size"].as_u64().unwrap() > 1_000_000, "{output}");

    let file = json!({ "file_id": output["file_id"] });
    let read = python.result("files_read", file.clone());
    let read_again = Assistant::on(&desk).result("files_read", file);
    assert!(read["structuredContent"].is_null() && read_again["structuredContent"].is_null());
    for result in [&drawn, &read, &read_again] {
        let said = text(&result["content"][0]["text"]);
        assert!(said.contains("scaled down") && !said.contains("\"base64\""), "{said}");
        assert!(pictures(result) == 1 && result.to_string().len() < 1_000_000, "{said}");
    }
    let bytes = python.call("files_read", json!({ "file_id": output["file_id"], "offset": 0 }));
    assert!(text(&bytes["base64"]).starts_with("iVBORw0KGg"));
}
