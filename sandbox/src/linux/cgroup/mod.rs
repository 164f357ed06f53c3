//! One slot's cgroup, on version 1 or 2: sets its caps, reads what it used, and removes it.
//! A controller that this node may not use is left out, and [`Cgroup::enforces`] says so.

mod parents;
mod total;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(super) use parents::Parents;
use protocol::job::{Limit, Limits};
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use crate::step::Step;

/// The period over which processor time is shared out, in microseconds.
const PERIOD: u64 = 100_000;

/// How long killed processes get to leave a cgroup.
const PATIENCE: Duration = Duration::from_secs(5);

/// The most memory, in cached files and the kernel's own objects, that a reset may leave behind.
const MAX_RESIDUE: u64 = 4 << 20;

/// The folder for each controller. On version 2 they are all the same one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cgroup {
    unified: bool,
    cpu: Option<PathBuf>,
    cpuacct: Option<PathBuf>,
    memory: Option<PathBuf>,
    pids: Option<PathBuf>,
    /// What it and its siblings may use together, if its parent is there to enforce that.
    total: Option<Resources>,
    /// The node's own folder for each controller that runtimes look for, by its name in
    /// [`Self::views`].
    of_node: Vec<(String, PathBuf)>,
}

impl Cgroup {
    /// Whether the kernel holds the cgroup's processes to `limit`.
    pub fn enforces(&self, limit: Limit) -> bool {
        match limit {
            Limit::Cpus => self.cpu.is_some(),
            Limit::Memory => self.memory.is_some(),
            Limit::Processes => self.pids.is_some(),
            Limit::Disk => false,
        }
    }

    /// Whether the kernel also holds it to a total for several jobs.
    pub fn shares_a_total(&self) -> bool {
        self.total.is_some() && self.memory.is_some()
    }

    fn map(&self, change: impl Fn(&Path) -> PathBuf) -> Self {
        let all = [&self.cpu, &self.cpuacct, &self.memory, &self.pids];
        let [cpu, cpuacct, memory, pids] = all.map(|folder| folder.as_deref().map(&change));
        Self { cpu, cpuacct, memory, pids, total: None, ..self.clone() }
    }

    fn folders(&self) -> Vec<&Path> {
        let all = [&self.cpu, &self.cpuacct, &self.memory, &self.pids];
        let mut folders: Vec<_> = all.into_iter().filter_map(Option::as_deref).collect();
        folders.sort();
        folders.dedup();
        folders
    }

    /// Makes the cgroup, with the caps of `limits`. A `lent` one has the least weight there is.
    pub fn create(&self, limits: &Limits, lent: bool) -> io::Result<()> {
        match &self.total {
            Some(total) => self.create_within(total)?,
            None => self.create_alone()?,
        }
        self.set_caps(limits, lent)
    }

    /// Removes it and makes it again, so that its counters start from nothing.
    pub fn replace(&self, limits: &Limits, lent: bool) -> io::Result<()> {
        self.folders().into_iter().try_for_each(remove)?;
        match &self.total {
            Some(total) => self.create_again_within(total)?,
            None => self.create_alone()?,
        }
        self.set_caps(limits, lent)
    }

    fn create_alone(&self) -> io::Result<()> {
        self.folders().into_iter().try_for_each(fs::create_dir).step("make a cgroup")
    }

    fn set_caps(&self, limits: &Limits, lent: bool) -> io::Result<()> {
        for folder in self.folders() {
            // The job reads its limits here, whatever the node's umask is.
            fs::set_permissions(folder, Permissions::from_mode(0o755)).step("open a cgroup")?;
        }
        if let Some(folder) = &self.cpu {
            set_quota(folder, self.unified, quota(limits.cpus))?;
            if lent {
                let (file, least) =
                    if self.unified { ("cpu.weight", 1) } else { ("cpu.shares", 2) };
                set(folder, file, least)?;
            }
        }
        if let Some(folder) = &self.memory {
            let bytes = limits.memory.0.min(i64::MAX as u64);
            // The files for swap exist only where the kernel counts it.
            if self.unified {
                set(folder, "memory.max", bytes)?;
                allow(ErrorKind::NotFound, set(folder, "memory.swap.max", 0))?;
            } else {
                set(folder, "memory.limit_in_bytes", bytes)?;
                allow(ErrorKind::NotFound, set(folder, "memory.memsw.limit_in_bytes", bytes))?;
                set(folder, "memory.swappiness", 0)?;
            }
        }
        if let Some(folder) = &self.pids {
            // One more for the sandbox's init, and no more than the kernel can number.
            set(folder, "pids.max", limits.processes.saturating_add(1).min(1 << 22))?;
        }
        Ok(())
    }

    /// Version 2 can reset neither its processor time nor its peak. But it is a single folder, which
    /// is quick to make again.
    pub fn can_be_reset(&self) -> bool {
        !self.unified
    }

    /// Sets the processor time and the peak memory of an empty cgroup back, and says whether it can
    /// now pass for a new one.
    pub fn reset(&self) -> bool {
        let zero = |folder: &Option<PathBuf>, file| {
            folder.as_ref().is_none_or(|folder| set(folder, file, 0).is_ok())
        };
        self.can_be_reset()
            && !self.ran_out_of_memory()
            && number(&self.memory, "memory.usage_in_bytes", "") <= Some(MAX_RESIDUE)
            && zero(&self.memory, "memory.max_usage_in_bytes")
            && zero(&self.cpuacct, "cpuacct.usage")
    }

