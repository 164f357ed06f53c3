//! The supervisor's work on a job's folders: it makes them the job's before the start, and the
//! node's again after the end. A persistent sandbox's files keep their owners.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::inputs::{self, Overlay};
use super::{Container, cache_owners, layer, persistence, project};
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
    /// Whether they hold the files of an earlier run.
    pub is_resumed: bool,
}

/// Lays out the attempt's folder, and moves this process into it. It fails with `Interrupted` if an
/// order to stop comes on `control`. A folder `has_scratch` if that was made ahead of the job.
pub(in crate::linux) fn prepare(
    plan: &Plan,
    has_scratch: bool,
    control: BorrowedFd,
) -> io::Result<Prepared> {
    let container = &plan.container;
    // Nobody on the host may reach a set-user-id file that the job makes.
    fs::set_permissions(&plan.folder, Permissions::from_mode(0o700))
        .and_then(|()| std::env::set_current_dir(&plan.folder))
        .step("enter the job's folder")?;
    let is_resumed = container.mode.persistent && persistence::has_earlier_run()?;
    if is_resumed {
        persistence::restore_work(container).step("give the files in /work to their owners")?;
    } else {
        lay_out(container, has_scratch)?;
    }
    if container.mode.project.is_some() {
        project::create(container.borrowed).step("make the project's folder")?;
    }
    let overlay = match (container.mode.persistent, is_resumed) {
        (false, _) => inputs::unshare(plan, control),
        (true, false) => {
            inputs::make_own(plan, control).and_then(|()| persistence::keep()).map(|()| None)
        }
        // Any hard links are the sandbox's own by now.
        (true, true) => Ok(None),
    };
    let overlay = overlay.step("give the job its shared inputs")?;
    restore_caches(container).step("give a cache's files to their owners")?;
    Ok(Prepared { overlay, is_resumed })
}

/// Makes `scratch`, and gives it and the inputs to the job.
fn lay_out(container: &Container, has_scratch: bool) -> io::Result<()> {
    if container.mode.persistent {
        // A first start may have been cut short.
        tree::remove("scratch".as_ref())
            .and_then(|()| fs::set_permissions("work", Permissions::from_mode(0o755)))
            .step("lay out the job's folder")?;
    }
    if !has_scratch {
        make_scratch(container)?;
    }
    if let Some(owner) = container.borrowed {
        tree::hand_over("work".as_ref(), owner).step("give the job its files")?;
    }
    Ok(())
}

/// Makes `scratch` in the current folder, and gives it to the job's root.
pub(super) fn make_scratch(container: &Container) -> io::Result<()> {
    let scratch = Path::new("scratch");
    layer::scratch(scratch, &container.base, container.system_owner())
        .step("lay out the job's root")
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
        let work = match container.ids() {
            _ if container.mode.workspace => Ok(()),
            ids if container.mode.persistent => persistence::take_back_work(ids),
            Some(ids) => files::take_back("work".as_ref(), ids, None),
            None => Ok(()),
        };
        let Some(ids) = container.ids() else { return flattened.and(work) };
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
        // One that fails does not keep the others from their turn.
        caches.chain(layer).chain([work]).fold(flattened, Result::and)
    }
}

/// Does the same for what the job wrote outside `/work`, so that the node can remove it without a
/// helper. The result need not wait for this.
pub(in crate::linux) fn take_back_scratch(plan: &Plan) -> io::Result<()> {
    let scratch = Path::new(&plan.folder).join("scratch");
    match plan.container.ids() {
        _ if plan.container.mode.persistent => Ok(()),
        Some(ids) if plan.container.borrowed.is_none() => files::take_back(&scratch, ids, None),
        _ => Ok(()),
    }
}
