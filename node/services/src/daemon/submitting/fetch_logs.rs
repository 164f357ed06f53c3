//! Copies one attempt's logs from its worker into the home. It waits while the disk is full.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use content::transfer::Error;
use net::bulk;
use os::{blocking, frames};
use protocol::deal::MEMBER_DISK;
use protocol::hint;
use protocol::hint::{Action, Notice};
use protocol::ids::{AttemptId, ComputerId};
use protocol::job::LogSizes;
use protocol::submitter::Stage;
use protocol::units::Bytes;
use protocol::wire::{Log, Opening, ShortLogs};
use protocol::worker::Key;
use tokio::time::{Instant, timeout_at};

use super::Submitting;
use super::collect::Collector;
use crate::daemon::folders::WorkFolder;
use crate::daemon::logs::{Channel, Logs};
use crate::daemon::{RETRY, disk_reserve, logs};

/// How long a bulk connection carries logs before the link takes over again. A job can be silent for
/// hours, and only the link notices that a silent connection was cut.
const BULK_TIME: Duration = Duration::from_secs(30);

/// Why reading a stream of logs has stopped.
#[derive(PartialEq, Eq)]
enum StreamEnd {
    /// There is no more to fetch.
    Done,
    /// The rest comes over the other kind of connection: a bulk one, or the link.
    Switch,
}

/// How an attempt's logs are treated, which depends on whose computer runs it.
struct Rules {
    /// Whether the worker is in the keyring.
    is_own: bool,
    /// The most that the worker may send.
    most: LogSizes,
    /// Whether another computer may contradict the result.
    is_unconfirmed: bool,
    /// The job's earlier attempts that can no longer give its result.
    lost: Vec<Logs>,
}

impl Submitting {
    /// Holds the logs that an own `worker` has sent, until their result is collected.
    pub(in crate::daemon) fn take_short_logs(&self, worker: ComputerId, logs: ShortLogs) {
        let (mut state, attempt) = (self.state.lock(), logs.attempt);
        let mut open = state.machine.offered(worker, attempt).into_iter().flat_map(|job| &job.open);
        // An offer that was never answered may be repeated, and then runs again with other logs.
        let is_taken =
            open.any(|it| it.id == attempt && it.hire.is_none() && it.stage != Stage::Offered);
        if is_taken && ShortLogs::can_carry(logs.sizes()) {
            state.attempts.entry(attempt).or_default().short_logs = Some(Arc::new(logs));
        }
    }
}

impl Collector {
    /// Fetches the logs to their end, unless their final sizes, `whole`, are known and already
    /// here.
    pub(super) async fn fetch_logs(&self, whole: Option<LogSizes>) -> Result<(), Error> {
        if whole == Some(self.logs.sizes()) {
            return Ok(());
        }
        if let Some(logs) = self.open.short_logs.as_ref().filter(|it| whole == Some(it.sizes())) {
            self.store_short_logs(logs).await;
            return Ok(());
        }
        let is_sealed = self.open.fetching_logs.lock().await;
        let mut is_bulk = false;
        while !*is_sealed
            && whole != Some(self.logs.sizes())
            && self.read_log_stream(is_bulk).await? == StreamEnd::Switch
        {
            is_bulk = !is_bulk;
        }
        Ok(())
    }

    /// It does not wait for a stream that is still open, which can only write the same bytes to the
    /// same offsets.
    async fn store_short_logs(&self, logs: &ShortLogs) {
        let rules = self.rules();
        for (channel, bytes) in [(Channel::Stdout, &logs.stdout), (Channel::Stderr, &logs.stderr)] {
            let write = || self.logs.write_at(channel, Bytes::ZERO, bytes.to_vec());
            let is_stored = bytes.is_empty()
                || (self.until_stored(|| self.prepare_folder(channel, &rules)).await
                    && self.until_stored(write).await);
            if !is_stored {
                return;
            }
        }
        self.submitting.state.lock().touch(self.attempt.job);
    }

    /// Opens one stream, and stores the logs that it carries.
    async fn read_log_stream(&self, is_bulk: bool) -> Result<StreamEnd, Error> {
        let (context, mut have) = (&self.submitting.context, self.logs.sizes());
        let (mut rules, reserve) = (self.rules(), disk_reserve(&context.deps.home));
        let is_remote = self.worker != context.transport.me();
        let may_go_bulk = is_remote && rules.is_own && !is_bulk;
        let go_bulk_at = have.stdout + bulk::WORTHWHILE;
        let opening = Opening::Logs((self.attempt, have));
        let expected = if is_bulk { bulk::WORTHWHILE } else { Bytes::ZERO };
        let stream = context.transport.open_for(self.worker, opening, expected).await;
        let (mut stream, mut is_linked) = (stream.map_err(Error::Link)?, false);
        let bulk_ends = Instant::now() + BULK_TIME;
        loop {
            if (may_go_bulk && have.stdout >= go_bulk_at) || (is_bulk && Instant::now() > bulk_ends)
            {
                return Ok(StreamEnd::Switch);
            }
            let next = frames::receive(&mut stream);
            let next = if is_bulk { timeout_at(bulk_ends, next).await } else { Ok(next.await) };
            let Ok(message) = next else { return Ok(StreamEnd::Switch) };
            let (channel, piece) = match message.map_err(Error::Link)? {
                Log::Stdout(piece) => (Channel::Stdout, piece.into_vec()),
                Log::Stderr(piece) => (Channel::Stderr, piece.into_vec()),
                Log::End(()) => return Ok(StreamEnd::Done),
            };
            let size = channel.of(&mut have);
            let offset = std::mem::replace(size, *size + Bytes(piece.len() as u64));
            if *size > *channel.of(&mut rules.most) {
                return Err(Error::Invalid("sent more logs than the job may write".into()));
            }
            if offset == Bytes::ZERO {
                if !self.until_stored(|| self.prepare_folder(channel, &rules)).await {
                    return Ok(StreamEnd::Done);
                }
                // Link instead of copying: on a nearly full disk, a second copy might never fit.
                is_linked |= channel == Channel::Stdout && !is_remote && self.link_stdout().await;
            }
            let store = || self.store(channel, offset, &piece, reserve);
            if (channel == Channel::Stderr || !is_linked) && !self.until_stored(store).await {
                return Ok(StreamEnd::Done);
            }
            self.submitting.state.lock().touch(self.attempt.job);
        }
    }

