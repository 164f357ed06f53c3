//! Why a computer cannot start a job, as data.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Refusal;
use crate::advert::{Abilities, Profile};
use crate::availability::Closed;
use crate::credits::Credits;
use crate::hint;
use crate::hint::{Action, Advice, Hint, Param};
use crate::image::{ImageRef, Platform};
use crate::job::privacy::Secret;
use crate::job::{Backend, Isolation, JobSpec};
use crate::resources::Resources;
use crate::role::Role;
use crate::text::printable;
use crate::units::{Bytes, Cpus, show_duration};

/// Why one computer cannot start one job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    /// Its owner gives no cores to jobs.
    SubmitOnly,
    /// It gave the job to another computer with `--via`.
    HandedOver,
    /// It has no back end that could run the job, for this reason.
    NoSandbox(String),
    /// The job names no image, and this computer cannot lend its own folders.
    NoHostImage,
    /// The job needs the built-in sandbox, and only the engine passes GPUs there.
    EngineGpusOnly,
    /// Its release does not support this feature, which the job requires.
    NoFeature(String),
    /// It does not offer this mount.
    NoMount(String),
    /// It offers this mount, but does not let jobs write to it.
    ReadOnlyMount(String),
    /// Its `host` image lacks this program, which an earlier attempt showed that the job needs.
    NoProgram(String),
    /// It is backed off after faults, which the text describes.
    Failing(String),
    /// The job waits for a computer that is more likely to succeed, for this reason.
    Avoided(String),
    /// Another job is writing this cache there.
    CacheInUse(String),
    /// The job's image is built for another processor.
    Platform {
        /// What the image is for.
        image: Platform,
        /// What the computer runs.
        computer: Platform,
    },
    /// The job would not fit even if the computer were idle.
    TooSmall(Shortfall),
    /// The job would fit if its disk were not full. This much of it is left for jobs.
    DiskFull(Bytes),
    /// It is off, or out of reach.
    Offline,
    /// It is still probing the back end that the job needs.
    Probing,
    /// Other jobs have reserved what this one needs.
    Busy(Shortfall),
    /// It is holding back capacity for a job that has waited longer.
    Claimed,
    /// It has just refused the job, for this reason.
    Refused(Refusal),
    /// It was offered the job, and its answer is awaited.
    Asked,
    /// It is a member's, and the job's quote does not fit.
    Unaffordable {
        /// What it does not fit in.
        budget: Budget,
        /// The most that the job could cost.
        quote: Credits,
        /// What that budget has left.
        left: Credits,
        /// How much of that other attempts hold.
        held: Credits,
    },
    /// It is a member's, and members have as many jobs of this kind as they may at once.
    PaidAtOnce(usize),
    /// It is a member's, and the job has this secret.
    HasSecret(Secret),
    /// It is a member's, and the job's inputs are being searched for secrets.
    Searching,
    /// It is a member's, and `jobs.lenders` does not name that member.
    NotChosen,
    /// It is a member's, and lends no GPU.
    NoLentGpu,
    /// It is a member's, and takes no job now.
    Closed(Closed),
    /// It is a member's, and the job could outlast its present lending hours.
    HoursEnd { timeout: Duration, left: Duration },
    /// It is a member's, and the job could outlast even the longest of its lending hours.
    HoursTooShort { timeout: Duration, longest: Duration },
    /// It has this role, and the job needs a full computer.
    NotFull(Role),
    /// It has the role `worker`, and the job neither names it nor may leave for a member.
    NotForWorker,
    /// The submitter has this limited role.
    MayNotSubmit(Role),
}

/// A limit on what a job may cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Budget {
    /// Its own `max_cost`.
    Job,
    /// That of its batch.
    Batch,
    /// `mcp.daily_credits`.
    Assistant,
    /// What the account has available.
    Credit,
    /// The unpaid work that the lending computer accepts.
    Trust,
}

/// A resource of which a job needs more than there is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shortfall {
    Cpus { needs: Cpus, has: Cpus },
    Memory { needs: Bytes, has: Bytes },
    Disk { needs: Bytes, has: Bytes },
    Gpus { needs: u32, has: u32 },
}

