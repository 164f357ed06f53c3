//! Why a node on Linux has no cgroup in which to limit its jobs. These calls block.

use std::fs;
use std::path::Path;

/// The controllers that cap a job's cores, memory and processes.
const NEEDED: [&str; 3] = ["cpu", "memory", "pids"];

/// Why a node cannot use cgroups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hindrance {
    /// No systemd runs here, so nothing delegates cgroups.
    NoManager,
    /// The cgroups are of version 1, which systemd does not delegate to users.
    Version1,
    /// The kernel does not offer these controllers at all.
    NotInKernel(Vec<&'static str>),
    /// systemd does not delegate these controllers to user managers.
    Withheld(Vec<&'static str>),
    /// The node was started in a cgroup in which it may not create others.
    NotDelegated,
}

/// The first reason that applies to this user on this computer.
pub fn hindrance() -> Hindrance {
    hindrance_under(Path::new("/"), super::service::user_id())
}

fn hindrance_under(root: &Path, user: Option<u32>) -> Hindrance {
    let top = root.join("sys/fs/cgroup");
    let lacking = |folder: &Path| {
        let offered = fs::read_to_string(folder.join("cgroup.controllers")).ok()?;
        let lacks = |name: &&str| !offered.split_whitespace().any(|it| it == *name);
        Some(NEEDED.into_iter().filter(lacks).collect::<Vec<_>>())
    };
    let manager = user.map(|id| top.join(format!("user.slice/user-{id}.slice/user@{id}.service")));
    match (lacking(&top), manager.and_then(|folder| lacking(&folder))) {
        _ if !root.join("run/systemd/system").exists() => Hindrance::NoManager,
        (None, _) => Hindrance::Version1,
        (Some(absent), _) if !absent.is_empty() => Hindrance::NotInKernel(absent),
        (_, Some(withheld)) if !withheld.is_empty() => Hindrance::Withheld(withheld),
        _ => Hindrance::NotDelegated,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_hindrance_from_the_kernel_down_is_named() {
        let root = tempfile::tempdir().unwrap();
        let after = |file: &str, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            hindrance_under(root.path(), Some(7))
        };
        let top = "sys/fs/cgroup/cgroup.controllers";
        let own = "sys/fs/cgroup/user.slice/user-7.slice/user@7.service/cgroup.controllers";
        assert_eq!(after("other", ""), Hindrance::NoManager);
        assert_eq!(after("run/systemd/system", ""), Hindrance::Version1);
        assert_eq!(after(top, "cpuset cpu pids"), Hindrance::NotInKernel(vec!["memory"]));
        assert_eq!(after(top, "cpuset cpu memory pids"), Hindrance::NotDelegated);
        assert_eq!(after(own, "cpuset memory pids"), Hindrance::Withheld(vec!["cpu"]));
    }
}
