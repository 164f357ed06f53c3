//! Searches a job's inputs for secrets, when a member's computer would be offered it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use os::blocking;
use parking_lot::Mutex;
use protocol::ids::JobId;
use protocol::job::JobSpec;
use protocol::submitter::Event;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{State, Submitting};
use crate::daemon::secrets::{Found, search_own, search_shared};

/// How many searches run at once. One huge input should not hold up all others.
const AT_ONCE: usize = 4;

/// Dropping it breaks the search off.
type Search = BoxFuture<'static, Found>;

pub(super) struct Searches {
    /// The search of each batch's shared inputs, for as long as one of its items waits for that.
    shared: Mutex<BTreeMap<JobId, WeakShared<Search>>>,
    permits: Arc<Semaphore>,
}

impl Default for Searches {
    fn default() -> Self {
        Self { shared: Mutex::default(), permits: Arc::new(Semaphore::new(AT_ONCE)) }
    }
}

impl Searches {
    /// Runs `search` on a thread, and lets it ask whether it is still wanted.
    fn run(&self, search: impl FnOnce(&dyn Fn() -> bool) -> Found + Send + 'static) -> Search {
        let permits = Arc::clone(&self.permits);
        async move {
            let (permit, dropped) = (permits.acquire_owned().await, CancellationToken::new());
            let _guard = dropped.clone().drop_guard();
            let searching = blocking::run(move || {
                let _permit = permit;
                search(&|| !dropped.is_cancelled())
            });
            searching.await
        }
        .boxed()
    }

    /// The same, unless `set` is being searched already.
    fn share(
        &self,
        set: JobId,
        search: impl FnOnce(&dyn Fn() -> bool) -> Found + Send + 'static,
    ) -> Shared<Search> {
        let mut shared = self.shared.lock();
        shared.retain(|_, running| running.upgrade().is_some());
        if let Some(running) = shared.get(&set).and_then(WeakShared::upgrade) {
            return running;
        }
        let running = self.run(search).shared();
        shared.extend(running.downgrade().map(|weak| (set, weak)));
        running
    }
}

impl Submitting {
    pub(super) fn search(&self, state: &mut State, id: JobId, spec: &JobSpec) {
        let Some(tracked) = state.jobs.get_mut(&id) else { return };
        let home = &self.context.deps.home;
        let shared = spec.shared.map(|set| {
            let home = home.clone();
            self.searches.share(set.id, move |is_wanted| search_shared(&home, set.id, is_wanted))
        });
        let own = (spec.input_entries > 0).then(|| {
            let home = home.clone();
            self.searches.run(move |is_wanted| search_own(&home, id, is_wanted))
        });
        let (submitting, stopped) = (self.clone(), CancellationToken::new());
        tracked.search = Some(stopped.clone().drop_guard());
        let searching = async move {
            let mut found = Ok(None);
            if let Some(shared) = shared {
                found = shared.await;
            }
            if let Some(own) = own.filter(|_| found == Ok(None)) {
                found = own.await;
            }
            submitting.feed(Event::Searched(id, found));
        };
        self.context.spawn(stopped.run_until_cancelled_owned(searching).map(drop));
    }
}

impl State {
    pub(super) fn stop_search(&mut self, id: JobId) {
        self.jobs.entry(id).and_modify(|tracked| tracked.search = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_search_holds_up_no_other_and_is_wanted_until_its_last_job_leaves() {
        let (searches, set) = (Searches::default(), JobId([1; 6]));
        let (ask, asked) = std::sync::mpsc::sync_channel::<()>(1);
        let (answer, mut answers) = tokio::sync::mpsc::channel::<bool>(1);
        let first = searches.share(set, move |is_wanted| {
            while asked.recv().is_ok() {
                answer.blocking_send(is_wanted()).unwrap();
            }
            Ok(None)
        });
        assert!(first.clone().now_or_never().is_none());
        let second = searches.share(set, |_| Ok(None));
        assert_eq!(searches.run(|_| Ok(None)).await, Ok(None));
        for (job, is_wanted) in [(first, true), (second, false)] {
            drop(job);
            ask.send(()).unwrap();
            assert_eq!(answers.recv().await, Some(is_wanted));
        }
    }
}
