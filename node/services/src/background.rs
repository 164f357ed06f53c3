//! The background tasks of the services, which end when the node stops.

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// A task may be stopped at any point, since each step of its work also survives a crash.
#[derive(Clone, Default)]
pub struct Background {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Background {
    /// Runs `task` in the background. It gives `None` if the node stops first.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        // Boxed, so that all tasks share one copy of the code that runs a task.
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(task.boxed()))
    }

    /// Runs `task` to its end, even if the caller stops waiting.
    pub async fn complete<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> T {
        match self.spawn(task).await {
            Ok(Some(value)) => value,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The node is stopping. An error would tell an origin that its hand-over was refused.
            _ => std::future::pending().await,
        }
    }

    /// Stops all tasks, and waits until they are gone.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}
