//! From an item to the work that it stands for.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use api::jobs::{Out, Submit};
use api::{Error, ErrorKind, batches};
use os::{blocking, random};
use protocol::ids::{Blake3, JobId};
use protocol::image::ImageRef;
use protocol::job::{JobSpec, privacy};
use serde_json::Value;

use super::BatchService;
use super::spec::BatchSpec;
use crate::daemon::JobFolder;
use crate::jobs::cannot_record;
pub(super) use crate::tasks::Work;
use crate::tasks::{Asker, Task};

/// Makes the work of one batch's items.
pub(super) enum WorkFactory {
    Command(Box<Submit>),
    /// The spec has each item's job.
    Made,
    Task {
        service: Box<BatchService>,
        task: Arc<Task>,
        schema: Value,
        asker: Asker,
    },
}

impl BatchService {
    /// Fails if the batch's task is unknown, or not ready.
    pub(super) async fn work_factory(&self, spec: &BatchSpec) -> Result<WorkFactory, Error> {
        if let Some(job) = spec.template() {
            return Ok(WorkFactory::Command(Box::new(Submit { stdin: None, ..job.clone() })));
        }
        if let Some(batches::Work::Jobs { .. }) = spec.start().map(|start| &start.work) {
            return Ok(WorkFactory::Made);
        }
        let task = self.tasks.task(spec.task().unwrap_or_default()).await?;
        let asker = match spec.start().map(|start| &start.work) {
            Some(batches::Work::Task { folder, .. }) if !spec.is_assistants() => {
                Asker::Person(folder.into())
            }
            _ => Asker::Assistant,
        };
        let (service, schema) = (Box::new(self.clone()), task.schema().into());
        Ok(WorkFactory::Task { service, task, schema, asker })
    }

    /// The hash of the standard input that all items get, if they get one.
    pub(super) async fn hash_stdin(&self, spec: &BatchSpec) -> Result<Option<Blake3>, Error> {
        let Some(path) = self.spooled_stdin(spec)? else { return Ok(None) };
        let hash =
            move || Ok(blake3::Hasher::new().update_reader(fs::File::open(path)?)?.finalize());
        blocking::run(hash).await.map(|hash| Some(hash.into())).map_err(cannot_record)
    }

    /// Moves that input to the batch's folder. Blocks.
    pub(super) fn keep_stdin(&self, spec: &BatchSpec, batch: JobId) -> Result<(), Error> {
        let Some(path) = self.spooled_stdin(spec)? else { return Ok(()) };
        let folder = JobFolder::of(&self.home, batch);
        let keep = || {
            fs::create_dir_all(folder.path())?;
            fs::File::options().write(true).open(&path)?.sync_data()?;
            fs::rename(&path, folder.stdin())
        };
        keep().map_err(cannot_record)
    }

    /// Puts that input in the spool again, for one item's job to take.
    pub(super) fn link_stdin(&self, batch: JobId) -> io::Result<PathBuf> {
        let link = self.home.spool().join(JobId(random::bytes()).to_string());
        fs::hard_link(JobFolder::of(&self.home, batch).stdin(), &link).map(|()| link)
    }

    fn spooled_stdin(&self, spec: &BatchSpec) -> Result<Option<PathBuf>, Error> {
        match spec.template().and_then(|job| job.stdin.as_ref()).map(PathBuf::from) {
            Some(path) if path.parent() != Some(&self.home.spool()) => {
                Err(ErrorKind::Input
                    .because("the standard input is not in the home's spool folder"))
            }
            path => Ok(path),
        }
    }
}

impl WorkFactory {
    /// The item's work, or why it can never run.
    pub async fn work(
        &self,
        spec: &BatchSpec,
        batch: JobId,
        position: usize,
    ) -> Result<Work, Error> {
        let mut work = match self {
            Self::Command(template) => Work::Job(Box::new(spec.fill(template, position)?)),
            Self::Made => Work::Job(Box::new(spec.made(position)?)),
            Self::Task { service, task, schema, asker } => {
                service
                    .tasks
                    .work_of_task(task, spec.inputs(position, schema)?, asker.clone())
                    .await?
            }
        };
        if let (Work::Job(job), Some(start)) = (&mut work, spec.start()) {
            let folder = spec.out(batch, position)?.map(Into::into);
            job.out = match start.out {
                // Until the node pins it, the folder tells items apart that differ in nothing else.
                Out::Held(id, _) => Out::Held(id, folder),
                Out::Allowed(_) => folder.map_or(job.out.clone(), Out::Allowed),
                Out::Store(_) => Out::STORE,
                Out::Folder(_) | Out::Under(_) => folder.map_or(job.out.clone(), Out::Folder),
            };
            job.via.clone_from(&start.via);
            (job.overwrite, job.tag) = (start.overwrite, start.tag.clone());
            job.deterministic |= start.deterministic;
            if let batches::Work::Task { terms, .. } = &start.work {
                job.terms = terms.clone().or(job.terms.clone());
            }
            check_text(job)?;
        }
        if let (Work::Job(job), Some(call)) = (&mut work, spec.assistants_call()) {
            job.terms.placement = privacy::untrusted(call.placement).or(job.terms.placement);
        }
        // The checks before a batch starts must see the terms that its items will have.
        if let (Work::Job(job), Some(rerun)) = (&mut work, &spec.rerun) {
            job.terms = rerun.terms.clone().or(job.terms.clone());
        }
        Ok(work)
    }

    /// The fingerprint of an item that is no job, and so has no files.
    pub fn fingerprint_web_task(&self, spec: &BatchSpec, position: usize) -> Result<Blake3, Error> {
        let schema = match self {
            Self::Task { schema, .. } => schema,
            Self::Command(_) | Self::Made => &Value::Null,
        };
        let mut inputs = serde_json::json!([spec.task(), spec.inputs(position, schema)?]);
        inputs.sort_all_objects();
        Ok(Blake3::of(inputs.to_string().as_bytes()))
    }
}

/// What a value alone can make wrong with a job.
fn check_text(job: &Submit) -> Result<(), Error> {
    let image = ImageRef::Registry { name: String::new() };
    let spec = JobSpec { env: job.env.clone(), ..JobSpec::new(image, job.command.clone()) };
    spec.check().map_err(|error| ErrorKind::Usage.caused_by(error))
}
