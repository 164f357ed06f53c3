//! Debian images and package mirrors, from what `tests/fetch/runtimes` has downloaded.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::images::TestImage;
use crate::lab::{self, Host, Node, eventually};

/// Where [`serve`] listens, as the mirror's own files expect.
pub const MIRROR: &str = "http://127.0.0.1:8099";

/// The folder that the programs in `tests/fetch` fill.
pub fn parts() -> PathBuf {
    let stated = std::env::var_os("PITCHIN_TEST_PARTS").map(PathBuf::from);
    stated.unwrap_or_else(|| lab::binary().with_file_name("../test-parts"))
}

/// The runtimes' part called `name`.
pub fn part(name: &str) -> PathBuf {
    fetched(&format!("runtimes/{name}"))
}

/// What a program in `tests/fetch` has put at `path`.
pub fn fetched(path: &str) -> PathBuf {
    let part = parts().join(path);
    assert!(part.exists(), "there is no {part:?}; `tests/run` fetches it, and needs micromamba");
    part
}

/// Debian with apt and then the named `layers`, whose pip and npm ask [`MIRROR`].
pub fn debian(layers: &[&str]) -> TestImage {
    let env = [
        "PIP_NO_INDEX=1".into(),
        format!("PIP_FIND_LINKS={MIRROR}/wheels/"),
        format!("npm_config_registry={MIRROR}/npm/"),
    ];
    let layers = ["debian.tar"].iter().chain(layers).map(|name| std::fs::read(part(name)));
    let layers = layers.map(|layer| layer.expect("a fetched layer"));
    layers.fold(TestImage::of([]).with("Env", env.to_vec()), TestImage::under)
}

/// Imports `image` as `name`.
#[track_caller]
pub fn import(node: &Node, name: &str, image: &TestImage) {
    image.save(node.path("image.tar"));
    node.run(["image", "import", "image.tar", "--name", name]).ok();
    std::fs::remove_file(node.path("image.tar")).expect("the archive");
}

/// A web server on one host's loopback, which ends when this is dropped.
#[derive(Debug)]
pub struct Server(std::process::Child);

/// Serves `folder` at [`MIRROR`] on `host`.
pub fn serve(host: &Host, folder: &Path) -> Server {
    let address = MIRROR.trim_start_matches("http://");
    let mut server = host.root_command("busybox");
    server.args(["httpd", "-f", "-p", address, "-h"]).arg(folder).stdout(Stdio::null());
    let server = Server(server.spawn().expect("busybox, from the package busybox-static"));
    eventually("the mirror listens", || host.sh("ss -ltn").text().contains(address));
    server
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
