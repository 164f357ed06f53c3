//! Searches a job's inputs for secrets, when a member's computer would be offered it.

use std::sync::Arc;

use os::blocking;
use protocol::ids::JobId;
use protocol::job::JobSpec;
use protocol::submitter::Event;

use super::Submitting;
use crate::daemon::secrets::search_inputs;

impl Submitting {
    /// One job is searched at a time, so that a batch's shared inputs are read only once.
    pub(super) fn search(&self, id: JobId, spec: Box<JobSpec>) {
        let submitting = self.clone();
        self.context.spawn(async move {
            let _turn = submitting.searching.lock().await;
            let context = Arc::clone(&submitting.context);
            let found = blocking::run(move || {
                search_inputs(&context.deps.home, id, &spec, &|| !context.stopping.is_cancelled())
            });
            let found = found.await;
            // A search that was broken off says nothing of the job.
            if !submitting.context.stopping.is_cancelled() {
                submitting.feed(Event::Searched(id, found));
            }
        });
    }
}
