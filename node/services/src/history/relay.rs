//! Streams a job's logs to a caller, across attempts.
//!
//! When an attempt is lost, the next one starts again from the first byte. What it repeats is not
//! sent twice. If it prints something else, standard error starts over. Standard output cannot,
//! because sent bytes cannot be taken back: it stops there, and the call fails.

use std::io;

use api::{Error, ErrorKind, Update, Updates};
use os::blocking;
use protocol::hint;
use protocol::hint::Action;
use protocol::submitter::{Job, Verdict};
use protocol::units::Bytes;

use crate::daemon::logs::{Channel, Logs};

/// Both logs of one job, on their way to one caller.
pub(crate) struct Relays {
    stdout: Relay,
    stderr: Relay,
    /// Whether standard output is sent while the job runs, rather than once it has ended.
    is_live: bool,
}

impl Relays {
    /// Sends both logs as they grow.
    pub fn live() -> Self {
        let (stdout, stderr) = (Relay::new(Channel::Stdout), Relay::new(Channel::Stderr));
        Self { stdout, stderr, is_live: true }
    }

    /// Sends standard error as it grows, and the standard output of the final attempt only.
    pub fn final_attempt() -> Self {
        Self { is_live: false, ..Self::live() }
    }

    /// Sends all new bytes. The logs alternate, so that a flood on one does not hide the other.
    pub async fn catch_up(&mut self, job: &Job, logs: &Logs, updates: &Updates) -> io::Result<()> {
        let has_result = job.verdict.as_ref().and_then(Verdict::outcome).is_some();
        self.send(logs, self.is_live || has_result, job.status().is_final(), updates).await
    }

    async fn send(
        &mut self,
        logs: &Logs,
        with_stdout: bool,
        ended: bool,
        updates: &Updates,
    ) -> io::Result<()> {
        let with_stdout = with_stdout && self.stdout.switch_to(logs, ended).await? == Match::Same;
        let with_stderr = match self.stderr.switch_to(logs, ended).await? {
            Match::Same => true,
            Match::NotYetKnown => false,
            Match::Different => {
                self.stderr = Relay::new(Channel::Stderr);
                self.stderr.switch_to(logs, ended).await?;
                let warning = "the new attempt's standard error follows from its start";
                updates.send(Update::Warning(warning.into())).await.ok();
                true
            }
        };
        while (with_stdout && self.stdout.step(logs, updates).await?)
            | (with_stderr && self.stderr.step(logs, updates).await?)
        {}
        Ok(())
    }

    /// Fails if `job` has ended and the caller did not get exactly its standard output.
    pub fn check_complete(&self, job: &Job) -> Result<(), Error> {
        let Some(verdict) = &job.verdict else { return Ok(()) };
        let (id, sent) = (job.id, self.stdout.sent());
        let why = match verdict.outcome() {
            None if sent == Bytes::ZERO => return Ok(()),
            None => format!(
                "the standard output of job {id} is incomplete, because the job ended before its \
                 result arrived"
            ),
            Some(_) if self.stdout.rejected.is_some() => {
                let why = "the standard output that was printed came from a lost attempt, and the \
                           final attempt's differs";
                let hint = hint![Action::Logs.on(id), " prints the final attempt's"];
                return Err(ErrorKind::Output.because(why).with_hint(hint));
            }
            Some(outcome) if sent != outcome.logs.stdout && job.cancelled => format!(
                "the standard output of job {id} is incomplete; the job was cancelled, and not all \
                 of it was kept"
            ),
            Some(outcome) if sent != outcome.logs.stdout => format!(
                "the standard output of job {id} was deleted because the history reached its size \
                 limit; run the job again"
            ),
            Some(outcome) if !outcome.has_whole_stdout() => format!(
                "the standard output of job {id} is incomplete, because its worker could store \
                 only {sent} of it"
            ),
            Some(_) => return Ok(()),
        };
        Err(ErrorKind::Output.because(why))
    }
}

/// How a log compares with what was sent before.
#[derive(Debug, PartialEq, Eq)]
enum Match {
    /// It starts with those bytes.
    Same,
    /// It is shorter, and may still grow.
    NotYetKnown,
    Different,
}

