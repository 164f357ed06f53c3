//! An assistant's workspaces: a notebook, a folder edited in place, and what is out of reach.

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use pitchin_tests::stand_ins::{debian, import, part, serve};
use serde_json::{Value, json};

use super::{allow, column, text, with};

const CLIENTS: [(Sdk, Transport); 2] =
    [(Sdk::Python, Transport::Stdio), (Sdk::TypeScript, Transport::Http)];

const MESSY_CSV: &str = "City ;Sold\n oslo;3\nLIMA;4,5\nOslo;5\nOslo;5\nlima;n/a\n";

/// Each cell with what it prints. The first deletes the file, so that no other can load it again.
const ANALYSIS: [(&str, &str); 4] = [
    (
        "import os, pandas\nsales = pandas.read_csv('/input/sales.csv', sep=';')\n\
         os.remove('/input/sales.csv')\nsales.shape",
        "(5, 2)\n",
    ),
    ("sales.columns = ['city', 'sold']\nsales = sales.drop_duplicates()\nlen(sales)", "4\n"),
    (
        "sold = pandas.to_numeric(sales.sold.str.replace(',', '.'))\n\
         sales = sales.assign(city=sales.city.str.strip().str.title(), sold=sold).dropna()\n\
         len(sales)",
        "3\n",
    ),
    (
        "totals = sales.groupby('city').sold.sum()\ntotals.to_csv('totals.csv')\ntotals.to_dict()",
        "{'Lima': 4.5, 'Oslo': 8.0}\n",
    ),
];

/// A repository in `data` whose test fails, with a private file and an ignored one.
const REPOSITORY: &str = r"cd data && git init -q -b main $name && cd $name
    echo 'def add(a, b): return a - b' > calc.py
    printf '#!/usr/bin/env python3\nimport calc\nassert calc.add(1, 2) == 3\n' > run-tests
    printf '__pycache__\n.env\n' > .gitignore
    chmod 755 run-tests && chmod 640 calc.py && echo TOKEN=1 > .env
    git add . && git -c user.name=Ada -c user.email=ada@example.org commit -qm first";

/// One workspace, and the client that uses it.
struct Workspace<'a> {
    assistant: &'a mut Assistant,
    id: Value,
}

impl<'a> Workspace<'a> {
    #[track_caller]
    fn start(assistant: &'a mut Assistant, arguments: Value) -> Self {
        let id = assistant.call("workspace_start", arguments)["workspace_id"].take();
        Self { assistant, id }
    }

    fn arguments(&self, more: Value) -> Value {
        with(json!({ "workspace_id": self.id }), more)
    }

    #[track_caller]
    fn call(&mut self, tool: &str, more: Value) -> Value {
        let arguments = self.arguments(more);
        self.assistant.call(tool, arguments)
    }

    #[track_caller]
    fn refuses(&mut self, tool: &str, more: Value, expected: &str) {
        let arguments = self.arguments(more);
        self.assistant.refuses(tool, arguments, expected);
    }

    #[track_caller]
    fn exec(&mut self, command: impl Into<Value>) -> Value {
        let command: Value = command.into();
        let started = self.call("workspace_exec", json!({ "command": command }));
        self.assistant.finish(started)
    }

    #[track_caller]
    fn cell(&mut self, code: &str, more: Value) -> Value {
        let cell = json!({ "language": "python", "code": code, "timeout_seconds": 300 });
        let started = self.call("code_run", with(cell, more));
        self.assistant.finish(started)
    }

    /// Starts `script`, and returns its `job_id` as arguments once it has reached its [`GATE`].
    #[track_caller]
    fn reach_gate(&mut self, script: &str) -> Value {
        let command = format!("rm -f /work/go; {script}; echo waiting; {GATE}; echo done");
        let started = self.call("workspace_exec", json!({ "command": command, "waitSec": 0 }));
        let job = json!({ "job_id": started["job_id"] });
        eventually("the command reaches its gate", || {
            self.assistant.call("get_job", with(job.clone(), json!({ "offset": 0 })))["log"]
                == "waiting\n"
        });
        job
    }

    /// Lets `job` go on with no sync in between, as a command of the assistant's would cause.
    #[track_caller]
    fn open_gate(&mut self, laptop: &Node, job: Value) -> Value {
        laptop.run(["exec", text(&self.id), "--", "touch", "/work/go"]).ok();
        self.assistant.finish(job)
    }
}

