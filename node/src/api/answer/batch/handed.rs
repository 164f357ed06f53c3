//! What only a batch needs on either side of a hand-over.

use protocol::batch::{Event, State};
use protocol::ids::JobId;
use protocol::job::ErrorCode;

use super::admit::{check_table, hopeless};
use super::work::Work;
use crate::api::answer::Api;
use crate::api::answer::submit::check_tag;
use crate::api::batches::{self, ItemError, Start};
use crate::api::jobs::{DryRun, Submit};
use crate::api::{Error, ErrorKind, Updates};
use crate::batches::{Asked, Recipe};
use crate::tasks::Task;
use crate::{blocking, transfer};

impl Api {
    /// Gives `start` the `via` of its task's file, unless it has one, or that is this computer.
    pub(super) async fn take_via_from_task(&self, start: &mut Start) -> Result<(), Error> {
        if let (batches::Work::Task { id, .. }, None) = (&start.work, &start.via)
            && let Task::Own(own) = &*self.task(id).await?
        {
            let me = self.daemon().mesh.me();
            start.via =
                own.via().filter(|name| self.computer_named(name) != Ok(me)).map(Into::into);
        }
        Ok(())
    }

    /// `start` in a form that needs none of this computer's tasks. What its holder would refuse as
    /// a whole is refused now, before any file is sent.
    pub(in crate::api::answer) async fn self_contained(
        &self,
        mut start: Start,
        id: JobId,
        updates: &Updates,
    ) -> Result<Start, Error> {
        check_tag(start.tag.as_deref())?;
        let recipe = Recipe::new(Asked::Person(Box::new(start.clone())))?;
        check_table(&recipe)?;
        let out = start.out.folder(id);
        let checking = blocking::run(move || transfer::check_destination(&out));
        checking.await.map_err(|error| ErrorKind::Output.because(error))?;
        if let Some(all) = recipe.template() {
            let (out, via) = (start.out.clone(), start.via.clone());
            let bare = Submit { files: Vec::new(), stdin: None, out, via, ..all.clone() };
            let plan = self.dry_run(DryRun(bare), updates).await?;
            return if plan.possible { Ok(start) } else { Err(hopeless("batch", &plan)) };
        }
        let (maker, mut jobs) = (self.maker(&recipe).await?, Vec::new());
        for position in 0..recipe.count() {
            jobs.push(match maker.work(&recipe, id, position).await {
                Ok(Work::Job(job)) => Ok(*job),
                Ok(Work::Web(_)) => {
                    let why = "a web task runs only on this computer; drop --via";
                    return Err(ErrorKind::Usage.because(why));
                }
                Err(refusal) => Err(refusal),
            });
        }
        if let Some(Err(first)) = jobs.first().filter(|_| jobs.iter().all(Result::is_err)) {
            return Err(ErrorKind::Usage.because(first));
        }
        start.work = batches::Work::Jobs { task: recipe.task().unwrap_or_default().into(), jobs };
        Ok(start)
    }

    /// Fails the item that `job` succeeded for, whose outputs met a name that was taken.
    pub(in crate::api::answer) async fn misplace_item(
        &self,
        batch: JobId,
        job: JobId,
        message: String,
    ) -> Result<(), Error> {
        let live = self.batch(batch).await?;
        let _turn = live.turn.lock().await;
        let saving = {
            let mut standing = live.lock();
            let mut runs = standing.runs.iter();
            let found = runs.find(|(_, run)| run.execution == Some(job));
            let found = found.filter(|(_, run)| run.state == Some(State::Succeeded));
            let Some((&position, _)) = found else { return Ok(()) };
            let error = Some(ItemError { code: ErrorCode::Output.to_string(), message });
            live.amend(&mut standing, position, |run| {
                (run.state, run.error) = (Some(State::Failed), error);
            });
            self.feed(&live, &mut standing, Event::Misplaced(position));
            if standing.header.status.is_final() {
                standing.header.status = standing.machine.status();
            }
            live.save(&standing, standing.header.status)
        };
        saving.await;
        Ok(())
    }
}
