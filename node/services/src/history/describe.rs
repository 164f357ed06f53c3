//! Builds the job record that callers see.

use std::io;
use std::path::Path;
use std::time::Duration;

use api::jobs::{Out, Terms};
use api::record::{Given, JobError, JobRecord, Output, RanOn, Relation, Timings, Usage};
use api::{Activity, Error, ErrorKind};
use content::transfer;
use os::blocking;
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::ids::ComputerId;
use protocol::job::{AllowedHost, Ending, LogSizes, Outcome};
use protocol::submitter::{Job, Stage};
use protocol::units::Bytes;
use store::{Entry, Local};

use super::History;
use crate::daemon::logs::{Channel, Logs};
use crate::daemon::{JobFolder, JobSnapshot};

/// The most outputs in one reply.
const OUTPUTS_PAGE: usize = 1000;
/// The most of each log in a record.
const EXCERPT_BYTES: usize = 64 << 10;
const GAP: &str = "\n[…]\n";

impl History {
    /// The whole record, with its logs and files.
    pub(crate) async fn describe(&self, snapshot: JobSnapshot) -> Result<JobRecord, Error> {
        let mut record = outline(self.daemon.get().mesh.me(), &snapshot);
        let Entry { job, local } = &snapshot.entry;
        record.given = Some(Box::new(given(job, local)));
        if !job.status().is_final() {
            record.placement_note = self.privacy.placement_note(&job.request);
        }
        let outcome = job.verdict.as_ref().and_then(|verdict| verdict.outcome());
        let left_behind = outcome.into_iter().flat_map(|outcome| &outcome.skipped);
        record.skipped = local.skipped.iter().chain(left_behind).map(Into::into).collect();
        if local.sent_again > Bytes::ZERO {
            let text = format!("{} of these inputs had been sent before", local.sent_again);
            let hint =
                hint!["with ", Param::Keep, " they stay on the worker, and only changes are sent"];
            record.notes.push(Notice::new(text, hint));
        }
        record.notes.extend(content::files::renaming_note(&local.sources.files));
        if local.mine {
            let why = "it has data from a folder that is allowed only for own computers";
            record.notes.push(format!("{why}, so it and its outputs stay on those").into());
        }
        let had_logs = outcome.is_some_and(|outcome| outcome.logs != LogSizes::default());

        let (logs, delivered) = (self.logs_of(job), self.delivered(&snapshot.entry));
        let Some(logs) = logs else {
            if had_logs || delivered.is_some() {
                record.truncated = had_logs;
                record.notes.push(
                    "its logs and its list of outputs were deleted at the history's size limit"
                        .into(),
                );
            }
            return Ok(record);
        };
        if outcome.is_some_and(|outcome| logs.sizes().stdout < outcome.logs.stdout) {
            record.truncated = true;
            record.notes.push("the history does not hold all of its standard output".into());
        }
        let (service, out) = (self.clone(), local.out.clone());
        let reading = blocking::run(move || {
            add_excerpts(&mut record, &logs)?;
            if let Some((index, _)) = delivered {
                record.outputs = service.outputs(&index, &out, 0)?;
            }
            Ok(record)
        });
        reading.await.map_err(cannot_read)
    }

    /// A page of the outputs that `index` lists. Blocks.
    pub(crate) fn outputs(
        &self,
        index: &Path,
        out: &Out,
        offset: usize,
    ) -> io::Result<Vec<Output>> {
        let mut outputs = transfer::outputs(index, offset, OUTPUTS_PAGE)?;
        if let Out::Store(_) | Out::Allowed(_) = out {
            self.files.identify(&mut outputs);
        }
        Ok(outputs)
    }

    /// The logs to show for `job`: its result's, or else those of its latest attempt that has any.
    /// The logs of a member's result that may still be outvoted are withheld.
    pub(crate) fn logs_of(&self, job: &Job) -> Option<Logs> {
        let folder = JobFolder::of(&self.home, job.id);
        let settled = job.verdict.as_ref().and_then(|verdict| verdict.source.as_ref());
        let started = job.lead().filter(|lead| {
            matches!(lead.stage, Stage::Running | Stage::Finished(_) | Stage::Aside(..))
        });
        let attempts = match settled.map(|source| source.attempt).or(started.map(|lead| lead.id)) {
            Some(attempt) => attempt.number..=attempt.number,
            None => 1..=job.offers,
        };
        let mut attempts =
            attempts.rev().map(|number| protocol::ids::AttemptId { job: job.id, number });
        let chosen = match &job.verdict {
            Some(_) => settled.filter(|source| source.outcome.is_some()).map(|it| it.attempt),
            None => job.pick.map(|pick| pick.attempt),
        };
        // The mark on disk is written only with the first byte, so check the open attempts too.
        let is_checked = |id| {
            let is_hired = job.open.iter().any(|open| open.id == id && open.hire.is_some());
            is_hired && job.request.paid_placement.deterministic
        };
        attempts.find_map(|attempt| {
            let logs = Logs(folder.attempt(attempt));
            let may_show =
                chosen == Some(attempt) || !(is_checked(attempt) || logs.is_unconfirmed());
            Some(logs).filter(|logs| may_show && logs.0.exists())
        })
    }
}

