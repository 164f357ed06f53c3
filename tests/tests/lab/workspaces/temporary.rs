//! Workspaces that go with their holder. The time limits have unit tests.

use api::jobs::{Out, Submit};
use api::socket::Client;
use api::workspaces::{Hold, Start};
use pitchin_tests::lab::marker;
use tokio::runtime::Builder;

use super::*;

/// Starts the temporary workspace `name` with `secret` in a file and in a process that ignores
/// SIGTERM. It is held until the result is dropped.
fn start_and_hold(laptop: &Node, name: &str, secret: &str) -> impl Sized + use<> {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let held = runtime.block_on(async {
        let connect = async || Client::connect(laptop.home()).await.unwrap();
        let mut job = Submit::new(Out::STORE);
        job.terms.on = Some("desk".into());
        job.terms.grace = Some(std::time::Duration::from_mins(10));
        let start = Start { name: Some(name.into()), idle: None, temporary: true, job };
        connect().await.call(start, |_| Ok(())).await.unwrap();
        connect().await.open(Hold { target: name.into() }, |_| Ok(())).await.unwrap().1
    });
    let script = format!("trap '' TERM HUP; echo {secret} > file; while sleep 1; do :; done");
    laptop.run(["exec", "-d", name, "--", "sh", "-c", &script]).ok();
    eventually("it has the file", || exec_script(laptop, name, "cat file").text() == secret);
    (held, runtime)
}

#[test]
fn a_temporary_workspace_outlasts_a_link_but_neither_its_hold_nor_its_worker() {
    let ((laptop, [desk]), secret) = (Lab::new().laptop_with(["desk"]), marker());
    let held = start_and_hold(&laptop, "released", &secret);
    drop(held);
    eventually("it is deleted", || workspaces(&desk).is_empty());
    desk.assert_nothing_remains(&secret);

    let _held = start_and_hold(&laptop, "orphan", &secret);
    laptop.kill();
    laptop.start();
    eventually("it is still there", || exec_script(&laptop, "orphan", "cat file").text() == secret);

    desk.kill();
    desk.start();
    assert!(workspaces(&desk).is_empty());
    desk.assert_nothing_remains(&secret);
}
