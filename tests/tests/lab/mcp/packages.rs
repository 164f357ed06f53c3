//! `packages` and `pitchin code --with`, with the real pip and npm and a mirror in the lab.

use std::fs;

use pitchin_tests::assistant::{Assistant, Sdk, Transport};
use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::lab::{Host, Lab, Running, eventually};
use pitchin_tests::stand_ins::{MIRROR, debian, import, part, serve};
use serde_json::{Value, json};

use super::text;

/// Adds the package `greeting`, which records what its install could see, to the mirror `www`.
const ADD_GREETING: &str = r#"
set -e
mkdir package
fields='"name": "greeting", "version": "1.0.0", "scripts": {"install": "ls /work >seen"}'
echo "{$fields}" > package/package.json
echo 'module.exports = "hello" + require("fs").readFileSync(__dirname + "/seen")' > package/index.js
tar -czf www/npm/greeting.tgz package
dist="\"dist\": {\"tarball\": \"$mirror/npm/greeting.tgz\"}"
echo "{\"name\": \"greeting\", \"versions\": {\"1.0.0\": {$fields, $dist}}}" > www/npm/greeting
"#;

/// Copies the files of the fetched mirror's `folder` whose names start with one of `prefixes` to
/// the same folder in `www`.
fn copy_from_mirror(host: &Host, folder: &str, prefixes: &[&str]) {
    for file in fs::read_dir(part("mirror").join(folder)).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            host.write(format!("www/{folder}/{name}"), fs::read(file.path()).unwrap());
        }
    }
}

#[track_caller]
fn code_run(assistant: &mut Assistant, language: &str, code: &str, packages: &[&str]) -> Value {
    let call = json!({ "language": language, "code": code, "packages": packages });
    let record = assistant.call("code_run", call);
    assistant.finish(record)
}

/// The command that the failed `record` asks the person to run.
#[track_caller]
fn command_to_ask_for(record: &Value) -> &str {
    let (error, hint) = (&record["error"], text(&record["error"]["hint"]));
    assert!(error["code"] == "image" && hint.contains("ask the person"), "{record:#}");
    assert!(!error.to_string().contains("--allow-host"), "{record:#}");
    hint.split('`').nth(1).unwrap()
}

#[test]
fn a_missing_package_is_refused_then_allowed_and_installed_once() {
    let lab = Lab::new();
    let ((laptop, _workers), mirror) = (lab.laptop_with(["desk", "tower"]), lab.host("mirror"));
    copy_from_mirror(&mirror, "wheels", &["index.html", "cycler", "et_xmlfile"]);
    let _server =
        Running::start(mirror.command("busybox").args("httpd -f -p 8080 -h www".split(' ')));
    eventually("the mirror listens", || mirror.sh("ss -ltn").text().contains(":8080"));
    let address = format!("{}:8080", mirror.ip());
    let env = vec![
        "PIP_NO_INDEX=1".to_owned(),
        format!("PIP_FIND_LINKS=http://{address}/wheels/"),
        format!("PIP_TRUSTED_HOST={address}"),
    ];
    import(&laptop, "ready", &debian(&["python.tar"]).with("Env", env));
    laptop.set("runtimes.python", "ready").set("mcp.allow_hosts", "*.other.test").stop();
    laptop.start();
    let mut python = Assistant::new(&laptop, Sdk::Python, Transport::Stdio);

    let program = format!(
        "import cycler, et_xmlfile, urllib.request\n\
         try: urllib.request.urlopen('http://{address}/wheels/')\n\
         except OSError: print(len(cycler.cycler(color='rgb')), 'offline')"
    );
    let call = json!({ "language": "python", "code": program, "packages": ["--pre"] });
    python.refuses("code_run", call, "not the name of a package");
    let refused = code_run(&mut python, "python", &program, &["cycler", "et_xmlfile"]);
    let command = command_to_ask_for(&refused);
    assert_eq!(command, format!("pitchin config set mcp.allow_hosts '*.other.test,{address}'"));

    laptop.sh(command).ok();
    let retried = python.call("retry_job", json!({ "job_id": refused["job_id"] }));
    let installed = python.finish(retried);
    assert_eq!(installed["stdout"], "3 offline\n", "{installed:#}");
    let unknown = code_run(&mut python, "python", "pass", &["no-such-package"]);
    let message = text(&unknown["error"]["message"]);
    assert!(message.contains("No matching distribution found for no-such-package"), "{message}");
    assert!(!unknown.to_string().contains("allow_hosts"), "{unknown:#}");

    mirror.sh("rm -r www/wheels").ok();
    let mut typescript = Assistant::new(&laptop, Sdk::TypeScript, Transport::Stdio);
    let cached = code_run(&mut typescript, "python", &program, &["ET-xmlfile", "cycler"]);
    assert_eq!(cached["stdout"], "3 offline\n", "{cached:#}");
}

#[test]
fn npm_installs_on_top_of_the_built_runtime_in_docker() {
    let desk = Lab::new().node("desk");
    let docker = Engine::start_by(Kind::Docker, desk.root_command("unshare"));
    desk.set("sandbox.backend", "engine").set("sandbox.engine", &docker.address()).start();
    import(&desk, "node:22-slim", &debian(&["node.tar"]));
    copy_from_mirror(&desk, "npm", &["csv-", "date-fns", "lodash"]);
    desk.sh(&format!("mirror={MIRROR}{ADD_GREETING}")).ok();
    let _mirror = serve(&desk, &desk.dir().join("www"));
    let program = "const hasAgent = require('fs').existsSync('/.pitchin-agent');\n\
                   console.log(require('lodash').upperFirst(require('greeting')), hasAgent)";

    // The person needs no allowed host.
    desk.write("main.js", program);
    let greeted = desk.run(["code", "node", "main.js", "--with", "greeting@1", "--with=lodash"]);
    assert_eq!(greeted.ok().text(), "Hello false");

    let mut assistant = Assistant::new(&desk, Sdk::TypeScript, Transport::Stdio);
    let refused = code_run(&mut assistant, "node", program, &["greeting@1.0.0"]);
    desk.sh(command_to_ask_for(&refused)).ok();
    let installed = code_run(&mut assistant, "node", program, &["greeting@1.0.0"]);
    assert_eq!(installed["stdout"], "Hello false\n", "{installed:#}");
}
