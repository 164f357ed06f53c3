//! One attempt in the engine, from its image to the removal of its container.

use std::sync::Arc;

use bollard::container::AttachContainerResults;
use protocol::job::{Backend, Ending, UserChange};

use super::container::Container;
use super::disk::Allowance;
use super::error::{EngineError, Step};
use super::files::{self, Delivery};
use super::spare::Spare;
use super::supervisor::Supervisor;
use super::{Engine, Flavor, request, script, script_path};
use crate::cleanup::Ran;
use crate::command::{Entry, Files, WORK};
use crate::image::Image;
use crate::pool::Control;
use crate::process::{HOSTNAME, Process, Purpose};
use crate::{Io, Job, Report, cores};

/// The state of one attempt.
pub(super) struct Attempt<'a> {
    pub engine: &'a Engine,
    pub job: &'a Job,
    pub container: Container<'a>,
    pub supervisor: Supervisor,
    pub control: &'a Control,
    /// Filled in as things become known.
    pub report: Report,
}

/// A container that has its files, and can be started.
pub(super) struct Ready<'a> {
    pub process: Process,
    /// The path of its first process's script, if its image has a shell.
    pub script: Option<String>,
    pub allowance: Allowance<'a>,
}

impl From<EngineError> for Ending {
    fn from(error: EngineError) -> Self {
        Self::Fault(error.to_string())
    }
}

impl Engine {
    /// Runs `job`. A set-up step that succeeds leaves its layer as [`Job::layer`].
    pub(crate) async fn run(
        self: &Arc<Self>,
        job: &Job,
        image: &Image,
        purpose: Purpose,
        io: Io,
        control: &Control,
    ) -> Ran {
        let report = Report::unstarted(Ending::Cancelled, Some(Backend::Engine));
        let uses_spares = purpose == Purpose::Job && self.has_spares_for(job);
        let spare = if uses_spares { self.take_spare(job, image).await } else { None };
        let name = spare.as_ref().map_or(&job.name, |spare| &spare.name).clone();
        let container = self.container(&name);
        let (supervisor, waiting) = match spare {
            Some(Spare { supervisor, script, streams, .. }) => {
                (supervisor, Some((script, streams)))
            }
            None => match Supervisor::start(self.client.address(), &container)
                .step("start the job's supervisor")
            {
                Ok(supervisor) => (supervisor, None),
                Err(error) => return Report { ending: error.into(), ..report }.into(),
            },
        };
        let mut attempt = Attempt { engine: self, job, container, supervisor, control, report };
        let ran = attempt.run(image, purpose, waiting, io).await;
        let Attempt { supervisor, report, .. } = attempt;
        let ending = match ran {
            Ok(ending) => ending,
            // It may still be running.
            Err(ending) => {
                self.remove_container(&name, supervisor).await;
                return Report { ending, ..report }.into();
            }
        };
        let next =
            (uses_spares && !control.stop.is_cancelled()).then(|| (job.clone(), image.clone()));
        let engine = Arc::clone(self);
        Ran::before(Report { ending, ..report }, async move {
            engine.remove_container(&name, supervisor).await;
            if let Some((job, image)) = next {
                tokio::spawn(async move { engine.keep_spare(job, image).await });
            }
        })
    }

    /// Ends and removes the container `name`.
    pub(super) async fn remove_container(&self, name: &str, supervisor: Supervisor) {
        match self.container(name).remove().await {
            Ok(()) => supervisor.dismiss().await,
            Err(_) => tracing::warn!(container = name, "left a container to its supervisor"),
        }
    }

    /// The files that are added to the image's own, by their paths without the first slash.
    pub(super) fn system_files(&self, job: &Job, process: &Process) -> Vec<(String, String)> {
        // Docker writes none for a container with no network.
        let hostless = !job.network && self.client.flavor == Flavor::Docker;
        let hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOSTNAME}\n");
        let files = [
            hostless.then_some(("etc/hosts", hosts)),
            process.passwd.clone().map(|text| ("etc/passwd", text)),
            process.group.clone().map(|text| ("etc/group", text)),
        ];
        files.into_iter().flatten().map(|(path, text)| (path.to_owned(), text)).collect()
    }
}

impl<'a> Attempt<'a> {
    /// The text of the first process's script.
    pub(super) fn script_of(&self, process: &Process) -> String {
        let env = process.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut cores = self.control.cores();
        if cores.last().is_some_and(|last| *last >= self.engine.cores) {
            cores.clear();
        }
        let threads = script::Threads { count: self.threads(), cores };
        let argv = process.command.argv(&process.command.otherwise);
        let lacks_users =
            self.job.has_writable_mount() && UserChange::of(&argv) == UserChange::Likely;
        script::text(&process.command, env, &threads, self.job.lent, lacks_users)
    }

