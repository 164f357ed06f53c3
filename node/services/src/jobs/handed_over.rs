//! What a hand-over decides about a job: its image, and the computer that must not run it.

use std::time::Duration;

use api::jobs::Out;
use api::{Error, ErrorKind, Updates};
use protocol::hint;
use protocol::hint::{Action, Param};
use protocol::ids::ComputerId;
use protocol::image::ImageRef;
use protocol::text::printable;
use tokio::time::sleep;

use super::JobService;
use crate::images;

impl JobService {
    /// Resolves the image `name`. For a job that was handed to this computer, the origin has done so.
    pub(crate) async fn image_for(
        &self,
        name: Option<&str>,
        out: &Out,
        updates: &Updates,
    ) -> Result<ImageRef, Error> {
        let holding = out.held().and_then(|id| self.custody.held.get(id));
        let handed = holding.and_then(|holding| {
            holding.record.read().images.iter().find(|image| Some(image.name()) == name).cloned()
        });
        match handed {
            Some(image) => Ok(image),
            None => self.resolve_image(name, updates).await,
        }
    }

    /// What `name` stands for on this computer, for the workers that it knows.
    pub(crate) async fn resolve_image(
        &self,
        name: Option<&str>,
        updates: &Updates,
    ) -> Result<ImageRef, Error> {
        let workers = || self.daemon.get().submitting.inspect(|machine, _| machine.platforms());
        images::resolve(&self.sandbox, name, workers, updates).await
    }

    /// The origin of a job that is handed over: this computer with `--via`, or the one that sent it.
    pub(crate) async fn away(
        &self,
        via: Option<&str>,
        out: &Out,
    ) -> Result<Option<ComputerId>, Error> {
        if let Some(name) = via {
            return self.holder_named(name).await.map(|_| Some(self.daemon.get().mesh.me()));
        }
        let holding = out.held().map(|id| self.custody.holding(id)).transpose()?;
        Ok(holding.map(|holding| holding.record.read().origin))
    }

    /// The computer that `--via` names, if it can take work now.
    pub(crate) async fn holder_named(&self, name: &str) -> Result<ComputerId, Error> {
        let daemon = self.daemon.get();
        let is_a_members = || {
            daemon.submitting.inspect(|machine, _| {
                let mut lenders = machine.fleet().values().filter(|it| it.lender.is_some());
                let is_it = |known: &str| known.to_lowercase() == name.to_lowercase();
                lenders.any(|it| is_it(&it.name) || it.name.split('/').any(is_it))
            })
        };
        let shown = printable(name);
        match self.computer_named(name) {
            Err(_) if is_a_members() => Err(ErrorKind::Usage
                .because(format_args!("{shown} is a member's computer, and cannot take work over"))
                .with_hint(hint!["name one of yours, which can then use members' computers"])),
            Err(unknown) => Err(unknown),
            Ok(id) if id == daemon.mesh.me() => Err(ErrorKind::Usage
                .because(format_args!("{shown} is this computer"))
                .with_hint(hint!["name another that stays on, or drop ", Param::Via])),
            Ok(id) if !daemon.mesh.is_full_peer(id) => Err(ErrorKind::NotAllowed
                .because(format_args!("a hand-over to {shown} needs the role `full` at both ends"))
                .with_hint(hint![Action::Status, " shows each computer's role"])),
            Ok(id) if self.reach(id, AWAIT_FIRST_LINK).await => Ok(id),
            Ok(_) => {
                Err(ErrorKind::Conflict.because(format_args!("{shown} is offline")).with_hint(
                    hint!["start pitchin there, or name another computer from ", Action::Status],
                ))
            }
        }
    }

    /// Whether there is a link to `peer`. It waits for one until the node is `warm_up` old.
    pub(crate) async fn reach(&self, peer: ComputerId, warm_up: Duration) -> bool {
        let is_linked = || self.daemon.get().mesh.is_connected(peer);
        while !is_linked() && self.custody.since.elapsed() < warm_up {
            sleep(Duration::from_millis(20)).await;
        }
        is_linked()
    }
}

/// How long a node that has just started waits for a link to an own computer that it needs.
pub(crate) const AWAIT_FIRST_LINK: Duration = Duration::from_secs(10);
