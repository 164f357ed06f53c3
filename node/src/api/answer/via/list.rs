//! Lists the jobs and batches that were handed over, wherever they are.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::api::answer::Api;
use crate::api::record::JobRecord;
use crate::api::via::List;
use crate::api::{Error, Updates, jobs};
use crate::via::wire;

/// How long a list waits for a sibling, before it is given without that one's part.
const PATIENCE: Duration = Duration::from_secs(3);

impl Api {
    pub(in crate::api::answer) async fn list_handed_over(
        &self,
        List(jobs::List { tag, status, limit, .. }): List,
        _: &Updates,
    ) -> Result<Vec<JobRecord>, Error> {
        // Only this computer can tell the status of what it handed over.
        let question = wire::List { tag: tag.clone(), limit: status.map_or(limit, |_| usize::MAX) };
        let theirs =
            self.call_all(&question, PATIENCE).await.into_iter().flat_map(|(_, jobs)| jobs);
        let held = theirs.chain(self.list_held(question.clone()).await?);
        let mut found: BTreeMap<_, _> = held.map(|job| (job.job_id, job)).collect();
        found.values_mut().for_each(|job| self.relate(job));
        for handover in self.base.handovers.handed.all() {
            let ids: Vec<_> = handover.record.read().jobs.iter().map(|job| job.job_id).collect();
            for id in ids {
                match found.get_mut(&id) {
                    Some(job) => self.bring_job_home(&handover, job),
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
            let via = Some(self.via_of(&holding, &outlines));
            let tagged =
                outlines.into_iter().filter(|job| call.tag.is_none() || job.tag == call.tag);
            jobs.extend(tagged.map(|job| JobRecord { via: via.clone(), ..job }));
        }
        Ok(jobs)
    }
}
