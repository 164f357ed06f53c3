//! Limits the concurrent transfers for each member's computer. Each holds a thread and several
//! megabytes for as long as the other end leaves them unread.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use os::frames;
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::ids::ComputerId;
use tokio::sync::Semaphore;

const AT_ONCE: usize = 8;

/// The semaphore of each computer that has a transfer in progress.
#[derive(Default)]
pub(super) struct TransferPermits(Mutex<BTreeMap<ComputerId, Weak<Semaphore>>>);

impl TransferPermits {
    /// Waits for a permit, which is held for as long as the stream lives.
    pub async fn admit(&self, from: ComputerId, stream: Stream) -> Stream {
        frames::holding(stream, self.queue_of(from).acquire_owned().await)
    }

    fn queue_of(&self, computer: ComputerId) -> Arc<Semaphore> {
        let mut queues = self.0.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        queues.get(&computer).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(AT_ONCE));
            queues.insert(computer, Arc::downgrade(&queue));
            queue
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_member_waits_for_its_own_transfers_and_for_no_others() {
        let permits = TransferPermits::default();
        let admit =
            |id| permits.admit(ComputerId([id; 32]), Box::new(tokio::io::empty())).now_or_never();
        let mut streams = Vec::from_iter(std::iter::from_fn(|| admit(1)).take(2 * AT_ONCE));
        assert_eq!(streams.len(), AT_ONCE);
        assert!(admit(2).is_some());
        streams.pop();
        assert!(admit(1).is_some());
    }
}
