//! The origin answers a call about what it handed over: by asking the holder, or from what it last
//! heard. Nothing has ended for its callers until the results are here.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use protocol::ids::JobId;
use protocol::job::{ErrorCode, Status};
use protocol::text::printable;

use super::ask::{Ask, Shown, Verb, encode};
use super::route::out_of_reach;
use super::sibling::{Miss, WARM_UP};
use crate::api::answer::Api;
use crate::api::jobs::{ListOutputs, Removed};
use crate::api::record::{JobError, JobRecord, Relation};
use crate::api::via::{State, Via};
use crate::api::{Error, ErrorKind, Update, Updates};
use crate::via::{Handed, Handover};
use crate::{blocking, transfer};

impl Api {
    pub(super) async fn answer_handed(
        &self,
        handover: &Arc<Handover>,
        id: JobId,
        ask: Ask,
        updates: &Updates,
    ) -> Result<Vec<u8>, Error> {
        let (handed, index) = (handover.record.read().clone(), handover.result(id));
        let is_sending = handed.state == State::Sending;
        match ask.verb {
            Verb::Find => return encode(&handed.is_batch().then_some(id)),
            _ if ask.is_about_a_batch() != handed.is_batch() => {
                let kind = if handed.is_batch() { "job" } else { "batch" };
                return Err(ErrorKind::NotFound.because(format_args!("there is no {kind} {id}")));
            }
            Verb::Save => {
                return encode(&self.save_handed(handover, id, ask.terms()?, updates).await?);
            }
            Verb::Outputs if index.exists() => {
                let ListOutputs { offset, .. } = ask.terms()?;
                let page = blocking::run(move || transfer::outputs(&index, offset, 1000));
                return encode(&page.await.unwrap_or_default());
            }
            Verb::Cancel if is_sending => self.cancel_sending(handover, &handed).await?,
            _ => {}
        }
        if is_sending && (ask.verb == Verb::Cancel || ask.is_to_the_end()) {
            self.until(handover, updates, |handed, _| handed.state != State::Sending).await;
        }
        let handed = handover.record.read().clone();
        if !handed.is_there() {
            return self.answer_alone(handover, id, &ask).await;
        }
        self.reach(handed.holder, WARM_UP).await;
        let reply = match self.ask_holder(handover, &handed, id, &ask, updates).await {
            Ok(reply) => reply,
            Err(miss) => return self.do_without_holder(handover, id, &ask, miss, updates).await,
        };
        match ask.shown(&reply)? {
            None if ask.verb == Verb::Remove => self.remove_handed(handover, id).await,
            None => Ok(reply),
            Some(mut shown) => {
                if ask.verb == Verb::Retry {
                    self.note_retry(handover, &shown).await?;
                }
                self.bring_home(handover, &mut shown);
                encode(&shown)
            }
        }
    }

    async fn cancel_sending(&self, handover: &Handover, handed: &Handed) -> Result<(), Error> {
        self.settle(handover, |handed| handed.cancelled = true).await?;
        handover.wake.notify_one();
        if self.reach(handed.holder, WARM_UP).await {
            return Ok(());
        }
        let (id, holder) = (handover.id, printable(&handed.holder_name));
        Err(ErrorKind::Conflict.because(format_args!(
            "{holder} is offline; no more of {id} is sent, and it is cancelled there when that is back"
        )))
    }

    async fn ask_holder(
        &self,
        handover: &Handover,
        handed: &Handed,
        id: JobId,
        ask: &Ask,
        updates: &Updates,
    ) -> Result<Vec<u8>, Miss> {
        let reply = match ask.is_to_the_end() && !handed.closed {
            true => self.follow_there(handed.holder, ask, updates).await?,
            false => self.relay(handed.holder, ask.name, ask.json(), updates).await?,
        };
        if handed.closed || !(ask.verb == Verb::Cancel || ask.is_to_the_end()) {
            return Ok(reply);
        }
        self.await_results(handover, updates).await;
        let clashes = handover.news.borrow().clashes.clone();
        for (position, why) in clashes.into_iter().filter(|_| ask.wants_logs()) {
            updates.send(Update::Warning(format!("item {position} failed: {why}"))).await.ok();
        }
        // A name that was taken here may have changed how it ended.
        let show = ask.show(id)?;
        self.relay(handed.holder, show.name, show.json(), updates).await
    }

    /// Waits until all results that are ready now are here.
    pub(super) async fn await_results(&self, handover: &Handover, updates: &Updates) {
        let now = Some(Instant::now());
        handover.wake.notify_one();
        self.until(handover, updates, |_, news| news.drained >= now).await;
    }

    /// Answers from what was last heard, where that will do.
    async fn do_without_holder(
        &self,
        handover: &Handover,
        id: JobId,
        ask: &Ask,
        miss: Miss,
        updates: &Updates,
    ) -> Result<Vec<u8>, Error> {
        let handed = handover.record.read().clone();
        let has_ended = handed.state == State::Collected || handed.closed;
        let holder = printable(&handed.holder_name);
        let (error, how) = match miss {
            Miss::Unreachable => (out_of_reach(&holder, id), "is offline"),
            Miss::Refused(gone) if gone.code == ErrorKind::NotFound => (gone, "has forgotten it"),
            Miss::Refused(error) => return Err(error),
        };
        match ask.verb {
            Verb::Remove if handed.closed || error.code == ErrorKind::NotFound => {}
            Verb::Outputs => {}
            Verb::Show | Verb::Follow | Verb::Cancel
                if !ask.wants_logs() && (has_ended || ask.verb == Verb::Show) =>
            {
                let warning = format!("{holder} {how}; this is what was last heard of {id}");
                updates.send(Update::Warning(warning)).await.ok();
            }
            _ => return Err(error),
        }
        self.answer_alone(handover, id, ask).await
    }

