//! Drives the holder's state machine through one request: carries out each effect, and reports its
//! result.

use std::sync::Arc;
use std::time::Duration;

use api::record::JobRecord;
use api::{Error, ErrorKind, Updates};
use os::blocking;
use protocol::handover::holder::{Effect, Event, Holder, Record, Refusal, Reply, Request, Work};
use protocol::handover::{LIFETIME, MAX_HELD, MAX_REMEMBERED};
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::JobId;
use protocol::text::printable;
use protocol::units::show_duration;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::call::{JobCall, JobReply};
use super::{HandoverService, cannot_record, no_updates};
use crate::custody::wire::ReadyResult;
use crate::custody::{Holding, Order};
use crate::daemon::JobFolder;

/// How often the lifetimes of held files are checked.
const REVIEW_EVERY: Duration = Duration::from_mins(10);

/// The inputs and results of a request's effects. The state machine only decides their order.
#[derive(Default)]
pub(super) struct Context {
    /// Receives the progress of a take, or the updates of `call`.
    pub updates: Option<Updates>,
    /// The work that a take starts.
    pub order: Option<Order>,
    /// The retry or removal to apply. Its reply goes in `answer`.
    pub call: Option<JobCall>,
    pub answer: Option<JobReply>,
    /// The findings of the last inspection. Only a visit lists the results.
    pub jobs: Vec<JobRecord>,
    pub results: Vec<ReadyResult>,
}

impl HandoverService {
    /// Serves `request` to completion even if the caller is cancelled, except that a fetch stops
    /// with the caller. The reply is never [`Reply::Failed`].
    pub(super) async fn serve_request(
        &self,
        holding: Arc<Holding>,
        mut machine: OwnedMutexGuard<Holder>,
        request: Request,
        context: Context,
    ) -> Result<(Reply, Context), Error> {
        let caller_left = CancellationToken::new();
        let _guard = caller_left.clone().drop_guard();
        let is_visit = matches!(request, Request::Visit(_));
        let mut driver = Driver { service: self.clone(), holding, context, is_visit, caller_left };
        let serving = async move {
            let (mut effect, mut error) = (machine.begin(request), None);
            loop {
                let event = match effect {
                    Effect::Reply(Reply::Failed) => return Err(error.unwrap_or_else(not_started)),
                    Effect::Reply(reply) => return Ok((reply, driver.context)),
                    effect => Box::pin(driver.perform(effect)).await.unwrap_or_else(|cause| {
                        error.get_or_insert(cause);
                        Event::Failed
                    }),
                };
                effect = machine.handle(event);
            }
        };
        self.background.complete(serving).await
    }

    pub(super) async fn review_periodically(self) {
        let mut passed = Duration::ZERO;
        loop {
            for (index, holding) in self.newest_held().into_iter().enumerate() {
                let Ok(machine) = Arc::clone(&holding.machine).try_lock_owned() else { continue };
                let (id, is_surplus) = (holding.id, index >= MAX_REMEMBERED);
                let has_origin = self.has_origin(&holding);
                let review = Request::Review { passed, is_surplus, has_origin };
                let reviewing = self.serve_request(holding, machine, review, Context::default());
                if let Err(error) = reviewing.await {
                    tracing::warn!(job = %id, code = ?error.code, "cannot review a hand-over");
                }
            }
            tokio::time::sleep(REVIEW_EVERY).await;
            passed = REVIEW_EVERY;
        }
    }

    /// The error for an unexpected or refusing reply to a request about `id`.
    pub(super) fn refusal(&self, reply: Reply, id: JobId, origin: &str) -> Error {
        let holder = printable(&self.own_name());
        match reply {
            Reply::Refused(Refusal::Full) => ErrorKind::Conflict
                .because(format_args!(
                    "it holds the files of {MAX_HELD} hand-overs, which is the limit"
                ))
                .with_hint(hint![
                    "let their results be collected, or remove some that failed with ",
                    Action::Remove
                ]),
            Reply::Refused(Refusal::IdInUse) => ErrorKind::Conflict
                .because("it has a job of the same id")
                .with_hint(hint!["try again"]),
            Reply::Refused(Refusal::InputsReleased) => ErrorKind::Conflict
                .because(format_args!(
                    "{holder} no longer has the inputs of {id}, which are deleted when it succeeds \
                 or after {}",
                    show_duration(LIFETIME)
                ))
                .with_hint(hint!["run the command again"]),
            Reply::Refused(Refusal::ResultsWait) => ErrorKind::Conflict
                .because(format_args!("results of {id} wait on {holder} for {origin}"))
                .with_hint(hint!["remove it once that has them"]),
            _ => ErrorKind::NotFound.because(format_args!("{id} is not held there")),
        }
    }