#[test]
fn a_messy_csv_is_loaded_once_and_analysed_in_five_cells_that_end_in_a_chart() {
    let lab = Lab::new();
    let (laptop, [desk, _nas]) = lab.laptop_with(["desk", "nas"]);
    import(&laptop, "python:3.12-slim", &debian(&["python.tar"]));
    let _mirror = serve(&desk, &part("mirror"));
    for (sdk, transport) in CLIENTS {
        let mut assistant = Assistant::new(&laptop, sdk, transport);
        let csv = json!({ "name": "sales.csv", "text": MESSY_CSV });
        let mut more = json!({ "files": [assistant.call("files_upload", csv)["file_id"]] });
        let mut notebook = Workspace::start(&mut assistant, json!({ "on": "desk" }));
        let mut ran = Value::Null;
        for (code, shown) in ANALYSIS {
            ran = notebook.cell(code, std::mem::replace(&mut more, json!({})));
            assert!(ran["stdout"] == shown && ran["ran_on"]["name"] == "desk", "{ran:#}");
        }
        assert_eq!(column(&ran["outputs"], "text"), json!(["city,sold\nLima,4.5\nOslo,8.0\n"]));

        let code = "import matplotlib.pyplot as plt\ntotals.plot.bar()\nplt.show()";
        let chart =
            json!({ "language": "python", "code": code, "timeout_seconds": 300, "waitSec": 300 });
        let chart = notebook.arguments(chart);
        let charted = notebook.assistant.result("code_run", chart);
        let (record, picture) = (&charted["structuredContent"], &charted["content"][1]);
        assert_eq!(column(&record["outputs"], "path"), json!(["figure-1.png"]), "{record:#}");
        assert!(picture["mimeType"] == "image/png" && text(&picture["data"]).len() > 5000);
    }
}

#[test]
fn a_timeout_keeps_a_notebooks_variables_and_a_stop_says_that_they_are_gone() {
    let lab = Lab::new();
    let (laptop, _workers) = lab.laptop_with(["desk"]);
    let mut assistant = Assistant::on(&laptop);
    let mut notebook = Workspace::start(&mut assistant, json!({ "image": "host" }));
    let keyed = json!({ "idempotency_key": "only-once" });
    let first = notebook.cell("import time\nanswer = 42", keyed.clone());
    assert_eq!(notebook.cell("import time\nanswer = 42", keyed)["job_id"], first["job_id"]);
    let slow = notebook.cell("time.sleep(9999)", json!({ "timeout_seconds": 3 }));
    assert_eq!(slow["error"]["code"], "timeout", "{slow:#}");
    assert_eq!(notebook.cell("answer", json!({}))["stdout"], "42\n");
    let packages = json!({ "language": "python", "code": "1", "packages": ["six"] });
    notebook.refuses("code_run", packages, "workspace_start");

    let job = notebook.reach_gate("echo kept > file");
    assert_eq!(notebook.call("workspace_stop", json!({}))["status"], "stopped");
    assert_eq!(notebook.assistant.finish(job)["status"], "cancelled");
    assert_eq!(notebook.exec("cat file")["stdout"], "kept\n");
    let after = notebook.cell("answer", json!({}));
    assert!(text(&after["stderr"]).contains("had stopped, so the variables"), "{after:#}");
    assert_eq!(notebook.cell("1", json!({}))["stderr"], "");
}

#[test]
fn a_bug_is_fixed_in_a_git_repository_in_an_allowed_folder() {
    let lab = Lab::new();
    let (laptop, _workers) = lab.laptop_with(["desk", "nas"]);
    let data = allow(&laptop);
    for (sdk, transport) in CLIENTS {
        let name = format!("{sdk:?}");
        laptop.sh(&format!("name={name}\n{REPOSITORY}")).ok();
        let mut assistant = Assistant::new(&laptop, sdk, transport);
        let start = json!({ "image": "host", "folder": format!("{data}/{name}") });
        let mut project = Workspace::start(&mut assistant, start);

        let failed = project.exec(["./run-tests"]);
        assert!(
            failed["exit_code"] == 1 && text(&failed["stderr"]).contains("AssertionError"),
            "{failed:#}"
        );
        let read = project.exec("cat calc.py; git log --format=%s; test ! -e .env");
        assert!(
            read["stdout"] == "def add(a, b): return a - b\nfirst\n" && read["exit_code"] == 0,
            "{read:#}"
        );
        // Python would not notice an edit that keeps the size within the same second.
        project.exec(["sed", "-i", "s/a - b/sum((a, b))/", "calc.py"]);
        assert_eq!(project.exec(["./run-tests"])["status"], "succeeded");

        let check = "cat calc.py; git status --short --ignored; stat -c %a calc.py run-tests";
        assert_eq!(
            laptop.sh(&format!("cd data/{name} && {check}")).ok().text(),
            "def add(a, b): return sum((a, b))\n M calc.py\n!! .env\n640\n755"
        );
    }
}

