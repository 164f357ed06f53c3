//! Shows that a back end works by running `true` in it, in a folder of the node's state.

use std::io;
use std::time::Duration;

use protocol::job::{Ending, Isolation, Limits};
use protocol::units::{Bytes, Cpus};

use super::{Site, remove_folder};
use crate::step::{Step, blocking};
use crate::{Job, Report};

/// A trial job, with its folder made.
pub(super) struct Trial {
    pub job: Job,
}

impl Trial {
    pub async fn new(site: &Site, name: &str, isolation: Isolation) -> io::Result<Self> {
        let job = Job {
            name: name.into(),
            folder: site.state.join(name),
            command: vec!["true".into()],
            env: Default::default(),
            launch: Default::default(),
            stdin: None,
            limits: Limits {
                cpus: Cpus::cores(1),
                memory: Bytes::mib(64),
                disk: Bytes::mib(16),
                processes: 16,
                timeout: Duration::from_secs(60),
            },
            reserved: Default::default(),
            grace: Duration::ZERO,
            get: Vec::new(),
            isolation,
            network: false,
            gpus: Vec::new(),
            attached: Vec::new(),
            lent: false,
        };
        let (folder, work) = (job.folder.clone(), job.work());
        let made =
            blocking(move || remove_folder(&folder).and_then(|()| std::fs::create_dir_all(work)));
        made.await.step("make a folder to try the sandbox in")?;
        Ok(Self { job })
    }

    /// Whether `job` is one.
    pub fn is(job: &Job, site: &Site) -> bool {
        job.folder.parent() == Some(&site.state)
    }

    /// Whether the `host` image's programs run, or why the back end does not work at all.
    pub async fn judge(self, report: Report) -> io::Result<bool> {
        // What stays is removed before the next trial.
        let _ = blocking(move || remove_folder(&self.job.folder)).await;
        match report.ending {
            Ending::Exited(0) => Ok(true),
            Ending::Exited(_) | Ending::CommandNotFound(_) => Ok(false),
            Ending::Fault(cause) => Err(io::Error::other(cause)),
            other => Err(io::Error::other(format!("a trial job ended with {other:?}"))),
        }
    }
}
