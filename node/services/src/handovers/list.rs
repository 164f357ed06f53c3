//! Lists the jobs and batches that were handed over, wherever they are.

use std::collections::BTreeMap;
use std::time::Duration;

use api::record::JobRecord;
use api::via::List;
use api::{Error, Updates, jobs};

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
        jobs.iter_mut().for_each(|job| job.skipped.clear());
        Ok(jobs)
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
