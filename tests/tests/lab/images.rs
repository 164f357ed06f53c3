//! Images from files, engines and registries, on their way to another computer.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::{self, FOREIGN, NATIVE, Tar, TestImage, noise, oci_archive};
use pitchin_tests::lab::{Host, Lab, Node, eventually};
use pitchin_tests::registry::{ACCOUNT_BASE64, Registry};
use serde_json::{Value, json};

/// A laptop that only submits, and an ordinary user's desk.
fn laptop_and_desk(lab: &Lab, prepare: impl FnOnce(&Node, &Node)) -> (Node, Node) {
    let (laptop, desk) = (lab.node("laptop"), lab.user_node("desk"));
    prepare(&laptop, &desk);
    laptop.set("capacity.cpus", "0").start();
    desk.start();
    laptop.pair(&desk);
    (laptop, desk)
}

fn import(node: &Node, archive: &[u8], name: &str) -> Value {
    node.write("image.tar", archive);
    node.json(["image", "import", "image.tar", "--name", name])
}

/// The record of a job that has ended, however it did.
fn job(node: &Node, image: &str, script: &str) -> Value {
    node.run(["run", "--json", image, "--", "sh", "-c", script]).json()
}

fn sent(job: &Value) -> u64 {
    job["image_bytes_sent"].as_u64().unwrap()
}

