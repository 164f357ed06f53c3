//! Runs a container: copies its streams, stops it if necessary, and reports how it ended.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::Path;
use std::pin::Pin;
use std::time::{Duration, Instant};

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::models::ContainerState;
use futures::future::OptionFuture;
use futures::{Stream, StreamExt};
use protocol::job::{Ending, Usage};
use protocol::units::{Bytes, Cpus};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, Ready};
use super::error::{EngineError, Step};
use super::script::StderrFilter;
use super::start::START_TIMEOUT;
use super::{Flavor, probe, stop};
use crate::Io;
use crate::command::CANNOT_ENTER;

/// How often usage is read, for a job that is killed or has no script to report it.
const SAMPLE: Duration = Duration::from_millis(500);
/// The exit code after SIGKILL.
const KILLED: i64 = 137;

impl Attempt<'_> {
    /// Runs the container to its end, and returns its last size too. A spare is running already,
    /// and comes with its `streams`.
    pub async fn watch(
        &mut self,
        ready: &Ready<'_>,
        streams: Option<AttachContainerResults>,
        io: Io,
    ) -> Result<(Ending, Option<Bytes>), EngineError> {
        const DEADLINE: &str = "give the job's supervisor its deadline";
        let timeout = self.job.limits.timeout;
        let longest = timeout.saturating_add(self.job.grace);
        self.supervisor.allow(longest.saturating_add(START_TIMEOUT)).await.step(DEADLINE)?;
        // The engine's clock also counts the time that a container waited for its command.
        let has_waited = streams.is_some() || self.job.proxy.is_some();
        let (is_idle, is_workspace) = (self.job.mode.idle, self.job.mode.workspace);
        let mut streams = match self.start(ready, streams).await {
            Ok(streams) => streams,
            Err(error) => {
                let cause =
                    refusal(&error).filter(|_| ready.script.is_none() && !is_idle).ok_or(error)?;
                return Ok((self.container.explain(&ready.process, &cause).await, None));
            }
        };
        if !self.open(ready, &mut streams).await? {
            return self.container.stop().await.map(|()| (Ending::Cancelled, None));
        }
        let began = Instant::now();
        self.supervisor.allow(longest).await.step(DEADLINE)?;
        // An update takes from a container the devices that NVIDIA's hook gave it.
        if self.job.lent && self.job.gpus.is_empty() {
            self.container.lower_io_priority().await;
        }
        let mut filter = match &ready.script {
            Some(path) => Some(StderrFilter::new(path, io.started)),
            None => {
                io.started.send(()).ok();
                None
            }
        };
        let mut usage = Usage::default();
        let ((code, stopped), output_is_whole) = {
            let ended = CancellationToken::new();
            let output = copy_streams(streams.output, io.stdout, io.stderr, filter.as_mut());
            let output =
                async { Ok(self.control.copy_output(output, &ended, self.job.grace).await) };
            let end = async {
                let _ended = ended.clone().drop_guard();
                let end = self.until_end(ready, streams.input, &mut usage).await;
                end.inspect(|_| self.control.report_end())
            };
            tokio::try_join!(end, output)?
        };
        let elapsed = began.elapsed();
        let (state, size) =
            tokio::join!(self.container.inspect(), ready.allowance.measure(&self.container));
        let state = state?.state.unwrap_or_default();
        let over = size.is_some_and(|size| !ready.allowance.allows(size));
        let (counters, start_error) =
            filter.map_or((None, None), |it| (it.counters, it.start_error));
        self.report.usage = Usage {
            run_time: run_time(&state).filter(|_| !has_waited).unwrap_or(elapsed),
            cpu_time: counters.map_or(usage.cpu_time, |counters| counters.cpu_time),
            peak_memory: counters
                .map(|it| it.peak_memory)
                .unwrap_or_default()
                .max(usage.peak_memory),
        };

        let starved = state.oom_killed == Some(true) || counters.is_some_and(|it| it.out_of_memory);
        let killed = code == KILLED && counters.is_none();
        // A workspace outlives its processes, unless the first one is killed.
        let starved = starved && (killed || !is_workspace);
        let ending = match (stopped, start_error) {
            (Some(reason), _) if reason != Ending::Timeout => reason,
            _ if over => Ending::DiskLimit,
            _ if starved => Ending::OutOfMemory,
            (Some(reason), _) => reason,
            // The supervisor may have been first, and a frozen node may be late.
            _ if killed && elapsed >= timeout => Ending::Timeout,
            // Jobs rarely kill the script, and Podman does not always report an out-of-memory kill.
            _ if killed && (ready.script.is_some() || is_idle) => match self.engine.client.flavor {
                Flavor::Podman => Ending::OutOfMemory,
                // A fault is not paid for.
                Flavor::Docker if self.job.lent => Ending::Exited(KILLED as u8),
                Flavor::Docker => Ending::Fault("the container was killed from outside".into()),
            },
            (_, Some(words)) if matches!(code, 126 | 127) => {
                self.container.explain(&ready.process, &shell_error(&words)).await
            }
            _ if !output_is_whole => Ending::Cancelled,
            _ => {
                // What shells, and with no shell the engines, exit with when they cannot start it.
                let is_suspect = match ready.script {
                    Some(_) => matches!(code, 2 | 126 | 127),
                    None => matches!(code, 1 | 255),
                };
                let obstacle = is_suspect.then(|| self.container.obstacle(&ready.process));
                let obstacle = OptionFuture::from(obstacle).await.flatten();
                obstacle.unwrap_or(Ending::Exited(code.try_into().unwrap_or(u8::MAX)))
            }
        };
        Ok((ending, size))
    }

    /// The exit code, and the reason if the container had to be stopped.
    async fn until_end(
        &self,
        ready: &Ready<'_>,
        input: Pin<Box<dyn AsyncWrite + Send>>,
        usage: &mut Usage,
    ) -> Result<(i64, Option<Ending>), EngineError> {
        let mut exit = std::pin::pin!(self.container.wait());
        let stdin = self.job.stdin.as_deref().filter(|_| !self.job.mode.idle);
        let reason = tokio::select! {
            code = &mut exit => return Ok((code?, None)),
            Err(error) = copy_stdin(stdin, input) => return Err(error),
            never = self.sample(usage) => match never {},
            () = self.control.stop.cancelled() => Ending::Cancelled,
            () = ready.allowance.until_exceeded(&self.container, self.control) => Ending::DiskLimit,
            reason = probe::until_over_limit(&self.container, self.job, &ready.allowance),
                if ready.facts.has_shell => reason,
            () = tokio::time::sleep(self.job.limits.timeout) => Ending::Timeout,
        };
        // A node that was frozen may find that the job has ended in time.
        if reason == Ending::Timeout && self.container.has_ended().await {
            return Ok((exit.await?, None));
        }
        if matches!(reason, Ending::Cancelled | Ending::Timeout) && !self.job.grace.is_zero() {
            let terminate = stop::terminate(self, ready.script.is_some());
            tokio::select! {
                biased;
                () = self.control.kill.cancelled() => {}
                code = &mut exit => return Ok((code?, Some(reason))),
                () = stop::allow_grace(terminate, self.job.grace) => {}
                () = ready.allowance.until_exceeded(&self.container, self.control) => {}
                never = self.sample(usage) => match never {},
            }
        }
        // An engine can fail to kill what is ending anyway. The exit code settles it.
        let killed = self.container.kill().await;
        match tokio::time::timeout(START_TIMEOUT, exit).await {
            Ok(code) => Ok((code?, Some(reason))),
            Err(late) => killed.and(Err(std::io::Error::from(late)).step("stop the job")),
        }
    }

    /// Reports what the job uses, and keeps it to its share of the cores.
    async fn sample(&self, usage: &mut Usage) -> Infallible {
        let cores = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        // Jobs that may have the whole computer need no shares, and an update would take its GPUs.
        let needs_share = || {
            self.job.gpus.is_empty()
                && self.control.capacity().is_some_and(|it| it.cpus < Cpus::cores(cores))
        };
        let mut cpus = self.job.limits.cpus;
        loop {
            if let Some(sample) = self.container.sample().await {
                usage.cpu_time = usage.cpu_time.max(sample.cpu_time);
                usage.peak_memory = usage.peak_memory.max(sample.peak_memory);
                self.control.report_memory(sample.memory);
            }
            let share = self.control.cpu_share().filter(|_| needs_share());
            let share = share.unwrap_or(self.job.limits.cpus);
            if std::mem::replace(&mut cpus, share) != share {
                self.container.cap_cpus(share).await;
            }
            tokio::time::sleep(SAMPLE).await;
        }
    }
}

