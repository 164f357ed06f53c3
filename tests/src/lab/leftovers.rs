//! What a job has left behind on a computer.

use std::fs;
use std::hash::{BuildHasher, RandomState};

use super::wait::patiently;
use super::{Node, Ran};

/// Where a node moves itself on cgroups version 2.
pub(super) const NODE_CGROUP: &str = "pitchin-node";

/// Text that is nowhere yet, to put in a job's input, command and output.
pub fn marker() -> String {
    format!("marker{:016x}", RandomState::new().hash_one(0))
}

impl Node {
    /// Each trace of jobs here: `marker` in the home's names or bytes, an attempt's folder, a
    /// process that is not the node, a mount in the home, a cgroup. An empty slot is no trace. No
    /// command may be running.
    pub fn leftovers(&self, marker: &str) -> Vec<String> {
        let search = r#"
            find "$1" -name "*$2*" -printf 'name %p\n'
            find "$1/work" -mindepth 1 -maxdepth 1 -printf 'folder %p\n'
            grep -rlaF -D skip -e "$2" "$1" | sed 's/^/bytes in /'"#;
        let home = self.home();
        let found =
            Ran::of(self.root_command("sh").args(["-c", search, "sh"]).arg(&home).arg(marker));
        let mut traces: Vec<_> = found.text().lines().map(String::from).collect();

        for pid in self.other_processes() {
            let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            traces.push(format!("process {pid}: {}", words.replace('\0', " ")));
        }
        let mounts = fs::read_to_string(self.proc("mounts")).expect("the host's mounts");
        let inside = mounts.lines().filter(|line| line.contains(&format!("{}/", home.display())));
        traces.extend(inside.map(|line| format!("mount {line}")));
        let mut cgroups = [self.service.descendants(), self.session.descendants()].concat();
        self.slots().discount(&mut cgroups);
        let cgroups = cgroups.iter().filter(|folder| !folder.ends_with(NODE_CGROUP));
        traces.extend(cgroups.map(|folder| format!("cgroup {}", folder.display())));
        traces
    }

    /// Waits until there are no [`Self::leftovers`].
    #[track_caller]
    pub fn assert_nothing_remains(&self, marker: &str) {
        let mut traces = Vec::new();
        patiently(|| {
            traces = self.leftovers(marker);
            traces.is_empty().then_some(())
        });
        assert!(traces.is_empty(), "left on {}: {traces:#?}", self.name());
    }
}
