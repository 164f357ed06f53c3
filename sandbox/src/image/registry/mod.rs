//! Pulls images from registries that speak the OCI distribution protocol.
//!
//! A pull is a `HEAD`, two kinds of `GET` and a token, made with `reqwest`. `oci-client` would add `chrono` to
//! the build, and still leave credentials and resuming to us.

mod client;
mod credentials;
mod retry;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use protocol::ids::Sha256;
use protocol::image::{Blob, Name, Platform};
use protocol::units::Bytes;

use self::client::Client;
use super::error::quoted;
use super::manifest::{Descriptor, MAX_NESTING, Manifest};
use super::meter::sha256;
use super::{Arrival, Image, ImageError, Images, Label, Layer, PullError, blocking, config};

/// How long a tag's digest is cached, so that a batch asks the registry once.
const TAG_TTL: Duration = Duration::from_mins(15);
/// How long a failed pull is cached, so that queued jobs do not each wait for the same timeout.
const FAILURE_TTL: Duration = Duration::from_secs(3);
/// How long a submission waits for an answer that it can do without.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(20);
/// As many as Docker fetches.
const LAYERS_AT_ONCE: usize = 3;

/// How this computer reaches registries.
#[derive(Debug, Clone)]
pub struct Access {
    /// Docker's `config.json`, which holds the user's credentials or names a credential helper.
    pub docker_config: Option<PathBuf>,
    /// How long a registry may send nothing.
    pub patience: Duration,
}

impl Access {
    /// With the credentials that `docker login` saved for this user.
    pub fn of_user() -> Self {
        let stated = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
        let folder = stated.or_else(|| Some(std::env::home_dir()?.join(".docker")));
        let docker_config = folder.map(|folder| folder.join("config.json"));
        Self { docker_config, patience: Duration::from_secs(30) }
    }
}

/// How far a pull may rely on an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Use the cached image if its tag was checked recently, or if the registry is unreachable.
    Recent,
    /// The registry must answer.
    Latest,
}

/// The pulls that failed in the last [`FAILURE_TTL`].
#[derive(Default)]
pub(super) struct FailedPulls(BTreeMap<Sha256, (Instant, PullError)>);

impl FailedPulls {
    fn recent(&mut self) -> &mut BTreeMap<Sha256, (Instant, PullError)> {
        self.0.retain(|_, (at, _)| at.elapsed() < FAILURE_TTL);
        &mut self.0
    }
}

/// The digest of each tag that was resolved in the last [`TAG_TTL`].
#[derive(Default)]
pub(super) struct RecentTags(BTreeMap<String, (Instant, Sha256)>);

/// The platforms of each name that was looked up in the last [`TAG_TTL`].
#[derive(Default)]
pub(super) struct RecentPlatforms(BTreeMap<Name, (Instant, BTreeSet<Platform>)>);

impl Images {
    /// The platforms in the index that `name` stands for. There are none if it is a single image,
    /// or if its registry does not give it within [`LOOKUP_TIMEOUT`]. Nothing is pulled.
    pub async fn platforms_of(&self, name: &Name, access: &Access) -> BTreeSet<Platform> {
        let _turn = self.turn(sha256(name.to_string().as_bytes())).await;
        self.state().platforms.0.retain(|_, (at, _)| at.elapsed() < TAG_TTL);
        if let Some((_, platforms)) = self.state().platforms.0.get(name) {
            return platforms.clone();
        }
        let lookup =
            async { Manifest::parse(&Client::new(name, access)?.manifest(name.digest()).await?) };
        let platforms = match tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await {
            Ok(Ok(Manifest::Index { manifests })) => {
                manifests.into_iter().filter_map(|part| part.platform).collect()
            }
            _ => BTreeSet::new(),
        };
        self.state().platforms.0.insert(name.clone(), (Instant::now(), platforms.clone()));
        platforms
    }

    /// The digest that `name` stands for in its registry, for every platform. Nothing is pulled.
    pub async fn digest_of(&self, name: &Name, access: &Access) -> Result<Sha256, ImageError> {
        self.state().tags.0.retain(|_, (at, _)| at.elapsed() < TAG_TTL);
        let recent = self.state().tags.0.get(&name.to_string()).map(|(_, digest)| *digest);
        if let Some(digest) = name.digest().or(recent) {
            return Ok(digest);
        }
        let client = Client::new(name, access)?;
        let digest = match client.tag_digest().await? {
            Some(digest) => digest,
            None => sha256(&client.manifest(None).await?),
        };
        self.state().tags.0.insert(name.to_string(), (Instant::now(), digest));
        Ok(digest)
    }

