//! The cgroups by which the lab knows its processes, and in which nodes make their jobs' cgroups.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const TOP: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 4] = ["cpu", "cpuacct", "memory", "pids"];

/// One cgroup: a folder on version 2, and one in each controller's hierarchy on version 1.
#[derive(Debug, Clone)]
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// A new one. On version 1 it lies under this process's, so that a cap on the tests holds.
    pub fn named(name: &OsStr) -> Self {
        if unified() {
            return Self(vec![Path::new(TOP).join(name)]);
        }
        let memberships = fs::read_to_string("/proc/self/cgroup").expect("this process's cgroups");
        let folders = memberships.lines().filter_map(|line| {
            let (controllers, own) = line.split_once(':')?.1.split_once(":/")?;
            let controller = controllers.split(',').find(|name| CONTROLLERS.contains(name))?;
            let top = Path::new(TOP).join(controller);
            // In a container, the hierarchy may be mounted from our own cgroup down.
            Some(if top.join(own).is_dir() { top.join(own) } else { top }.join(name))
        });
        let folders: Vec<_> = folders.collect();
        assert!(!folders.is_empty(), "the lab needs cgroups at {TOP}");
        Self(folders)
    }

    pub fn folders(&self) -> &[PathBuf] {
        &self.0
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.iter().map(|folder| folder.join(name)).collect())
    }

    pub fn create(&self) -> &Self {
        for folder in &self.0 {
            if unified() {
                for controller in ["+cpu", "+memory", "+pids"] {
                    // A node says for itself which limits it cannot enforce.
                    fs::write(folder.with_file_name("cgroup.subtree_control"), controller).ok();
                }
            }
            fs::create_dir_all(folder).expect("the lab needs cgroups that root may write");
        }
        self
    }

    /// Lets `user` make cgroups in it.
    pub fn delegate(&self, user: u32) {
        for folder in &self.0 {
            let files = ["", "tasks", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"];
            for path in files.map(|file| folder.join(file)).iter().filter(|path| path.exists()) {
                std::os::unix::fs::chown(path, Some(user), Some(user)).expect("a delegated cgroup");
            }
        }
    }

    /// `program`, to be run in it.
    pub fn command(&self, program: &str) -> Command {
        let file = if unified() { "cgroup.procs" } else { "tasks" };
        let script =
            r#"while [ "$1" != -- ]; do echo 0 >"$1" || exit; shift; done; shift; exec "$@""#;
        let mut command = Command::new("sh");
        command.args(["-c", script, "join"]).args(self.0.iter().map(|folder| folder.join(file)));
        command.args(["--", program]);
        command
    }

    /// Every cgroup below it.
    pub fn descendants(&self) -> Vec<PathBuf> {
        self.0.iter().flat_map(|folder| below(folder)).collect()
    }

    /// Every process in or below it.
    pub fn processes(&self) -> Vec<u32> {
        let folders = below(&self.0[0]).into_iter().chain([self.0[0].clone()]);
        let lists = folders.flat_map(|folder| fs::read_to_string(folder.join("cgroup.procs")));
        lists.collect::<String>().lines().flat_map(str::parse).collect()
    }
}

fn below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let children = entries.map(|entry| entry.path()).filter(|path| path.is_dir());
    children.flat_map(|child| below(&child).into_iter().chain([child])).collect()
}

fn unified() -> bool {
    Path::new(TOP).join("cgroup.controllers").exists()
}