fn listed(node: &Node) -> Vec<Value> {
    node.json(["image", "ls"])["images"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_image_failure(job: &Value, cause: &str) {
    assert_eq!(job["error"]["code"], "image", "{job}");
    assert!(job["error"]["message"].as_str().unwrap().contains(cause), "{job}");
    assert_eq!((&job["attempts"], &job["bytes_sent"]), (&json!(1), &json!(0)), "{job}");
}

#[test]
fn an_imported_image_runs_on_a_peer_as_its_own_user() {
    let (laptop, desk) = laptop_and_desk(&Lab::new(), |_, _| ());
    let closed = Tar::default().folder("opt", 0o555).file("opt/old", "").file("opt/word", "one");
    let top = Tar::default().file("opt/.wh.old", "").file("opt/word", "two");
    let image = TestImage::of([Tar::busybox(), closed, top]).with("User", "app");
    let imported = import(&laptop, &images::gzip(&image.saved()), "app");
    assert_eq!(format!("sha256:{}", imported["id"].as_str().unwrap()), image.id());

    let first = job(&laptop, "app:latest", "id -u; ls /opt; cp /opt/word out/");
    assert_eq!(
        (&first["stdout"], &first["ran_on"]["name"]),
        (&json!("1234\nword\n"), &json!("desk"))
    );
    assert_eq!(laptop.read(format!("{}/word", first["output_path"].as_str().unwrap())), "two");
    assert_eq!(sent(&first), imported["size_bytes"]);
    assert_eq!(listed(&laptop)[0]["unpacked_bytes"], 0, "a submitter unpacks nothing");
    assert_eq!(listed(&desk)[0]["source"], "received");
    assert!(desk.run(["image", "ls"]).ok().text().contains("app:latest"));
}

#[test]
fn a_layer_larger_than_the_nodes_memory_travels_whole() {
    let (laptop, desk) = laptop_and_desk(&Lab::new(), |_, _| ());
    let data = noise("", 200 << 20);
    import(&laptop, &Tar::busybox().file("data", &data).bytes(), "large");
    let job = job(&laptop, "large", "echo -n sha256:; sha256sum /data");
    assert_eq!(job["stdout"], format!("{}  /data\n", images::digest(&data)), "{job}");
    let peaks = [laptop.peak_memory(), desk.peak_memory()];
    assert!(peaks.iter().all(|peak| *peak < 150 << 20), "{peaks:?}");
}

#[test]
fn an_image_stays_while_a_queued_job_needs_it() {
    let lab = Lab::new();
    let (laptop, desk) = laptop_and_desk(&lab, |_, _| ());
    desk.stop();
    import(&laptop, &Tar::busybox().file("word", "old").bytes(), "app");
    let queued = laptop.submit(["app", "--", "cat", "/word"]);
    laptop.kill();
    laptop.start();
    let refusal = laptop.run(["image", "rm", "app", "--json"]).json();
    assert_eq!(refusal["error"]["code"], "conflict", "{refusal}");
    import(&laptop, &Tar::busybox().file("word", "new").bytes(), "app");
    laptop.run(["image", "rm", "app"]).ok();

    desk.start();
    assert_eq!(laptop.wait_until(&queued, "succeeded")["stdout"], "old");
    eventually("the image is free", || listed(&laptop)[0]["in_use"] == false);
    laptop.run(["image", "rm", listed(&laptop)[0]["id"].as_str().unwrap()]).ok();
    assert_eq!(listed(&laptop).len(), 0);
}

#[test]
fn a_worker_keeps_no_more_images_than_its_cache_holds() {
    let (laptop, desk) = laptop_and_desk(&Lab::new(), |_, desk| {
        desk.set("images.cache", "1m");
    });
    for name in ["one", "two"] {
        import(&laptop, &Tar::busybox().file("name", name).bytes(), name);
        assert_eq!(job(&laptop, name, "cat /name")["stdout"], name);
        eventually("the image is free", || listed(&desk)[0]["in_use"] == false);
    }
    assert_eq!((listed(&laptop).len(), listed(&desk).len()), (2, 1));
}

#[test]
fn what_docker_built_runs_where_there_is_no_docker_and_travels_once() {
    let engine = Engine::start(Kind::Docker);
    let (laptop, _desk) = laptop_and_desk(&Lab::new(), |laptop, _| {
        laptop.env("DOCKER_HOST", engine.address());
    });
    let build = |word: &str| {
        let steps = format!("FROM scratch\nADD root.tar /\nRUN echo {word} >/word; rm /bin/yes\n");
        laptop.write("app/root.tar", Tar::busybox().bytes());
        laptop.write("app/Dockerfile", steps);
        let folder = laptop.path("app");
        engine.docker(&["build", "--network=none", "--tag=app", folder.to_str().unwrap()]);
    };
    let script = "test ! -e /bin/yes && cat /word";
    build("one");
    let [first, second] = [(); 2].map(|()| job(&laptop, "app", script));
    assert_eq!([&first["stdout"], &second["stdout"]], ["one\n"; 2], "{first}");
    assert_eq!(first["sandbox"], "builtin");
    assert!(sent(&first) > 500_000, "{first}");
    assert_eq!(sent(&second), 0);

    build("two");
    let rebuilt = job(&laptop, "app", script);
    assert_eq!(rebuilt["stdout"], "two\n");
    assert!((1..10_000).contains(&sent(&rebuilt)), "only the new layer travels: {rebuilt}");
}

/// A registry on `host`, whose certificate is in the lab's folder as `ca.pem`.
fn registry_with_tls(lab: &Lab, host: &Host) -> Registry {
    let (folder, ip) = (lab.folder().display(), host.ip());
    let request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    host.sh(&format!(
        "{request} -subj /CN=ca -keyout ca.key -out {folder}/ca.pem && \
         {request} -subj /CN=registry -keyout key.pem -out cert.pem -CA {folder}/ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:{ip} -addext basicConstraints=critical,CA:FALSE"
    ))
    .ok();
    let tls = json!({ "certificate": "cert.pem", "key": "key.pem" });
    let http = json!({ "addr": format!("{ip}:5000"), "tls": tls });
    Registry::start_by(host.command("docker-registry"), http)
}

#[test]
fn a_private_registry_is_reached_through_the_submitter_and_its_password_stays_there() {
    let lab = Lab::new();
    let host = lab.host("registry");
    let registry = registry_with_tls(&lab, &host);
    let push = |image: &TestImage, name| {
        registry.push(host.command("skopeo"), &oci_archive(&[image], images::zstd), name)
    };
    let app = push(&TestImage::busybox(), "app:1");
    let foreign = push(&TestImage::busybox().foreign(), "app:foreign");
    let other = push(&TestImage::of([Tar::busybox().file("other", "")]), "other");
    let (laptop, desk) = laptop_and_desk(&lab, |laptop, desk| {
        // The password is only in a helper, which answers only for this registry.
        let answer = r#"{"Username": "ada", "Secret": "hunter2"}"#;
        let script = format!(
            "#!/bin/sh\n[ \"$1 $(cat)\" = 'get {}' ] && echo '{answer}'\n",
            registry.address()
        );
        laptop.write("docker/docker-credential-test", script);
        let helper = laptop.path("docker/docker-credential-test");
        fs::set_permissions(helper, fs::Permissions::from_mode(0o755)).unwrap();
        laptop.write("docker/config.json", r#"{"credsStore": "test"}"#);
        let path = laptop.sh("echo $PATH").text();
        laptop.env("PATH", format!("{}/docker:{path}", laptop.dir().display()));
        for node in [laptop, desk] {
            node.env("SSL_CERT_FILE", lab.folder().join("ca.pem"));
            node.env("DOCKER_CONFIG", node.dir().join("docker"));
        }
    });

    let [first, second] = [(); 2].map(|()| job(&laptop, &app, "echo hello"));
    assert_eq!([&first["stdout"], &second["stdout"]], ["hello\n"; 2], "{first}");
    assert!(sent(&first) > 0 && sent(&second) == 0, "{first} {second}");
    for secret in ["hunter2", ACCOUNT_BASE64] {
        desk.assert_nothing_remains(secret);
    }

    desk.write("docker/config.json", registry.login());
    let pulled_there = job(&laptop, &other, "ls /other");
    assert_eq!((&pulled_there["status"], sent(&pulled_there)), (&json!("succeeded"), 0));

    laptop.write("input", noise("", 100_000));
    let refused = laptop.run(["run", "--json", &foreign, "--file", "input", "--", "true"]);
    assert_image_failure(&refused.exits(125).json(), &format!("{FOREIGN}, and linux/{NATIVE}"));
    assert_image_failure(&job(&laptop, &app.replace("app", "apq"), "true"), "has no image");
    let pulled =
        laptop.json(["image", "pull", &foreign, "--platform", &format!("linux/{FOREIGN}")]);
    assert_eq!(pulled["platform"], format!("linux/{FOREIGN}"));

    let stranger = lab.node("stranger");
    stranger.run(["image", "pull", &app]).says("certificate");
}

#[test]
fn a_pull_that_crawls_and_stalls_is_a_phase_with_a_timeout_of_its_own() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    // Takes one connection, and answers with what the test writes to it.
    let mut slow = laptop.command("busybox");
    slow.args(["nc", "-l", "-p", "5000"]).stdin(std::process::Stdio::piped());
    let mut slow = slow.stdout(std::process::Stdio::piped()).spawn().unwrap();
    eventually("it listens", || laptop.sh("ss -ltn").text().contains(":5000"));

    let id = laptop.submit(["localhost:5000/app", "--timeout", "10s", "--", "true"]);
    let mut asked = [0; 11];
    slow.stdout.as_mut().unwrap().read_exact(&mut asked).unwrap();
    assert_eq!(&asked, b"GET /v2/app");
    let mut last_byte = Instant::now();
    for piece in ["HTTP/1.1 200 OK\r\ncontent-length: 900\r\n\r\n", "{", " ", " "] {
        std::thread::sleep(Duration::from_secs(1));
        last_byte = Instant::now();
        slow.stdin.as_mut().unwrap().write_all(piece.as_bytes()).unwrap();
    }
    laptop.wait_until(&id, "preparing");
    assert_image_failure(&laptop.wait_until(&id, "failed"), "sent nothing for 30s");
    assert!(last_byte.elapsed() >= Duration::from_secs(30), "each byte earns it more time");
    slow.kill().and_then(|()| slow.wait()).unwrap();
}

#[test]
fn an_image_for_another_processor_is_refused_before_anything_is_sent() {
    let (laptop, desk) = laptop_and_desk(&Lab::new(), |_, _| ());
    import(&laptop, &TestImage::busybox().foreign().saved(), "app");
    laptop.write("input", noise("", 1_000_000));
    let before = laptop.bytes_sent();
    let refused = laptop.run(["run", "app", "--file", "input", "--", "true"]).exits(125);
    refused.says(FOREIGN).says(NATIVE);
    assert!(laptop.bytes_sent() - before < 100_000);
    assert_eq!(listed(&desk).len(), 0);
}

#[test]
fn bad_images_and_names_are_refused_with_their_cause() {
    let laptop = Lab::new().user_node("laptop");
    let escaped = laptop.dir().join("escaped");
    let sound = || Tar::default().file("sound", "");
    let mut changed = TestImage::of([sound()]);
    changed.layers[0] = sound().file("more", "").bytes();
    let archives = [
        (sound().file(&format!("/..{}", escaped.display()), "").bytes(), "leads outside"),
        (sound().file("../../../../../escaped", "").bytes(), "leads outside"),
        (sound().hard_link("escaped", "../../../../../etc/passwd").bytes(), "leads outside"),
        (changed.saved(), "digest"),
        (images::bomb(), "bomb"),
        (b"FROM scratch".to_vec(), "not a tar"),
    ];
    for (archive, cause) in archives {
        laptop.write("bad.tar", archive);
        laptop.run(["image", "import", "bad.tar", "--name", "bad"]).exits(125).says(cause);
    }
    assert_eq!(laptop.sh(&format!("find . {} -name escaped", laptop.home().display())).text(), "");
    assert_eq!(listed(&laptop).len(), 0);

    laptop.run(["image", "import", "none.tar", "--name", "app"]).exits(125).says("none.tar");
    laptop.run(["image", "import", ".", "--name", "app"]).exits(125).says("not a plain file");
    laptop.run(["image", "import", "bad.tar", "--name", "host"]).exits(2).says("another name");
    laptop.run(["run", "My App", "--", "true"]).exits(2).says("not an image name");
    laptop.run(["image", "rm", "app"]).exits(125).says("no image `app`");
}
