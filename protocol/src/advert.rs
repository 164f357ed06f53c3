//! A computer's resources, and how much of them is free. An advert is only a hint: the worker
//! itself admits jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::availability::Availability;
use crate::codec::{DecodeError, cbor};
use crate::ids::{ComputerId, JobId};
use crate::image::Platform;
use crate::job::{Backend, Folders, Limit};
use crate::resources::Resources;
use crate::signed::Statement;
use crate::units::{Bytes, Cpus};

/// What a computer's sandboxes support, as found by probing them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Abilities {
    /// The platform of its jobs.
    pub platform: Platform,
    /// The back ends that work here, the preferred one first.
    pub backends: Vec<Backend>,
    /// Why a back end that a job might want is missing, with the step that fixes it.
    pub missing: Vec<(Backend, String)>,
    /// Whether it can offer the `host` image.
    pub host_image: bool,
    /// The limits that the kernel enforces here.
    pub hard_limits: Vec<Limit>,
    /// The GPUs that it can pass to a job.
    pub gpus: u32,
    /// Whether the built-in sandbox passes them. Otherwise only the engine does.
    #[serde(default)]
    pub builtin_gpus: bool,
    /// Why a job in the built-in sandbox has only one user, with the step that fixes it.
    #[serde(default)]
    pub single_user: Option<String>,
    /// Why the built-in sandbox runs only the `host` image, with the step that fixes it.
    #[serde(default)]
    pub no_images: Option<String>,
}

impl Abilities {
    /// Whether one of its sandboxes lets a job change user.
    pub fn has_many_users(&self) -> bool {
        self.single_user.is_none() || self.backends.contains(&Backend::Engine)
    }

    /// Whether a job with this many GPUs would run in the built-in sandbox.
    pub fn runs_in_builtin(&self, gpus: u32) -> bool {
        self.backends.contains(&Backend::Builtin) && (gpus == 0 || self.builtin_gpus)
    }

    /// Whether `backend` is still being probed.
    pub fn is_trying(&self, backend: Backend) -> bool {
        !self.backends.contains(&backend) && self.why_missing(backend).is_none()
    }

    /// Why `backend` runs no image other than `host`, once probing has shown that it does not.
    pub fn why_no_images(&self, backend: Backend) -> Option<&str> {
        let partial = self.no_images.as_deref().filter(|_| backend == Backend::Builtin);
        self.why_missing(backend).or(partial)
    }

    /// Why `backend` does not work here, once probing has shown that it does not.
    pub fn why_missing(&self, backend: Backend) -> Option<&str> {
        self.missing.iter().find(|(missing, _)| *missing == backend).map(|(_, why)| why.as_str())
    }
}

/// The part of an advert that stays useful while the computer is offline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub abilities: Abilities,
    /// The resources that it gives to jobs when it is idle.
    pub capacity: Resources,
    /// One core's speed, in MiB hashed per second. Only the ratio between computers is meaningful.
    pub speed: u32,
    /// Whether it is known to be running on its battery.
    pub on_battery: bool,
    /// The mounts and caches that it has for own jobs.
    pub folders: Folders,
    /// The optional [job features](crate::job::FEATURES) that its release supports.
    #[serde(default)]
    pub features: BTreeSet<String>,
    /// The disk space that it would give to jobs if its disk were empty; 0 if that is not known.
    #[serde(default)]
    pub disk_when_empty: Bytes,
}

impl Profile {
    /// Whether it gives cores to jobs, and has a sandbox for them or may yet find one.
    pub fn takes_jobs(&self) -> bool {
        let may_work = |backend| self.abilities.why_missing(backend).is_none();
        self.capacity.cpus > Cpus::ZERO && (may_work(Backend::Builtin) || may_work(Backend::Engine))
    }

    /// Whether a job that `needs` this much disk is kept out only because the disk is full.
    ///
    /// The disk counts as full if the job does not fit and less than a tenth is left. If almost
    /// nothing is left it is full for every job, because one that states no size may need more than
    /// that.
    pub fn is_too_full_for(&self, needs: Bytes) -> bool {
        const ALMOST_NOTHING: Bytes = Bytes::mib(64);
        let (left, all) = (self.capacity.disk, self.disk_when_empty);
        let needs_more = left < needs.max(ALMOST_NOTHING.min(Bytes(all.0 / 20)));
        needs <= all && needs_more && left.0 < all.0 / 10
    }
}

/// A computer's statement of its free capacity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advert {
    /// Increases with each advert since the node started.
    pub sequence: u64,
    /// How long it is valid after it arrives.
    pub valid_for: Duration,
    pub profile: Profile,
    /// The resources that are not reserved now.
    pub free: Resources,
    /// The memory that its jobs hold now, whether or not they reserved it.
    pub used_memory: Bytes,
    /// The caches that jobs are writing now.
    pub busy_caches: BTreeSet<String>,
    /// The submitter and the long-waiting job for which this computer is holding back capacity.
    pub claimed_by: Option<(ComputerId, JobId)>,
    #[serde(default, skip_serializing_if = "Prefetch::is_idle")]
    pub prefetch: Prefetch,
    /// Only a lender's listing sets it.
    #[serde(default, skip_serializing_if = "Availability::is_unlimited")]
    pub availability: Availability,
}

/// Whether items of batches wait on a worker, and take each core as it comes free.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Prefetch {
    #[default]
    Idle,
    /// Another job gets a turn only if it claims the worker.
    Active,
    /// A job has claimed the worker, so no more items should be sent ahead.
    Paused,
}

impl Prefetch {
    fn is_idle(&self) -> bool {
        *self == Self::Idle
    }
}

/// Its body is CBOR, so that it can gain fields. It is neither hashed nor passed on.
impl Statement for Advert {
    const DOMAIN: &'static str = "pitchin/advert/2";

    fn to_body(&self) -> Vec<u8> {
        cbor::encode(self)
    }

    fn from_body(body: &[u8]) -> Result<Self, DecodeError> {
        cbor::decode(body)
    }
}
