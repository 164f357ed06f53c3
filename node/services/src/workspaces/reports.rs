//! The streams on which workers report what a command has changed, until a merge reads them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use os::frames::Stream;
use parking_lot::Mutex;
use protocol::workspace::wire::SessionId;

/// How long a report is kept after its session has ended. A later merge asks for the changes.
const KEEP: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Reports(Arc<Mutex<BTreeMap<SessionId, Stream>>>);

impl Reports {
    pub(super) fn insert(&self, session: SessionId, report: Stream) {
        self.0.lock().insert(session, report);
    }

    pub(super) fn take(&self, session: SessionId) -> Option<Stream> {
        self.0.lock().remove(&session)
    }

    /// Drops the report of a session that has ended, unless it is taken soon.
    pub(super) async fn expire(&self, session: SessionId) {
        let is_kept = self.0.lock().contains_key(&session);
        if is_kept {
            tokio::time::sleep(KEEP).await;
            self.take(session);
        }
    }
}
