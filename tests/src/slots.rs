//! Tells the empty slots that a node keeps for its next jobs from what a job has left behind.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The parts of a node's slots that have no job.
#[derive(Debug, Default)]
pub struct EmptySlots {
    /// Children of the spawner, which have this name only between jobs.
    pub supervisors: Vec<u32>,
    /// At most one child of each supervisor: an init that has never had a job or a child.
    pub standbys: Vec<u32>,
}

impl EmptySlots {
    /// Finds them among `processes`. A node with no `spawner` has none.
    pub fn among(processes: &[u32], spawner: Option<u32>) -> Self {
        let children = |parent: u32, name: &'static str| {
            processes.iter().copied().filter(move |pid| parent_if_named(*pid, name) == Some(parent))
        };
        let supervisors: Vec<_> =
            spawner.into_iter().flat_map(|spawner| children(spawner, "pitchin-slot")).collect();
        let standbys = supervisors.iter().filter_map(|it| children(*it, "pitchin-standby").next());
        Self { standbys: standbys.collect(), supervisors }
    }

    /// Whether the process `pid` is one of them.
    pub fn has(&self, pid: u32) -> bool {
        self.supervisors.contains(&pid) || self.standbys.contains(&pid)
    }

    /// Removes their cgroups from `cgroups`, with the parent that holds those to a total. A slot's
    /// cgroup holds no process but a standby, and there are no more of them than supervisors.
    pub fn discount(&self, cgroups: &mut Vec<PathBuf>) {
        let is_empty_slot = |folder: &&PathBuf| {
            let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            slot_name(folder).is_some()
                && members.lines().flat_map(str::parse).all(|pid| self.standbys.contains(&pid))
        };
        let theirs: Vec<_> = cgroups.iter().filter(is_empty_slot).cloned().collect();
        let names: BTreeSet<_> = theirs.iter().map(|folder| slot_name(folder)).collect();
        if names.len() <= self.supervisors.len() {
            cgroups.retain(|folder| {
                !theirs.iter().any(|it| it == folder || it.parent() == Some(folder))
            });
        }
    }
}

fn slot_name(cgroup: &Path) -> Option<&str> {
    Some(cgroup.file_name()?.to_str()?.split_once("slot-")?.1)
}

/// The parent of the process `pid`, if that process is called `name`.
pub fn parent_if_named(pid: u32, name: &str) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.split_once(&format!("({name}) "))?.1.split(' ').nth(1)?.parse().ok()
}
