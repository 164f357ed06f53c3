//! Shows that the built-in sandbox or a virtual machine works, by running a job in it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use protocol::job::{Ending, Isolation};

use super::Site;
use crate::step::{Step, blocking};
use crate::trial::{self, PROGRAM_PATH};
use crate::{Job, Report};

/// In the folder of a trial on an image, that image's files.
const ROOTFS: &str = "image";

/// A trial job, with its folder made. It is run on [`Root::Host`](crate::image::Root::Host).
pub(super) struct Trial {
    pub job: Job,
}

impl Trial {
    /// One that runs this computer's `true`.
    pub async fn on_host(site: &Site, name: &str) -> io::Result<Self> {
        Ok(Self { job: trial::job(&site.state, name, vec!["true".into()]).await? })
    }

    /// One that runs as the root of an image. The image is a plain folder, because unpacking one
    /// in a store flushes the disk, which would hold up the node's start.
    pub async fn on_image(site: &Site, name: &str, isolation: Isolation) -> io::Result<Self> {
        let mut job = trial::job(&site.state, name, vec![format!("/{PROGRAM_PATH}")]).await?;
        job.isolation = isolation;
        job.launch.user = Some("0:0".into());
        let rootfs = job.folder.join(ROOTFS);
        let made = blocking(move || {
            let program = rootfs.join(PROGRAM_PATH);
            fs::create_dir_all(program.parent().unwrap_or(&rootfs))?;
            fs::write(&program, trial::program())?;
            let mut paths = program.ancestors().take_while(|path| path.starts_with(&rootfs));
            paths.try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)))
        });
        made.await.step("write an image to try the sandbox with")?;
        Ok(Self { job })
    }

    /// Whether `job` is one.
    pub fn is(job: &Job, site: &Site) -> bool {
        job.folder.parent() == Some(&site.state)
    }

    /// The files of the image, if `job` is a trial on one.
    pub fn rootfs(job: &Job, site: &Site) -> Option<PathBuf> {
        let has_image = Self::is(job, site) && job.command[0].ends_with(PROGRAM_PATH);
        has_image.then(|| job.folder.join(ROOTFS))
    }

    /// Whether the `host` image's programs run, or why the back end does not work at all.
    pub async fn judge_host(self, report: Report) -> io::Result<bool> {
        trial::tidy(&self.job).await;
        match report.ending {
            Ending::Exited(0) => Ok(true),
            Ending::Exited(_) | Ending::CommandNotFound(_) => Ok(false),
            other => Err(io::Error::other(trial::cause(other))),
        }
    }

    /// Fails unless the image's program ran.
    pub async fn judge_image(self, report: Report) -> io::Result<()> {
        trial::tidy(&self.job).await;
        match report.ending {
            // A job that has started is stopped if the disk is near its reserve.
            Ending::Exited(0) | Ending::DiskLimit => Ok(()),
            other => Err(io::Error::other(trial::cause(other))),
        }
    }
}

/// Calls `run` once more if its trial ends in a fault or a timeout. Either may be passing, and the
/// verdict holds until the node restarts.
pub(super) async fn with_second_try<T, F>(run: impl Fn() -> F) -> io::Result<(T, Report)>
where
    F: Future<Output = io::Result<(T, Report)>>,
{
    let (trial, report) = run().await?;
    if matches!(report.ending, Ending::Fault(_) | Ending::Timeout) {
        return run().await;
    }
    Ok((trial, report))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The number of the try that decides, if the tries have these `endings`.
    async fn deciding(endings: &[Ending]) -> usize {
        let tries = Cell::new(0);
        let run = || {
            let number = tries.replace(tries.get() + 1);
            std::future::ready(Ok((number, Report::unstarted(endings[number].clone(), None))))
        };
        with_second_try(run).await.unwrap().0
    }

    #[tokio::test]
    async fn only_a_fault_or_a_timeout_gets_a_second_try() {
        let fault = Ending::Fault("busy".into());
        assert_eq!(deciding(&[Ending::Exited(0)]).await, 0);
        assert_eq!(deciding(&[Ending::Exited(1)]).await, 0);
        assert_eq!(deciding(&[Ending::Timeout, Ending::Exited(0)]).await, 1);
        assert_eq!(deciding(&[fault.clone(), fault]).await, 1);
    }
}
