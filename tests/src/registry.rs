//! Registries for tests: a real one, and one that misbehaves as a test tells it to.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::images::{Tar, TestImage, digest, gzip};

/// The only account of a [`Registry`], as `USER:PASSWORD`.
pub const ACCOUNT: &str = "ada:hunter2";
/// [`ACCOUNT`] in Base64, as Docker saves it and HTTP sends it.
pub const ACCOUNT_BASE64: &str = "YWRhOmh1bnRlcjI=";
const ACCOUNT_BCRYPT: &str = "ada:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm";

/// Docker's own registry, which wants [`ACCOUNT`] for everything.
#[derive(Debug)]
pub struct Registry {
    process: Child,
    address: String,
    folder: TempDir,
}

impl Registry {
    /// Starts one on loopback, without TLS.
    pub fn start() -> Self {
        Self::start_by(Command::new("docker-registry"), json!({ "addr": "127.0.0.1:0" }))
    }

    /// Starts one through a command for `docker-registry`, with `http` as that part of its settings.
    pub fn start_by(mut command: Command, http: Value) -> Self {
        let folder = tempfile::tempdir().expect("a folder for the registry");
        let path = |name: &str| folder.path().join(name);
        let settings = json!({
            "version": 0.1,
            "storage": { "filesystem": { "rootdirectory": path("data") } },
            "auth": { "htpasswd": { "realm": "test", "path": path("accounts") } },
            "http": http,
        });
        fs::write(path("accounts"), ACCOUNT_BCRYPT).expect("the registry's accounts");
        fs::write(path("settings"), settings.to_string()).expect("the registry's settings");
        let process = command
            .arg("serve")
            .arg(path("settings"))
            .stdout(Stdio::null())
            .stderr(fs::File::create(path("log")).expect("the registry's log"))
            .spawn()
            .expect("`docker-registry`, from the package of that name");
        let mut registry = Self { process, address: String::new(), folder };

        let deadline = Instant::now() + Duration::from_mins(2);
        while registry.address.is_empty() {
            let log = fs::read_to_string(registry.folder.path().join("log")).unwrap_or_default();
            let rest = log.split_once("listening on ").map(|(_, rest)| rest);
            let address = rest.and_then(|rest| rest.split_once(['"', ',']));
            registry.address = address.unwrap_or_default().0.into();
            let ended = registry.process.try_wait().expect("the registry's status").is_some();
            assert!(!ended && Instant::now() < deadline, "the registry did not start:\n{log}");
            std::thread::sleep(Duration::from_millis(20));
        }
        registry
    }

    /// `IP:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// What `docker login` would write in `config.json`.
    pub fn login(&self) -> String {
        json!({ "auths": { self.address(): { "auth": ACCOUNT_BASE64 } } }).to_string()
    }

    /// Pushes an OCI archive as `REPOSITORY:TAG` through `skopeo`, and gives its full name.
    pub fn push(&self, mut skopeo: Command, archive: &Tar, name: &str) -> String {
        let (file, name) =
            (self.folder.path().join("push.tar"), format!("{}/{name}", self.address));
        fs::write(&file, archive.bytes()).expect("room for an image");
        let output = skopeo
            .args(["--insecure-policy", "copy", "--all", "--preserve-digests"])
            .args(["--dest-tls-verify=false", "--dest-creds", ACCOUNT])
            .args([format!("oci-archive:{}", file.display()), format!("docker://{name}")])
            .output()
            .expect("`skopeo`, from the package of that name");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        name
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// An HTTP server on loopback, which lives as long as the test's process.
#[derive(Debug, Clone)]
pub struct Mock {
    /// `IP:PORT`.
    pub address: String,
    heard: Arc<Mutex<Vec<String>>>,
}

/// One request to a [`Mock`]. Dropping it closes its connection.
#[derive(Debug)]
pub struct Request {
    /// Its first line and its headers, whose names are in lower case.
    pub head: String,
    /// For answers that [`Self::reply`] cannot give.
    pub stream: TcpStream,
}

impl Mock {
    /// Hands each request to `answer`, on a thread of its own.
    pub fn start(answer: impl Fn(Request) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port on loopback");
        let address = listener.local_addr().expect("its address").to_string();
        let mock = Self { address, heard: Arc::default() };
        let (heard, answer) = (mock.heard.clone(), Arc::new(answer));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
                heard.lock().expect("no panic").push(head.clone());
                let answer = answer.clone();
                std::thread::spawn(move || answer(Request { head, stream }));
            }
        });
        mock
    }

    /// The heads of all requests so far.
    pub fn heard(&self) -> Vec<String> {
        self.heard.lock().expect("no panic").clone()
    }
}

impl Request {
    /// Its path and query.
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }

    /// The value of one header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// Announces a body of `length` bytes, and sends `start` of it. `status` may bring headers.
    pub fn begin(&mut self, status: &str, length: usize, start: &[u8]) {
        let head =
            format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
        self.stream.write_all(&[head.as_bytes(), start].concat()).ok();
    }

    /// Sends a whole answer.
    pub fn reply(mut self, status: &str, body: &[u8]) {
        self.begin(status, body.len(), body);
    }

    /// Answers as a sound registry would that holds `image` under every name.
    pub fn serve(self, image: &TestImage) {
        let blobs = image.blobs(gzip);
        let is_manifest = self.path().contains("/manifests/");
        let blob = blobs.iter().find(|blob| is_manifest || self.path().ends_with(&digest(blob)));
        let range = self.header("range").map(|range| range.trim_matches(|c: char| !c.is_numeric()));
        match (blob, range.and_then(|offset| offset.parse().ok())) {
            (Some(blob), Some(offset)) => self.reply("206 Partial Content", &blob[offset..]),
            (Some(blob), None) if self.head.starts_with("HEAD ") => {
                self.reply(&format!("200 OK\r\ndocker-content-digest: {}", digest(blob)), &[]);
            }
            (Some(blob), None) => self.reply("200 OK", blob),
            (None, _) => self.reply("404 Not Found", &[]),
        }
    }
}
