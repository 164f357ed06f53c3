//! A job's processes, seen from outside through a handle on the job's own `/proc`.
//! Any of them may end while it is being read, and then counts for nothing.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::units::Bytes;

/// The processes of one PID namespace.
pub(super) struct Processes(pub OwnedFd);

impl Processes {
    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let numbered = |name: &str| name.parse::<u32>().is_ok();
        let entries = list(format!("/proc/self/fd/{}", self.0.as_raw_fd()).as_ref());
        entries
            .filter(move |path| path.file_name().and_then(|it| it.to_str()).is_some_and(numbered))
    }

    /// Adds up the lines of each process's `file` that start with one of `labels`.
    fn sum(&self, file: &str, labels: &[&str]) -> u64 {
        let of_line = |line: &str| {
            let (label, value) = line.split_once(':')?;
            value.split_whitespace().next().filter(|_| labels.contains(&label))?.parse().ok()
        };
        let of_text = |text: String| text.lines().filter_map(of_line).fold(0, u64::saturating_add);
        self.folders().map(|folder| of_text(read(&folder.join(file)))).fold(0, u64::saturating_add)
    }

    /// Their memory that no file backs. It is quick to read, but counts a shared page many times.
    pub fn memory_at_most(&self) -> Bytes {
        Bytes(self.sum("status", &["RssAnon", "RssShmem", "VmSwap"]) << 10)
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
        let ticks = |folder: PathBuf| {
            let stat = read(&folder.join("stat"));
            let after_name = stat.rsplit_once(") ").unwrap_or_default().1;
            after_name.split(' ').skip(11).take(4).flat_map(str::parse::<u64>).sum::<u64>()
        };
        let ticks: u64 = self.folders().map(ticks).sum();
        Duration::from_millis(ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second())
    }

    /// A path to each file that they hold open.
    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        self.folders().flat_map(|folder| list(&folder.join("fd")))
    }
}

fn list(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().map_while(Result::ok).map(|entry| entry.path())
}

/// A process chooses its own name, which need not be UTF-8.
fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
