//! Lists and cancels the jobs that run on this computer, whoever submitted them.

use std::cmp::Reverse;
use std::time::Duration;

use api::here::{Cancel, Earnings, JobHere, JobsHere, List, Submitter};
use api::record::Relation;
use api::{Error, ErrorKind, Updates};
use protocol::hint;
use protocol::ids::JobId;
use protocol::job::{Ending, Status};

use crate::daemon::{Admitted, CurrentDaemon, Daemon};

/// How often a cancelled job is looked at, until it has stopped.
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct HereService {
    pub daemon: CurrentDaemon,
}

impl HereService {
    pub(crate) async fn list_here(&self, _: List, _: &Updates) -> Result<JobsHere, Error> {
        let daemon = self.daemon.get();
        let running = daemon.running_here().into_iter();
        let mut jobs: Vec<_> = running.map(|(it, status)| describe(&daemon, &it, status)).collect();
        jobs.sort_by_key(|job| Reverse(job.started_at));
        Ok(JobsHere { jobs })
    }

    pub(crate) async fn cancel_here(
        &self,
        call: Cancel,
        _: &Updates,
    ) -> Result<Option<JobHere>, Error> {
        let (daemon, prefix) = (self.daemon.get(), call.job.trim());
        let Some((first, last)) = JobId::starting_with(prefix) else { return Ok(None) };
        let running = || daemon.running_here().into_iter().map(|(attempt, _)| attempt);
        // Submitters choose the ids, so several attempts can have the same one.
        let named: Vec<_> =
            running().filter(|it| (first..=last).contains(&it.key.attempt.job)).collect();
        let Some(one) = named.first() else { return Ok(None) };
        let id = one.key.attempt.job;
        if let Some(other) = named.iter().map(|it| it.key.attempt.job).find(|other| *other != id) {
            return Err(ErrorKind::Usage
                .because(format_args!(
                    "{prefix} is the start of more than one job's id, such as {id} and {other}"
                ))
                .with_hint(hint!["give more of the id"]));
        }
        let in_time: Vec<_> = named.iter().map(|it| daemon.cancel_here(it.key)).collect();
        let is_named = |it: &Admitted| named.iter().any(|named| named.key == it.key);
        // A daemon that has been replaced hears of no more endings, so ask the current one.
        while self.daemon.get().running_here().iter().any(|(it, _)| is_named(it)) {
            tokio::time::sleep(POLL).await;
        }
        let ended = named.iter().zip(in_time).map(|(attempt, was_in_time)| {
            let is_evicted = was_in_time && attempt.grant.deal.is_some();
            describe(&daemon, attempt, status_after_cancel(attempt.ending.get(), is_evicted))
        });
        Ok(ended.min_by_key(|job| job.status != Status::Cancelled))
    }
}

/// A job can end by itself before the cancel reaches it. If it is a member's and was evicted
/// meanwhile, that result is discarded.
fn status_after_cancel(ending: Option<&Ending>, is_evicted: bool) -> Status {
    match ending {
        _ if is_evicted => Status::Cancelled,
        None | Some(Ending::Cancelled | Ending::Interrupted) => Status::Cancelled,
        Some(Ending::Exited(0)) => Status::Succeeded,
        Some(_) => Status::Failed,
    }
}

fn describe(daemon: &Daemon, attempt: &Admitted, status: Status) -> JobHere {
    let earnings = attempt.grant.deal.as_ref().map(|deal| Earnings {
        account: deal.terms.payer.account,
        so_far: daemon.earned(attempt.key).to_number(),
        credits_per_minute: deal.terms.price.rate.to_number(),
        quote: deal.terms.price.quote().to_number(),
    });
    JobHere {
        job_id: attempt.key.attempt.job,
        status,
        submitter: submitter(daemon, attempt),
        started_at: attempt.at,
        cpus: attempt.grant.limits.cpus.as_cores(),
        memory_bytes: attempt.grant.limits.memory.0,
        disk_bytes: attempt.grant.limits.disk.0,
        gpus: attempt.grant.gpus.len(),
        image: attempt.image.clone(),
        command: attempt.command.clone(),
        earnings,
    }
}

fn submitter(daemon: &Daemon, Admitted { key, grant, .. }: &Admitted) -> Submitter {
    let (name, relation) = match grant.deal.as_ref().map(|deal| deal.terms) {
        Some(terms) => {
            let name = daemon
                .communities
                .read(|accounts| Some(accounts.community(terms.community)?.name_of(terms.payer)));
            (name, Relation::Community)
        }
        None => {
            let member = daemon.mesh.view().members.into_iter().find(|it| it.id == key.submitter);
            let is_this = key.submitter == daemon.mesh.me();
            (member.map(|it| it.name), if is_this { Relation::This } else { Relation::Own })
        }
    };
    Submitter { name: name.unwrap_or_else(|| "unknown".into()), relation }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_ended_before_its_cancel_is_not_called_cancelled() {
        for (ending, status) in [
            (Ending::Cancelled, Status::Cancelled),
            (Ending::Exited(0), Status::Succeeded),
            (Ending::Exited(3), Status::Failed),
            (Ending::Timeout, Status::Failed),
        ] {
            assert_eq!(status_after_cancel(Some(&ending), false), status);
            assert_eq!(status_after_cancel(Some(&ending), true), Status::Cancelled);
        }
    }
}
