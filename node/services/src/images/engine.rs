//! Takes a job's image from the submitter's Docker or Podman, or from the registry where the engine
//! got it. A registry is asked by digest, so a tag that has moved since changes nothing.

use std::collections::BTreeSet;

use api::{Error, ErrorKind, Update, Updates};
use protocol::hint;
use protocol::hint::Action;
use protocol::ids::{Blake3, Sha256};
use protocol::image::{ImageRef, Name, Platform};
use sandbox::Sandbox;
use sandbox::engine::{Client, EngineError, EngineImage};
use sandbox::image::{Access, Freshness, Image, ImageError, Images, Label};

use super::{refusal, reporter};

/// How many of an image's registry names are tried.
const MAX_ORIGINS: usize = 4;

/// An image that the engine has under the name of a job's image.
pub(super) struct Found {
    client: Client,
    name: Name,
    image: EngineImage,
}

/// The engine is asked every time, so that an image that was rebuilt under its old tag is noticed.
pub(super) async fn find(sandbox: &Sandbox, name: Name, updates: &Updates) -> Option<Found> {
    let lookup = async {
        let client = sandbox.engine_client().await?;
        Ok(client.image(&name.to_string()).await?.map(|image| (client, image)))
    };
    let (client, mut image) = match lookup.await {
        Ok(found) => found?,
        Err(EngineError::Absent) => return None,
        Err(error) => {
            let note = format!("looking for {name} in its registry only, because {error}");
            updates.send(Update::Note(note)).await.ok();
            return None;
        }
    };
    image.origins.sort_by_key(|origin| !is_same_repository(origin, &name));
    image.origins.truncate(MAX_ORIGINS);
    Some(Found { client, name, image })
}

fn is_same_repository(one: &Name, other: &Name) -> bool {
    (one.registry(), one.repository()) == (other.registry(), other.repository())
}

impl Found {
    /// The image in its registry, if the engine's copy would leave out some of the `workers` and the
    /// registry has it for all of them. `typed` is the name as the user gave it.
    pub async fn for_all(
        &self,
        images: &Images,
        workers: &BTreeSet<Platform>,
        typed: &str,
    ) -> Option<ImageRef> {
        if workers.iter().all(|platform| *platform == self.image.platform) {
            return None;
        }
        for origin in &self.image.origins {
            if images.platforms_of(origin, &Access::of_user()).await.is_superset(workers) {
                let name = match self.name.digest() {
                    None if is_same_repository(origin, &self.name) => {
                        format!("{typed}@{}", origin.reference())
                    }
                    _ => origin.to_string(),
                };
                return Some(ImageRef::Registry { name });
            }
        }
        None
    }

    /// The copy in `images`, which is made if there is none.
    pub async fn copy(&self, images: &Images, updates: &Updates) -> Result<Image, Error> {
        let id = self.image.id;
        let label = Label::Engine { name: self.name.clone(), id };
        // Lock on a hash of the id, because the id itself is locked while the image is unpacked.
        let _turn = images.turn(Sha256(Blake3::of(&id.0).0)).await;
        if let Some(image) = images.find(&label) {
            return Ok(image);
        }
        let image = match images.get(id) {
            Some(image) => image,
            None => {
                let archive = self.client.export(id);
                match images.import_stream(archive, label.clone(), reporter(updates)).await {
                    // Docker's containerd store fails an export, or leaves layers out of it, once
                    // it has dropped the packed form of a layer.
                    Err(error @ (ImageError::Source(_) | ImageError::Malformed(_))) => {
                        self.pull(images, &error, updates).await?
                    }
                    imported => return imported.map_err(refusal),
                }
            }
        };
        images.label(&image, label).await.map_err(refusal)?;
        Ok(image)
    }

    /// Pulls the same image in place of an export that failed with `cause`.
    async fn pull(
        &self,
        images: &Images,
        cause: &ImageError,
        updates: &Updates,
    ) -> Result<Image, Error> {
        let (platform, access) = (&self.image.platform, Access::of_user());
        let mut message = format!("the container engine cannot export {}: {cause}", self.name);
        for origin in &self.image.origins {
            match images.pull(origin, platform, &access, Freshness::Recent, reporter(updates)).await
            {
                Ok(image) => return Ok(image),
                Err(error) if error.is_fault() => return Err(refusal(error)),
                Err(error) => message += &format!("; and {error}"),
            }
        }
        let hint = hint!["build or pull it again, or bring it with ", Action::ImportImage];
        Err(ErrorKind::Image.because(message).with_hint(hint))
    }
}
