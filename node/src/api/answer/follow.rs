//! Watches a job, and passes its logs on.
//!
//! When an attempt is lost, its successor starts again from the first byte. As long as it repeats
//! what the caller has already seen, that is held back, so a job that always prints the same gives
//! a pipe exactly one copy.

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use protocol::ids::JobId;
use protocol::submitter::Stage;
use protocol::text::printable;
use protocol::units::Bytes;

use super::Api;
use super::describe::cannot_read;
use super::problems::warn;
use crate::api::jobs::{Cancel, Follow};
use crate::api::record::JobRecord;
use crate::api::{Activity, Error, Update, Updates};
use crate::blocking;
use crate::daemon::Sight;
use crate::daemon::logs::{Channel, Logs};

/// How often progress is looked at, where no event tells of it.
const GLANCE: Duration = Duration::from_millis(200);
const SLOW_GLANCE: Duration = Duration::from_secs(1);

impl Api {
    pub(super) async fn follow(&self, call: Follow, updates: &Updates) -> Result<JobRecord, Error> {
        let id = self.find(&call.job).await?.entry.job.id;
        let relays = call.logs.then(|| Channel::BOTH.map(Relay::new));
        let record = self.describe(self.watch(id, relays, call.to_the_end, updates).await?).await?;
        if call.logs && record.dropped_bytes > 0 {
            let warning = format!(
                "{} of the job's output were over the cap on logs and were dropped; \
                 write large results to files in /work/out",
                Bytes(record.dropped_bytes)
            );
            updates.send(Update::Warning(warning)).await.ok();
        }
        Ok(record)
    }

    pub(super) async fn cancel(&self, call: Cancel, updates: &Updates) -> Result<JobRecord, Error> {
        let id = self.find(&call.job).await?.entry.job.id;
        self.daemon().submitting.cancel(id);
        self.describe(self.watch(id, None, true, updates).await?).await
    }

    pub(super) async fn watch(
        &self,
        id: JobId,
        mut relays: Option<[Relay; 2]>,
        to_the_end: bool,
        updates: &Updates,
    ) -> Result<Sight, Error> {
        let (mut shown, mut worker, mut told) = (None, None, BTreeSet::new());
        let mut warned = BTreeSet::new();
        loop {
            warn(updates, self.unsaved().into_iter().filter(|it| warned.insert(it.clone()))).await;
            // Subscribing before looking leaves no moment in which a change could be missed.
            let changes = self.daemon().submitting.changes(id);
            let sight = self.sight(id).await?;
            let job = &sight.entry.job;
            let runs = job.taken - job.answered.min(job.taken);
            let hired = job
                .open
                .iter()
                .filter(|attempt| attempt.stage != Stage::Offered)
                .filter_map(|attempt| Some((attempt.id, attempt.hire.as_ref()?)));
            for (_, hire) in hired.filter(|(id, _)| told.insert(*id)) {
                let (name, quote) = (printable(&hire.name), hire.deal.terms.price.quote());
                let what = if job.answered > 0 && job.notes.is_empty() {
                    "checking the result"
                } else {
                    "no computer of yours can start it now; running"
                };
                let unit = if quote.to_number() == 1.0 { "credit" } else { "credits" };
                let warning =
                    format!("{what} on {name}, a member's computer, for at most {quote} {unit}");
                updates.send(Update::Warning(warning)).await.ok();
            }
            if let Some(progress) = sight.progress.clone().filter(|_| sight.progress != shown) {
                if let Some(name) = &progress.computer
                    && let Some((_, lost)) =
                        worker.replace((runs, name.clone())).filter(|(taken, lost)| {
                            *taken < runs && (job.answered == 0 || lost != name)
                        })
                {
                    let (lost, name) = (printable(&lost), printable(name));
                    let how = if job.losses.is_empty() && job.handed_back > 0 {
                        "handed back"
                    } else {
                        "lost"
                    };
                    let warning =
                        format!("the attempt on {lost} was {how}; starting again on {name}");
                    updates.send(Update::Warning(warning)).await.ok();
                }
                shown = Some(progress.clone());
                updates.send(Update::Progress(progress)).await.ok();
            }
            let ended = job.status().is_final();
            if let Some(relays) = &mut relays
                && let Some(logs) = self.logs_of(job)
            {
                catch_up(relays, &logs, ended, updates).await.map_err(cannot_read)?;
            }
            if ended || !to_the_end {
                return Ok(sight);
            }
            let moving = shown.as_ref().is_some_and(|shown| shown.activity == Activity::Outputs);
            match changes {
                Some(mut changes) => {
                    let glance = if moving { GLANCE } else { SLOW_GLANCE };
                    tokio::time::timeout(glance, changes.changed()).await.ok();
                }
                None => tokio::time::sleep(GLANCE).await,
            }
        }
    }
}

