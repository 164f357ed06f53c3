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

    // The long files get a command each, to stay far from the lab's time limit. The last kills a worker.
    let long = ["files", "jobs", "pipeline"].map(|name| format!("tests/workflows/test_{name}.py"));
    let mut others = vec!["tests/workflows"];
    others.extend(long.iter().flat_map(|file| ["--ignore", file.as_str()]));
    cluster.pytest(&others);
    for file in &long {
        cluster.pytest(&[file.as_str()]);
    }
}
