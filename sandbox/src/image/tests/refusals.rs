use pitchin_tests::images::{bomb, gzip, noise, oci_archive};
use protocol::units::Bytes;
use tar::EntryType;

use super::*;

/// Why `bytes` are refused. Nothing of them may remain.
async fn refusal(bytes: &[u8]) -> ImageError {
    let store = Fixture::new();
    let error = store.import(bytes).await.unwrap_err();
    assert_eq!((store.files(), store.images.list()), (vec![], vec![]), "{error}");
    assert!(!error.is_fault(), "{error}");
    error
}

fn sound() -> Tar {
    Tar::default().file("sound", "MARK")
}

#[tokio::test]
async fn names_and_links_that_leave_the_root() {
    let layers = [
        sound().file("../../../x", ""),
        sound().file("a/../../x", ""),
        sound().file("/../x", ""),
        sound().hard_link("link", "../x"),
        sound().file(".wh...", ""),
    ];
    for layer in layers {
        for bytes in [layer.bytes(), TestImage::of([sound(), layer]).saved()] {
            let error = refusal(&bytes).await;
            assert!(matches!(error, ImageError::Escapes(_)), "{error}");
        }
    }
    let shown = refusal(&sound().file("../\u{1b}[2J", "").bytes()).await.to_string();
    assert!(shown.contains(r"../\u{1b}[2J"), "{shown}");
}

#[tokio::test]
async fn a_changed_layer_blob_or_configuration() {
    let image = TestImage::of([sound()]).with("User", "USER");
    let change = |mut bytes: Vec<u8>, mark: &[u8]| {
        let at = bytes.windows(mark.len()).position(|window| window == mark).unwrap();
        bytes[at + mark.len() - 1] ^= 1;
        bytes
    };
    let oci = oci_archive(&[&image], gzip).bytes();
    // Byte 5 of a gzip file is part of its time, so only the blob's own digest shows the change.
    let blob = gzip(&image.layers[0]);
    let changed = [
        change(image.saved(), b"MARK"),
        change(image.saved(), b"USER"),
        change(oci.clone(), b"USER"),
        change(oci, &blob[..5]),
    ];
    for bytes in changed {
        let error = refusal(&bytes).await;
        assert!(matches!(error, ImageError::WrongDigest { .. }), "{error}");
    }
}

#[tokio::test]
async fn bombs() {
    let as_layer = oci_archive(&[&TestImage::of([sound()])], |_| bomb());
    let mut sparse = tar::Header::new_gnu();
    sparse.set_path("sparse").unwrap();
    sparse.set_entry_type(EntryType::GNUSparse);
    sparse.set_size(0);
    let gnu = sparse.as_gnu_mut().unwrap();
    gnu.set_real_size(1 << 32);
    gnu.sparse[0].set_offset(1 << 32);
    gnu.sparse[0].set_length(0);
    sparse.set_cksum();
    let padding = pitchin_tests::images::zstd(&[0; 1 << 20]).repeat(300);
    for bytes in [bomb(), as_layer.bytes(), sparse.as_bytes().to_vec(), padding] {
        let error = refusal(&bytes).await;
        assert!(matches!(error, ImageError::Bomb { .. }), "{error}");
    }
    let long_name = sound().entry(EntryType::GNULongName, "x", 0, "", &vec![b'x'; 2 << 20]);
    let error = refusal(&gzip(&long_name.file("x", "").bytes())).await.to_string();
    assert!(error.contains("header is over 1 MiB"), "{error}");
}

#[tokio::test]
async fn bombs_that_no_one_entry_or_layer_shows() {
    let sparse = |name: &str| {
        let mut header = tar::Header::new_gnu();
        header.set_path(name).unwrap();
        header.set_entry_type(EntryType::GNUSparse);
        header.set_size(0);
        let gnu = header.as_gnu_mut().unwrap();
        gnu.set_real_size(200 << 20);
        gnu.sparse[0].set_offset(200 << 20);
        gnu.sparse[0].set_length(0);
        header.set_cksum();
        header.as_bytes().to_vec()
    };
    let error = refusal(&TestImage::of([]).under(sparse("a")).under(sparse("b")).saved()).await;
    assert!(matches!(error, ImageError::Bomb { .. }), "{error}");

    // Each file lies under forty folders that nothing lists.
    let deep = |layer: Tar, top| layer.file(&format!("{top}/{}file", "d/".repeat(39)), "");
    let store = Fixture::new();
    let error =
        store.unpack([(0..unpack::SPARE_FOLDERS / 38).fold(sound(), deep)]).await.unwrap_err();
    assert!(!error.is_fault() && error.to_string().contains("far more folders"), "{error}");
}

#[tokio::test]
async fn files_that_are_no_images() {
    let whole = sound().file("large", noise("", 9000)).bytes();
    let lacking = Tar::default().file("manifest.json", r#"[{"Config":"c.json","Layers":[]}]"#);
    let cases = [
        (vec![], "empty"),
        (b"FROM scratch\n".repeat(99), "not a tar"),
        (b"\xfd7zXZ\0".to_vec(), "xz"),
        (Tar::default().bytes(), "no files"),
        (whole[..5000].to_vec(), "damaged"),
        (gzip(&whole)[..5000].to_vec(), "damaged"),
        (lacking.bytes(), "lacks c.json"),
    ];
    for (bytes, cause) in cases {
        let error = refusal(&bytes).await.to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn the_disks_reserve_is_kept() {
    let store = Fixture::new();
    store.images.set_bounds(Bounds { reserve: Bytes(u64::MAX), ..Bounds::default() });
    let error = store.import(&sound().bytes()).await.unwrap_err();
    assert!(matches!(error, ImageError::NoRoom { .. }) && error.is_fault(), "{error}");
    assert_eq!(store.files(), [""; 0]);
}
