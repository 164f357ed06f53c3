//! What takes the place of `linux` on macOS and Windows, where only the engine runs jobs. A job
//! never touches these systems' disks itself, so plain calls can tidy up after it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fs, io};

use protocol::ids::Blake3;
use protocol::job::Limit;
use protocol::resources::Resources;

use crate::cleanup::Ran;
use crate::image::Root;
use crate::pool::Control;
use crate::step::Step;
use crate::unavailable::{BuiltinUnavailable, NoImages, VmUnavailable};
use crate::{HostState, Io, Job, Options, Report, VmChoice};

/// Makes the back ends that do not exist on this system impossible to construct.
enum Never {}

pub(crate) struct Site {
    /// As in [`Options::state`], with no link in it.
    pub state: PathBuf,
}

impl Site {
    pub fn open(options: &Options) -> io::Result<Self> {
        let state = fs::create_dir_all(&options.state).and_then(|()| options.state.canonicalize());
        Ok(Self { state: state.step(format_args!("open {}", options.state.display()))? })
    }

    /// There is no `host` image here, so it never changes.
    pub fn host_state(&self) -> io::Result<HostState> {
        Ok(HostState { fingerprint: Blake3([0; 32]), last_change: SystemTime::UNIX_EPOCH })
    }

    /// There are no cgroups here, so the pool alone enforces it.
    pub fn set_capacity(&self, _: &Resources) {}

    /// Only the built-in back end has slots.
    pub fn slot_reuses(&self) -> u64 {
        0
    }

    pub async fn close(&self) {}
}

pub(crate) struct Builtin {
    pub host_image: bool,
    pub no_images: Option<NoImages>,
    pub gpus: u32,
    pub hard_limits: Vec<Limit>,
    never: Never,
}

impl Builtin {
    pub async fn probe(_: Arc<Site>) -> Result<Self, BuiltinUnavailable> {
        Err(BuiltinUnavailable::NotLinux)
    }

    pub async fn run(&self, _: &Job, _: &Root, _: Io, _: &Control) -> Ran {
        match self.never {}
    }

    pub async fn set_up(&self, _: &Job, _: &Root, _: Io, _: &Control) -> Report {
        match self.never {}
    }
}

pub(crate) struct Vm(Never);

impl Vm {
    pub async fn probe(_: Arc<Site>, _: VmChoice) -> Result<Self, VmUnavailable> {
        Err(VmUnavailable::NotLinux)
    }

    pub async fn run(&self, _: &Job, _: &Root, _: Io, _: &Control) -> Report {
        match self.0 {}
    }
}

/// The engine's results are unpacked open to their owner.
pub(crate) fn reopen_results(_: &Path) -> io::Result<()> {
    Ok(())
}
