//! Imports, pulls, lists and removes images. The work stops if its caller is cancelled.

use std::fmt::Display;
use std::path::Path;

use api::images::{
    ImageList, ImageRecord, ImportImage, ListImages, PruneImages, Pruned, PullImage, RemoveImage,
    Removed, Source,
};
use api::{Error, ErrorKind, Updates};
use os::blocking;
use protocol::image::Platform;
use protocol::text::printable;
use sandbox::Sandbox;
use sandbox::image::{Access, Freshness, Image, ImageError, Images, Label, Listed};
use tokio::fs::File;

use super::{parse_name, refusal, reporter};

#[derive(Clone)]
pub(crate) struct ImageService {
    pub sandbox: Sandbox,
}

impl ImageService {
    pub(crate) async fn import_image(
        &self,
        call: ImportImage,
        updates: &Updates,
    ) -> Result<ImageRecord, Error> {
        let (images, label) = (self.sandbox.images(), Label::Imported(parse_name(&call.name)?));
        let path = Path::new(&call.file);
        let unreadable = |cause: &dyn Display| {
            let path = printable(&path.to_string_lossy());
            ErrorKind::Input.because(format!("cannot import {path}: {cause}"))
        };
        // Checked first, because opening a pipe would wait for its writer.
        if !tokio::fs::metadata(path).await.map_err(|error| unreadable(&error))?.is_file() {
            return Err(unreadable(&"it is not a plain file; pack it into one with tar"));
        }
        let file = File::open(path).await.map_err(|error| unreadable(&error))?.into_std().await;
        added(
            images,
            images.import(file, label.clone(), reporter(updates)).await.map_err(refusal)?,
            &label,
        )
    }

    pub(crate) async fn pull_image(
        &self,
        call: PullImage,
        updates: &Updates,
    ) -> Result<ImageRecord, Error> {
        let (images, name) = (self.sandbox.images(), parse_name(&call.name)?);
        let (platform, access) = (call.platform.unwrap_or(Platform::native()), Access::of_user());
        let pull = images.pull(&name, &platform, &access, Freshness::Latest, reporter(updates));
        added(images, pull.await.map_err(refusal)?, &Label::Pulled(name.clone()))
    }

    pub(crate) async fn list_images(&self, _: ListImages, _: &Updates) -> Result<ImageList, Error> {
        let mut images = Vec::new();
        for image in self.sandbox.images().list() {
            images.extend(image.labels.iter().map(|label| record(&image, Some(label))));
            images.extend(image.labels.is_empty().then(|| record(&image, None)));
        }
        for image in self.sandbox.stores().public().list() {
            let public = |label| ImageRecord { source: Source::Public, ..record(&image, label) };
            images.extend(image.labels.iter().map(Some).map(public));
            images.extend(image.labels.is_empty().then(|| public(None)));
        }
        Ok(ImageList { images })
    }

    pub(crate) async fn remove_image(
        &self,
        call: RemoveImage,
        _: &Updates,
    ) -> Result<Removed, Error> {
        let stores = self.sandbox.stores();
        let deleted = match stores.own().remove(&call.image).await {
            Err(ImageError::Unknown(_)) => {
                stores.public().remove(&call.image).await.map_err(refusal)?
            }
            removed => removed.map_err(refusal)?,
        };
        self.sandbox.prune_engine().await;
        Ok(Removed { deleted })
    }

    pub(crate) async fn prune_images(&self, _: PruneImages, _: &Updates) -> Result<Pruned, Error> {
        let stores = self.sandbox.stores();
        let mut pruned = Pruned { deleted: Vec::new(), freed_bytes: 0 };
        for images in [stores.own().clone(), stores.public().clone()] {
            let (deleted, freed) = blocking::run(move || images.prune()).await.map_err(refusal)?;
            pruned.deleted.extend(deleted);
            pruned.freed_bytes += freed.0;
        }
        self.sandbox.prune_engine().await;
        Ok(pruned)
    }
}

fn added(images: &Images, image: Image, label: &Label) -> Result<ImageRecord, Error> {
    let id = image.id();
    // Release the lease, or the image would be listed as in use.
    drop(image);
    let listed = images.list().into_iter().find(|listed| listed.id == id);
    let listed =
        listed.ok_or_else(|| ErrorKind::Conflict.because("the image was removed at once"))?;
    Ok(record(&listed, Some(label)))
}

fn record(image: &Listed, label: Option<&Label>) -> ImageRecord {
    ImageRecord {
        name: label.and_then(Label::name).map(ToString::to_string),
        id: image.id,
        source: match label {
            Some(Label::Imported(_)) => Source::Imported,
            Some(Label::Engine { .. }) => Source::Engine,
            Some(Label::Pulled(_)) => Source::Pulled,
            Some(Label::Received(_)) => Source::Received,
            Some(Label::Recipe(_)) => Source::Setup,
            None => Source::Replaced,
        },
        platform: image.platform.to_string(),
        size_bytes: image.size.0,
        unpacked_bytes: image.unpacked_size.unwrap_or_default().0,
        last_used_at: image.last_used.try_into().unwrap_or_default(),
        in_use: image.in_use,
    }
}