impl Shortfall {
    /// The first resource of which `needs` is more than `has`.
    pub fn between(needs: &Resources, has: &Resources) -> Option<Self> {
        if needs.gpus > has.gpus {
            Some(Self::Gpus { needs: needs.gpus, has: has.gpus })
        } else if needs.cpus > has.cpus {
            Some(Self::Cpus { needs: needs.cpus, has: has.cpus })
        } else if needs.memory > has.memory {
            Some(Self::Memory { needs: needs.memory, has: has.memory })
        } else if needs.disk > has.disk {
            Some(Self::Disk { needs: needs.disk, has: has.disk })
        } else {
            None
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |one: bool| if one { "" } else { "s" };
        match *self {
            Self::Cpus { needs, has } => {
                write!(f, "needs {needs} core{}, has {has}", plural(needs == Cpus::cores(1)))
            }
            Self::Memory { needs, has } => write!(f, "needs {needs} of memory, has {has}"),
            Self::Disk { needs, has } => write!(f, "needs {needs} of disk, has {has}"),
            Self::Gpus { needs, has } => {
                write!(f, "needs {needs} GPU{}, has {has}", plural(needs == 1))
            }
        }
    }
}

/// What `spec` would reserve on the computer with `profile`, if it could ever run there.
pub fn suits(spec: &JobSpec, profile: &Profile) -> Result<Resources, Obstacle> {
    let abilities = &profile.abilities;
    if profile.capacity.cpus == Cpus::ZERO {
        return Err(Obstacle::SubmitOnly);
    }
    if let Some(feature) = spec.requires.difference(&profile.features).next() {
        return Err(Obstacle::NoFeature(feature.clone()));
    }
    has_sandbox(spec, abilities)?;
    // An engine has no `host` image and keeps no caches.
    let needs_builtin = spec.image == ImageRef::Host || !spec.caches.is_empty();
    let gpus = spec.wants.gpus.unwrap_or_default();
    if gpus > abilities.gpus && !abilities.builtin_gpus && abilities.is_trying(Backend::Engine) {
        return Err(Obstacle::Probing);
    }
    if needs_builtin && gpus > 0 && abilities.gpus > 0 && !abilities.builtin_gpus {
        return Err(Obstacle::EngineGpusOnly);
    }
    match &spec.image {
        ImageRef::Host if !abilities.host_image => return Err(Obstacle::NoHostImage),
        ImageRef::Held { platform, .. } if *platform != abilities.platform => {
            let (image, computer) = (platform.clone(), abilities.platform.clone());
            return Err(Obstacle::Platform { image, computer });
        }
        _ => {}
    }
    if let Some(mount) = spec.mounts.iter().find(|it| !profile.folders.mounts.contains(&it.name)) {
        return Err(Obstacle::NoMount(mount.name.clone()));
    }
    let mut written = spec.mounts.iter().filter(|mount| mount.writable);
    if let Some(mount) = written.find(|it| !profile.folders.writable_mounts.contains(&it.name)) {
        return Err(Obstacle::ReadOnlyMount(mount.name.clone()));
    }
    let needs = spec.reservation(&profile.capacity);
    if profile.is_too_full_for(needs.disk) {
        let but_for_disk = Resources { disk: Bytes::ZERO, ..needs };
        let shortfall = Shortfall::between(&but_for_disk, &profile.capacity);
        return Err(shortfall.map_or(Obstacle::DiskFull(profile.capacity.disk), Obstacle::TooSmall));
    }
    Shortfall::between(&needs, &profile.capacity).map_or(Ok(needs), |s| Err(Obstacle::TooSmall(s)))
}

/// What `spec` would reserve there, if it fits in what is `free` now.
pub fn admit(spec: &JobSpec, profile: &Profile, free: &Resources) -> Result<Resources, Obstacle> {
    let needs = suits(spec, profile)?;
    Shortfall::between(&needs, free).map_or(Ok(needs), |shortfall| Err(Obstacle::Busy(shortfall)))
}

/// Whether none of its caches is among those that are `busy` there.
pub fn caches_are_free(spec: &JobSpec, busy: &BTreeSet<String>) -> Result<(), Obstacle> {
    let taken = spec.caches.iter().find(|cache| busy.contains(&cache.name));
    taken.map_or(Ok(()), |cache| Err(Obstacle::CacheInUse(cache.name.clone())))
}

fn has_sandbox(spec: &JobSpec, abilities: &Abilities) -> Result<(), Obstacle> {
    let usable: &[Backend] = match spec.isolation {
        Isolation::Vm => &[Backend::Vm],
        Isolation::Container if !spec.caches.is_empty() => &[Backend::Builtin],
        Isolation::Container => &[Backend::Builtin, Backend::Engine],
    };
    let why_not = |backend: &Backend| match spec.image {
        ImageRef::Host => abilities.why_missing(*backend),
        _ => abilities.why_no_images(*backend),
    };
    if usable.iter().any(|it| abilities.backends.contains(it) && why_not(it).is_none()) {
        return Ok(());
    }
    // A back end that is neither present nor missing is still being probed.
    let reasons: Option<Vec<&str>> = usable.iter().map(why_not).collect();
    Err(reasons.map_or(Obstacle::Probing, |reasons| Obstacle::NoSandbox(reasons.join("; "))))
}

impl Obstacle {
    /// Whether waiting cannot remove this obstacle.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::Unaffordable { quote, left, .. } => quote > left,
            Self::HasSecret(_) => true,
            _ => self.code() == "never_fits",
        }
    }

    /// The obstacle's code in JSON.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Refused(Refusal::Obstacle(why)) if why.code() == "not_lending" => "not_lending",
            Self::SubmitOnly
            | Self::HandedOver
            | Self::NotFull(_)
            | Self::NotForWorker
            | Self::MayNotSubmit(_)
            | Self::NoSandbox(_)
            | Self::NoHostImage
            | Self::EngineGpusOnly
            | Self::NoFeature(_)
            | Self::NoMount(_)
            | Self::ReadOnlyMount(_)
            | Self::NoProgram(_)
            | Self::Platform { .. }
            | Self::NotChosen
            | Self::NoLentGpu
            | Self::HoursTooShort { .. }
            | Self::TooSmall(_) => "never_fits",
            Self::DiskFull(_) => "disk_full",
            Self::Offline => "offline",
            Self::Failing(_) => "failing",
            Self::Avoided(_) => "avoided",
            Self::Probing | Self::Asked | Self::Searching => "pending",
            Self::Busy(_)
            | Self::CacheInUse(_)
            | Self::Claimed
            | Self::Refused(_)
            | Self::Closed(Closed::OwnJob)
            | Self::PaidAtOnce(_) => "busy",
            Self::Closed(_) | Self::HoursEnd { .. } => "not_lending",
            Self::Unaffordable { .. } => "over_budget",
            Self::HasSecret(_) => "private",
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SubmitOnly => write!(f, "runs no jobs (capacity.cpus is 0)"),
            Self::HandedOver => {
                write!(
                    f,
                    "handed the job over and may be switched off, so it does not run the job itself"
                )
            }
            Self::NoSandbox(why) => write!(f, "has no sandbox for this job: {}", printable(why)),
            Self::EngineGpusOnly => write!(
                f,
                "has no CDI specification, so its GPUs work with neither the `host` image nor a cache"
            ),
            Self::NoHostImage => {
                write!(f, "cannot offer the `host` image")
            }
            Self::Platform { image, computer } => {
                write!(f, "runs {computer}, and the image is for {image}")
            }
            Self::NoFeature(name) => {
                write!(f, "runs a release without the feature {:?}", printable(name))
            }
            Self::NoMount(name) => write!(f, "offers no mount called {name} (mounts.{name})"),
            Self::ReadOnlyMount(name) => {
                write!(f, "offers the mount {} read-only (writable_mounts)", printable(name))
            }
            Self::NoProgram(name) => write!(f, "has no program `{}`", printable(name)),
            Self::Failing(why) => write!(f, "backed off: {why}"),
            Self::Avoided(why) => f.write_str(why),
            Self::CacheInUse(name) => write!(f, "busy: another job is writing the cache {name}"),
            Self::TooSmall(shortfall) => write!(f, "too small: {shortfall}"),
            Self::DiskFull(left) => {
                write!(f, "its disk is full, with {left} left for jobs")
            }
            Self::Offline => write!(f, "offline"),
            Self::Probing => write!(f, "still checking its sandbox"),
            Self::Busy(shortfall) => write!(f, "busy: {shortfall} free"),
            Self::Claimed => write!(f, "busy: making room for a job that has waited longer"),
            Self::Refused(why) => f.write_str(&printable(&why.to_string())),
            Self::Asked => write!(f, "asked, and has not answered yet"),
            Self::Unaffordable { budget, quote, left, held } => {
                let what = match budget {
                    Budget::Job => "the job's cost limit leaves",
                    Budget::Batch => "the batch's max_cost leaves",
                    Budget::Assistant => "mcp.daily_credits leaves",
                    Budget::Credit => "your credit is",
                    Budget::Trust => "it takes no quote over",
                };
                write!(f, "the quote is {quote} credits, and {what} {left}")?;
                if quote <= left { write!(f, ", of which other jobs hold {held}") } else { Ok(()) }
            }
            Self::HasSecret(secret) => secret.fmt(f),
            Self::NotFull(role) => write!(f, "has the role `{role}`, so it may not run this job"),
            Self::NotForWorker => {
                write!(
                    f,
                    "has the role `worker`, and this job is too private for a member's computer"
                )
            }
            Self::MayNotSubmit(role) => {
                write!(f, "takes no jobs from this computer, which has the role `{role}`")
            }
            Self::Searching => write!(f, "the job's inputs are being searched for secrets first"),
            Self::NotChosen => write!(f, "is not among your jobs.lenders"),
            Self::NoLentGpu => write!(f, "lends no GPU"),
            Self::Closed(why) => write!(f, "{why}"),
            Self::HoursEnd { timeout, left } => {
                let [timeout, left] = [*timeout, *left].map(show_duration);
                write!(f, "its lending hours end within {left}, and the job may run for {timeout}")
            }
            Self::HoursTooShort { timeout, longest } => {
                let [timeout, longest] = [*timeout, *longest].map(show_duration);
                write!(
                    f,
                    "lends for at most {longest} at a time, and the job may run for {timeout}"
                )
            }
            Self::PaidAtOnce(most) => {
                write!(f, "busy: {most} paid jobs are running already")
            }
        }
    }
}

