//! The range of host ids that this node gives to jobs, and the work that only its holder can do.
//!
//! Root holds every id. An ordinary user holds its range from `/etc/subuid` inside one user
//! namespace, which `newuidmap` sets up once and in which every id keeps the host's number.
//! Supervisors join that namespace. The node has threads and cannot, so it asks a [`helper`].

pub(crate) mod files;
pub(crate) mod helper;
pub(crate) mod namespace;
mod subordinate;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, io};

use self::helper::Task;
use super::tree;
use crate::ids::{IdMap, IdRange};
use crate::owner::{Owner, is_mapped};
use crate::owners::Owners;
use crate::unavailable::NoIdRange;

/// The range of a root node. It lies above the ids that `useradd`, systemd's containers, SSSD and
/// FreeIPA hand out by default.
const UNASSIGNED: IdRange =
    IdRange { first_uid: 0x7800_0000, first_gid: 0x7800_0000, count: 0x0700_0000 };

/// A range that has been seen to work.
struct Granted {
    range: IdRange,
    /// The namespace in which the node's user holds it, unless that user is root.
    namespace: Option<OwnedFd>,
}

fn granted() -> &'static Result<Granted, NoIdRange> {
    static GRANTED: OnceLock<Result<Granted, NoIdRange>> = OnceLock::new();
    GRANTED.get_or_init(|| if rustix::process::geteuid().is_root() { of_root() } else { of_user() })
}

fn of_root() -> Result<Granted, NoIdRange> {
    let IdRange { first_uid: first, count, .. } = UNASSIGNED;
    let covers = |path| {
        let map = fs::read_to_string(path).unwrap_or_default();
        is_mapped(&map, first) && is_mapped(&map, first + count - 1)
    };
    if !(covers("/proc/self/uid_map") && covers("/proc/self/gid_map")) {
        return Err(NoIdRange::InContainer);
    }
    let maps = IdMap::new((0, 0), Owner::get(), UNASSIGNED).job_maps();
    namespace::with_maps(&maps)?;
    Ok(Granted { range: UNASSIGNED, namespace: None })
}

fn of_user() -> Result<Granted, NoIdRange> {
    if !helper::can_start() {
        return Err(NoIdRange::NoHelper);
    }
    let (range, namespace) = subordinate::claim(Owner::get())?;
    Ok(Granted { range, namespace: Some(namespace) })
}

/// This node's range, or why it has none, with the step that fixes that. The first call blocks,
/// and its answer holds until the node restarts.
pub(crate) fn id_range() -> Result<IdRange, &'static NoIdRange> {
    granted().as_ref().map(|granted| granted.range)
}

/// Whether the range that this node holds is no longer its user's, so that the next start will be
/// unable to remove the files of those ids. It blocks.
pub(crate) fn is_range_revoked() -> bool {
    granted().as_ref().is_ok_and(|Granted { range, namespace }| {
        namespace.is_some() && subordinate::look_up(Owner::get()).ok() != Some(*range)
    })
}

/// The namespace that a process must join to hold the range, if any.
pub(crate) fn holding_namespace() -> Option<BorrowedFd<'static>> {
    granted().as_ref().ok()?.namespace.as_ref().map(AsFd::as_fd)
}

/// Gives the files in `top`, which are the node's, to their `owners`. It blocks.
pub(crate) fn set_owners(top: &Path, owners: Owners, ids: IdMap) -> io::Result<()> {
    let task = Task::SetOwners { top: top.into(), owners, ids };
    match holding_namespace() {
        Some(namespace) => helper::ask(namespace, &task),
        None => task.run(),
    }
}

/// Removes a folder that a job or an image has filled, whatever the owners and the modes in it.
/// A mount in it is detached, never entered. It blocks, and a folder that does not exist is no error.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    let denied = match tree::remove(folder) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => error,
        removed => return removed,
    };
    let namespace = holding_namespace().ok_or(denied)?;
    helper::ask(namespace, &Task::Remove(folder.into()))
}
