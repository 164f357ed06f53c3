//! How results reach the person's folder, whatever is there and whenever the node dies.

use super::*;
use crate::transfer::index::{DELIVERED, STAGED};
use crate::transfer::staging::Staging;

/// A scene whose job left `a` and `d/b`.
fn finished_job() -> Scene {
    let scene = Scene::new();
    scene.write("work/out/a", "new a");
    scene.write("work/out/d/b", "new b");
    scene
}

/// Delivers with a sender that is gone.
async fn deliver_alone(scene: &Scene) -> Result<Delivered, Error> {
    scene.deliver(false, |_: &mut Frame| ControlFlow::Break(())).await
}

#[tokio::test]
async fn results_arrive_whole_with_an_index() {
    let scene = Scene::new();
    fill_with_oddities(&scene, "work/out");
    let delivered = scene.deliver(false, untouched).await.unwrap();
    let tree = scene.tree("work/out");
    assert_eq!(scene.tree("results"), tree);
    let size = scene.list_out().size;
    assert_eq!(
        delivered,
        Delivered { path: scene.path("results"), files: 616, size, diverted: None }
    );

    let page = |offset| crate::transfer::outputs(&scene.path("state"), offset, 500).unwrap();
    let indexed = [page(0), page(500), page(1000)].concat();
    let indexed: Vec<_> =
        indexed.into_iter().map(|file| (file.path, file.blake3.to_string())).collect();
    let files = tree.into_iter().filter(|(_, what)| what.parse::<Blake3>().is_ok());
    let files: Vec<_> = files.map(|(path, hash)| (path.display().to_string(), hash)).collect();
    assert_eq!(indexed, files);
    assert_eq!(deliver_alone(&scene).await.unwrap(), delivered);
}

#[tokio::test]
async fn a_large_result_has_the_right_hash_whether_or_not_it_arrived_in_order() {
    let scene = Scene::new();
    let files = [("plain", noise(1, 9 << 20)), ("repeating", noise(2, 512 << 10).repeat(18))];
    files.iter().for_each(|(name, bytes)| scene.write(format!("work/out/{name}"), bytes));
    scene.deliver(false, untouched).await.unwrap();
    let indexed = crate::transfer::outputs(&scene.path("state"), 0, 10).unwrap();
    let hashes = Vec::from_iter(indexed.iter().map(|file| file.blake3));
    assert_eq!(hashes, files.map(|(_, bytes)| Blake3::of(&bytes)));
}

#[tokio::test]
async fn no_outputs_make_no_folder() {
    let scene = Scene::new();
    assert_eq!(scene.deliver(false, untouched).await.unwrap().files, 0);
    assert!(!scene.path("results").exists());
    assert_eq!(crate::transfer::outputs(&scene.path("state"), 0, 10).unwrap(), []);
}

#[tokio::test]
async fn results_merge_and_replace_files_only_when_told() {
    let scene = finished_job();
    scene.write("results/d/mine", "mine");
    scene.write("precious", "precious");
    scene.link("results/a", "../precious");
    assert_eq!(scene.deliver(true, untouched).await.unwrap().diverted, None);
    assert_eq!(scene.names("results"), ["a", "d", "d/b", "d/mine"]);
    assert_eq!([scene.read("results/a"), scene.read("precious")], ["new a", "precious"]);
}

#[tokio::test]
async fn a_clash_sends_the_whole_result_to_a_folder_of_its_own() {
    let a_file = |scene: &Scene| scene.write("results/d/b", "old");
    let a_folder = |scene: &Scene| scene.write("results/a/inner", "old");
    let a_link = |scene: &Scene| scene.link("results/d", "../src");
    let cases: [(fn(&Scene), _, _); 3] =
        [(a_file, false, "d/b"), (a_folder, true, "a"), (a_link, true, "d")];
    for (obstruct, overwrite, clash) in cases {
        let scene = finished_job();
        scene.write("results/abababababab", "the first choice is taken too");
        obstruct(&scene);
        let before = scene.tree("results");
        let delivered = scene.deliver(overwrite, untouched).await.unwrap();
        assert_eq!(delivered.path, scene.path("results/abababababab-2"));
        assert!(delivered.diverted.unwrap().starts_with(&format!("{clash} already exists")));
        assert_eq!(scene.tree("results/abababababab-2"), scene.tree("work/out"));
        fs::remove_dir_all(delivered.path).unwrap();
        assert_eq!(scene.tree("results"), before);
        assert!(scene.names("src").is_empty());
    }
}

#[tokio::test]
async fn jobs_that_race_for_one_name_all_keep_their_results() {
    let shared = Scene::new();
    let jobs = (0..8).map(async |number| {
        let scene = Scene::new();
        scene.write("work/out/result", number.to_string());
        let (expect, origin) = (exactly(&scene.list_out()), Origin::Local(scene.manifest.clone()));
        let (job, out) = (JobId([number; 6]), shared.path("results"));
        let delivery = Delivery { job, out, ..scene.delivery(false) };
        let delivered = deliver(origin, &delivery, expect, &scene.counter).await.unwrap();
        assert_eq!(fs::read_to_string(delivered.path.join("result")).unwrap(), number.to_string());
    });
    futures::future::join_all(jobs).await;
    assert_eq!(shared.names("results").len(), 1 + 2 * 7);
}

