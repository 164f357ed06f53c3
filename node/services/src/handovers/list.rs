//! Lists the jobs and batches that were handed over, wherever they are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use api::jobs::{ListUnfinished, Unfinished};
use api::record::JobRecord;
use api::via::List;
use api::{Error, Updates, jobs};
use protocol::job::Status;

use super::HandoverService;
use crate::custody::wire;

/// How long a list waits for another computer before leaving out that computer's jobs.
const LIST_TIMEOUT: Duration = Duration::from_secs(3);

impl HandoverService {
    pub(crate) async fn list_handed_over(
        &self,
        List(jobs::List { tag, status, limit, .. }): List,
        _: &Updates,
    ) -> Result<Vec<JobRecord>, Error> {
        // Only this computer can tell the status of what it handed over.
        let question = wire::List { tag: tag.clone(), limit: status.map_or(limit, |_| usize::MAX) };
        let theirs = self
            .call_all_peers(&question, LIST_TIMEOUT)
            .await
            .into_iter()
            .flat_map(|(_, jobs)| jobs);
        let held = theirs.chain(self.list_held(question.clone()).await?);
        let mut found: BTreeMap<_, _> = held.map(|job| (job.job_id, job)).collect();
        found.values_mut().for_each(|job| self.set_relation(job));
        for handover in self.custody.handed.all() {
            for id in handover.job_ids() {
                match found.get_mut(&id) {
                    Some(job) => self.localize(&handover, job),
                    None => found.extend(self.last_known(&handover, id).map(|job| (id, job))),
                }
            }
        }
        let is_wanted = |job: &JobRecord| {
            (tag.is_none() || job.tag == tag) && status.is_none_or(|wanted| job.status == wanted)
        };
        let mut jobs: Vec<_> = found.into_values().filter(is_wanted).collect();
        jobs.sort_by_key(|job| std::cmp::Reverse(job.created_at));
        jobs.truncate(limit);
        for job in &mut jobs {
            job.skipped.clear();
            job.given = None;
        }
        Ok(jobs)
    }

    /// What this computer holds for another is not its own, and what it has handed over is.
    pub(crate) async fn list_unfinished(
        &self,
        ListUnfinished { tag }: ListUnfinished,
        updates: &Updates,
    ) -> Result<Vec<Unfinished>, Error> {
        let wanted = tag.clone();
        let here = self.store.query(move |store| {
            let mut found = Vec::new();
            store.history(|summary| {
                if !summary.status.is_final() && (wanted.is_none() || summary.tag == wanted) {
                    found.push((summary.id, summary.items > 0));
                }
                ControlFlow::Continue(())
            })?;
            Ok(found)
        });
        let (submitting, mut unfinished) = (self.daemon.get().submitting, Vec::new());
        for (id, is_batch) in here.await? {
            if self.holding_of(id).await?.is_none() {
                let status =
                    submitting.inspect(|machine, _| machine.job(id).map(|job| job.status()));
                unfinished.push(Unfinished {
                    id,
                    is_batch,
                    is_queued: status == Some(Status::Queued),
                });
            }
        }
        let handed: BTreeSet<_> =
            self.custody.handed.all().iter().flat_map(|it| it.job_ids()).collect();
        if !handed.is_empty() {
            let all = List(jobs::List { tag, status: None, offset: 0, limit: usize::MAX });
            for job in self.list_handed_over(all, updates).await? {
                if handed.contains(&job.job_id) && !job.status.is_final() {
                    let (is_batch, is_queued) =
                        (job.totals.is_some(), job.status == Status::Queued);
                    unfinished.push(Unfinished { id: job.job_id, is_batch, is_queued });
                }
            }
        }
        Ok(unfinished)
    }

    pub(super) async fn list_held(&self, call: wire::List) -> Result<Vec<JobRecord>, Error> {
        let mut jobs = Vec::new();
        for holding in self.newest_held() {
            if jobs.len() >= call.limit {
                break;
            }
            let outlines = self.outlines(&holding).await?;
            let via = Some(self.via_on_holder(&holding, &outlines).await);
            let tagged =
                outlines.into_iter().filter(|job| call.tag.is_none() || job.tag == call.tag);
            jobs.extend(tagged.map(|job| JobRecord { via: via.clone(), ..job }));
        }
        Ok(jobs)
    }
}
