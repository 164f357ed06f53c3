//! The supervisor's side of a slot: the parts of a sandbox that outlast a job.
//!
//! A slot has the cgroup, the user, network and UTS namespaces, and the [`Stage`]. Every job gets a
//! new init, and with it new mount, PID and IPC namespaces. A slot that is kept checks each of its
//! parts after a job, replaces those that the job has marked, and starts the next init ahead of need.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use protocol::job::Ending;
use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;

use super::network::Network;
use super::stage::Stage;
use super::start::{Init, Streams};
use super::users::{self, UserLimits};
use super::{RootSource, folders, mounts};
use crate::FileServer;
use crate::linux::supervisor::{Plan, Started};
use crate::linux::{sys, tree};
use crate::process::HOSTNAME;
use crate::step::Step;

/// It lives in the supervisor, whose own namespaces are the slot's.
pub(in crate::linux) struct Slot {
    /// What all of its jobs have in common. The folder of this plan is the slot's own.
    template: Plan,
    files: FileServer,
    /// The supervisor's mount namespace, which each init copies.
    mounts: File,
    stage: Stage,
    /// `None` if its job shares the computer's.
    network: Option<Network>,
    /// The jobs' user namespace, once the first init has made it.
    users: Option<OwnedFd>,
    /// An init that has built its root, and waits for a job.
    standby: Option<Init>,
}

impl Slot {
    /// Makes a slot for jobs like that of `plan`, and moves this process into its namespaces.
    pub fn open(plan: &Plan, files: FileServer) -> io::Result<Self> {
        let container = &plan.container;
        rustix::process::umask(0o022.into());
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
            files,
            mounts: File::open("/proc/self/ns/mnt").step("open the job's mounts")?,
            network: (!container.network).then(|| Network::enter(plan)).transpose()?,
            stage: Stage::build(plan)?,
            users: None,
            standby: None,
        })
    }

    /// Moves the standby init's `scratch` into the folder of `plan`, and says whether it did. If it
    /// cannot, as when the two are on different disks, the job gets a new init.
    pub fn claim_standby(&mut self, plan: &Plan) -> io::Result<bool> {
        let Some(standby) = &self.standby else { return Ok(false) };
        let [from, to] = [&self.template, plan].map(|it| Path::new(&it.folder).join("scratch"));
        if standby.is_alive() && fs::rename(&from, to).is_ok() {
            return Ok(true);
        }
        self.dismiss_standby()?;
        // The kernel may have killed it for memory, which must not count against this job.
        self.renew_cgroup().map(|()| false)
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
        let init = match self.standby.take() {
            Some(standby) => {
                standby.mount_work(self.mounts.as_fd()).step("mount /work")?;
                standby
            }
            None => match Init::start(plan, false, &mut self.users, self.files, control)? {
                Ok(init) => init,
                Err(ending) => return Ok(Err(ending)),
            },
        };
        init.run(plan, streams)
    }

    /// Makes the slot as good as new. The last job's init must have been reaped, since only that
    /// proves that none of its processes is left. It gives up waiting when `node` closes.
    pub fn renew(&mut self, node: BorrowedFd) -> io::Result<()> {
        let template = &self.template;
        fs::create_dir_all(&template.folder)?;
        std::env::set_current_dir(&template.folder)?;
        if !self.network.as_ref().is_some_and(Network::is_unused) || !self.stage.is_untouched() {
            // A socket that is still there can hold a terminal or a file of the stage.
            self.network = Some(Network::enter(template)?);
            self.stage.rebuild(template)?;
        }
        self.renew_cgroup()?;
        if self.standby.is_none() && self.can_start_ahead() {
            folders::make_scratch(&self.template.container)?;
            let init = Init::start(&self.template, true, &mut self.users, self.files, node)?;
            self.standby = Some(init.map_err(|_| io::Error::other("init did not start"))?);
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

    fn dismiss_standby(&mut self) -> io::Result<()> {
        self.standby = None;
        tree::remove(&Path::new(&self.template.folder).join("scratch"))
    }
}
