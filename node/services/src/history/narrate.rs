//! Tells a follower where a job runs, when it starts again, and why its logs wait.

use std::collections::BTreeSet;

use api::Activity;
use protocol::hint::Notice;
use protocol::ids::AttemptId;
use protocol::submitter::{Attempt, Job, Stage};
use protocol::text::printable;

use crate::daemon::JobSnapshot;

/// Remembers what one follower has been told.
#[derive(Default)]
pub(crate) struct Narrator {
    hires: BTreeSet<AttemptId>,
    lead: Option<Lead>,
    has_told_of_disk: bool,
}

/// The leading attempt at the last call, with the job's counts at that time.
struct Lead {
    id: AttemptId,
    computer: String,
    losses: usize,
    handed_back: u32,
}

impl Narrator {
    /// The messages about what has changed since the last call.
    pub fn news(&mut self, snapshot: &JobSnapshot) -> Vec<Notice> {
        let job = &snapshot.entry.job;
        let taken = job.open.iter().filter(|attempt| attempt.stage != Stage::Offered);
        let new = taken.filter(|attempt| self.hires.insert(attempt.id));
        let mut news: Vec<_> =
            new.filter_map(|attempt| hire(job, attempt)).map(Notice::from).collect();
        news.extend(self.restart(snapshot).map(Notice::from));
        news.extend(self.full_disk(snapshot));
        news
    }

    fn restart(&mut self, snapshot: &JobSnapshot) -> Option<String> {
        let job = &snapshot.entry.job;
        let (id, computer) = (job.lead()?.id, snapshot.progress.as_ref()?.computer.clone()?);
        let name = printable(&computer);
        let (losses, handed_back) = (job.losses.len(), job.handed_back);
        let before = self.lead.replace(Lead { id, computer, losses, handed_back })?;
        let how = match job.open.iter().find(|attempt| attempt.id == before.id) {
            _ if id.number <= before.id.number => return None,
            Some(attempt) if attempt.silent => "lost",
            Some(_) => return None,
            None if losses > before.losses => "lost",
            None if handed_back > before.handed_back => "handed back",
            None => "stopped",
        };
        let earlier = printable(&before.computer);
        Some(format!("the attempt on {earlier} was {how}; starting again on {name}"))
    }

    /// A warning about a full disk. A script has no progress bar that would show why it waits.
    fn full_disk(&mut self, snapshot: &JobSnapshot) -> Option<Notice> {
        let Activity::Waiting(reasons) = &snapshot.progress.as_ref()?.activity else { return None };
        let reason = reasons
            .iter()
            .find(|reason| ["cannot_save", "disk_full"].contains(&&*reason.reason))?;
        let is_news = !std::mem::replace(&mut self.has_told_of_disk, true);
        is_news.then(|| reason.message.clone().about(printable(&reason.name)))
    }
}

/// The message that says what a member's computer does, or did, for `job` as `attempt`. A batch
/// says that once for all its items.
fn hire(job: &Job, attempt: &Attempt) -> Option<String> {
    let hire = attempt.hire.as_ref().filter(|_| job.request.paid_placement.batch.is_none())?;
    let is_earlier_result =
        |other: &Attempt| other.id.number < attempt.id.number && other.digest().is_some();
    let is_check =
        job.request.paid_placement.deterministic && job.open.iter().any(is_earlier_result);
    let is_over = attempt.outcome().is_some() || job.verdict.is_some();
    let what = match (is_check, is_over) {
        (true, false) => "checking the result",
        (true, true) => "ran again to check the result",
        (false, false) => "no computer of yours could start it; running",
        (false, true) => "no computer of yours could start it; ran",
    };
    let (name, quote) = (printable(&hire.name), hire.deal.terms.price.quote());
    let unit = if quote.to_number() == 1.0 { "credit" } else { "credits" };
    Some(format!("{what} on {name}, a member's computer, for at most {quote} {unit}"))
}
