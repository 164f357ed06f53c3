//! What a computer has, and what it has free. An advert is a hint: the worker alone admits a job.

use std::collections::BTreeSet;
use std::iter::Sum;
use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{ComputerId, JobId};
use crate::image::Platform;
use crate::job::{Backend, Folders, Limit};
use crate::signed::Statement;
use crate::units::{Bytes, Cpus};

/// An amount of each thing that a job can reserve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Processor time.
    pub cpus: Cpus,
    /// Memory.
    pub memory: Bytes,
    /// Disk, for inputs and for all that is written.
    pub disk: Bytes,
    /// Whole GPUs.
    pub gpus: u32,
}

impl Resources {
    /// The lesser of each.
    pub fn min(self, other: Self) -> Self {
        self - (self - other)
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpus: self.cpus + other.cpus,
            memory: self.memory + other.memory,
            disk: self.disk + other.disk,
            gpus: self.gpus.saturating_add(other.gpus),
        }
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cpus: self.cpus - other.cpus,
            memory: self.memory - other.memory,
            disk: self.disk - other.disk,
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }
}

/// What a computer's sandboxes have been seen to do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Abilities {
    /// What its jobs run on.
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
}

impl Abilities {
    /// Whether a job with this many GPUs would run in the built-in sandbox.
    pub fn runs_in_builtin(&self, gpus: u32) -> bool {
        self.backends.contains(&Backend::Builtin) && (gpus == 0 || self.builtin_gpus)
    }

    /// Why `backend` does not work here, if that is settled.
    pub fn why_missing(&self, backend: Backend) -> Option<&str> {
        self.missing.iter().find(|(missing, _)| *missing == backend).map(|(_, why)| why.as_str())
    }
}

/// The part of an advert that is still worth knowing while the computer is off.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// What it can do.
    pub abilities: Abilities,
    /// What it gives to jobs when it is idle.
    pub capacity: Resources,
    /// One core's speed, in MiB hashed each second. Only ratios between computers mean anything.
    pub speed: u32,
    /// Whether it is known to be running on its battery.
    pub on_battery: bool,
    /// What it has for own jobs to read and to build on.
    pub folders: Folders,
    /// The optional [job features](crate::job::FEATURES) that its release supports.
    #[serde(default)]
    pub features: BTreeSet<String>,
    /// The disk space that it would give to jobs if its disk were empty; 0 if that is not known.
    #[serde(default)]
    pub disk_when_empty: Bytes,
}

impl Profile {
    /// Whether only a full disk keeps out a job that `needs` this much of it.
    ///
    /// A disk is full for a job that does not fit when under a tenth of it is left. It is full for
    /// every job when almost nothing is, since one that states no size may need more than that.
    pub fn is_too_full_for(&self, needs: Bytes) -> bool {
        const ALMOST_NOTHING: Bytes = Bytes::mib(64);
        let (left, all) = (self.capacity.disk, self.disk_when_empty);
        let needs_more = left < needs.max(ALMOST_NOTHING.min(Bytes(all.0 / 20)));
        needs <= all && needs_more && left.0 < all.0 / 10
    }
}

/// A computer's word on its free capacity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advert {
    /// Grows with each advert since the node started.
    pub sequence: u64,
    /// How long after its arrival it may be believed.
    pub valid_for: Duration,
    /// What it has.
    pub profile: Profile,
    /// What is not reserved now.
    pub free: Resources,
    /// The memory that its jobs hold now, whether or not they reserved it.
    pub used_memory: Bytes,
    /// The caches that jobs are writing now.
    pub busy_caches: BTreeSet<String>,
    /// The long-waiting job, and its submitter, for which it is letting its work run out.
    pub claimed_by: Option<(ComputerId, JobId)>,
}

impl Statement for Advert {
    const DOMAIN: &'static str = "pitchin/advert/2";
}