    async fn answer_alone(
        &self,
        handover: &Handover,
        id: JobId,
        ask: &Ask,
    ) -> Result<Vec<u8>, Error> {
        let is_sending = handover.record.read().state == State::Sending;
        match ask.verb {
            Verb::Retry | Verb::Remove if is_sending => {
                Err(ErrorKind::Conflict.because(format_args!(
                    "{id} is still being handed over; stop it first with `pitchin cancel {id}`"
                )))
            }
            Verb::Retry => Err(ErrorKind::Conflict
                .because(format_args!("no computer holds {id}; run the command again"))),
            Verb::Remove => self.remove_handed(handover, id).await,
            Verb::Outputs => encode(&[(); 0]),
            _ => encode(&Shown::from_outline(self.last_known(handover, id)?)),
        }
    }

    async fn note_retry(&self, handover: &Handover, shown: &Shown) -> Result<(), Error> {
        let new = if let Shown::Job(job) = shown { Some(JobRecord::clone(job)) } else { None };
        self.settle(handover, |handed| {
            if let Some(job) = new {
                handed.latest = (Timestamp::now(), job.job_id);
                if handed.jobs.iter().all(|known| known.job_id != job.job_id) {
                    handed.jobs.push(job);
                }
            }
        })
        .await?;
        handover.news.send_modify(|news| news.clashes.clear());
        handover.wake.notify_one();
        Ok(())
    }

    async fn remove_handed(&self, handover: &Handover, id: JobId) -> Result<Vec<u8>, Error> {
        let handed = handover.record.read().clone();
        match handed
            .jobs
            .iter()
            .rfind(|job| job.job_id != id)
            .map(|job| (job.created_at, job.job_id))
        {
            None => self.forget_handover(handover).await,
            Some(newest) => {
                self.settle(handover, move |handed| {
                    handed.jobs.retain(|job| job.job_id != id);
                    handed.latest = if handed.latest.1 == id { newest } else { handed.latest };
                })
                .await?;
            }
        }
        encode(&Removed { job_id: id, output_path: handed.saved.get(&id).cloned() })
    }

    /// The line among jobs of `id`, as it was last heard of.
    pub(super) fn last_known(&self, handover: &Handover, id: JobId) -> Result<JobRecord, Error> {
        let known = handover.record.read().jobs.iter().find(|job| job.job_id == id).cloned();
        let gone = || ErrorKind::NotFound.because(format_args!("job {id} was removed"));
        let mut job = JobRecord { via: None, ..known.ok_or_else(gone)? };
        self.bring_job_home(handover, &mut job);
        Ok(job)
    }

    /// Turns the holder's record into this computer's.
    fn bring_home(&self, handover: &Handover, shown: &mut Shown) {
        match shown {
            Shown::Job(job) => self.bring_job_home(handover, job),
            Shown::Batch(batch) => {
                let handed = handover.record.read().clone();
                let via = self.via_now(handover, &handed, batch.via.take());
                batch.status = status_at_home(batch.status, via.state);
                (batch.output_path, batch.via) =
                    (handed.saved.get(&batch.job_id).cloned(), Some(via));
            }
        }
    }

    pub(super) fn bring_job_home(&self, handover: &Handover, job: &mut JobRecord) {
        let handed = handover.record.read().clone();
        let via = self.via_now(handover, &handed, job.via.take());
        job.status = status_at_home(job.status, via.state);
        if let (State::Lost | State::Expired, Some(message)) = (via.state, via.problem.clone()) {
            let code = match handed.problem.map(|problem| problem.code) {
                None => ErrorCode::Output,
                Some(ErrorKind::Input) => ErrorCode::Input,
                Some(ErrorKind::Image) => ErrorCode::Image,
                Some(ErrorKind::NotFound) => ErrorCode::WorkerLost,
                Some(_) => ErrorCode::NoComputer,
            };
            job.error = Some(JobError { code, message });
        }
        if job.totals.is_none() {
            job.skipped.splice(..0, handed.skipped);
        }
        (job.output_path, job.via) = (handed.saved.get(&job.job_id).cloned(), Some(via));
        self.relate(job);
    }

    /// The holder's word, if it has just given one, and what only this computer knows.
    fn via_now(&self, handover: &Handover, handed: &Handed, told: Option<Via>) -> Via {
        let here = self.via_here(handover, handed);
        told.map_or(here.clone(), |told| Via { problem: told.problem.or(here.problem), ..told })
    }

    pub(super) fn via_here(&self, handover: &Handover, handed: &Handed) -> Via {
        let holder = self.name_of(handed.holder).unwrap_or_else(|| handed.holder_name.clone());
        let lost = handed.problem.as_ref().map(|problem| problem.message.clone());
        let problem = lost.or_else(|| handover.news.borrow().held_up.clone());
        Via { holder, origin: self.own_name(), state: handed.state, problem }.explained()
    }

    /// Says whose a job's worker is as this computer sees it, rather than as its holder does.
    pub(super) fn relate(&self, job: &mut JobRecord) {
        if let Some(worker) = job.ran_on.as_mut().filter(|it| it.relation != Relation::Community) {
            let is_this = worker.name == self.own_name();
            worker.relation = if is_this { Relation::This } else { Relation::Own };
        }
    }
}

fn status_at_home(there: Status, state: State) -> Status {
    match state {
        State::Sending | State::Held | State::Collected => there,
        State::Withdrawn => Status::Cancelled,
        State::Uncollected => Status::Collecting,
        State::Expired | State::Lost => Status::Failed,
    }
}
