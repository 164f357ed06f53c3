//! The submitter's side of an image stream. It serves that job's image, and no other.

use std::io;
use std::pin::pin;
use std::time::Duration;

use content::own_peers::OwnPeers;
use os::frames::Stream;
use protocol::codec::cbor::OrDefault;
use protocol::hint::Notice;
use protocol::ids::Sha256;
use protocol::image::{ImageMessage, ImageRef, ImageRefusal, Name, Platform, recipe_key};
use protocol::job::JobSpec;
use protocol::sharing::Taker;
use protocol::units::Bytes;
use sandbox::Sandbox;
use sandbox::image::{Access, Freshness, Image, Images, Label};
use tokio::sync::watch;

use super::exchange;
use super::exchange::Expected;
use super::own_peers::Uploads;

/// How often a waiting worker is told the progress of a pull. This also serves as a heartbeat.
const REPORT_EVERY: Duration = Duration::from_millis(250);

/// Whose computer a job's worker is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// A full one of this keyring.
    Own,
    /// A member's, or a limited one. An image that it builds is not accepted, because own jobs would
    /// later run on it.
    Member,
}

/// Answers the worker of `spec` until it is done or gone. `sent` gets the size of each piece that
/// is sent. An own computer has a `taker`, and may be referred to another for a layer.
pub async fn serve(
    sandbox: &Sandbox,
    spec: &JobSpec,
    trust: Trust,
    taker: Option<(&Uploads, Taker)>,
    stream: Stream,
    sent: impl Fn(u64),
) {
    if let Err(error) =
        answer(sandbox.images(), spec, trust, taker, &Access::of_user(), stream, sent).await
    {
        tracing::debug!(kind = ?error.kind(), "an image stream broke off");
    }
}

pub(super) async fn answer(
    images: &Images,
    spec: &JobSpec,
    trust: Trust,
    taker: Option<(&Uploads, Taker)>,
    access: &Access,
    mut stream: Stream,
    sent: impl Fn(u64),
) -> io::Result<()> {
    let found = match (exchange::hear(&mut stream).await?, &spec.image) {
        (ImageMessage::WantImage(_), ImageRef::Host) => Err(ImageRefusal::NoImage),
        (ImageMessage::WantImage(_), ImageRef::Held { name, id, .. }) => {
            images.get(*id).ok_or_else(|| ImageRefusal::Removed(name.clone()))
        }
        (ImageMessage::WantImage(platform), ImageRef::Registry { name }) => match name.parse() {
            Ok(name) => pull(images, &name, &platform, access, &mut stream).await?,
            Err(error) => Err(ImageRefusal::Pull(format!("{error}").into())),
        },
        (ImageMessage::WantBuilt(base), _) => {
            // Otherwise a member could name another image on which the same step was run.
            let label =
                recipe(spec, base).filter(|_| trust == Trust::Own || is_base(images, spec, base));
            let image = label.and_then(|label| images.find(&label));
            image.ok_or(ImageRefusal::NotBuilt)
        }
        (ImageMessage::Built(base), _) if trust == Trust::Own => {
            return take_built(images, recipe(spec, base), stream).await;
        }
        (ImageMessage::WantInstalled(base), _) => {
            let label = installed(spec, base).filter(|_| trust == Trust::Own);
            let image = label.and_then(|label| images.find(&label));
            image.ok_or(ImageRefusal::NotBuilt)
        }
        (ImageMessage::Installed(base), _) if trust == Trust::Own => {
            return take_built(images, installed(spec, base), stream).await;
        }
        _ => return Err(exchange::out_of_turn()),
    };
    match found {
        Ok(image) => exchange::give(&mut stream, &image, taker, sent).await,
        Err(why) => exchange::say(&mut stream, ImageMessage::Refused(OrDefault(why))).await,
    }
}

/// Stores the image that the worker offers under `label`. With none, the job has no such step.
async fn take_built(images: &Images, label: Option<Label>, mut stream: Stream) -> io::Result<()> {
    let label = label.ok_or_else(exchange::out_of_turn)?;
    let expected = Expected { id: None, platform: None, label };
    let taken =
        exchange::take(&mut stream, images, expected, &OwnPeers::default(), |_, _| ()).await;
    taken.map(drop).map_err(io::Error::other)
}

/// The label of `base` with the job's packages.
fn installed(spec: &JobSpec, base: Sha256) -> Option<Label> {
    spec.install.as_ref().map(|install| Label::Recipe(install.key(base)))
}

/// The label of what the job's set-up step makes of `base`, if that can be the job's image.
fn recipe(spec: &JobSpec, base: Sha256) -> Option<Label> {
    match &spec.image {
        ImageRef::Held { id, .. } if *id != base => None,
        _ => Some(Label::Recipe(recipe_key(base, spec.setup.as_ref()?, &spec.setup_files))),
    }
}

/// Whether this computer knows `id` to be the image that `spec` names.
fn is_base(images: &Images, spec: &JobSpec, id: Sha256) -> bool {
    match &spec.image {
        ImageRef::Host => false,
        ImageRef::Held { id: held, .. } => *held == id,
        ImageRef::Registry { name } => name.parse().map(Label::Pulled).is_ok_and(|label| {
            images.list().iter().any(|image| image.id == id && image.labels.contains(&label))
        }),
    }
}

/// Pulls on the worker's behalf, and keeps it informed.
async fn pull(
    images: &Images,
    name: &Name,
    platform: &Platform,
    access: &Access,
    stream: &mut Stream,
) -> io::Result<Result<Image, ImageRefusal>> {
    let progress = watch::Sender::new((Bytes::ZERO, Bytes::ZERO));
    let note = |done, total| {
        progress.send_replace((Bytes(done), Bytes(total)));
    };
    let mut pull = pin!(images.pull(name, platform, access, Freshness::Recent, note));
    loop {
        if let Ok(result) = tokio::time::timeout(REPORT_EVERY, &mut pull).await {
            return Ok(result.map_err(|error| ImageRefusal::Pull(Notice::of(&error))));
        }
        let so_far = *progress.borrow();
        exchange::say(stream, ImageMessage::Pulling(so_far)).await?;
    }
}
