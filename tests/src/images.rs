//! Small images, made on the spot in each format that pitchin reads.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sha2::Digest;
use tar::EntryType;

/// A tar under construction. It takes names that a careful tool would refuse.
#[derive(Debug, Clone, Default)]
pub struct Tar(Vec<u8>);

impl Tar {
    /// The time of every entry.
    pub const MODIFIED_SECS: u64 = 1_700_000_000;

    /// Adds any entry. `path` and `link` have at most 100 bytes.
    pub fn entry(
        mut self,
        kind: EntryType,
        path: &str,
        mode: u32,
        link: &str,
        data: &[u8],
    ) -> Self {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(Self::MODIFIED_SECS);
        header.set_size(data.len() as u64);
        header.set_cksum();
        self.0.extend_from_slice(header.as_bytes());
        self.0.extend_from_slice(data);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    /// Adds an ordinary file.
    pub fn file(self, path: &str, data: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, 0o644, "", data.as_ref())
    }

    /// Adds a folder.
    pub fn folder(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, path, mode, "", &[])
    }

    /// Adds a symbolic link.
    pub fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, 0o777, target, &[])
    }

    /// Adds a hard link.
    pub fn hard_link(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Link, path, 0o644, target, &[])
    }

    /// The whole tar.
    pub fn bytes(&self) -> Vec<u8> {
        [self.0.as_slice(), &[0; 1024]].concat()
    }

    /// A root file system with a shell, the usual tools, and the user `app` (1234:5678).
    pub fn busybox() -> Self {
        const NEEDED: &str = "/bin/busybox, from the package busybox-static";
        let program = std::fs::read("/bin/busybox").expect(NEEDED);
        let tools = Command::new("/bin/busybox").arg("--list").output().expect(NEEDED).stdout;
        let root = Self::default()
            .folder("bin", 0o755)
            .entry(EntryType::Regular, "bin/busybox", 0o755, "", &program)
            .folder("etc", 0o755)
            .file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1234:5678::/home/app:/bin/sh\n")
            .file("etc/group", "root:x:0:\napp:x:5678:\n")
            .folder("tmp", 0o1777);
        let tools = String::from_utf8_lossy(&tools);
        let tools = tools.lines().filter(|tool| *tool != "busybox");
        tools.fold(root, |root, tool| root.symlink(&format!("bin/{tool}"), "/bin/busybox"))
    }
}

/// An image under construction.
#[derive(Debug, Clone)]
pub struct TestImage {
    /// Its configuration, which a test may spoil.
    pub config: Value,
    /// Plain tars, from the bottom up.
    pub layers: Vec<Vec<u8>>,
}

impl TestImage {
    /// One for this computer's processor.
    pub fn of(layers: impl IntoIterator<Item = Tar>) -> Self {
        let layers: Vec<_> = layers.into_iter().map(|layer| layer.bytes()).collect();
        let diff_ids: Vec<_> = layers.iter().map(|layer| digest(layer)).collect();
        let config = json!({
            "os": "linux",
            "architecture": NATIVE,
            "config": { "Env": ["PATH=/bin"] },
            "rootfs": { "type": "layers", "diff_ids": diff_ids },
        });
        Self { config, layers }
    }

    /// [`Tar::busybox`] alone.
    pub fn busybox() -> Self {
        Self::of([Tar::busybox()])
    }

    /// Puts the plain tar `layer` on top.
    pub fn under(mut self, layer: Vec<u8>) -> Self {
        let diff_ids = self.config["rootfs"]["diff_ids"].as_array_mut().expect("a list of layers");
        diff_ids.push(digest(&layer).into());
        self.layers.push(layer);
        self
    }

