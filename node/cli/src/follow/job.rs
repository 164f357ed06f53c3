//! Follows a job: prints its output as it arrives, and then how it ended.

use std::io;

use api::jobs::{Acknowledge, Cancel, Follow, ListOutputs, Show, Submit};
use api::record::{JobError, JobRecord};
use api::socket::{CallError, Client};
use api::{Activity, Call, ErrorKind, Update};
use protocol::hint;
use protocol::ids::JobId;
use protocol::job::{ErrorCode, Limit, Status, Wants};

use super::{handover, interrupt};
use crate::output::describe;
use crate::{Context, Exit, Outcome};

/// Starts a job with `request`, and follows it to its end unless `detach` is set.
pub async fn start<C: Call<Reply = JobRecord>>(
    cx: &Context,
    request: C,
    stated: Wants,
    detach: bool,
) -> Outcome {
    let client = cx.connect().await?;
    let cancel_on_interrupt = (!detach).then(|| interrupt::arm(cx)).transpose()?;
    let mut job = cx.call_with(client, request, |update| cx.show(update)).await?;
    let id = job.job_id;
    let target = interrupt::Target::Job(id);
    let hands_over = job.via.is_some() && C::NAME == Submit::NAME;
    if let Some(cancel_on_interrupt) = cancel_on_interrupt {
        let _ = cancel_on_interrupt.send(target);
    } else if hands_over {
        let _ = interrupt::arm(cx)?.send(target);
    }
    if hands_over {
        let is_withdrawn = handover::await_transfer(cx, id).await?;
        job = cx.call(Show { job: id.to_string() }).await?;
        if is_withdrawn {
            return cx.report(&job, String::new).map(|_| Exit::CANCELLED);
        }
    }
    if detach {
        cx.report(&job, || id)?;
        // Only a job that never started fails here. `wait` reports on the others, however short.
        if let Some(error) = job.error.as_ref().filter(|_| job.attempts == 0) {
            cx.explain(&error.message, error.hint.as_ref());
            return Ok(Exit::of(&job));
        }
        cx.note(format!("Watch it with `pitchin logs -f {id}`."));
        return Ok(Exit::SUCCESS);
    }
    finish(cx, id, stated).await
}

/// Prints the output of a job that this command started, and reports how it ended.
pub async fn finish(cx: &Context, id: JobId, stated: Wants) -> Outcome {
    match watch(cx, id, !cx.json).await {
        Ok(job) => {
            if !cx.json && !job.stdout.is_empty() {
                acknowledge(cx, Acknowledge { job: id.to_string() }).await;
            }
            conclude(cx, job, stated).await
        }
        Err(CallError::Refused(incomplete)) if incomplete.code == ErrorKind::Output => {
            cx.explain(&incomplete.message, incomplete.hint.as_ref());
            let job = watch(cx, id, false).await.map_err(|error| disconnected(error, id))?;
            // Exiting with the command's own code would imply that the output is complete.
            let has_exited = job.exit_code.is_some();
            let exit = conclude(cx, job, stated).await?;
            Ok(if has_exited { Exit::FAILURE } else { exit })
        }
        // A local program would have been killed by SIGPIPE here, so cancel the work.
        Err(error) if is_closed_pipe(&error) => {
            match cx.call(Cancel { job: id.to_string() }).await {
                Ok(job) if job.status != Status::Cancelled => {
                    acknowledge(cx, Acknowledge { job: id.to_string() }).await;
                    conclude(cx, job, stated).await
                }
                _ => Ok(Exit::CLOSED_PIPE),
            }
        }
        Err(error) => Err(disconnected(error, id)),
    }
}

/// Shows a job's progress, and its `logs` if asked, until it ends.
pub async fn watch(cx: &Context, id: JobId, logs: bool) -> Result<JobRecord, CallError> {
    let follow = Follow { job: id.to_string(), logs, to_the_end: true };
    cx.call_with(cx.connect().await?, follow, |update| match update {
        // Hide the progress display while the job's own output is shown.
        Update::Progress(progress) if logs && progress.activity == Activity::Running => {
            cx.console.progress(None);
            Ok(())
        }
        update => cx.show(update),
    })
    .await
}

