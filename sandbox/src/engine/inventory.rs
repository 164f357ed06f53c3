//! This node's images and containers in the engine, which all carry its label.
//!
//! An image is loaded from the store on first need, and leaves the engine after it has left the
//! store, so the store's bound holds for both. The copy has the same layers under a bare
//! configuration: it shares their space with the user's own image without being that image, and
//! no `VOLUME` or `HEALTHCHECK` reaches the engine.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;

use bollard::models::{ContainerCreateBody, ImageSummary};
use bollard::query_parameters::{
    ImportImageOptions, ListContainersOptions, ListImagesOptions, RemoveImageOptions,
};
use futures::TryStreamExt;
use protocol::ids::Sha256;
use protocol::job::Ending;
use serde_json::json;

use super::client::patient;
use super::container::{Container, Found, retry_unparsable};
use super::error::{EngineError, Step};
use super::{Engine, files, os, pipes};
use crate::Job;
use crate::image::{Image, ImageError};
use crate::process::{Process, Purpose};
use crate::user_database::UserDatabase;

const NODE: &str = "pitchin.node";
const IMAGE: &str = "pitchin.image";
/// On a container, and so on an image that was committed from one.
const JOB: &str = "pitchin.job";
/// On a persistent container, and so on its snapshots. Its value is the sandbox's name.
const PERSISTENT: &str = "pitchin.persistent";
const LIST_TRIES: usize = 5;

/// What must be read from an image's files before its container can be created.
#[derive(Debug, Clone, Default)]
pub(super) struct ImageFacts {
    pub has_shell: bool,
    pub passwd: String,
    pub group: String,
}

impl ImageFacts {
    pub async fn read(container: &Container<'_>) -> Result<Self, EngineError> {
        Ok(Self {
            has_shell: container.stat("/bin/sh").await?.is_some(),
            passwd: read_accounts(container, "/etc/passwd").await?,
            group: read_accounts(container, "/etc/group").await?,
        })
    }

    /// The process that `job` runs on `image`, from which these facts were read.
    pub fn process(self, job: &Job, image: &Image, purpose: Purpose) -> Result<Process, Ending> {
        let accounts = UserDatabase::new(self.passwd, self.group);
        Process::new(job, &purpose.config(image.config()), &accounts)
    }
}

/// The text of the file at `path`, which is empty if there is none.
async fn read_accounts(container: &Container<'_>, path: &str) -> Result<String, EngineError> {
    let path = match container.stat(path).await? {
        None => return Ok(String::new()),
        Some(Found::Link(target)) => target,
        Some(Found::Other) => path.into(),
    };
    container.fetch(&path, files::first_text).await.step("read the image's users")
}