#[test]
fn an_unfinished_command_is_followed_or_cancelled_and_a_conflict_is_told() {
    let lab = Lab::new();
    let (laptop, _workers) = lab.laptop_with(["desk"]);
    let (data, mut assistant) = (allow(&laptop), Assistant::on(&laptop));
    laptop.write("data/notes", "first");
    let mut project = Workspace::start(&mut assistant, json!({ "image": "host", "folder": data }));

    let job = project.reach_gate("echo theirs > notes");
    laptop.write("data/notes", "the person's");
    let ended = project.open_gate(&laptop, job.clone());
    assert!(ended["notes"].to_string().contains("notes.pitchin-conflict"), "{ended:#}");
    assert_eq!(laptop.read("data/notes"), "the person's");
    assert_eq!(
        project.assistant.call("get_job", with(job, json!({ "offset": 8 })))["log"],
        "done\n"
    );

    let job = project.reach_gate("echo half > partial");
    let cancelled = project.assistant.call("cancel_job", job.clone());
    assert_eq!(project.assistant.finish(cancelled)["status"], "cancelled");
    assert_eq!(laptop.read("data/partial"), "half\n");
    project.assistant.refuses("retry_job", job, "workspace_exec");
}

#[test]
fn an_assistant_reaches_nothing_of_the_persons_and_no_folder_that_is_not_allowed() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let mut assistant = Assistant::on(&laptop);
    let own = laptop.json(["workspace", "start", "--name", "box"])["workspace_id"].take();
    let job = laptop.submit(["--", "sh", "-c", GATE]);
    desk.wait_at_gate(&job);
    let others = Workspace::start(&mut Assistant::on(&desk), json!({ "image": "host" })).id;
    for id in [own, others, job.into(), "box".into(), "last".into()] {
        let mut closed = Workspace { assistant: &mut assistant, id };
        closed.refuses("workspace_exec", json!({ "command": "true" }), "not_found");
        closed.refuses("code_run", json!({ "language": "python", "code": "1" }), "not_found");
        closed.refuses("workspace_stop", json!({}), "not_found");
    }

    // The allowed folder is only a part of this repository.
    laptop.sh("git init -q .").ok();
    let start = json!({ "image": "host", "folder": laptop.dir().join("data") });
    assistant.refuses("workspace_start", start.clone(), "not_allowed");
    allow(&laptop);
    laptop
        .write("data/pitchin.toml", "allow_hosts = ['example.org']\nenv = ['A=b', 'PITCHIN_HOME']");
    let mut started = assistant.call("workspace_start", start);
    assert!(started["notes"].to_string().contains("allow_hosts, env"), "{started:#}");
    let mut project = Workspace { assistant: &mut assistant, id: started["workspace_id"].take() };
    let looked = project.exec("echo $A$PITCHIN_HOME; ls -A .git ../.git 2>/dev/null");
    assert!(looked["stdout"] == "b\n" && looked["skipped"][0]["path"] == ".git", "{looked:#}");
    let listed = project.assistant.call("mesh_status", json!({}))["workspaces"].take();
    assert_eq!(column(&listed, "workspace_id"), json!([project.id]));

    let job = project.reach_gate("touch late");
    laptop.run(["allow", "--remove", "data"]).ok();
    let ended = project.open_gate(&laptop, job);
    assert!(ended["error"]["code"] == "output" && !laptop.path("data/late").exists(), "{ended:#}");
    project.refuses("workspace_exec", json!({ "command": "ls" }), "not_allowed");
    assert_eq!(project.call("workspace_stop", json!({}))["status"], "stopped");
}
