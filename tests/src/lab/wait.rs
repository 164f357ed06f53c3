//! Waiting for a condition, never for time.

use std::time::{Duration, Instant};

/// How long anything may take on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until `holds`. The test fails, with `what`, if that takes longer than [`PATIENCE`].
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

/// Waits until `find` gives something, as [`eventually`] does.
#[track_caller]
pub fn eventually_some<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    let Some(found) = patiently(find) else { panic!("waited in vain until {what}") };
    found
}

pub(super) fn patiently<T>(mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        match find() {
            None if started.elapsed() < PATIENCE => {}
            found => return found,
        }
        std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(2), PATIENCE / 900));
    }
}