/// Sends the file `stdin`, and then the end of input. A job need not read it all.
async fn copy_stdin(
    stdin: Option<&Path>,
    mut input: Pin<Box<dyn AsyncWrite + Send>>,
) -> Result<(), EngineError> {
    let Some(stdin) = stdin else { return Ok(()) };
    let file = tokio::fs::File::open(stdin).await.step("open the job's input")?;
    tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(64 << 10, file), &mut input)
        .await
        .ok();
    input.shutdown().await.ok();
    Ok(())
}

/// Copies the job's output to its sinks. What a sink fails to take is dropped.
async fn copy_streams(
    mut output: impl Stream<Item = Result<LogOutput, bollard::errors::Error>> + Unpin,
    mut stdout: impl AsyncWrite + Unpin,
    mut stderr: impl AsyncWrite + Unpin,
    mut filter: Option<&mut StderrFilter>,
) {
    async fn put(sink: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) {
        if sink.write_all(bytes).await.is_ok() {
            sink.flush().await.ok();
        }
    }
    while let Some(Ok(piece)) = output.next().await {
        match (piece, &mut filter) {
            (LogOutput::StdOut { message }, _) => put(&mut stdout, &message).await,
            (LogOutput::StdErr { message }, None) => put(&mut stderr, &message).await,
            (LogOutput::StdErr { message }, Some(it)) => put(&mut stderr, &it.pass(&message)).await,
            _ => {}
        }
    }
    put(&mut stderr, &filter.map(StderrFilter::finish).unwrap_or_default()).await;
}

/// Why the engine could not start a program, if the cause was the program.
fn refusal(error: &EngineError) -> Option<std::io::Error> {
    let words = error.to_string();
    if words.contains("chdir to") {
        return Some(std::io::Error::other(CANNOT_ENTER));
    }
    let (_, cause) = words.split_once("exec: ")?;
    let denied = cause.contains("permission denied") || cause.contains("is a directory");
    Some(if denied { ErrorKind::PermissionDenied } else { ErrorKind::NotFound }.into())
}

fn shell_error(words: &str) -> std::io::Error {
    match words {
        "Permission denied" | "Is a directory" => ErrorKind::PermissionDenied.into(),
        _ if words.contains("not found") || words.contains("No such") => ErrorKind::NotFound.into(),
        _ => std::io::Error::other(protocol::text::printable(words)),
    }
}

/// By the engine's clock, which went on if the node was frozen.
fn run_time(state: &ContainerState) -> Option<Duration> {
    let time = |text: &Option<String>| text.as_deref()?.parse::<jiff::Timestamp>().ok();
    time(&state.finished_at)?.duration_since(time(&state.started_at)?).try_into().ok()
}
