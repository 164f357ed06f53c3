//! Two computers with pitchin and its rivals on them, and a stopwatch.

use std::net::Ipv4Addr;
use std::process::Stdio;

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Host, Lab, Node, Running, eventually};
use pitchin_tests::stand_ins::import;

/// A laptop that only submits, with the image `box`, and a desk that has run a job in it.
pub struct Rig {
    pub laptop: Node,
    pub desk: Node,
}

impl Rig {
    pub fn new() -> Self {
        let (laptop, [desk]) = Lab::new().laptop_with(["desk"]);
        Self::of(laptop, desk)
    }

    /// Of two that are paired.
    pub fn of(laptop: Node, desk: Node) -> Self {
        import(&laptop, "box", &TestImage::busybox());
        time(&laptop, "pitchin run box -- true");
        Self { laptop, desk }
    }

    /// Waits until the desk has deleted its jobs and the disk is quiet, so that no turn pays for
    /// the one before it.
    pub fn settle(&self) {
        let work = self.desk.home().join("work");
        let is_empty = || work.read_dir().is_ok_and(|mut names| names.next().is_none());
        eventually("the desk has deleted its jobs", is_empty);
        time(&self.desk, "sync");
    }

    /// The median seconds of two scripts on the laptop, which take turns.
    pub fn race(&self, turns: usize, prepare: &str, scripts: [&str; 2]) -> [f64; 2] {
        medians(turns, || {
            scripts.map(|script| {
                time(&self.laptop, prepare);
                self.settle();
                time(&self.laptop, script)
            })
        })
    }
}

/// Starts an ssh server on `server`, which `ssh -F ssh.conf desk` reaches from `client`. Commands
/// there start in a home with no start-up files, and find the `engine`.
pub fn ssh(client: &Host, server: &Host, ip: Ipv4Addr, engine: Option<&Engine>) -> Running {
    let (here, engine) = (server.dir(), engine.map(Engine::address).unwrap_or_default());
    let here = here.display();
    time(
        server,
        "mkdir -p /run/sshd; for key in host user; do ssh-keygen -qt ed25519 -N '' -f $key; done",
    );
    let settings = format!(
        "HostKey {here}/host\nAuthorizedKeysFile {here}/user.pub\nStrictModes no\nPidFile none\n\
         PasswordAuthentication no\nPermitUserRC no\nSetEnv HOME={here} DOCKER_HOST={engine}\n\
         Subsystem sftp /usr/lib/openssh/sftp-server\n"
    );
    server.write("sshd.conf", settings);
    client.write("known", format!("{ip} {}", server.read("host.pub")));
    let known = client.dir().join("known");
    let known = known.display();
    client.write(
        "ssh.conf",
        format!(
            "HostName {ip}\nIdentityFile {here}/user\nUserKnownHostsFile {known}\nBatchMode yes\n"
        ),
    );
    let sshd = Running::start(server.command("/usr/sbin/sshd").args(["-De", "-f", "sshd.conf"]));
    sshd.wait_for("Server listening");
    sshd
}

/// Opens the connection that `ssh -F ssh.conf -S open desk` then shares.
pub fn open_ssh(client: &Host) -> Running {
    let open =
        Running::start(client.command("ssh").args(["-F", "ssh.conf", "-MNS", "open", "desk"]));
    eventually("ssh is connected", || client.path("open").exists());
    open
}

/// Starts Docker on `host`, with `image` as `name`.
pub fn docker(host: &Host, name: &str, image: &TestImage) -> Engine {
    let engine = Engine::start_by(Kind::Docker, host.root_command("unshare"));
    let archive = host.dir().join("for-docker.tar");
    image.save(&archive);
    engine.docker(&["load", "--input", &archive.to_string_lossy()]);
    engine.docker(&["tag", &image.id(), name]);
    engine
}

/// How many seconds `script` takes, by its own shell's clock. It must succeed.
#[track_caller]
pub fn time(host: &Host, script: &str) -> f64 {
    let timed =
        format!("began=$EPOCHREALTIME; {{ {script}; }} >/dev/null; echo $began $EPOCHREALTIME");
    let mut shell = host.command("bash");
    let ran = shell.args(["-eo", "pipefail", "-c", &timed]).stderr(Stdio::piped()).output();
    let ran = ran.expect("a shell");
    assert!(ran.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&ran.stderr));
    let printed = String::from_utf8_lossy(&ran.stdout);
    let clock = Vec::<f64>::from_iter(printed.split_whitespace().flat_map(str::parse));
    clock[1] - clock[0]
}

/// The median of each of the figures that `turn` gives.
pub fn medians<const N: usize>(turns: usize, mut turn: impl FnMut() -> [f64; N]) -> [f64; N] {
    let mut all = Vec::from_iter((0..turns).map(|_| turn()));
    std::array::from_fn(|column| {
        all.sort_by(|a, b| a[column].total_cmp(&b[column]));
        all[turns / 2][column]
    })
}