impl Advice for Obstacle {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::HandedOver | Self::NotForWorker => {
                hint!["to run it there, name that computer with ", Param::On]
            }
            Self::NoHostImage => hint!["name an image, such as debian:12"],
            Self::ReadOnlyMount(name) => hint![
                "add it to that computer's list, as in ",
                Action::Set.on(format!("writable_mounts {}", printable(name))),
            ],
            Self::NoFeature(_) => hint!["upgrade that computer"],
            Self::DiskFull(_) => hint!["free some space there"],
            Self::Refused(Refusal::Unknown) => hint!["upgrade this computer"],
            Self::Refused(Refusal::Obstacle(obstacle)) => return obstacle.hint(),
            Self::Unaffordable { budget: Budget::Job | Budget::Batch, .. } => {
                hint!["raise ", Param::MaxCost]
            }
            Self::Unaffordable { budget: Budget::Credit | Budget::Trust, quote, left, .. }
                if quote > left =>
            {
                hint!["a steward can raise your line with ", Action::SetLine]
            }
            Self::Refused(Refusal::NoCredit { .. } | Refusal::NoLineLimit { .. }) => {
                hint!["a steward can raise your line with ", Action::SetLine]
            }
            Self::HoursEnd { .. } | Self::HoursTooShort { .. } => {
                hint!["if it needs less time, state a shorter ", Param::Timeout]
            }
            Self::PaidAtOnce(_) => hint![Param::Concurrency, " allows more"],
            Self::HasSecret(secret) => return secret.hint(),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{profile, spec};
    use crate::ids::Sha256;

