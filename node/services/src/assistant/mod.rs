//! Starts and follows work for an assistant.
//!
//! It may see how all work stands. It may stop and retry only what assistants started, and read
//! only the results that hold nothing from beyond its reach.

mod batch;
mod look;
mod rejoin;
pub(crate) mod workspace;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use api::assistant::{Cancel, Look, Patience, Report, Retry, Run, Waited};
use api::batches::{MAX_ROWS, RunBatch};
use api::jobs::{Access, Submit, Terms};
use api::{Error, ErrorKind, Updates, batches, jobs, schema};
use content::transfer;
use os::blocking;
use protocol::codec;
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::{Blake3, JobId};
use protocol::job::Placement;
use protocol::units::Bytes;
use store::Store;
use store::home::Home;
use tokio::time::{Instant, timeout_at};

use crate::batches::{Admitted, BatchService};
use crate::daemon::{CurrentDaemon, JobFolder};
use crate::history::History;
use crate::jobs::JobService;
use crate::tasks::{Asker, RUN_BATCH, TaskService, Work};
use crate::workspaces::WorkspaceService;

/// Many clients give up on a call near 60 s.
const USUAL_WAIT: Duration = Duration::from_secs(44);
/// For a caller that hears progress.
const LONG_WAIT: Duration = Duration::from_mins(2);
/// For such a caller whose job has [`LARGE`] inputs, and the most that anyone may ask for.
const LONGEST_WAIT: Duration = Duration::from_hours(6);
const LARGE: Bytes = Bytes::mib(64);

/// How long one call waits.
#[derive(Debug, Clone, Copy)]
struct Wait {
    since: Instant,
    stated: Option<Duration>,
    patience: Patience,
}

impl Wait {
    fn of<C>(call: &Waited<C>, seconds: Option<f64>) -> Result<Self, Error> {
        let since = Instant::now().checked_sub(call.waited).unwrap_or_else(Instant::now);
        Ok(Self { since, stated: stated_wait(seconds)?, patience: call.patience })
    }

    fn length(self, inputs: Bytes) -> Duration {
        self.stated.unwrap_or(match self.patience {
            Patience::None => Duration::ZERO,
            Patience::Usual => USUAL_WAIT,
            Patience::Long if inputs < LARGE => LONG_WAIT,
            Patience::Long => LONGEST_WAIT,
        })
    }

    fn end(self, inputs: Bytes) -> Instant {
        self.since + self.length(inputs)
    }
}

/// Runs work with an assistant's rights.
#[derive(Clone)]
pub(crate) struct AssistantService {
    pub home: Home,
    pub store: Store,
    pub daemon: CurrentDaemon,
    pub history: Arc<History>,
    pub jobs: Arc<JobService>,
    pub tasks: Arc<TaskService>,
    pub batches: Arc<BatchService>,
    pub rejoin_keys: rejoin::RejoinKeys,
    pub workspaces: WorkspaceService,
    pub commands: workspace::Commands,
}

impl AssistantService {
    pub(crate) async fn run_for_assistant(
        &self,
        call: Waited<Run>,
        updates: &Updates,
    ) -> Result<Report, Error> {
        let wait = Wait::of(&call, call.call.wait_sec)?;
        let Waited { call: Run { operation, payload, idempotency_key: key, .. }, ticket, .. } =
            call;
        if workspace::is_cell(&operation, &payload) {
            return self.run_cell(payload, key, ticket, wait, updates).await;
        }
        let batch = if operation == RUN_BATCH {
            let batch: RunBatch = schema::read(payload)?;
            RunBatch { idempotency_key: key.or(batch.idempotency_key), ..batch }
        } else {
            let task = self.tasks.task(&operation).await?;
            if let Work::Job(job) =
                self.tasks.work_of_task(&task, payload.clone(), Asker::Assistant).await?
            {
                let job = Submit { key: key.or(job.key), ..*job };
                return self.run_job_for_assistant(job, ticket, wait, updates).await;
            }
            // A web task is no job, and a batch of one gives it an id and a place for its rows.
            let (items, max_items) = (vec![payload.into()], Some(MAX_ROWS));
            let idempotency_key = key.or(Some(ticket));
            RunBatch { id: operation, items, max_items, idempotency_key, ..RunBatch::default() }
        };
        // A caller who says how many rows it wants is shown the items that have some.
        let look = Look { only_failed: batch.max_items.map(|_| false), ..Look::default() };
        let Admitted { batch, replayed } = self.batches.run_batch(batch, updates).await?;
        self.look_at_batch(batch.id, &look, replayed, wait.end(Bytes::ZERO), updates).await
    }

    pub(crate) async fn look(
        &self,
        call: Waited<Look>,
        updates: &Updates,
    ) -> Result<Report, Error> {
        let (wait, look) = (Wait::of(&call, call.call.wait_sec)?, call.call);
        if let Some(command) = self.commands.named(&look.job_id).await? {
            return self.report_command(command, Some(look), wait, updates).await;
        }
        let id = self.history.resolve(&look.job_id).await?;
        if self.is_batch(id).await? {
            return self
                .look_at_batch(id, &look, BTreeSet::new(), wait.end(Bytes::ZERO), updates)
                .await;
        }
        self.wait_for_job(id, wait, updates).await?;
        self.report_job(id, Some(look)).await
    }