    /// The handle with which a child can be born inside. Moving in later waits for the kernel's
    /// other processors, which can take longer than the rest of a sandbox's start.
    pub fn cradle(&self) -> Option<File> {
        self.folders().first().filter(|_| self.unified).and_then(|folder| File::open(folder).ok())
    }

    /// Moves the calling process in. It must have one thread.
    pub fn join(&self) -> io::Result<()> {
        let file = if self.unified { "cgroup.procs" } else { "tasks" };
        self.folders().into_iter().try_for_each(|folder| set(folder, file, 0))
    }

    /// Where each folder belongs under `/sys/fs/cgroup`, for runtimes that size themselves by it.
    pub fn views(&self) -> Vec<(&'static str, &Path)> {
        if self.unified {
            return self.folders().into_iter().map(|folder| ("", folder)).collect();
        }
        let named = [
            ("cpu", &self.cpu),
            ("cpuacct", &self.cpuacct),
            ("memory", &self.memory),
            ("pids", &self.pids),
        ];
        named.into_iter().filter_map(|(name, folder)| Some((name, folder.as_deref()?))).collect()
    }

    /// The same for the node's own folders, of the controllers that [`Self::views`] lacks.
    pub fn stand_ins(&self) -> impl Iterator<Item = (&str, &Path)> {
        let views = self.views();
        let all = self.of_node.iter().map(|(name, folder)| (name.as_str(), folder.as_path()));
        all.filter(move |(name, _)| views.iter().all(|(own, _)| own != name))
    }

    /// Whether the kernel has killed one of its processes for memory.
    pub fn ran_out_of_memory(&self) -> bool {
        let file = if self.unified { "memory.events" } else { "memory.oom_control" };
        number(&self.memory, file, "oom_kill ").is_some_and(|kills| kills > 0)
    }

    /// The processor time of all that has run in it.
    pub fn cpu_time(&self) -> Option<Duration> {
        if self.unified {
            number(&self.cpuacct, "cpu.stat", "usage_usec ").map(Duration::from_micros)
        } else {
            number(&self.cpuacct, "cpuacct.usage", "").map(Duration::from_nanos)
        }
    }

    /// The most memory that it has held, cached files included.
    pub fn peak_memory(&self) -> Option<Bytes> {
        let file = if self.unified { "memory.peak" } else { "memory.max_usage_in_bytes" };
        number(&self.memory, file, "").map(Bytes)
    }

    /// The memory that it holds now, without cached files.
    pub fn memory_in_use(&self) -> Option<Bytes> {
        let stat = fs::read_to_string(self.memory.as_ref()?.join("memory.stat")).ok()?;
        let amounts = stat.lines().filter_map(|line| line.split_once(' '));
        let held = amounts.filter(|(name, _)| matches!(*name, "anon" | "rss" | "shmem"));
        Some(held.flat_map(|(_, bytes)| bytes.parse().map(Bytes)).sum())
    }

    /// Kills what is left in it, and removes it. It need not exist.
    pub fn remove(&self) -> io::Result<()> {
        let removed = self.folders().into_iter().map(remove).fold(Ok(()), Result::and);
        if self.total.is_some() {
            for folder in self.parent().folders() {
                // This fails for as long as another job is in it.
                fs::remove_dir(folder).ok();
            }
        }
        removed
    }
}

/// The files in which a cgroup would state `limits` and `cores`, in its view called `name`.
pub(super) fn describe(
    name: &str,
    limits: &Limits,
    cores: &[usize],
) -> Vec<(&'static str, String)> {
    let (quota, memory) = (quota(limits.cpus), limits.memory.0.min(i64::MAX as u64).to_string());
    match name {
        "" => vec![
            ("cgroup.controllers", "cpu memory".into()),
            ("cpu.max", format!("{quota} {PERIOD}")),
            ("memory.max", memory),
        ],
        "cpu" => {
            vec![("cpu.cfs_quota_us", quota.to_string()), ("cpu.cfs_period_us", PERIOD.to_string())]
        }
        "cpuset" if !cores.is_empty() => vec![("cpuset.cpus", crate::cores::list(cores))],
        "memory" => vec![("memory.limit_in_bytes", memory)],
        _ => Vec::new(),
    }
}

/// The microseconds in each [`PERIOD`] that make `cpus`.
fn quota(cpus: Cpus) -> u64 {
    u64::from(cpus.0).max(10) * PERIOD / 1000
}

fn set_quota(folder: &Path, unified: bool, quota: u64) -> io::Result<()> {
    if unified {
        set(folder, "cpu.max", format_args!("{quota} {PERIOD}"))
    } else {
        // Version 1 refuses a quota above an ancestor's, which then caps the job anyway.
        allow(ErrorKind::InvalidInput, set(folder, "cpu.cfs_quota_us", quota))
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    let began = Instant::now();
    loop {
        match fs::remove_dir(folder) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && began.elapsed() < PATIENCE => {
            }
            result => return allow(ErrorKind::NotFound, result),
        }
        let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
            // It may have ended by itself since the list was read.
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn set(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let opened = File::options().write(true).open(folder.join(file));
    let written = opened.and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    written.step(format_args!("set the cgroup's {file}"))
}

/// The number on the line of `file` that starts with `label`.
fn number(folder: &Option<PathBuf>, file: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.as_ref()?.join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
}

fn allow(harmless: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}