    fn obstacle(spec: &JobSpec, profile: &Profile) -> String {
        let free = Resources { cpus: Cpus(500), ..profile.capacity };
        let obstacle = admit(spec, profile, &free).unwrap_err();
        format!("{}: {obstacle}", obstacle.code())
    }

    #[test]
    fn never_fitting_and_busy_are_told_apart_with_numbers() {
        assert_eq!(obstacle(&spec(1), &profile(2)), "busy: busy: needs 1 core, has 0.5 free");
        assert_eq!(obstacle(&spec(3), &profile(2)), "never_fits: too small: needs 3 cores, has 2");
        let mut hungry = spec(1);
        hungry.wants.memory = Some(Bytes::gib(200));
        assert!(obstacle(&hungry, &profile(2)).ends_with("needs 200 GiB of memory, has 8 GiB"));
    }

    #[test]
    fn a_full_disk_is_waited_for_and_a_small_one_is_not() {
        let code = |left_mib, input_mib| {
            let mut computer = Profile { disk_when_empty: Bytes::gib(100), ..profile(2) };
            computer.capacity.disk = Bytes::mib(left_mib);
            let job = JobSpec { input_size: Bytes::mib(input_mib), ..spec(1) };
            suits(&job, &computer).map_or_else(|obstacle| obstacle.code(), |_| "fits")
        };
        assert_eq!([code(0, 0), code(63, 0), code(500, 600)], ["disk_full"; 3]);
        assert_eq!([code(64, 0), code(500, 400)], ["fits"; 2]);
        assert_eq!([code(0, 200_000), code(20_000, 30_000)], ["never_fits"; 2]);
    }

