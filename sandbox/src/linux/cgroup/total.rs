//! The cgroup above the owner's jobs, which holds them together to the node's capacity.
//!
//! It exists only while it has a slot in it: each supervisor makes it if need be, and tries to
//! remove it at the end.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use protocol::job::Ending;
use protocol::resources::Resources;
use protocol::units::Bytes;

use super::{Cgroup, allow, number, quota, set, set_quota};
use crate::step::Step;

/// The highest cap on memory that is set. Version 1 shows a higher number where there is none.
const MAX_MEMORY: u64 = 1 << 60;

impl Cgroup {
    pub(super) fn parent(&self) -> Self {
        self.map(|folder| folder.parent().unwrap_or(folder).into())
    }

    /// Makes this cgroup's folders, and the parent that holds it to `total`.
    pub(super) fn create_within(&self, total: &Resources) -> io::Result<()> {
        self.create_in_parent()?.set_total(total)
    }

    /// The same after a job. The capacity may have changed since that started, so `total` is only for
    /// a parent that is new.
    pub(super) fn create_again_within(&self, total: &Resources) -> io::Result<()> {
        let parent = self.create_in_parent()?;
        if parent.has_total() { Ok(()) } else { parent.set_total(total) }
    }

    /// Makes this cgroup's folders, and gives their parent.
    fn create_in_parent(&self) -> io::Result<Self> {
        self.folders().into_iter().try_for_each(make_with_parent).step("make a cgroup")?;
        let parent = self.parent();
        if self.unified {
            let wanted =
                [("+cpu", &parent.cpu), ("+memory", &parent.memory), ("+pids", &parent.pids)];
            for (controller, folder) in wanted {
                if let Some(folder) = folder {
                    set(folder, "cgroup.subtree_control", controller)?;
                }
            }
        }
        Ok(parent)
    }

    /// Whether a parent has been given its caps.
    fn has_total(&self) -> bool {
        number(&self.memory, self.memory_cap_file(), "").is_some_and(|bytes| bytes <= MAX_MEMORY)
            || self.cpu.as_ref().is_some_and(|folder| self.quota_of(folder).is_some())
    }

    fn memory_cap_file(&self) -> &'static str {
        if self.unified { "memory.max" } else { "memory.limit_in_bytes" }
    }

    /// Sets the caps of a parent, where they differ from `total`.
    pub(super) fn set_total(&self, total: &Resources) -> io::Result<()> {
        if let Some(folder) = &self.memory {
            let file = self.memory_cap_file();
            let page = rustix::param::page_size() as u64;
            let bytes = total.memory.0.min(MAX_MEMORY) / page * page;
            if number(&self.memory, file, "") != Some(bytes) {
                // Version 1 refuses less than is in use. The pool then kills jobs until it fits.
                allow(ErrorKind::ResourceBusy, set(folder, file, bytes))?;
            }
        }
        if let Some(folder) = &self.cpu {
            let wanted = quota(total.cpus);
            if self.quota_of(folder) != Some(wanted) {
                if !self.unified {
                    self.lower_children(folder, wanted);
                }
                set_quota(folder, self.unified, wanted)?;
            }
        }
        Ok(())
    }

    /// Version 1 refuses a quota that is below a child's.
    fn lower_children(&self, folder: &Path, most: u64) {
        for child in children(folder).filter(|child| self.quota_of(child) > Some(most)) {
            // It may have ended meanwhile.
            set_quota(&child, false, most).ok();
        }
    }

    fn quota_of(&self, folder: &Path) -> Option<u64> {
        let file = if self.unified { "cpu.max" } else { "cpu.cfs_quota_us" };
        fs::read_to_string(folder.join(file)).ok()?.split_whitespace().next()?.parse().ok()
    }

    /// The job's ending if the kernel has killed one of its processes for memory: out of memory if
    /// it reached its own `limit`, and evicted if all jobs together reached the total.
    pub fn memory_ending(&self, limit: Bytes) -> Option<Ending> {
        if !self.ran_out_of_memory() {
            return None;
        }
        let reached_limit = || match self.unified {
            true => number(&self.memory, "memory.events", "oom ") > Some(0),
            // The charge that failed can be of several pages.
            false => self.peak_memory() >= Some(limit - Bytes::mib(1)),
        };
        let evicted = self.total.is_some_and(|total| limit >= total.memory || !reached_limit());
        Some(if evicted { Ending::Evicted } else { Ending::OutOfMemory })
    }
}

pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// A job that ends can remove the parent between the two steps, so they are tried again.
fn make_with_parent(folder: &Path) -> io::Result<()> {
    let make = || {
        allow(ErrorKind::AlreadyExists, fs::create_dir(folder.parent().unwrap_or(folder)))?;
        fs::create_dir(folder)
    };
    (0..100).find_map(|_| make().ok()).map_or_else(make, Ok)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewed_cgroup_does_not_bring_back_an_old_total() {
        let cap_after_renewal = |before: &str| {
            let parent = tempfile::tempdir().unwrap();
            let cap = parent.path().join("memory.limit_in_bytes");
            fs::write(&cap, before).unwrap();
            let cgroup = Cgroup { memory: Some(parent.path().join("slot")), ..Cgroup::default() };
            let old = Resources { memory: Bytes::gib(1), ..Resources::default() };
            cgroup.create_again_within(&old).unwrap();
            // Unlike a cgroup's file, this one keeps the end of a longer text.
            fs::read_to_string(cap).unwrap()[..10].to_owned()
        };
        assert_eq!(cap_after_renewal("4294967296"), "4294967296");
        assert_eq!(cap_after_renewal("9223372036854771712"), "1073741824");
    }
}
