//! Plain values for this crate's tests.

use std::time::Duration;

use crate::advert::{Abilities, Advert, Profile};
use crate::community::Signer;
use crate::credits::Credits;
use crate::ids::{ComputerId, JobId};
use crate::image::{ImageRef, Platform};
use crate::job::{Backend, Ending, JobSpec, Limit, Limits, Outcome};
use crate::keyring::{Keyring, Name, Phrase};
use crate::resources::Resources;
use crate::signed::SecretKey;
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
        builtin_gpus: false,
        single_user: None,
        no_images: None,
    };
    let (memory, disk) = (Bytes::gib(8), Bytes::gib(100));
    let capacity = Resources { cpus: Cpus::cores(cores), memory, disk, gpus: 0 };
    Profile {
        abilities,
        capacity,
        speed: 2000,
        on_battery: false,
        folders: Default::default(),
        features: Default::default(),
        disk_when_empty: Default::default(),
    }
}

pub fn advert(cores: u32) -> Advert {
    let (valid_for, free) = (Duration::from_hours(9), profile(cores).capacity);
    Advert {
        sequence: 1,
        valid_for,
        profile: profile(cores),
        free,
        busy_caches: Default::default(),
        claimed_by: None,
        prefetch: Default::default(),
        availability: Default::default(),
        used_memory: Bytes::ZERO,
    }
}

/// The one computer of an account, which lends.
pub fn signer(number: u8) -> Signer {
    let key = SecretKey::from_seed(&[number; 32]);
    let phrase = Phrase([number; 16]);
    let keyring = Keyring::found(&phrase, ComputerId(key.public()), Name::nearest("desk"));
    Signer { key, keyring, addresses: Vec::new(), lends: Some(Credits::MAX) }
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
