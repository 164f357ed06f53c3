//! The rows about starting jobs.

use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Running, eventually};
use pitchin_tests::stand_ins::import;

use crate::rig::{Rig, docker, medians, open_ssh, ssh, time};
use crate::{Form, Line};

const OURS: &str = "pitchin run box -- true";
const THEIRS: &str = "ssh -F ssh.conf -S open desk docker run box true";
const RIVAL: &str = "`ssh` on an open connection, `docker run`";

/// Gives `race` a desk with Docker, and an open ssh connection to it.
fn with_docker(backend: &str, race: impl FnOnce(&Rig) -> [f64; 2]) -> [f64; 2] {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    let engine = docker(&desk, "box", &TestImage::busybox());
    desk.env("DOCKER_HOST", engine.address());
    desk.set("capacity.cpus", "2").set("sandbox.backend", backend).start();
    laptop.set("capacity.cpus", "0").start().pair(&desk);
    let _sshd = ssh(&laptop, &desk, desk.ip(), Some(&engine));
    let _open = open_ssh(&laptop);
    race(&Rig::of(laptop, desk))
}

pub fn start(form: Form) -> Vec<Line> {
    let times = with_docker("auto", |rig| rig.race(form.turns(15), ":", [OURS, THEIRS]));
    vec![Line::race("`pitchin run IMAGE -- true` on a peer", RIVAL, times, 20.0)]
}

pub fn engine(form: Form) -> Vec<Line> {
    // A job leaves a spare container behind it, whose start must not slow the rival's turn.
    let quiet = "until ssh -F ssh.conf -S open desk docker ps | grep spare; do sleep 0.05; done";
    let times = with_docker("engine", |rig| rig.race(form.turns(11), quiet, [OURS, THEIRS]));
    vec![Line::race("The same through the `engine` back end", RIVAL, times, 1.3)]
}

pub fn busy(form: Form) -> Vec<Line> {
    let times = with_docker("auto", |Rig { laptop, .. }| {
        time(laptop, "head -c 1G /dev/urandom >large; sync");
        let again = "until [ -e enough ]; do pitchin run -f large box -- true; done";
        let transfers = Running::start(laptop.command("bash").args(["-ec", again]));
        let times = medians(form.turns(11), || {
            [OURS, THEIRS].map(|script| {
                // Each turn starts in the midst of a transfer, and none between two.
                let before = laptop.bytes_sent();
                eventually("a transfer runs", || laptop.bytes_sent() > before + (8 << 20));
                time(laptop, script)
            })
        });
        laptop.write("enough", "");
        transfers.finish().ok();
        times
    });
    vec![Line::race("`start` while 1 GiB inputs are sent", RIVAL, times, 4.0)]
}

pub fn batch(form: Form) -> Vec<Line> {
    let scripts = ["pitchin batch box --range 1..1000 -- true", "seq 1000 | parallel -j2 true"];
    let times = Rig::new().race(form.turns(3), ":", scripts);
    let rival = "GNU parallel, local, no sandbox";
    vec![Line::race("1,000 `true` jobs on a peer's 2 cores", rival, times, 1.0)]
}

pub fn spread(form: Form) -> Vec<Line> {
    let (laptop, workers) = Lab::new().laptop_with(["a", "b", "c", "d"]);
    import(&laptop, "box", &TestImage::busybox());
    for worker in &workers {
        worker.set("capacity.cpus", "1");
        laptop.run(["run", "box", "--on", worker.name(), "--", "true"]).ok();
    }
    let script = "pitchin batch box --range 1..40 -- sleep 1";
    let [ours] = medians(form.turns(1), || [time(&laptop, script)]);
    vec![Line::race("40 one-second jobs on 4 one-core workers", "the ideal", [ours, 10.0], 0.95)]
}
