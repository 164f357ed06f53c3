//! The worker's side: from a job's [`ImageRef`] to a root file system.

use std::io;

use api::Activity;
use content::own_peers::OwnPeers;
use futures::future::BoxFuture;
use os::frames::Stream;
use protocol::hint::Notice;
use protocol::ids::{Blake3, Sha256};
use protocol::image::{BuildStep, ImageMessage, ImageRef, Name, NameError, Platform};
use protocol::job::JobSpec;
use sandbox::Sandbox;
use sandbox::image::{Access, Freshness, Image, ImageError, Images, Label, Root, Stores};

use super::exchange::Expected;
use super::lent::{Whose, store_for};
use super::{exchange, lent};

/// Why a worker has no image for a job. Only [`Self::Link`] is free of the job's text, and so safe
/// to log.
#[derive(Debug, thiserror::Error)]
pub enum ObtainError {
    /// The submitter could not be reached. A later try resumes from what has arrived.
    #[error("the link to the submitter broke: {0}")]
    Link(#[from] io::Error),
    /// The image is at fault, and would be on any computer.
    #[error("{}", .0.text)]
    Image(Notice),
    /// This computer is at fault.
    #[error("{0}")]
    Fault(String),
}

impl From<ImageError> for ObtainError {
    fn from(error: ImageError) -> Self {
        if error.is_fault() {
            Self::Fault(error.to_string())
        } else {
            Self::Image(Notice::of(&error))
        }
    }
}

impl From<NameError> for ObtainError {
    fn from(error: NameError) -> Self {
        Self::Image(error.to_string().into())
    }
}

/// The computers from which a worker can get an image.
pub trait Open {
    /// A fresh stream to the job's submitter, which [`super::serve`]s that job at its other end.
    fn stream(&self) -> BoxFuture<'static, io::Result<Stream>>;

    /// The own peers to ask for a layer before the submitter.
    fn own_peers(&self) -> OwnPeers {
        OwnPeers::default()
    }
}

impl<F: Fn() -> BoxFuture<'static, io::Result<Stream>>> Open for F {
    fn stream(&self) -> BoxFuture<'static, io::Result<Stream>> {
        self()
    }
}

/// A way to the submitter, and the other workers that may have its layers.
pub struct WithOwnPeers<O>(pub O, pub OwnPeers);

impl<O: Open> Open for WithOwnPeers<O> {
    fn stream(&self) -> BoxFuture<'static, io::Result<Stream>> {
        self.0.stream()
    }

    fn own_peers(&self) -> OwnPeers {
        self.1.clone()
    }
}

/// The root file system of `spec`, before any set-up step.
///
/// `progress` gets the bytes done and the total, which is 0 if unknown. Dropping the future cancels
/// it, and keeps what has arrived for as long as [`store_for`] says.
pub async fn obtain(
    sandbox: &Sandbox,
    spec: &JobSpec,
    whose: &Whose,
    open: &impl Open,
    progress: impl Fn(Activity, u64, u64),
) -> Result<Root, ObtainError> {
    let progress = |done, total| progress(Activity::Image, done, total);
    let root = fetch(sandbox.stores(), spec, whose, &Access::of_user(), open, &progress).await?;
    // Unpack now, in parallel with the transfer of the inputs. An engine unpacks for itself.
    let abilities = sandbox.abilities().borrow().clone();
    let unpacks = abilities.runs_in_builtin(spec.wants.gpus.unwrap_or_default())
        && abilities.no_images.is_none();
    if let Root::Image(image) = &root
        && unpacks
        && spec.setup.is_none()
    {
        image.rootfs_for(spec.launch.user.as_deref()).await?;
    }
    Ok(root)
}

