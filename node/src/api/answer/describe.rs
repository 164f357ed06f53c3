//! Makes the job record.

use std::io;
use std::path::Path;
use std::time::Duration;

use protocol::ids::ComputerId;
use protocol::job::{Ending, LogSizes, Outcome};
use protocol::submitter::{Job, Stage};
use protocol::units::Bytes;

use super::Api;
use super::status::relation;
use crate::api::jobs::Out;
use crate::api::record::{JobError, JobRecord, Output, RanOn, Skipped, Timings, Usage};
use crate::api::{Activity, Error, ErrorKind};
use crate::daemon::logs::{Channel, Logs};
use crate::daemon::{JobFolder, Sight};
use crate::store::Entry;
use crate::{blocking, transfer};

/// The most outputs in one reply.
const OUTPUTS_PAGE: usize = 1000;
/// The most of each log in a record.
const EXCERPT_BYTES: usize = 64 << 10;
const GAP: &str = "\n[…]\n";

impl Api {
    /// The whole record, with its logs and files.
    pub(super) async fn describe(&self, sight: Sight) -> Result<JobRecord, Error> {
        let mut record = outline(self.daemon().mesh.me(), &sight);
        let Entry { job, local } = &sight.entry;
        let outcome = job.verdict.as_ref().and_then(|verdict| verdict.outcome());
        let left_behind = outcome.into_iter().flat_map(|outcome| &outcome.skipped);
        record.skipped = local.skipped.iter().chain(left_behind).map(skipped).collect();
        if local.sent_again > Bytes::ZERO {
            record.notes.push(format!(
                "{} of these inputs had been sent before; with --keep they stay on the worker, \
                 and only changes are sent",
                local.sent_again
            ));
        }
        let had_logs = outcome.is_some_and(|outcome| outcome.logs != LogSizes::default());

        let (logs, delivered) = (self.logs_of(job), self.delivered(&sight.entry));
        let Some(logs) = logs else {
            if had_logs || delivered.is_some() {
                record.truncated = had_logs;
                record
                    .notes
                    .push("its logs and its list of outputs made room for newer ones".into());
            }
            return Ok(record);
        };
        let (api, out) = (self.clone(), local.out.clone());
        let reading = blocking::run(move || {
            let (stdout, stderr) =
                (excerpt(&logs, Channel::Stdout)?, excerpt(&logs, Channel::Stderr)?);
            record.truncated |= stdout.1 || stderr.1;
            (record.stdout, record.stderr) = (stdout.0, stderr.0);
            if let Some((index, _)) = delivered {
                record.outputs = api.outputs(&index, &out, 0)?;
            }
            Ok(record)
        });
        reading.await.map_err(cannot_read)
    }

    /// A page of the outputs that `index` lists. Blocks.
    pub(super) fn outputs(
        &self,
        index: &Path,
        out: &Out,
        offset: usize,
    ) -> io::Result<Vec<Output>> {
        let mut outputs = transfer::outputs(index, offset, OUTPUTS_PAGE)?;
        if let Out::Store(_) | Out::Allowed(_) = out {
            self.base.files.identify(&mut outputs);
        }
        Ok(outputs)
    }

    /// The logs that stand for `job`: its result's, else those of its latest attempt that has any.
    pub(super) fn logs_of(&self, job: &Job) -> Option<Logs> {
        let folder = JobFolder::of(&self.base.home, job.id);
        let settled = job.verdict.as_ref().and_then(|verdict| verdict.source.as_ref());
        let started = job.lead().filter(|lead| {
            matches!(lead.stage, Stage::Running | Stage::Finished(_) | Stage::Aside(..))
        });
        let attempts = match settled.map(|source| source.attempt).or(started.map(|lead| lead.id)) {
            Some(attempt) => attempt.number..=attempt.number,
            None => 1..=job.offers,
        };
        let attempts =
            attempts.rev().map(|number| protocol::ids::AttemptId { job: job.id, number });
        attempts.map(|attempt| folder.attempt(attempt)).find(|path| path.exists()).map(Logs)
    }
}

