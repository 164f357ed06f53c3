//! Takes what a set-up step changed out of the engine, as a layer. The API gives a layer only as
//! part of a whole image, so one is committed, exported and removed.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek};
use std::path::{Path, PathBuf};

use bollard::errors::Error;
use bollard::models::ContainerConfig;
use bollard::query_parameters::CommitContainerOptions;
use tar::{Archive, EntryType};

use super::attempt::{Attempt, Ready};
use super::client::patient;
use super::container::Container;
use super::error::{EngineError, Step};
use super::pipes;
use crate::image::is_transient;
use crate::owners::CAPABILITY_PAX_KEY;

impl Container<'_> {
    /// Makes an image of the stopped container, and returns its id.
    pub async fn commit(&self) -> Result<String, Error> {
        let (api, container) = (patient(self.api), Some(self.name.clone()));
        let options = CommitContainerOptions { container, pause: false, ..Default::default() };
        Ok(api.commit_container(options, ContainerConfig::default()).await?.id)
    }
}

impl Attempt<'_> {
    /// Writes the stopped container's layer to [`crate::Job::layer`].
    pub async fn save_layer(&self, ready: &Ready<'_>) -> Result<(), EngineError> {
        let api = patient(self.container.api);
        let id = self.container.commit().await.step("keep what the set-up step made")?;

        let (folder, layer) = (self.job.folder.clone(), self.job.layer());
        let script = PathBuf::from(ready.script.as_deref().unwrap_or_default().trim_matches('/'));
        let saved = pipes::consume(api.export_images(&[&id]), move |archive| {
            let mut spool = BufWriter::new(tempfile::tempfile_in(folder)?);
            io::copy(archive, &mut spool)?;
            copy_top_layer(&spool.into_inner()?, &script, File::create(layer)?)
        });
        let saved = saved.await;
        self.engine.remove_image(&id).await;
        saved.step("export what the set-up step made")
    }
}

/// Copies the top layer of the `docker save` archive, without `script` and what jobs never see.
fn copy_top_layer(archive: &File, script: &Path, to: File) -> io::Result<()> {
    let manifest: serde_json::Value = serde_json::from_reader(member(archive, "manifest.json")?)?;
    let top = manifest[0]["Layers"].as_array().and_then(|layers| layers.last()?.as_str());
    let top = member(archive, top.ok_or(io::ErrorKind::InvalidData)?)?;
    let mut layer = tar::Builder::new(BufWriter::new(to));
    for entry in Archive::new(crate::image::plain(top).map_err(io::Error::other)?).entries()? {
        let mut entry = entry?;
        let (mut header, path) = (entry.header().clone(), entry.path()?.into_owned());
        if path == script || is_transient(&path) {
            continue;
        }
        let capabilities = entry.pax_extensions()?.into_iter().flatten().flatten();
        let capabilities = capabilities.filter(|it| it.key() == Ok(CAPABILITY_PAX_KEY));
        layer
            .append_pax_extensions(capabilities.map(|it| (CAPABILITY_PAX_KEY, it.value_bytes())))?;
        match entry.link_name()? {
            Some(target) => layer.append_link(&mut header, path, target)?,
            None => {
                // The engine's header may be too narrow for a size that it gave separately.
                header.set_size(entry.size());
                layer.append_data(&mut header, path, &mut entry)?;
            }
        }
    }
    layer.into_inner()?.into_inner()?;
    Ok(())
}

/// The file called `name` in the tar `archive`.
fn member<'a>(mut archive: &'a File, name: &str) -> io::Result<io::Take<&'a File>> {
    archive.rewind()?;
    for entry in Archive::new(archive).entries_with_seek()? {
        let entry = entry?;
        if entry.header().entry_type() == EntryType::Regular && entry.path()? == Path::new(name) {
            archive.seek(io::SeekFrom::Start(entry.raw_file_position()))?;
            return Ok(archive.take(entry.size()));
        }
    }
    Err(io::Error::other("the engine's archive lacks a part"))
}