    /// The image that `name` means for `platform`. `progress` gets the bytes done and in all.
    /// Dropping the future stops the pull, and keeps what has arrived.
    pub async fn pull(
        &self,
        name: &Name,
        platform: &Platform,
        access: &Access,
        freshness: Freshness,
        progress: impl Fn(u64, u64),
    ) -> Result<Image, ImageError> {
        let key = sha256(format!("{name} {platform}").as_bytes());
        let _turn = self.turn(key).await;
        if freshness == Freshness::Latest {
            return self.download(name, platform, access, &progress).await;
        }
        let cached = self.pulled(name, platform);
        if let Some((image, checked)) = &cached
            && (name.digest().is_some() || checked.at().elapsed().is_ok_and(|age| age < TAG_TTL))
        {
            return Ok(image.clone());
        }
        if let Some((_, error)) = self.state().failed_pulls.recent().get(&key) {
            return Err(error.clone().into());
        }
        match (self.download(name, platform, access, &progress).await, cached) {
            (Err(ImageError::Pull(PullError::Failed { .. })), Some((image, _))) => {
                // Counts as a check, so that an offline computer does not wait before every job.
                self.label(&image, Label::Pulled(name.clone())).await.map(|()| image)
            }
            (Err(ImageError::Pull(error)), None) => {
                self.state().failed_pulls.recent().insert(key, (Instant::now(), error.clone()));
                Err(error.into())
            }
            (result, _) => result,
        }
    }

    async fn download(
        &self,
        name: &Name,
        platform: &Platform,
        access: &Access,
        progress: &impl Fn(u64, u64),
    ) -> Result<Image, ImageError> {
        progress(0, 0);
        let client = Client::new(name, access)?;
        let label = Label::Pulled(name.clone());
        if let Some((image, checked)) = self.pulled(name, platform)
            && checked.manifest.is_some()
            && client.tag_digest().await? == checked.manifest
        {
            return self.label(&image, label).await.map(|()| image);
        }
        let top = client.manifest(name.digest()).await?;
        let manifest = sha256(&top);
        let (config, blobs) = manifest_for(&client, top, platform).await?;
        let json = match self.get(config.digest) {
            Some(known) => known.json().to_vec(),
            None => client.config(config.digest).await?,
        };
        let parsed = config::parse(&json)?;
        ImageError::check_platform(&parsed.platform, platform)?;
        if parsed.diff_ids.len() != blobs.len() {
            return Err(ImageError::malformed("its manifest and configuration list other layers"));
        }

        let total: Bytes = blobs.iter().map(|blob| Bytes(blob.size)).sum();
        let done: Vec<_> = blobs.iter().map(|_| AtomicU64::new(0)).collect();
        let layers = stream::iter(0..blobs.len()).map(|position| {
            let blob = Blob { digest: blobs[position].digest, size: Bytes(blobs[position].size) };
            let done = &done;
            self.download_layer(&client, parsed.diff_ids[position], blob, move |here| {
                done[position].store(here.0, Relaxed);
                progress(done.iter().map(|one| Bytes(one.load(Relaxed))).sum::<Bytes>().0, total.0);
            })
        });
        let _leases: Vec<_> = layers.buffer_unordered(LAYERS_AT_ONCE).try_collect().await?;
        let (images, image) = (self.clone(), self.add(json, label.clone()).await?);
        blocking(move || {
            images.change(&images.writing(), |state| {
                state.index.set_manifest(image.id(), &label, manifest);
                Ok(image)
            })
        })
        .await
    }

    async fn download_layer(
        &self,
        client: &Client<'_>,
        diff_id: Sha256,
        blob: Blob,
        progress: impl Fn(Bytes),
    ) -> Result<Layer, ImageError> {
        let mut arrival = self.expect(diff_id, blob).await?;
        loop {
            match arrival {
                Arrival::Here(layer) => {
                    progress(blob.size);
                    return Ok(layer);
                }
                Arrival::Missing(mut partial) => {
                    client.fill(blob.digest, &mut partial, &progress).await?;
                    arrival = partial.finish().await?;
                }
            }
        }
    }
}

/// Follows indexes from `document` to the configuration and the layers for `wanted`.
async fn manifest_for(
    client: &Client<'_>,
    mut document: Vec<u8>,
    wanted: &Platform,
) -> Result<(Descriptor, Vec<Descriptor>), ImageError> {
    for _ in 0..MAX_NESTING {
        let mut listed = match Manifest::parse(&document)? {
            Manifest::Image { config, layers } => return Ok((config, layers)),
            Manifest::Index { manifests } => manifests,
        };
        listed.retain(|part| !part.is_attestation());
        // An entry that states no platform is judged by its configuration.
        let find = |platform| listed.iter().find(|part| part.platform.as_ref() == platform);
        let Some(chosen) = find(Some(wanted)).or_else(|| find(None)) else {
            let platforms = listed.iter().filter_map(|part| part.platform.as_ref());
            let mut offered: Vec<_> = platforms.map(Platform::to_string).collect();
            offered.dedup();
            let offered = quoted(&offered.join(", "));
            return Err(ImageError::WrongPlatform { offered, wanted: wanted.clone() });
        };
        document = client.manifest(Some(chosen.digest)).await?;
    }
    Err(ImageError::malformed("its indexes nest too deep"))
}
