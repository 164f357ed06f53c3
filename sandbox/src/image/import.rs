//! Takes an image from a file: a `docker save` archive of either layout, an OCI archive or a tar
//! of a root file system, each compressed or not. The format is detected from the contents.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use protocol::ids::{Blake3, Sha256};
use protocol::image::{Name, Platform};
use protocol::units::Bytes;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::config::{self, MAX_JSON_BYTES};
use super::error::quoted;
use super::layer::ExpectedDigests;
use super::manifest::{Descriptor, MAX_NESTING, Manifest};
use super::meter::{Digester, ReadProgress, sha256};
use super::walk::{self, Compression, Entry, Kind};
use super::{Image, ImageError, Images, Label, Layer, blocking};

/// More files than an archive of images holds; a root file system's need not be remembered.
const MAX_MEMBERS: usize = 20_000;
/// How much of a stream is written between two checks of the free space.
const SPOOL_STEP: Bytes = Bytes::mib(64);

impl Images {
    /// Adds the image in `file`. `progress` gets the bytes done and in all of each pass over it.
    /// Dropping the future stops the work.
    pub async fn import(
        &self,
        file: File,
        label: Label,
        progress: impl Fn(u64, u64),
    ) -> Result<Image, ImageError> {
        let images = self.clone();
        ReadProgress::run(progress, move |meter| {
            images.build(label.clone(), |layers| images.read(file, label.name(), meter, layers))
        })
        .await
    }

    /// As [`Self::import`], for what an engine exports.
    pub async fn import_stream(
        &self,
        mut stream: impl AsyncRead + Unpin,
        label: Label,
        progress: impl Fn(u64, u64),
    ) -> Result<Image, ImageError> {
        let mut spool = tokio::fs::File::from_std(tempfile::tempfile_in(self.tmp())?);
        let (mut buffer, mut done, mut allowed) = (vec![0; walk::BUFFER_BYTES], 0, 0);
        while let count @ 1.. = stream.read(&mut buffer).await.map_err(ImageError::Source)? {
            if done >= allowed {
                let images = self.clone();
                blocking(move || images.make_room(SPOOL_STEP)).await?;
                allowed += SPOOL_STEP.0;
            }
            spool.write_all(&buffer[..count]).await?;
            done += count as u64;
            progress(done, 0);
        }
        spool.flush().await?;
        self.import(spool.into_std().await, label, progress).await
    }

    /// Adds the image that is `base` with the layer in `tar` on top, under [`Label::Recipe`]. A layer
    /// that a `single_user` wrote is marked; see [`Image::is_single_user`].
    pub async fn add_layer(
        &self,
        base: &Image,
        mut tar: File,
        key: Blake3,
        single_user: bool,
    ) -> Result<Image, ImageError> {
        let (images, base) = (self.clone(), base.clone());
        let work = move |meter: &ReadProgress| {
            images.build(Label::Recipe(key), |layers| {
                let size = rewind(&mut tar)?;
                let layer = layers.push_mut(images.copy_layer(
                    tar,
                    size,
                    ExpectedDigests::default(),
                    meter,
                )?);
                config::with_layer(base.json(), layer.diff_id(), single_user)
            })
        };
        ReadProgress::run(|_, _| (), work).await
    }

    /// Adds the image whose layers and configuration `gather` gives, or leaves nothing of it.
    fn build(
        &self,
        label: Label,
        gather: impl FnOnce(&mut Vec<Layer>) -> Result<Vec<u8>, ImageError>,
    ) -> Result<Image, ImageError> {
        let mut layers = Vec::new();
        let image = gather(&mut layers).and_then(|json| self.commit(json, label));
        if image.is_err() {
            self.discard(layers)?;
        }
        image
    }

