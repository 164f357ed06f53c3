//! The requests about one container.

use std::io;
use std::time::Duration;

use bollard::Docker;
use bollard::container::AttachContainerResults;
use bollard::errors::Error;
use bollard::exec::{CreateExecOptions, StartExecResults};
use bollard::models::{
    ContainerCreateBody, ContainerInspectResponse, ContainerUpdateBody, HostConfig,
};
use bollard::query_parameters::{
    AttachContainerOptions, ContainerArchiveInfoOptions, CreateContainerOptions,
    DownloadFromContainerOptions, InspectContainerOptions, RemoveContainerOptions, StatsOptions,
    UploadToContainerOptions, WaitContainerOptions,
};
use futures::StreamExt;
use protocol::units::{Bytes, Cpus};

use super::client::patient;
use super::error::{EngineError, Step};
use super::files::{self, Delivery};
use super::{pipes, request};

/// The bit of a mode that marks a symbolic link, in Go's `os.FileMode`.
pub(super) const GO_SYMLINK: u32 = 1 << 27;

/// How long a container may take to end after SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_mins(2);

/// Something in a container's file system.
pub(super) enum Found {
    /// A symbolic link, and its final target.
    Link(String),
    Other,
}

/// What a running container uses.
pub(super) struct Sample {
    pub cpu_time: Duration,
    pub peak_memory: Bytes,
    /// Now, without cached files where the engine tells them apart.
    pub memory: Bytes,
}

/// A container's name on an engine, whether or not it exists yet.
pub(super) struct Container<'a> {
    pub api: &'a Docker,
    pub name: String,
}

