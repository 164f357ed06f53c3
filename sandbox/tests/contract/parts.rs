//! The probe program and the image that the cases run on. Both are built once and kept.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sha2::{Digest, Sha256};

const SOURCE: &str = include_str!("probe.c");

/// Names the probe program in a guest, which has no compiler.
pub const GIVEN_PROBE: &str = "CONTRACT_PROBE";

/// What the cases use of BusyBox.
const APPLETS: &str = "cat chmod chown cp cut env false grep head hostname id ionice kill ln ls mkdir mv \
                       readlink renice rm setsid sh sleep stat tar touch tr true uname wc yes";

/// The static probe program.
pub fn probe() -> &'static Path {
    static PROBE: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(given) = std::env::var_os(GIVEN_PROBE) {
            return given.into();
        }
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let probe =
            folder.join(format!("probe-{}", &blake3::hash(SOURCE.as_bytes()).to_hex()[..16]));
        if !probe.exists() {
            fs::create_dir_all(folder).unwrap();
            let workshop = tempfile::tempdir_in(folder).unwrap();
            fs::write(workshop.path().join("probe.c"), SOURCE).unwrap();
            let arguments = ["-static", "-pthread", "-s", "-O1", "-o", "probe", "probe.c"];
            let built = Command::new("cc").args(arguments).current_dir(&workshop).status();
            assert!(
                built.is_ok_and(|status| status.success()),
                "needs `cc` and a static C library"
            );
            fs::rename(workshop.path().join("probe"), &probe).unwrap();
        }
        probe
    });
    &PROBE
}

/// The probe, with the program header of its first note changed to ask for `loader`.
pub fn with_loader(loader: &str) -> Vec<u8> {
    const PT_INTERP: u8 = 3;
    const PT_NOTE: [u8; 4] = [4, 0, 0, 0];
    let mut elf = fs::read(probe()).unwrap();
    let header = (64..).step_by(56).find(|at| elf[*at..].starts_with(&PT_NOTE)).unwrap();
    let offset = usize::from_le_bytes(elf[header + 8..][..8].try_into().unwrap());
    let path = [loader.as_bytes(), &[0]].concat();
    elf[header] = PT_INTERP;
    elf[header + 32..][..8].copy_from_slice(&path.len().to_le_bytes());
    elf[offset..][..path.len()].copy_from_slice(&path);
    elf
}

/// Writes a `docker save` archive of BusyBox and the probe, which runs as `user`.
pub fn write_image(path: &Path, user: &str) {
    let busybox = fs::read("/bin/busybox").expect("/bin/busybox, from the package busybox-static");
    let mut layer = tar::Builder::new(Vec::new());
    for (folder, mode) in [("bin", 0o755), ("etc", 0o755), ("srv", 0o777), ("tmp", 0o1777)] {
        let mut header = header(tar::EntryType::Directory, mode, 0);
        layer.append_data(&mut header, folder, std::io::empty()).unwrap();
    }
    add(&mut layer, "bin/busybox", 0o755, &busybox);
    add(&mut layer, "bin/probe", 0o755, &fs::read(probe()).unwrap());
    add(&mut layer, "etc/passwd", 0o644, b"root:x:0:0::/:/bin/sh\napp:x:70:71::/srv:/bin/sh\n");
    add(&mut layer, "etc/group", 0o644, b"root:x:0:\napp:x:71:\n");
    for applet in APPLETS.split_whitespace() {
        let mut header = header(tar::EntryType::Symlink, 0o777, 0);
        layer.append_link(&mut header, format!("bin/{applet}"), "busybox").unwrap();
    }
    let layer = layer.into_inner().unwrap();

    let digest: String = Sha256::digest(&layer).iter().map(|byte| format!("{byte:02x}")).collect();
    let config = serde_json::json!({
        "os": "linux",
        "architecture": protocol::image::Platform::native().architecture,
        "config": { "User": user, "Env": ["FROM_IMAGE=yes"], "Entrypoint": ["sh"], "Cmd": ["-c", "echo own"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{digest}")] },
    });
    let manifest = r#"[{"Config": "config.json", "RepoTags": [], "Layers": ["layer.tar"]}]"#;
    let mut archive = tar::Builder::new(File::create(path).unwrap());
    add(&mut archive, "manifest.json", 0o644, manifest.as_bytes());
    add(&mut archive, "config.json", 0o644, config.to_string().as_bytes());
    add(&mut archive, "layer.tar", 0o644, &layer);
    archive.finish().unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
}

fn add(archive: &mut tar::Builder<impl Write>, path: &str, mode: u32, bytes: &[u8]) {
    let mut header = header(tar::EntryType::Regular, mode, bytes.len());
    archive.append_data(&mut header, path, bytes).unwrap();
}

pub fn header(kind: tar::EntryType, mode: u32, size: usize) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}
