//! Runs an attempt's sandbox with what reaches into it or out of it: a terminal, and the proxy.

use std::time::Duration;

use protocol::job::Ending;
use protocol::workspace::exec::Output;
use sandbox::image::Root;
use sandbox::{DeferredCleanup, Io, Mode, Report};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use crate::daemon::workspaces::{Entry, proxy};

/// How long a job that wants a terminal waits for one, once its sandbox has started.
const AWAIT_TERMINAL: Duration = Duration::from_mins(1);
/// How a shell reports death by SIGHUP.
const HUNG_UP: Ending = Ending::Exited(129);

impl Attempt {
    /// As [`sandbox::Sandbox::run`], with the mode and the proxy that the job asks for.
    pub(super) async fn run_sandbox(
        &self,
        job: &sandbox::Job,
        root: &Root,
        mut io: Io,
        stop: &CancellationToken,
    ) -> (Report, DeferredCleanup) {
        let (spec, entry) = (&self.spec, &self.held.entry);
        let (_, hosts) = watch::channel(spec.allow_hosts.clone());
        let (connections, proxying) = proxy(entry.clone(), hosts);
        let job = sandbox::Job {
            mode: Mode { idle: spec.tty, persistent: spec.debug, ..Mode::default() },
            proxy: (!spec.allow_hosts.is_empty()).then_some(connections),
            ..job.clone()
        };
        let terminal = spec.tty.then(|| {
            (entry.offer_terminal(), std::mem::replace(&mut io.stdout, Box::new(tokio::io::sink())))
        });
        let running = async {
            let ran = tokio::select! {
                ran = self.working.context.deps.sandbox.run(&job, root, io, stop.clone()) => ran,
                never = proxying => match never {},
            };
            entry.mark_ended(&ran.0.ending);
            ran
        };
        let attending = async {
            let (outputs, log) = terminal?;
            let ending = attend(entry, outputs, log).await?;
            let was_stopped = stop.is_cancelled();
            stop.cancel();
            (!was_stopped).then_some(ending)
        };
        let ((mut report, remains), of_command) = tokio::join!(running, attending);
        if let Some(ending) = of_command.filter(|_| report.ending == Ending::Cancelled) {
            report.ending = ending;
        }
        (report, remains)
    }
}

/// Copies the output of the command in the job's terminal to `log`, and returns how it ended.
/// `None` if the sandbox ended first.
async fn attend(
    entry: &Entry,
    mut outputs: mpsc::Receiver<Output>,
    mut log: impl AsyncWrite + Unpin,
) -> Option<Ending> {
    let copying = async {
        loop {
            match outputs.recv().await {
                Some(Output::Stdout(bytes) | Output::Stderr(bytes)) => {
                    log.write_all(&bytes).await.ok();
                }
                Some(Output::Ended(ending)) => return ending,
                Some(Output::Took(_) | Output::Linked(_) | Output::Refusal(_)) => {}
                None => return HUNG_UP,
            }
        }
    };
    let unattended = async {
        entry.started().await;
        tokio::time::sleep(AWAIT_TERMINAL).await;
        entry.claim_terminal()
    };
    tokio::select! {
        biased;
        ending = copying => Some(ending),
        _ = entry.ended() => None,
        Some(_) = unattended => {
            let why = "the job runs in a terminal, and none was attached within a minute";
            Some(Ending::Input(why.into()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_terminals_output_is_the_log_and_its_ending_is_the_jobs() {
        for (last, expected) in [(Some(Ending::Exited(3)), Ending::Exited(3)), (None, HUNG_UP)] {
            let (entry, mut log) = (Entry::new(CancellationToken::new()), Vec::new());
            let outputs = entry.offer_terminal();
            let terminal = entry.claim_terminal().unwrap();
            assert!(entry.claim_terminal().is_none());
            let typing = async move {
                terminal.send(Output::Stdout(b"hello".to_vec().into())).await.unwrap();
                if let Some(ending) = last {
                    terminal.send(Output::Ended(ending)).await.unwrap();
                }
            };
            let (ending, ()) = tokio::join!(attend(&entry, outputs, &mut log), typing);
            assert_eq!((ending, &log[..]), (Some(expected), &b"hello"[..]));
        }
    }
}