    #[test]
    fn a_mount_is_written_only_where_its_owner_allows_that() {
        let job = |mount: &str| JobSpec { mounts: vec![mount.parse().unwrap()], ..spec(1) };
        let mut computer = profile(2);
        computer.folders.mounts.insert("data".into());
        assert!(suits(&job("data:/d"), &computer).is_ok());
        assert_eq!(
            obstacle(&job("data:/d:rw"), &computer),
            "never_fits: offers the mount data read-only (writable_mounts)"
        );
        computer.folders.writable_mounts.insert("data".into());
        assert!(suits(&job("data:/d:rw"), &computer).is_ok());
    }

    #[test]
    fn the_wrong_platform_names_both() {
        let platform = Platform { os: "linux".into(), architecture: "arm64".into() };
        let image = ImageRef::Held { name: "pi".into(), id: Sha256([0; 32]), platform };
        assert_eq!(
            obstacle(&JobSpec { image, ..spec(1) }, &profile(2)),
            "never_fits: runs linux/amd64, and the image is for linux/arm64"
        );
    }

    #[test]
    fn a_vm_job_waits_for_the_probe_and_takes_no_other_back_end() {
        let job = JobSpec { isolation: Isolation::Vm, ..spec(1) };
        let mut computer = profile(2);
        assert_eq!(suits(&job, &computer), Err(Obstacle::Probing));
        computer.abilities.missing.push((Backend::Vm, "install QEMU".into()));
        assert_eq!(suits(&job, &computer), Err(Obstacle::NoSandbox("install QEMU".into())));
    }

    #[test]
    fn an_image_or_a_gpu_that_only_an_engine_could_give_waits_for_its_trial() {
        let on_image = JobSpec { image: ImageRef::Registry { name: "app".into() }, ..spec(1) };
        let mut with_gpu = spec(1);
        with_gpu.wants.gpus = Some(1);
        let mut computer = profile(2);
        computer.abilities.no_images = Some("no overlay".into());
        assert!(suits(&spec(1), &computer).is_ok());
        assert_eq!(suits(&on_image, &computer), Err(Obstacle::Probing));
        assert_eq!(suits(&with_gpu, &computer), Err(Obstacle::Probing));

        let mut without = computer.clone();
        without.abilities.missing.push((Backend::Engine, "no Docker".into()));
        let both = Obstacle::NoSandbox("no overlay; no Docker".into());
        assert_eq!(suits(&on_image, &without), Err(both));
        assert!(matches!(suits(&with_gpu, &without), Err(Obstacle::TooSmall(_))));
        computer.abilities.backends.push(Backend::Engine);
        assert!(suits(&on_image, &computer).is_ok());
    }
}
