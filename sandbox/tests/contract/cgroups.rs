//! A cgroup for one test's node, as a service manager would give it. All that the node starts
//! stays under it, which shows what a job has left behind.

use std::fs;
use std::path::{Path, PathBuf};

const TOP: &str = "/sys/fs/cgroup";

/// The node's cgroup in each hierarchy.
pub struct Cgroups(pub Vec<PathBuf>);

impl Cgroups {
    /// Makes them, and delegates them to `owner`.
    pub fn new(name: &str, owner: u32) -> Self {
        let top = Path::new(TOP);
        let mut folders = Vec::new();
        if top.join("cgroup.controllers").exists() {
            fs::write(top.join("cgroup.subtree_control"), "+cpu +memory +pids").unwrap();
            folders.push(top.join(name));
        }
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let (controllers, own) = line.split_once(':').unwrap().1.split_once(":/").unwrap();
            if controllers.split(',').any(|it| ["cpu", "cpuacct", "memory", "pids"].contains(&it)) {
                // A container sees its own cgroup at the top of the hierarchy.
                let places = [top.join(controllers).join(own), top.join(controllers)];
                folders.extend(places.iter().find(|it| it.exists()).map(|it| it.join(name)));
            }
        }
        assert!(!folders.is_empty(), "needs cgroups at {TOP}");
        for folder in &folders {
            fs::create_dir(folder).expect("needs root, and cgroups that it can write to");
            for file in ["", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads", "tasks"] {
                if folder.join(file).exists() {
                    std::os::unix::fs::chown(folder.join(file), Some(owner), None).unwrap();
                }
            }
        }
        Self(folders)
    }

    /// The cgroups that the node has made for jobs.
    pub fn of_jobs(&self) -> Vec<PathBuf> {
        let below = self.0.iter().flat_map(|folder| descendants(folder));
        below.filter(|folder| !folder.ends_with("pitchin-node")).collect()
    }

    /// Every process under them.
    pub fn processes(&self) -> Vec<u32> {
        let folders = descendants(&self.0[0]).into_iter().chain([self.0[0].clone()]);
        let lists: String =
            folders.flat_map(|it| fs::read_to_string(it.join("cgroup.procs"))).collect();
        lists.lines().map(|pid| pid.parse().unwrap()).collect()
    }
}

/// The deepest first.
fn descendants(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let children = entries.map(|entry| entry.path()).filter(|path| path.is_dir());
    children.flat_map(|child| descendants(&child).into_iter().chain([child])).collect()
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in &self.0 {
            for folder in descendants(folder).iter().chain([folder]) {
                fs::remove_dir(folder).ok();
            }
        }
    }
}
