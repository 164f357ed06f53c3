//! Whether the system clock is synchronised, and how it dates files.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use tokio::process::Command;

/// How far the clock that the kernel dates files with may lag behind the real one.
pub const KERNEL_TICK: Duration = Duration::from_millis(10);

/// No file that is written from now on gets an earlier time than this.
pub fn for_files() -> SystemTime {
    #[cfg(target_os = "linux")]
    let coarse = {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
        Duration::try_from(now).ok().map(|since| SystemTime::UNIX_EPOCH + since)
    };
    #[cfg(not(target_os = "linux"))]
    let coarse = SystemTime::now().checked_sub(KERNEL_TICK);
    coarse.unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Whether a time server sets the clock, if the system says. Only systemd is asked.
pub async fn is_synchronised() -> Option<bool> {
    Path::new("/run/systemd/system").exists().then_some(())?;
    let mut command = Command::new("timedatectl");
    command.args(["show", "--property=NTPSynchronized", "--value"]);
    let asking = command.stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(Duration::from_secs(5), asking).await.ok()?.ok()?.stdout.trim_ascii()
    {
        b"yes" => Some(true),
        b"no" => Some(false),
        _ => None,
    }
}
