//! A container that is stopped, not removed, at the end of a run, and is started again by the next.
//!
//! Its files are in its own layer. If a run needs what an engine cannot change in a container, that
//! layer is committed as a snapshot, and a new container is made from it.

use std::fs;
use std::io;

use bollard::models::{ContainerCreateBody, ContainerInspectResponse};
use protocol::job::Ending;
use protocol::units::Bytes;

use super::attempt::Attempt;
use super::container::Container;
use super::error::{EngineError, Step};
use super::record::{Record, Snapshot, shape};
use super::supervisor::Supervisor;
use super::{Engine, files, os, request, writable};
use crate::image::Image;
use crate::process::Process;
use crate::step::blocking;
use crate::{Job, remove_folder};

/// Each snapshot adds a layer, and an engine can mount only about 125.
const MAX_SNAPSHOTS: usize = 32;

impl Engine {
    /// Deletes the container and the snapshots of the persistent sandbox `name`, if it has any.
    pub(crate) async fn discard(&self, name: &str) -> Result<(), EngineError> {
        self.container(name).remove().await?;
        self.copy_to_check(name).remove().await?;
        self.remove_snapshots(name).await
    }

    /// The container in which the mount points of the persistent sandbox `name` are checked.
    fn copy_to_check(&self, name: &str) -> Container<'_> {
        self.container(&format!("check-{name}"))
    }

    /// Ends a run of the persistent `job`. The next may begin as soon as this has returned.
    pub(super) async fn keep_container(&self, job: &Job, supervisor: Supervisor) {
        match self.container(&job.name).stop().await {
            Ok(()) => supervisor.dismiss().await,
            Err(_) => tracing::warn!(container = job.name, "left a container to its supervisor"),
        }
        if matches!(Record::read(&job.folder).await, Ok(Some(_))) {
            delete_inputs(job, &["out"]).await;
        }
    }
}

