//! The HTTP API: who gets in, what its routes do, its OpenAPI document, and its guide.

use pitchin_tests::assistant::http;
use pitchin_tests::lab::{GATE, Lab, Node, Ran, Running, eventually_some};
use pitchin_tests::python::tool;
use serde_json::{Value, json};

const GUIDE: &str = include_str!("../../../docs/http-api.md");

/// A node, and curl as its client.
struct Api {
    node: Node,
    url: String,
    token: String,
}

impl Api {
    fn new() -> Self {
        let node = Lab::new().user_node("desk");
        let found = node.start().json(["api", "url"]);
        let [url, token] = ["url", "token"].map(|it| found[it].as_str().unwrap().to_owned());
        Self { node, url, token }
    }

    fn bearer(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    /// Starts a request such as `GET /jobs`. It prints the body, and the status on stderr.
    fn start(&self, request: &str, options: &[&str]) -> Running {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = self.node.command("curl");
        curl.args(["-sN", "-w", "%{stderr}%{http_code}", "-X", method]).args(options);
        Running::start(curl.arg(format!("{}/v1{path}", self.url)))
    }

    /// The same with the token, to its end, which must have `status`.
    #[track_caller]
    fn send(&self, status: u16, request: &str, options: &[&str]) -> Ran {
        let bearer = self.bearer();
        let ran = self.start(request, &[&["-H", bearer.as_str()][..], options].concat()).finish();
        assert_eq!((ran.code, &ran.stderr), (0, &status.to_string()), "{request}: {ran:?}");
        ran
    }

    #[track_caller]
    fn ask(&self, request: &str) -> Value {
        self.send(200, request, &[]).json()
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.send(200, &format!("POST {path}"), &["--json", &body.to_string()]).json()
    }

    /// The record of the job or the batch at `path`, once it has ended.
    fn wait(&self, path: &str) -> Value {
        let has_ended = |it: &Value| {
            ["succeeded", "failed", "cancelled"].iter().any(|end| it["status"] == *end)
        };
        eventually_some("the work ends", || {
            Some(self.ask(&format!("GET {path}?wait_ms=5000"))).filter(has_ended)
        })
    }
}

fn path_of(job: &Value) -> String {
    format!("/jobs/{}", job["job_id"].as_str().unwrap())
}

#[test]
fn no_route_answers_without_its_token_or_to_a_foreign_origin() {
    let api = Api::new();
    let [mcp_url, mcp_token] = http(&api.node);
    let dashboard = api.node.json(["dashboard"]);
    let key = dashboard["url"].as_str().unwrap().split('/').nth(4).unwrap();
    let document = api.ask("GET /openapi.json");
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 30 && paths.contains_key("/v1/openapi.json"));

    let bearer = api.bearer();
    let [as_mcp, as_dashboard] =
        [mcp_token.as_str(), key].map(|secret| format!("Authorization: Bearer {secret}"));
    for (status, headers) in [
        ("401", ["Accept: */*", "Accept: */*"]),
        ("401", [as_mcp.as_str(), "Accept: */*"]),
        ("401", [as_dashboard.as_str(), "Accept: */*"]),
        ("403", [bearer.as_str(), "Origin: http://example.org"]),
        ("403", [bearer.as_str(), "Host: example.org"]),
    ] {
        for method in ["get", "post", "delete"] {
            let routes = paths.iter().filter(|(_, methods)| methods.get(method).is_some());
            let urls: Vec<_> =
                routes.map(|(path, _)| api.url.clone() + &path.replace(['{', '}'], "")).collect();
            let mut curl = api.node.command("curl");
            curl.args(["-s", "-w", " %{http_code}\n", "-X", &method.to_uppercase()]);
            let answers =
                Ran::of(curl.args(["-H", headers[0], "-H", headers[1]]).args(&urls)).text();
            let is_refusal = |line: &&str| line.contains("not_allowed") && line.ends_with(status);
            assert_eq!(answers.lines().filter(is_refusal).count(), urls.len(), "{answers}");
        }
    }
    Ran::of(api.node.command("curl").args(["-si", "-H", &bearer, &mcp_url])).prints("401 Unauth");
    assert!(!api.node.log().contains(&api.token));

    api.node.stop();
    assert_eq!(api.node.json(["api", "url"]), json!({ "url": api.url, "token": api.token }));
}