    /// Sets `User`, `Cmd`, `Entrypoint` or `Env`.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.config["config"][key] = value.into();
        self
    }

    /// Says that it is for [`FOREIGN`].
    pub fn foreign(mut self) -> Self {
        self.config["architecture"] = FOREIGN.into();
        self
    }

    /// The digest of its configuration, as `sha256:HEX`.
    pub fn id(&self) -> String {
        digest(self.config.to_string().as_bytes())
    }

    /// What `docker save` wrote before version 25.
    pub fn saved(&self) -> Vec<u8> {
        let config = format!("{}.json", &self.id()["sha256:".len()..]);
        let paths: Vec<_> = (0..self.layers.len()).map(|n| format!("{n}/layer.tar")).collect();
        let mut archive = Tar::default().file(&config, self.config.to_string());
        for (position, (path, layer)) in paths.iter().zip(&self.layers).enumerate() {
            archive = match self.layers[..position].iter().position(|earlier| earlier == layer) {
                Some(earlier) => archive.symlink(path, &format!("../{earlier}/layer.tar")),
                None => archive.file(path, layer),
            };
        }
        let manifest = json!([{ "Config": config, "RepoTags": null, "Layers": paths }]);
        archive.file("manifest.json", manifest.to_string()).bytes()
    }

    /// Writes [`Self::saved`] to `path`, for `pitchin image import`.
    pub fn save(&self, path: impl AsRef<Path>) {
        std::fs::write(path, self.saved()).expect("room for an image");
    }

    /// Its OCI manifest, its configuration, and then its layers as `pack` gives them.
    pub fn blobs(&self, pack: fn(&[u8]) -> Vec<u8>) -> Vec<Vec<u8>> {
        let config = self.config.to_string().into_bytes();
        let layers: Vec<_> = self.layers.iter().map(|layer| pack(layer)).collect();
        let describe = |layer: &Vec<u8>| match layer[0] {
            0x1f => descriptor("layer.v1.tar+gzip", layer),
            0x28 => descriptor("layer.v1.tar+zstd", layer),
            _ => descriptor("layer.v1.tar", layer),
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": descriptor("config.v1+json", &config),
            "layers": layers.iter().map(describe).collect::<Vec<_>>(),
        });
        [manifest.to_string().into_bytes(), config].into_iter().chain(layers).collect()
    }
}

/// OCI's name for this computer's processor.
pub const NATIVE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// OCI's name for another.
pub const FOREIGN: &str = if cfg!(target_arch = "aarch64") { "amd64" } else { "arm64" };

/// An OCI archive of one name, which stands for an index over `images`.
pub fn oci_archive(images: &[&TestImage], pack: fn(&[u8]) -> Vec<u8>) -> Tar {
    let index = |listed: Vec<Value>| {
        let kind = "application/vnd.oci.image.index.v1+json";
        json!({ "schemaVersion": 2, "mediaType": kind, "manifests": listed }).to_string()
    };
    let (mut blobs, mut listed) = (Vec::new(), Vec::new());
    for image in images {
        let own = image.blobs(pack);
        let mut entry = descriptor("manifest.v1+json", &own[0]);
        entry["platform"] = json!({ "os": "linux", "architecture": image.config["architecture"] });
        listed.push(entry);
        blobs.extend(own);
    }
    let inner = index(listed).into_bytes();
    let archive = Tar::default()
        .file("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#)
        .file("index.json", index(vec![descriptor("index.v1+json", &inner)]));
    blobs.iter().chain([&inner]).fold(archive, |archive, blob| archive.file(&blob_path(blob), blob))
}

/// Where an OCI archive keeps `blob`.
pub fn blob_path(blob: &[u8]) -> String {
    format!("blobs/{}", digest(blob).replace(':', "/"))
}

fn descriptor(kind: &str, blob: &[u8]) -> Value {
    let kind = format!("application/vnd.oci.image.{kind}");
    json!({ "mediaType": kind, "digest": digest(blob), "size": blob.len() })
}

/// `sha256:HEX`.
pub fn digest(bytes: &[u8]) -> String {
    let hex = sha2::Sha256::digest(bytes).into_iter().map(|byte| format!("{byte:02x}"));
    format!("sha256:{}", hex.collect::<String>())
}

/// `bytes`, packed with gzip.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).and_then(|()| packer.finish()).expect("memory takes any write")
}

/// `bytes`, packed with zstd.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).expect("memory takes any write")
}

/// Bytes that do not shrink, and are the same for the same `seed`.
pub fn noise(seed: &str, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(seed.as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// A zstd file of some kilobytes, which holds a tar of one file of 1 GiB.
pub fn bomb() -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_path("zeros").expect("a plain name");
    header.set_size(1 << 30);
    header.set_cksum();
    [zstd(header.as_bytes()), zstd(&[0; 1 << 20]).repeat(1025)].concat()
}
