//! What a job on a paired worker cannot reach. Each probe is first shown to work outside.

use pitchin_tests::lab::{GATE, Lab, Node, Running, eventually};

fn a_job_reaches_nothing_of(lab: &Lab, desk: &Node) {
    let laptop = lab.node("laptop");
    laptop.set("capacity.cpus", "0").start();
    laptop.pair(desk.set("capacity.cpus", "2").start());

    desk.write("site/index.html", "hello");
    let _listener =
        Running::start(desk.command("busybox").args(["httpd", "-f", "-p", "8080", "-h", "site"]));
    laptop.write("secret.txt", "another job's");
    let neighbour = laptop.submit(["-f", "secret.txt", "--", "sh", "-c", GATE]);
    desk.wait_at_gate(&neighbour);

    let (home, ip, pid) = (desk.home(), desk.ip(), desk.pid().unwrap());
    let home = home.display();
    let probes = [
        "exec 3<>/dev/tcp/127.0.0.1/8080".into(),
        format!("exec 3<>/dev/tcp/{ip}/8080"),
        format!("cat '{home}/config.toml'"),
        format!("find '{home}/keyring' -type f -exec cat {{}} + | grep -qa ."),
        format!("cat '{home}'/work/{neighbour}*/work/secret.txt"),
        format!("cat '/proc/{pid}/root{home}/config.toml'"),
        format!("grep -qa pitchin /proc/{pid}/cmdline"),
        format!("ls '{}'", desk.dir().display()),
    ];
    eventually("the listener is up", || desk.sh(&probes[0]).code == 0);
    for probe in probes {
        desk.sh(&probe).ok();
        let script = format!("if ({probe}) >/dev/null; then echo reached; else echo blocked; fi");
        assert_eq!(
            laptop.run(["run", "--", "bash", "-c", &script]).ok().text(),
            "blocked",
            "{probe}"
        );
    }
}

#[test]
fn a_job_reaches_nothing_of_a_worker_that_is_root() {
    let lab = Lab::new();
    a_job_reaches_nothing_of(&lab, &lab.node("desk"));
}

#[test]
fn a_job_reaches_nothing_of_a_worker_that_is_an_ordinary_user() {
    let lab = Lab::new();
    a_job_reaches_nothing_of(&lab, &lab.user_node("desk"));
}
