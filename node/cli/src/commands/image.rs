//! `image`: the images that this computer holds.

use std::path::PathBuf;

use api::images::{
    ImageRecord, ImportImage, ListImages, PruneImages, PullImage, RemoveImage, Source,
};
use protocol::image::Platform;
use protocol::text::{counted, printable};
use protocol::units::Bytes;

use crate::input::options::absolute;
use crate::output::describe;
use crate::output::table::Table;
use crate::{Context, Outcome};

/// Import, pull, list and remove images
#[derive(Debug, clap::Args)]
#[command(after_help = "\
`pitchin run` finds an image by itself: among those imported, then in this computer's
Docker or Podman, then in its registry. If a worker cannot pull the image, this
computer sends it.

Examples:
  pitchin image import app.tar.gz --name app
  pitchin image pull python:3.12-slim
  pitchin image ls
  pitchin image rm app
  pitchin image prune")]
pub struct Image {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add an image from a file; it stays until you remove it
    #[command(after_help = "\
Examples:
  docker save app:2 -o app.tar && pitchin image import app.tar --name app:2
  pitchin image import alpine-minirootfs.tar.gz --name alpine")]
    Import {
        /// A `docker save` archive, an OCI archive or a root file system tar: plain, gzip or zstd
        file: PathBuf,
        /// The name that jobs will use for it
        #[arg(long)]
        name: String,
    },
    /// Pull the latest version of an image from its registry, with your Docker credentials
    #[command(after_help = "\
Examples:
  pitchin image pull python:3.12-slim
  pitchin image pull node:22 --platform linux/arm64   For a worker that is offline")]
    Pull {
        /// Such as python:3.12-slim
        name: String,
        /// Such as linux/arm64 [default: this computer's]
        #[arg(long, value_name = "OS/ARCH", value_parser = platform)]
        platform: Option<Platform>,
    },
    /// List images, the most recently used first
    #[command(alias = "list")]
    Ls,
    /// Remove an image's name, and the image too if it has no other
    #[command(alias = "remove")]
    Rm {
        /// A name, or the start of an id
        image: String,
    },
    /// Remove every image that no unfinished job needs, except those that you imported
    Prune,
}

impl Image {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.action.unwrap_or(Action::Ls) {
            Action::Import { file, name } => {
                let image = cx.call(ImportImage { file: absolute(&file)?, name }).await?;
                cx.report(&image, || added("Imported", &image))
            }
            Action::Pull { name, platform } => {
                let image = cx.call(PullImage { name, platform }).await?;
                cx.report(&image, || added("Pulled", &image))
            }
            Action::Ls => {
                let list = cx.call(ListImages).await?;
                cx.report(&list, || listing(&list.images))
            }
            Action::Rm { image } => {
                let shown = printable(&image);
                let removed = cx.call(RemoveImage { image }).await?;
                cx.report(&removed, || match removed.deleted.len() {
                    0 => format!("Removed the name {shown}; its image has others."),
                    _ => format!("Removed {shown}."),
                })
            }
            Action::Prune => {
                let pruned = cx.call(PruneImages).await?;
                let images = counted(pruned.deleted.len() as u64, "image");
                cx.report(&pruned, || {
                    format!("Removed {images}, and freed {}.", Bytes(pruned.freed_bytes))
                })
            }
        }
    }
}

fn platform(text: &str) -> Result<Platform, &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [os, architecture] => Ok(Platform { os: os.into(), architecture: architecture.into() }),
        _ => Err("write it as linux/amd64 or linux/arm64"),
    }
}

fn added(verb: &str, image: &ImageRecord) -> String {
    let ImageRecord { name, id, platform, size_bytes, .. } = image;
    let name = name.as_deref().unwrap_or_default();
    format!("{verb} {name} ({id:.12}, {platform}, {}).", Bytes(*size_bytes))
}

fn listing(images: &[ImageRecord]) -> String {
    if images.is_empty() {
        return "No images yet. A job fetches its own; `pitchin image import` takes a file.".into();
    }
    let mut table = Table::new(["NAME", "ID", "SOURCE", "PLATFORM", "ON DISK", "USED"]);
    for image in images {
        let source = match image.source {
            Source::Imported => "imported",
            Source::Engine => "engine",
            Source::Pulled => "pulled",
            Source::Public => "public",
            Source::Received => "received",
            Source::Setup => "setup",
            Source::Replaced => "replaced",
        };
        table.row([
            image.name.clone().unwrap_or("-".into()),
            format!("{:.12}", image.id),
            source.into(),
            image.platform.clone(),
            (Bytes(image.size_bytes) + Bytes(image.unpacked_bytes)).to_string(),
            if image.in_use { "now".into() } else { describe::ago(image.last_used_at) },
        ]);
    }
    table.to_string()
}
