//! Ctrl-C for a command that started a job: the first cancels the job, the second leaves.
//!
//! It is handled on its own thread, because the main one may be stuck writing to a reader that
//! does not read.

use std::sync::Arc;
use std::time::Duration;

use api::jobs::Cancel;
use api::socket::Client;
use api::{ErrorKind, batches};
use os::Interrupts;
use protocol::ids::JobId;
use store::home::Home;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::output::console::Console;
use crate::{Context, Exit};

/// How long to wait for the id of a job that is being submitted, or for a blocked write to finish.
const GRACE: Duration = Duration::from_secs(1);

/// What Ctrl-C cancels.
#[derive(Debug)]
pub enum Target {
    Job(JobId),
    Batch(JobId),
}

/// Takes over Ctrl-C for the rest of the process. The job to cancel is sent when it is known.
pub fn arm(cx: &Context) -> Result<oneshot::Sender<Target>, api::Error> {
    let (tell, job) = oneshot::channel();
    let (home, console) = (cx.home()?.clone(), cx.console.clone());
    let start = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut interrupts = {
            let _inside = runtime.enter();
            Interrupts::listen()?
        };
        std::thread::Builder::new().spawn(move || {
            runtime.block_on(async {
                interrupts.next().await;
                tokio::select! {
                    () = cancel(job, &home, &console) => {}
                    () = interrupts.next() => {}
                }
            });
            console.progress(None);
            console.leave_raw_mode();
            std::process::exit(Exit::CANCELLED.0.into())
        })
    };
    start()
        .map_err(|error| ErrorKind::Node.because(format!("cannot listen for Ctrl-C: {error}")))?;
    Ok(tell)
}

/// Cancels the job. Returns only if the main thread cannot report its end, so that the process exits.
async fn cancel(job: oneshot::Receiver<Target>, home: &Home, console: &Arc<Console>) {
    let Ok(Ok(job)) = timeout(GRACE, job).await else { return };
    let Ok(client) = Client::connect(home).await else { return };
    let speaker = console.clone();
    tokio::task::spawn_blocking(move || {
        speaker.note("Cancelling. Press Ctrl-C again to exit now.")
    });
    // A refusal means that the job has ended, which the main thread learns too.
    let _ = match job {
        Target::Job(job) => {
            client.call(Cancel { job: job.to_string() }, |_| Ok(())).await.map(drop)
        }
        Target::Batch(batch) => client.call(batches::Cancel { batch }, |_| Ok(())).await.map(drop),
    };
    loop {
        sleep(GRACE).await;
        if console.is_writing() {
            return;
        }
    }
}
