//! When and how much a computer lends to members. The owner's own use has priority.

mod hours;

use std::collections::BTreeSet;
use std::time::Duration;

pub use self::hours::{ClockChange, Hours, HoursError, LocalTime};
use crate::advert::{Abilities, Profile};
use crate::availability::Closed;
use crate::hint;
use crate::hint::{Action, Advice, Hint};
use crate::ids::AccountId;
use crate::job::{Backend, Folders, Isolation, Limit};
use crate::resources::Resources;
use crate::time::Instant;
use crate::units::{Bytes, Cpus};

// What members are told in place of the real reasons, which could name the owner's folders.
pub(crate) const NO_BACKEND: &str = "none works there";
pub(crate) const SINGLE_USER: &str = "it has no range of ids";
pub(crate) const NO_IMAGES: &str = "it runs no images";

/// How long the owner's load must stay across its threshold before lending pauses or resumes.
const STEADY: Duration = Duration::from_secs(30);
/// Hysteresis: lending resumes only below this percentage of the threshold.
const RESUME_BELOW: u32 = 70;
const USUAL_DISK: Bytes = Bytes::gib(50);

/// The settings `lend.*`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rules {
    /// Whether it lends at all.
    pub enabled: bool,
    /// Unstated: half of the computer's cores, and at least one.
    pub cpus: Option<Cpus>,
    /// Unstated: half of the computer's memory.
    pub memory: Option<Bytes>,
    /// Unstated: 50 GiB, or half of what is free if that is less.
    pub disk: Option<Bytes>,
    /// The most GPUs.
    pub gpus: u32,
    /// When members' jobs may run. Unstated: always.
    pub hours: Option<Hours>,
    /// Whether they may start while the computer runs on its battery.
    pub on_battery: bool,
    /// The owner's load above which they may not start, in percent of all cores.
    pub max_load: u32,
    /// The weakest isolation that they may have.
    pub isolation: Isolation,
    /// Whether they may run where the kernel does not enforce their limits.
    pub soft_limits: bool,
    /// Whether they may have the `host` image.
    pub host_image: bool,
    /// The registries that their images may be pulled from.
    pub registries: Vec<String>,
    /// The most unpaid work that is accepted from one account, whatever its line.
    pub trust: Option<crate::credits::Credits>,
    /// The accounts whose jobs are refused.
    pub blocked: BTreeSet<AccountId>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            enabled: false,
            cpus: None,
            memory: None,
            disk: None,
            gpus: 0,
            hours: None,
            on_battery: false,
            max_load: 80,
            isolation: Isolation::Container,
            soft_limits: false,
            host_image: false,
            registries: ["docker.io", "ghcr.io", "quay.io"].map(String::from).into(),
            trust: None,
            blocked: BTreeSet::new(),
        }
    }
}

/// What the computer's owner is doing. An unknown value does not pause lending.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Signals {
    pub time: LocalTime,
    /// The percentage of all cores that is busy with anything other than members' jobs.
    pub load: Option<u32>,
}

/// Why a computer that lends accepts no job now.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Pause {
    /// See [`Rules::hours`].
    #[error("it is outside lend.hours ({0})")]
    Hours(Hours),
    /// See [`Rules::on_battery`].
    #[error("the computer runs on its battery")]
    Battery,
    /// See [`Rules::max_load`].
    #[error("the owner's load has been over lend.max_load ({0}%)")]
    Load(u32),
    /// See [`Rules::isolation`].
    #[error("lend.isolation is vm, and no virtual machine works here")]
    NoVm,
    /// See [`Rules::soft_limits`].
    #[error("the kernel does not enforce a job's {0} here")]
    SoftLimit(Limit),
}

impl Pause {
    /// What members are told.
    pub(crate) fn for_members(&self) -> Closed {
        match self {
            Self::Hours(_) => Closed::Hours,
            Self::Battery => Closed::Battery,
            Self::Load(_) => Closed::Load,
            Self::NoVm | Self::SoftLimit(_) => Closed::Sandbox,
        }
    }
}

impl Advice for Pause {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Battery => hint!["lend.on_battery allows that"],
            Self::NoVm => hint!["see ", Action::Status],
            Self::SoftLimit(..) => hint![
                "run the node in a delegated cgroup, or accept that with ",
                Action::Set.on("lend.soft_limits true")
            ],
            _ => return None,
        })
    }
}

/// Tracks whether the owner's load is high, with hysteresis.
#[derive(Debug, Default)]
pub(crate) struct LoadWatch {
    high: bool,
    /// Since when every reading has contradicted `high`.
    doubted: Option<Instant>,
}

