//! Plain values for this crate's tests.

use std::time::Duration;

use crate::advert::{Abilities, Profile, Resources};
use crate::ids::{ComputerId, JobId};
use crate::image::{ImageRef, Platform};
use crate::job::{Backend, Ending, JobSpec, Limit, Limits, Outcome};
use crate::time::Instant;
use crate::units::{Bytes, Cpus};

pub fn computer(number: u8) -> ComputerId {
    ComputerId([number; 32])
}

pub fn job_id(number: u8) -> JobId {
    JobId([number; 6])
}

pub fn at(seconds: u64) -> Instant {
    Instant::START + Duration::from_secs(seconds)
}

pub fn spec(cores: u32) -> JobSpec {
    let mut spec = JobSpec::new(ImageRef::Host, vec!["true".into()]);
    spec.wants.cpus = Some(Cpus::cores(cores));
    spec
}

pub fn profile(cores: u32) -> Profile {
    let abilities = Abilities {
        platform: Platform { os: "linux".into(), architecture: "amd64".into() },
        backends: vec![Backend::Builtin],
        missing: Vec::new(),
        host_image: true,
        hard_limits: vec![Limit::Memory],
        gpus: 0,
    };
    let (memory, disk) = (Bytes::gib(8), Bytes::gib(100));
    let capacity = Resources { cpus: Cpus::cores(cores), memory, disk, gpus: 0 };
    Profile { abilities, capacity, speed: 2000, on_battery: false }
}

pub fn outcome(ending: Ending) -> Box<Outcome> {
    let limits = Limits {
        cpus: Cpus::cores(1),
        memory: Bytes::gib(2),
        disk: Bytes::gib(10),
        processes: 4096,
        timeout: Duration::from_secs(90),
    };
    Box::new(Outcome::bare(ending, limits))
}
