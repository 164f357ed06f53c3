//! Serves the streams that the keyring's other computers open about hand-overs and caches.

use std::sync::Arc;
use std::time::Duration;

use api::socket::Handler;
use api::{Call, Error, ErrorKind, Updates, cache, socket};
use content::transfer;
use content::transfer::{ByteCounter, SourceCache};
use os::frames::Stream;
use protocol::handover::holder::{Reply, Request};
use protocol::handover::{Handing, State, holder};
use protocol::ids::{ComputerId, JobId};
use protocol::job::JobSpec;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::HandoverService;
use super::call::{Action, JobCall, decode, encode};
use super::holder::Context;
use crate::custody::wire::{List, Locate, Located, Take, Visit, VisitReply, Withdraw};
use crate::custody::{Handover, Holding};
use crate::images;
use crate::images::Trust;

/// How long a caller has to read its reply before the stream is dropped.
const LINGER: Duration = Duration::from_mins(1);

/// Answers the calls of one other computer.
#[derive(Clone)]
struct PeerHandler {
    service: HandoverService,
    from: ComputerId,
}

impl Handler for PeerHandler {
    async fn handle(&self, name: &str, json: &[u8], updates: Updates) -> Result<Vec<u8>, Error> {
        let service = &self.service;
        match name {
            Take::NAME => encode(&self.take(decode(json)?, updates).await?),
            Withdraw::NAME => encode(&self.withdraw(decode(json)?).await?),
            Visit::NAME => encode(&self.visit(decode(json)?).await?),
            List::NAME => encode(&service.list_held(decode(json)?).await?),
            cache::List::NAME => {
                encode(&service.caches.list_caches(decode(json)?, &updates).await?)
            }
            cache::Remove::NAME => {
                encode(&service.caches.remove_cache(decode(json)?, &updates).await?)
            }
            Locate::NAME => {
                let Locate { job } = decode(json)?;
                let (id, holding) = service.find_held(&job).await?;
                encode(&Located { id, handover: holding.id })
            }
            _ => {
                // `save` would write to a path of this computer.
                let call = JobCall::decode(name, json)?.filter(|it| it.action() != Action::Save);
                let call = call.ok_or_else(|| {
                    ErrorKind::NotAllowed.because("that cannot be asked of another computer")
                })?;
                let (id, holding) = service.find_held(&call.target()).await?;
                let mut reply =
                    service.answer_as_holder(holding, id, call.about(id), &updates).await?;
                reply.remove_links();
                encode(&reply)
            }
        }
    }
}

impl PeerHandler {
    async fn take(&self, Take { id, order }: Take, updates: Updates) -> Result<bool, Error> {
        let (service, held) = (&self.service, &self.service.custody.held);
        let is_in_history = service.is_in_history(id).await;
        if held.get(id).is_none() {
            let unreleased = held.all().iter().filter(|it| !it.record.read().released).count();
            holder::admit(unreleased, is_in_history?)
                .map_err(|why| service.refusal(Reply::Refused(why), id, ""))?;
        }
        let origin_name = service.name_of(self.from).unwrap_or_default();
        let holding = held.add(id, Holding::empty(&service.home, id, self.from, origin_name));
        let context = Context { order: Some(order), updates: Some(updates), ..Context::default() };
        Ok(self.request(holding, Request::Take, context).await?.0 == Reply::Started(true))
    }

    async fn withdraw(&self, Withdraw { id }: Withdraw) -> Result<bool, Error> {
        let holding = self.service.custody.held.get(id).filter(|it| it.is_from(self.from));
        let Some(holding) = holding else { return Ok(false) };
        let (reply, _) = self.request(holding, Request::Withdraw, Context::default()).await?;
        Ok(reply == Reply::Started(true))
    }

    async fn visit(&self, Visit { id, collected }: Visit) -> Result<VisitReply, Error> {
        let holding = self.service.custody.holding(id)?;
        let (reply, Context { jobs, results, .. }) =
            self.request(holding, Request::Visit(collected), Context::default()).await?;
        let Reply::Report { state, closed } = reply else {
            return Err(self.service.refusal(reply, id, ""));
        };
        let superseded = match state {
            State::Collected => self.service.superseded_tries(id).await?,
            _ => Vec::new(),
        };
        Ok(VisitReply { state, closed, jobs, results, superseded })
    }

    /// Serves a request that only the hand-over's origin may make.
    async fn request(
        &self,
        holding: Arc<Holding>,
        request: Request,
        context: Context,
    ) -> Result<(Reply, Context), Error> {
        if !holding.is_from(self.from) {
            return Err(ErrorKind::NotAllowed.because("another computer handed that over"));
        }
        let machine = holding.lock().await;
        self.service.serve_request(holding, machine, request, context).await
    }
}

impl HandoverService {
    /// Serves one stream. An unauthorised one is closed.
    pub(super) async fn serve_peer(self, from: ComputerId, opening: Handing, mut stream: Stream) {
        match opening {
            Handing::Call(()) => {
                if socket::converse(&mut stream, PeerHandler { service: self, from }).await.is_ok()
                {
                    let closing = async { stream.shutdown().await.and(stream.read_u8().await) };
                    tokio::time::timeout(LINGER, closing).await.ok();
                }
            }
            Handing::Inputs(id) => {
                let Some(handover) = self.being_sent(id, from) else { return };
                let (manifest, counter) = (handover.manifest(), ByteCounter::default());
                // The holder notices any failure, and reports it in its reply.
                if handover.record.read().keep {
                    let source_cache = SourceCache(self.home.memo());
                    transfer::send_to_keep(stream, &manifest, source_cache, None, &counter)
                        .await
                        .ok();
                } else {
                    transfer::send(stream, &manifest, &counter).await.ok();
                }
            }
            Handing::Image((id, name)) => {
                let images = self.being_sent(id, from).map(|it| it.record.read().images.clone());
                let Some(image) = images.into_iter().flatten().find(|it| it.name() == name) else {
                    return;
                };
                let spec = JobSpec::new(image, Vec::new());
                images::serve(&self.sandbox, &spec, Trust::Own, None, stream, |_| ()).await;
            }
            Handing::Outputs(job) => self.send_result(from, job, stream).await,
        }
    }

    fn being_sent(&self, id: JobId, to: ComputerId) -> Option<Arc<Handover>> {
        self.custody.handed.get(id).filter(|handover| {
            let record = handover.record.read();
            record.holder == to && record.lifecycle().may_send_inputs()
        })
    }
}
