//! `pitchin.run`, `pitchin.Workspace` and the environment that follows a program.

use pitchin_tests::lab::{Lab, Ran};
use pitchin_tests::python::{Cluster, Interpreter, environment};

#[test]
fn jobs_workspaces_and_environments_work_from_python() {
    let cluster = Cluster::new(Interpreter::StandIn, &["pytest"]);
    cluster.laptop.write("python-client.md", include_str!("../../../../docs/python-client.md"));
    cluster.pytest(&["tests/client"]);
}

#[test]
fn each_kind_of_installed_or_locked_package_is_planned_for() {
    let host = Lab::new().host("laptop");
    let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/../python/tests/environment");
    Ran::of(host.command("cp").args(["-R", tests, "."])).ok();
    let pytest = environment(Interpreter::Debian, &["pytest"]).join("bin/pytest");
    let ran = Ran::of(host.command(pytest).args(["-q", "--tb=short", "environment"]));
    assert!(ran.code == 0, "{}", ran.text());
}
