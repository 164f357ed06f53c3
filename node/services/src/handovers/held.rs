//! The holder answers calls about the jobs and batches that it holds.

use std::sync::Arc;

use api::record::JobRecord;
use api::via::Via;
use api::{Error, ErrorKind, Updates};
use protocol::handover::holder::Request;
use protocol::ids::JobId;
use protocol::text::printable;

use super::HandoverService;
use super::call::{Action, JobCall, JobReply};
use super::holder::{Context, has_results, work_of};
use crate::custody::Holding;
use crate::history::describe::outline;

impl HandoverService {
    pub(super) async fn answer_as_holder(
        &self,
        holding: Arc<Holding>,
        id: JobId,
        call: JobCall,
        updates: &Updates,
    ) -> Result<JobReply, Error> {
        let mut reply = match call.action() {
            Action::Retry | Action::Remove => self.change_held(&holding, id, call, updates).await?,
            Action::Save if !has_results(&holding).await && holding.record.read().confirmed => {
                let origin = self.origin_name(&holding);
                let why =
                    format!("no results of it wait here; they go to {origin}, so save them there");
                return Err(ErrorKind::NotFound.because(why));
            }
            _ => self.answer_locally(call, updates).await?,
        };
        if let Some((via, output_path)) = reply.location() {
            *via = Some(self.via_on_holder(&holding, &self.outlines(&holding).await?).await);
            // The path in the holder's home is of no use to the user.
            *output_path = None;
        }
        Ok(reply)
    }

    /// Runs `retry` or `rm` through the state machine, so that no files are released meanwhile.
    async fn change_held(
        &self,
        holding: &Arc<Holding>,
        id: JobId,
        call: JobCall,
        updates: &Updates,
    ) -> Result<JobReply, Error> {
        let machine = holding.lock().await;
        let request = match call.action() {
            Action::Retry => Request::Retry,
            _ => Request::Remove {
                has_result: holding.result(id).exists(),
                has_origin: self.has_origin(holding),
            },
        };
        let context =
            Context { call: Some(call), updates: Some(updates.clone()), ..Context::default() };
        let (reply, context) =
            self.serve_request(Arc::clone(holding), machine, request, context).await?;
        context.answer.ok_or_else(|| self.refusal(reply, id, &self.origin_name(holding)))
    }

    /// The hand-over that a batch, a job or an item's job belongs to.
    pub(super) async fn holding_of(&self, id: JobId) -> Result<Option<Arc<Holding>>, Error> {
        let held = &self.custody.held;
        Ok(match held.get(id) {
            None if !held.is_empty() => {
                let entry = self.store.query(move |store| store.entry(id)).await?;
                entry.and_then(|entry| held.get(entry.local.out.held()?))
            }
            found => found,
        })
    }

    /// Resolves an id or a prefix among the jobs and batches that are held here.
    pub(super) async fn find_held(&self, target: &str) -> Result<(JobId, Arc<Holding>), Error> {
        let unknown = || ErrorKind::NotFound.because(format_args!("{target:?} is not held there"));
        JobId::starting_with(target).ok_or_else(unknown)?;
        let id = self.history.resolve(target).await?;
        Ok((id, self.holding_of(id).await?.ok_or_else(unknown)?))
    }

    pub(super) fn newest_held(&self) -> Vec<Arc<Holding>> {
        let mut all = self.custody.held.all();
        all.sort_by_key(|holding| std::cmp::Reverse(holding.record.read().created_at));
        all
    }

    /// The job list's lines for the held batch, or for the held job and its retries.
    pub(super) async fn outlines(&self, holding: &Holding) -> Result<Vec<JobRecord>, Error> {
        let (ids, mut outlines) = (holding.record.read().jobs.clone(), Vec::new());
        for id in ids {
            let found = match self.store.query(move |store| store.batch(id)).await? {
                Some(header) => self.batches.outline_batch(header).await,
                None => self
                    .history
                    .snapshot(id)
                    .await
                    .map(|snapshot| outline(self.daemon.get().mesh.me(), &snapshot)),
            };
            match found {
                Err(gone) if gone.code == ErrorKind::NotFound => {}
                found => outlines.push(JobRecord { output_path: None, ..found? }),
            }
        }
        Ok(outlines)
    }

    pub(super) async fn via_on_holder(&self, holding: &Arc<Holding>, jobs: &[JobRecord]) -> Via {
        let work = work_of(holding, jobs).await;
        let state = holding.record.read().lifecycle().state(&work);
        let (holder, origin) = (self.own_name(), self.origin_name(holding));
        Via { holder, origin, state, problem: None }.explained()
    }

    /// Whether the origin of `holding` is still in the keyring.
    pub(super) fn has_origin(&self, holding: &Holding) -> bool {
        let origin = holding.record.read().origin;
        self.name_of(origin).is_some()
    }

    fn origin_name(&self, holding: &Holding) -> String {
        let record = holding.record.read().clone();
        printable(&self.name_of(record.origin).unwrap_or(record.origin_name))
    }
}