    fn read(
        &self,
        mut file: File,
        name: Option<&Name>,
        meter: &ReadProgress,
        layers: &mut Vec<Layer>,
    ) -> Result<Vec<u8>, ImageError> {
        let size = rewind(&mut file)?;
        let (mut scan, mut tar) = (TarScan::default(), Digester::default());
        meter.start(size);
        walk::walk(tar.over(walk::plain(meter.watch(&file))?), size, |entry| scan.see(entry))?;
        file.rewind()?;
        meter.start(size);
        if !scan.is_archive() {
            if scan.members.is_empty() {
                return Err(ImageError::malformed("the tar holds no files"));
            }
            let expected = ExpectedDigests { digest: None, diff_id: Some(tar.digest()) };
            layers.push(self.copy_layer(file, size, expected, meter)?);
            return Ok(config::bare(&scan.platform.unwrap_or(Platform::native()), tar.digest()));
        }
        if Compression::of(&mut BufReader::new(&file))? != Compression::Plain {
            self.make_room(Bytes(tar.size))?;
            file.rewind()?;
            let mut plain = tempfile::tempfile_in(self.tmp())?;
            io::copy(&mut walk::plain(meter.watch(&file))?.take(tar.size), &mut plain)?;
            file = plain;
        }

        let archive = Archive { file, members: scan.members };
        let (config, paths) = archive.choose(name)?;
        let json = archive.json(&config)?;
        let diff_ids = config::parse(&json)?.diff_ids;
        if diff_ids.len() != paths.len() {
            return Err(ImageError::malformed("its manifest and configuration list other layers"));
        }
        meter.start(tar.size);
        for (path, diff_id) in paths.iter().zip(diff_ids) {
            let member = archive.open(path)?;
            let (size, digest) = (member.limit(), digest_in(path));
            let expected = ExpectedDigests { digest, diff_id: Some(diff_id) };
            layers.push(self.copy_layer(member, size, expected, meter)?);
        }
        Ok(json)
    }
}

/// Goes to the start of `file`, and gives its size.
fn rewind(file: &mut File) -> io::Result<u64> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind().map(|()| size)
}

/// What one pass over the outer tar finds.
#[derive(Default)]
struct TarScan {
    members: BTreeMap<PathBuf, Member>,
    /// That of the first program, since a root file system does not state its own.
    platform: Option<Platform>,
}

enum Member {
    File {
        offset: u64,
        size: u64,
    },
    /// How `docker save` lists a layer for the second time.
    Link(PathBuf),
}

impl TarScan {
    fn see(&mut self, entry: Entry<'_>) -> Result<(), ImageError> {
        let in_bin = entry.path.parent().is_some_and(|folder| folder.ends_with("bin"));
        if in_bin && self.platform.is_none() {
            let mut start = Vec::new();
            entry.data.take(20).read_to_end(&mut start).map_err(ImageError::decoding)?;
            self.platform = platform_of_program(&start);
        }
        let member = match entry.kind {
            Kind::File => Some(Member::File { offset: entry.offset, size: entry.size }),
            Kind::Symlink(target) => walk::follow(&entry.path, &target).map(Member::Link),
            Kind::HardLink(target) => Some(Member::Link(target)),
            Kind::Folder | Kind::Special => None,
        };
        if self.members.len() < MAX_MEMBERS && entry.path.as_os_str().len() < 256 {
            self.members.extend(member.map(|member| (entry.path, member)));
        }
        Ok(())
    }

    fn is_archive(&self) -> bool {
        let has = |name: &str| self.members.contains_key(Path::new(name));
        // A root file system may have a `manifest.json` of its own, but then it has programs too.
        self.platform.is_none() && (has("manifest.json") || has("oci-layout"))
    }
}

fn platform_of_program(start: &[u8]) -> Option<Platform> {
    let architecture = match start.strip_prefix(b"\x7fELF")?.get(14..)? {
        [0x03, 0] => "386",
        [0x28, 0] => "arm",
        [0x3e, 0] => "amd64",
        [0xb7, 0] => "arm64",
        [0xf3, 0] => "riscv64",
        _ => return None,
    };
    Some(Platform { os: "linux".into(), architecture: architecture.into() })
}

