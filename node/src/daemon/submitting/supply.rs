//! Gives a worker the image and the inputs of an attempt that it was offered, and of no other.

use protocol::ids::{AttemptId, ComputerId, JobId};
use protocol::job::JobSpec;
use protocol::units::Bytes;
use protocol::wire::{Preparation, ToWorker};
use tokio_util::sync::CancellationToken;

use super::Submitting;
use crate::daemon::JobFolder;
use crate::frames::Stream;
use crate::images;
use crate::transfer::{self, Meter};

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
                &self.parts.base.sandbox,
                &spec,
                if self.parts.post.mesh.is_sibling(worker) || worker == self.parts.post.me() {
                    images::Trust::Own
                } else {
                    images::Trust::Member
                },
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
            Some(set) => JobFolder::shared(&self.parts.base.home, set.id),
            None => self.folder(attempt.job),
        };
        let (manifest, meter) = (folder.manifest(), Meter::default());
        closed.run_until_cancelled(transfer::send(stream, &manifest, &meter)).await;
        self.amend(&mut self.state.lock(), attempt.job, |local| {
            local.bytes_sent = local.bytes_sent + meter.moved();
        });
    }

    pub(in crate::daemon) fn note_preparation(&self, worker: ComputerId, news: Preparation) {
        let mut state = self.state.lock();
        if state.machine.offered(worker, news.attempt).is_some() {
            state.attempts.entry(news.attempt).or_default().preparation = Some(news);
            state.touch(news.attempt.job);
        }
    }

    /// Tells every worker that the batch `id` has no more use for its shared inputs.
    pub fn unshare(&self, id: JobId) {
        let state = self.state.lock();
        let post = &self.parts.post;
        // A member's computer that is not linked is not dialled for this, and forgets by itself.
        let linked = state.machine.fleet().iter().filter(|(id, it)| {
            it.lender.is_none()
                || it.has_run_for_us() && post.communities.connection(**id).is_some()
        });
        linked.for_each(|(to, _)| post.tell(*to, &ToWorker::Unshare(id)));
    }

    fn authorise(&self, worker: ComputerId, id: AttemptId) -> Option<(JobSpec, CancellationToken)> {
        let mut state = self.state.lock();
        let spec = state.machine.offered(worker, id)?.spec_for(id)?;
        Some((spec, state.attempts.entry(id).or_default().closed.clone()))
    }
}
