//! The built-in back end: Linux namespaces, a seccomp allowlist and cgroups, with no daemon and no
//! need for root.
//!
//! Three processes make an attempt. The supervisor stays outside, and holds the [`Slot`]. Its
//! child is the init of the job's namespaces: it builds the root, gives up every privilege, and starts
//! the command. When one of the owner's jobs is entered, init also forks an agent.

mod advice;
mod agents;
mod attached;
mod bpf;
mod cache_owners;
mod command;
mod devices;
mod entry;
mod explain;
mod folders;
mod gpus;
mod image_root;
mod init;
mod inputs;
mod layer;
mod mounts;
mod network;
mod paths;
mod persistence;
mod project;
mod seccomp;
mod slot;
mod stage;
mod start;
mod sysfs;
mod upper;
mod users;
mod x86;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;

pub(super) use entry::Entry;
pub(super) use explain::{Refusal, explain};
pub(super) use folders::{prepare, take_back_scratch};
pub(super) use image_root::ImageRoot;
pub(super) use layer::{host_links, host_paths, is_in_system_folder};
pub(super) use persistence::lock;
use protocol::job::{Ending, Isolation, Limit};
pub(super) use seccomp::Question;
use serde::{Deserialize, Serialize};
pub(super) use slot::Slot;
pub(super) use stage::remove_slot;
pub(super) use start::{Streams, last_word};
use tokio_util::sync::CancellationToken;

use super::cgroup::Cgroup;
use super::trial::{Trial, with_second_try};
use super::{Site, id_range, supervisor};
use crate::access::Identity;
use crate::cleanup::Ran;
use crate::ids::IdMap;
use crate::image::Root;
use crate::owner::Owner;
use crate::owners::Owners;
use crate::pool::Control;
use crate::process::{Process, Purpose};
use crate::step::{Step, blocking};
use crate::unavailable::{BuiltinUnavailable, NoImages};
use crate::user_database::UserDatabase;
use crate::{Attached, Io, Job, Mode, Report, cdi};

/// What stands around one job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Container {
    pub process: Process,
    pub purpose: Purpose,
    pub base: RootSource,
    pub mode: Mode,
    pub network: bool,
    /// Whether the command must wait until an agent listens for the proxy.
    pub has_proxy: bool,
    pub attached: Vec<Attached>,
    pub gpus: cdi::Edits,
    /// The host's user and group that the job runs as, if the node is root and must become them.
    pub borrowed: Option<(u32, u32)>,
    pub users: Users,
}

/// The users that a job can be.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Users {
    Range(IdMap),
    /// Only the one that it starts as. On the `host` image, only root could become another.
    NoOtherNeeded,
    /// The same, because the node has no range of ids, for this reason.
    NoRange(String),
}

/// What a container's root is made from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum RootSource {
    /// This computer's system folders, but for the `hidden` ones, and a copy of part of its `/etc`.
    Host { hidden: Vec<OsString>, etc: Option<OsString> },
    /// An unpacked image. What the job changes lands in `scratch/upper`.
    Image { rootfs: OsString },
}

impl Container {
    /// The walls for `job` on `root`, and the users there. The `host` image has `etc` as its `/etc`.
    pub async fn around(
        job: &Job,
        root: &Root,
        purpose: Purpose,
        site: &Site,
        etc: Option<&Path>,
    ) -> Result<(Self, UserDatabase), Ending> {
        let (mut process, accounts, rootfs) = Process::of(job, root, purpose).await?;
        let user = (process.uid, process.gid);
        let base = match rootfs {
            None => RootSource::Host {
                hidden: site.hidden.iter().map(Into::into).collect(),
                etc: etc.map(Into::into),
            },
            Some(rootfs) => RootSource::Image { rootfs: rootfs.into() },
        };
        let gpus = gpus::plan(&job.gpus, &base, &mut process.env).await?;
        let owner = Owner::get();
        let borrowed = owner.is_borrowed().then_some((owner.uid, owner.gid));
        let users = match id_range() {
            _ if matches!(root, Root::Host) && process.uid != 0 => Users::NoOtherNeeded,
            Ok(range) => Users::Range(IdMap::new(user, owner, range)),
            Err(why) => Users::NoRange(why.to_string()),
        };
        let container = Self {
            process,
            purpose,
            base,
            mode: job.mode.clone(),
            network: job.network,
            has_proxy: job.proxy.is_some(),
            attached: job.attached.clone(),
            gpus,
            borrowed,
            users,
        };
        Ok((container, accounts))
    }