impl Container<'_> {
    pub async fn create(&self, body: ContainerCreateBody) -> Result<(), EngineError> {
        let name = Some(self.name.clone());
        let options = CreateContainerOptions { name, ..Default::default() };
        self.api.create_container(Some(options), body).await.step("create a container")?;
        Ok(())
    }

    /// Creates it of the `bare` request, only to be looked into and then removed. It has no mounts,
    /// because Docker creates mount points at any file access.
    pub async fn create_unmounted(&self, bare: ContainerCreateBody) -> Result<(), EngineError> {
        let (entrypoint, network_disabled) = (Some(vec!["/none".into()]), Some(true));
        self.create(ContainerCreateBody { entrypoint, network_disabled, ..bare }).await
    }

    pub async fn deliver(&self, delivery: Delivery) -> Result<(), EngineError> {
        let (tar, packed) = pipes::produce(move |to| delivery.pack(to));
        let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
        let (api, tar) = (patient(self.api), bollard::body_try_stream(tar));
        let sent = api.upload_to_container(&self.name, Some(options), tar).await;
        packed.await.step("read the job's inputs")?;
        sent.step("take the job's inputs")
    }

    /// Unpacks at the root the tar that `pack` writes, with the owners that it states.
    pub async fn add_files(
        &self,
        pack: impl FnOnce(&mut dyn io::Write) -> io::Result<()> + Send + 'static,
    ) -> Result<(), EngineError> {
        let (tar, packed) = pipes::produce(pack);
        // Podman would otherwise give them to the container's user.
        let copy_uidgid = Some("false".into());
        let options =
            UploadToContainerOptions { path: "/".into(), copy_uidgid, ..Default::default() };
        let (api, tar) = (patient(self.api), bollard::body_try_stream(tar));
        let sent = api.upload_to_container(&self.name, Some(options), tar).await;
        packed.await.step("pack files for a container")?;
        sent.step("add files to a container")
    }

    /// Makes a folder at `path`, and returns `false` if a link or a file is there. [`Self::stat`] cannot
    /// tell that, because Podman follows links and reports a dangling one as missing.
    pub async fn make_folder(&self, path: &str) -> Result<bool, EngineError> {
        let tar = files::tar_of_folder(&path[1..]).step("pack a folder")?;
        let options = UploadToContainerOptions {
            path: "/".into(),
            no_overwrite_dir_non_dir: Some("true".into()),
            ..Default::default()
        };
        let tar = bollard::body_full(tar.into());
        let sent = self.api.upload_to_container(&self.name, Some(options), tar).await;
        match sent.step("make a folder in a container") {
            Err(error) if error.status() == Some(500) => Ok(false),
            sent => sent.map(|()| true),
        }
    }

    pub async fn attach(&self, stdin: bool) -> Result<AttachContainerResults, EngineError> {
        let (stream, stdout, stderr) = (true, true, true);
        let options =
            AttachContainerOptions { stream, stdin, stdout, stderr, ..Default::default() };
        self.api.attach_container(&self.name, Some(options)).await.step("attach to a job")
    }

    pub async fn start(&self) -> Result<(), EngineError> {
        self.api.start_container(&self.name, None).await.step("start a container")
    }

    /// Gives it the lowest block I/O weight, where the engine and the kernel support that. This is
    /// a separate request because, where they do not, a container created with it fails to start.
    pub async fn lower_io_priority(&self) {
        let change = ContainerUpdateBody { blkio_weight: Some(10), ..Default::default() };
        self.api.update_container(&self.name, change).await.ok();
    }

    /// Changes its cap on processor time, where the engine can.
    pub async fn cap_cpus(&self, cpus: Cpus) {
        let cpu_quota = Some(request::cpu_quota(cpus));
        let change = ContainerUpdateBody { cpu_quota, ..Default::default() };
        self.api.update_container(&self.name, change).await.ok();
    }

    /// Gives it the limits in `config`, where the engine can. Podman 4 cannot.
    pub async fn update_limits(&self, config: &HostConfig) {
        let HostConfig { cpu_period, cpu_quota, memory, memory_swap, pids_limit, .. } = *config;
        let change = ContainerUpdateBody {
            cpu_period,
            cpu_quota,
            memory,
            memory_swap,
            pids_limit,
            ..Default::default()
        };
        self.api.update_container(&self.name, change).await.ok();
    }

    /// Whether the engine says that it has ended.
    pub async fn has_ended(&self) -> bool {
        self.inspect().await.is_ok_and(|it| it.state.and_then(|state| state.running) == Some(false))
    }

    /// Its exit code, once it has one.
    pub async fn wait(&self) -> Result<i64, EngineError> {
        let options = WaitContainerOptions { condition: "not-running".into() };
        let mut answers = patient(self.api).wait_container(&self.name, Some(options));
        match answers.next().await.unwrap_or(Err(io::Error::other("it has stopped").into())) {
            Ok(answer) => Ok(answer.status_code),
            Err(Error::DockerContainerWaitError { code, .. }) => Ok(code),
            Err(error) => Err(error).step("see the job to its end"),
        }
    }

    /// It is no error if it has already ended.
    pub async fn kill(&self) -> Result<(), EngineError> {
        match self.api.kill_container(&self.name, None).await.step("stop a container") {
            Err(error) if matches!(error.status(), Some(404 | 409)) => Ok(()),
            result => result,
        }
    }

    /// Kills it if it exists and runs, and returns once it has ended.
    pub async fn stop(&self) -> Result<(), EngineError> {
        if self.find().await?.and_then(|found| found.state?.running) != Some(true) {
            return Ok(());
        }
        // An engine can fail to kill what is ending anyway.
        let killed = self.kill().await;
        match tokio::time::timeout(KILL_TIMEOUT, self.wait()).await {
            Ok(code) => code.map(drop),
            Err(late) => killed.and(Err(io::Error::from(late)).step("stop a container")),
        }
    }

    /// What the engine says of it, if it exists.
    pub async fn find(&self) -> Result<Option<ContainerInspectResponse>, EngineError> {
        match self.inspect().await {
            Err(error) if error.status() == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn inspect(&self) -> Result<ContainerInspectResponse, EngineError> {
        let inspect = || self.api.inspect_container(&self.name, None);
        retry_unparsable(inspect).await.step("inspect a container")
    }

    /// The size of its inputs and writes, with sparse files in full. An engine can fail to
    /// measure folders that change under it, or are very deep.
    pub async fn size(&self) -> Option<Bytes> {
        let options = || Some(InspectContainerOptions { size: true });
        let found = retry_unparsable(|| self.api.inspect_container(&self.name, options())).await;
        found.ok()?.size_rw?.try_into().ok().map(Bytes)
    }

    /// The first MiB of what the shell `script` prints inside it, run as `user` or as the job's.
    pub async fn exec(&self, script: &str, user: Option<&str>) -> Option<String> {
        let (cmd, env) = (Some(vec!["/bin/sh", "-c", script]), Some(vec!["PATH=/usr/bin:/bin"]));
        let (working_dir, attach_stdout) = (Some("/"), Some(true));
        let request =
            CreateExecOptions { cmd, env, user, working_dir, attach_stdout, ..Default::default() };
        let id = self.api.create_exec(&self.name, request).await.ok()?.id;
        let started = self.api.start_exec(&id, None).await.ok()?;
        let StartExecResults::Attached { mut output, .. } = started else { return None };
        let mut printed = Vec::new();
        while printed.len() < 1 << 20
            && let Some(piece) = output.next().await
        {
            printed.extend(piece.ok()?.into_bytes());
        }
        Some(String::from_utf8_lossy(&printed).into_owned())
    }

    /// The processor time and the memory that it has used, while it runs.
    pub async fn sample(&self) -> Option<Sample> {
        let options = StatsOptions { stream: false, one_shot: true };
        let stats = self.api.stats(&self.name, Some(options)).next().await?.ok()?;
        let (cpu_ns, memory) = (stats.cpu_stats?.cpu_usage?.total_usage?, stats.memory_stats?);
        let counters = memory.stats.unwrap_or_default();
        let cached = ["active_file", "inactive_file"].iter().flat_map(|name| counters.get(*name));
        Some(Sample {
            cpu_time: Duration::from_nanos(cpu_ns),
            peak_memory: Bytes(memory.max_usage.or(memory.usage)?),
            memory: Bytes(memory.usage.unwrap_or(0).saturating_sub(cached.sum())),
        })
    }

    /// What is at `path`, if anything.
    pub async fn stat(&self, path: &str) -> Result<Option<Found>, EngineError> {
        let options = ContainerArchiveInfoOptions { path: path.into() };
        let stat = self.api.get_container_archive_info(&self.name, Some(options)).await;
        match stat.step("look for a file in a container") {
            Err(error) if error.status() == Some(404) => Ok(None),
            Err(error) => Err(error),
            // Podman gives every path a target.
            Ok(stat) if stat.file_mode & GO_SYMLINK != 0 => Ok(Some(Found::Link(stat.link_target))),
            Ok(_) => Ok(Some(Found::Other)),
        }
    }

    /// Streams a tar of `path` to `read`, and returns its result.
    pub async fn fetch<T: Send + 'static>(
        &self,
        path: &str,
        read: impl FnOnce(&mut dyn io::Read) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let tar = patient(self.api).download_from_container(&self.name, Some(options));
        pipes::consume(tar, read).await
    }

    /// Ends and removes it. It is no error if it does not exist.
    pub async fn remove(&self) -> Result<(), EngineError> {
        // Podman's forced removal first gives a container ten seconds to stop.
        self.kill().await.ok();
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let removed = self.api.remove_container(&self.name, Some(options)).await;
        match removed.step("remove a container") {
            Err(error) if error.status() == Some(404) => Ok(()),
            result => result,
        }
    }
}

/// Retries while the response cannot be parsed: between a container's exit and its clean-up, Podman
/// reports a state that Docker's API does not have.
pub(super) async fn retry_unparsable<T, F>(request: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    for _ in 0..200 {
        match request().await {
            Err(Error::JsonDataError { .. }) => tokio::time::sleep(Duration::from_millis(50)).await,
            answer => return answer,
        }
    }
    request().await
}