/// Tells the node that standard output has been written out, so that the history may delete it.
/// If the node does not hear this, it only keeps the output for longer.
pub async fn acknowledge(cx: &Context, call: impl Call) {
    if let Ok(home) = cx.home()
        && let Ok(client) = Client::connect(home).await
    {
        client.call(call, |_| Ok(())).await.ok();
    }
}

/// Acknowledges the standard output of `job`, if the record that was printed holds all of it.
pub async fn acknowledge_record(cx: &Context, job: &JobRecord) {
    if !job.stdout.is_empty() && job.stdout_gap.is_none() {
        acknowledge(cx, Acknowledge { job: job.job_id.to_string() }).await;
    }
}

pub fn is_closed_pipe(error: &CallError) -> bool {
    matches!(error, CallError::Abandoned(error) if error.kind() == io::ErrorKind::BrokenPipe)
}

/// Says how to return to a job that could not be followed to its end.
pub fn disconnected(error: CallError, id: JobId) -> api::Error {
    let code = match &error {
        CallError::Refused(refusal) if refusal.code != ErrorKind::Node => return error.into(),
        CallError::Abandoned(_) => ErrorKind::Output,
        _ => ErrorKind::Node,
    };
    code.because(error)
        .with_hint(hint![format!("the job is not lost: `pitchin logs -f {id}` picks it up again")])
}

/// Reports how `job` ended, and returns its exit code. If stderr is not a terminal, nothing is
/// printed for a job that simply exited.
pub async fn conclude(cx: &Context, job: JobRecord, stated: Wants) -> Outcome {
    if cx.json {
        let job = with_all_outputs(cx, job).await?;
        cx.report(&job, String::new)?;
        acknowledge_record(cx, &job).await;
        return Ok(Exit::of(&job));
    }
    remark(cx, &job, stated);
    if job.status == Status::Cancelled && failure(&job).is_none() && !cx.console.is_terminal {
        cx.warn(format!("job {} was cancelled", job.job_id));
    }
    if job.command.is_empty() && job.error.as_ref().is_some_and(|it| it.code == ErrorCode::Image) {
        let word = &job.image;
        cx.note(format!("If {word} is a program, not an image, write `pitchin run -- {word}`."));
    }
    cx.note(describe::ending(&job));
    Ok(Exit::of(&job))
}

/// Says on stderr what must not be missed about a job that has ended.
pub fn remark(cx: &Context, job: &JobRecord, stated: Wants) {
    if !job.skipped.is_empty() {
        cx.warn(format!("left behind:\n{}", describe::skipped(&job.skipped)));
    }
    for note in &job.notes {
        cx.explain(&note.text, note.hint.as_ref());
    }
    for limit in job.unenforced.iter().filter(|limit| is_stated(**limit, stated)) {
        let worker = job.ran_on.as_ref().map_or("the worker", |worker| &worker.name);
        cx.warn(format!("{worker} could not enforce --{limit}; `pitchin status` shows its limits"));
    }
    if let Some(error) = failure(job) {
        cx.explain(&error.message, error.hint.as_ref());
    }
}

/// Why `job` failed, unless that was its own exit code.
fn failure(job: &JobRecord) -> Option<&JobError> {
    job.error.as_ref().filter(|error| error.code != ErrorCode::Exit)
}

/// `job` with every page of its outputs.
pub async fn with_all_outputs(cx: &Context, mut job: JobRecord) -> Result<JobRecord, api::Error> {
    while (job.outputs.len() as u64) < job.output_count {
        let page = cx.call(ListOutputs { job: job.job_id, offset: job.outputs.len() }).await?;
        if page.is_empty() {
            break;
        }
        job.outputs.extend(page);
    }
    Ok(job)
}

fn is_stated(limit: Limit, stated: Wants) -> bool {
    match limit {
        Limit::Cpus => stated.cpus.is_some(),
        Limit::Memory => stated.memory.is_some(),
        Limit::Disk => stated.disk.is_some(),
        Limit::Processes => false,
    }
}
