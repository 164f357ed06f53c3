//! Builds a job's `/sys`: what programs read to size their threads and memory, and to find the
//! network. The rest would tell a job the computer's serial numbers and addresses.

use std::fs;
use std::io;
use std::path::Path;

use rustix::mount::MountFlags;

use super::mounts::{READ_ONLY, bind, mount, show};
use crate::cores;
use crate::linux::supervisor::Plan;
use crate::linux::{cgroup, sys};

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

/// Mounts it at `target`, read-only.
pub(super) fn build(target: &Path, plan: &Plan) -> io::Result<()> {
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
        let list = target.join("online");
        fs::write(&list, cores::list(&plan.cores) + "\n")?;
        bind(&list, &online, READ_ONLY)?;
        fs::remove_file(list)?;
    }
    interfaces(&target.join("class/net"), plan.container.network)?;
    cgroups(&target.join("fs/cgroup"), plan)?;
    sys::restrict_mounts(target, READ_ONLY)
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
fn cgroups(target: &Path, plan: &Plan) -> io::Result<()> {
    for (name, folder) in plan.cgroup.views() {
        show(folder, &target.join(name))?;
    }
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
