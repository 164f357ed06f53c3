//! The node's capacity holds for all jobs together.

use protocol::job::Ending;
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};

use crate::bench::Bench;

const PLENTY: Resources =
    Resources { cpus: Cpus::cores(2), memory: Bytes::gib(8), disk: Bytes::gib(8), gpus: 0 };

pub fn the_job_that_reserved_no_memory_is_evicted_when_all_of_it_is_in_use(bench: &mut Bench) {
    let capacity = Resources { memory: Bytes::mib(120), ..PLENTY };
    let mut first = bench.job("exec probe hold 64");
    (first.limits.memory, first.reserved.memory) = (Bytes::mib(90), Bytes::mib(90));
    let mut second = bench.job("exec probe hold 80");
    second.limits.memory = capacity.memory;
    let endings = bench.run_pair(capacity, [first, second]);
    assert_eq!(endings, [Ending::Cancelled, Ending::Evicted]);

    // No other job is to blame for these two.
    let idle = bench.job("echo up; sleep 600");
    let mut greedy = bench.job("exec probe hold 80");
    (greedy.limits.memory, greedy.reserved.memory) = (Bytes::mib(32), Bytes::mib(32));
    let endings = bench.run_pair(capacity, [idle, greedy]);
    assert_eq!(endings, [Ending::Cancelled, Ending::OutOfMemory]);
    let alone = bench.run_with("exec probe hold 200", |job| job.limits.memory = capacity.memory);
    alone.ended(Ending::OutOfMemory);
    bench.kill_node();
}

pub fn jobs_cannot_pass_the_disk_capacity_together(bench: &mut Bench) {
    let capacity = Resources { disk: Bytes::mib(24), ..PLENTY };
    let mut first = bench.job("probe fill plain file 16 0; echo up; sleep 600");
    first.reserved.disk = Bytes::mib(18);
    let second = bench.job("probe fill plain file 16 600");
    let [first, second] = bench.run_pair(capacity, [first, second]);
    assert_eq!(first, Ending::Cancelled);
    assert!(matches!(&second, Ending::Fault(why) if why.contains("capacity.disk")), "{second:?}");
    bench.kill_node();
}
