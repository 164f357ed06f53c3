//! A checkpoint's way from a file server to the next attempt, over pipes in memory.

use super::*;
use crate::workspace::copy::tests::{Scene, file_server};

fn pipe() -> (Stream, Stream) {
    let (near, far) = tokio::io::duplex(64 << 10);
    (Box::new(near), Box::new(far))
}

fn snapshot(reply: &Reply) -> Snapshot {
    let Reply::Sending(snapshot) = reply else { panic!("{reply:?}") };
    snapshot.clone()
}

/// Sends to `kept` what `reply` announces, from the manifest in the scene's own folder.
async fn save(scene: &Scene, kept: &KeptCheckpoint, reply: Reply) -> Result<(), Error> {
    let ((near, mut far), scratch) = (pipe(), scene.path(""));
    let receiving = async move {
        let announced = snapshot(&frames::receive::<Reply>(&mut far).await.unwrap());
        kept.receive(1, &announced, far, Bytes::ZERO).await
    };
    tokio::join!(answer(near, reply, &scratch), receiving).1
}

fn list_job(scene: &Scene) -> Reply {
    describe(&scene.path("job"), Some(&scene.path("")))
}

/// Starts an attempt whose inputs hold a file in the folder `next`, and returns the names there.
async fn resume(scene: &Scene, kept: &KeptCheckpoint) -> String {
    scene.write("next/input", "");
    let ((near, far), next, counter) = (pipe(), scene.path("next"), ByteCounter::default());
    tokio::join!(kept.send(near), restore(far, &next, Bytes::ZERO, &counter)).1.unwrap();
    scene.names("next")
}

#[tokio::test]
async fn a_snapshot_outlasts_the_jobs_next_write_and_replaces_the_next_attempts_input() {
    let (scene, server) = (Scene::new(), file_server());
    let kept = KeptCheckpoint::at(scene.path("home/job/checkpoint"));
    assert_eq!(resume(&scene, &kept).await, "input");

    scene.write("job/weights", "first");
    let (folder, scratch) = (scene.path("job").display().to_string(), scene.path(""));
    let reply = copy_out(&*server, &folder, None, &scratch, Bytes::ZERO).await.unwrap();
    let stamp = snapshot(&reply).stamp;
    let again = copy_out(&*server, &folder, Some(stamp), &scratch, Bytes::ZERO).await;
    assert_eq!(again.unwrap(), Reply::Nothing(()));

    scene.write("job/weights", "half");
    let confirmed = ask(&*server, Request::Confirm((folder, stamp))).await.unwrap().0;
    assert!(matches!(confirmed, Reply::Busy(_)), "{confirmed:?}");
    save(&scene, &kept, reply).await.unwrap();
    assert_eq!([resume(&scene, &kept).await, scene.read("next/weights")], ["weights", "first"]);
}

#[tokio::test]
async fn a_folder_with_an_open_file_is_not_confirmed() {
    let scene = Scene::new();
    scene.write("job/weights", "half");
    let _writer = fs::File::options().append(true).open(scene.path("job/weights")).unwrap();
    let (folder, stamp) =
        (scene.path("job").display().to_string(), snapshot(&list_job(&scene)).stamp);
    let confirmed = ask(&*file_server(), Request::Confirm((folder, stamp))).await.unwrap().0;
    assert!(matches!(confirmed, Reply::Busy(_)), "{confirmed:?}");
}

#[tokio::test]
async fn only_a_complete_checkpoint_replaces_the_last_and_a_retry_inherits_it() {
    let scene = Scene::new();
    let kept = KeptCheckpoint::at(scene.path("home/job/checkpoint"));
    for file in ["job/same/file", "job/old"] {
        scene.write(file, file);
    }
    save(&scene, &kept, list_job(&scene)).await.unwrap();

    fs::rename(scene.path("job/old"), scene.path("job/new")).unwrap();
    let announced = list_job(&scene);
    scene.write("job/new", "written during the transfer");
    save(&scene, &kept, announced).await.unwrap_err();
    assert_eq!(resume(&scene, &kept).await, "old same");

    save(&scene, &kept, list_job(&scene)).await.unwrap();
    assert_eq!(scene.names("home/job/checkpoint").split(' ').count(), 2);
    let retry = KeptCheckpoint::at(scene.path("home/retry/checkpoint"));
    retry.inherit(scene.path("home/job/checkpoint"), Bytes::ZERO).await.unwrap();
    kept.remove().await;
    assert_eq!((kept.attempt().await, retry.attempt().await), (None, Some(0)));
    assert_eq!(resume(&scene, &retry).await, "new same");
    assert_eq!(scene.read("next/same/file"), "job/same/file");
}

#[test]
fn an_empty_folder_is_no_checkpoint_and_a_link_is_not_followed() {
    let scene = Scene::new();
    assert_eq!(list_job(&scene), Reply::Nothing(()));
    fs::create_dir(scene.path("job")).unwrap();
    assert_eq!(list_job(&scene), Reply::Nothing(()));

    scene.write("outside/inner/secret", "");
    std::os::unix::fs::symlink("outside", scene.path("link")).unwrap();
    for folder in ["link", "link/inner"] {
        assert!(matches!(describe(&scene.path(folder), None), Reply::Failed(_)), "{folder}");
    }
}