/// The node is an ordinary user's and has no way out of the lab, and a hook keeps each generated
/// path inside one folder.
#[test]
fn schemathesis_finds_no_fault_against_a_valid_document() {
    let api = Api::new();
    let desk = &api.node;
    api.send(200, "GET /openapi.json", &["-o", "openapi.json"]);
    Ran::of(desk.root_command(tool("openapi-spec-validator")).arg("openapi.json")).ok();

    desk.write("confine.py", include_str!("http_api/confine.py"));
    desk.write("scratch/file", "text");
    let mut run = desk.root_command(tool("schemathesis"));
    run.env("SCHEMATHESIS_HOOKS", "confine").env("PYTHONHASHSEED", "0");
    run.args(["run", "openapi.json", "--url", &api.url]);
    run.args(["--header", &api.bearer(), "--checks", "all", "--max-examples", "10"]);
    run.args(["--generation-deterministic", "--suppress-health-check", "all"]);
    let ran = Ran::of(run.args(["--request-timeout", "180"]));
    assert!(ran.code == 0, "{}\n{}", ran.text(), ran.stderr);
    assert!(!desk.log().contains("panicked"), "{}", desk.log());
}

#[test]
fn each_bad_request_gets_its_status_and_cause() {
    let api = Api::new();
    api.node.write("huge.json", vec![b' '; (32 << 20) + 1]);
    let submit = |body: &'static str| vec!["--json", body];
    for (status, request, options, expected) in [
        (400, "POST /jobs", submit("{"), "not JSON"),
        (400, "POST /jobs", submit(r#"{"assistant": true}"#), "`assistant` is unknown"),
        (400, "POST /jobs", submit(r#"{"limits": {"attempts": 0}}"#), "at least 1"),
        (400, "GET /jobs?limit=many", vec![], "`limit` must be"),
        (400, "GET /jobs?colour=red", vec![], "`colour` is unknown"),
        (404, "GET /jobs/ffff", vec![], "there is no job"),
        (404, "GET /nothing", vec![], "no such route"),
        (405, "PUT /jobs", vec![], "only POST, GET"),
        (409, "POST /jobs", submit("{}"), "no command"),
        (409, "POST /jobs", submit(r#"{"out": "here"}"#), "absolute path"),
        (409, "POST /jobs", submit(r#"{"files": [{"path": "/dev/null"}]}"#), "neither a file"),
        (409, "POST /workspaces/lab/hold", vec![], "Upgrade: pitchin"),
        (409, "POST /files?name=a/b", vec!["-d", "text"], "no slash"),
        (413, "POST /jobs", submit("@huge.json"), "32 MiB"),
        (415, "POST /jobs", vec!["-d", "{}"], "application/json"),
    ] {
        let answer = api.send(status, request, &options).json();
        assert!(answer["error"]["message"].as_str().unwrap().contains(expected), "{answer}");
    }
    api.send(405, "PUT /jobs/last", &["-i"]).prints("allow: GET, DELETE");
    assert_eq!(api.ask("GET /jobs")["jobs"], json!([]));
}

#[test]
fn a_job_is_followed_from_an_offset_and_retried_saved_and_removed() {
    let api = Api::new();
    let (desk, here) = (&api.node, api.node.dir());
    desk.set("capacity.cpus", "1").write("input.txt", "first\n");
    let script = format!("cat; {GATE}; echo $WORD; echo '<p>' > out/page.html; exit 3");
    let request = json!({
        "command": ["sh", "-c", script],
        "env": { "WORD": "second" },
        "stdin_path": here.join("input.txt"),
        "out_parent": here.join("results"),
        "key": "only-this-once",
    });
    assert_eq!(api.post("/plans/job", request.clone())["would_run_on"], "desk");
    let job = api.post("/jobs", request.clone());
    let (id, path) = (job["job_id"].as_str().unwrap(), path_of(&job));
    assert_eq!(api.post("/jobs", request)["job_id"], id);
    let bearer = api.bearer();
    let log = api.start(&format!("GET {path}/logs/stdout?offset=2&follow=true"), &["-H", &bearer]);
    log.wait_for("rst\n");

    let queued = path_of(&api.post("/jobs", json!({ "command": ["true"] })));
    let waiting = api.ask(&format!("GET {queued}?wait_ms=1"));
    assert_eq!(waiting["status"], "queued");
    assert!(!waiting["progress"]["activity"].is_object(), "{waiting:#}");
    assert_eq!(api.ask(&format!("POST {queued}/cancel"))["status"], "cancelled");
    let refusal = api.send(409, &format!("DELETE {path}"), &[]).json();
    assert_eq!(refusal["error"]["hint"], format!("stop it first with `pitchin cancel {id}`"));

    desk.open_gate(id);
    assert_eq!(log.finish().ok().text(), "rst\nsecond");
    assert_eq!(api.wait(&path)["exit_code"], 3);
    assert_eq!(desk.read(format!("results/{id}/page.html")), "<p>\n");
    assert_eq!(api.ask(&format!("GET {path}/outputs"))["outputs"][0]["path"], "page.html");
    let page = api.send(200, &format!("GET {path}/outputs/0"), &["-i"]);
    page.prints("application/octet-stream").prints("attachment;").prints("policy: sandbox;");
    api.post(&format!("{path}/save"), json!({ "folder": here.join("copy") }));
    assert_eq!(desk.read("copy/page.html"), "<p>\n");

    let retried = api.post(&format!("{queued}/retry"), json!({ "limits": { "cpus": 0.5 } }));
    let retried = api.wait(&path_of(&retried));
    assert_eq!(retried["status"], "succeeded");
    assert_eq!(retried["given"]["limits"]["cpus"], 0.5);
    api.ask(&format!("POST {path}/acknowledge"));
    api.ask(&format!("DELETE {path}"));
    api.send(404, &format!("GET {path}"), &[]);
}

#[test]
fn a_batch_of_files_has_its_own_routes_and_a_stored_file_keeps_its_bytes() {
    let api = Api::new();
    let (desk, here) = (&api.node, api.node.dir());
    desk.write("a.txt", "one");
    desk.write("b.txt", "two");
    let job = json!({ "command": ["cp", "{}", "out/copy"], "out": here.join("made/{stem}") });
    let each = [here.join("a.txt"), here.join("b.txt")];
    let batch = api.post("/batches", json!({ "job": job, "each": each }));
    let path = format!("/batches/{}", batch["batch_id"].as_str().unwrap());
    assert_eq!(api.wait(&path)["totals"]["succeeded"], 2);
    assert_eq!(desk.read("made/b/copy"), "two");
    assert_eq!(api.ask(&format!("GET {path}?limit=1"))["next_offset"], 1);
    api.send(404, &format!("GET {}", path_of(&batch)), &[]).prints(&path);
    api.ask(&format!("DELETE {path}"));

    // More than a JSON body may be, and of no stated length.
    desk.sh("head -c 34M /dev/urandom > large").ok();
    let chunked = ["-H", "Transfer-Encoding: chunked", "-T", "large"];
    let stored = api.send(200, "POST /files?name=large.bin", &chunked).json();
    let path = format!("/files/{}", stored["file_id"].as_str().unwrap());
    api.send(200, &format!("GET {path}"), &["-o", "back"]);
    desk.sh("cmp large back && test -z \"$(ls -A \"$PITCHIN_HOME/spool\")\"").ok();
    assert_eq!(api.ask("GET /files?glob=*.bin")["files"][0]["size"], 34 << 20);
    api.ask(&format!("DELETE {path}"));
    api.send(404, &format!("GET {path}"), &[]);
}

#[test]
fn upgraded_connections_carry_streams_and_holds() {
    let desk = Lab::new().user_node("desk");
    desk.start().write("streams.py", include_str!("http_api/streams.py"));
    desk.sh("python3 streams.py").ok().prints("all passed");
}

#[test]
fn the_guide_can_be_followed() {
    let desk = Lab::new().user_node("desk");
    let blocks = |kind: &str| -> String {
        GUIDE.split("```").filter_map(|block| block.strip_prefix(kind)).collect()
    };
    desk.write("guide.sh", blocks("bash\n"));
    desk.write("guide.py", blocks("python\n"));
    let ran = desk.sh("bash -eu -o pipefail guide.sh && python3 guide.py").ok();
    let expected = [
        r#"{"name":"desk","online":true,"#,
        "apple\npear\n{\"status\":\"succeeded\",\"exit_code\":0,\"output_count\":1}",
        "6\n42\n[\"6\",\"42\"]",
        "PEAR\nAPPLE\nfruit.txt",
        "running\n11\n{\"exit_code\":0,\"stdout\":\"3\\n\"}\nscratch",
        "HELLO\nexit code 0",
    ];
    assert!(expected.iter().all(|text| ran.text().contains(text)), "{ran:?}");
}
