//! The host user that a job starts as, and that owns its files before and after it runs.
//!
//! It is the node's own user. A job is never the host's root, so a node that runs as root borrows
//! an id that no account has: nothing else on the computer can then signal a job or read its files.

use std::ops::Range;
use std::sync::OnceLock;

/// Ids that neither distributions, systemd nor `/etc/subuid` hand out. The second range is for
/// a node inside a container that has only 65,536 ids.
const UNASSIGNED: [Range<u32>; 2] = [0x7069_7400..0x7069_7500, 65_520..65_530];

/// A user and a group of the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Owner {
    /// The user's id.
    pub uid: u32,
    /// The group's id.
    pub gid: u32,
}

impl Owner {
    /// The owner on this computer.
    pub fn get() -> Self {
        static OWNER: OnceLock<Owner> = OnceLock::new();
        *OWNER.get_or_init(|| {
            let node = Self::node();
            let borrowed = if node.uid == 0 { spare_id() } else { None };
            borrowed.map_or(node, |id| Self { uid: id, gid: id })
        })
    }

    /// Whether it is not the node's own user, so that files have to be handed over to it.
    pub fn is_borrowed(self) -> bool {
        self.uid != Self::node().uid
    }

    #[cfg(unix)]
    fn node() -> Self {
        Self { uid: rustix::process::geteuid().as_raw(), gid: rustix::process::getegid().as_raw() }
    }

    /// Windows has no such ids, and runs jobs only in an engine's virtual machine.
    #[cfg(not(unix))]
    fn node() -> Self {
        Self { uid: 1000, gid: 1000 }
    }
}

/// Makes a folder that one job after another can write, unless it is there.
pub fn make_shared_folder(folder: &std::path::Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    #[cfg(unix)]
    {
        let Owner { uid, gid } = Owner::get();
        std::os::unix::fs::chown(folder, Some(uid), Some(gid))?;
        // A job may have locked the next one out.
        std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// `None` in a user namespace with one id, where root is really an ordinary user.
fn spare_id() -> Option<u32> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let maps = ["/proc/self/uid_map", "/proc/self/gid_map"].map(read);
    choose(&maps, &["/etc/passwd", "/etc/group"].map(read))
}

fn choose(maps: &[String], accounts: &[String]) -> Option<u32> {
    let listed = accounts.iter().flat_map(|file| file.lines());
    let taken: Vec<u32> = listed.filter_map(|line| line.split(':').nth(2)?.parse().ok()).collect();
    let mut ids = UNASSIGNED.into_iter().flatten();
    ids.find(|id| !taken.contains(id) && maps.iter().all(|map| is_mapped(map, *id)))
}

/// A system without user namespaces has no map, and every id.
pub(crate) fn is_mapped(map: &str, id: u32) -> bool {
    let covers = |line: &str| {
        let numbers: Vec<u32> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if id >= first && id - first < count)
    };
    map.is_empty() || map.lines().any(covers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_borrows_an_id_that_exists_and_that_no_account_has() {
        let chosen = |map: &str, passwd: &str| choose(&[map.into()], &[passwd.into()]);
        assert_eq!(chosen("0 0 4294967295", "root:x:0:0"), Some(0x7069_7400));
        assert_eq!(chosen("0 1000 1\n1 100000 65536", "odd:x:65520:1"), Some(65_521));
        assert_eq!(chosen("0 1000 1", ""), None);
    }
}
