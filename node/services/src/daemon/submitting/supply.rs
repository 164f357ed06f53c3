//! Sends a worker the image and the inputs of an attempt, if that attempt was offered to it.

use std::path::PathBuf;

use content::transfer;
use content::transfer::{ByteCounter, SourceCache};
use os::blocking;
use os::frames::Stream;
use protocol::ids::{AttemptId, ComputerId, JobId};
use protocol::job::JobSpec;
use protocol::units::Bytes;
use protocol::wire::{Preparation, ToWorker};
use tokio_util::sync::CancellationToken;

use super::Submitting;
use crate::daemon::JobFolder;
use crate::images;

/// Below this size, repeated inputs are not worth a hint about `--keep`.
const WORTH_A_HINT: Bytes = Bytes::mib(32);

impl Submitting {
    pub(in crate::daemon) async fn send_image(
        &self,
        worker: ComputerId,
        attempt: AttemptId,
        stream: Stream,
    ) {
        let Some((spec, closed)) = self.authorise(worker, attempt) else { return };
        let sent = |bytes| {
            if let Some(tracked) = self.state.lock().jobs.get_mut(&attempt.job) {
                tracked.local.image_bytes_sent = tracked.local.image_bytes_sent + Bytes(bytes);
            }
        };
        closed
            .run_until_cancelled(images::serve(
                &self.context.deps.sandbox,
                &spec,
                if self.context.transport.mesh.trusts(worker) {
                    images::Trust::Own
                } else {
                    images::Trust::Member
                },
                self.context.taker(worker).map(|taker| (&self.context.transport.uploads.1, taker)),
                stream,
                sent,
            ))
            .await;
        self.amend(&mut self.state.lock(), attempt.job, |_| ());
    }

    pub(in crate::daemon) async fn send_inputs(
        &self,
        worker: ComputerId,
        attempt: AttemptId,
        shared: bool,
        stream: Stream,
    ) {
        let Some((spec, closed)) = self.authorise(worker, attempt) else { return };
        let folder = match spec.shared.filter(|_| shared) {
            Some(set) => JobFolder::shared(&self.context.deps.home, set.id),
            None => self.folder(attempt.job),
        };
        let (manifest, counter) = (folder.manifest(), ByteCounter::default());
        let source_cache = SourceCache(self.context.deps.home.memo());
        if spec.keep {
            let taker =
                self.context.taker(worker).map(|it| (self.context.transport.uploads.0.clone(), it));
            closed
                .run_until_cancelled(transfer::send_to_keep(
                    stream,
                    &manifest,
                    source_cache,
                    taker,
                    &counter,
                ))
                .await;
        } else {
            if spec.work_size() >= WORTH_A_HINT && self.context.transport.mesh.is_own_peer(worker) {
                self.look_for_repeats(attempt.job, shared, source_cache, manifest.clone()).await;
            }
            closed.run_until_cancelled(transfer::send(stream, &manifest, &counter)).await;
        }
        if worker != self.context.transport.me() {
            self.amend(&mut self.state.lock(), attempt.job, |local| {
                local.bytes_sent = local.bytes_sent + counter.moved();
            });
        }
    }

    /// Records how much `--keep` would have saved, if that is a lot and the user could have passed
    /// it.
    async fn look_for_repeats(
        &self,
        job: JobId,
        shared: bool,
        source_cache: SourceCache,
        manifest: PathBuf,
    ) {
        let local = self.state.lock().jobs.get(&job).map(|it| (it.local.assistant, it.local.batch));
        let Some((false, batch)) = local.filter(|(_, batch)| shared || batch.is_none()) else {
            return;
        };
        let again =
            blocking::run(move || source_cache.sent_before(&manifest, batch.unwrap_or(job))).await;
        if let Some(again) = again.ok().filter(|again| *again >= WORTH_A_HINT) {
            self.amend(&mut self.state.lock(), job, |local| local.sent_again = again);
        }
    }

    pub(in crate::daemon) fn note_preparation(&self, worker: ComputerId, news: Preparation) {
        let mut state = self.state.lock();
        if state.machine.offered(worker, news.attempt).is_some() {
            state.attempts.entry(news.attempt).or_default().preparation = Some(news);
            state.touch(news.attempt.job);
        }
    }

    /// Tells the workers that the batch `id` no longer needs its shared inputs.
    pub fn unshare(&self, id: JobId) {
        let state = self.state.lock();
        let transport = &self.context.transport;
        // A member's computer that is not linked is not dialled for this. Its copy expires.
        let linked = state.machine.fleet().iter().filter(|(id, it)| {
            it.lender.is_none()
                || it.has_run_for_us() && transport.communities.connection(**id).is_some()
        });
        linked.for_each(|(to, _)| transport.tell(*to, &ToWorker::Unshare(id)));
    }

    pub(super) fn authorise(
        &self,
        worker: ComputerId,
        id: AttemptId,
    ) -> Option<(JobSpec, CancellationToken)> {
        let mut state = self.state.lock();
        let spec = state.machine.offered(worker, id)?.spec_for(id)?;
        Some((spec, state.attempts.entry(id).or_default().closed.clone()))
    }
}
