//! The images of members' jobs, which are kept apart from the owner's and from each other's.

use protocol::codec;
use protocol::ids::{AccountId, Blake3};
use protocol::image::{Name, Platform};
use protocol::job::JobSpec;
use sandbox::image::{Access, Freshness, Image, ImageError, Images, Stores};

/// Whose job a worker has taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Whose {
    /// A job of the worker's own keyring.
    Own,
    /// A job of another account in one of its communities. The image is pulled without credentials
    /// from an allowed registry and stays cached, or else comes from the submitter into a separate
    /// store.
    Member {
        account: AccountId,
        /// The registries that this computer's owner allows, such as `docker.io` or `host:5000`.
        registries: Vec<String>,
    },
}

/// The store for the image that the submitter of `spec` sends, and for the result of its set-up
/// step.
///
/// For a member it is a temporary store for one image of one account, deleted when no handle to it
/// or to its images is left. Holding it thus keeps what has arrived, across retries and attempts.
pub async fn store_for(
    stores: &Stores,
    spec: &JobSpec,
    whose: &Whose,
) -> Result<Images, ImageError> {
    match whose {
        Whose::Own => Ok(stores.own().clone()),
        Whose::Member { account, .. } => {
            stores.passing(Blake3::of(&codec::encode(&(account, &spec.image, &spec.setup)))).await
        }
    }
}

/// Pulls `name` anonymously. Returns `None` if its registry is not among `registries`, or refuses.
pub(super) async fn public(
    stores: &Stores,
    name: &Name,
    registries: &[String],
    access: &Access,
    progress: &impl Fn(u64, u64),
) -> Result<Option<Image>, ImageError> {
    if !registries.iter().any(|allowed| allowed.eq_ignore_ascii_case(name.registry())) {
        return Ok(None);
    }
    let anonymous = Access { docker_config: None, ..access.clone() };
    let platform = Platform::native();
    match stores.public().pull(name, &platform, &anonymous, Freshness::Recent, progress).await {
        Err(ImageError::Pull(_)) => Ok(None),
        pulled => pulled.map(Some),
    }
}