    pub(crate) async fn cancel_for_assistant(
        &self,
        call: Cancel,
        _: &Updates,
    ) -> Result<JobId, Error> {
        if let Some(command) = self.commands.named(&call.job_id).await? {
            command.cancel();
            return Ok(command.id);
        }
        let id = self.started_by_assistant(&call.job_id, Action::Cancel).await?;
        if self.is_batch(id).await? {
            self.batches.request_cancel(&self.batches.batch(id).await?).await;
        } else {
            self.daemon.get().submitting.cancel(id);
        }
        Ok(id)
    }

    pub(crate) async fn retry_for_assistant(
        &self,
        call: Retry,
        updates: &Updates,
    ) -> Result<JobId, Error> {
        stated_wait(call.wait_sec)?;
        if let Some(command) = self.commands.named(&call.job_id).await? {
            return Err(workspace::cannot_retry(command.id));
        }
        let id = self.started_by_assistant(&call.job_id, Action::Retry).await?;
        let is_batch = self.is_batch(id).await?;
        // What the person allowed on an earlier retry does not cover the files as they are now.
        let was_permitted = match is_batch {
            true => {
                self.batches.batch(id).await?.lock().header.terms.placement == Some(Placement::Auto)
            }
            false => self.history.snapshot(id).await?.entry.job.request.privacy.permitted,
        };
        let terms =
            Terms { placement: was_permitted.then_some(Placement::Mine), ..Terms::default() };
        let overwrite = false;
        if is_batch {
            self.batches
                .retry_batch(batches::Retry { batch: id, terms, overwrite, again: false }, updates)
                .await?;
            return Ok(id);
        }
        let retry =
            jobs::Retry { job: id.to_string(), terms, overwrite, unattended: false, again: false };
        Ok(self.jobs.retry(retry, updates).await?.job_id)
    }

    async fn run_job_for_assistant(
        &self,
        mut job: Submit,
        ticket: String,
        wait: Wait,
        updates: &Updates,
    ) -> Result<Report, Error> {
        let mut rejoin_key = None;
        if job.key.is_none() && !wait.length(Bytes::ZERO).is_zero() {
            let stamp = self.stamp(&job, updates).await?;
            let is_unfinished = |id| self.daemon.get().submitting.changes(id).is_some();
            rejoin_key = Some(self.rejoin_keys.take(stamp, ticket.clone(), is_unfinished).await);
        }
        job.key.get_or_insert(
            rejoin_key.as_ref().map_or(ticket, |rejoin_key| rejoin_key.key().into()),
        );
        let id = self.jobs.submit(job, updates).await?.job_id;
        rejoin_key.iter().for_each(|rejoin_key| rejoin_key.is_for(id));
        self.wait_for_job(id, wait, updates).await?;
        self.report_job(id, None).await
    }

    /// The same for two calls only if they ask for the same, and no file was written in between.
    async fn stamp(&self, job: &Submit, updates: &Updates) -> Result<Blake3, Error> {
        let mut files = None;
        if job.files.iter().any(|input| input.access != Access::Stored) {
            let draft = self.jobs.draft(job.clone(), updates).await?;
            let manifest = JobFolder::of(&self.home, draft.id).manifest();
            let stamp = blocking::run(move || transfer::stamp(&manifest)).await;
            files = Some(stamp.map_err(|error| ErrorKind::Input.caused_by(error))?);
        }
        Ok(Blake3::of(&codec::encode(&(job, files))))
    }

    async fn wait_for_job(&self, id: JobId, wait: Wait, updates: &Updates) -> Result<(), Error> {
        let inputs = self.history.snapshot(id).await?.entry.job.request.spec.input_size;
        let watched =
            timeout_at(wait.end(inputs), self.history.watch(id, None, true, updates)).await;
        watched.ok().transpose().map(drop)
    }

    async fn is_batch(&self, id: JobId) -> Result<bool, Error> {
        Ok(self.store.query(move |store| store.batch(id)).await?.is_some())
    }

    /// The job or batch `name`, unless only the person may take `action` on it.
    async fn started_by_assistant(&self, name: &str, action: Action) -> Result<JobId, Error> {
        let id = self.history.resolve(name).await?;
        let is_ours = match self.is_batch(id).await? {
            true => self.batches.batch(id).await?.spec.is_assistants(),
            false => self.history.snapshot(id).await?.entry.local.assistant,
        };
        is_ours.then_some(id).ok_or_else(|| {
            ErrorKind::NotAllowed
                .because(format_args!("{id} was started on the command line"))
                .with_hint(hint![hint::Part::PersonOnly(action, id.to_string()), " does that"])
        })
    }
}

fn stated_wait(seconds: Option<f64>) -> Result<Option<Duration>, Error> {
    let capped = seconds.map(|seconds| seconds.min(LONGEST_WAIT.as_secs_f64()));
    let wait = capped.map(Duration::try_from_secs_f64).transpose();
    wait.map_err(|_| ErrorKind::Usage.because("waitSec is a number of seconds, 0 or more"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_long_only_for_a_caller_that_hears_progress_or_asks() {
        let seconds = |patience, stated, inputs| {
            let wait =
                Wait { since: Instant::now(), stated: stated_wait(stated).unwrap(), patience };
            wait.length(Bytes::mib(inputs)).as_secs()
        };
        assert_eq!(seconds(Patience::None, None, 9999), 0);
        assert_eq!(seconds(Patience::Usual, None, 9999), 44);
        assert_eq!(seconds(Patience::Long, None, 63), 120);
        assert_eq!(seconds(Patience::Long, None, 64), 6 * 3600);
        assert_eq!(seconds(Patience::Long, Some(3.0), 64), 3);
        assert_eq!(seconds(Patience::None, Some(1e300), 0), 6 * 3600);
        assert!(stated_wait(Some(-1.0)).is_err());
    }
}
