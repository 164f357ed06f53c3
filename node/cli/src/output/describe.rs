//! Formats jobs as text. Everything returned from here is safe to print.

use std::path::Path;
use std::time::Duration;

use api::record::{JobRecord, RanOn, Skipped, Waiting};
use api::via::{State, Via};
use api::{Activity, Progress, Tally};
use hints::Reader;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use protocol::credits::show;
use protocol::hint::Notice;
use protocol::job::{ErrorCode, Status};
use protocol::text::{counted, printable};
use protocol::units::{Bytes, show_duration};

use super::given;
use super::table::Table;

const MAX_SKIPPED_SHOWN: usize = 10;

/// One line on how a job ended, and one on where its results are.
pub fn ending(job: &JobRecord) -> String {
    let mut text = format!(
        "Job {} {}",
        job.job_id,
        match (job.status, exit_code(job)) {
            (Status::Cancelled, _) => "was cancelled".into(),
            (_, Some(code)) => format!("exited with {code}"),
            (status, _) => status.to_string(),
        }
    );
    if let Some(worker) = &job.ran_on {
        text += &format!(" on {}", printable(&worker.name));
    }
    if job.timings.running_ms > 0 {
        text += &format!(" after {}", millis(job.timings.running_ms));
    }
    if job.charged > 0.0 {
        text += &format!(", for {} credits", show(job.charged));
    }
    if job.verified {
        text += "; a second computer confirmed its result";
    }
    match results(job) {
        Some(results) => format!("{text}.\nSaved {results}"),
        None => joined([format!("{text}.")].into_iter().chain(whereabouts(job.via.as_ref())), "\n"),
    }
}

/// The status, with the kind of a failure: `failed (exit 3)`.
pub fn status(job: &JobRecord) -> String {
    if let Some(totals) = job.totals {
        return format!("{} ({} of {} done)", job.status, totals.succeeded, totals.items);
    }
    match (exit_code(job), &job.error) {
        (Some(code), _) => format!("{} (exit {code})", job.status),
        (None, Some(error)) => {
            format!("{} ({})", job.status, error.code.as_str().replace('_', " "))
        }
        (None, None) => job.status.to_string(),
    }
}

/// All of a record but its logs and its list of files.
pub fn record(job: &JobRecord) -> String {
    let mut table = Table::plain();
    let mut field = |name: &str, value: Option<String>| {
        for (index, line) in value.iter().flat_map(|value| value.lines()).enumerate() {
            table.row([if index == 0 { name } else { "" }, line]);
        }
    };
    let waiting = job.waiting.iter().map(|why| format!("{}: {}", why.name, notice(&why.message)));
    let worker = job.ran_on.as_ref().map(|worker| match job.sandbox {
        Some(sandbox) => format!("{} ({sandbox} sandbox)", computer(worker)),
        None => computer(worker),
    });
    let usage = job.usage.map(|usage| {
        format!("{} of CPU, {} of memory", millis(usage.cpu_ms), Bytes(usage.peak_memory_bytes))
    });
    let dropped = format!("{} over the limit were dropped", Bytes(job.dropped_bytes));
    field("Job", Some(job.job_id.to_string()));
    field("Status", Some(status(job)));
    field("Step", job.progress.as_ref().filter(|_| job.waiting.is_empty()).map(step));
    field("Waiting", Some(joined(waiting, "\n")));
    field("Error", job.error.as_ref().map(|error| error.message.clone()));
    field("Hint", job.error.as_ref().and_then(|error| Reader::Terminal.word(error.hint.as_ref()?)));
    field("Command", Some(command(&job.command)));
    field("Image", Some(job.image.clone()));
    for (name, value) in job.given.as_deref().into_iter().flat_map(given::rows) {
        field(name, Some(value));
    }
    field("Tag", job.tag.clone());
    field("Batch", job.batch_id.map(|batch| batch.to_string()));
    field("Retry of", job.retry_of.map(|earlier| earlier.to_string()));
    field("Created", Some(ago(job.created_at)));
    field("Computer", worker);
    field("Placement", job.placement_note.as_ref().map(notice));
    field("Via", job.via.as_ref().map(handover));
    field("Attempts", (job.attempts > 1).then(|| job.attempts.to_string()));
    field("Time", Some(phases(job)));
    field("Used", usage);
    field("Cost", (job.charged > 0.0).then(|| format!("{} credits", show(job.charged))));
    let by_member =
        job.sandbox.is_some() && job.ran_on.as_ref().is_some_and(|it| !it.relation.is_own());
    let unverified = by_member.then(|| "no, it is one member's unverified result".into());
    field("Verified", job.verified.then(|| "by a second computer".into()).or(unverified));
    field("Not capped", Some(joined(&job.unenforced, ", ")));
    field("Sent", (job.bytes_sent > 0).then(|| Bytes(job.bytes_sent).to_string()));
    field("Results", results(job));
    field("Left behind", Some(skipped(&job.skipped).replace("\n  ", "\n").trim().into()));
    field("Logs", (job.dropped_bytes > 0).then_some(dropped));
    field("Notes", Some(joined(job.notes.iter().map(notice), "\n")));
    table.to_string()
}

/// Which computer holds a hand-over, and where its results are.
pub fn handover(via: &Via) -> String {
    let (holder, origin) = (printable(&via.holder), printable(&via.origin));
    let mut text = match via.state {
        State::Sending => format!("{holder}, which does not have all of it yet; keep {origin} on"),
        State::Withdrawn => format!("{holder}, which never started it"),
        State::Held => format!("{holder}, for {origin}"),
        State::Uncollected => format!("{holder}, where results wait for {origin}"),
        State::Collected => format!("{holder}; {origin} has the results"),
        State::Expired | State::Lost => holder,
    };
    text.extend(via.problem.iter().map(|problem| format!("\n{}", notice(problem))));
    text
}