/// Takes turns between the two logs, so that a flood on one does not hide the other.
async fn catch_up(
    relays: &mut [Relay; 2],
    logs: &Logs,
    ended: bool,
    updates: &Updates,
) -> io::Result<()> {
    let [stdout, stderr] = relays;
    while stdout.step(logs, updates).await? | stderr.step(logs, updates).await? {}
    for relay in [stdout, stderr].into_iter().filter(|relay| ended && relay.seen.is_some()) {
        relay.start_over(updates).await;
        while relay.step(logs, updates).await? {}
    }
    Ok(())
}

/// How far one log has been passed on.
pub(super) struct Relay {
    channel: Channel,
    logs: Option<Logs>,
    offset: Bytes,
    /// An earlier attempt's log, and how much of it was passed on, until this one is past that.
    seen: Option<(Logs, Bytes)>,
}

impl Relay {
    pub(super) fn new(channel: Channel) -> Self {
        Self { channel, logs: None, offset: Bytes::ZERO, seen: None }
    }

    /// Passes on the next piece of `logs`. Returns whether there was one.
    async fn step(&mut self, logs: &Logs, updates: &Updates) -> io::Result<bool> {
        if let Some(earlier) = self.logs.replace(logs.clone()).filter(|earlier| earlier != logs) {
            let offset = std::mem::take(&mut self.offset);
            self.seen = self.seen.take().or((offset > Bytes::ZERO).then_some((earlier, offset)));
        }
        let Some(mut piece) = logs.piece(self.channel, self.offset).await? else {
            return Ok(false);
        };
        let (channel, offset) = (self.channel, self.offset);
        if let Some((earlier, seen)) = self.seen.clone() {
            piece.truncate((seen - offset).0.try_into().unwrap_or(usize::MAX));
            let length = piece.len();
            if blocking::run(move || earlier.read_at(channel, offset, length)).await? == piece {
                self.offset = offset + Bytes(length as u64);
                self.seen.take_if(|(_, seen)| *seen == self.offset);
            } else {
                self.start_over(updates).await;
            }
            return Ok(true);
        }
        self.offset = offset + Bytes(piece.len() as u64);
        let update = match channel {
            Channel::Stdout => Update::Stdout(piece),
            Channel::Stderr => Update::Stderr(piece),
        };
        Ok(updates.send(update).await.is_ok())
    }

    async fn start_over(&mut self, updates: &Updates) {
        (self.seen, self.offset) = (None, Bytes::ZERO);
        let warning = "the new attempt's output differs from the lost one's, and follows from its \
                       start; `pitchin logs` gives it alone";
        updates.send(Update::Warning(warning.into())).await.ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a caller gets from attempts that print these, with `!` for a warning.
    async fn relayed(attempts: &[&str]) -> String {
        let (updates, mut received) = tokio::sync::mpsc::channel(16);
        let mut relays = Channel::BOTH.map(Relay::new);
        let folders: Vec<_> = attempts.iter().map(|_| tempfile::tempdir().unwrap()).collect();
        for (index, (text, folder)) in attempts.iter().zip(&folders).enumerate() {
            std::fs::write(folder.path().join("stdout"), text).unwrap();
            let (logs, ended) = (Logs(folder.path().into()), index + 1 == attempts.len());
            catch_up(&mut relays, &logs, ended, &updates).await.unwrap();
        }
        let text = |update| match update {
            Update::Stdout(bytes) => String::from_utf8(bytes).unwrap(),
            _ => "!".into(),
        };
        std::iter::from_fn(|| received.try_recv().ok()).map(text).collect()
    }

    #[tokio::test]
    async fn a_second_attempt_repeats_nothing_that_was_seen() {
        assert_eq!(relayed(&["123", "12345"]).await, "12345");
        assert_eq!(relayed(&["1234", "12", "12345"]).await, "12345");
    }

    #[tokio::test]
    async fn a_second_attempt_that_differs_is_given_whole_after_a_warning() {
        assert_eq!(relayed(&["123", "1x345"]).await, "123!1x345");
        assert_eq!(relayed(&["123", "12"]).await, "123!12");
    }
}
