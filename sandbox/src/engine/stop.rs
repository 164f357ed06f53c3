//! Sends SIGTERM to a container's job.

use std::fs;
use std::time::Duration;

use bollard::query_parameters::KillContainerOptions;

use super::agent::Role;
use super::attempt::Attempt;
use super::container::Container;
use super::script;
use crate::step::blocking;

const SIGTERM: u32 = 15;

/// Awaits [`terminate`], and returns when it is time for SIGKILL. Signalling counts against `grace`,
/// since it may run the image's own shell, which can take as long as it likes.
pub(super) async fn allow_grace(terminate: impl Future<Output = bool>, grace: Duration) {
    let saving = async {
        if terminate.await {
            std::future::pending::<()>().await;
        }
    };
    tokio::time::timeout(grace, saving).await.ok();
}

/// Returns whether the job may now be saving its work, and so should get its grace period.
pub(super) async fn terminate(attempt: &Attempt<'_>, has_script: bool) -> bool {
    let Attempt { container, job, agents, .. } = attempt;
    // An engine signals only process 1, and only root reaches every user's processes. The job can
    // change the program that signals, so beside a writable mount that runs as the job's only user.
    let user = (!job.has_writable_mount()).then_some("0:0");
    if has_script {
        return container.exec(script::TERMINATE, user).await.is_some();
    }
    // If this fails, process 1 still passes the signal on to its own user's processes.
    if job.mode.idle && agents.start(Role::Terminate, user.unwrap_or_default().into()).await.is_ok()
    {
        return true;
    }
    // The kernel drops a signal for which process 1 has no handler.
    let options = KillContainerOptions { signal: "SIGTERM".into() };
    handles_sigterm(container).await != Some(false)
        && container.api.kill_container(&container.name, Some(options)).await.is_ok()
}

/// `None` where this computer cannot see the container's processes.
async fn handles_sigterm(container: &Container<'_>) -> Option<bool> {
    let id = container.inspect().await.ok()?.id?;
    let status = blocking(move || Ok(first_process_status(&id))).await.ok()??;
    let has_sigterm = |label| {
        let mask = status.lines().find_map(|line| line.strip_prefix(label))?;
        Some(u64::from_str_radix(mask.trim(), 16).ok()? >> (SIGTERM - 1) & 1 == 1)
    };
    // A program that blocks it takes it through `sigwait` or a `signalfd`.
    Some(has_sigterm("SigCgt:")? || has_sigterm("SigBlk:")?)
}

/// The `/proc/PID/status` of process 1 of the container `id`. It is found by its cgroup, since the
/// engine may number processes in a namespace of its own.
fn first_process_status(id: &str) -> Option<String> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let read = |file| fs::read_to_string(process.path().join(file)).ok();
        read("cgroup").filter(|cgroups| cgroups.contains(id))?;
        let is_first = |line: &str| line.starts_with("NSpid:") && line.ends_with("\t1");
        read("status").filter(|status| status.lines().any(is_first))
    })
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test]
    async fn the_grace_period_includes_the_time_that_signalling_takes() {
        let (short, long) = (Duration::from_millis(20), Duration::from_secs(20));
        assert!(timeout(long, allow_grace(pending(), short)).await.is_ok());
        assert!(timeout(long, allow_grace(ready(false), 2 * long)).await.is_ok());
        let began = Instant::now();
        allow_grace(ready(true), short).await;
        assert!(began.elapsed() >= short);
    }
}
