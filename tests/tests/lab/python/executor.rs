//! `pitchin.Executor` and the joblib back end. The cases are in `python/tests/executor`.

use pitchin_tests::python::{Cluster, Interpreter};

/// Keeps each command far from the lab's time limit.
const JOBLIB_PARTS: u32 = 4;

fn on_debian() -> Cluster {
    Cluster::new(Interpreter::Debian, &["pytest", "joblib"])
}

#[test]
fn calls_run_on_the_workers_and_survive_the_loss_of_one() {
    let cluster = on_debian();
    let tower = cluster.workers[1].pid().expect("tower's node is running");
    cluster.laptop.env("PITCHIN_TEST_PID_TOWER", tower.to_string());
    cluster.pytest(&["tests/executor/decisions", "tests/executor/host"]);
    cluster.pytest(&["tests/executor/faults"]);
}

#[test]
fn the_executor_tests_of_cpython_pass() {
    on_debian().pytest(&["tests/executor/cpython"]);
}

#[test]
fn scikit_learn_the_tests_of_joblib_and_the_guide_run_in_an_environment_from_the_mirror() {
    let cluster = Cluster::new(Interpreter::StandIn, &["pytest", "scikit-learn"]);
    cluster.laptop.write("python.md", include_str!("../../../../docs/python.md"));
    let joblib = "tests/executor/environment/test_joblib.py";
    cluster.pytest(&["tests/executor/environment", "--ignore", joblib]);
    for part in 1..=JOBLIB_PARTS {
        cluster.laptop.env("JOBLIB_PART", format!("{part}/{JOBLIB_PARTS}"));
        cluster.pytest(&[joblib]);
    }
}
