use api::jobs::{Access, Out};
use api::tasks::EXAMPLES;
use content::files::Bounds;
use protocol::units::Bytes;
use serde_json::{Value, json};

use super::*;

struct Bench {
    home: Home,
    files: Files,
    _scratch: tempfile::TempDir,
}

impl Bench {
    fn with(tasks: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let _scratch = tempfile::tempdir().unwrap();
        let home = Home::open(_scratch.path()).unwrap();
        fs::create_dir(home.tasks()).unwrap();
        tasks.iter().for_each(|(name, text)| fs::write(home.tasks().join(name), text).unwrap());
        let files = Files::open(&home, Bounds::of(&home, Bytes::ZERO)).unwrap();
        Self { home, files, _scratch }
    }

    fn job(&self, id: &str, inputs: Value) -> Result<Submit, String> {
        let inputs = inputs.as_object().unwrap().clone();
        let work = Task::named(&self.home, id)
            .and_then(|task| task.work(inputs, &Asker::Assistant, &self.files));
        match work.map_err(|error| error.message)? {
            Work::Job(job) => Ok(*job),
            Work::Web(_) => panic!("{id} is no job"),
        }
    }

    #[track_caller]
    fn refuses(&self, id: &str, inputs: Value, expected: &str) {
        let refusal = self.job(id, inputs).unwrap_err();
        assert!(refusal.contains(expected) && refusal.len() < 900, "{refusal}");
    }
}

#[test]
fn the_examples_take_their_inputs_and_defaults() {
    let bench = Bench::with(&EXAMPLES);
    assert_eq!(Task::all(&bench.home).1, []);
    let job = bench.job("thumbnail", json!({ "photo": "/a/-b c.PNG", "size": 64.0 })).unwrap();
    assert_eq!(job.command, ["pitchin_main.py", "in/photo/-b c.PNG", "64", "out/-b c.jpg"]);
    assert!(job.assistant && job.deterministic && job.out == Out::STORE);
    assert_eq!(job.files[0].access, Access::Allowed);
    let job = bench.job("webm", json!({ "video": "/a/b.mov", "outputFolder": "/a" })).unwrap();
    assert!(job.setup.is_some() && job.out == Out::Allowed("/a".into()));

    for (inputs, expected) in [
        (json!({}), "video is required"),
        (json!({ "video": 1 }), "1 is not a string"),
        (json!({ "video": "/a", "crf": 64 }), "crf: 64 is above the maximum of 63"),
        (json!({ "video": "/a", "crf": 1.5 }), "not a whole number"),
        (json!({ "video": "/a", "crf": "1; id" }), "not a number"),
        (json!({ "video": "/a", "height": 100 }), "not one of [360,"),
        (json!({ "video": "/a", "network": true }), "no input \"network\", only: crf, height"),
    ] {
        bench.refuses("webm", inputs, expected);
    }
}

#[test]
#[cfg(unix)]
fn a_value_stays_text_in_a_script() {
    let task = "command = '''printf '%s|' {v} \"{v}\" 'x{v}' '''\n[inputs.v]";
    let bench = Bench::with(&[("echo.toml", task)]);
    for value in ["a'; echo no; '", "$(id) `id` \"", "{v}\n*"] {
        let command = bench.job("echo", json!({ "v": value })).unwrap().command;
        let printed = std::process::Command::new("sh").args(&command[1..]).output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), format!("{value}|{value}|x{value}|"));
    }
}

#[test]
fn a_broken_file_is_named_with_its_cause_and_the_others_work() {
    for (name, text, expected) in [
        ("a.toml", "command = 'x'\nimgae = 'y'", "line 2: unknown field `imgae`"),
        ("a.toml", "command = \"x", "line 1:"),
        ("a.toml", "", "it needs either `command`"),
        ("a.toml", "command = 1", "one string, or as a list"),
        ("a.toml", "command = 'x'\n[resources]\nmemory = 512", "below the minimum"),
        ("a.toml", "command = 'x'\n[resources]\ntimeout = 'soon'", "resources.timeout"),
        ("a.toml", "command = 'x {vidoe}'\n[inputs.video]", "did you mean {video}?"),
        ("a.toml", "command = 'x'\nimage = '{v}'\n[inputs.v]", "cannot be used in image"),
        ("a.toml", "command = 'x'\n[inputs.v]\ntype = 'integer'\ndefault = 'a'", "inputs.v:"),
        ("a.toml", "command = 'x'\n[files]\n'../a' = 'b'", "under /work"),
        ("a.toml", "command = ['fish', '-c', '{v}']\n[inputs.v]", "fish"),
        ("a b.toml", "command = 'x'", "rename it"),
        ("crawl.toml", "command = 'x'", "built-in"),
    ] {
        let bench = Bench::with(&[(name, text), ("good.toml", "command = 'x'"), (".#a.toml", "")]);
        let (tasks, broken) = Task::all(&bench.home);
        assert_eq!((tasks.last().unwrap().id(), broken.len()), ("good", 1), "{text}");
        assert!(
            broken[0].file.ends_with(name) && broken[0].message.contains(expected),
            "{broken:?}"
        );
    }
    let bench = Bench::with(&[("a.toml", "?")]);
    bench.refuses("a", json!({}), "a.toml is broken: line 1");
    bench.refuses("../config", json!({}), "there is no task");
}

#[test]
fn a_file_is_read_as_windows_saves_it() {
    let text = "\u{feff}command = '''\r\necho é\r\necho b'''\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let bench =
        Bench::with(&[("a.TOML", text.as_bytes()), ("b.toml", &utf16), ("c.toml", b"#\xe9")]);
    for id in ["a", "b"] {
        assert_eq!(bench.job(id, json!({})).unwrap().command[2], "echo é\necho b");
    }
    bench.refuses("c", json!({}), "save it as UTF-8");
    Bench::with(&[("d.toml", "command =\u{a0}'true'")]).refuses("d", json!({}), "it holds \\u{a0}");
}

#[test]
fn a_built_in_task_names_the_input_that_is_wrong() {
    let bench = Bench::with(&EXAMPLES);
    for (name, value, expected) in [
        ("network", json!(true), "unknown field `network`"),
        ("setup", json!("x"), "unknown field `setup`"),
        ("cpus", json!("x".repeat(9999)), "cpus: invalid type"),
        ("timeoutSec", json!(-1), "timeoutSec is a positive"),
        ("inputs", json!({ "../x": "" }), "under /work"),
        ("files", json!({ "/x": "/a" }), "under /work"),
        ("inputs", json!({ "x": "not base64!" }), "inputs.x: the content is not base64"),
    ] {
        bench.refuses("run_job", json!({ "image": "host", "command": "x", name: value }), expected);
    }
    let code = json!({ "language": "node", "code": "", "timeout_seconds": 301 });
    bench.refuses("code_run", code, "at most 300");
    assert_eq!(bench.files.list().unwrap(), []);
}
