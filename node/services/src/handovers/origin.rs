//! Drives the origin's state machine: carries out each effect, and reports its result.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use api::record::JobRecord;
use api::{Call, Error, ErrorKind, Update};
use os::blocking;
use protocol::handover::origin::{Effect, Event, Failure, Loss, Origin, Record, Report};
use protocol::handover::{Ack, State};
use protocol::hint;
use protocol::ids::ComputerId;
use protocol::text::printable;
use sandbox::image::Image;
use tokio::sync::mpsc;

use super::call::{JobCall, decode, encode};
use super::client::CallError;
use super::collect::{Collector, remove_superseded};
use super::{HandoverService, cannot_record, no_updates};
use crate::custody::Handover;
use crate::custody::wire::{Take, Visit, VisitReply, Withdraw};
use crate::images;

impl HandoverService {
    /// Drives `handover` in the background until it is closed or removed.
    pub(super) fn spawn_origin(&self, handover: Arc<Handover>) {
        let service = self.clone();
        self.background.spawn(async move {
            handover.removed.run_until_cancelled(Box::pin(drive(&service, &handover))).await;
        });
    }

    pub(super) async fn forget_handover(&self, handover: &Handover) {
        let id = handover.id;
        self.custody.handed.remove(id);
        handover.removed.cancel();
        handover.record.delete().await;
        // This writes nothing, but it wakes the calls that wait for the hand-over.
        handover.record.change(|record| record.closed = true).await.ok();
        self.store.query(move |store| store.remove_claims(id)).await.ok();
    }
}

async fn drive(service: &HandoverService, handover: &Arc<Handover>) {
    let record = handover.record.read().clone();
    if record.state == State::Sending {
        service.daemon.get().submitting.record_baseline(handover.manifest());
    }
    let unsent = record.images.iter().filter(|_| record.state == State::Sending);
    let mut driver = Driver {
        service,
        handover,
        holder: record.holder,
        images: unsent.filter_map(|image| images::hold(&service.sandbox, image)).collect(),
        collector: Collector::default(),
        last_visit: None,
        error: None,
    };
    let (mut machine, mut effect) = Origin::start(record.lifecycle());
    drop(record);
    while effect != Effect::Finish {
        handover.status.send_if_modified(|status| status.progress.take().is_some());
        let mut performing = pin!(driver.perform(effect));
        effect = loop {
            let event = tokio::select! {
                outcome = &mut performing => outcome.unwrap_or_else(Event::Failed),
                () = handover.cancel.notified() => Event::Cancel,
                () = handover.wake.notified() => Event::Wake,
            };
            if let Some(next) = machine.handle(event) {
                break next;
            }
        };
    }
}

struct Driver<'a> {
    service: &'a HandoverService,
    handover: &'a Arc<Handover>,
    holder: ComputerId,
    /// Leases that keep the images from being evicted until the holder has them.
    images: Vec<Image>,
    collector: Collector,
    /// When the last visit began, and its reply. Later effects take the parts that they use.
    last_visit: Option<(Instant, VisitReply)>,
    /// Why the previous effect failed.
    error: Option<Error>,
}

