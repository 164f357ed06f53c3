//! Chooses the cores that a job with a CPU cap runs on.
//!
//! A cap alone does not change how many cores a program sees. So it would start a thread for each
//! of the computer's, and those would take turns at the cap, several times more slowly.

use protocol::units::Cpus;

/// The cores that this process may use, by the kernel's numbers.
pub(crate) fn available() -> Vec<usize> {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu};
        let allowed = sched_getaffinity(None).unwrap_or_default();
        // Starting from the current one spreads the jobs of nodes that share a computer.
        let current = sched_getcpu().min(CpuSet::MAX_CPU);
        (current..CpuSet::MAX_CPU).chain(0..current).filter(|core| allowed.is_set(*core)).collect()
    }
    #[cfg(not(target_os = "linux"))]
    Vec::from_iter(0..std::thread::available_parallelism().map_or(1, usize::from))
}

/// How many threads keep `cpus` busy.
pub(crate) fn count(cpus: Cpus) -> usize {
    cpus.0.div_ceil(1000).max(1) as usize
}

/// The least loaded of the `available` cores, as many as `cap` needs, or none if that is all of
/// them. `running` gives each other job's reservation and cores.
pub(crate) fn choose<'a>(
    cap: Cpus,
    mut available: Vec<usize>,
    running: impl Iterator<Item = (Cpus, &'a [usize])> + Clone,
) -> Vec<usize> {
    if count(cap) >= available.len() {
        return Vec::new();
    }
    available.sort_by_cached_key(|core| {
        let on_it = running.clone().filter(|(_, cores)| cores.contains(core));
        on_it
            .map(|(reserved, cores)| reserved.0.max(1) as usize * 1000 / cores.len())
            .sum::<usize>()
    });
    available.truncate(count(cap));
    available.sort_unstable();
    available
}

/// `cores` as the kernel and `taskset` list them.
pub(crate) fn list(cores: &[usize]) -> String {
    let runs = cores.chunk_by(|one, next| one + 1 == *next);
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_get_the_least_loaded_cores() {
        let mut running: Vec<(Cpus, Vec<usize>)> = Vec::new();
        for cap in [1500, 500, 1000, 500, 2500, 4000].map(Cpus) {
            let others = running.iter().map(|(reserved, cores)| (*reserved, cores.as_slice()));
            running.push((cap, choose(cap, vec![2, 3, 5, 0], others)));
        }
        let lists: Vec<_> = running.iter().map(|(_, cores)| list(cores)).collect();
        assert_eq!(lists, ["2-3", "5", "0", "5", "2-3,5", ""]);
    }
}
