//! A lock for each key, such as an idempotency key, so that callers with different keys never wait
//! for each other.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use protocol::ids::Blake3;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Holds only the locks that are in use.
#[derive(Clone, Default)]
pub(crate) struct KeyLocks(Arc<parking_lot::Mutex<BTreeMap<Blake3, Weak<Mutex<()>>>>>);

impl KeyLocks {
    /// The guard is to be held from looking `key` up until what it names exists.
    pub async fn lock(&self, key: Blake3) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn only_a_caller_with_the_same_key_waits() {
        let locks = KeyLocks::default();
        let try_lock = |byte| locks.lock(Blake3([byte; 32])).now_or_never();
        let first = try_lock(1).unwrap();
        assert!(try_lock(1).is_none() && try_lock(2).is_some());
        drop(first);
        assert!(try_lock(1).is_some());
        assert_eq!(locks.0.lock().len(), 1);
    }
}
