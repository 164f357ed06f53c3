//! Finds the computer that can answer a call about a job, and answers for what is held here.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use protocol::ids::JobId;
use protocol::text::printable;
use protocol::units::show_duration;
use protocol::via::LIFETIME;

use super::ask::{Ask, Shown, Verb, encode};
use super::cannot_record;
use super::sibling::Miss;
use crate::api::answer::Api;
use crate::api::answer::batch::detached;
use crate::api::{Error, ErrorKind, Updates};
use crate::via::wire::{Locate, Located};
use crate::via::{Handed, Handover, Holding};

/// How long a sibling has to say whether it holds a job, before that is taken not to exist.
const PATIENCE: Duration = Duration::from_secs(30);

impl Api {
    /// Answers the call `name`. The request and the reply are JSON.
    pub async fn dispatch(
        &self,
        name: &str,
        request: &[u8],
        updates: Updates,
    ) -> Result<Vec<u8>, Error> {
        let Some(ask) = Ask::read(name, request) else {
            return self.answer_here(name, request, updates).await;
        };
        if let Some((id, handover)) = self.handed_as(ask.target()).await? {
            return Box::pin(self.answer_handed(&handover, id, ask.about(id), &updates)).await;
        }
        if !self.base.handovers.held.is_empty()
            && let Ok(id) = self.resolve(ask.target()).await
            && let Some(holding) = self.holding_of(id).await?
        {
            return Box::pin(self.answer_held(holding, ask.about(id), updates)).await;
        }
        match self.answer_here(name, request, updates.clone()).await {
            Err(unknown) if unknown.code == ErrorKind::NotFound => {
                Box::pin(self.answer_from_a_sibling(&ask, &updates)).await.unwrap_or(Err(unknown))
            }
            answer => answer,
        }
    }

    /// What `name` names among the things that were handed over from here.
    async fn handed_as(&self, name: &str) -> Result<Option<(JobId, Arc<Handover>)>, Error> {
        let all = self.base.handovers.handed.all();
        if name.eq_ignore_ascii_case("last") {
            let latest = all.into_iter().map(|it| (it.latest(), it)).max_by_key(|(it, _)| *it);
            let Some(((at, id), handover)) = latest else { return Ok(None) };
            return Ok((self.latest_here().await? < Some(at)).then_some((id, handover)));
        }
        let Some((first, last)) = JobId::starting_with(name) else { return Ok(None) };
        let mut found = Vec::new();
        for handover in &all {
            let ids: Vec<_> = handover.record.read().jobs.iter().map(|job| job.job_id).collect();
            let matching = ids.into_iter().filter(|id| (first..=last).contains(id));
            found.extend(matching.map(|id| (id, Arc::clone(handover))));
        }
        let Some((id, handover)) = found.pop() else { return Ok(None) };
        let here = self.read(move |store| store.ids_between(first, last, 1)).await?;
        match found.iter().map(|(other, _)| *other).chain(here).next().filter(|_| first != last) {
            None => Ok(Some((id, handover))),
            Some(other) => Err(ErrorKind::Usage.because(format_args!(
                "{name} starts more than one job's id, such as {id} and {other}; give more of it"
            ))),
        }
    }

    /// When the newest job or batch of this computer's history was started.
    async fn latest_here(&self) -> Result<Option<Timestamp>, Error> {
        self.read(|store| {
            let Some(latest) = store.latest()? else { return Ok(None) };
            let job = store.entry(latest.id)?.map(|entry| entry.local.created_at);
            Ok(job.or(store.batch(latest.id)?.map(|header| header.created_at)))
        })
        .await
    }

