//! A submitter's part in `--checkpoint`: keeps the last one, and gives it to the next attempt.

use std::time::{Duration, Instant};

use content::transfer::Error;
use content::workspace::copy::checkpoint::{self, KeptCheckpoint};
use os::frames::Stream;
use os::{blocking, frames};
use protocol::ids::{AttemptId, Blake3, ComputerId, JobId};
use protocol::job::Outcome;
use protocol::submitter::{Event, Job};
use protocol::units::Bytes;
use protocol::wire::Opening;
use protocol::workspace::checkpoint::{Reply, Request, Round, Schedule};
use tokio::time::sleep;

use super::Submitting;
use super::collect::Collector;
use crate::daemon::{RETRY, disk_reserve};

/// How soon a transfer ends once its attempt is no longer the job's source of checkpoints.
const POLL: Duration = Duration::from_millis(250);

/// The checkpoint of one job.
struct Checkpoint {
    /// Relative to `/work`.
    path: String,
    kept: KeptCheckpoint,
    /// The job that this one runs again.
    retry_of: Option<JobId>,
}

impl Submitting {
    pub(in crate::daemon) async fn send_checkpoint(
        &self,
        worker: ComputerId,
        attempt: AttemptId,
        stream: Stream,
    ) {
        let Some((_, closed)) = self.authorise(worker, attempt) else { return };
        let Some(Checkpoint { path, kept, retry_of }) = self.checkpoint(worker, attempt.job) else {
            return;
        };
        let sending = async {
            if let Some(earlier) = retry_of.map(|id| self.folder(id).checkpoint()) {
                let reserve = disk_reserve(&self.context.deps.home);
                if let Err(error) = kept.inherit(earlier.clone(), reserve).await {
                    let reply = Reply::Failed(error.to_string());
                    return checkpoint::answer(stream, reply, &earlier).await;
                }
            }
            kept.send(stream).await
        };
        if let Some(Some(size)) = closed.run_until_cancelled(sending).await {
            let number = attempt.number;
            let note =
                format!("attempt {number} resumed from a checkpoint of {size} in /work/{path}");
            self.feed(Event::Note(attempt.job, note.into()));
        }
    }

    /// `None` unless the job has a checkpoint folder, and `worker` is an own computer.
    fn checkpoint(&self, worker: ComputerId, id: JobId) -> Option<Checkpoint> {
        let is_own = self.context.transport.mesh.is_own(worker);
        let mut state = self.state.lock();
        let path = state.machine.job(id)?.request.spec.checkpoint.clone().filter(|_| is_own)?;
        let tracked = state.jobs.get_mut(&id)?;
        let new = || KeptCheckpoint::at(self.folder(id).checkpoint());
        let kept = tracked.checkpoint.get_or_insert_with(new).clone();
        Some(Checkpoint { path, kept, retry_of: tracked.local.retry_of })
    }

    /// Deletes the checkpoint of a job that has succeeded, and those of the jobs that it retried.
    /// `kept` is its handle, if it has one yet.
    pub(super) fn remove_checkpoints(
        &self,
        id: JobId,
        kept: Option<KeptCheckpoint>,
        mut retry_of: Option<JobId>,
    ) {
        let kept = kept.unwrap_or_else(|| KeptCheckpoint::at(self.folder(id).checkpoint()));
        let submitting = self.clone();
        self.context.tasks.spawn(async move {
            kept.remove().await;
            while let Some(earlier) = retry_of {
                KeptCheckpoint::at(submitting.folder(earlier).checkpoint()).remove().await;
                let store = submitting.context.deps.store.clone();
                let entry = blocking::run(move || store.entry(earlier)).await;
                retry_of = entry.ok().flatten().and_then(|entry| entry.local.retry_of);
            }
        });
    }
}

impl Collector {
    /// Takes snapshots of the job's checkpoint folder, for as long as the attempt is open.
    pub async fn take_snapshots(&self) {
        let Some(checkpoint) = self.submitting.checkpoint(self.worker, self.attempt.job) else {
            return;
        };
        let (mut schedule, mut pause) = (Schedule::default(), Schedule::FIRST_PAUSE);
        loop {
            sleep(pause).await;
            let fetching = self.fetch_snapshot(&checkpoint, schedule.saved(), Bytes::ZERO);
            let round = self.as_long_as(Job::takes_snapshots_from, fetching).await;
            pause = self.record(&mut schedule, round);
        }
    }

    /// Fetches the checkpoint that the job saved when it was stopped. If that cannot be saved, the
    /// last snapshot stays.
    pub(super) async fn fetch_last_checkpoint(&self, outcome: &Outcome) {
        let Some(size) = outcome.checkpoint else { return };
        let Some(checkpoint) = self.submitting.checkpoint(self.worker, self.attempt.job) else {
            return;
        };
        // A worker that returns late has nothing to add to the progress of a later attempt.
        while checkpoint.kept.attempt().await <= Some(self.attempt.number) {
            let fetching = self.fetch_snapshot(&checkpoint, None, size);
            let round = self.as_long_as(Job::hears_from, fetching).await;
            if round != Round::Cut {
                self.record(&mut Schedule::default(), round);
                return;
            }
            sleep(RETRY).await;
        }
    }

    /// `size` chooses the kind of connection.
    async fn fetch_snapshot(
        &self,
        checkpoint: &Checkpoint,
        known: Option<Blake3>,
        size: Bytes,
    ) -> Result<(Reply, Duration), Error> {
        let (context, mut began) = (&self.submitting.context, Instant::now());
        let opened = context.transport.open_for(self.worker, Opening::Snapshot(self.attempt), size);
        let mut stream = opened.await.map_err(Error::Link)?;
        let request = Request::Snapshot((checkpoint.path.clone(), known));
        frames::send(&mut stream, &request).await.map_err(Error::Link)?;
        let reply = frames::receive::<Reply>(&mut stream).await.map_err(Error::Link)?;
        if let Reply::Sending(snapshot) = &reply {
            // The wait for the folder to come to rest cost nothing.
            began = Instant::now();
            let reserve = disk_reserve(&context.deps.home);
            checkpoint.kept.receive(self.attempt.number, snapshot, stream, reserve).await?;
        }
        Ok((reply, began.elapsed()))
    }

    /// Runs `fetching` while `is_wanted` holds. A stalled transfer would otherwise keep the
    /// checkpoint locked, and hold up the next attempt.
    async fn as_long_as(
        &self,
        is_wanted: fn(&Job, AttemptId) -> bool,
        fetching: impl Future<Output = Result<(Reply, Duration), Error>>,
    ) -> Round {
        let (id, mut fetching) = (self.attempt, Box::pin(fetching));
        while self.submitting.inspect(|it, _| it.job(id.job).is_some_and(|job| is_wanted(job, id)))
        {
            match tokio::time::timeout(POLL, &mut fetching).await {
                Ok(Ok((reply, took))) => return Round::Answered(reply, took),
                Ok(Err(Error::Link(_))) => break,
                Ok(Err(error)) => {
                    return Round::Answered(Reply::Failed(error.to_string()), Duration::ZERO);
                }
                Err(_) => {}
            }
        }
        Round::Cut
    }

    /// Passes on the note that `round` calls for, and returns the pause before the next.
    fn record(&self, schedule: &mut Schedule, round: Round) -> Duration {
        let (pause, note) = schedule.after(round);
        if let Some(note) = note {
            self.submitting.feed(Event::Note(self.attempt.job, note.into()));
        }
        pause
    }
}
