//! The origin answers a call about a hand-over, by asking the holder or from its own record. For
//! its callers, a job has not ended until the results are here.

use std::sync::Arc;

use api::jobs::Removed;
use api::record::{JobError, JobRecord, RanOn, Relation};
use api::via::Via;
use api::{Error, ErrorKind, Update, Updates, batches, jobs};
use content::transfer;
use jiff::Timestamp;
use os::blocking;
use protocol::handover::State;
use protocol::hint;
use protocol::hint::Notice;
use protocol::ids::JobId;
use protocol::job::ErrorCode;
use protocol::text::printable;

use super::call::{Action, JobCall, JobReply};
use super::client::{CallError, WARM_UP};
use super::route::holder_is_offline;
use super::{HandoverService, cannot_record};
use crate::custody::Handover;

impl HandoverService {
    pub(super) async fn answer_as_origin(
        &self,
        handover: &Arc<Handover>,
        id: JobId,
        call: JobCall,
        updates: &Updates,
    ) -> Result<JobReply, Error> {
        let (is_batch, index) = (handover.record.read().is_batch(), handover.result(id));
        match call {
            JobCall::FindBatch(_) => return Ok(JobReply::Found(is_batch.then_some(id))),
            _ if call.is_about_a_batch() != is_batch => {
                let kind = if is_batch { "job" } else { "batch" };
                return Err(ErrorKind::NotFound.because(format_args!("there is no {kind} {id}")));
            }
            JobCall::SaveJob(jobs::Save { folder, overwrite, .. })
            | JobCall::SaveBatch(batches::Save { folder, overwrite, .. }) => {
                let saved = self.save_handed(handover, id, folder, overwrite, updates).await?;
                return Ok(JobReply::Saved(saved));
            }
            JobCall::ListOutputs(jobs::ListOutputs { offset, .. }) if index.exists() => {
                let page = blocking::run(move || transfer::outputs(&index, offset, 1000));
                return Ok(JobReply::Outputs(page.await.unwrap_or_default()));
            }
            _ => {}
        }
        if call.action() == Action::Cancel {
            self.cancel_sending(handover).await?;
        }
        if call.action() == Action::Cancel || call.follows_to_the_end() {
            self.await_sent(handover, updates).await;
        }
        let record = handover.record.read().clone();
        if !record.state.is_on_holder() {
            let is_gone = |problem: &Error| problem.code == ErrorKind::NotFound;
            if let Some(gone) = record.problem.filter(is_gone).filter(|_| call.wants_logs()) {
                let why = format!("the logs of {id} are gone: {gone}");
                return Err(ErrorKind::Output.because(why));
            }
            return self.answer_from_record(handover, id, call.action()).await;
        }
        self.jobs.reach(record.holder, WARM_UP).await;
        let mut reply = match self.ask_holder(handover, id, &call, updates).await {
            Ok(JobReply::Removed(_)) => return self.remove_handed(handover, id).await,
            Ok(reply) => reply,
            Err(error) => return self.fall_back(handover, id, &call, error, updates).await,
        };
        if call.action() == Action::Retry {
            note_retry(handover, &reply).await?;
        }
        match &mut reply {
            JobReply::Job(job) => self.localize(handover, job),
            JobReply::Batch(batch) => {
                let via = self.via_on_origin(handover, batch.via.take());
                batch.status = via.state.status_on_origin(batch.status);
                batch.output_path = handover.record.read().saved.get(&batch.job_id).cloned();
                batch.via = Some(via);
                handover.record.read().name_files(&mut batch.given);
                let workers = batch.items.iter_mut().filter_map(|item| item.ran_on.as_mut());
                for worker in workers.chain(batch.computers.iter_mut().map(|it| &mut it.computer)) {
                    self.set_worker_relation(worker);
                }
            }
            _ => {}
        }
        Ok(reply)
    }

