//! A connection to the engine, and the person's own images in it.

use std::io;
use std::time::Duration;

use bollard::models::ImageInspect;
use bollard::{API_DEFAULT_VERSION, ClientVersion, Docker};
use futures::TryStreamExt;
use protocol::ids::Sha256;
use protocol::image::{Name, Platform};
use protocol::text::printable;
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use super::error::{EngineError, Step, root_cause};

/// Podman asks the package manager before it says its version, which a busy computer does slowly.
const GREETING: Duration = Duration::from_mins(1);
/// For the start of the answer to an ordinary request.
const ANSWER: Duration = Duration::from_mins(2);
/// Docker 20.10 and Podman 4.
const OLDEST: ClientVersion = ClientVersion { major_version: 1, minor_version: 41 };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    /// Docker, under any of its wrappers.
    Docker,
    /// Podman, through its copy of Docker's API.
    Podman,
}

/// One of the images in an engine.
#[derive(Debug, Clone)]
pub struct EngineImage {
    /// It changes when the image does, but is not always the digest of its configuration.
    pub id: Sha256,
    /// What it runs on.
    pub platform: Platform,
    /// The names, each with a digest, under which it was pulled or pushed. Docker's containerd store
    /// also lists one for an image that has never been in a registry.
    pub origins: Vec<Name>,
}

/// An engine that has answered.
#[derive(Debug, Clone)]
pub struct Client {
    pub(super) api: Docker,
    pub(super) address: String,
    pub(super) flavor: Flavor,
}

impl Client {
    /// The first of `addresses` that answers. Where no engine is installed this costs one `stat`
    /// for each.
    pub async fn find(addresses: &[String]) -> Result<Self, EngineError> {
        let mut problem = EngineError::Absent;
        for address in addresses {
            match Self::connect(address).await {
                Ok(client) => return Ok(client),
                Err(error) if matches!(problem, EngineError::Absent) => problem = error,
                Err(_) => {}
            }
        }
        Err(problem)
    }

    async fn connect(address: &str) -> Result<Self, EngineError> {
        const STEP: &str = "say which version it is";
        let api = open(address, API_DEFAULT_VERSION)?.with_timeout(GREETING);
        let version = match api.version().await {
            Ok(version) => version,
            Err(error) => match root_cause(&error).map(io::Error::kind) {
                Some(io::ErrorKind::PermissionDenied) => {
                    return Err(EngineError::Forbidden(printable(address)));
                }
                Some(io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) => {
                    return Err(EngineError::Absent);
                }
                _ => return Err(error).step(STEP),
            },
        };
        let mut numbers = version.api_version.iter().flat_map(|text| text.split('.'));
        let mut number = || numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0);
        let spoken = ClientVersion { major_version: number(), minor_version: number() };
        let api = open(
            address,
            if spoken < *API_DEFAULT_VERSION { &spoken } else { API_DEFAULT_VERSION },
        )?;
        if spoken < OLDEST {
            return Err(EngineError::Rejection(format!(
                "the container engine speaks API {}; upgrade to Docker 20.10, Podman 4 or later",
                api.client_version()
            )));
        }
        if version.os.as_deref() != Some("linux") {
            let advice = "the container engine runs no Linux images; switch it to Linux containers";
            return Err(EngineError::Rejection(advice.into()));
        }
        let podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        let flavor = if podman { Flavor::Podman } else { Flavor::Docker };
        Ok(Self { api, address: address.to_owned(), flavor })
    }

    /// Where it listens.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The image that the engine calls `name`, if it has one.
    pub async fn image(&self, name: &str) -> Result<Option<EngineImage>, EngineError> {
        // The name becomes part of a URL as it stands.
        let plain = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
        };
        if !name.split('/').all(plain) {
            return Ok(None);
        }
        match self.api.inspect_image(name).await.step("look up an image") {
            Ok(image) => Ok(EngineImage::new(image)),
            Err(error) if matches!(error.status(), Some(400 | 404)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The image with the engine's id `id`, as `docker save` writes it.
    pub fn export(&self, id: Sha256) -> impl AsyncRead + Send + Unpin + use<> {
        let archive = patient(&self.api).export_images(&[&format!("sha256:{id}")]);
        StreamReader::new(Box::pin(archive.map_err(io::Error::other)))
    }
}

impl EngineImage {
    fn new(found: ImageInspect) -> Option<Self> {
        // The containerd store states no platform for an image whose parts it lacks.
        let platform = match found.os.zip(found.architecture) {
            Some((os, architecture)) if !architecture.is_empty() => Platform { os, architecture },
            _ => Platform::native(),
        };
        let origins = found.repo_digests.iter().flatten().flat_map(|text| text.parse::<Name>());
        // Podman puts what it builds under `localhost`, which is no registry.
        let origins = origins.filter(|it| it.digest().is_some() && it.registry() != "localhost");
        let id = found.id?.trim_start_matches("sha256:").parse().ok()?;
        Some(Self { id, platform, origins: origins.collect() })
    }
}

/// For requests that are answered only after a job has ended, or gigabytes have moved.
pub(super) fn patient(api: &Docker) -> Docker {
    api.clone().with_timeout(Duration::from_hours(2 * 365 * 24))
}

/// A handle on `address`, which has not yet been spoken to.
pub(super) fn open(address: &str, version: &ClientVersion) -> Result<Docker, EngineError> {
    if !address.starts_with(if cfg!(windows) { "npipe://" } else { "unix://" }) {
        return Err(EngineError::Remote(printable(address)));
    }
    Docker::connect_with_local(address, ANSWER.as_secs(), version).map_err(|_| EngineError::Absent)
}
