//! One run of a workspace's sandbox, from its start to its teardown.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use os::blocking;
use protocol::ids::JobId;
use protocol::job::{AllowedHost, Backend, Ending, JobSpec, Limits};
use protocol::placement::Obstacle;
use protocol::resources::Resources;
use protocol::worker::Grant;
use protocol::workspace::host::{Event, Record, explain};
use sandbox::image::Root;
use sandbox::{DeferredCleanup, Mode, Report};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;

use super::folder::RootId;
use super::{Entry, WorkspaceFolder, Workspaces, proxy};
use crate::daemon::folders::folder_size;
use crate::daemon::{RETRY, mounts};
use crate::runtimes;

const READ_DISK_USE_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Run {
    pub workspaces: Workspaces,
    pub id: JobId,
    pub record: Record,
    pub folder: WorkspaceFolder,
    pub root: RootId,
    pub entry: Entry,
    pub allowed_hosts: watch::Receiver<Vec<AllowedHost>>,
}

impl Run {
    pub async fn run(self) {
        let (ending, remains) = match self.prepare().await {
            Ok((job, root)) => {
                let (report, remains) = self.execute(job, &root).await;
                (report.ending, Some((remains, report.backend)))
            }
            Err(ending) => (ending, None),
        };
        // The machine hears first, so that a caller who sees the end finds the workspace stopped.
        self.workspaces.feed(Event::Ended(self.id, explain(&ending)));
        self.entry.mark_ended(&ending);
        if let Some((remains, backend)) = remains {
            remains.clear().await;
            if !self.record.spec.is_temporary_workspace() {
                self.record_stop(backend).await;
            }
        }
        tracing::info!(workspace = %self.id, "stopped a workspace");
        self.workspaces.feed(Event::Cleared(self.id));
    }

    async fn record_stop(&self, backend: Option<Backend>) {
        let folder = self.folder.clone();
        blocking::run(move || folder.mark_stopped()).await.ok();
        // An engine keeps the files elsewhere.
        if backend == Some(Backend::Builtin) {
            self.measure().await;
        }
    }

    async fn prepare(&self) -> Result<(sandbox::Job, Root), Ending> {
        let admitted = self.entry.stop.run_until_cancelled(self.admit()).await;
        let grant = admitted.unwrap_or(Err(Ending::Cancelled))?;
        let (deps, mounts) =
            (self.workspaces.context.deps.clone(), self.record.spec.mounts.clone());
        let (folder, root) = (self.folder.clone(), self.root);
        let is_temporary = self.record.spec.is_temporary_workspace();
        let preparing = blocking::run(move || {
            let gone = || Ending::Image("its image is no longer on its computer".into());
            let root = root.lease(&deps.sandbox).ok_or_else(gone)?;
            let attached = mounts::attach(&deps, mounts)?;
            if !is_temporary {
                // A full disk must not lock the person out of the files that fill it.
                folder.mark_running().ok();
            }
            Ok::<_, Ending>((root, attached))
        });
        let (root, attached) = preparing.await?;
        Ok((sandbox::Job { attached, ..self.job(grant) }, root))
    }

    async fn admit(&self) -> Result<Grant, Ending> {
        loop {
            match self.workspaces.working.admit_workspace(self.id, &self.record.spec) {
                Ok(grant) => return Ok(grant),
                Err(Obstacle::Probing) => {}
                Err(Obstacle::Busy(short) | Obstacle::TooSmall(short)) => {
                    return Err(Ending::Fault(format!("it {short} available")));
                }
                Err(obstacle) => return Err(Ending::Fault(format!("its computer {obstacle}"))),
            }
            sleep(RETRY).await;
        }
    }

    fn job(&self, grant: Grant) -> sandbox::Job {
        let (spec, Limits { cpus, memory, .. }) = (&self.record.spec, grant.limits);
        let project =
            spec.workspace.as_ref().and_then(|it| it.kind.project_path()).map(String::from);
        let volatile = spec.is_temporary_workspace();
        sandbox::Job {
            name: self.folder.name().into(),
            folder: self.folder.sandbox(),
            command: runtimes::command(spec),
            launch: spec.launch.clone(),
            // Each command is given the variables, so that one which is removed does not linger.
            env: BTreeMap::new(),
            stdin: None,
            limits: grant.limits,
            reserved: spec.reservation(&Resources { cpus, memory, ..Resources::default() }),
            grace: spec.grace.unwrap_or(JobSpec::DEFAULT_GRACE),
            get: Vec::new(),
            isolation: spec.isolation,
            network: spec.network,
            gpus: grant.gpus,
            attached: Vec::new(),
            lent: false,
            account: None,
            mode: Mode { idle: true, persistent: true, workspace: true, volatile, project },
            proxy: None,
        }
    }

    async fn execute(&self, job: sandbox::Job, root: &Root) -> (Report, DeferredCleanup) {
        let (connections, proxying) = proxy(self.entry.clone(), self.allowed_hosts.clone());
        // Even with no host listed, so that one can be added with no restart.
        let job = sandbox::Job { proxy: (!job.network).then_some(connections), ..job };
        let (started, has_started) = oneshot::channel();
        let (stdout, stderr) = (Box::new(tokio::io::sink()), Box::new(tokio::io::sink()));
        let io = sandbox::Io { stdout, stderr, started };
        let sandbox = &self.workspaces.context.deps.sandbox;
        tokio::select! {
            ran = sandbox.run(&job, root, io, self.entry.stop.clone()) => ran,
            never = proxying => match never {},
            never = self.watch(has_started) => match never {},
        }
    }

    /// Tells the machine of the start, and then of what the sandbox uses.
    async fn watch(&self, has_started: oneshot::Receiver<()>) -> Infallible {
        if has_started.await.is_err() {
            return std::future::pending().await;
        }
        tracing::info!(workspace = %self.id, "started a workspace");
        self.entry.mark_started();
        self.workspaces.feed(Event::Started(self.id));
        tokio::select! {
            never = self.watch_cpu() => never,
            never = self.watch_disk() => never,
        }
    }

    async fn watch_cpu(&self) -> Infallible {
        loop {
            let interval = self.workspaces.shared.state.lock().machine.sample_interval(self.id);
            sleep(interval).await;
            let time = self.workspaces.context.deps.sandbox.cpu_time(self.folder.name()).await;
            self.workspaces.feed(Event::CpuTime(self.id, time));
        }
    }

    async fn watch_disk(&self) -> Infallible {
        loop {
            if let Some(size) = self.workspaces.context.deps.sandbox.disk_in_use(self.folder.name())
            {
                self.workspaces.feed(Event::DiskUse(self.id, size));
            }
            sleep(READ_DISK_USE_EVERY).await;
        }
    }

    /// The last reading may be seconds old.
    async fn measure(&self) {
        let path = self.folder.sandbox();
        let size = blocking::run(move || folder_size(&path)).await;
        self.workspaces.feed(Event::DiskUse(self.id, size));
    }
}