/// The image that `spec` names. If it has a set-up step, the image is in the job's [`store_for`].
pub(super) async fn fetch(
    stores: &Stores,
    spec: &JobSpec,
    whose: &Whose,
    access: &Access,
    open: &impl Open,
    progress: &impl Fn(u64, u64),
) -> Result<Root, ObtainError> {
    let store = || store_for(stores, spec, whose);
    let image = match (&spec.image, whose) {
        (ImageRef::Host, _) => return Ok(Root::Host),
        (ImageRef::Held { name, id, platform }, _) => {
            ImageError::check_platform(platform, &Platform::native())?;
            let images = &store().await?;
            match images.get(*id) {
                Some(image) => image,
                None => from_submitter(images, name.parse()?, Some(*id), open, progress).await?,
            }
        }
        (ImageRef::Registry { name }, Whose::Own) => {
            from_registry(stores.own(), name.parse()?, access, open, progress).await?
        }
        (ImageRef::Registry { name }, Whose::Member { registries, .. }) => {
            let name = name.parse()?;
            match lent::public(stores, &name, registries, access, progress).await? {
                Some(image) if spec.setup.is_none() => image,
                Some(base) => store().await?.adopt(&base, Label::Pulled(name)).await?,
                None => from_submitter(&store().await?, name, None, open, progress).await?,
            }
        }
    };
    Ok(Root::Image(image))
}

async fn from_registry(
    images: &Images,
    name: Name,
    access: &Access,
    open: &impl Open,
    progress: &impl Fn(u64, u64),
) -> Result<Image, ObtainError> {
    let platform = Platform::native();
    let pull = || images.pull(&name, &platform, access, Freshness::Recent, progress);
    let ask = || from_submitter(images, name.clone(), None, open, progress);
    // Whoever wrote `localhost:5000` meant their own computer, not this one.
    if name.is_on_loopback() {
        return ask().await;
    }
    // An image that had to come from a submitter before most likely has to again.
    let came_before = images.find(&Label::Received(name.clone())).is_some();
    if came_before {
        return match ask().await {
            Err(refusal @ ObtainError::Image(_)) => pull().await.map_err(|_| refusal),
            result => result,
        };
    }
    let own = match pull().await {
        Err(ImageError::Pull(own)) => own.to_string(),
        result => return Ok(result?),
    };
    // The submitter has the user's credentials, so its error is the more useful one.
    ask().await.map_err(|error| match error {
        ObtainError::Image(theirs) if theirs.text != own => {
            let text = format!("{} (the worker tried too: {own})", theirs.text);
            ObtainError::Image(Notice { text, ..theirs })
        }
        error => error,
    })
}

async fn from_submitter(
    images: &Images,
    name: Name,
    id: Option<Sha256>,
    open: &impl Open,
    progress: &impl Fn(u64, u64),
) -> Result<Image, ObtainError> {
    progress(0, 0);
    let mut stream = open.stream().await?;
    exchange::say(&mut stream, ImageMessage::WantImage(Platform::native())).await?;
    let expected =
        Expected { id, platform: Some(Platform::native()), label: Label::Received(name) };
    exchange::take(&mut stream, images, expected, &open.own_peers(), progress).await
}

/// The result of running `step`, which has this recipe `key`, on `base`. It comes from the local
/// store, else from the submitter, else from `build`, which stores it under `key`. An image that is
/// built here is sent to the submitter, so that no other worker has to build it. A worker
/// whose jobs have `many_users` takes no image that was built with one.
pub async fn built(
    base: &Image,
    (step, key): (BuildStep, Blake3),
    many_users: bool,
    open: &impl Open,
    progress: &impl Fn(u64, u64),
    build: impl Future<Output = Result<Image, ObtainError>>,
) -> Result<Image, ObtainError> {
    let images = base.store();
    let label = Label::Recipe(key);
    let turn = images.turn(Sha256(key.0)).await;
    let will_do = |image: &Image| !(many_users && image.is_single_user());
    if let Some(image) = images.find(&label).filter(will_do) {
        return Ok(image);
    }
    let mut stream = open.stream().await?;
    exchange::say(&mut stream, step.request(base.id())).await?;
    let expected = Expected { id: None, platform: Some(base.platform().clone()), label };
    match exchange::take(&mut stream, images, expected, &open.own_peers(), progress).await {
        Ok(image) if !will_do(&image) => drop(stream),
        Err(ObtainError::Image(_)) => drop(stream),
        result => return result,
    }

    let image = build.await?;
    drop(turn);
    let hand_over = async {
        let mut stream = open.stream().await?;
        exchange::say(&mut stream, step.announcement(base.id())).await?;
        exchange::give(&mut stream, &image, None, |_| ()).await
    };
    if let Err(error) = hand_over.await {
        tracing::debug!(kind = ?error.kind(), "the submitter did not take a built image");
    }
    Ok(image)
}