    /// Nothing if this computer has the job after all, or no sibling holds it.
    async fn answer_from_a_sibling(
        &self,
        ask: &Ask,
        updates: &Updates,
    ) -> Option<Result<Vec<u8>, Error>> {
        JobId::starting_with(ask.target())?;
        self.resolve(ask.target()).await.err()?;
        let (holder, Located { id, handover }) =
            match self.call_all(&Locate { job: ask.target().into() }, PATIENCE).await[..] {
                [] => return None,
                [found] => found,
                [(_, Located { id: a, .. }), (_, Located { id: b, .. }), ..] => {
                    let why = format!("that starts the ids of both {a} and {b}; give more of it");
                    return Some(Err(ErrorKind::Usage.because(why)));
                }
            };
        let (ask, name) = (ask.about(id), printable(&self.name_of(holder)?));
        let is_ours = |handed: &Handed| handed.holder == holder && !handed.is_batch();
        if let Some(handover) = self.base.handovers.handed.get(handover)
            && is_ours(&handover.record.read())
        {
            // Another computer has retried it since the last visit, and its results come here.
            return Some(Box::pin(self.answer_handed(&handover, id, ask, updates)).await);
        }
        let answer = match ask.verb {
            Verb::Save => Err(Miss::Refused(ErrorKind::Conflict.because(format_args!(
                "the results of {id} are not on this computer; save them on the one that started \
                 it, or on {name} until that has collected them"
            )))),
            _ if ask.is_to_the_end() => self.follow_there(holder, &ask, updates).await,
            _ => self.relay(holder, ask.name, ask.json(), updates).await,
        };
        Some(match answer {
            Ok(reply) => match ask.shown(&reply) {
                Ok(Some(Shown::Job(mut job))) => {
                    self.relate(&mut job);
                    encode(&job)
                }
                _ => Ok(reply),
            },
            Err(Miss::Refused(error)) => Err(error),
            Err(Miss::Unreachable) => Err(out_of_reach(&name, id)),
        })
    }

    /// Answers a call about a job or a batch of `holding`.
    pub(super) async fn answer_held(
        &self,
        holding: Arc<Holding>,
        ask: Ask,
        updates: Updates,
    ) -> Result<Vec<u8>, Error> {
        let reply = match ask.verb {
            Verb::Retry | Verb::Remove => {
                let (api, holding, ask) = (self.clone(), Arc::clone(&holding), ask.clone());
                detached(async move { api.change_held(&holding, &ask, updates).await }).await?
            }
            Verb::Save if !holding.has_results() && holding.record.read().confirmed => {
                let origin = self.origin_of(&holding);
                let why =
                    format!("no results of it wait here; they go to {origin}, so save them there");
                return Err(ErrorKind::NotFound.because(why));
            }
            _ => self.answer_here(ask.name, &ask.json(), updates).await?,
        };
        let Some(mut shown) = ask.shown(&reply)? else { return Ok(reply) };
        *shown.via() = Some(self.via_of(&holding, &self.outlines(&holding).await?));
        shown.forget_output_path();
        encode(&shown)
    }

    /// `retry` and `rm`, which must not pass the deleting of its files.
    async fn change_held(
        &self,
        holding: &Holding,
        ask: &Ask,
        updates: Updates,
    ) -> Result<Vec<u8>, Error> {
        let _turn = holding.turn.lock().await;
        let (outlines, id) = (self.outlines(holding).await?, ask.target());
        let (holder, origin) = (printable(&self.own_name()), self.origin_of(holding));
        let is_released = holding.record.read().released;
        if ask.verb == Verb::Retry && is_released {
            return Err(ErrorKind::Conflict.because(format_args!(
                "{holder} no longer has the inputs of {id}: they go when it has succeeded, or \
                 after {}; run the command again",
                show_duration(LIFETIME)
            )));
        }
        let has_ended = outlines.iter().all(|job| job.status.is_final());
        let has_origin = self.name_of(holding.record.read().origin).is_some();
        // A job that has been retried has its own results, whatever the retry is doing.
        let is_awaited = id.parse().is_ok_and(|job| holding.result(job).exists())
            || has_ended && holding.has_results();
        if ask.verb == Verb::Remove && has_origin && is_awaited {
            return Err(ErrorKind::Conflict.because(format_args!(
                "results of {id} wait on {holder} for {origin}; remove it once that has them"
            )));
        }
        let reply = self.answer_here(ask.name, &ask.json(), updates).await?;
        if let Some(shown) = ask.shown(&reply)? {
            let new = if let Shown::Job(job) = shown { Some(job.job_id) } else { None };
            let noting = holding.record.change(move |held| {
                held.idle = Duration::ZERO;
                held.jobs.extend(new);
            });
            noting.await.map_err(cannot_record)?;
        } else {
            if !has_origin && self.outlines(holding).await?.is_empty() {
                holding.record.clear([holding.results()]).await;
            }
            self.review(holding, Duration::ZERO).await?;
        }
        Ok(reply)
    }
}

pub(super) fn out_of_reach(holder: &str, id: JobId) -> Error {
    let holder = printable(holder);
    ErrorKind::Conflict.because(format_args!(
        "{id} is held by {holder}, which is offline; try again when it is back"
    ))
}
