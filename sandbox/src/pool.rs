//! Holds all running jobs together to the node's capacity, on every back end.
//!
//! Each back end reports what its job uses. When the sum is over the capacity, the pool kills one
//! job. Where there are cgroups, the kernel also enforces the total for the owner's jobs in the
//! built-in sandbox, so that they cannot pass it between two reports.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use protocol::job::{Ending, Isolation, Limit, Limits};
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};
use tokio_util::sync::CancellationToken;

use crate::access::{Access, Entrance, Terms};
use crate::{Job, Report, cores};

/// How long a cancelled job's last output may wait for a sink that is not taking it.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The jobs that are running, and what they may use together.
#[derive(Default)]
pub(crate) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    capacity: Option<Resources>,
    jobs: BTreeMap<u64, Member>,
    next_id: u64,
}

struct Member {
    name: String,
    /// The way into it, while it runs and if it can be entered.
    access: Option<Arc<Access>>,
    limits: Limits,
    reserved: Resources,
    /// The cores that it is kept to, or none for all.
    cores: Vec<usize>,
    used: Resources,
    lent: bool,
    /// Whether another job has run at the same time.
    had_neighbours: bool,
    /// Whether its processes have all ended. It then holds no memory, whatever `used` says.
    has_ended: bool,
    /// The total for which it is being killed.
    killed_for: Option<Limit>,
    stop: CancellationToken,
    kill: CancellationToken,
}

/// Tells a back end when to stop its job, and takes its reports of what the job uses.
pub(crate) struct Control {
    /// Send SIGTERM, and SIGKILL after the grace period.
    pub stop: CancellationToken,
    /// Send SIGKILL now. [`Self::stop`] is cancelled with it.
    pub kill: CancellationToken,
    /// `None` for a job that cannot be entered.
    terms: Option<Terms>,
    pool: Arc<Pool>,
    id: u64,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_capacity(&self, capacity: Resources) {
        let mut state = self.lock();
        state.capacity = Some(capacity);
        state.enforce();
    }

    pub fn memory_in_use(&self) -> Bytes {
        self.lock().jobs.values().filter(|job| !job.has_ended).map(|job| job.used.memory).sum()
    }

    /// The way into the running job called `name`.
    pub fn access(&self, name: &str) -> Option<Arc<Access>> {
        self.lock().running(name)?.access.clone()
    }

    /// The last report of the disk that the running job called `name` uses.
    pub fn disk_in_use(&self, name: &str) -> Option<Bytes> {
        Some(self.lock().running(name)?.used.disk).filter(|disk| *disk > Bytes::ZERO)
    }

    /// Counts `job` until the result is dropped. `cancel` stops it.
    pub fn add(self: &Arc<Self>, job: &Job, cancel: &CancellationToken) -> Control {
        let (stop, kill) = (cancel.child_token(), CancellationToken::new());
        let mut state = self.lock();
        let running = state.jobs.values().filter(|it| !it.has_ended);
        let running = running.map(|it| (it.reserved.cpus, it.cores.as_slice()));
        let member = Member {
            name: job.name.clone(),
            access: None,
            cores: match job.isolation {
                Isolation::Container => cores::choose(job.limits.cpus, cores::available(), running),
                // A guest has only as many cores as its cap.
                Isolation::Vm => Vec::new(),
            },
            limits: job.limits,
            reserved: job.reserved,
            used: Resources::default(),
            lent: job.lent,
            had_neighbours: !state.jobs.is_empty(),
            has_ended: false,
            killed_for: None,
            stop: stop.clone(),
            kill: kill.clone(),
        };
        for other in state.jobs.values_mut() {
            other.had_neighbours = true;
        }
        state.next_id += 1;
        let id = state.next_id;
        state.jobs.insert(id, member);
        Control { stop, kill, terms: None, pool: Arc::clone(self), id }
    }
}

impl State {
    fn running(&self, name: &str) -> Option<&Member> {
        self.jobs.values().find(|job| job.name == name && !job.has_ended)
    }

    fn enforce(&mut self) {
        self.enforce_total(Limit::Memory, |amount| amount.memory);
        self.enforce_total(Limit::Disk, |amount| amount.disk);
    }

    /// Kills jobs until the rest fit: members' jobs first if memory is short, then whichever is
    /// furthest over its reservation. A job that runs alone is held by its own limit.
    fn enforce_total(&mut self, limit: Limit, of: fn(&Resources) -> Bytes) {
        let Some(total) = self.capacity.as_ref().map(of) else { return };
        let mut live: Vec<_> =
            self.jobs.values_mut().filter(|it| it.killed_for.is_none()).collect();
        live.retain(|it| limit == Limit::Disk || !it.has_ended);
        live.sort_by_key(|it| (it.lent && limit == Limit::Memory, of(&it.used) - of(&it.reserved)));
        while live.len() > 1
            && live.iter().map(|job| of(&job.used)).sum::<Bytes>() > total
            && let Some(victim) = live.pop()
        {
            victim.killed_for = Some(limit);
            victim.kill.cancel();
            victim.stop.cancel();
        }
    }
}

impl Control {
    /// For a job that belongs to no pool.
    pub fn alone(stop: CancellationToken) -> Self {
        Self { stop, kill: CancellationToken::new(), terms: None, pool: Arc::default(), id: 0 }
    }

    /// Lets `job`, which this controls, be entered if it is the owner's and runs in a container.
    pub fn allow_entry(&mut self, job: &Job) {
        self.terms = (!job.lent && job.isolation == Isolation::Container).then(|| Terms {
            grace: job.grace,
            proxy: job.proxy.clone(),
            stop: self.stop.clone(),
            ended: CancellationToken::new(),
        });
    }

    pub fn can_be_entered(&self) -> bool {
        self.terms.is_some()
    }

