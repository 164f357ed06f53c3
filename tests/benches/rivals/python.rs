//! The row about Python's executor.

use pitchin_tests::python::{Cluster, Interpreter, tool};

use crate::rig::{medians, time};
use crate::{Form, Line};

/// Each side's program starts two interpreters, makes the calls, and stops them again.
const CALLS: &str = "assert list(pool.map(lambda n: n + 1, range(5000))) == list(range(1, 5001))";
const OURS: &str = "import pitchin\nwith pitchin.Executor(2) as pool:";
const THEIRS: &str = "from distributed import Client\nif __name__ == '__main__':
 with Client(n_workers=2, threads_per_worker=1, host='127.0.0.1', dashboard_address=None) as client:
  pool = client.get_executor()";

pub fn executor(form: Form) -> Vec<Line> {
    let cluster = Cluster::new(Interpreter::StandIn, &[]);
    let laptop = &cluster.laptop;
    laptop.write("ours.py", format!("{OURS}\n  {CALLS}\n"));
    laptop.write("theirs.py", format!("{THEIRS}\n  {CALLS}\n"));
    let scripts = [
        format!("{}/bin/python ours.py", cluster.environment.display()),
        format!("{} theirs.py", tool("python").display()),
    ];
    // The first run builds the environment.
    time(laptop, &scripts[0]);
    let times = medians(form.turns(3), || scripts.each_ref().map(|script| time(laptop, script)));
    let work = "5,000 trivial calls through `Executor`, with its start and its end";
    vec![Line::race(work, "Dask's executor, two local workers", times, 3.0)]
}
