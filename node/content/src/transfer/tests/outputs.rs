//! What is listed of all that a job may leave.

use super::*;

#[tokio::test]
async fn links_that_stay_inside_are_kept_and_the_rest_is_named() {
    let scene = Scene::new();
    scene.write("work/input", "not an output");
    scene.write("work/out/d/good", "good");
    scene.link("work/out/d/absolute-inside", "/work/out/d/good");
    scene.link("work/out/inside", "d/good");
    scene.link("work/out/climbs", "../input");
    scene.link("work/out/dangling", "nothing");
    scene.link("work/out/host", scene.path("work/input"));
    scene.link("work/out/loop", "loop");
    scene.link("work/out/via-host", "host");
    rustix::fs::mkfifoat(rustix::fs::CWD, scene.path("work/out/pipe"), 0o600.into()).unwrap();
    let left = ["climbs", "dangling", "host", "loop", "pipe", "via-host"];
    assert_eq!(skipped(&scene.list_out()), left);
    scene.deliver(false, untouched).await.unwrap();
    assert_eq!(scene.names("results"), ["d", "d/absolute-inside", "d/good", "inside"]);
    assert_eq!(scene.read("results/d/absolute-inside"), "good");
    assert!(scene.path("results/inside").is_symlink());
}

#[test]
fn an_out_that_is_gone_or_a_link_has_no_outputs() {
    let scene = Scene::new();
    assert_eq!(scene.list_out(), Summary::default());
    scene.write("src/secret", "of the worker");
    scene.link("work/out", "../src");
    let summary = scene.list_out();
    assert_eq!((summary.entries, skipped(&summary)), (0, vec!["/work/out"]));
}

#[tokio::test]
async fn locked_outputs_come_back_usable_and_lose_setuid() {
    let scene = Scene::new();
    scene.write("work/out/locked/file", "inside");
    scene.write("work/out/program", "#!/bin/sh");
    scene.chmod("work/out/program", 0o6755);
    for path in ["work/out/locked/file", "work/out/locked", "work/out", "work"] {
        scene.chmod(path, 0);
    }
    scene.deliver(false, untouched).await.unwrap();
    assert_eq!(scene.read("results/locked/file"), "inside");
    assert_eq!(scene.mode("results/locked/file"), 0o600);
    assert_eq!(scene.mode("results/locked"), 0o700);
    assert_eq!(scene.mode("results/program") & 0o7700, 0o700);
    // Root reads anything, so the unlocking itself has to be looked at.
    let modes = ["work", "work/out", "work/out/locked", "work/out/locked/file"];
    assert_eq!(modes.map(|path| scene.mode(path)), [0o500, 0o500, 0o500, 0o400]);
    modes.iter().for_each(|path| scene.chmod(path, 0o700));
}

#[test]
fn a_sparse_file_counts_at_its_full_size() {
    let scene = Scene::new();
    scene.write("work/out/sparse", "");
    File::create(scene.path("work/out/sparse")).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(scene.list_out().size, Bytes(1 << 40));
}

#[tokio::test]
async fn a_bottomless_folder_and_a_flood_of_links_are_bounded() {
    let scene = Scene::new();
    scene.write(format!("work/out/{}file", "d/".repeat(200)), "");
    for number in 0..600 {
        scene.link(&format!("work/out/link{number:0>200}"), "/etc");
    }
    let summary = scene.list_out();
    assert_eq!(summary.entries, 128);
    assert!(summary.skipped[0].reason.contains("too long"));
    assert!(protocol::codec::encode(&summary.skipped).len() < 110 << 10);
    let listed = summary.skipped.len() - 1;
    assert!(summary.skipped[listed].reason.contains(&format!("{} others", 601 - listed)));
    scene.deliver(false, untouched).await.unwrap();
    assert_eq!(scene.names("results").len(), 128);
}

#[test]
fn git_folders_and_links_into_them_can_be_skipped() {
    let scene = Scene::new();
    scene.write("work/out/clone/.git/config", "planted");
    scene.write("work/out/clone/.gitignore", "kept");
    scene.write("work/out/.GIT", "gitdir: elsewhere");
    scene.link("work/out/link", "clone/.git/config");
    scene.link("work/out/via", "link");
    let summary = list_outputs_without_git(&scene.path("work"), &scene.manifest).unwrap();
    assert_eq!(
        (summary.entries, skipped(&summary)),
        (2, vec![".GIT", "clone/.git", "link", "via"])
    );
    assert!(scene.list_out().skipped.is_empty());
}
