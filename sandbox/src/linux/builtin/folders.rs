//! The supervisor's work on a job's folders: it makes them the job's before the start, and the
//! node's again after the end.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::inputs::{self, Overlay};
use super::users::{self, UserLimits};
use super::{Container, cache_owners, layer};
use crate::linux::supervisor::Plan;
use crate::linux::tree;
use crate::linux::users::files;
use crate::owners::{self, Owners};
use crate::process::Purpose;
use crate::step::Step;

/// In the attempt's folder, the owners of what a set-up step has changed.
pub(super) const LAYER_OWNERS: &str = "scratch/owners";

/// Folders that are ready for their job.
pub(in crate::linux) struct Prepared {
    overlay: Option<Overlay>,
}

/// Lays out the attempt's folder, and moves this process into it. It fails with `Interrupted` if an
/// order to stop comes on `control`.
pub(in crate::linux) fn prepare(plan: &Plan, control: BorrowedFd) -> io::Result<Prepared> {
    let container = &plan.container;
    rustix::process::umask(0o022.into());
    // Nobody on the host may reach a set-user-id file that the job makes.
    fs::set_permissions(&plan.folder, Permissions::from_mode(0o700))
        .and_then(|()| std::env::set_current_dir(&plan.folder))
        .step("enter the job's folder")?;
    layer::scratch("scratch".as_ref(), &container.base).step("lay out the job's root")?;
    if let Some(root) = container.system_owner() {
        tree::hand_over("scratch".as_ref(), root).step("give the job its files")?;
    }
    if let Some((uid, gid)) = container.borrowed {
        tree::hand_over("work".as_ref(), (uid, gid)).step("give the job its files")?;
        // Opening /dev/stdout checks the pipe's owner.
        for pipe in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
            std::os::unix::fs::fchown(pipe, Some(uid), Some(gid)).step("give the job its pipes")?;
        }
    } else if container.ids().is_none() {
        // The supervisor shares the job's user namespace and keeps its capabilities there, so no
        // `chmod` by the job can hide a file from the disk watchdog.
        users::enter_alone(&container.process)?;
        if let Some(limits) = plan.lent.then(UserLimits::open).flatten() {
            limits.ration_inotify();
        }
    }
    let overlay = inputs::unshare(plan, control).step("give the job its shared inputs")?;
    restore_caches(container).step("give a cache's files to their owners")?;
    Ok(Prepared { overlay })
}

fn restore_caches(container: &Container) -> io::Result<()> {
    let Some(ids) = container.ids() else { return Ok(()) };
    for folder in &container.attached {
        if let Some(table) = &folder.owners {
            let cache = folder.source.as_ref();
            files::set_owners(cache, &cache_owners::load(cache, table.as_ref())?, ids)?;
        }
    }
    Ok(())
}

impl Prepared {
    /// Leaves all that the node will read as the node's own files. Nothing of the job may run.
    pub fn take_back(self, container: &Container) -> io::Result<()> {
        let flattened = self.overlay.map_or(Ok(()), Overlay::flatten);
        let Some(ids) = container.ids() else { return flattened };
        let owners_of = |folder: &Path| {
            let mut owners = Owners::default();
            files::take_back(folder, ids, Some(&mut owners)).map(|()| owners)
        };
        let caches =
            container.attached.iter().filter_map(|it| Some((&it.source, it.owners.as_ref()?)));
        let caches = caches.map(|(cache, table)| {
            cache_owners::save(cache.as_ref(), &owners_of(cache.as_ref())?, table.as_ref())
        });
        let layer = (container.purpose == Purpose::Setup).then(|| {
            owners::save(LAYER_OWNERS.as_ref(), Some(&owners_of("scratch/upper".as_ref())?))
        });
        let work = files::take_back("work".as_ref(), ids, None);
        // One that fails does not keep the others from their turn.
        caches.chain(layer).chain([work]).fold(flattened, Result::and)
    }
}

/// Does the same for what the job wrote outside `/work`, so that the node can remove it without a
/// helper. The result need not wait for this.
pub(in crate::linux) fn take_back_scratch(plan: &Plan) -> io::Result<()> {
    let scratch = Path::new(&plan.folder).join("scratch");
    match plan.container.ids() {
        Some(ids) if plan.container.borrowed.is_none() => files::take_back(&scratch, ids, None),
        _ => Ok(()),
    }
}