/// Deletes this computer's copy of the inputs of `job`, but for the entries that are `spared`.
pub(super) async fn delete_inputs(job: &Job, spared: &'static [&'static str]) {
    let work = job.work();
    let deleted = blocking(move || {
        for entry in fs::read_dir(work)? {
            let entry = entry?;
            if spared.iter().any(|name| entry.file_name() == *name) {
                continue;
            }
            match entry.file_type()?.is_dir() {
                true => remove_folder(&entry.path())?,
                false => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    });
    if let Err(error) = deleted.await {
        tracing::warn!(kind = ?error.kind(), "could not delete the inputs of a sandbox");
    }
}

impl Attempt<'_> {
    /// The record of the sandbox's earlier runs, if it is persistent and has had one. If not, its
    /// container's name is free afterwards.
    pub async fn earlier_runs(&self) -> Result<Option<Record>, Ending> {
        if !self.job.mode.persistent {
            return Ok(None);
        }
        let record = Record::read(&self.job.folder).await?;
        let name = &self.container.name;
        match (&record, self.container.find().await?) {
            (Some(Record { shape: Some(_), .. }), None) => {
                return Err(Ending::Fault(format!(
                    "the container {name}, which holds this sandbox's files, is not in the engine; \
                     it may have been pruned. Go back to the engine that has it, or remove the \
                     workspace"
                )));
            }
            (None, Some(found)) if has_run(&found) => {
                return Err(Ending::Fault(format!(
                    "the engine already has the container {name}, of which this node has no \
                     record; copy out what you need, and remove it"
                )));
            }
            // A first run was cut short before the container had all of its inputs.
            (None, Some(_)) => self.container.remove().await?,
            (Some(_), Some(_)) => self.container.stop().await?,
            (_, None) => {}
        }
        Ok(record)
    }

    /// Makes the container of earlier runs ready to run `process`, through the script at `script`.
    pub async fn resume(
        &self,
        record: &mut Record,
        image: &Image,
        process: &Process,
        script: Option<&str>,
    ) -> Result<(), Ending> {
        let request = self.request(image, process, script)?;
        self.check_writable_mounts(process)?;
        let mut texts = Vec::from_iter(script.map(|path| self.script_file(path, process)));
        if record.shape != Some(shape(&request)) || !self.adapt(&request).await? {
            self.replace(record, image, process, request).await?;
            // The accounts may have changed since the first run, and stay as they are.
            texts.extend(self.engine.hosts_file(self.job));
            record.script = script.map(str::to_owned);
        } else if writable::may_have_linked_mount_points(self.job) {
            self.check_mount_points(image).await?;
        }
        if !texts.is_empty() {
            self.container.add_files(move |to| files::pack_texts(&texts, to)).await?;
        }
        Ok(record.write(&self.job.folder).await?)
    }

    /// Fails if an earlier run has put a link in the path of a mount point. Any look into the container
    /// itself would have Docker follow that link, so this looks into a temporary copy.
    async fn check_mount_points(&self, image: &Image) -> Result<(), Ending> {
        let Self { engine, job, .. } = *self;
        let copy = engine.copy_to_check(&job.name);
        // A crash may have left one.
        copy.remove().await?;
        self.room_to_commit().await.map_err(|why| {
            Ending::Fault(format!(
                "the sandbox must be copied to check its mount points, but {why}"
            ))
        })?;
        let files = self.container.commit().await.step("copy a container")?;
        let bare = engine.bare_request(image, &job.name);
        let bare = ContainerCreateBody { image: Some(files.clone()), ..bare };
        let checked = self.refuse_linked_paths(&copy, bare, &[]).await;
        copy.remove().await.ok();
        engine.remove_image(&files).await;
        checked
    }

    /// Gives the stopped container the limits of `request`, and returns whether it now fits the job.
    async fn adapt(&self, request: &ContainerCreateBody) -> Result<bool, EngineError> {
        let Self { engine, job, .. } = *self;
        if let Some(config) = &request.host_config {
            self.container.update_limits(config).await;
        }
        let made = self.container.inspect().await?;
        let has_stdin = made.config.and_then(|config| config.open_stdin) == Some(true);
        let made = made.host_config.unwrap_or_default();
        let unenforced = request::unenforced(&job.limits, &made, &engine.hard_limits);
        let has_limits = unenforced.iter().all(|limit| !engine.hard_limits.contains(limit));
        Ok(has_limits && (job.mode.idle || has_stdin == request::has_stdin(job)))
    }

    /// Replaces the container with one of `request` that has the same files. Until the changed
    /// `record` is written, the next run would start again from the same snapshot.
    async fn replace(
        &self,
        record: &mut Record,
        image: &Image,
        process: &Process,
        request: ContainerCreateBody,
    ) -> Result<(), Ending> {
        if record.shape.take().is_some() {
            let snapshot = self.snapshot(record.snapshots.len()).await?;
            record.snapshots.push(snapshot);
            record.write(&self.job.folder).await?;
        }
        let last = record.snapshots.last().ok_or(io::Error::from(io::ErrorKind::InvalidData));
        let snapshot = Some(last.step("find the sandbox's snapshot")?.image.clone());
        self.container.remove().await?;
        let bare = self.engine.bare_request(image, &self.job.name);
        let bare = ContainerCreateBody { image: snapshot.clone(), ..bare };
        let workdirs = [process.command.otherwise.workdir.as_str()];
        self.refuse_linked_paths(&self.container, bare, &workdirs).await?;
        record.shape = Some(shape(&request));
        Ok(self.container.create(ContainerCreateBody { image: snapshot, ..request }).await?)
    }

    /// Commits the container, which has this many `earlier` snapshots.
    async fn snapshot(&self, earlier: usize) -> Result<Snapshot, Ending> {
        let refuse = |why: String| {
            Ending::Fault(format!(
                "the sandbox's limits, mounts, network or GPUs have changed, so its files must \
                 move to a new container, but {why}"
            ))
        };
        if earlier >= MAX_SNAPSHOTS {
            return Err(refuse(format!(
                "they have moved {MAX_SNAPSHOTS} times, which is the limit; start it as it was \
                 before, or make a new workspace"
            )));
        }
        let size = self.room_to_commit().await.map_err(refuse)?;
        let image = self.container.commit().await.step("keep the files of a container")?;
        Ok(Snapshot { image, size })
    }

    /// The size of a commit of the container, or why the disk has no room for it.
    async fn room_to_commit(&self) -> Result<Bytes, String> {
        let size = self.container.size().await.unwrap_or(Bytes::ZERO);
        let free = os::free_space(self.engine.disk_of(self.job));
        let room = free.map_or(size, |free| free - self.engine.disk_reserve);
        if room < size {
            return Err(format!("that needs {size} and {room} is free; free some space"));
        }
        Ok(size)
    }
}

/// An engine gives the year 1 as the start of a container that has had none.
fn has_run(container: &ContainerInspectResponse) -> bool {
    let started = container.state.as_ref().and_then(|state| state.started_at.as_deref());
    started.is_some_and(|time| !time.starts_with("0001-"))
}
