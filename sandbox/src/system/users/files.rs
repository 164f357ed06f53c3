//! Gives files to a job's users, and takes them back. Only a process that holds the range can.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid, XattrFlags};
use rustix::io::Errno;

use crate::ids::IdMap;
use crate::owners::{CAPABILITY_ATTRIBUTE, Capabilities, Owners, Ownership, PathKey};
use crate::system::tree;

const SET_ID_BITS: u32 = 0o6000;

/// Applies the table `owners` to `top`.
pub(crate) fn set_owners(top: &Path, owners: &Owners, ids: &IdMap) -> io::Result<()> {
    let root = ids.on_host((0, 0));
    let moves_others = owners.others_are_roots && root != (ids.users.owner, ids.groups.owner);
    if owners.listed.is_empty() && !moves_others {
        return Ok(());
    }
    tree::inspect_labelled(top, PathKey::TOP, PathKey::child, |folder, name, stat, key| {
        let Some(wanted) = owners.listed.get(key) else {
            if moves_others && (stat.st_uid, stat.st_gid) != root {
                tree::chown(folder, name, root)?;
            }
            return Ok(());
        };
        let entry = Entry::open(folder, name)?;
        entry.chown(ids.on_host((wanted.uid, wanted.gid)))?;
        entry.chmod(wanted.mode)?;
        wanted.capabilities.map_or(Ok(()), |it| entry.set_capabilities(&it.only_under(root.0)))
    })
}

/// Makes all that a job's users own in `top` the node's again, and clears its programs' set-id
/// bits. What that loses is noted in `owners`, if there is such a table.
pub(crate) fn take_back(
    top: &Path,
    ids: &IdMap,
    mut owners: Option<&mut Owners>,
) -> io::Result<()> {
    let IdMap { users, groups } = ids;
    let is_the_jobs =
        |stat: &Stat| stat.st_uid == users.owner || users.in_range(stat.st_uid).is_some();
    let in_range = |stat: &Stat| (users.in_range(stat.st_uid), groups.in_range(stat.st_gid));
    // A file with several names has been taken back by the time that its second is met.
    let mut linked = HashMap::new();
    tree::inspect_labelled(top, PathKey::TOP, PathKey::child, |folder, name, stat, key| {
        if let (Some(owners), Some(ownership)) = (&mut owners, linked.get(&stat.st_ino)) {
            owners.listed.insert(*key, *ownership);
            return Ok(());
        }
        let is_plain = |stat: &Stat| in_range(stat) == (None, None) && !has_bits(stat, SET_ID_BITS);
        let may_have_capabilities = owners.is_some() && has_bits(stat, 0o111);
        if is_plain(stat) && !may_have_capabilities {
            return Ok(());
        }
        // Another job may be changing a folder that both can write.
        let entry = match Entry::open(folder, name) {
            Ok(entry) if is_the_jobs(&entry.stat) => entry,
            Ok(_) | Err(Errno::NOENT) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let (stat, (uid, gid)) = (&entry.stat, in_range(&entry.stat));
        let capabilities = may_have_capabilities.then(|| entry.capabilities()).flatten();
        if is_plain(stat) && capabilities.is_none() {
            return Ok(());
        }
        let mode = stat.st_mode & 0o7777;
        if let Some(owners) = &mut owners {
            let (uid, gid) = (uid.unwrap_or(users.own), gid.unwrap_or(groups.own));
            let ownership = Ownership { uid, gid, mode, capabilities };
            owners.listed.insert(*key, ownership);
            linked.extend(tree::is_shared_file(stat).then_some((stat.st_ino, ownership)));
        }
        if has_bits(stat, SET_ID_BITS) {
            entry.chmod(mode & !SET_ID_BITS)?;
        }
        entry.chown((users.owner, gid.map_or(stat.st_gid, |_| groups.owner)))
    })
}

/// Whether this is a regular file with any of these mode `bits`.
fn has_bits(stat: &Stat, bits: u32) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_mode & bits != 0
}

/// A handle on a file of any kind. Nothing that is done through it follows a link.
struct Entry {
    handle: OwnedFd,
    stat: Stat,
}

impl Entry {
    fn open(folder: BorrowedFd, name: &CStr) -> Result<Self, Errno> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::openat(folder, name, flags, Mode::empty())?;
        Ok(Self { stat: rustix::fs::fstat(&handle)?, handle })
    }

    /// For the calls that take no such handle.
    fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd())
    }

    /// This also clears a program's set-user-id bit and its capabilities.
    fn chown(&self, (uid, gid): (u32, u32)) -> io::Result<()> {
        let gid = (gid != self.stat.st_gid).then(|| Gid::from_raw(gid));
        let uid = Some(Uid::from_raw(uid));
        Ok(rustix::fs::chownat(&self.handle, "", uid, gid, AtFlags::EMPTY_PATH)?)
    }

    fn chmod(&self, mode: u32) -> io::Result<()> {
        if !FileType::from_raw_mode(self.stat.st_mode).is_symlink() {
            rustix::fs::chmod(self.path(), Mode::from_raw_mode(mode))?;
        }
        Ok(())
    }

    fn capabilities(&self) -> Option<Capabilities> {
        let mut attribute = [0; 24];
        let length =
            rustix::fs::getxattr(self.path(), CAPABILITY_ATTRIBUTE, &mut attribute).ok()?;
        Capabilities::parse(&attribute[..length])
    }

    fn set_capabilities(&self, attribute: &[u8]) -> io::Result<()> {
        if !FileType::from_raw_mode(self.stat.st_mode).is_file() {
            return Ok(());
        }
        match rustix::fs::setxattr(
            self.path(),
            CAPABILITY_ATTRIBUTE,
            attribute,
            XattrFlags::empty(),
        ) {
            // The program still runs, as it does under Docker on such a file system.
            Ok(()) | Err(Errno::NOTSUP) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
