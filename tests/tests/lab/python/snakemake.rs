//! `snakemake --executor pitchin`. The cases are in `python/tests/workflows`.

use pitchin_tests::images::TestImage;
use pitchin_tests::python::{Cluster, Interpreter};
use pitchin_tests::stand_ins;

#[test]
fn workflows_leave_the_same_files_as_a_local_run() {
    let cluster = Cluster::new(Interpreter::StandIn, &["pytest", "snakemake"]);
    stand_ins::import(&cluster.laptop, "busybox", &TestImage::busybox());
    let pids = cluster
        .workers
        .each_ref()
        .map(|worker| format!("{}={}", worker.name(), worker.pid().expect("a running node")));
    cluster.laptop.env("WORKER_PIDS", pids.join(" "));
    cluster.laptop.env("GUIDE", concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/snakemake.md"));
    cluster.pytest(&["tests/workflows"]);
}
