//! Finds where this node may make cgroups: under its own, so that a cap on the node covers its jobs.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use protocol::resources::Resources;
use rustix::fs::Access;

use super::total::children;
use super::{Cgroup, set};

/// On version 2 a cgroup holds processes or hands out controllers, never both, so the node moves
/// itself into a child of this name.
const LEAF: &str = "pitchin-node";

/// The name, after the node's prefix, of the cgroup that holds jobs to a total.
const GROUP: &str = "jobs";

/// The cgroups under which one node makes its attempts' cgroups.
pub(in crate::linux) struct Parents {
    above: Cgroup,
    /// Starts the name of each of them, and of no other node's.
    prefix: String,
}

impl Parents {
    /// For the node whose state is at `state`.
    pub fn find(state: &Path) -> Self {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let (mounts, memberships) = (read("/proc/self/mountinfo"), read("/proc/self/cgroup"));
        let own = |controller| locate(&mounts, &memberships, controller);
        let usable = |controller, file: &str| {
            let (_, folder) = own(controller)?;
            (writable(&folder) && folder.join(file).exists()).then_some(folder)
        };
        let mut above = Cgroup {
            unified: false,
            cpu: usable("cpu", "cpu.cfs_quota_us"),
            cpuacct: usable("cpuacct", "cpuacct.usage"),
            memory: usable("memory", "memory.limit_in_bytes"),
            pids: usable("pids", "tasks"),
            ..Cgroup::default()
        };
        if above == Cgroup::default() {
            above = own("").and_then(|(top, own)| unified(&top, &own)).unwrap_or_default();
        }
        let located = |name: &'static str| Some((name.to_owned(), own(name)?.1));
        let is_version_1 = !above.unified && own("memory").is_some();
        let names: &[_] =
            if is_version_1 { &["cpu", "cpuacct", "cpuset", "memory"] } else { &[""] };
        above.of_node = names.iter().copied().filter_map(located).collect();
        let node = blake3::hash(state.as_os_str().as_bytes()).to_hex();
        Self { above, prefix: format!("pitchin-{}-", &node[..12]) }
    }

    /// The cgroup of the attempt called `name`. It is not made yet.
    pub fn child(&self, name: &str) -> Cgroup {
        let name = format!("{}{name}", self.prefix);
        self.above.map(|parent| parent.join(&name))
    }

    /// The same, for an attempt that shares `total` with all others that get their cgroups here.
    pub fn child_within(&self, name: &str, total: Resources) -> Cgroup {
        Cgroup { total: Some(total), ..self.child(GROUP).map(|group| group.join(name)) }
    }

    /// Changes the total of those attempts. If none is running, the next one sets it.
    pub fn set_total(&self, total: &Resources) {
        self.child(GROUP).set_total(total).ok();
    }

    /// Removes the cgroups that outlived both this node and their supervisors.
    pub fn sweep(&self) {
        let entries = self.above.folders().into_iter().flat_map(fs::read_dir).flatten().flatten();
        for entry in entries {
            if entry.file_name().as_bytes().starts_with(self.prefix.as_bytes())
                && let Err(error) = children(&entry.path())
                    .chain([entry.path()])
                    .try_for_each(|it| super::remove(&it))
            {
                tracing::warn!(kind = ?error.kind(), "could not remove an old cgroup");
            }
        }
    }
}

fn writable(path: &Path) -> bool {
    rustix::fs::access(path, Access::WRITE_OK).is_ok()
}

/// The version 2 parent for a node in the cgroup `own`, in the hierarchy that is mounted at `top`.
fn unified(top: &Path, own: &Path) -> Option<Cgroup> {
    let list = |folder: &Path, file| fs::read_to_string(folder.join(file)).unwrap_or_default();
    let offers = |folder: &Path| {
        let controllers = list(folder, "cgroup.controllers");
        controllers.split_whitespace().any(|name| matches!(name, "cpu" | "memory" | "pids"))
            && writable(&folder.join("cgroup.subtree_control"))
    };
    let parent = if own.ends_with(LEAF) {
        own.parent()?
    } else if offers(own) && list(own, "cgroup.procs").trim() == std::process::id().to_string() {
        fs::create_dir_all(own.join(LEAF)).ok()?;
        set(&own.join(LEAF), "cgroup.procs", 0).ok()?;
        own
    } else if offers(top) && !top.join("cgroup.type").exists() {
        // The node shares its cgroup, with a login shell perhaps. But it may write to the system's
        // topmost one, the only one with no type, which can have both processes and children.
        top
    } else {
        return None;
    };
    let enabled = |name| set(parent, "cgroup.subtree_control", format_args!("+{name}")).is_ok();
    let [memory, cpu, pids] =
        ["memory", "cpu", "pids"].map(|it| enabled(it).then(|| parent.into()));
    Some(Cgroup {
        unified: true,
        cpu,
        cpuacct: Some(parent.into()),
        memory,
        pids,
        ..Cgroup::default()
    })
}

/// Where the hierarchy with `controller` is mounted, and this process's folder in it. The empty
/// name stands for version 2.
fn locate(mounts: &str, memberships: &str, controller: &str) -> Option<(PathBuf, PathBuf)> {
    let names = |list: &str| list.split(',').any(|name| name == controller);
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        names(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().rev().find_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let fits = match source.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_empty(),
            ["cgroup", _, options] => names(options),
            _ => false,
        };
        let mut fields = mount.split(' ').skip(3);
        let (root, top) = (fields.next()?, Path::new(fields.next()?));
        let below = own.strip_prefix(root).ok().filter(|below| fits && !below.starts_with(".."))?;
        Some((top.to_owned(), top.join(below)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_own_cgroup_is_found_in_shared_and_partial_hierarchies() {
        let mounts = "\
            30 25 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n\
            31 25 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
            33 25 0:29 /box /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";
        let memberships =
            "4:pids:/\n3:memory:/box/a\n2:cpuset:/\n1:cpu,cpuacct:/b\n0::/c:d.scope\n";
        let own = |controller| locate(mounts, memberships, controller).map(|(_, own)| own);
        assert_eq!(own("cpu"), Some("/sys/fs/cgroup/cpu,cpuacct/b".into()));
        assert_eq!(own("memory"), Some("/sys/fs/cgroup/memory/a".into()));
        assert_eq!(own(""), Some("/sys/fs/cgroup/unified/c:d.scope".into()));
        assert_eq!(own("pids"), None);
    }
}