    /// Cancels a hand-over that is still being sent, and returns once the cancellation is on disk.
    async fn cancel_sending(&self, handover: &Handover) -> Result<(), Error> {
        let record = handover.record.read().clone();
        if record.state != State::Sending {
            return Ok(());
        }
        handover.status.send_modify(|status| status.blocked = None);
        let (mut records, mut statuses) = (handover.record.changes(), handover.status.subscribe());
        handover.cancel.notify_one();
        let saved = async {
            records.wait_for(|it| it.closed || !it.lifecycle().may_send_inputs()).await.ok();
        };
        let failed =
            async { statuses.wait_for(|it| it.blocked.is_some()).await.ok()?.blocked.clone() };
        tokio::select! {
            biased;
            () = saved => {}
            Some(why) = failed => return Err(ErrorKind::Node.with(why)),
        }
        // If the holder took it at the last moment, the caller must ask the holder instead.
        let is_recorded = handover.record.read().cancelled;
        if !is_recorded || self.jobs.reach(record.holder, WARM_UP).await {
            return Ok(());
        }
        let (id, holder) = (handover.id, printable(&record.holder_name));
        Err(ErrorKind::Conflict.because(format_args!(
            "{holder} is offline; no more of {id} is sent, and it is cancelled there when that is back"
        )))
    }

    async fn ask_holder(
        &self,
        handover: &Handover,
        id: JobId,
        call: &JobCall,
        updates: &Updates,
    ) -> Result<JobReply, CallError> {
        let (holder, is_closed) = {
            let record = handover.record.read();
            (record.holder, record.closed)
        };
        if is_closed || !(call.action() == Action::Cancel || call.follows_to_the_end()) {
            return self.forward(holder, call, updates).await;
        }
        if call.follows_to_the_end() {
            self.follow_on(holder, call, updates).await?;
            self.await_results(handover, updates).await;
        } else {
            self.forward(holder, call, updates).await?;
            self.await_results_that_have_room(handover, updates).await;
        }
        let clashes = handover.status.borrow().clashes.clone();
        for (position, why) in clashes.into_iter().filter(|_| call.wants_logs()) {
            updates
                .send(Update::Warning(format!("item {position} failed: {why}").into()))
                .await
                .ok();
        }
        // Ask again, because a clash of output names here may have changed how it ended.
        self.forward(holder, &JobCall::show(id, call.is_about_a_batch()), updates).await
    }

    /// Answers from the origin's record after the holder could not answer, if the record is enough.
    async fn fall_back(
        &self,
        handover: &Handover,
        id: JobId,
        call: &JobCall,
        failure: CallError,
        updates: &Updates,
    ) -> Result<JobReply, Error> {
        let record = handover.record.read().clone();
        let has_ended = record.state == State::Collected || record.closed;
        let holder = printable(&record.holder_name);
        let (error, how) = match failure {
            CallError::Unreachable => (holder_is_offline(&holder, id), "is offline"),
            CallError::Refused(gone) if gone.code == ErrorKind::NotFound => {
                (gone, "has forgotten it")
            }
            CallError::Refused(error) => return Err(error),
        };
        match call.action() {
            Action::Remove if record.closed || error.code == ErrorKind::NotFound => {}
            Action::ListOutputs => {}
            action @ (Action::Show | Action::Follow | Action::Cancel)
                if !call.wants_logs() && (has_ended || action == Action::Show) =>
            {
                let warning = format!("{holder} {how}; this is what was last heard of {id}");
                updates.send(Update::Warning(warning.into())).await.ok();
            }
            _ => return Err(error),
        }
        self.answer_from_record(handover, id, call.action()).await
    }

    async fn answer_from_record(
        &self,
        handover: &Handover,
        id: JobId,
        action: Action,
    ) -> Result<JobReply, Error> {
        let is_sending = handover.record.read().state == State::Sending;
        match action {
            Action::Retry | Action::Remove if is_sending => Err(ErrorKind::Conflict
                .because(format_args!("{id} is still being handed over"))
                .with_hint(hint!["stop it first with ", hint::Action::Cancel.on(id)])),
            Action::Retry => Err(ErrorKind::Conflict
                .because(format_args!("no computer holds {id}"))
                .with_hint(hint!["run the command again"])),
            Action::Remove => self.remove_handed(handover, id).await,
            Action::ListOutputs => Ok(JobReply::Outputs(Vec::new())),
            Action::Acknowledge => Ok(JobReply::Acknowledged(())),
            _ => self.last_known(handover, id).map(JobReply::from_outline),
        }
    }