    /// A back end calls this once an agent can be started, and before it says that the job has. If
    /// the job has a proxy, this returns once that listens. A job that cannot be entered ignores it.
    pub async fn open(&self, entrance: Entrance) -> io::Result<()> {
        let Some(terms) = self.terms.clone() else { return Ok(()) };
        let access = Access::open(entrance, terms).await.map_err(|error| {
            io::Error::other(format!("could not start the proxy for the allowed hosts: {error}"))
        })?;
        self.update(|job| job.access = Some(access));
        Ok(())
    }

    fn end_access(&self) {
        if let Some(terms) = &self.terms {
            terms.ended.cancel();
        }
    }

    /// What all jobs together may use, if that is set.
    pub fn capacity(&self) -> Option<Resources> {
        self.pool.lock().capacity
    }

    /// The cores to keep the job to, so that its programs count as many as its cap. None for all.
    pub fn cores(&self) -> Vec<usize> {
        self.pool.lock().jobs.get(&self.id).map(|job| job.cores.clone()).unwrap_or_default()
    }

    /// Records the job's memory now, without cached files.
    pub fn report_memory(&self, memory: Bytes) {
        // A virtual machine's own overhead does not count against the other jobs.
        self.update(|job| job.used.memory = memory.min(job.limits.memory));
    }

    /// Records that the job's processes have ended. Its files count until this is dropped.
    pub fn report_end(&self) {
        self.end_access();
        self.update(|job| job.has_ended = true);
    }

    /// Records the size of the job's inputs and of all that it has written.
    pub fn report_disk(&self, disk: Bytes) {
        self.update(|job| job.used.disk = disk);
    }

    fn update(&self, change: impl FnOnce(&mut Member)) {
        let mut state = self.pool.lock();
        if let Some(job) = state.jobs.get_mut(&self.id) {
            change(job);
            state.enforce();
        }
    }

    /// The job's cores, for a back end that cannot cap jobs as a group: its reservation, and an
    /// equal part of what no job has reserved.
    pub fn cpu_share(&self) -> Option<Cpus> {
        let state = self.pool.lock();
        let (job, all) = (state.jobs.get(&self.id)?, state.jobs.values());
        let spare = state.capacity?.cpus - all.clone().map(|it| it.reserved.cpus).sum();
        let takers = all.filter(|it| it.limits.cpus > it.reserved.cpus).count().max(1);
        Some(job.limits.cpus.min(job.reserved.cpus + Cpus(spare.0 / takers as u32)))
    }

    /// Runs `copy`, which carries the job's output, and says whether it finished. It is given up
    /// shortly after a job that was stopped has `ended`, or has used up its `grace`.
    pub async fn copy_output(
        &self,
        copy: impl Future,
        ended: &CancellationToken,
        grace: Duration,
    ) -> bool {
        let give_up = async {
            self.stop.cancelled().await;
            tokio::time::timeout(grace, self.kill.run_until_cancelled(ended.cancelled()))
                .await
                .ok();
            tokio::time::sleep(FLUSH_TIMEOUT).await;
        };
        tokio::select! { _ = copy => true, () = give_up => false }
    }

    /// Corrects the ending in `report`, since a back end knows nothing of the other jobs.
    pub fn conclude(self, report: &mut Report) {
        let state = self.pool.lock();
        let (Some(job), Some(total)) = (state.jobs.get(&self.id), state.capacity) else { return };
        match (&report.ending, job.killed_for) {
            (Ending::Cancelled, Some(Limit::Disk)) => {
                let why = format!("its jobs together reached its capacity.disk of {}", total.disk);
                report.ending = Ending::Fault(why);
            }
            (Ending::Cancelled, Some(_)) => {
                report.ending = Ending::Evicted;
                report.usage.peak_memory = report.usage.peak_memory.max(job.used.memory);
            }
            _ => {}
        }
        // More cannot be reserved for it, so another attempt would end the same way.
        let had_it_all = job.reserved.memory >= total.memory
            && report.usage.peak_memory.0 >= total.memory.0 / 16 * 15;
        if report.ending == Ending::Evicted && (!job.had_neighbours || had_it_all && !job.lent) {
            report.ending = Ending::OutOfMemory;
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.end_access();
        self.pool.lock().jobs.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(pool: &Arc<Pool>, lent: bool) -> Control {
        let job = Job { lent, ..Job::for_tests() };
        pool.add(&job, &CancellationToken::new())
    }

    #[test]
    fn only_the_owners_containers_can_be_entered() {
        let can_be_entered = |lent, isolation| {
            let job = Job { lent, isolation, ..Job::for_tests() };
            let mut control = Arc::<Pool>::default().add(&job, &CancellationToken::new());
            assert!(!control.can_be_entered());
            control.allow_entry(&job);
            control.can_be_entered()
        };
        assert!(can_be_entered(false, Isolation::Container));
        assert!(!can_be_entered(true, Isolation::Container));
        assert!(!can_be_entered(false, Isolation::Vm));
    }

    #[test]
    fn a_job_that_has_ended_holds_no_memory_while_its_results_are_copied() {
        let pool = Arc::<Pool>::default();
        pool.set_capacity(Resources { memory: Bytes::gib(4), ..Resources::default() });
        let [ended, first, second] = [true, false, false].map(|lent| add(&pool, lent));
        let killed = || [&ended, &first, &second].map(|job| job.kill.is_cancelled());
        ended.report_memory(Bytes::gib(3));
        ended.report_end();
        first.report_memory(Bytes::gib(3));
        assert_eq!((killed(), pool.memory_in_use()), ([false; 3], Bytes::gib(3)));
        second.report_memory(Bytes::gib(2));
        assert_eq!(killed(), [false, true, false]);
    }
}
