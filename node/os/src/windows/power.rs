//! Where the computer's power comes from, and the passing of time.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use super::sys;

/// The time since a moment that is fixed for this process, sleep included. Setting the date does
/// not move it.
pub fn uptime() -> Duration {
    // On Windows this clock goes on during sleep.
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// Whether the computer runs on its battery, if it is known to have one.
pub fn on_battery() -> Option<bool> {
    // It is also set in the value for "unknown".
    const NO_BATTERY: u8 = 128;
    let status = sys::power_status().ok()?;
    (status.BatteryFlag & NO_BATTERY == 0).then_some(status.ACLineStatus == 0)
}
