//! Stopping the node, at once or when its work is done.

use std::time::Duration;

use api::node::{Drain, GetWorkload, Stop};
use api::{Error, Update, Updates};
use protocol::text::counted;
use protocol::worker::Workload;
use tokio::time::{sleep, timeout};

use super::Node;

const LOOK_AGAIN: Duration = Duration::from_millis(100);

impl Node {
    pub(crate) async fn workload(&self, _: GetWorkload, _: &Updates) -> Result<Workload, Error> {
        Ok(self.daemon.get().workload())
    }

    pub(crate) async fn drain(&self, call: Drain, updates: &Updates) -> Result<usize, Error> {
        let daemon = self.daemon.get();
        let _closed = daemon.drain();
        let run_out = async {
            let mut told = None;
            while let left = daemon.workload()
                && !left.is_idle()
            {
                let count = left.running + left.undelivered;
                if told.replace(count) != Some(count) {
                    let note = format!(
                        "Taking no new job, and waiting for {}. Ctrl-C keeps the node up.",
                        counted(count as u64, "job")
                    );
                    updates.try_send(Update::Note(note)).ok();
                }
                sleep(LOOK_AGAIN).await;
            }
        };
        timeout(call.patience.unwrap_or(Duration::MAX), run_out).await.ok();
        self.stop(Stop, updates).await
    }

    pub(crate) async fn stop(&self, _: Stop, _: &Updates) -> Result<usize, Error> {
        let handed_back = self.daemon.get().hand_back();
        self.stop.cancel();
        Ok(handed_back)
    }
}
