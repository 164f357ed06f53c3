//! Where the computer's power comes from, and how long it has been on.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

/// The time since the computer started, sleep included. Setting the date does not move it.
pub fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    clock_gettime(CLOCK).try_into().unwrap_or_default()
}

/// Whether the computer runs on its battery, if it is known to have one.
pub fn on_battery() -> Option<bool> {
    match cfg!(target_os = "macos") {
        true => ask_pmset(),
        false => discharging(Path::new("/sys/class/power_supply")),
    }
}

/// This starts a process, so the answer is cached.
fn ask_pmset() -> Option<bool> {
    const FRESH: Duration = Duration::from_secs(30);
    static LAST: Mutex<Option<(Duration, Option<bool>)>> = Mutex::new(None);
    let mut last = LAST.lock();
    last.take_if(|(asked, _)| uptime() > *asked + FRESH);
    let ask = || {
        let report = Command::new("/usr/bin/pmset").args(["-g", "batt"]).output().ok()?;
        read_pmset(&String::from_utf8_lossy(&report.stdout))
    };
    last.get_or_insert_with(|| (uptime(), ask())).1
}

fn read_pmset(report: &str) -> Option<bool> {
    report.contains("InternalBattery").then(|| report.contains("'Battery Power'"))
}

fn discharging(supplies: &Path) -> Option<bool> {
    let batteries = fs::read_dir(supplies).into_iter().flatten().flatten().filter_map(|supply| {
        let says = |name, value| {
            fs::read_to_string(supply.path().join(name)).is_ok_and(|text| text.trim() == value)
        };
        // A mouse has a battery too.
        (says("type", "Battery") && !says("scope", "Device")).then(|| says("status", "Discharging"))
    });
    batteries.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `/proc/uptime` counts sleep. A time namespace stands in for a day of it.
    #[cfg(target_os = "linux")]
    #[test]
    fn uptime_counts_sleep() {
        let kernels = fs::read_to_string("/proc/uptime").unwrap();
        let kernels: f64 = kernels.split(' ').next().unwrap().parse().unwrap();
        assert!(uptime().as_secs_f64() >= kernels);

        if std::env::var_os("HAS_SLEPT").is_none() {
            let mut again = std::process::Command::new("unshare");
            again.args(["--user", "--map-root-user", "--time", "--boottime=86400", "--fork"]);
            again.arg(std::env::current_exe().unwrap()).arg("uptime_counts_sleep");
            let ran = again.env("HAS_SLEPT", "1").output().unwrap();
            assert!(String::from_utf8_lossy(&ran.stdout).contains("1 passed"), "{ran:?}");
        }
    }

    #[test]
    fn a_mac_without_a_battery_is_not_on_one() {
        let battery = " -InternalBattery-0 (id=1)\t80%; present: true";
        let report = |source, rest| read_pmset(&format!("Now drawing from '{source}'\n{rest}"));
        assert_eq!(report("Battery Power", battery), Some(true));
        assert_eq!(report("AC Power", battery), Some(false));
        assert_eq!(report("AC Power", ""), None);
    }

    #[test]
    fn only_the_computers_own_battery_counts() {
        let supplies = tempfile::tempdir().unwrap();
        let add = |name, scope| {
            let folder = supplies.path().join(name);
            fs::create_dir(&folder).unwrap();
            for (file, text) in
                [("type", "Battery\n"), ("status", "Discharging\n"), ("scope", scope)]
            {
                fs::write(folder.join(file), text).unwrap();
            }
        };
        add("mouse", "Device\n");
        assert_eq!(discharging(supplies.path()), None);
        add("BAT0", "System\n");
        assert_eq!(discharging(supplies.path()), Some(true));
    }
}