/// A line for the end of a job whose results are still on its holder.
pub fn whereabouts(via: Option<&Via>) -> Option<String> {
    let via = via.filter(|via| via.state == State::Uncollected)?;
    Some(format!("Its results wait on {} for {}.", printable(&via.holder), printable(&via.origin)))
}

/// The step in words, which are printable.
pub fn caption(Progress { activity, computer, .. }: &Progress) -> String {
    let (doing, link) = match activity {
        Activity::Waiting(waiting) => {
            return format!("Waiting\n{}", reasons(waiting)).trim_end().into();
        }
        Activity::Items(tally) => return counts(tally),
        Activity::Image => ("Getting the image", "on"),
        Activity::Setup => ("Setting the image up", "on"),
        Activity::Inputs => ("Sending files", "to"),
        Activity::Running => ("Running", "on"),
        Activity::Checking => ("Checking the result", "from"),
        Activity::Outputs => ("Fetching results", "from"),
    };
    match computer {
        Some(computer) => format!("{doing} {link} {}", printable(computer)),
        None => doing.into(),
    }
}

fn counts(tally: &Tally) -> String {
    let Tally { ended, total, running, .. } = *tally;
    let mut text = format!("{ended} of {total}, {running} running");
    if tally.failed > 0 {
        text += &format!(", {} did not succeed", tally.failed);
    }
    if let Some(seconds) = tally.seconds_left {
        text += &format!(", {} left", show_duration(Duration::from_secs(seconds.max(1))));
    }
    // Between two items of a batch, computers are busy for a moment.
    let lasting = tally.waiting.iter().filter(|why| !["busy", "asked"].contains(&&*why.reason));
    let reasons = reasons(&lasting.cloned().collect::<Vec<_>>());
    format!("{text}\n{reasons}").trim_end().into()
}

/// `desk`, or `bob/desk, a member's`.
pub fn computer(RanOn { name, relation }: &RanOn) -> String {
    printable(name) + if relation.is_own() { "" } else { ", a member's" }
}

/// An indented line for each computer.
pub fn reasons(reasons: &[Waiting]) -> String {
    indented(reasons.iter().map(|why| [why.name.clone(), notice(&why.message)]))
}

/// An indented line for each of the first few.
pub fn skipped(skipped: &[Skipped]) -> String {
    let shown = skipped.iter().take(MAX_SKIPPED_SHOWN);
    let mut text = indented(shown.map(|left| [left.path.clone(), notice(&left.reason)]));
    if skipped.len() > MAX_SKIPPED_SHOWN {
        text += &format!("  and {} more, which --json lists\n", skipped.len() - MAX_SKIPPED_SHOWN);
    }
    text
}

/// `3 files (1.5 KiB)`.
pub fn files(count: u64, size_bytes: u64) -> String {
    format!("{} ({})", counted(count, "file"), Bytes(size_bytes))
}

/// `path`, from the working folder if it lies there.
pub fn place(path: &str) -> String {
    let here = std::env::current_dir().ok();
    let near = here.and_then(|here| Path::new(path).strip_prefix(here).ok()?.to_str());
    printable(near.filter(|near| !near.is_empty()).unwrap_or(path))
}

/// Words as they would be typed to a shell.
pub fn command(words: &[String]) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).join(words.iter().map(String::as_str));
    printable(&quoted.expect("only NUL is ever refused"))
}

/// `5m ago`.
pub fn ago(moment: Timestamp) -> String {
    match Timestamp::now().duration_since(moment).as_secs() {
        ..1 => "just now".into(),
        seconds @ ..60 => format!("{seconds}s ago"),
        seconds @ ..3600 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

/// `2026-12-25 15:04`, in this computer's time zone.
pub fn local_time(moment: Timestamp) -> String {
    moment.to_zoned(TimeZone::system()).strftime("%F %R").to_string()
}

pub fn millis(count: u64) -> String {
    show_duration(Duration::from_millis(count))
}

pub fn joined(items: impl IntoIterator<Item: ToString>, between: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(between)
}

/// The exit code, if that is the only reason why the job failed.
fn exit_code(job: &JobRecord) -> Option<u8> {
    job.exit_code.filter(|_| job.error.as_ref().is_some_and(|error| error.code == ErrorCode::Exit))
}

fn step(now: &Progress) -> String {
    let (doing, done) = (caption(now), Bytes(now.done_bytes));
    match (now.done_bytes, now.total_bytes) {
        (0, 0) => doing,
        (_, 0) => format!("{doing}: {done}"),
        (_, total) => format!("{doing}: {done} of {}", Bytes(total)),
    }
}

fn results(job: &JobRecord) -> Option<String> {
    let folder = place(job.output_path.as_ref()?);
    Some(format!("{} in {folder}", files(job.output_count, job.output_bytes)))
}

fn phases(JobRecord { timings, .. }: &JobRecord) -> String {
    let phases = [
        (timings.queued_ms, "queued"),
        (timings.preparing_ms, "preparing"),
        (timings.running_ms, "running"),
        (timings.collecting_ms, "collecting"),
    ];
    let spent = phases.into_iter().filter(|&(spent, _)| spent > 0);
    joined(spent.map(|(spent, phase)| format!("{} {phase}", millis(spent))), ", ")
}

fn indented(rows: impl Iterator<Item = [String; 2]>) -> String {
    let mut table = Table::plain();
    for [subject, why] in rows {
        table.row([format!("  {subject}"), why]);
    }
    table.to_string()
}

/// A notice and its hint on one line.
pub fn notice(notice: &Notice) -> String {
    Reader::Terminal.sentence(notice)
}