#[tokio::test]
async fn a_cut_shows_no_half_file_and_only_the_rest_is_fetched() {
    let scene = finished_job();
    scene.write("work/out/large", noise(1, 10 * MIB));
    assert_says(&scene.deliver(false, cut_after(6 * MIB)).await, "Link", "cut off");
    assert!(scene.counter.moved() > Bytes::mib(5));
    assert!(scene.names("results").iter().all(|name| name.starts_with(".pitchin-staging-")));
    let delivered = scene.deliver(false, untouched).await.unwrap();
    assert_eq!(scene.tree("results"), scene.tree("work/out"));
    assert_eq!(scene.counter.moved(), delivered.size);
}

#[tokio::test]
async fn half_of_another_attempts_result_is_not_delivered() {
    let scene = finished_job();
    scene.write("work/out/d/stale", noise(1, 3 * MIB));
    scene.deliver(false, cut_after(MIB)).await.unwrap_err();
    fs::remove_file(scene.path("work/out/d/stale")).unwrap();
    scene.deliver(false, untouched).await.unwrap();
    assert_eq!(scene.tree("results"), scene.tree("work/out"));
}

#[tokio::test]
async fn abandoning_leaves_the_destination_as_it_was() {
    for existed in [false, true] {
        let scene = finished_job();
        if existed {
            fs::create_dir(scene.path("results")).unwrap();
        }
        scene.deliver(false, cut_after(0)).await.unwrap_err();
        assert!(!scene.names("results").is_empty());
        abandon(&scene.delivery(false));
        let left = fs::read_dir(scene.path("results")).ok().map(Iterator::count);
        assert_eq!(left, existed.then_some(0));
    }
}

/// A delivered job, put back to where the node had moved all but `unmoved` when it died.
async fn crashed_while_moving(unmoved: &[&str]) -> Scene {
    let scene = finished_job();
    scene.deliver(false, untouched).await.unwrap();
    let digest = index::plan(&scene.path("state"), DELIVERED).unwrap().unwrap().digest;
    let tree = Staging::new(&scene.path("results"), scene.delivery(false).job).tree(digest);
    fs::create_dir_all(&tree).unwrap();
    for name in unmoved {
        fs::rename(scene.path("results").join(name), tree.join(name)).unwrap();
    }
    fs::rename(scene.path("state").join(DELIVERED), scene.path("state").join(STAGED)).unwrap();
    scene
}

#[tokio::test]
async fn a_crash_between_moves_is_finished_without_the_sender() {
    for unmoved in [&["a", "d"][..], &["d"], &[]] {
        let scene = crashed_while_moving(unmoved).await;
        assert_eq!(deliver_alone(&scene).await.unwrap().diverted, None);
        assert_eq!(scene.tree("results"), scene.tree("work/out"));
    }
}

#[tokio::test]
async fn what_changed_during_a_crash_is_neither_overwritten_nor_taken_for_delivered() {
    let scene = crashed_while_moving(&["d"]).await;
    scene.write("results/d/b", "written meanwhile");
    assert!(scene.deliver(false, untouched).await.unwrap().diverted.is_some());
    assert_eq!(scene.read("results/d/b"), "written meanwhile");
    assert_eq!(scene.tree("results/abababababab"), scene.tree("work/out"));

    let scene = crashed_while_moving(&["a", "d"]).await;
    fs::remove_dir_all(scene.path("results")).unwrap();
    scene.deliver(false, untouched).await.unwrap();
    assert_eq!(scene.tree("results"), scene.tree("work/out"));
}

#[tokio::test]
async fn saving_copies_what_was_delivered_or_nothing() {
    let scene = finished_job();
    scene.link("work/out/link", "a");
    scene.deliver(false, untouched).await.unwrap();
    scene.write("results/not an output", "");
    let save = |to, overwrite| {
        save(&scene.path("state"), &scene.path("results"), &scene.path(to), overwrite)
    };
    assert_eq!(save("copy", false).unwrap().files, 2);
    assert_eq!(scene.tree("copy"), scene.tree("work/out"));

    scene.write("taken/d/b", "old");
    assert_says(&save("taken", false), "Exists", "d/b already exists");
    assert_eq!(scene.names("taken"), ["d", "d/b"]);
    save("taken", true).unwrap();
    assert_eq!(scene.tree("taken"), scene.tree("work/out"));

    scene.write("results/d/b", "NEW B");
    assert_says(&save("third", false), "Source", "d/b has changed");
    assert!(!scene.path("third").exists());
}

#[test]
fn an_unusable_destination_is_found_without_making_anything() {
    let scene = Scene::new();
    check_destination(&scene.path("src/new/deep")).unwrap();
    assert!(scene.names("src").is_empty());
    scene.write("file", "");
    scene.link("dangling", "nothing");
    for out in ["file", "file/inside", "dangling"] {
        assert_says(&check_destination(&scene.path(out)), "Destination", "not a folder");
    }
}
