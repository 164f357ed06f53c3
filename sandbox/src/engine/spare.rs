//! Containers that are started ahead of their jobs, since starting one is most of a short job.
//!
//! When a job ends, a fresh container like its own is started, whose shell waits for a script. It
//! holds no data of any job, and is used once, by the next job that needs an identical container.

use std::time::Duration;

use bollard::container::AttachContainerResults;
use bollard::models::ContainerCreateBody;
use protocol::ids::Sha256;
use protocol::job::Ending;
use tokio::sync::Mutex;

use super::error::Step;
use super::files::Delivery;
use super::supervisor::{Orphan, Supervisor};
use super::{Engine, script, script_path};
use crate::image::Image;
use crate::process::{Process, Purpose};
use crate::{Job, Mode};

/// The most spares that exist at once.
const MAX_SPARES: usize = 4;
/// How long an unused spare is kept.
const SPARE_LIFETIME: Duration = Duration::from_mins(10);

/// The unused spares, oldest first.
pub(super) type Spares = Mutex<Vec<Spare>>;

/// A running container with no job.
pub(super) struct Spare {
    /// Takes the place of a job's name in the container's name.
    pub name: String,
    /// Its shell's `$0`, which is otherwise the script's path.
    pub script: String,
    pub supervisor: Supervisor,
    pub streams: AttachContainerResults,
    pub image: Sha256,
    request: ContainerCreateBody,
}

impl Engine {
    /// Whether such a job uses spares. A spare must not hold resources that are meant for one job.
    pub(super) fn has_spares_for(&self, job: &Job) -> bool {
        self.keeps_spares
            && !job.lent
            && !job.network
            && job.gpus.is_empty()
            && job.attached.is_empty()
            && job.mode == Mode::default()
            && job.proxy.is_none()
    }

    /// Keeps a spare for a job like `job`, until it is taken or has waited long enough.
    pub(super) async fn keep_spare(&self, job: Job, image: Image) {
        let script = script_path(&job);
        let name = format!("spare-{}", &script[script.len() - 8..]);
        match self.start_spare(&Job { name: name.clone(), ..job }, script, &image).await {
            Ok(Some(spare)) => self.spares.lock().await.push(spare),
            Ok(None) => return,
            Err(_) => return tracing::warn!("could not start a spare container"),
        }
        drop(image);
        tracing::info!("a spare container waits");
        let mut excess = MAX_SPARES..self.spares.lock().await.len();
        self.discard_spares(|_| excess.next().is_some()).await;
        tokio::time::sleep(SPARE_LIFETIME).await;
        self.discard_spares(|spare| spare.name == name).await;
    }

    /// A spare that is exactly what `job` would ask for, and is still running.
    pub(super) async fn take_spare(&self, job: &Job, image: &Image) -> Option<Spare> {
        let process = self.plain_process(job, image).await?;
        let spare = {
            let mut spares = self.spares.lock().await;
            let fits = |spare: &Spare| {
                let job = Job { name: spare.name.clone(), ..job.clone() };
                self.spare_request(&job, image, &process, &spare.script)
                    .is_ok_and(|it| it == spare.request)
            };
            spares.iter().position(fits).map(|at| spares.remove(at))?
        };
        let state = self.container(&spare.name).inspect().await.ok()?.state?;
        (state.running == Some(true) && state.paused != Some(true)).then_some(spare)
    }

    pub(super) async fn discard_spares(&self, mut unwanted: impl FnMut(&Spare) -> bool) {
        let gone = Vec::from_iter(self.spares.lock().await.extract_if(.., |it| unwanted(it)));
        for Spare { name, supervisor, .. } in gone {
            self.remove_container(&name, supervisor).await;
        }
    }

    /// `None` for an image that has no shell to wait in, or has not run yet.
    async fn plain_process(&self, job: &Job, image: &Image) -> Option<Process> {
        let facts = self.facts.lock().await.get(&image.id()).filter(|it| it.has_shell).cloned()?;
        facts.process(job, image, Purpose::Job).ok()
    }

    async fn start_spare(
        &self,
        job: &Job,
        script: String,
        image: &Image,
    ) -> Result<Option<Spare>, Ending> {
        let Some(process) = self.plain_process(job, image).await else { return Ok(None) };
        let container = self.container(&job.name);
        let supervisor = Supervisor::start(self.client.address(), &container, Orphan::Remove)
            .step("start a supervisor")?;
        let request =
            self.spare_request(job, image, &process, &script).step("describe a container")?;
        container.create(request.clone()).await?;
        let (owner, extras) = ((process.uid, process.gid), self.system_files(job, &process));
        container
            .deliver(Delivery { work: None, owner, extras, workdir: None, mounts: Vec::new() })
            .await?;
        let streams = container.attach(true).await?;
        container.start().await?;
        let (name, image) = (job.name.clone(), image.id());
        Ok(Some(Spare { name, script, supervisor, streams, image, request }))
    }

    fn spare_request(
        &self,
        job: &Job,
        image: &Image,
        process: &Process,
        script: &str,
    ) -> std::io::Result<ContainerCreateBody> {
        Ok(ContainerCreateBody {
            entrypoint: Some(["/bin/sh", "-c", script::AWAIT, script].map(String::from).into()),
            attach_stdin: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            ..self.request(job, image, process, Some(script))?
        })
    }
}