/// The record without the parts that have to be read from files.
pub(crate) fn outline(me: ComputerId, snapshot: &JobSnapshot) -> JobRecord {
    let JobSnapshot { entry: Entry { job, local }, progress } = snapshot;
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
    let remarks =
        outcome.into_iter().flat_map(|it| it.notes.clone()).chain(interruption_notes(local));
    let dropped = outcome.map_or(Bytes::ZERO, |outcome| outcome.dropped);
    JobRecord {
        job_id: job.id,
        tag: local.tag.clone(),
        status: job.status(),
        image: job.request.spec.image.name().into(),
        command: job.request.spec.command.clone(),
        given: None,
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
        error: verdict.and_then(|v| v.error.clone()).map(|(code, cause)| JobError {
            code,
            message: cause.text,
            hint: cause.hint,
        }),
        stdout: String::new(),
        stdout_gap: None,
        stderr: String::new(),
        truncated: dropped > Bytes::ZERO,
        dropped_bytes: dropped.0,
        output_path: local.output_path(),
        outputs: Vec::new(),
        output_count: local.delivered.as_ref().map_or(0, |done| done.files),
        output_bytes: local.delivered.as_ref().map_or(0, |done| done.size.0),
        skipped: Vec::new(),
        ran_on: worker.map(|((id, hired), name)| RanOn { name, relation: relation(me, id, hired) }),
        placement_note: None,
        sandbox: outcome.and_then(|outcome| outcome.backend),
        unenforced: outcome.map(|outcome| outcome.unenforced.clone()).unwrap_or_default(),
        notes: job.notes.iter().cloned().chain(remarks.map(AllowedHost::explain)).collect(),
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

fn given(Job { request, .. }: &Job, Local { sources, out, .. }: &Local) -> Given {
    let terms = Terms {
        wants: request.spec.wants,
        queue_timeout: request.queue_timeout,
        max_cost: request.paid_placement.max_cost.map(|credits| credits.to_number()),
        grace: request.spec.grace,
        attempts: request.attempts,
        ..Terms::default()
    };
    let mut given = Given::new(&sources.files, sources.stdin, request.spec.env.keys(), &terms);
    if out.held().is_some() {
        // They are the holder's copies, in its home.
        given.drop_sources();
    }
    given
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

pub(crate) fn cannot_read(error: io::Error) -> Error {
    ErrorKind::Node.because(format_args!("cannot read the job's files in pitchin's home: {error}"))
}

/// Fills in the record's `stdout` and `stderr`. Blocks.
pub(crate) fn add_excerpts(record: &mut JobRecord, logs: &Logs) -> io::Result<()> {
    record.stdout = ends(logs, Channel::Stdout)?;
    record.shorten_stdout(EXCERPT_BYTES);
    let (stderr, is_cut) = stderr_excerpt(logs)?;
    record.stderr = stderr;
    record.truncated |= is_cut;
    Ok(())
}

/// A log as text. A long one gives its first and last [`EXCERPT_BYTES`], which may overlap. Callers
/// keep at most half of each, which also drops any character that a read has split.
fn ends(logs: &Logs, channel: Channel) -> io::Result<String> {
    let last_part = *channel.of(&mut logs.sizes()) - Bytes(EXCERPT_BYTES as u64);
    let mut bytes = logs.read_at(channel, Bytes::ZERO, EXCERPT_BYTES)?;
    if last_part > Bytes::ZERO {
        bytes.extend(logs.read_at(channel, last_part, EXCERPT_BYTES)?);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The start and the end of standard error, and whether something between them was left out.
fn stderr_excerpt(logs: &Logs) -> io::Result<(String, bool)> {
    let text = ends(logs, Channel::Stderr)?;
    if text.len() <= EXCERPT_BYTES {
        return Ok((text, false));
    }
    let half = (EXCERPT_BYTES - GAP.len()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    Ok(([head, GAP, tail].concat(), true))
}

fn interruption_notes(local: &Local) -> impl Iterator<Item = String> {
    let whose = if local.out.held().is_some() { " on the computer that held the job" } else { "" };
    local.interrupted.values().map(move |saved| {
        let folder = Path::new(&saved.path).display();
        format!("an attempt was interrupted; the files that it saved are in {folder}{whose}")
    })
}

pub(crate) fn relation(me: ComputerId, id: ComputerId, is_members: bool) -> Relation {
    match is_members {
        true => Relation::Community,
        false if id == me => Relation::This,
        false => Relation::Own,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt_of(bytes: &[u8]) -> (String, bool) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("stderr"), bytes).unwrap();
        stderr_excerpt(&Logs(folder.path().into())).unwrap()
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
