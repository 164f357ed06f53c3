//! Whether the system clock is synchronised.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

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