impl LoadWatch {
    pub fn read(&mut self, now: Instant, load: Option<u32>, threshold: u32) {
        let Some(load) = load.filter(|_| threshold < 100) else { return *self = Self::default() };
        let disagrees =
            if self.high { load * 100 < threshold * RESUME_BELOW } else { load > threshold };
        self.doubted = disagrees.then(|| self.doubted.unwrap_or(now));
        if self.doubted.take_if(|since| now - *since >= STEADY).is_some() {
            self.high = !self.high;
        }
    }
}

impl Rules {
    /// The part of `whole` that members see.
    pub fn share(&self, whole: &Profile) -> Profile {
        let has = whole.capacity;
        let usual_cpus = Cpus(has.cpus.0 / 2).max(Cpus::cores(1));
        let disk = |all: Bytes| self.disk.unwrap_or(USUAL_DISK.min(Bytes(all.0 / 2))).min(all);
        // A virtual machine has no GPU.
        let gpus = if self.isolation == Isolation::Vm { 0 } else { self.gpus.min(has.gpus) };
        let capacity = Resources {
            cpus: self.cpus.unwrap_or(usual_cpus).min(has.cpus),
            memory: self.memory.unwrap_or(Bytes(has.memory.0 / 2)).min(has.memory),
            disk: disk(has.disk),
            gpus,
        };
        let missing =
            whole.abilities.missing.iter().map(|(backend, _)| (*backend, NO_BACKEND.into()));
        let abilities = Abilities {
            host_image: whole.abilities.host_image && self.host_image,
            missing: missing.collect(),
            gpus,
            builtin_gpus: gpus > 0 && whole.abilities.builtin_gpus,
            single_user: whole.abilities.single_user.as_ref().map(|_| SINGLE_USER.into()),
            no_images: whole.abilities.no_images.as_ref().map(|_| NO_IMAGES.into()),
            ..whole.abilities.clone()
        };
        let disk_when_empty = disk(whole.disk_when_empty);
        Profile {
            abilities,
            capacity,
            disk_when_empty,
            folders: Folders::default(),
            ..whole.clone()
        }
    }

    pub(crate) fn pause(&self, whole: &Profile, now: LocalTime, load: &LoadWatch) -> Option<Pause> {
        let abilities = &whole.abilities;
        let in_vm = self.isolation == Isolation::Vm;
        let mut soft = [Limit::Memory, Limit::Cpus, Limit::Processes].into_iter();
        let soft = soft.find(|limit| !abilities.hard_limits.contains(limit));
        let is_outside = |hours: &&Hours| hours.time_left(now) == Some(Duration::ZERO);
        if in_vm && !abilities.backends.contains(&Backend::Vm) {
            Some(Pause::NoVm)
        } else if let Some(limit) = soft.filter(|_| !self.soft_limits && !in_vm) {
            Some(Pause::SoftLimit(limit))
        } else if let Some(hours) = self.hours.as_ref().filter(is_outside) {
            Some(Pause::Hours(hours.clone()))
        } else if whole.on_battery && !self.on_battery {
            Some(Pause::Battery)
        } else {
            load.high.then_some(Pause::Load(self.max_load))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, profile};

    #[test]
    fn a_load_that_hovers_at_the_threshold_changes_things_once() {
        let (mut watch, mut changes) = (LoadWatch::default(), Vec::new());
        let hovering = || [78, 83].into_iter().cycle().take(600);
        let loads = hovering().chain([95; 40]).chain(hovering()).chain([10; 40]);
        for (second, load) in (0..).zip(loads) {
            let before = watch.high;
            watch.read(at(second), Some(load), 80);
            changes.extend((watch.high != before).then_some(second));
        }
        assert_eq!(changes, [629, 1270]);
    }

    #[test]
    fn each_rule_pauses_lending_and_can_be_waived() {
        let pause = |rules: Rules, on_battery| {
            let now = LocalTime { second: 10 * 3600, change: None };
            rules.pause(&Profile { on_battery, ..profile(4) }, now, &LoadWatch::default())
        };
        let soft = || Rules { soft_limits: true, ..Rules::default() };
        assert_eq!(pause(Rules::default(), false), Some(Pause::SoftLimit(Limit::Cpus)));
        assert_eq!(pause(soft(), true), Some(Pause::Battery));
        assert_eq!(pause(Rules { on_battery: true, ..soft() }, true), None);
        assert_eq!(pause(Rules { isolation: Isolation::Vm, ..soft() }, false), Some(Pause::NoVm));
        let hours = "22-7".parse::<Hours>().ok();
        assert_eq!(pause(Rules { hours: hours.clone(), ..soft() }, false), hours.map(Pause::Hours));
    }
}
