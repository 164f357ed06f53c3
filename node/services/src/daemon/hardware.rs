//! Measures this computer's resources and load.

use std::time::Instant;

use jiff::Zoned;
use parking_lot::Mutex;
use protocol::advert::Profile;
use protocol::job::Folders;
use protocol::lending::{ClockChange, LocalTime, Signals};
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};
use store::home::Home;

use super::Dependencies;

/// The resources that do not change, and a meter for the load.
pub(super) struct Hardware {
    cpus: Cpus,
    memory: Bytes,
    speed: u32,
    meter: Mutex<Option<LoadMeter>>,
}

struct LoadMeter {
    system: sysinfo::System,
    read: Instant,
    busy_cores: Option<f64>,
}

impl Hardware {
    pub fn detect() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            cpus: Cpus::cores(cores.try_into().unwrap_or(u32::MAX)),
            // The rest is for the owner, and for the node itself.
            memory: Bytes(rounded(memory().0 / 8 * 7)),
            speed: speed(),
            meter: Mutex::default(),
        }
    }

    /// What the owner is doing, given that members' jobs may be using `lent` cores.
    pub fn signals(&self, lent: Cpus) -> Signals {
        let time = local_time(&Zoned::now());
        let share =
            |busy: f64| ((busy - lent.as_cores()) * 100.0 / self.cpus.as_cores()).clamp(0.0, 100.0);
        Signals { time, load: self.busy_cores().map(|busy| share(busy) as u32) }
    }

    /// The average number of busy cores since the last reading. `None` until there have been two.
    fn busy_cores(&self) -> Option<f64> {
        let mut meter = self.meter.lock();
        let Some(meter) = meter.as_mut() else {
            let mut system = sysinfo::System::new().ok()?;
            system.refresh_cpu_usage();
            *meter = Some(LoadMeter { system, read: Instant::now(), busy_cores: None });
            return None;
        };
        if meter.read.elapsed() >= sysinfo::MINIMUM_CPU_UPDATE_INTERVAL {
            meter.system.refresh_cpu_usage();
            let share = f64::from(meter.system.global_cpu_usage()) / 100.0;
            (meter.read, meter.busy_cores) = (Instant::now(), Some(share * self.cpus.as_cores()));
        }
        // A system that hides its load reports no cores, and a load of 0.
        meter.busy_cores.filter(|_| !meter.system.cpus().is_empty())
    }

    /// The resources that are given to jobs. The disk is only the owner's limit; see [`room`].
    pub fn profile(&self, deps: &Dependencies) -> Profile {
        let abilities = deps.sandbox.abilities().borrow().clone();
        let settings = deps.settings.read();
        let (stated, mounts) = (settings.capacity, settings.mounts.keys().cloned().collect());
        let writable_mounts = settings.writable_mounts.clone();
        let folders = Folders { mounts, writable_mounts, caches: deps.caches.names() };
        let capacity = Resources {
            cpus: stated.cpus.unwrap_or(self.cpus),
            memory: stated.memory.unwrap_or(self.memory),
            disk: stated.disk.unwrap_or(Bytes(u64::MAX)),
            gpus: abilities.gpus,
        };
        Profile {
            abilities,
            capacity,
            speed: self.speed,
            on_battery: os::on_battery() == Some(true),
            folders,
            disk_when_empty: capacity.disk.min(room_when_empty(&deps.home)),
            features: protocol::job::FEATURES.iter().map(ToString::to_string).collect(),
        }
    }
}

fn local_time(now: &Zoned) -> LocalTime {
    let [day, hour, minute, second] =
        [now.weekday().to_monday_zero_offset(), now.hour(), now.minute(), now.second()]
            .map(|part| u32::from(part.unsigned_abs()));
    let change = now.time_zone().following(now.timestamp()).next().and_then(|next| {
        let after = next.timestamp().as_second() - now.timestamp().as_second();
        let by = next.offset().seconds() - now.offset().seconds();
        Some(ClockChange { after: after.try_into().ok()?, by })
    });
    LocalTime { second: ((day * 24 + hour) * 60 + minute) * 60 + second, change }
}

/// The free space that no job may take from the home's disk: a twentieth of it, up to 1 GiB.
pub fn disk_reserve(home: &Home) -> Bytes {
    os::disk::free_space(home.path()).map_or(Bytes::ZERO, |space| reserve_of(space.total))
}

/// What jobs could still write to the home's disk.
pub(super) fn room(home: &Home) -> Bytes {
    let room = |space: os::disk::Space| space.available - reserve_of(space.total);
    Bytes(rounded(os::disk::free_space(home.path()).map_or(Bytes::ZERO, room).0))
}

fn room_when_empty(home: &Home) -> Bytes {
    os::disk::free_space(home.path()).map_or(Bytes::ZERO, |it| it.total - reserve_of(it.total))
}

/// The machine's memory, or the share that a container gives this node. If it cannot be read, 1 GiB
/// is assumed.
fn memory() -> Bytes {
    let Ok(mut system) = sysinfo::System::new() else { return Bytes::gib(1) };
    system.refresh_memory();
    let allowed = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    Bytes(system.total_memory().min(allowed))
}

fn reserve_of(disk: Bytes) -> Bytes {
    Bytes(disk.0 / 20).min(Bytes::gib(1))
}

/// Rounds down by up to 1%, so that a small write to the disk does not cause a new advert.
fn rounded(amount: u64) -> u64 {
    let dropped_bits = amount.checked_ilog2().unwrap_or(0).saturating_sub(7);
    amount >> dropped_bits << dropped_bits
}

/// MiB hashed per second. The best of several short tries is least disturbed by other load.
fn speed() -> u32 {
    const SAMPLE_MIB: f64 = 0.125;
    let sample = vec![1_u8; 128 << 10];
    let time = |_| {
        let start = Instant::now();
        std::hint::black_box(blake3::hash(&sample));
        start.elapsed()
    };
    (0..8).map(time).min().map_or(1, |best| (SAMPLE_MIB / best.as_secs_f64()) as u32)
}
