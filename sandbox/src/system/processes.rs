//! A job's processes, seen through a handle on the job's own `/proc`.
//! Any of them may end while it is being read, and then counts for nothing.

use std::ffi::CStr;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::units::Bytes;
use rustix::process::{Pid, Signal};

/// The lines of a process's `status` that give its memory that no file backs.
const UNBACKED: [&str; 3] = ["RssAnon", "RssShmem", "VmSwap"];

/// The processes of one PID namespace.
pub(crate) struct Processes(pub OwnedFd);

impl Processes {
    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let numbered = |name: &str| name.parse::<u32>().is_ok();
        let entries = list(format!("/proc/self/fd/{}", self.0.as_raw_fd()).as_ref());
        entries
            .filter(move |path| path.file_name().and_then(|it| it.to_str()).is_some_and(numbered))
    }

    /// Their ids, in their own namespace.
    pub fn ids(&self) -> impl Iterator<Item = Pid> {
        self.folders()
            .filter_map(|folder| Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?))
    }

    /// Adds up the lines of each process's `file` that start with one of `labels`.
    fn sum(&self, file: &str, labels: &[&str]) -> u64 {
        self.folders().map(|folder| total(&folder.join(file), labels)).fold(0, u64::saturating_add)
    }

    /// Kills the one with the most memory, as the kernel would in a cgroup. Init is spared.
    pub fn kill_largest(&self) {
        let others = self.folders().filter(|folder| !folder.ends_with("1"));
        let largest = others.max_by_key(|folder| total(&folder.join("status"), &UNBACKED));
        if let Some(handle) = largest.and_then(|folder| fs::File::open(folder).ok()) {
            rustix::process::pidfd_send_signal(handle, Signal::KILL).ok();
        }
    }

    /// Their memory that no file backs. It is quick to read, but counts a shared page many times.
    pub fn memory_at_most(&self) -> Bytes {
        Bytes(self.sum("status", &UNBACKED) << 10)
    }

    /// The same, with each shared page counted once.
    pub fn memory(&self) -> Bytes {
        Bytes(self.sum("smaps_rollup", &["Pss_Anon", "Pss_Shmem", "SwapPss"]) << 10)
    }

    /// A number that changes when one of them writes to a disk.
    pub fn writes(&self) -> u64 {
        self.sum("io", &["write_bytes"])
    }

    /// Their processor time, with that of the children that they have waited for.
    pub fn cpu_time(&self) -> Duration {
        self.time(|_| true)
    }

    /// The same, but of a process called `name` only the children count.
    pub fn cpu_time_without(&self, name: &CStr) -> Duration {
        self.time(|it| it.as_bytes() != name.to_bytes())
    }

    fn time(&self, counts_itself: impl Fn(&str) -> bool) -> Duration {
        let ticks = |folder: PathBuf| {
            let stat = read(&folder.join("stat"));
            let (before, after_name) = stat.rsplit_once(") ").unwrap_or_default();
            let name = before.split_once('(').unwrap_or_default().1;
            // Two fields are its own time, and the next two its children's.
            let first = if counts_itself(name) { 11 } else { 13 };
            after_name.split(' ').take(15).skip(first).flat_map(str::parse::<u64>).sum::<u64>()
        };
        let ticks: u64 = self.folders().map(ticks).sum();
        Duration::from_millis(ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second())
    }

    /// A path to each file that they hold open.
    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        self.folders().flat_map(|folder| list(&folder.join("fd")))
    }
}

/// Adds up the lines of `file` that start with one of `labels`.
fn total(file: &Path, labels: &[&str]) -> u64 {
    let of_line = |line: &str| {
        let (label, value) = line.split_once(':')?;
        value.split_whitespace().next().filter(|_| labels.contains(&label))?.parse().ok()
    };
    read(file).lines().filter_map(of_line).fold(0, u64::saturating_add)
}

fn list(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().map_while(Result::ok).map(|entry| entry.path())
}

/// A process chooses its own name, which need not be UTF-8.
fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