    fn rules(&self) -> Rules {
        let folder = self.submitting.folder(self.attempt.job);
        let job = self.submitting.inspect(|machine, _| machine.job(self.attempt.job).cloned());
        let open = |number| job.as_ref()?.open.iter().find(|open| open.id.number == number);
        let request = job.as_ref().map(|job| &job.request);
        let is_own = open(self.attempt.number).is_some_and(|open| open.hire.is_none());
        let disk = request.and_then(|request| request.spec.wants.disk).unwrap_or(MEMBER_DISK);
        let is_trusted = is_own && self.submitting.context.transport.mesh.trusts(self.worker);
        let stdout = if is_trusted { Bytes(u64::MAX) } else { LogSizes::stdout_limit(disk) };
        let lost = (1..self.attempt.number).filter(|number| open(*number).is_none());
        Rules {
            is_own,
            most: LogSizes { stdout, stderr: logs::MAX_STDERR },
            is_unconfirmed: !is_own
                && request.is_none_or(|request| request.paid_placement.deterministic),
            lost: lost
                .filter(|_| job.as_ref().is_some_and(|job| job.verdict.is_none()))
                .map(|number| Logs(folder.attempt(AttemptId { number, ..self.attempt })))
                .collect(),
        }
    }

    /// Prepares the attempt's folder for the first byte of `channel`.
    async fn prepare_folder(&self, channel: Channel, rules: &Rules) -> io::Result<()> {
        let (logs, folder) = (self.logs.clone(), self.submitting.folder(self.attempt.job));
        let (is_unconfirmed, lost) = (rules.is_unconfirmed, rules.lost.clone());
        blocking::run(move || {
            fs::create_dir_all(&logs.0)?;
            if is_unconfirmed {
                logs.mark_unconfirmed()?;
            }
            if channel == Channel::Stdout {
                for lost in lost {
                    lost.remove_stdout();
                }
                folder.mark_undelivered()?;
            }
            Ok(())
        })
        .await
    }

    /// Shares the file that this computer writes as the worker. Returns whether that worked.
    async fn link_stdout(&self) -> bool {
        let key = Key { submitter: self.worker, attempt: self.attempt };
        let source = Logs(WorkFolder::of(&self.submitting.context.deps.home, key).0);
        let logs = self.logs.clone();
        blocking::run(move || source.link_stdout_into(&logs).is_ok()).await
    }

    async fn store(
        &self,
        channel: Channel,
        offset: Bytes,
        piece: &[u8],
        reserve: Bytes,
    ) -> io::Result<()> {
        if !self.logs.has_room_to_grow(offset, offset + Bytes(piece.len() as u64), reserve) {
            let why = format!("the disk is full, but for its reserve of {reserve}");
            return Err(io::Error::new(io::ErrorKind::StorageFull, why));
        }
        self.logs.write_at(channel, offset, piece.to_vec()).await
    }

    /// Repeats `write` until it succeeds, and meanwhile shows why the job waits. Returns `false`
    /// if the job was cancelled first: its outputs should not wait for logs that do not fit.
    async fn until_stored<F: Future<Output = io::Result<()>>>(
        &self,
        write: impl Fn() -> F,
    ) -> bool {
        let is_cancelled = || {
            let job = self.attempt.job;
            self.submitting.inspect(|machine, _| machine.job(job).is_some_and(|job| job.cancelled))
        };
        let mut written = write().await;
        if written.is_ok() {
            return true;
        }
        while let Err(error) = &written
            && !is_cancelled()
        {
            self.report_wait(Some(Notice::new(format!("cannot write the job's logs in pitchin's home: {error}. They wait on the worker"), hint!["free some space, for example with ", Action::Remove, " on jobs that printed a lot"])));
            tokio::time::sleep(RETRY).await;
            written = write().await;
        }
        self.report_wait(None);
        written.is_ok()
    }

    fn report_wait(&self, why: Option<Notice>) {
        let mut state = self.submitting.state.lock();
        state.attempts.entry(self.attempt).and_modify(|open| open.logs_held_up = why);
        state.touch(self.attempt.job);
    }
}
