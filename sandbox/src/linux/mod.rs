//! All that needs Linux: the builtin and vm back ends, and the supervisor that they share.

pub(crate) mod builtin;
mod cgroup;
mod disk;
mod etc;
mod host_state;
mod supervisor;
mod trial;
pub(crate) mod vm;

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use builtin::Builtin;
use protocol::resources::Resources;
use protocol::units::Bytes;
pub(crate) use vm::Vm;

use self::supervisor::slots::Slots;
use self::supervisor::spawner::{self, Spawner};
use crate::step::Step;
use crate::system::{handles, id_range, processes, remove_folder, signals, sys, tree, users};
use crate::{FileServer, Options, framing};

/// In one of the helper processes, which are this program under another name, never returns.
pub(crate) fn reexec(files: FileServer) {
    match std::env::args_os().next() {
        Some(name) if name == spawner::NAME => spawner::main(files),
        Some(name) if name == vm::guest::NAME && std::process::id() == 1 => vm::guest::main(),
        Some(name) if name == users::helper::NAME => users::helper::main(),
        _ => users::helper::allow(),
    }
}

/// In the node's state, the empty folder on which each slot mounts its stage.
const STAGE: &str = "stage";

/// What all of one node's attempts have in common.
pub(crate) struct Site {
    /// As in [`Options::state`], with no link in it.
    pub state: PathBuf,
    /// As in [`Options::hidden`], with the state and the user's own home folder.
    hidden: Vec<PathBuf>,
    etc: Arc<etc::HostEtc>,
    disk_reserve: Bytes,
    cgroups: cgroup::Parents,
    spawner: Spawner,
    slots: Arc<Slots>,
}

impl Site {
    /// Finds where cgroups can be made, and removes this node's old slots. Mounts need no sweep:
    /// they exist only in a job's own namespace, and go with it.
    pub fn open(options: &Options) -> io::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(options.state.join(STAGE));
        let state = made.and_then(|()| options.state.canonicalize());
        let state = state.step(format_args!("open {}", options.state.display()))?;
        let cgroups = cgroup::Parents::find(&state);
        cgroups.sweep();
        // A service account's home can be a system folder such as /usr/sbin, which it does not own.
        let me = rustix::process::geteuid().as_raw();
        let home =
            std::env::home_dir().filter(|home| home.metadata().is_ok_and(|it| it.uid() == me));
        let hidden = options.hidden.iter().cloned().chain(home).chain([state.clone()]);
        let hidden = hidden.filter_map(|folder| folder.canonicalize().ok()).collect();
        Ok(Self {
            etc: Arc::new(etc::HostEtc::new(state.join("etc"))),
            slots: Arc::new(Slots::open(state.join("slots"))?),
            state,
            hidden,
            disk_reserve: options.disk_reserve,
            cgroups,
            spawner: Spawner::default(),
        })
    }

    /// Has the kernel hold the jobs that are running now to `capacity`.
    pub fn set_capacity(&self, capacity: &Resources) {
        self.cgroups.set_total(capacity);
        self.slots.set_capacity(*capacity);
    }

    /// How many jobs have found a slot waiting for them.
    pub fn slot_reuses(&self) -> u64 {
        self.slots.reuses()
    }

    /// Ends the slots that wait for a job.
    pub async fn close(&self) {
        self.slots.close().await;
    }
}

/// Undoes a job's `chmod` of `work` and `work/out`, so that the node can reach its results.
/// The job has ended, so nothing can put a link in the place of what was looked at.
pub(crate) fn reopen_results(work: &Path) -> io::Result<()> {
    for folder in [work, &work.join("out")] {
        match folder.symlink_metadata() {
            Ok(found) if found.is_dir() && found.mode() & 0o700 != 0o700 => {
                fs::set_permissions(folder, Permissions::from_mode(found.mode() & 0o777 | 0o700))?;
            }
            _ => {}
        }
    }
    Ok(())
}
