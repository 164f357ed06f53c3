//! One attempt in the engine, from its image to the removal of its container, unless that is
//! persistent.

use std::sync::Arc;

use bollard::container::AttachContainerResults;
use protocol::job::{Backend, Ending};

use super::Engine;
use super::agent::Agents;
use super::container::Container;
use super::disk::Allowance;
use super::error::{EngineError, Step};
use super::inventory::ImageFacts;
use super::spare::Spare;
use super::supervisor::{Orphan, Supervisor};
use crate::cleanup::Ran;
use crate::image::Image;
use crate::pool::Control;
use crate::process::{Process, Purpose};
use crate::{Io, Job, Report};

/// The state of one attempt.
pub(super) struct Attempt<'a> {
    pub engine: &'a Engine,
    pub job: &'a Job,
    pub container: Container<'a>,
    pub supervisor: Supervisor,
    pub agents: Arc<Agents>,
    pub control: &'a Control,
    /// Filled in as things become known.
    pub report: Report,
}

/// A container that has its files, and can be started.
pub(super) struct Ready<'a> {
    pub process: Process,
    /// The path of its first process's script, if it runs a command and its image has a shell.
    pub script: Option<String>,
    pub facts: ImageFacts,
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
        let orphan = if job.mode.persistent { Orphan::Stop } else { Orphan::Remove };
        let (supervisor, waiting) = match spare {
            Some(Spare { supervisor, script, streams, .. }) => {
                (supervisor, Some((script, streams)))
            }
            None => match Supervisor::start(self.client.address(), &container, orphan)
                .step("start the job's supervisor")
            {
                Ok(supervisor) => (supervisor, None),
                Err(error) => return Report { ending: error.into(), ..report }.into(),
            },
        };
        let agents = Arc::new(Agents::new(self, &container, job));
        let mut attempt =
            Attempt { engine: self, job, container, supervisor, agents, control, report };
        let ran = attempt.run(image, purpose, waiting, io).await;
        let Attempt { supervisor, report, .. } = attempt;
        let ending = match ran {
            Ok(ending) | Err(ending) if job.mode.persistent => {
                self.keep_container(job, supervisor).await;
                return Report { ending, ..report }.into();
            }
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
}

impl Attempt<'_> {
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
            Purpose::Job if self.job.mode.workspace => {}
            Purpose::Job => return self.collect(&ready, ending, size).await,
        }
        Ok(ending)
    }
}