impl Driver<'_> {
    async fn perform(&mut self, effect: Effect) -> Result<Event, Failure> {
        let (service, handover, id) = (self.service, self.handover, self.handover.id);
        let error = self.error.take();
        match effect {
            Effect::Save(record, loss) => {
                let problem = loss.map(|loss| self.explain(loss, error));
                let saved = self.save(record, problem).await;
                self.on_disk(saved)?;
            }
            Effect::Offer => return self.offer().await.map(Event::Started),
            Effect::Withdraw => {
                let has_started =
                    self.call(service.call_peer(self.holder, &Withdraw { id })).await?;
                return Ok(Event::Started(has_started));
            }
            Effect::CancelWork => {
                let cancel = JobCall::cancel(id, handover.record.read().is_batch());
                self.call(service.forward(self.holder, &cancel, &no_updates())).await?;
            }
            Effect::Visit(acks) => return self.visit(acks).await.map(Event::Visited),
            Effect::Collect => {
                let results = self.last_visit.take().map(|(_, reply)| reply.results);
                let acks =
                    self.collector.collect(service, handover, results.unwrap_or_default()).await;
                return self.on_disk(acks).map(Event::Collected);
            }
            Effect::CaughtUp => {
                let began = self.last_visit.take().map(|(began, _)| began);
                handover.status.send_modify(|status| status.caught_up = began);
            }
            Effect::CleanUp => {
                self.images.clear();
                handover.record.clear([handover.sending()]).await;
                if handover.record.read().closed {
                    handover.record.clear([handover.items()]).await;
                    let removed = service.store.query(move |store| store.remove_claims(id)).await;
                    self.on_disk(removed)?;
                }
            }
            Effect::Sleep(pause) => {
                if let Some(error) = error {
                    handover.status.send_modify(|status| status.blocked = Some(error.into()));
                }
                tokio::time::sleep(pause).await;
            }
            Effect::Finish => {}
        }
        Ok(Event::Done)
    }

    async fn save(&mut self, new: Record, problem: Option<Error>) -> Result<(), Error> {
        let mut jobs = Vec::new();
        if let Some((_, reply)) = &mut self.last_visit {
            jobs = std::mem::take(&mut reply.jobs);
            let (handover, tries) = (Arc::clone(self.handover), reply.superseded.clone());
            blocking::run(move || remove_superseded(&handover, &tries)).await;
        }
        let saving = self.handover.record.change(move |record| {
            record.set_lifecycle(new);
            record.problem = problem;
            for job in jobs {
                record.update_job(job);
            }
        });
        saving.await.map_err(cannot_record)
    }

    /// Sends the stored order, and shows the holder's progress in fetching the inputs.
    async fn offer(&mut self) -> Result<bool, Failure> {
        let (service, handover, holder) = (self.service, self.handover, self.holder);
        self.check_link()?;
        let path = handover.order();
        let order = blocking::run(move || std::fs::read(path)).await;
        let mut order = self.on_disk(order.map_err(cannot_record))?;
        // The settings may have changed since the order was written.
        let settings = service.privacy.terms_for_handovers();
        if settings != api::jobs::Terms::default() {
            let mut take: Take = self.on_disk(decode(&order))?;
            take.order.carry(&settings);
            order = self.on_disk(encode(&take))?;
        }
        let (updates, mut received) = mpsc::channel(8);
        let taking = async move {
            Ok(decode(&service.call_encoded(holder, Take::NAME, order, &updates).await?)?)
        };
        let showing = async {
            while let Some(update) = received.recv().await {
                if let Update::Progress(progress) = update {
                    handover.status.send_modify(|status| status.progress = Some(progress));
                }
            }
        };
        tokio::join!(self.call(taking), showing).0
    }

    async fn visit(&mut self, collected: Vec<Ack>) -> Result<Report, Failure> {
        let (service, handover, began) = (self.service, self.handover, Instant::now());
        self.last_visit = None;
        let visit = Visit { id: handover.id, collected };
        let reply = self.call(service.call_peer(self.holder, &visit)).await?;
        let status_of = |job: &JobRecord| (job.job_id, job.status, job.totals);
        let known: Vec<_> = handover.record.read().jobs.iter().map(status_of).collect();
        let report = Report {
            state: reply.state,
            closed: reply.closed,
            has_news: reply.jobs.iter().any(|job| !known.contains(&status_of(job))),
            has_results: !reply.results.is_empty(),
        };
        if !report.has_results {
            handover.status.send_modify(|status| status.blocked = None);
        }
        self.last_visit = Some((began, reply));
        Ok(report)
    }

    fn check_link(&self) -> Result<(), Failure> {
        let mesh = self.service.daemon.get().mesh;
        if !mesh.is_full_peer(self.holder) {
            return Err(Failure::HolderRemoved);
        }
        mesh.is_connected(self.holder).then_some(()).ok_or(Failure::Unreachable)
    }

    async fn call<T>(
        &mut self,
        call: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, Failure> {
        self.check_link()?;
        call.await.map_err(|failure| match failure {
            CallError::Unreachable => Failure::Unreachable,
            CallError::Refused(error) => match self.error.insert(error).code {
                ErrorKind::NotFound => Failure::NotFound,
                _ => Failure::Refused,
            },
        })
    }

    fn on_disk<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Failure> {
        outcome.map_err(|error| {
            self.error = Some(error);
            Failure::Disk
        })
    }

    fn explain(&self, loss: Loss, error: Option<Error>) -> Error {
        let holder = printable(&self.handover.record.read().holder_name);
        match (loss, error) {
            (Loss::Refused, Some(error)) => {
                Error { message: format!("{holder} did not take it: {error}"), ..error }
            }
            (Loss::HolderRemoved, _) => ErrorKind::NotFound
                .because(format_args!("{holder} is no longer one of your computers")),
            _ => ErrorKind::NotFound
                .because(format_args!("{holder} no longer has it"))
                .with_hint(hint!["run the command again"]),
        }
    }
}
