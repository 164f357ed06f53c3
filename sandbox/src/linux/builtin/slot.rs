//! The supervisor's side of a slot: the parts of a sandbox that outlast a job.
//!
//! A slot has the cgroup, the user, network and UTS namespaces, the [`Stage`] and the [`ImageRoot`].
//! Every job gets a new init, and with it new mount, PID and IPC namespaces. A slot that is kept
//! checks each of its parts after a job, replaces those that the job has marked, and starts the next
//! init ahead of need.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use protocol::job::Ending;
use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;

use super::network::Network;
use super::seccomp::Filter;
use super::stage::Stage;
use super::start::{Init, Shared, Streams};
use super::users::{self, UserLimits};
use super::{ImageRoot, RootSource, folders, mounts};
use crate::FileServer;
use crate::linux::supervisor::{Plan, Started};
use crate::linux::{sys, tree};
use crate::process::HOSTNAME;
use crate::step::Step;

/// It lives in the supervisor, whose own namespaces are the slot's.
pub(in crate::linux) struct Slot {
    /// What all of its jobs have in common. The folder of this plan is the slot's own.
    template: Plan,
    shared: Shared,
    /// The supervisor's mount namespace, which each init copies.
    mounts: File,
    stage: Stage,
    /// `None` if its job shares the computer's.
    network: Option<Network>,
    /// `None` on the `host` image, whose root each init builds.
    root: Option<Arc<ImageRoot>>,
    /// Whether the next job's `scratch` is in the slot's folder.
    has_scratch: bool,
    /// An init that has built its root, and waits for a job.
    standby: Option<Init>,
}

