//! Makes a job's container and gives it its files, up to the point at which it can be started.

use std::sync::Arc;

use bollard::models::ContainerCreateBody;
use protocol::job::{Ending, UserChange};

use super::agent::Role;
use super::attempt::{Attempt, Ready};
use super::disk::Allowance;
use super::error::{EngineError, Step};
use super::files::{self, Delivery};
use super::inventory::ImageFacts;
use super::record::{Record, shape};
use super::{Engine, Flavor, persistent, request, script, script_path};
use crate::command::{Entry, Files, WORK};
use crate::image::Image;
use crate::process::{HOSTNAME, Process, Purpose};
use crate::{Job, cores};

impl Engine {
    /// The files that are added to the image's own, by their paths without the first slash.
    pub(super) fn system_files(&self, job: &Job, process: &Process) -> Vec<(String, String)> {
        let files = [
            self.hosts_file(job),
            process.passwd.clone().map(|text| ("etc/passwd".into(), text)),
            process.group.clone().map(|text| ("etc/group".into(), text)),
        ];
        files.into_iter().flatten().collect()
    }

    /// Docker writes none for a container with no network.
    pub(super) fn hosts_file(&self, job: &Job) -> Option<(String, String)> {
        let hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOSTNAME}\n");
        (!job.network && self.client.flavor == Flavor::Docker).then(|| ("etc/hosts".into(), hosts))
    }
}

