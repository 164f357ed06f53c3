//! Lists the history, in which jobs and batches stand side by side.

mod output;

use std::ops::ControlFlow;
use std::sync::Arc;

use api::jobs::{Jobs, List};
use api::{Error, Updates};
use content::files::Files;
use protocol::job::Status;
use store::Store;

use crate::batches::BatchService;
use crate::daemon::{CurrentDaemon, JobSnapshot};
use crate::health::{Health, warn};
use crate::history::History;
use crate::history::describe::outline;

/// Answers the queries that cover both jobs and batches.
#[derive(Clone)]
pub(crate) struct Catalog {
    pub store: Store,
    pub files: Files,
    pub daemon: CurrentDaemon,
    pub health: Arc<Health>,
    pub history: Arc<History>,
    pub batches: Arc<BatchService>,
}

impl Catalog {
    pub(crate) async fn list(&self, call: List, updates: &Updates) -> Result<Jobs, Error> {
        warn(updates, self.health.lost_history()).await;
        let (daemon, limit) = (self.daemon.get(), call.limit.min(JOBS_PAGE));
        let listing = self.store.query(move |store| {
            let (mut ids, mut to_pass) = (Vec::new(), call.offset);
            store.history(|summary| {
                // The store knows how a job ended, but not each step on the way.
                let live =
                    || daemon.submitting.inspect(|m, _| m.job(summary.id).map(|job| job.status()));
                let is_known = |status: &Status| status.is_final() || summary.items > 0;
                let status = || Some(summary.status).filter(is_known).or_else(live);
                if call.tag.as_ref().is_none_or(|tag| summary.tag.as_ref() == Some(tag))
                    && call.status.is_none_or(|wanted| status() == Some(wanted))
                {
                    match to_pass.checked_sub(1) {
                        Some(fewer) => to_pass = fewer,
                        None => ids.push(summary.id),
                    }
                }
                if ids.len() > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            let (mut jobs, mut batches) = (Vec::new(), Vec::new());
            for &id in ids.iter().take(limit) {
                batches.extend(store.batch(id)?.map(|header| (jobs.len() + batches.len(), header)));
                let snapshot = match daemon.submitting.snapshot(id) {
                    None => store.entry(id)?.map(|entry| JobSnapshot { entry, progress: None }),
                    unfinished => unfinished,
                };
                jobs.extend(snapshot.map(|snapshot| outline(daemon.mesh.me(), &snapshot)));
            }
            Ok((Jobs { jobs, more: ids.len() > limit }, batches))
        });
        let (mut page, batches) = listing.await?;
        for (index, header) in batches {
            page.jobs.insert(index, self.batches.outline_batch(header).await?);
        }
        Ok(page)
    }
}

/// The most jobs in one reply.
const JOBS_PAGE: usize = 500;
