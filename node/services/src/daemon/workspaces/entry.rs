//! One run of a job's or a workspace's sandbox, as those who enter it see it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use protocol::job::{AllowedHost, Ending};
use protocol::text::printable;
use protocol::workspace::exec::Output;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

/// How long after a command's stream has broken its sandbox may take to say why it ended.
const AWAIT_CAUSE: Duration = Duration::from_secs(3);
/// The most refused hosts that are reported, of a job or to one command.
const MAX_REFUSED: usize = 10;
/// A host's name and its port.
const MAX_HOST_CHARS: usize = 260;

/// Clones share their state.
#[derive(Clone)]
pub struct Entry {
    /// Cancelled to stop the sandbox.
    pub stop: CancellationToken,
    stage: watch::Sender<Stage>,
    /// Takes the output of a job's own command, until a terminal has claimed it.
    terminal: Arc<Mutex<Option<mpsc::Sender<Output>>>>,
    /// Each is told of the hosts that the proxy refuses.
    listeners: Arc<Mutex<Vec<Listener>>>,
}

#[derive(PartialEq)]
enum Stage {
    Starting,
    Running,
    Ended(Ending),
}

struct Listener {
    told: Vec<String>,
    notes: mpsc::Sender<String>,
}

impl Entry {
    pub fn new(stop: CancellationToken) -> Self {
        let stage = watch::Sender::new(Stage::Starting);
        Self { stop, stage, terminal: Arc::default(), listeners: Arc::default() }
    }

    pub fn mark_started(&self) {
        self.advance(Stage::Running);
    }

    /// Only the first ending counts.
    pub fn mark_ended(&self, ending: &Ending) {
        self.advance(Stage::Ended(ending.clone()));
    }

    fn advance(&self, next: Stage) {
        self.stage.send_modify(|stage| {
            if !matches!(stage, Stage::Ended(_)) {
                *stage = next;
            }
        });
    }

    /// Waits for the start, and returns whether the sandbox runs.
    pub async fn started(&self) -> bool {
        let mut stages = self.stage.subscribe();
        stages.wait_for(|it| *it != Stage::Starting).await.is_ok_and(|it| *it == Stage::Running)
    }

    pub async fn ended(&self) -> Ending {
        let mut stages = self.stage.subscribe();
        let stage = stages.wait_for(|stage| matches!(stage, Stage::Ended(_))).await;
        match stage.as_deref() {
            Ok(Stage::Ended(ending)) => ending.clone(),
            _ => Ending::Cancelled,
        }
    }

    /// The ending of a command whose stream broke before it reported one.
    pub(super) async fn cause_of_break(&self) -> Ending {
        match tokio::time::timeout(AWAIT_CAUSE, self.ended()).await {
            Ok(ending @ (Ending::OutOfMemory | Ending::DiskLimit | Ending::Evicted)) => ending,
            Ok(fault @ Ending::Fault(_)) => fault,
            Err(_) if !self.stop.is_cancelled() => Ending::Fault(
                "the process that runs commands in the sandbox was killed, and this command with it"
                    .into(),
            ),
            Ok(_) | Err(_) => Ending::Cancelled,
        }
    }

    /// Lets one terminal claim the job's own command, whose output then also arrives here.
    pub fn offer_terminal(&self) -> mpsc::Receiver<Output> {
        let (sender, outputs) = mpsc::channel(1);
        *self.terminal.lock() = Some(sender);
        outputs
    }

    pub fn claim_terminal(&self) -> Option<mpsc::Sender<Output>> {
        self.terminal.lock().take()
    }

    /// A note for each host that the proxy refuses from now on.
    pub fn refusals(&self) -> mpsc::Receiver<String> {
        let (notes, receiver) = mpsc::channel(MAX_REFUSED);
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| !listener.notes.is_closed());
        listeners.push(Listener { told: Vec::new(), notes });
        receiver
    }

    /// `host` comes from the sandbox, and may be anything.
    pub(super) fn report_refusal(&self, host: &str) {
        let host = printable(&host.chars().take(MAX_HOST_CHARS).collect::<String>());
        for Listener { told, notes } in self.listeners.lock().iter_mut() {
            if told.len() < MAX_REFUSED && !told.contains(&host) {
                told.push(host.clone());
                notes.try_send(AllowedHost::refusal(&host)).ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_late_start_does_not_revive_a_sandbox_that_has_ended() {
        let entry = Entry::new(CancellationToken::new());
        assert_eq!(entry.started().now_or_never(), None);
        entry.mark_ended(&Ending::DiskLimit);
        entry.mark_started();
        assert_eq!(entry.started().now_or_never(), Some(false));
        assert_eq!(entry.ended().now_or_never(), Some(Ending::DiskLimit));
    }

    #[test]
    fn each_refused_host_is_reported_once_and_only_the_first_few() {
        let entry = Entry::new(CancellationToken::new());
        let mut notes = entry.refusals();
        for port in 0..100 {
            entry.report_refusal(&format!("\x1b.test:{}", port / 2));
        }
        let notes: Vec<_> = std::iter::from_fn(|| notes.try_recv().ok()).collect();
        assert_eq!(notes.len(), MAX_REFUSED);
        assert!(notes[1].contains(".test:1 ") && !notes[1].contains('\x1b'));
    }
}