/// How far one log has been passed on.
struct Relay {
    channel: Channel,
    /// The hash of all that was sent.
    hasher: blake3::Hasher,
    /// The attempt whose log is known to start with the sent bytes.
    source: Option<Logs>,
    /// The last attempt that was checked, if its log is known to differ.
    rejected: Option<Logs>,
}

impl Relay {
    fn new(channel: Channel) -> Self {
        Self { channel, hasher: blake3::Hasher::new(), source: None, rejected: None }
    }

    fn sent(&self) -> Bytes {
        Bytes(self.hasher.count())
    }

    /// Makes `logs` the source, if it starts with the sent bytes. `ended` says that it will not
    /// grow.
    async fn switch_to(&mut self, logs: &Logs, ended: bool) -> io::Result<Match> {
        if self.rejected.as_ref() == Some(logs) {
            return Ok(Match::Different);
        }
        let (channel, sent) = (self.channel, self.sent());
        if self.source.as_ref() != Some(logs) && sent > Bytes::ZERO {
            if *channel.of(&mut logs.sizes()) < sent && !ended {
                return Ok(Match::NotYetKnown);
            }
            let new = logs.clone();
            if blocking::run(move || new.hash(channel, sent)).await? != self.hasher.finalize() {
                self.rejected = Some(logs.clone());
                return Ok(Match::Different);
            }
        }
        self.source = Some(logs.clone());
        self.rejected = None;
        Ok(Match::Same)
    }

    /// Sends the next piece of `logs`. Returns whether there was one.
    async fn step(&mut self, logs: &Logs, updates: &Updates) -> io::Result<bool> {
        let Some(piece) = logs.piece(self.channel, self.sent()).await? else { return Ok(false) };
        self.hasher.update(&piece);
        let update = match self.channel {
            Channel::Stdout => Update::Stdout(piece),
            Channel::Stderr => Update::Stderr(piece),
        };
        Ok(updates.send(update).await.is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a caller gets as each numbered attempt, with this `log`, leads in turn. `!` stands for
    /// a warning, and `?` for standard output that was rejected in the end.
    async fn relayed(log: &str, attempts: &[(u8, &str)]) -> String {
        let (updates, mut received) = tokio::sync::mpsc::channel(16);
        let (mut relays, folder) = (Relays::live(), tempfile::tempdir().unwrap());
        for (index, (number, text)) in attempts.iter().enumerate() {
            let logs = Logs(folder.path().join(number.to_string()));
            std::fs::create_dir_all(&logs.0).unwrap();
            std::fs::write(logs.0.join(log), text).unwrap();
            relays.send(&logs, true, index + 1 == attempts.len(), &updates).await.unwrap();
        }
        let text = |update| match update {
            Update::Stdout(bytes) | Update::Stderr(bytes) => String::from_utf8(bytes).unwrap(),
            _ => "!".into(),
        };
        let rejected = relays.stdout.rejected.map(|_| "?".into());
        std::iter::from_fn(|| received.try_recv().ok()).map(text).chain(rejected).collect()
    }

    #[tokio::test]
    async fn a_second_attempt_repeats_nothing_that_was_seen() {
        for log in ["stdout", "stderr"] {
            assert_eq!(relayed(log, &[(1, "123"), (2, "12345")]).await, "12345");
            assert_eq!(relayed(log, &[(1, "1234"), (2, "12"), (3, "12345")]).await, "12345");
        }
    }

    #[tokio::test]
    async fn stderr_that_differs_is_given_whole_after_a_warning() {
        assert_eq!(relayed("stderr", &[(1, "123"), (2, "1x345")]).await, "123!1x345");
        assert_eq!(relayed("stderr", &[(1, "123"), (2, "12")]).await, "123!12");
    }

    #[tokio::test]
    async fn stdout_never_mixes_two_attempts() {
        assert_eq!(relayed("stdout", &[(1, "123"), (2, "1x345")]).await, "123?");
        assert_eq!(relayed("stdout", &[(1, "123"), (2, "12")]).await, "123?");
        let first_returns = [(1, "123"), (2, "1x345"), (1, "1234")];
        assert_eq!(relayed("stdout", &first_returns).await, "1234");
    }
}