    /// How many threads the job's cap can keep busy, if that is fewer than the engine's cores.
    fn threads(&self) -> Option<usize> {
        Some(cores::count(self.job.limits.cpus)).filter(|count| *count < self.engine.cores)
    }

    async fn run(
        &mut self,
        image: &Image,
        purpose: Purpose,
        waiting: Option<(String, AttachContainerResults)>,
        io: Io,
    ) -> Result<Ending, Ending> {
        let (ready, streams) = match waiting {
            Some((script, streams)) => (self.prepare_spare(image, script).await?, Some(streams)),
            None => (self.prepare(image, purpose).await?, None),
        };
        let (ending, size) = self.watch(&ready, streams, io).await?;
        match purpose {
            Purpose::Setup if ending == Ending::Exited(0) => self.save_layer(&ready).await?,
            Purpose::Setup => {}
            Purpose::Job => return self.collect(&ready, ending, size).await,
        }
        Ok(ending)
    }

    /// Only the long steps can be cancelled: a container whose creation was cut short could
    /// appear after its removal.
    async fn prepare(&mut self, image: &Image, purpose: Purpose) -> Result<Ready<'a>, Ending> {
        let Self { engine, job, control, .. } = *self;
        control.stop.run_until_cancelled(engine.load(image)).await.ok_or(Ending::Cancelled)??;
        let facts = engine.facts(image, &job.name).await?;
        let script = facts.has_shell.then(|| script_path(job));
        let mut process =
            engine.process_for_mounts(job, |job| facts.clone().process(job, image, purpose))?;
        if let (None, Some(count)) = (&script, self.threads()) {
            for name in script::THREAD_COUNTS {
                process.env.entry(name.into()).or_insert_with(|| count.to_string());
            }
        }
        let request = |process: &Process| {
            let request = engine.request(job, image, process, script.as_deref());
            request.step("write the seccomp profile")
        };
        // A script enters a chosen start's folder itself, as the job's user.
        let choices = process.command.choices.iter().filter(|_| script.is_none());
        let starts = choices.map(|(_, start)| start).chain([&process.command.otherwise]);
        self.refuse_linked_paths(image, &Vec::from_iter(starts.map(|it| it.workdir.as_str())))
            .await?;
        self.container.create(request(&process)?).await?;
        if script.is_none() {
            // With no script to choose, the container is made again if it has the wrong start.
            let start = process.command.choose(&self.container).await.clone();
            process.command.choices.clear();
            if std::mem::replace(&mut process.command.otherwise, start.clone()) != start {
                self.container.remove().await?;
                self.container.create(request(&process)?).await?;
            }
        }

        self.check_writable_mounts(&process)?;
        let mut extras = engine.system_files(job, &process);
        extras.extend(script.as_ref().map(|path| (path[1..].into(), self.script_of(&process))));
        self.deliver(&process, extras).await?;
        self.measure(process, script).await
    }

    /// Like [`Self::prepare`], for a spare container whose shell has the name `script`.
    async fn prepare_spare(&mut self, image: &Image, script: String) -> Result<Ready<'a>, Ending> {
        let Self { engine, job, .. } = *self;
        let process = engine.facts(image, &job.name).await?.process(job, image, Purpose::Job)?;
        if files::has_inputs(&job.work()) || process.command.otherwise.workdir != WORK {
            self.deliver(&process, Vec::new()).await?;
        }
        self.measure(process, Some(script)).await
    }

    async fn deliver(
        &mut self,
        process: &Process,
        extras: Vec<(String, String)>,
    ) -> Result<(), Ending> {
        let (work, owner) = (Some(self.job.work()), (process.uid, process.gid));
        let workdir = &process.command.otherwise.workdir;
        let is_missing = workdir != WORK && self.container.entry(workdir).await == Entry::Missing;
        let workdir = is_missing.then(|| workdir[1..].to_owned());
        let mounts = self.job.attached.iter().map(|it| it.path[1..].into()).collect();
        let delivery = self.container.deliver(Delivery { work, owner, extras, workdir, mounts });
        Ok(self.control.stop.run_until_cancelled(delivery).await.ok_or(Ending::Cancelled)??)
    }

    async fn measure(
        &mut self,
        process: Process,
        script: Option<String>,
    ) -> Result<Ready<'a>, Ending> {
        let Self { engine, job, .. } = *self;
        let (made, inputs) = tokio::join!(self.container.inspect(), self.container.size());
        let allowance = Allowance {
            disk: engine.disk.as_deref().unwrap_or(&job.folder),
            reserve: engine.disk_reserve,
            limit: job.limits.disk,
            inputs: inputs.ok_or_else(|| {
                Ending::Fault("the container engine cannot measure a container".into())
            })?,
        };
        let host_config = made?.host_config.unwrap_or_default();
        self.report.unenforced =
            request::unenforced(&job.limits, &host_config, &engine.hard_limits);
        Ok(Ready { process, script, allowance })
    }
}
