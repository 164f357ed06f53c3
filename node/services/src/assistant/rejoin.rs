//! Lets a call that has no idempotency key join the job of the same call that was given up.
//!
//! A call that waits has a rejoin key, which holds the key that its job runs under. If the call
//! ends before the job's result is told, the rejoin key stays, and the same call made again takes
//! it. Two calls that wait side by side are two jobs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use protocol::ids::{Blake3, JobId};
use tokio::time::Instant;

const MAX_CALLS: usize = 1000;
/// How long a rejoin key stays if its job is not unfinished.
const KEPT: Duration = Duration::from_mins(10);
/// A client's next call may overtake the news that it has given up the last.
const OVERTAKING: Duration = Duration::from_millis(500);

/// The keys, the oldest first.
#[derive(Debug, Clone, Default)]
pub struct RejoinKeys(Arc<Mutex<VecDeque<Entry>>>);

#[derive(Debug)]
struct Entry {
    stamp: Blake3,
    key: String,
    job: Option<JobId>,
    /// When its caller went away.
    left: Option<Instant>,
}

/// Dropping it leaves it free for the same call.
#[derive(Debug)]
pub struct RejoinKey {
    rejoin_keys: RejoinKeys,
    key: String,
}

impl RejoinKeys {
    /// The rejoin key that a call with this `stamp` has left, or else a new one for `key`.
    pub async fn take(
        &self,
        stamp: Blake3,
        key: String,
        is_unfinished: impl Fn(JobId) -> bool,
    ) -> RejoinKey {
        if self.0.lock().iter().any(|entry| entry.stamp == stamp && entry.left.is_none()) {
            tokio::time::sleep(OVERTAKING).await;
        }
        let mut entries = self.0.lock();
        let is_free = |entry: &Entry| {
            let is_fresh =
                |left: Instant| left.elapsed() < KEPT || entry.job.is_some_and(&is_unfinished);
            entry.stamp == stamp && entry.left.is_some_and(is_fresh)
        };
        let free = entries.iter().position(is_free).and_then(|index| entries.remove(index));
        let (key, job) = free.map_or((key, None), |free| (free.key, free.job));
        if entries.len() >= MAX_CALLS {
            entries.pop_front();
        }
        entries.push_back(Entry { stamp, key: key.clone(), job, left: None });
        RejoinKey { rejoin_keys: self.clone(), key }
    }

    /// Notes that the result of `job` has been told, so that the same call runs again.
    pub fn told(&self, job: JobId) {
        self.0.lock().retain(|entry| entry.job != Some(job));
    }
}

impl RejoinKey {
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn is_for(&self, job: JobId) {
        self.change(|entry| entry.job = Some(job));
    }

    fn change(&self, change: impl FnMut(&mut Entry)) {
        self.rejoin_keys.0.lock().iter_mut().filter(|entry| entry.key == self.key).for_each(change);
    }
}

impl Drop for RejoinKey {
    fn drop(&mut self) {
        self.change(|entry| entry.left = Some(Instant::now()));
    }
}
