//! The job and the image with which a back end is tried before it is offered.

mod program;

use std::io;
use std::path::Path;
use std::time::Duration;

use protocol::job::{Ending, Isolation, Limits};
use protocol::units::{Bytes, Cpus};

pub(crate) use self::program::{PROGRAM_PATH, program};
use crate::step::{Step, blocking};
use crate::{Job, remove_folder};

/// A job that runs `command`, with a new folder called `name` in the node's `state`.
pub(crate) async fn job(state: &Path, name: &str, command: Vec<String>) -> io::Result<Job> {
    let job = Job {
        name: name.into(),
        folder: state.join(name),
        command,
        env: Default::default(),
        launch: Default::default(),
        stdin: None,
        limits: Limits {
            cpus: Cpus::cores(1),
            memory: Bytes::mib(64),
            disk: Bytes::mib(16),
            processes: 64,
            timeout: Duration::from_secs(60),
        },
        reserved: Default::default(),
        grace: Duration::ZERO,
        get: Vec::new(),
        isolation: Isolation::Container,
        network: false,
        gpus: Vec::new(),
        attached: Vec::new(),
        lent: false,
        account: None,
        mode: crate::Mode::default(),
        proxy: None,
    };
    let (folder, work) = (job.folder.clone(), job.work());
    let made =
        blocking(move || remove_folder(&folder).and_then(|()| std::fs::create_dir_all(work)));
    made.await.step("make a folder to try the sandbox in")?;
    Ok(job)
}

/// Removes the folder of `job`. What stays is removed before the next trial.
pub(crate) async fn tidy(job: &Job) {
    let folder = job.folder.clone();
    blocking(move || remove_folder(&folder)).await.ok();
}

/// Why a trial job that should have exited with 0 did not.
pub(crate) fn cause(ending: Ending) -> String {
    match ending {
        Ending::Fault(cause) | Ending::Image(cause) | Ending::CommandNotFound(cause) => cause,
        Ending::Exited(code) => format!("a trial job exited with {code}"),
        other => format!("a trial job ended with {other:?}"),
    }
}