/// The record without what has to be read from files.
pub(super) fn outline(me: ComputerId, sight: &Sight) -> JobRecord {
    let Sight { entry: Entry { job, local }, progress } = sight;
    let verdict = job.verdict.as_ref();
    let outcome = verdict.and_then(|verdict| verdict.outcome());
    let worker = match verdict {
        Some(verdict) => verdict
            .source
            .as_ref()
            .map(|source| ((source.worker, source.hired), source.name.clone())),
        None => job
            .lead()
            .map(|lead| (lead.worker, lead.hire.is_some()))
            .zip(progress.as_ref().and_then(|p| p.computer.clone())),
    };
    let dropped = outcome.map_or(Bytes::ZERO, |outcome| outcome.dropped);
    JobRecord {
        job_id: job.id,
        tag: local.tag.clone(),
        status: job.status(),
        image: job.request.spec.image.name().into(),
        command: job.request.spec.command.clone(),
        created_at: local.created_at,
        retry_of: local.retry_of,
        batch_id: local.batch,
        totals: None,
        waiting: match progress.as_ref().map(|progress| &progress.activity) {
            Some(Activity::Waiting(reasons)) => reasons.clone(),
            _ => Vec::new(),
        },
        progress: progress
            .clone()
            .filter(|progress| !matches!(progress.activity, Activity::Waiting(_))),
        exit_code: outcome.and_then(|outcome| match outcome.ending {
            Ending::Exited(code) => Some(code),
            _ => None,
        }),
        error: verdict
            .and_then(|v| v.error.clone())
            .map(|(code, message)| JobError { code, message }),
        stdout: String::new(),
        stderr: String::new(),
        truncated: dropped > Bytes::ZERO,
        dropped_bytes: dropped.0,
        output_path: local.output_path(),
        outputs: Vec::new(),
        output_count: local.delivered.as_ref().map_or(0, |done| done.files),
        output_bytes: local.delivered.as_ref().map_or(0, |done| done.size.0),
        skipped: Vec::new(),
        ran_on: worker.map(|((id, hired), name)| RanOn { name, relation: relation(me, id, hired) }),
        sandbox: outcome.and_then(|outcome| outcome.backend),
        unenforced: outcome.map(|outcome| outcome.unenforced.clone()).unwrap_or_default(),
        notes: job
            .notes
            .iter()
            .chain(outcome.into_iter().flat_map(|it| &it.notes))
            .cloned()
            .collect(),
        attempts: job.taken,
        charged: job.charged.to_number(),
        cached: local.reuse.cached,
        verified: verdict.is_some_and(|verdict| verdict.verified),
        bytes_sent: local.bytes_sent.0,
        image_bytes_sent: local.image_bytes_sent.0,
        timings: timings(job, outcome),
        usage: outcome.filter(|outcome| outcome.backend.is_some()).map(|outcome| Usage {
            cpu_ms: millis(outcome.usage.cpu_time),
            peak_memory_bytes: outcome.usage.peak_memory.0,
        }),
        via: None,
    }
}

fn timings(job: &Job, outcome: Option<&Outcome>) -> Timings {
    Timings {
        queued_ms: millis(job.timings.queued),
        preparing_ms: millis(job.timings.preparing),
        running_ms: millis(outcome.map_or(job.timings.running, |outcome| outcome.usage.run_time)),
        collecting_ms: millis(job.timings.collecting),
    }
}

/// Rounded up, so that 0 always means that there was no such phase.
fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

pub(super) fn skipped(skipped: &protocol::files::Skipped) -> Skipped {
    Skipped { path: skipped.path.clone(), reason: skipped.reason.clone() }
}

pub(super) fn cannot_read(error: io::Error) -> Error {
    ErrorKind::Node.because(format_args!("cannot read the job's files in pitchin's home: {error}"))
}

/// The start and the end of a log as text, and whether something between them was left out.
fn excerpt(logs: &Logs, channel: Channel) -> io::Result<(String, bool)> {
    let text = |offset| {
        let bytes = logs.read_at(channel, offset, EXCERPT_BYTES)?;
        io::Result::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    let last_part = *channel.of(&mut logs.sizes()) - Bytes(EXCERPT_BYTES as u64);
    let head = text(Bytes::ZERO)?;
    if last_part == Bytes::ZERO && head.len() <= EXCERPT_BYTES {
        return Ok((head, false));
    }
    // Each read is twice what is kept of it, so a character that the read split is cut away.
    let (tail, half) = (text(last_part)?, (EXCERPT_BYTES - GAP.len()) / 2);
    let head = &head[..head.floor_char_boundary(half)];
    let tail = &tail[tail.ceil_char_boundary(tail.len().saturating_sub(half))..];
    Ok(([head, GAP, tail].concat(), true))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt_of(bytes: &[u8]) -> (String, bool) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("stdout"), bytes).unwrap();
        excerpt(&Logs(folder.path().into()), Channel::Stdout).unwrap()
    }

    #[test]
    fn a_long_log_keeps_its_ends_and_splits_no_character() {
        let (text, truncated) = excerpt_of(format!("start{}end", "€".repeat(100_000)).as_bytes());
        assert!(truncated && text.starts_with("start€") && text.ends_with("€end"));
        assert!(text.len() <= EXCERPT_BYTES && !text.contains('\u{fffd}'));
    }

    #[test]
    fn bytes_that_are_not_text_stay_within_the_limit() {
        assert_eq!(excerpt_of(b"a\xffb"), ("a\u{fffd}b".into(), false));
        let (text, truncated) = excerpt_of(&[0xff; 60_000]);
        assert!(truncated && text.len() <= EXCERPT_BYTES);
    }
}
