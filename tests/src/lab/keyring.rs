//! The usual cast: a laptop that only submits, and the workers that it is paired with.

use super::{Lab, Node};

impl Lab {
    /// A running `laptop` that runs no jobs, paired with running two-core workers of these names.
    pub fn laptop_with<const N: usize>(&self, workers: [&str; N]) -> (Node, [Node; N]) {
        let laptop = self.node("laptop");
        laptop.set("capacity.cpus", "0").start();
        let workers = workers.map(|name| self.node(name));
        for worker in &workers {
            worker.set("capacity.cpus", "2").start();
            laptop.pair(worker);
        }
        (laptop, workers)
    }
}
