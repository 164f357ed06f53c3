//! What a sibling may ask of this computer about hand-overs.

use std::sync::Arc;
use std::time::Duration;

use protocol::ids::{ComputerId, JobId};
use protocol::job::JobSpec;
use protocol::via::Handing;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::ask::{Ask, Verb, decode, encode};
use crate::api::answer::Api;
use crate::api::via::State;
use crate::api::{Call, Error, ErrorKind, Updates};
use crate::frames::Stream;
use crate::images::{self, Trust};
use crate::socket::{self, Handler};
use crate::transfer::{self, Memo, Meter};
use crate::via::{Handover, wire};

/// How long a caller has to read its reply before the stream is dropped.
const LINGER: Duration = Duration::from_mins(1);

#[derive(Clone)]
struct Guest {
    api: Api,
    from: ComputerId,
}

impl Handler for Guest {
    async fn handle(&self, name: &str, json: &[u8], updates: Updates) -> Result<Vec<u8>, Error> {
        let (api, from) = (&self.api, self.from);
        match name {
            wire::Take::NAME => encode(&Box::pin(api.take(from, decode(json)?, &updates)).await?),
            wire::Withdraw::NAME => encode(&api.withdraw(from, decode(json)?).await?),
            wire::Visit::NAME => encode(&api.visit(from, decode(json)?).await?),
            wire::List::NAME => encode(&api.list_held(decode(json)?).await?),
            wire::Locate::NAME => {
                let wire::Locate { job } = decode(json)?;
                let (id, holding) = api.held_as(&job).await?;
                encode(&wire::Located { id, handover: holding.id })
            }
            _ => {
                let ask = Ask::read(name, json).filter(|ask| ask.verb != Verb::Save);
                let ask = ask.ok_or_else(|| {
                    ErrorKind::NotAllowed.because("that cannot be asked of another computer")
                })?;
                let (id, holding) = api.held_as(ask.target()).await?;
                let reply = api.answer_held(holding, ask.about(id), updates).await?;
                let Some(mut shown) = ask.shown(&reply)? else { return Ok(reply) };
                shown.make_portable();
                encode(&shown)
            }
        }
    }
}

impl Api {
    /// A stream that may not have what it asks for is closed.
    pub(super) async fn serve_sibling(
        self,
        from: ComputerId,
        opening: Handing,
        mut stream: Stream,
    ) {
        match opening {
            Handing::Call(()) => {
                if socket::converse(&mut stream, Guest { api: self, from }).await.is_ok() {
                    let closing = async { stream.shutdown().await.and(stream.read_u8().await) };
                    tokio::time::timeout(LINGER, closing).await.ok();
                }
            }
            Handing::Inputs(id) => {
                let Some(handover) = self.being_sent(id, from) else { return };
                let (manifest, meter) = (handover.manifest(), Meter::default());
                // The holder hears of any failure, and says so in its reply.
                if handover.record.read().keep {
                    let memo = Memo(self.base.home.memo());
                    transfer::send_to_keep(stream, &manifest, memo, None, &meter).await.ok();
                } else {
                    transfer::send(stream, &manifest, &meter).await.ok();
                }
            }
            Handing::Image((id, name)) => {
                let images = self.being_sent(id, from).map(|it| it.record.read().images.clone());
                let Some(image) = images.into_iter().flatten().find(|it| it.name() == name) else {
                    return;
                };
                let spec = JobSpec::new(image, Vec::new());
                images::serve(&self.base.sandbox, &spec, Trust::Own, None, stream, |_| ()).await;
            }
            Handing::Outputs(job) => self.send_parcel(from, job, stream).await,
        }
    }

    fn being_sent(&self, id: JobId, to: ComputerId) -> Option<Arc<Handover>> {
        self.base.handovers.handed.get(id).filter(|handover| {
            let handed = handover.record.read();
            handed.holder == to && handed.state == State::Sending && !handed.cancelled
        })
    }
}
