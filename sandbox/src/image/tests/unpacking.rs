use std::os::unix::fs::MetadataExt;

use tar::EntryType;

use super::*;
use crate::owner::Owner;

#[tokio::test]
async fn whiteouts_hide_lower_layers_and_spare_their_own() {
    let bottom = Tar::default()
        .file("gone", "")
        .file("tree/deep/gone", "")
        .file("opaque/gone", "")
        .file("opaque/sub/gone", "")
        .file("was-file", "")
        .file("was-folder/gone", "")
        .file("kept", "old");
    let top = Tar::default()
        .file(".wh.gone", "")
        .file(".wh.tree", "")
        .file("opaque/sub/before", "new")
        .file("opaque/.wh..wh..opq", "")
        .file("opaque/after", "new")
        .folder("was-file", 0o755)
        .file("was-file/inner", "new")
        .file("was-folder", "new")
        .file("never/.wh.there", "");
    let store = Fixture::new();
    let root = store.unpack([bottom, top]).await.unwrap();
    let new = ["opaque/after new", "opaque/sub/before new", "was-file/inner new", "was-folder new"];
    assert_eq!(listing(&root), [&["kept old"], &new[..]].concat());
    assert!(!root.join("tree").exists());
}

#[tokio::test]
async fn links_resolve_inside_the_image() {
    let store = Fixture::new();
    let outside = store.around.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("precious"), "untouched").unwrap();
    let target = outside.to_str().unwrap();
    let bottom = Tar::default()
        .symlink("out", target)
        .symlink("file", &format!("{target}/precious"))
        .symlink("a/b/c/root", "/")
        .symlink("a/b/c/root/up", "a/b/c/root/../../..");
    let top = Tar::default()
        .file("out/.wh.precious", "")
        .file("out/.wh..wh..opq", "")
        .file("out/new", "1")
        .file("file", "2")
        .file("up/climbed", "3");
    let root = store.unpack([bottom, top]).await.unwrap();
    let found = tree(&root);
    assert_eq!(found[&format!("{}/new", &target[1..])], "1");
    assert_eq!((&*found["file"], &*found["climbed"]), ("2", "3"));
    assert_eq!(listing(&outside), ["precious untouched"]);

    let stolen = Tar::default().symlink("out", target).hard_link("mine", "out/precious");
    let looped = Tar::default().symlink("a", "b").symlink("b", "a").file("a/x", "");
    for layer in [stolen, looped] {
        let refusal = store.unpack([layer]).await.unwrap_err();
        assert!(matches!(refusal, ImageError::Malformed(_)), "{refusal}");
    }
    assert_eq!(store.files().iter().filter(|path| path.starts_with("store/tmp")).count(), 0);
}

#[tokio::test]
async fn files_keep_modes_times_and_hard_links_but_no_privilege() {
    let bottom = Tar::default()
        .folder("closed", 0o000)
        .folder("tmp", 0o1777)
        .entry(EntryType::Regular, "closed/su", 0o6755, "", b"su")
        .entry(EntryType::Regular, "shadow", 0o000, "", b"")
        .entry(EntryType::Char, "null", 0o666, "", b"")
        .entry(EntryType::Fifo, "pipe", 0o666, "", b"")
        .symlink("link", "shadow")
        .file("twin", "old")
        .hard_link("other-twin", "twin");
    let top = Tar::default().hard_link("closed/again", "closed/su").file("twin", "new");
    let store = Fixture::new();
    let root = store.unpack([bottom, top]).await.unwrap();
    let status = |path: &str| root.join(path).symlink_metadata().unwrap();
    let modes = ["", "closed", "tmp", "closed/su", "shadow"].map(|p| status(p).mode() & 0o7777);
    assert_eq!(modes, [0o755, 0o700, 0o1777, 0o755, 0o400]);
    assert_eq!(status("closed/su").ino(), status("closed/again").ino());
    assert_eq!(["tmp", "shadow"].map(|path| status(path).mtime() as u64), [Tar::MODIFIED_SECS; 2]);
    assert_eq!((&*tree(&root)["twin"], &*tree(&root)["other-twin"]), ("new", "old"));
    assert!(!root.join("null").exists() && !root.join("pipe").exists());
    for path in ["", "closed", "closed/su", "link"] {
        assert_eq!(Owner { uid: status(path).uid(), gid: status(path).gid() }, Owner::get());
        assert_ne!(status(path).uid(), 0);
    }
}

#[tokio::test]
async fn racing_jobs_share_one_copy_and_a_crash_leaves_no_half() {
    let mut store = Fixture::new();
    let image = store.import(&Tar::busybox().bytes()).await.unwrap();
    let racers = (0..4).map(|_| async { image.rootfs().await.unwrap().metadata().unwrap().ino() });
    let copies = futures::future::join_all(racers).await;
    assert!(copies.iter().all(|copy| *copy == copies[0]));

    let whole = store.files();
    fs::create_dir(store.folder().join("tmp/half")).unwrap();
    for stray in ["tmp/half/file".into(), format!("layers/{}", "0".repeat(64))] {
        fs::write(store.folder().join(stray), "").unwrap();
    }
    store.reopen();
    assert_eq!(store.files(), whole);
}
