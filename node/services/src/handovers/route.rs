//! Finds the computer that can answer a call about a job or a batch.

use std::sync::Arc;
use std::time::Duration;

use api::record::JobRecord;
use api::{Error, ErrorKind, Updates, batches, jobs};
use jiff::Timestamp;
use protocol::hint;
use protocol::ids::{ComputerId, JobId};
use protocol::text::printable;

use super::HandoverService;
use super::call::{Action, JobCall, JobReply};
use super::client::CallError;
use crate::custody::wire::{Locate, Located};
use crate::custody::{Handover, HandoverRecord};

/// How long another computer has to say whether it holds a job.
const LOCATE_TIMEOUT: Duration = Duration::from_secs(30);

impl HandoverService {
    /// Looks among what was handed over from here, then in the history, and then on the keyring's
    /// other computers.
    pub(crate) async fn route(&self, call: JobCall, updates: &Updates) -> Result<JobReply, Error> {
        let target = call.target();
        if let Some((id, handover)) = self.find_handover(&target).await? {
            let call = call.about(id).with_settings(&self.privacy.terms_for_handovers());
            return Box::pin(self.answer_as_origin(&handover, id, call, updates)).await;
        }
        if !self.custody.held.is_empty()
            && let Ok(id) = self.history.resolve(&target).await
            && let Some(holding) = self.holding_of(id).await?
        {
            return Box::pin(self.answer_as_holder(holding, id, call.about(id), updates)).await;
        }
        let unknown = match self.answer_locally(call.clone(), updates).await {
            Err(unknown) if unknown.code == ErrorKind::NotFound => unknown,
            answer => return answer,
        };
        let (holder, located) = self.locate(&target).await?.ok_or(unknown)?;
        let call = call.about(located.id).with_settings(&self.privacy.terms_for_handovers());
        Box::pin(self.answer_from(holder, located, call, updates)).await
    }

    /// The record of the job that `target` names, on whichever own computer has it. It is `None`
    /// if `target` names a batch.
    pub(crate) async fn find_job(
        &self,
        target: &str,
        updates: &Updates,
    ) -> Result<Option<JobRecord>, Error> {
        let show = JobCall::ShowJob(jobs::Show { job: target.into() });
        let error = match Box::pin(self.route(show, updates)).await {
            Ok(JobReply::Job(job)) => return Ok(Some(*job)),
            Ok(_) => return Ok(None),
            Err(error) if error.code == ErrorKind::NotFound => error,
            Err(error) => return Err(error),
        };
        let find = JobCall::FindBatch(batches::Find { job: target.into() });
        match Box::pin(self.route(find, updates)).await {
            Ok(JobReply::Found(Some(_))) => Ok(None),
            _ => Err(error),
        }
    }

    /// Resolves `target` among the jobs and batches that were handed over from here.
    async fn find_handover(&self, target: &str) -> Result<Option<(JobId, Arc<Handover>)>, Error> {
        let all = self.custody.handed.all();
        if target.eq_ignore_ascii_case("last") {
            let latest = all.into_iter().map(|it| (it.latest(), it)).max_by_key(|(it, _)| *it);
            let Some(((at, id), handover)) = latest else { return Ok(None) };
            return Ok((self.latest_here().await? < Some(at)).then_some((id, handover)));
        }
        let Some((first, last)) = JobId::starting_with(target) else { return Ok(None) };
        let mut found = Vec::new();
        for handover in &all {
            let matching = handover.job_ids().into_iter().filter(|id| (first..=last).contains(id));
            found.extend(matching.map(|id| (id, Arc::clone(handover))));
        }
        let Some((id, handover)) = found.pop() else { return Ok(None) };
        let here = self.store.query(move |store| store.ids_between(first, last, 1)).await?;
        match found.iter().map(|(other, _)| *other).chain(here).next().filter(|_| first != last) {
            None => Ok(Some((id, handover))),
            Some(other) => Err(ErrorKind::Usage
                .because(format_args!(
                    "{target} is the start of more than one job's id, such as {id} and {other}"
                ))
                .with_hint(hint!["give more of the id"])),
        }
    }

    /// When the newest job or batch of this computer's history was started.
    async fn latest_here(&self) -> Result<Option<Timestamp>, Error> {
        self.store
            .query(|store| {
                let Some(latest) = store.latest()? else { return Ok(None) };
                let job = store.entry(latest.id)?.map(|entry| entry.local.created_at);
                Ok(job.or(store.batch(latest.id)?.map(|header| header.created_at)))
            })
            .await
    }

    /// The other computer that holds `target`, unless this computer has such a job itself.
    async fn locate(&self, target: &str) -> Result<Option<(ComputerId, Located)>, Error> {
        if JobId::starting_with(target).is_none() || self.history.resolve(target).await.is_ok() {
            return Ok(None);
        }
        match self.call_all_peers(&Locate { job: target.into() }, LOCATE_TIMEOUT).await[..] {
            [] => Ok(None),
            [found] => Ok(Some(found)),
            [(_, Located { id: a, .. }), (_, Located { id: b, .. }), ..] => Err(ErrorKind::Usage
                .because(format_args!("that is the start of the ids of both {a} and {b}"))
                .with_hint(hint!["give more of the id"])),
        }
    }

    async fn answer_from(
        &self,
        holder: ComputerId,
        Located { id, handover }: Located,
        call: JobCall,
        updates: &Updates,
    ) -> Result<JobReply, Error> {
        let is_ours = |record: &HandoverRecord| record.holder == holder && !record.is_batch();
        if let Some(handover) = self.custody.handed.get(handover)
            && is_ours(&handover.record.read())
        {
            // Another computer has retried it since the last visit, and its results come here.
            return self.answer_as_origin(&handover, id, call, updates).await;
        }
        let name = printable(&self.name_of(holder).unwrap_or_default());
        if call.action() == Action::Save {
            return Err(ErrorKind::Conflict
                .because(format_args!("the results of {id} are not on this computer"))
                .with_hint(hint![format!(
                    "save them on the one that started it, or on {name} until that has \
            collected them"
                )]));
        }
        let answer = if call.follows_to_the_end() {
            self.follow_on(holder, &call, updates).await
        } else {
            self.forward(holder, &call, updates).await
        };
        match answer {
            Ok(JobReply::Job(mut job)) => {
                self.set_relation(&mut job);
                Ok(JobReply::Job(job))
            }
            Ok(reply) => Ok(reply),
            Err(CallError::Refused(error)) => Err(error),
            Err(CallError::Unreachable) => Err(holder_is_offline(&name, id)),
        }
    }
}

pub(super) fn holder_is_offline(holder: &str, id: JobId) -> Error {
    let holder = printable(holder);
    ErrorKind::Conflict
        .because(format_args!("{id} is held by {holder}, which is offline"))
        .with_hint(hint!["try again when it is back"])
}
