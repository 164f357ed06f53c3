//! A private Docker or Podman, for as long as a test holds it.
//!
//! It shares the network of whoever starts it, and has no bridge and no firewall rules. Its
//! processes and mounts are in namespaces of their own, so they end with the test's process,
//! however that ends. It needs root.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Which engine to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `dockerd`, from the package `docker.io`.
    Docker,
    /// `podman system service`.
    Podman,
}

/// A running engine that holds no images.
#[derive(Debug)]
pub struct Engine {
    process: Child,
    cgroup: String,
    folder: TempDir,
}

impl Engine {
    /// Starts one in this process's network, and waits until it answers.
    pub fn start(kind: Kind) -> Self {
        Self::start_by(kind, Command::new("unshare"))
    }

    /// Starts one through `unshare`, a command for that program with no arguments yet, which may
    /// run it in another network.
    pub fn start_by(kind: Kind, unshare: Command) -> Self {
        // Not under TMPDIR, which may be too long for a socket's path or unfit for an overlay.
        Self::launch(kind, unshare, Path::new("/var/tmp"))
    }

    /// Starts one that keeps its files under `parent`.
    pub fn start_in(kind: Kind, parent: &Path) -> Self {
        Self::launch(kind, Command::new("unshare"), parent)
    }

    fn launch(kind: Kind, mut unshare: Command, parent: &Path) -> Self {
        let name = if kind == Kind::Docker { "docker" } else { "podman" };
        let folder = tempfile::Builder::new().prefix("pitchin-engine-").tempdir_in(parent);
        let folder = folder.expect("a folder for the engine");
        let cgroup = folder.path().file_name().expect("a name").to_string_lossy().into_owned();
        let log = File::create(folder.path().join("log")).expect("the engine's log");
        let process = unshare
            .args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
            .args(["sh", "-c", include_str!("engine.sh"), "engine", name])
            .args([folder.path(), Path::new(&cgroup)])
            .stdin(Stdio::piped())
            .stdout(log.try_clone().expect("the engine's log"))
            .stderr(log)
            .spawn()
            .expect("`unshare`, from the package util-linux");
        let mut engine = Self { process, cgroup, folder };

        let deadline = Instant::now() + Duration::from_mins(2);
        while !(engine.socket().exists() && engine.answers()) {
            let ended = engine.process.try_wait().expect("the engine's status").is_some();
            let log = || fs::read_to_string(engine.folder().join("log")).unwrap_or_default();
            assert!(!ended && Instant::now() < deadline, "{name} did not start:\n{}", log());
            std::thread::sleep(Duration::from_millis(50));
        }
        for (path, mode) in [(engine.folder(), 0o711), (&engine.socket(), 0o666)] {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).expect("open to all users");
        }
        engine
    }

    /// For `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}", self.socket().display())
    }

    /// Another address for it, at which `from` becomes `to` in all that passes either way. They are
    /// equally long. This stands in for a release of the engine that has a known fault.
    pub fn altered(&self, from: &'static str, to: &'static str) -> String {
        let (path, socket) = (self.folder().join("altered.sock"), self.socket());
        let listener = UnixListener::bind(&path).expect("a socket");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).expect("open to all users");
        let relay = move |mut source: &UnixStream, mut sink: &UnixStream| {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                let piece = &mut buffer[..count];
                if let Some(at) = piece.windows(from.len()).position(|it| it == from.as_bytes()) {
                    piece[at..at + from.len()].copy_from_slice(to.as_bytes());
                }
                if sink.write_all(piece).is_err() {
                    break;
                }
            }
            sink.shutdown(Shutdown::Write).ok();
        };
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(engine) = UnixStream::connect(&socket) else { return };
                std::thread::spawn(move || {
                    std::thread::scope(|scope| {
                        scope.spawn(|| relay(&client, &engine));
                        relay(&engine, &client);
                    });
                });
            }
        });
        format!("unix://{}", path.display())
    }

    /// The ids of the images that have `label`, which is `NAME=VALUE`.
    pub fn images_with(&self, label: &str) -> Vec<String> {
        let list = ["images", "--quiet", "--no-trunc", &format!("--filter=label={label}")];
        // Podman 4 fails if any image is removed while it lists them.
        let listed = (0..10).map(|_| self.client(&list)).find(|it| it.status.success());
        let listed = listed.expect("the engine lists its images").stdout;
        String::from_utf8_lossy(&listed).lines().map(Into::into).collect()
    }

    /// Holds its log and all that it stores.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What the `docker` command prints when it is aimed at this engine. It must succeed.
    pub fn docker(&self, arguments: &[&str]) -> String {
        let output = self.client(arguments);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "docker {arguments:?}: {complaint}");
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    fn answers(&self) -> bool {
        self.client(&["version"]).status.success()
    }

    fn client(&self, arguments: &[&str]) -> std::process::Output {
        Command::new("docker")
            .args(arguments)
            .env("DOCKER_HOST", self.address())
            .env("DOCKER_CONFIG", self.folder())
            .env("DOCKER_BUILDKIT", "0")
            .env_remove("DOCKER_CONTEXT")
            .output()
            .expect("`docker`, from the package docker.io")
    }

    fn socket(&self) -> PathBuf {
        self.folder().join("engine.sock")
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // Waiting closes its standard input, which tells it to end.
        self.process.wait().ok();
        let root = Path::new("/sys/fs/cgroup");
        let controllers = fs::read_dir(root).into_iter().flatten().flatten();
        for hierarchy in controllers.map(|entry| entry.path()).chain([root.to_owned()]) {
            let containers = fs::read_dir(hierarchy.join(&self.cgroup));
            for container in containers.into_iter().flatten().flatten() {
                fs::remove_dir(container.path()).ok();
            }
            // Every Podman shares the last two, and the kernel keeps them while they are in use.
            for parent in [&self.cgroup, "libpod_parent/conmon", "libpod_parent"] {
                fs::remove_dir(hierarchy.join(parent)).ok();
            }
        }
    }
}
