//! The answers about hand-overs: `--via`, on the origin, on the holder and on any other own computer.
//!
//! The holder runs an ordinary job or batch, whose inputs lie in its home and whose outputs stay
//! there, each job's apart. The origin fetches those, and merges them as it would its own.

mod ask;
mod collect;
mod forward;
mod guest;
mod hand;
mod hold;
mod list;
mod parcels;
mod release;
mod route;
mod save;
mod sibling;
mod tend;

use std::io;
use std::time::Duration;

use protocol::ids::ComputerId;
use protocol::image::ImageRef;
use protocol::text::printable;

use super::Api;
use crate::api::jobs::Out;
use crate::api::{Error, ErrorKind, Updates};
use crate::images;
use crate::via::Knocks;

/// How long a node that has just started waits for the computer that it is to hand work to.
const AWAIT_HOLDER: Duration = Duration::from_secs(10);

impl Api {
    /// Takes up both sides' hand-overs, and starts to answer siblings.
    pub(super) fn resume_handovers(&self, mut knocks: Knocks) {
        let open = self.base.handovers.handed.all().into_iter();
        open.filter(|it| !it.record.read().closed).for_each(|it| self.tend_handover(it));
        tokio::spawn(self.clone().keep_reviewing());
        let api = self.clone();
        tokio::spawn(async move {
            while let Some((from, opening, stream)) = knocks.recv().await {
                tokio::spawn(api.clone().serve_sibling(from, opening, stream));
            }
        });
    }

    /// The image that `name` stands for. In a job that was handed here, the origin has said which.
    pub(super) async fn image_for(
        &self,
        name: Option<&str>,
        out: &Out,
        updates: &Updates,
    ) -> Result<ImageRef, Error> {
        let holding = out.held().and_then(|id| self.base.handovers.held.get(id));
        let handed = holding.and_then(|holding| {
            holding.record.read().images.iter().find(|image| Some(image.name()) == name).cloned()
        });
        match handed {
            Some(image) => Ok(image),
            None => images::resolve(&self.base.sandbox, name, updates).await,
        }
    }

    /// The computer that hands a job over, or has.
    pub(super) async fn away(
        &self,
        via: Option<&str>,
        out: &Out,
    ) -> Result<Option<ComputerId>, Error> {
        if let Some(name) = via {
            return self.holder_named(name).await.map(|_| Some(self.daemon().mesh.me()));
        }
        let holding = out.held().map(|id| self.base.handovers.holding(id)).transpose()?;
        Ok(holding.map(|holding| holding.record.read().origin))
    }

    /// The computer that `--via` names, if it can take work now.
    async fn holder_named(&self, name: &str) -> Result<ComputerId, Error> {
        let daemon = self.daemon();
        let is_a_members = || {
            daemon.submitting.inspect(|machine, _| {
                let mut lenders = machine.fleet().values().filter(|it| it.lender.is_some());
                let is_it = |known: &str| known.to_lowercase() == name.to_lowercase();
                lenders.any(|it| is_it(&it.name) || it.name.split('/').any(is_it))
            })
        };
        let shown = printable(name);
        match self.computer_named(name) {
            Err(_) if is_a_members() => Err(ErrorKind::Usage.because(format_args!(
                "{shown} is a member's computer, and --via takes only one of yours; that one can \
                 then hire members"
            ))),
            Err(unknown) => Err(unknown),
            Ok(id) if id == daemon.mesh.me() => Err(ErrorKind::Usage.because(format_args!(
                "{shown} is this computer; name another that stays on, or drop --via"
            ))),
            Ok(id) if self.reach(id, AWAIT_HOLDER).await => Ok(id),
            Ok(_) => Err(ErrorKind::Conflict.because(format_args!(
                "{shown} is offline; start pitchin there, or name another computer from \
                 `pitchin status`"
            ))),
        }
    }

    /// What an own computer is called, unless it has left the keyring.
    fn name_of(&self, id: ComputerId) -> Option<String> {
        let members = self.daemon().mesh.view().members;
        members.into_iter().find(|member| member.id == id).map(|member| member.name)
    }

    fn own_name(&self) -> String {
        self.name_of(self.daemon().mesh.me()).unwrap_or_default()
    }
}

fn cannot_record(error: io::Error) -> Error {
    ErrorKind::Node.because(format_args!("cannot record the hand-over in pitchin's home: {error}"))
}

/// For a call whose updates nobody wants.
fn unheard() -> Updates {
    tokio::sync::mpsc::channel(1).0
}
