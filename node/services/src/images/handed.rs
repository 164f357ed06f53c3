//! Fetches the image of a hand-over, while its origin is still online.

use protocol::image::{ImageMessage, ImageRef, Name, Platform};
use sandbox::Sandbox;
use sandbox::image::{Access, Image, Label};

use super::exchange::Expected;
use super::{ObtainError, Open, exchange};

/// A local copy of `image`, or `None` if this computer can get it at any time without the origin.
/// `open` gives a stream on which the origin [`serve`](super::serve)s it.
pub async fn adopt(
    sandbox: &Sandbox,
    image: &ImageRef,
    open: impl Open,
    progress: impl Fn(u64, u64),
) -> Result<Option<Image>, ObtainError> {
    let images = sandbox.images();
    let (name, id, platform) = match image {
        ImageRef::Host => return Ok(None),
        ImageRef::Held { name, id, platform } => match images.get(*id) {
            Some(image) => return Ok(Some(image)),
            None => (name.parse()?, Some(*id), platform.clone()),
        },
        ImageRef::Registry { name } => {
            let name: Name = name.parse()?;
            // For a name with a digest, `digest_of` succeeds without asking the registry, so it
            // proves nothing.
            let may_ask = !name.is_on_loopback() && name.digest().is_none();
            if may_ask && images.digest_of(&name, &Access::of_user()).await.is_ok() {
                return Ok(None);
            }
            (name, None, Platform::native())
        }
    };
    let mut stream = open.stream().await?;
    exchange::say(&mut stream, ImageMessage::WantImage(platform.clone())).await?;
    let expected = Expected { id, platform: Some(platform), label: Label::Received(name) };
    exchange::take(&mut stream, images, expected, &open.own_peers(), progress).await.map(Some)
}