impl Engine {
    /// The container for the job called `job`.
    pub(super) fn container(&self, job: &str) -> Container<'_> {
        Container { api: &self.client.api, name: format!("pitchin-{}-{job}", self.node) }
    }

    /// The start of every request for a container.
    pub(super) fn bare_request(&self, image: &Image, job: &str) -> ContainerCreateBody {
        let labels = [(NODE.into(), self.node.clone()), (JOB.into(), job.into())];
        let (image, labels) = (Some(self.tag(image.id())), Some(labels.into()));
        ContainerCreateBody { image, labels, ..Default::default() }
    }

    /// The start of the request for the container in which `job` runs.
    pub(super) fn job_request(&self, image: &Image, job: &Job) -> ContainerCreateBody {
        let mut request = self.bare_request(image, &job.name);
        if job.mode.persistent {
            request.labels.get_or_insert_default().insert(PERSISTENT.into(), job.name.clone());
        }
        request
    }

    /// Makes sure that the engine has `image`.
    pub(super) async fn load(&self, image: &Image) -> Result<(), EngineError> {
        let tag = self.tag(image.id());
        let is_loaded = async || {
            let _steady = self.pruning.read().await;
            self.client.image(&tag).await.map(|found| found.is_some())
        };
        if is_loaded().await? {
            return Ok(());
        }
        let _turn = self.loading.lock().await;
        if is_loaded().await? {
            return Ok(());
        }
        self.prune().await?;
        let (needed, disk) = (image.unpacked_size(), self.disk.as_ref().unwrap_or(&self.state));
        let free = os::free_space(disk).map_or(needed, |free| free - self.disk_reserve);
        if free < needed {
            return Err(io::Error::other(ImageError::NoRoom { needed, free }))
                .step("load the image");
        }
        let diff_ids = image.layers().iter().map(|layer| format!("sha256:{}", layer.diff_id()));
        let config = json!({
            "architecture": image.platform().architecture,
            "os": image.platform().os,
            "created": "1970-01-01T00:00:00Z",
            "config": { "Labels": { NODE: self.node, IMAGE: image.id() } },
            "rootfs": { "type": "layers", "diff_ids": diff_ids.collect::<Vec<_>>() },
        });
        let image = image.clone();
        let (archive, written) = pipes::produce(move |to| {
            match image.export_as(config.to_string().as_bytes(), &[&tag], to) {
                Err(ImageError::Store(error)) => Err(error),
                result => result.map_err(io::Error::other),
            }
        });
        let options = ImportImageOptions { quiet: true, platform: None };
        let news = patient(&self.client.api).import_image_stream(options, archive, None);
        let loaded = news.try_for_each(async |_| Ok(())).await;
        written.await.step("read the image")?;
        loaded.step("load the image")
    }

    /// Reads them once, from a container of the job's name that is never started.
    pub(super) async fn facts(&self, image: &Image, job: &str) -> Result<ImageFacts, EngineError> {
        if let Some(facts) = self.facts.lock().await.get(&image.id()) {
            return Ok(facts.clone());
        }
        let container = self.container(job);
        let (entrypoint, network_disabled) = (Some(vec!["/none".into()]), Some(true));
        let request = self.bare_request(image, job);
        container.create(ContainerCreateBody { entrypoint, network_disabled, ..request }).await?;
        let facts = ImageFacts::read(&container).await?;
        container.remove().await?;
        self.facts.lock().await.insert(image.id(), facts.clone());
        Ok(facts)
    }

    /// Removes the copies of images that no store holds any longer. The engine refuses to remove
    /// one that a container uses, even a stopped one.
    pub async fn prune(&self) -> Result<(), EngineError> {
        let _pruning = self.pruning.write().await;
        let held = self.stores.ids().await;
        self.facts.lock().await.retain(|id, _| held.contains(id));
        self.discard_spares(|spare| !held.contains(&spare.image)).await;
        self.remove_images(|labels| {
            let id = labels.get(IMAGE).and_then(|id| id.parse().ok());
            id.is_some_and(|id| !held.contains(&id))
        })
        .await
    }

    /// Removes what this node left when it last ended, and stops its persistent containers. No job
    /// may be running.
    pub(super) async fn sweep(&self) -> Result<(), EngineError> {
        let options =
            ListContainersOptions { all: true, filters: self.ours(), ..Default::default() };
        let listed =
            retry_unparsable(|| self.client.api.list_containers(Some(options.clone()))).await;
        for listed in listed.step("list containers")? {
            let Some(name) = listed.id else { continue };
            let container = Container { api: &self.client.api, name };
            // Its supervisor may be doing the same at this moment.
            if listed.labels.is_some_and(|labels| labels.contains_key(PERSISTENT)) {
                container.stop().await.ok();
            } else {
                container.remove().await.ok();
            }
        }
        self.remove_images(|labels| labels.contains_key(JOB)).await?;
        self.prune().await
    }

    /// Removes the snapshots of the persistent sandbox `name`, whose container has gone.
    pub(super) async fn remove_snapshots(&self, name: &str) -> Result<(), EngineError> {
        let mut snapshots = self.images().await?;
        snapshots.retain(|image| image.labels.get(PERSISTENT).is_some_and(|owner| owner == name));
        snapshots.sort_by_key(|image| Reverse(image.created));
        for image in snapshots {
            let removed = self.client.api.remove_image(&image.id, None::<RemoveImageOptions>, None);
            match removed.await.step("remove a snapshot of a container") {
                // An earlier one can go together with a later one.
                Err(error) if error.status() != Some(404) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// A snapshot is never among them.
    async fn remove_images(
        &self,
        unwanted: impl Fn(&HashMap<String, String>) -> bool,
    ) -> Result<(), EngineError> {
        for image in self.images().await? {
            if !image.labels.contains_key(PERSISTENT) && unwanted(&image.labels) {
                self.remove_image(&image.id).await;
            }
        }
        Ok(())
    }

    async fn images(&self) -> Result<Vec<ImageSummary>, EngineError> {
        let options = ListImagesOptions { filters: self.ours(), ..Default::default() };
        let list = || self.client.api.list_images(Some(options.clone()));
        let mut listed = list().await.step("list images");
        // Podman 4 fails if any image is removed while it lists them.
        for _ in 1..LIST_TRIES {
            if listed.as_ref().is_err_and(|error| error.status().is_some()) {
                listed = list().await.step("list images");
            }
        }
        listed
    }

    /// An image that the user has since started to use is kept.
    pub(super) async fn remove_image(&self, id: &str) {
        let options = None::<RemoveImageOptions>;
        self.client.api.remove_image(id, options, None).await.ok();
    }

    fn ours(&self) -> Option<HashMap<String, Vec<String>>> {
        Some([("label".into(), vec![format!("{NODE}={}", self.node)])].into())
    }

    /// Under `localhost`, so that it can never be taken for a name in a public registry.
    fn tag(&self, id: Sha256) -> String {
        format!("localhost/pitchin-{}:{id}", self.node)
    }
}