    async fn remove_handed(&self, handover: &Handover, id: JobId) -> Result<JobReply, Error> {
        let record = handover.record.read().clone();
        if let Some(newest) = record.jobs.iter().rfind(|job| job.job_id != id) {
            let newest = (newest.created_at, newest.job_id);
            let saving = handover.record.change(move |record| {
                record.jobs.retain(|job| job.job_id != id);
                if record.latest.1 == id {
                    record.latest = newest;
                }
            });
            saving.await.map_err(cannot_record)?;
        } else {
            self.forget_handover(handover).await;
        }
        Ok(JobReply::Removed(Removed { job_id: id, output_path: record.saved.get(&id).cloned() }))
    }

    /// The line of `id` in the list of jobs, as the holder last reported it.
    pub(super) fn last_known(&self, handover: &Handover, id: JobId) -> Result<JobRecord, Error> {
        let known = handover.record.read().jobs.iter().find(|job| job.job_id == id).cloned();
        let gone = || ErrorKind::NotFound.because(format_args!("job {id} was removed"));
        let mut job = JobRecord { via: None, ..known.ok_or_else(gone)? };
        // A retry may have other limits, which only the holder knows.
        if id == handover.id {
            job.given.clone_from(&handover.record.read().given);
        }
        self.localize(handover, &mut job);
        Ok(job)
    }

    /// Turns the holder's record of a job into the one that the origin shows.
    pub(super) fn localize(&self, handover: &Handover, job: &mut JobRecord) {
        let record = handover.record.read().clone();
        record.name_files(&mut job.given);
        let via = self.via_on_origin(handover, job.via.take());
        job.status = via.state.status_on_origin(job.status);
        if let (State::Lost | State::Expired, Some(Notice { text, hint })) =
            (via.state, via.problem.clone())
        {
            let code = match record.problem.map(|problem| problem.code) {
                None => ErrorCode::Output,
                Some(ErrorKind::Input) => ErrorCode::Input,
                Some(ErrorKind::Image) => ErrorCode::Image,
                Some(ErrorKind::NotFound) => ErrorCode::WorkerLost,
                Some(_) => ErrorCode::NoComputer,
            };
            job.error = Some(JobError { code, message: text, hint });
        }
        if job.totals.is_none() {
            job.skipped.splice(..0, record.skipped);
        }
        job.output_path = record.saved.get(&job.job_id).cloned();
        job.via = Some(via);
        self.set_relation(job);
    }

    /// Combines what the holder has just `reported`, if anything, with the problems that only the
    /// origin knows.
    pub(super) fn via_on_origin(&self, handover: &Handover, reported: Option<Via>) -> Via {
        let record = handover.record.read().clone();
        let holder = self.name_of(record.holder).unwrap_or(record.holder_name);
        let lost = record.problem.map(Notice::from);
        let problem = lost.or_else(|| handover.status.borrow().blocked.clone());
        let here =
            Via { holder, origin: self.own_name(), state: record.state, problem }.explained();
        match reported {
            Some(reported) => Via { problem: reported.problem.or(here.problem), ..reported },
            None => here,
        }
    }

    /// Sets the relation of the job's worker from this computer's point of view, instead of the
    /// holder's.
    pub(super) fn set_relation(&self, job: &mut JobRecord) {
        if let Some(worker) = &mut job.ran_on {
            self.set_worker_relation(worker);
        }
    }

    fn set_worker_relation(&self, worker: &mut RanOn) {
        if worker.relation.is_own() {
            let is_this = worker.name == self.own_name();
            worker.relation = if is_this { Relation::This } else { Relation::Own };
        }
    }
}

/// A job's retry is a new job, which `last` now names. A batch's retry keeps its id.
async fn note_retry(handover: &Handover, reply: &JobReply) -> Result<(), Error> {
    if let JobReply::Job(job) = reply {
        let job = JobRecord::clone(job);
        let saving = handover.record.change(|record| {
            record.latest = (Timestamp::now(), job.job_id);
            if record.jobs.iter().all(|known| known.job_id != job.job_id) {
                record.jobs.push(job);
            }
        });
        saving.await.map_err(cannot_record)?;
    }
    handover.status.send_modify(|status| status.clashes.clear());
    handover.wake.notify_one();
    Ok(())
}