/// A plain tar of images.
struct Archive {
    file: File,
    members: BTreeMap<PathBuf, Member>,
}

/// One image in Docker's `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

impl Archive {
    /// The members that hold the configuration and the layers of the one image that is meant.
    fn choose(&self, name: Option<&Name>) -> Result<(PathBuf, Vec<PathBuf>), ImageError> {
        let docker = Path::new("manifest.json");
        if self.members.contains_key(docker) {
            let saved: Vec<Saved> = serde_json::from_slice(&self.json(docker)?)
                .map_err(|error| ImageError::malformed(format!("in manifest.json: {error}")))?;
            let saved =
                select_image(saved, name, |image| image.repo_tags.clone().unwrap_or_default())?;
            return Ok((saved.config, saved.layers));
        }
        let blob = |part: &Descriptor| PathBuf::from(format!("blobs/sha256/{}", part.digest));
        let mut path = PathBuf::from("index.json");
        for _ in 0..MAX_NESTING {
            let mut listed = match Manifest::parse(&self.json(&path)?)? {
                Manifest::Image { config, layers } => {
                    return Ok((blob(&config), layers.iter().map(blob).collect()));
                }
                Manifest::Index { manifests } => manifests,
            };
            // An index may list platforms that were not saved with it.
            listed.retain(|part| !part.is_attestation() && self.members.contains_key(&blob(part)));
            let is_native = |part: &Descriptor| part.platform == Some(Platform::native());
            if listed.iter().any(is_native) {
                listed.retain(is_native);
            }
            path = blob(&select_image(listed, name, |part| {
                let keys = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
                keys.iter().filter_map(|key| part.annotations.get(*key).cloned()).collect()
            })?);
        }
        Err(ImageError::malformed("its indexes nest too deep"))
    }

    fn open(&self, path: &Path) -> Result<io::Take<&File>, ImageError> {
        let mut member = self.members.get(&walk::inside(path)?);
        if let Some(Member::Link(target)) = member {
            member = self.members.get(target);
        }
        let Some(&Member::File { offset, size }) = member else {
            return Err(ImageError::malformed(format!("the archive lacks {}", path.display())));
        };
        (&self.file).seek(SeekFrom::Start(offset))?;
        Ok((&self.file).take(size))
    }

    fn json(&self, path: &Path) -> Result<Vec<u8>, ImageError> {
        let (mut member, mut json) = (self.open(path)?, Vec::new());
        if member.limit() > MAX_JSON_BYTES as u64 {
            return Err(ImageError::malformed(format!("{} is over 1 MiB", path.display())));
        }
        member.read_to_end(&mut json)?;
        ImageError::check_digest(digest_in(path), sha256(&json))?;
        Ok(json)
    }
}

/// The digest that a member's name states: `blobs/sha256/DIGEST`, or `DIGEST.json`.
fn digest_in(path: &Path) -> Option<Sha256> {
    let name = path.file_name()?.to_str()?;
    name.strip_suffix(".json").unwrap_or(name).parse().ok()
}

/// The only one of `images`, or the one that is called `name`.
fn select_image<T>(
    mut images: Vec<T>,
    name: Option<&Name>,
    names: impl Fn(&T) -> Vec<String>,
) -> Result<T, ImageError> {
    let is_meant =
        |image: &T| names(image).iter().flat_map(|n| n.parse()).any(|n| Some(&n) == name);
    match images.iter().position(is_meant) {
        Some(position) => Ok(images.swap_remove(position)),
        None if images.len() > 1 => {
            let names: Vec<_> = images.iter().flat_map(names).collect();
            Err(ImageError::Several(quoted(&names.join(", "))))
        }
        None => images.pop().ok_or_else(|| ImageError::malformed("the archive lists no image")),
    }
}
