//! Runs blocking work outside the async runtime's threads.

use std::any::Any;

use tokio::task::JoinHandle;

type Value = Box<dyn Any + Send>;

/// Runs `work` on a blocking thread. It finishes even if the caller stops waiting.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let task = spawn(Box::new(move || Box::new(work()) as Value));
    match join(task).await.downcast::<T>() {
        Ok(value) => *value,
        Err(_) => unreachable!("a task gives what its work returned"),
    }
}

/// The types are erased, since tokio's task code is compiled again for each type that is spawned.
fn spawn(work: Box<dyn FnOnce() -> Value + Send>) -> JoinHandle<Value> {
    tokio::task::spawn_blocking(work)
}

async fn join(task: JoinHandle<Value>) -> Value {
    match task.await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(_) => std::future::pending().await,
    }
}