impl Slot {
    /// Makes a slot for jobs like that of `plan`, and moves this process into its namespaces.
    pub fn open(plan: &Plan, files: FileServer) -> io::Result<Self> {
        let container = &plan.container;
        rustix::process::umask(0o022.into());
        // It matters only to the next job, so a disk that is too full for it does not fail this one.
        plan.slot_folder.as_ref().map(fs::create_dir_all).transpose().ok();
        plan.cgroup.create(&plan.limits, plan.lent)?;
        if container.borrowed.is_none() && container.ids().is_none() {
            // The supervisor shares the job's user namespace and keeps its capabilities there, so
            // no `chmod` by the job can hide a file from the disk watchdog.
            users::enter_alone(&container.process)?;
            if let Some(limits) = plan.lent.then(UserLimits::open).flatten() {
                limits.ration_inotify();
            }
        }
        sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWUTS)
            .step("make the job's namespaces")?;
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        rustix::mount::mount_change("/", private).step("make the job's mounts private")?;
        rustix::system::sethostname(HOSTNAME.as_bytes()).step("name the job's computer")?;
        Ok(Self {
            template: plan.template(),
            shared: Shared { users: None, filter: Filter::new(container, plan.lent), files },
            mounts: File::open("/proc/self/ns/mnt").step("open the job's mounts")?,
            network: (!container.network).then(|| Network::enter(plan)).transpose()?,
            stage: Stage::build(plan)?,
            root: None,
            has_scratch: false,
            standby: None,
        })
    }

    /// Moves the `scratch` that was made ahead into the folder of `plan`, and says whether it did. If
    /// it cannot, as when the two are on different disks, the job gets a new root.
    pub fn give_scratch(&mut self, plan: &Plan) -> io::Result<bool> {
        let had_scratch = self.has_scratch;
        let is_given = had_scratch && fs::rename(scratch(&self.template), scratch(plan)).is_ok();
        if self.standby.take_if(|standby| !(is_given && standby.is_alive())).is_some() {
            // The kernel may have killed it for memory, which must not count against this job.
            self.renew_cgroup()?;
        }
        if had_scratch && !is_given {
            self.discard_root()?;
        }
        self.has_scratch = false;
        Ok(is_given)
    }

    /// Takes `scratch` back if the job has not changed its root. Nothing of the job may run.
    pub fn reclaim_scratch(&mut self, plan: &Plan) {
        self.has_scratch = plan.is_kept()
            && self.root.as_ref().is_some_and(|root| root.is_unchanged())
            && !Path::new(&plan.folder).join(mounts::WORK_OVERLAY).exists()
            && fs::rename(scratch(plan), scratch(&self.template)).is_ok();
    }

    /// The root of the next job, if that is an image and is mounted already.
    pub fn root(&self) -> Option<Arc<ImageRoot>> {
        self.root.clone()
    }

    /// Starts the command of `plan`, unless an order to stop comes on `control` first. This process
    /// must be in the job's prepared folder.
    pub fn start(
        &mut self,
        plan: &Plan,
        control: BorrowedFd,
        streams: Streams,
    ) -> io::Result<Result<Started, Ending>> {
        self.stage.show_cores(plan).step("tell the job its cores")?;
        self.mount_root(plan)?;
        let init = match self.standby.take() {
            Some(standby) => {
                standby.mount_work(self.mounts.as_fd()).step("mount /work")?;
                standby
            }
            None => match Init::start(plan, false, &mut self.shared, control)? {
                Ok(init) => init,
                Err(ending) => return Ok(Err(ending)),
            },
        };
        init.run(plan, streams)
    }

    /// Makes the slot as good as new. The last job's init must have been reaped, since only that
    /// proves that none of its processes is left. It gives up waiting when `node` closes.
    pub fn renew(&mut self, node: BorrowedFd) -> io::Result<()> {
        std::env::set_current_dir(&self.template.folder)?;
        let is_clean =
            self.network.as_ref().is_some_and(Network::is_unused) && self.stage.is_untouched();
        if !(is_clean && self.has_scratch) {
            self.discard_root()?;
        }
        if !is_clean {
            // A socket that is still there can hold a terminal or a file, so all is replaced.
            self.network = Some(Network::enter(&self.template)?);
            self.stage.rebuild(&self.template)?;
        }
        self.renew_cgroup()?;
        if !self.has_scratch {
            folders::make_scratch(&self.template.container)?;
            self.has_scratch = true;
            self.mount_root(&self.template.clone())?;
        }
        if self.can_start_ahead() {
            let init = Init::start(&self.template, true, &mut self.shared, node)?;
            self.standby = Some(init.map_err(|_| io::Error::other("init did not start"))?);
        }
        Ok(())
    }

    /// Mounts an image on the current folder's `scratch`, unless it is mounted.
    fn mount_root(&mut self, plan: &Plan) -> io::Result<()> {
        if let (None, RootSource::Image { rootfs }) = (&self.root, &plan.container.base) {
            self.root = Some(Arc::new(ImageRoot::mount(rootfs, plan)?));
        }
        Ok(())
    }

    /// A `scratch` that has stayed with its job is removed by the node.
    fn discard_root(&mut self) -> io::Result<()> {
        if self.root.take().is_some() {
            self.stage.unmount_root()?;
        }
        if std::mem::take(&mut self.has_scratch) {
            tree::remove(&scratch(&self.template))?;
        }
        Ok(())
    }

    fn renew_cgroup(&self) -> io::Result<()> {
        if self.template.cgroup.reset() {
            Ok(())
        } else {
            self.stage.replace_cgroup(&self.template)
        }
    }

    /// A root can be built ahead if all that it lacks is a plain `/work`. An idle slot must not hold
    /// a person's folder or a cache.
    fn can_start_ahead(&self) -> bool {
        let container = &self.template.container;
        container.attached.is_empty()
            && match &container.base {
                RootSource::Host { .. } => true,
                RootSource::Image { rootfs } => {
                    File::open(rootfs).is_ok_and(|it| mounts::work_of_image(&it).is_none())
                }
            }
    }
}

fn scratch(plan: &Plan) -> PathBuf {
    Path::new(&plan.folder).join("scratch")
}
