//! The store, driven through its public calls.

mod cache;
mod formats;
mod pulls;
mod refusals;
mod unpacking;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use pitchin_tests::images::{Tar, TestImage};
use protocol::image::Name;
use tempfile::TempDir;

use super::*;

/// A store, with room beside it in which nothing may appear.
struct Fixture {
    images: Images,
    around: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let around = tempfile::tempdir().unwrap();
        Self { images: Images::open(&around.path().join("store")).unwrap(), around }
    }

    fn folder(&self) -> PathBuf {
        self.around.path().join("store")
    }

    fn reopen(&mut self) {
        self.images = Images::open(&self.folder()).unwrap();
    }

    async fn add(&self, bytes: &[u8], label: Label) -> Result<Image, ImageError> {
        self.images.import(file(bytes), label, |_, _| ()).await
    }

    async fn import(&self, bytes: &[u8]) -> Result<Image, ImageError> {
        self.add(bytes, Label::Imported(name("test"))).await
    }

    async fn unpack(&self, layers: impl IntoIterator<Item = Tar>) -> Result<PathBuf, ImageError> {
        self.import(&TestImage::of(layers).saved()).await?.rootfs().await
    }

    /// Every file in and around the store, but its index.
    fn files(&self) -> Vec<String> {
        tree(self.around.path()).into_keys().filter(|path| path != "store/index.json").collect()
    }
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn id(image: &Image) -> String {
    format!("sha256:{}", image.id())
}

fn file(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// What each file under `root` holds, and where each link points.
fn tree(root: &Path) -> BTreeMap<String, String> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let key = path.strip_prefix(root).unwrap().display().to_string();
            if let Ok(target) = path.read_link() {
                found.insert(key, format!("-> {}", target.display()));
            } else if path.is_dir() {
                folders.push(path);
            } else {
                found.insert(key, String::from_utf8_lossy(&fs::read(path).unwrap()).into());
            }
        }
    }
    found
}

fn listing(root: &Path) -> Vec<String> {
    tree(root).into_iter().map(|(path, content)| format!("{path} {content}")).collect()
}