impl<'a> Attempt<'a> {
    /// Only the long steps can be cancelled: a container whose creation was cut short could
    /// appear after its removal.
    pub async fn prepare(&mut self, image: &Image, purpose: Purpose) -> Result<Ready<'a>, Ending> {
        let Self { engine, job, control, .. } = *self;
        if job.mode.idle || job.proxy.is_some() {
            self.agents.check_platform()?;
        }
        control.stop.run_until_cancelled(engine.load(image)).await.ok_or(Ending::Cancelled)??;
        let record = self.earlier_runs().await?;
        let facts = self.facts(image).await?;
        let kept_script = record.as_ref().and_then(|record| record.script.clone());
        let script =
            kept_script.or_else(|| (facts.has_shell && !job.mode.idle).then(|| script_path(job)));
        let mut process =
            engine.process_for_mounts(job, |job| facts.clone().process(job, image, purpose))?;
        if script.is_none() {
            self.limit_threads(&mut process);
        }
        let Some(mut record) = record else {
            return self.prepare_new(image, process, script, facts).await;
        };
        self.settle_start(&mut process, script.as_deref()).await;
        self.resume(&mut record, image, &process, script.as_deref()).await?;
        self.install_agent().await?;
        // Earlier runs may have added users.
        let facts = ImageFacts::read(&self.container).await.unwrap_or(facts);
        self.measure(process, script, facts, Some(&record)).await
    }

    async fn prepare_new(
        &mut self,
        image: &Image,
        mut process: Process,
        script: Option<String>,
        facts: ImageFacts,
    ) -> Result<Ready<'a>, Ending> {
        let Self { engine, job, .. } = *self;
        self.check_project(image).await?;
        // A script enters a chosen start's folder itself, as the job's user.
        let choices = process.command.choices.iter().filter(|_| script.is_none());
        let starts = choices.map(|(_, start)| start).chain([&process.command.otherwise]);
        let workdirs = Vec::from_iter(starts.map(|it| it.workdir.as_str()));
        let bare = engine.bare_request(image, &job.name);
        self.refuse_linked_paths(&self.container, bare, &workdirs).await?;
        let mut request = self.request(image, &process, script.as_deref())?;
        self.container.create(request.clone()).await?;
        if self.settle_start(&mut process, script.as_deref()).await {
            request = self.request(image, &process, None)?;
            self.container.remove().await?;
            self.container.create(request.clone()).await?;
        }

        self.check_writable_mounts(&process)?;
        let mut extras = engine.system_files(job, &process);
        extras.extend(script.as_ref().map(|path| self.script_file(path, &process)));
        self.deliver(&process, extras).await?;
        if request::is_held(job) && script.is_none() {
            // The engine does not start this program itself, and so would not say that it is missing.
            process.command.otherwise.locate(process.search_path(), &self.container).await?;
        }
        if job.mode.idle || job.proxy.is_some() {
            self.install_agent().await?;
        }
        let ready = self.measure(process, script.clone(), facts, None).await?;
        if job.mode.persistent {
            let (shape, inputs) = (Some(shape(&request)), ready.allowance.inputs);
            let record = Record { shape, script, inputs, snapshots: Vec::new() };
            record.write(&job.folder).await?;
        }
        // A job's results are compared with its inputs, so it keeps those until it ends.
        if job.mode.workspace {
            persistent::delete_inputs(job, &[]).await;
        }
        Ok(ready)
    }

    /// Like [`Self::prepare`], for a spare container whose shell has the name `script`.
    pub async fn prepare_spare(
        &mut self,
        image: &Image,
        script: String,
    ) -> Result<Ready<'a>, Ending> {
        let job = self.job;
        let facts = self.facts(image).await?;
        let process = facts.clone().process(job, image, Purpose::Job)?;
        if files::has_inputs(&job.work()) || process.command.otherwise.workdir != WORK {
            self.deliver(&process, Vec::new()).await?;
        }
        self.measure(process, Some(script), facts, None).await
    }

    async fn facts(&self, image: &Image) -> Result<ImageFacts, EngineError> {
        let Self { engine, job, .. } = *self;
        if !job.mode.persistent {
            return engine.facts(image, &job.name).await;
        }
        // The job's own name may be taken, and no supervisor removes a container of another.
        let name = format!("facts-{}", job.name);
        let facts = engine.facts(image, &name).await;
        if facts.is_err() {
            engine.container(&name).remove().await.ok();
        }
        facts
    }

    /// The container that runs `process`, through the script at `script` if there is one.
    pub fn request(
        &self,
        image: &Image,
        process: &Process,
        script: Option<&str>,
    ) -> Result<ContainerCreateBody, EngineError> {
        self.engine.request(self.job, image, process, script).step("write the seccomp profile")
    }

    /// Chooses the start of a command that has no script to do that. Returns whether the choice
    /// differs from the start that a request would have had before.
    async fn settle_start(&self, process: &mut Process, script: Option<&str>) -> bool {
        if script.is_some() || self.job.mode.idle {
            return false;
        }
        let start = process.command.choose(&self.container).await.clone();
        process.command.choices.clear();
        std::mem::replace(&mut process.command.otherwise, start.clone()) != start
    }

    /// The script at `path`, by its path without the first slash.
    pub fn script_file(&self, path: &str, process: &Process) -> (String, String) {
        (path[1..].into(), self.script_of(process))
    }

    /// The text of the first process's script.
    pub fn script_of(&self, process: &Process) -> String {
        // An idle container has a script only if it once ran a command.
        if self.job.mode.idle {
            return script::exec(&Role::Init.command());
        }
        let env = process.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut cores = self.control.cores();
        if cores.last().is_some_and(|last| *last >= self.engine.cores) {
            cores.clear();
        }
        let threads = script::Threads { count: self.threads(), cores };
        let argv = process.command.argv(&process.command.otherwise);
        let lacks_users =
            self.job.has_writable_mount() && UserChange::of(&argv) == UserChange::Likely;
        let text = script::text(&process.command, env, &threads, self.job.lent, lacks_users);
        if request::is_held(self.job) { format!("{}\n{text}", script::HOLD) } else { text }
    }

    /// How many threads the job's cap can keep busy, if that is fewer than the engine's cores.
    fn threads(&self) -> Option<usize> {
        Some(cores::count(self.job.limits.cpus)).filter(|count| *count < self.engine.cores)
    }

    /// Tells the commonest thread pools that number, unless the job does so itself.
    pub fn limit_threads(&self, process: &mut Process) {
        let Some(count) = self.threads() else { return };
        for name in script::THREAD_COUNTS {
            process.env.entry(name.into()).or_insert_with(|| count.to_string());
        }
    }

    async fn deliver(
        &self,
        process: &Process,
        extras: Vec<(String, String)>,
    ) -> Result<(), Ending> {
        let (work, owner) = (Some(self.job.work()), (process.uid, process.gid));
        let workdir = &process.command.otherwise.workdir;
        let is_missing = workdir != WORK && self.container.entry(workdir).await == Entry::Missing;
        let workdir = self.job.mode.project.as_ref().or(is_missing.then_some(workdir));
        let workdir = workdir.map(|path| path[1..].to_owned());
        let mounts = self.job.attached.iter().map(|it| it.path[1..].into()).collect();
        let delivery = self.container.deliver(Delivery { work, owner, extras, workdir, mounts });
        Ok(self.control.stop.run_until_cancelled(delivery).await.ok_or(Ending::Cancelled)??)
    }

    async fn install_agent(&self) -> Result<(), Ending> {
        let install = self.agents.install();
        Ok(self.control.stop.run_until_cancelled(install).await.ok_or(Ending::Cancelled)??)
    }

    /// Reads the container's size and limits. It has a `record` if it has run before.
    async fn measure(
        &mut self,
        process: Process,
        script: Option<String>,
        facts: ImageFacts,
        record: Option<&Record>,
    ) -> Result<Ready<'a>, Ending> {
        let Self { engine, job, .. } = *self;
        let snapshots = record.map(|record| record.snapshots.iter().map(|it| it.size).sum());
        let mut allowance = Allowance {
            disk: engine.disk_of(job),
            reserve: engine.disk_reserve,
            limit: job.limits.disk,
            inputs: Default::default(),
            snapshots: snapshots.unwrap_or_default(),
            agents: Arc::clone(&self.agents),
            is_workspace: job.mode.workspace,
        };
        let (made, size) =
            tokio::join!(self.container.inspect(), allowance.measure(&self.container));
        let size = size.ok_or_else(|| {
            Ending::Fault("the container engine cannot measure a container".into())
        })?;
        allowance.inputs = record.map_or(size, |record| record.baseline(size, job.limits.disk));
        if job.mode.workspace {
            self.control.report_disk(size);
        }
        let host_config = made?.host_config.unwrap_or_default();
        self.report.unenforced =
            request::unenforced(&job.limits, &host_config, &engine.hard_limits);
        let script = script.filter(|_| !job.mode.idle);
        Ok(Ready { process, script, facts, allowance })
    }
}
