//! Builds a job's `/sys`: what programs read to size their threads and memory, and to find the
//! network. The rest would tell a job the computer's serial numbers and addresses.

use std::fs;
use std::io;
use std::path::Path;

use rustix::mount::{MountFlags, UnmountFlags};

use super::mounts::{READ_ONLY, bind, mount, show};
use crate::cores;
use crate::linux::cgroup;
use crate::linux::supervisor::Plan;

/// The computer's own, where it has them.
const HARDWARE: [&str; 5] = [
    "devices/system/clocksource",
    "devices/system/cpu",
    "devices/system/node",
    "kernel/mm/hugepages",
    "kernel/mm/transparent_hugepage",
];

/// Programs list these to find devices, and some fail if one is missing.
const EMPTY: [&str; 8] = [
    "block",
    "bus/pci/devices",
    "class/block",
    "class/hwmon",
    "class/net",
    "class/power_supply",
    "class/thermal",
    "dev/block",
];

/// What the kernel says of every loopback interface that is up.
const LOOPBACK: [(&str, &str); 8] = [
    ("addr_len", "6"),
    ("address", "00:00:00:00:00:00"),
    ("carrier", "1"),
    ("flags", "0x9"),
    ("ifindex", "1"),
    ("mtu", "65536"),
    ("operstate", "unknown"),
    ("type", "772"),
];

/// A computer that runs containers has an interface for each, and each here is a mount.
const MAX_INTERFACES: usize = 64;

const CGROUPS: &str = "fs/cgroup";

/// The files of a version 1 cgroup that state its limits.
const LIMITS: [&str; 9] = [
    "cpu.cfs_period_us",
    "cpu.cfs_quota_us",
    "cpu.shares",
    "memory.limit_in_bytes",
    "memory.memsw.limit_in_bytes",
    "memory.soft_limit_in_bytes",
    "memory.swappiness",
    "memory.use_hierarchy",
    "pids.max",
];

/// Its files that count nothing of an earlier job, since they tell the present or have been reset.
const GAUGES: [&str; 4] =
    ["cpuacct.usage", "memory.max_usage_in_bytes", "memory.usage_in_bytes", "pids.current"];

/// Mounts it at `target`. It stays writable for the supervisor, and init makes its copy read-only.
/// The new file `list` will hold the job's cores.
pub(super) fn build(target: &Path, list: &Path, plan: &Plan) -> io::Result<()> {
    mount("tmpfs", target, MountFlags::NODEV, "mode=755")?;
    for folder in EMPTY {
        fs::create_dir_all(target.join(folder))?;
    }
    for folder in HARDWARE {
        let source = Path::new("/sys").join(folder);
        if source.exists() {
            show(&source, &target.join(folder))?;
        }
    }
    let online = target.join("devices/system/cpu/online");
    if !plan.cores.is_empty() && online.exists() {
        // glibc counts the cores here, and with it Python's `multiprocessing`.
        fs::write(list, cores::list(&plan.cores) + "\n")?;
        bind(list, &online, READ_ONLY)?;
    }
    interfaces(&target.join("class/net"), plan.container.network)?;
    show_cgroup(target, plan)?;
    stand_ins(&target.join(CGROUPS), plan)
}

/// Changes the cores that it lists to those of `plan`.
pub(super) fn show_cores(target: &Path, list: &Path, plan: &Plan) -> io::Result<()> {
    fs::write(list, cores::list(&plan.cores) + "\n")?;
    plan.cgroup.stand_ins().filter(|(name, _)| *name == "cpuset").try_for_each(|(name, _)| {
        let files = cgroup::describe(name, &plan.limits, &plan.cores);
        write_all(&target.join(CGROUPS).join(name), files)
    })
}

/// Unmounts the job's cgroup, which cannot be removed while something is mounted on it here.
pub(super) fn hide_cgroup(target: &Path, plan: &Plan) {
    for (name, _) in plan.cgroup.views() {
        let place = target.join(CGROUPS).join(name);
        while rustix::mount::unmount(&place, UnmountFlags::DETACH).is_ok() {}
    }
}

/// Mounts the job's cgroup. One that serves one job after another has counters that cannot be reset,
/// so it is covered by a folder with only its [`LIMITS`] and [`GAUGES`].
pub(super) fn show_cgroup(target: &Path, plan: &Plan) -> io::Result<()> {
    for (name, folder) in plan.cgroup.views() {
        let place = target.join(CGROUPS).join(name);
        show(folder, &place)?;
        if !(plan.is_kept() && plan.cgroup.can_be_reset()) {
            continue;
        }
        mount("tmpfs", &place, MountFlags::NODEV, "mode=755")?;
        // The first word of a file's name is its controller.
        let is_here = |file: &&str| file.split('.').next() == Some(name);
        for file in LIMITS.into_iter().filter(is_here) {
            fs::read(folder.join(file)).map_or(Ok(()), |text| fs::write(place.join(file), text))?;
        }
        for file in GAUGES.into_iter().filter(is_here) {
            show(&folder.join(file), &place.join(file))?;
        }
    }
    Ok(())
}

fn interfaces(target: &Path, shares_network: bool) -> io::Result<()> {
    if !shares_network {
        return write_all(&target.join("lo"), LOOPBACK);
    }
    for entry in fs::read_dir("/sys/class/net").into_iter().flatten().flatten().take(MAX_INTERFACES)
    {
        // It may have gone since it was listed.
        show(&entry.path(), &target.join(entry.file_name())).ok();
    }
    Ok(())
}

/// Runtimes find each controller in the mount table, and a JVM ignores every limit unless all of
/// them are there. So where the job has no cgroup of its own, the node's is mounted, and at once
/// covered by plain files that state the job's limits.
fn stand_ins(target: &Path, plan: &Plan) -> io::Result<()> {
    for (name, folder) in plan.cgroup.stand_ins() {
        let place = target.join(name);
        fs::create_dir_all(&place)?;
        if rustix::mount::mount_bind(folder, &place).is_ok() {
            mount("tmpfs", &place, MountFlags::NODEV, "mode=755")?;
        }
        write_all(&place, cgroup::describe(name, &plan.limits, &plan.cores))?;
    }
    Ok(())
}

fn write_all<T: std::fmt::Display>(
    folder: &Path,
    files: impl IntoIterator<Item = (&'static str, T)>,
) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    files.into_iter().try_for_each(|(name, text)| fs::write(folder.join(name), format!("{text}\n")))
}
