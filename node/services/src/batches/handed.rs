//! What only a batch needs on either side of a hand-over.

use api::batches::Start;
use api::jobs::{DryRun, Submit};
use api::{Error, ErrorKind, Updates, batches};
use content::transfer;
use os::blocking;
use protocol::batch::Event;
use protocol::hint;
use protocol::hint::Param;
use protocol::ids::JobId;

use super::BatchService;
use super::admit::{check_table, hopeless};
use super::spec::{BatchCall, BatchSpec};
use super::work::Work;
use crate::jobs::check_tag;
use crate::tasks::Task;

impl BatchService {
    /// Gives `start` the `via` of its task's file, unless it has one, or that is this computer.
    pub(crate) async fn take_via_from_task(&self, start: &mut Start) -> Result<(), Error> {
        if let (batches::Work::Task { id, .. }, None) = (&start.work, &start.via)
            && let Task::Own(own) = &*self.tasks.task(id).await?
        {
            let me = self.daemon.get().mesh.me();
            start.via =
                own.via().filter(|name| self.jobs.computer_named(name) != Ok(me)).map(Into::into);
        }
        Ok(())
    }

    /// `start` in a form that needs none of this computer's tasks. What its holder would refuse as
    /// a whole is refused now, before any file is sent.
    pub(crate) async fn self_contained(
        &self,
        mut start: Start,
        id: JobId,
        updates: &Updates,
    ) -> Result<Start, Error> {
        check_tag(start.tag.as_deref())?;
        let spec = BatchSpec::new(BatchCall::Person(Box::new(start.clone())))?;
        check_table(&spec)?;
        let out = start.out.folder(id);
        let checking = blocking::run(move || transfer::check_destination(&out));
        checking.await.map_err(|error| ErrorKind::Output.because(error))?;
        if let Some(all) = spec.template() {
            let (out, via) = (start.out.clone(), start.via.clone());
            let bare = Submit { files: Vec::new(), stdin: None, out, via, ..all.clone() };
            let plan = self.jobs.dry_run(DryRun(bare), updates).await?;
            return if plan.possible { Ok(start) } else { Err(hopeless("batch", &plan)) };
        }
        let (work_factory, mut jobs) = (self.work_factory(&spec).await?, Vec::new());
        for position in 0..spec.count() {
            jobs.push(match work_factory.work(&spec, id, position).await {
                Ok(Work::Job(job)) => Ok(*job),
                Ok(Work::Web(_)) => {
                    let why = "a web task runs only on this computer";
                    return Err(ErrorKind::Usage
                        .because(why)
                        .with_hint(hint!["drop ", Param::Via]));
                }
                Err(refusal) => Err(refusal),
            });
        }
        if let Some(Err(first)) = jobs.first().filter(|_| jobs.iter().all(Result::is_err)) {
            return Err(ErrorKind::Usage.because(first));
        }
        start.work = batches::Work::Jobs { task: spec.task().unwrap_or_default().into(), jobs };
        Ok(start)
    }

    /// Fails the item that `job` succeeded for, whose outputs met a name that was taken.
    pub(crate) async fn misplace_item(
        &self,
        id: JobId,
        job: JobId,
        message: String,
    ) -> Result<(), Error> {
        let batch = self.batch(id).await?;
        let _guard = batch.transition.lock().await;
        self.feed(&batch, &mut batch.lock(), Event::Misplaced(job, message));
        batch.saved().await;
        Ok(())
    }
}
