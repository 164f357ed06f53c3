//! Resolves an image's name on the submitter, at the moment when a job is submitted.

use std::collections::BTreeSet;

use api::{Activity, ErrorKind, Progress, Update, Updates};
use protocol::image::{ImageRef, Name, Platform, recipe_key};
use protocol::job::JobSpec;
use sandbox::Sandbox;
use sandbox::image::{Access, Image, ImageError, Label};

use super::engine;

/// The image that `name` stands for: `host`, else one that was imported, else one in this
/// computer's engine, else one in a registry. `workers` are the platforms that the job may run on.
/// It uses the network only if the engine's copy does not serve them all, or cannot be exported.
pub async fn resolve(
    sandbox: &Sandbox,
    name: Option<&str>,
    workers: impl FnOnce() -> BTreeSet<Platform>,
    updates: &Updates,
) -> Result<ImageRef, api::Error> {
    let Some(text) = name.filter(|name| *name != ImageRef::HOST) else {
        return Ok(ImageRef::Host);
    };
    let (images, name) = (sandbox.images(), parse_name(text)?);
    let held = match images.find(&Label::Imported(name.clone())) {
        Some(image) => Some(image),
        None => match engine::find(sandbox, name, updates).await {
            Some(found) => match found.for_all(images, &workers(), text).await {
                Some(in_registry) => return Ok(in_registry),
                None => Some(found.copy(images, updates).await?),
            },
            None => None,
        },
    };
    let name = text.to_owned();
    Ok(match held {
        Some(image) => ImageRef::Held { name, id: image.id(), platform: image.platform().clone() },
        None => ImageRef::Registry { name },
    })
}

/// Pins a registry's image to the digest that its tag has now. Returns false if the registry does
/// not answer, so that `image` may still change.
pub async fn pin(sandbox: &Sandbox, image: &mut ImageRef) -> bool {
    let ImageRef::Registry { name: text } = image else { return true };
    let Ok(name) = text.parse::<Name>() else { return false };
    let digest = sandbox.images().digest_of(&name, &Access::of_user()).await;
    if let (Ok(digest), None) = (&digest, name.digest()) {
        *text = format!("{text}@sha256:{digest}");
    }
    digest.is_ok()
}

/// The image that a runtime's own set-up step builds, if this computer has it. `None` if the user
/// has added to that step, because the result may then contain secrets.
pub fn ready(sandbox: &Sandbox, spec: &JobSpec) -> Option<ImageRef> {
    let setup = spec.setup.as_ref().filter(|setup| {
        spec.code.is_some_and(|code| code.host_will_do)
            || (crate::runtimes::named::is_recipe(setup) && spec.setup_files.is_empty())
    })?;
    let (images, name) = (sandbox.images(), spec.image.name());
    let bases = match &spec.image {
        ImageRef::Host => return None,
        ImageRef::Held { id, .. } => vec![*id],
        ImageRef::Registry { .. } => {
            let name: Name = name.parse().ok()?;
            let labels = [Label::Pulled(name.clone()), Label::Received(name)];
            labels.iter().filter_map(|label| Some(images.find(label)?.id())).collect()
        }
    };
    let built = bases
        .into_iter()
        .find_map(|id| images.find(&Label::Recipe(recipe_key(id, setup, &spec.setup_files))))?;
    Some(ImageRef::Held { name: name.into(), id: built.id(), platform: built.platform().clone() })
}

/// Keeps a job's image in the submitter's store for as long as the returned lease lives.
pub fn hold(sandbox: &Sandbox, image: &ImageRef) -> Option<Image> {
    match image {
        ImageRef::Held { id, .. } => sandbox.images().get(*id),
        _ => None,
    }
}

/// Reads a name that a person typed for an image other than `host`.
pub fn parse_name(text: &str) -> Result<Name, api::Error> {
    let name: Name = text.parse().map_err(|error| ErrorKind::Usage.because(error))?;
    if ImageRef::HOST.parse().as_ref() == Ok(&name) {
        let why = "`host` stands for a worker's own system folders; choose another name";
        return Err(ErrorKind::Usage.because(why));
    }
    Ok(name)
}

/// Reports an image's progress to a caller. A slow caller misses some updates.
pub fn reporter(updates: &Updates) -> impl Fn(u64, u64) {
    |done_bytes, total_bytes| {
        let activity = Activity::Image;
        let progress = Progress { activity, computer: None, done_bytes, total_bytes };
        updates.try_send(Update::Progress(progress)).ok();
    }
}

/// Converts `error` for the API.
pub fn refusal(error: ImageError) -> api::Error {
    let kind = match error {
        ImageError::Unknown(_) => ErrorKind::NotFound,
        ImageError::InUse(_) => ErrorKind::Conflict,
        _ => ErrorKind::Image,
    };
    kind.caused_by(error)
}