    fn starts_as(&self, user: &Identity) -> bool {
        (user.uid, user.gid) == (self.process.uid, self.process.gid)
    }

    /// The map of its users, if it has more than one.
    pub fn ids(&self) -> Option<&IdMap> {
        if let Users::Range(ids) = &self.users { Some(ids) } else { None }
    }

    /// If so, the job stays the user that it starts as, though its files may have many owners.
    fn has_writable_mount(&self) -> bool {
        self.attached.iter().any(Attached::is_writable_mount)
    }

    /// Who on the host gets the folders and files that pitchin adds to the job's root, unless they
    /// stay the node's.
    fn system_owner(&self) -> Option<(u32, u32)> {
        self.ids().map(|ids| ids.on_host((0, 0))).or(self.borrowed)
    }
}

/// The built-in back end, once it has been seen to work.
pub(crate) struct Builtin {
    site: Arc<Site>,
    /// Whether this computer's system folders hold programs that run.
    pub host_image: bool,
    /// Why it runs no other image.
    pub no_images: Option<NoImages>,
    /// How many GPUs it can give to jobs.
    pub gpus: u32,
    /// The limits that the kernel enforces.
    pub hard_limits: Vec<Limit>,
}

impl Builtin {
    /// Runs a job on the `host` image, and one on another. The error is the cause, with the step that
    /// fixes it.
    pub async fn probe(site: Arc<Site>) -> Result<Self, BuiltinUnavailable> {
        advice::check_kernel()?;
        let unenforced = unenforced(&site.cgroups.child("probe"));
        let gpus = blocking(|| Ok(cdi::Spec::find().count())).await.unwrap_or_default();
        let mut builtin =
            Self { site, host_image: false, no_images: None, gpus, hard_limits: Vec::new() };
        let site: &Site = &builtin.site;
        let (on_host, on_image) = tokio::join!(
            with_second_try(|| builtin.run_trial(Trial::on_host(site, "probe"))),
            with_second_try(|| {
                builtin.run_trial(Trial::on_image(site, "image-probe", Isolation::Container))
            }),
        );
        let ((on_host, host_report), (on_image, image_report)) = (on_host?, on_image?);
        builtin.no_images = on_image.judge_image(image_report).await.err().map(NoImages);
        builtin.host_image = on_host.judge_host(host_report).await.map_err(advice::fix)?;
        let kernels = [Limit::Cpus, Limit::Memory, Limit::Processes].into_iter();
        builtin.hard_limits = kernels.filter(|limit| !unenforced.contains(limit)).collect();
        Ok(builtin)
    }

    async fn run_trial(
        &self,
        trial: impl Future<Output = io::Result<Trial>>,
    ) -> io::Result<(Trial, Report)> {
        let trial = trial.await?;
        let control = Control::alone(CancellationToken::new());
        let ran = self.run(&trial.job, &Root::Host, Io::discard(), &control).await;
        Ok((trial, ran.finish().await))
    }

    /// Runs `job`, and leaves its `scratch` for the caller to read or remove.
    pub async fn run(&self, job: &Job, root: &Root, io: Io, control: &Control) -> Ran {
        supervisor::run(&self.site, job, (root, Purpose::Job), None, io, control).await
    }

    /// Runs a set-up step. If it succeeds, it leaves [`Job::layer`].
    pub async fn set_up(&self, step: &Job, root: &Root, io: Io, control: &Control) -> Report {
        let ran =
            supervisor::run(&self.site, step, (root, Purpose::Setup), None, io, control).await;
        let mut report = ran.finish().await;
        if report.ending == Ending::Exited(0) {
            let (upper, layer) = (step.scratch().join("upper"), step.layer());
            let owners = step.folder.join(folders::LAYER_OWNERS);
            let pack = move || {
                crate::owners::load::<Owners>(&owners)
                    .and_then(|owners| upper::pack(&upper, &owners, &layer))
                    .step("keep what the step made")
            };
            if let Err(error) = blocking(pack).await {
                report.ending = Ending::Fault(error.to_string());
            }
        }
        report
    }
}

/// The limits that the kernel does not hold a job in `cgroup` to. Processes are never among them:
/// without a cgroup, the count in the job's user namespace is capped instead.
pub(super) fn unenforced(cgroup: &Cgroup) -> Vec<Limit> {
    [Limit::Cpus, Limit::Memory].into_iter().filter(|limit| !cgroup.enforces(*limit)).collect()
}