    pub(super) async fn is_in_history(&self, id: JobId) -> Result<bool, Error> {
        // A job that was committed a moment ago may not be on disk yet.
        self.store.flush().await;
        Ok(!self.store.query(move |store| store.ids_between(id, id, 1)).await?.is_empty())
    }
}

struct Driver {
    service: HandoverService,
    holding: Arc<Holding>,
    context: Context,
    is_visit: bool,
    caller_left: CancellationToken,
}

impl Driver {
    async fn perform(&mut self, effect: Effect) -> Result<Event, Error> {
        let (service, holding, context) = (&self.service, &self.holding, &mut self.context);
        let updates = context.updates.clone().unwrap_or_else(no_updates);
        match effect {
            Effect::LookUp => return service.is_in_history(holding.id).await.map(Event::Found),
            Effect::Save(record) => self.save(record).await?,
            Effect::Fetch => {
                let order = context.order.as_ref().ok_or_else(not_started)?;
                let fetching = service.fetch_order(holding, order, &updates);
                if self.caller_left.run_until_cancelled(fetching).await.transpose()? != Some(true) {
                    return Ok(Event::Interrupted);
                }
            }
            Effect::Start => {
                service.start_order(holding, context.order.take().ok_or_else(not_started)?).await?;
                tracing::info!(job = %holding.id, "took a hand-over");
            }
            Effect::Inspect => {
                // List the jobs first, so that every job that has ended has its result among those
                // found next.
                context.jobs = service.outlines(holding).await?;
                if self.is_visit {
                    context.results = service.ready_results(holding).await?;
                }
                return Ok(Event::Inspected(work_of(holding, &context.jobs).await));
            }
            Effect::Apply => {
                let call =
                    context.call.take().ok_or_else(|| Error::mismatch("nothing was asked"))?;
                context.answer = Some(service.answer_locally(call, &updates).await?);
            }
            Effect::DeleteResults(acks) => service.delete_results(holding, acks).await?,
            Effect::DeleteFiles => self.delete_files().await?,
            Effect::Discard => {
                holding.record.delete().await;
                service.custody.held.remove(holding.id);
            }
            Effect::Sleep(pause) => tokio::time::sleep(pause).await,
            Effect::Reply(_) => {}
        }
        Ok(Event::Done)
    }

    async fn save(&self, new: Record) -> Result<(), Error> {
        let id = self.holding.id;
        let retry = match &self.context.answer {
            Some(JobReply::Job(retry)) => Some(retry.job_id),
            _ => None,
        };
        let saving = self.holding.record.change(move |record| {
            record.set_lifecycle(id, new);
            record.jobs.extend(retry);
        });
        saving.await.map_err(cannot_record)?;
        if new.released {
            tracing::info!(job = %id, expired = new.expired, "released a hand-over's files");
        }
        Ok(())
    }

    /// Deletes its inputs and results, and the standard input that its jobs kept for a retry.
    async fn delete_files(&self) -> Result<(), Error> {
        let (service, holding) = (&self.service, &self.holding);
        holding.hold_images(&service.sandbox);
        holding.record.clear([holding.inputs(), holding.results()]).await;
        let mut jobs = holding.record.read().jobs.clone();
        if JobFolder::of(&service.home, holding.id).stdin().exists()
            && let Some(batch) =
                service.open_batches.open(&service.home, &service.store, holding.id).await?
        {
            jobs.extend(batch.lock().machine.runs().values().flat_map(|run| &run.jobs));
        }
        // The batch's own file goes last, because it shows that its items have one.
        let kept = jobs.into_iter().rev().map(|job| JobFolder::of(&service.home, job).stdin());
        holding.record.clear(Vec::from_iter(kept)).await;
        Ok(())
    }
}

pub(super) async fn work_of(holding: &Arc<Holding>, outlines: &[JobRecord]) -> Work {
    let statuses = outlines.iter().map(|job| job.status).collect();
    Work { statuses, has_results: has_results(holding).await }
}

pub(super) async fn has_results(holding: &Arc<Holding>) -> bool {
    let holding = Arc::clone(holding);
    blocking::run(move || holding.has_results()).await
}

fn not_started() -> Error {
    ErrorKind::Node.because("it could not record the job").with_hint(hint![
        "see ",
        Action::Doctor,
        " there"
    ])
}
