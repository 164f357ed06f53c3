//! Follows a job that has a terminal or forwarded ports.

use api::jobs::{Acknowledge, Cancel, Follow, Show, Submit};
use api::record::JobRecord;
use api::workspaces::Exec;
use api::{Activity, Update};
use os::terminal::Signals;
use protocol::ids::JobId;
use protocol::job::{Status, Wants};
use protocol::workspace::exec::{Command, Program, Signal};
use tokio::sync::Notify;

use super::attached::{self, End, Verdict, terminal};
use super::transcript::Transcript;
use super::{interrupt, job};
use crate::ports::Listeners;
use crate::{Context, Exit, Outcome};

/// Submits `request`, and follows the job to its end. With a terminal, `has_input` gives the job our
/// standard input even if that is not one.
pub async fn start(
    cx: &Context,
    request: Submit,
    listeners: Listeners,
    has_input: bool,
) -> Outcome {
    let (stated, has_terminal) = (request.terms.wants, request.tty);
    let client = cx.connect().await?;
    let cancel_on_interrupt = interrupt::arm(cx)?;
    let id = cx.call_with(client, request, |update| cx.show(update)).await?.job_id;
    let _ = cancel_on_interrupt.send(interrupt::Target::Job(id));
    listeners.announce(cx);
    let forwarding = listeners.forward(cx, id)?;
    let outcome = if has_terminal {
        attend(cx, id, stated, has_input).await
    } else {
        job::finish(cx, id, stated).await
    };
    forwarding.drain().await;
    outcome
}

/// Attaches to each attempt of the job in turn, since its command starts only then.
async fn attend(cx: &Context, id: JobId, stated: Wants, has_input: bool) -> Outcome {
    let mut signals = attached::listen()?;
    let mut attended = 0;
    let mut cut_short = None;
    let record = loop {
        let record = tokio::select! {
            record = next_attempt(cx, id, attended) => record?,
            signal = other_than_interrupt(&mut signals) => {
                cx.console.progress(None);
                // A job that has already run may still be delivering its results.
                if attended == 0 {
                    cancel(cx, id).await;
                }
                return Ok(Exit::signalled(signal));
            }
        };
        if record.status.is_final() {
            break record;
        }
        attended = record.attempts;
        let command = Command {
            program: Program::Job,
            terminal: Some(terminal::size()),
            ..Command::default()
        };
        let request = Exec { target: id.to_string(), command };
        // Under `--json`, the job's record has the output.
        let mut transcript = Transcript::new(cx)?;
        match attached::run(cx, request, has_input, &mut signals, &mut transcript).await {
            Ok(Ok(finished)) => match finished.end {
                End::GaveUp(signal) => return Ok(Exit::signalled(signal)),
                End::Unwritten(..) => {
                    cut_short = Some(Verdict::of(&finished.end, &finished.entered.ran_on));
                }
                End::Ended(_) | End::Lost => {}
            },
            Ok(Err(_signal)) => cancel(cx, id).await,
            Err(error) => {
                cancel(cx, id).await;
                return Err(error);
            }
        }
    };
    if !cx.json && cut_short.is_none() && !record.stdout.is_empty() {
        job::acknowledge(cx, Acknowledge { job: id.to_string() }).await;
    }
    let exit = job::conclude(cx, record, stated).await?;
    Ok(cut_short.inspect(|verdict| verdict.explain(cx)).map_or(exit, |verdict| verdict.exit))
}

/// Shows the job's progress until it ends, or until an attempt after the first `attended` runs.
async fn next_attempt(cx: &Context, id: JobId, attended: u32) -> Result<JobRecord, api::Error> {
    let is_running = Notify::new();
    let follow = Follow { job: id.to_string(), logs: false, to_the_end: true };
    let ended = cx.call_with(cx.connect().await?, follow, |update| match update {
        Update::Progress(progress) if progress.activity == Activity::Running => {
            is_running.notify_one();
            Ok(())
        }
        update => cx.show(update),
    });
    let started = async {
        loop {
            is_running.notified().await;
            let record = cx.call(Show { job: id.to_string() }).await?;
            if record.status == Status::Running && record.attempts > attended {
                return Ok::<_, api::Error>(record);
            }
        }
    };
    tokio::select! {
        ended = ended => ended.map_err(|error| job::disconnected(error, id)),
        started = started => started,
    }
}

/// While no command is attached, Ctrl-C cancels the job, as it does without a terminal.
async fn other_than_interrupt(signals: &mut Signals) -> Signal {
    loop {
        match signals.next().await {
            Signal::Interrupt => {}
            other => return other,
        }
    }
}

/// Without this, the job would wait for a terminal until its time limit.
async fn cancel(cx: &Context, id: JobId) {
    // A refusal means that the job has ended.
    let _ = cx.call(Cancel { job: id.to_string() }).await;
}
