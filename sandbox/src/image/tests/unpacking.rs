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
async fn absolute_names_and_surplus_dots_stay_inside_the_image() {
    let layer = Tar::default()
        .file("/nix/store/tool", "1")
        .hard_link("/bin/tool", "/nix/store/tool")
        .symlink("lib/up", "../../../../nix")
        .file("lib/up/climbed", "2");
    let store = Fixture::new();
    let root = store.unpack([layer]).await.unwrap();
    let expected = ["bin/tool 1", "lib/up -> ../../../../nix", "nix/climbed 2", "nix/store/tool 1"];
    assert_eq!(listing(&root), expected);
    let refusal = store.unpack([Tar::default().hard_link("link", "/etc/passwd")]).await;
    assert!(matches!(refusal, Err(ImageError::Malformed(_))), "{refusal:?}");
}

/// The contract suite shows what a node with no range of ids makes of an image.
#[tokio::test]
async fn files_keep_modes_times_and_hard_links_but_nothing_is_the_hosts_roots() {
    let bottom = Tar::default()
        .folder("closed", 0o000)
        .folder("tmp", 0o1777)
        .entry(EntryType::Regular, "closed/su", 0o6755, "", b"su")
        .entry(EntryType::Regular, "shadow", 0o000, "", b"")
        .entry(EntryType::Char, "null", 0o666, "", b"")
        .entry(EntryType::Fifo, "pipe", 0o666, "", b"")
        .symlink("link", "shadow")
        .entry(EntryType::Regular, "twin", 0o4755, "", b"old")
        .hard_link("other-twin", "twin");
    let top = Tar::default().hard_link("closed/again", "closed/su").file("twin", "new");
    let store = Fixture::new();
    let root = store.unpack([bottom, top]).await.unwrap();
    let status = |path: &str| root.join(path).symlink_metadata().unwrap();
    let paths = ["", "closed", "tmp", "closed/su", "shadow", "twin", "other-twin"];
    let modes = paths.map(|path| status(path).mode() & 0o7777);
    assert_eq!(modes, [0o755, 0o000, 0o1777, 0o6755, 0o000, 0o644, 0o4755]);
    assert_eq!(store.folder().metadata().unwrap().mode() & 0o777, 0o700);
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
async fn any_user_can_read_the_accounts_but_not_the_passwords() {
    let closed = |layer: Tar, path| layer.entry(EntryType::Regular, path, 0o600, "", b"");
    let paths = ["etc/passwd", "etc/group", "etc/shadow"];
    let layer = paths.into_iter().fold(Tar::default().folder("etc", 0o700), closed);
    let store = Fixture::new();
    let root = store.unpack([layer]).await.unwrap();
    let mode = |path| root.join(path).metadata().unwrap().mode() & 0o7777;
    assert_eq!((mode("etc"), paths.map(mode)), (0o755, [0o644, 0o644, 0o600]));
}

#[tokio::test]
async fn each_starting_user_gets_a_counted_copy_and_one_without_owners_is_discarded() {
    let mut store = Fixture::new();
    let image = store.import(&Tar::busybox().bytes()).await.unwrap();
    let size = || store.images.list()[0].unpacked_size.unwrap();
    let (of_app, one) = (image.rootfs_for(Some("app")).await.unwrap(), size());
    assert_eq!(image.rootfs_for(Some("1234:5678")).await.unwrap(), of_app);
    assert_eq!(size(), one);
    let of_root = image.rootfs().await.unwrap();
    assert_eq!(size(), one + one);
    assert_ne!(of_app.metadata().unwrap().uid(), of_root.metadata().unwrap().uid());

    // Earlier releases unpacked an image right where the copies now lie.
    fs::create_dir(of_root.with_file_name("bin")).unwrap();
    store.reopen();
    assert_eq!(store.images.list()[0].unpacked_size, None);
    assert!(!of_root.parent().unwrap().exists());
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
