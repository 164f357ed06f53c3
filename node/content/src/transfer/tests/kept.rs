//! Inputs that are kept, and data that is compressed.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use protocol::codec::Message;
use protocol::files::wire::FromSender;
use protocol::ids::{AccountId, ComputerId};

use super::*;

const OURS: AccountId = AccountId([1; 32]);

impl Scene {
    /// A worker's cache, as it is when its node has just started.
    fn cache(&self, mebibytes: u64) -> InputCaches {
        InputCaches::new(self.path("kept"), Bytes::mib(mebibytes))
    }

    /// Sends `src` to an empty `work`. Gives the bytes of data that crossed, and of chunks offered.
    async fn keep(&self, input_cache: Option<InputCache>) -> (usize, usize) {
        fs::remove_dir_all(self.path("work")).unwrap();
        let (expect, offered) = (exactly(&self.list_src()), Arc::new(AtomicUsize::new(0)));
        let count = Arc::clone(&offered);
        let (near, far) = pipe(move |frame: &mut Frame| {
            if let Ok(Some(FromSender::Offer(chunks))) = FromSender::from_frame(frame) {
                count.fetch_add(chunks.iter().map(|it| it.length as usize).sum(), SeqCst);
            }
            ControlFlow::Continue(())
        });
        let origin = match input_cache {
            Some(input_cache) => Origin::Kept(far, input_cache, Default::default()),
            None => Origin::Peer(far),
        };
        let (counter, work) = (ByteCounter::default(), self.path("work"));
        let sending =
            send_to_keep(near, &self.manifest, SourceCache(self.path("memo")), None, &counter);
        tokio::try_join!(sending, receive(origin, &work, expect, &self.counter)).unwrap();
        assert_eq!(self.tree("work"), self.tree("src"));
        (counter.moved().0 as usize, offered.load(SeqCst))
    }

    /// Brings `work/out` to `results`, and has the worker keep it.
    async fn return_and_keep(&self, input_cache: &InputCache) {
        let (expect, delivery) = (exactly(&self.list_out()), self.delivery(false));
        let ((near, far), counter) = (pipe(untouched), ByteCounter::default());
        let delivering = async {
            deliver(Origin::Peer(far), &delivery, expect, &self.counter).await.unwrap();
            assert_eq!(input_cache.size().unwrap(), expect.size);
        };
        let sending = send_and_keep(near, &self.manifest, input_cache.clone(), &counter);
        tokio::join!(sending, delivering).0.unwrap();
    }

    /// A scene on a real disk, since hashes of files in memory are not remembered.
    fn with_large_file() -> Self {
        let scene = Self::new_in("/var/tmp");
        scene.write("src/large", noise(1, 17 * MIB));
        scene
    }
}

#[tokio::test]
async fn an_unchanged_file_is_neither_read_nor_sent_and_an_insertion_sends_little() {
    let scene = Scene::with_large_file();
    let input_cache = || Some(scene.cache(100).input_cache(OURS));
    assert_eq!(scene.keep(input_cache()).await, (17 * MIB, 17 * MIB));
    assert_eq!(scene.keep(input_cache()).await, (0, 0));
    scene.chmod("src/large", 0o755);
    assert_eq!(scene.keep(input_cache()).await, (0, 17 * MIB));
    assert_eq!(scene.keep(input_cache()).await, (0, 0));
    assert_eq!(scene.mode("work/large"), 0o755);

    let mut content = noise(1, 17 * MIB);
    content.splice(5 * MIB..5 * MIB, [b'x'; 1024]);
    scene.write("src/large", content);
    assert!((1024..MIB).contains(&scene.keep(input_cache()).await.0));
}

#[tokio::test]
async fn the_hash_of_a_kept_file_is_known_without_reading_it() {
    let scene = Scene::with_large_file();
    scene.keep(Some(scene.cache(100).input_cache(OURS))).await;
    // This is asked once for each file, and again after each read.
    let asked = AtomicUsize::new(0);
    let is_wanted = || asked.fetch_add(1, SeqCst) == 0;
    record_baseline(&scene.manifest, &SourceCache(scene.path("memo")), is_wanted).unwrap();
    let item = read_manifest(&scene.manifest).unwrap().next().unwrap().unwrap();
    assert_eq!(item.hash(), Some(Blake3::of(&noise(1, 17 * MIB))));
}

#[tokio::test]
async fn an_edit_that_keeps_the_size_and_the_time_is_sent() {
    let scene = Scene::with_large_file();
    let input_cache = Some(scene.cache(100).input_cache(OURS));
    let file = File::options().write(true).open(scene.path("src/large")).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    scene.keep(input_cache.clone()).await;
    file.write_all_at(b"edit", 9 << 20).and_then(|()| file.set_modified(time)).unwrap();
    assert!((4..MIB).contains(&scene.keep(input_cache).await.0));
}

#[tokio::test]
async fn small_files_are_kept_too_and_stay_the_jobs_own() {
    let scene = Scene::new();
    fill_with_oddities(&scene, "src/odd");
    let input_cache = scene.cache(100).input_cache(OURS);
    assert!(scene.keep(Some(input_cache.clone())).await.0 > 6 * MIB);
    scene.write("work/odd/many/1", "the job's edit");
    scene.write("src/odd/many/2", "the person's");
    assert_eq!(scene.keep(Some(input_cache.clone())).await.0, "the person's".len());
    assert_eq!(Vec::from_iter(input_cache.list().into_iter().map(|input| input.name)), ["odd"]);
    assert!(input_cache.remove(Some("odd")).unwrap() > Bytes::mib(6));
    assert_eq!(scene.names("kept"), [OURS.to_string(), format!("{OURS}/drafts")]);
}

#[tokio::test]
async fn what_a_crash_damaged_is_fetched_again() {
    let scene = Scene::with_large_file();
    scene.write("src/small", noise(2, 3000));
    scene.keep(Some(scene.cache(100).input_cache(OURS))).await;
    let folder = scene.path(format!("kept/{OURS}"));
    for unit in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
        if unit.is_file() && unit.extension().is_none() {
            File::options().write(true).open(unit).unwrap().write_all_at(&[0; 9], 99).unwrap();
        }
    }
    fs::write(folder.join("drafts/1"), "left").unwrap();
    assert_eq!(scene.keep(Some(scene.cache(100).input_cache(OURS))).await.0, 17 * MIB + 3000);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4 + 1);
    assert_eq!(fs::read_dir(folder.join("drafts")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_least_recently_used_makes_room_and_too_much_is_kept_only_in_part() {
    let scene = Scene::new();
    let input_cache = scene.cache(8).input_cache(OURS);
    for (seed, mebibytes, kept) in
        [(1, 3, "1"), (2, 3, "2 1"), (1, 3, "1 2"), (3, 5, "3 1"), (4, 17, "3 1"), (5, 12, "5")]
    {
        fs::remove_dir_all(scene.path("src")).unwrap();
        scene.write(format!("src/{seed}"), noise(seed, mebibytes * MIB));
        scene.keep(Some(input_cache.clone())).await;
        assert_eq!(
            Vec::from_iter(input_cache.list().into_iter().map(|it| it.name)).join(" "),
            kept
        );
        let files = fs::read_dir(scene.path(format!("kept/{OURS}"))).unwrap();
        let files = files.map(|file| file.unwrap().metadata().unwrap());
        assert!(scene.names(&format!("kept/{OURS}/drafts")).is_empty());
        let on_disk: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
        assert!(on_disk < (8 << 20) + 4096);
    }
    assert!(scene.keep(Some(input_cache)).await.0 < 7 * MIB);
    assert!(scene.cache(0).input_cache(OURS).list().is_empty());
}

#[tokio::test]
async fn nothing_is_reused_without_a_cache_or_by_another_account() {
    let scene = Scene::with_large_file();
    let cache = scene.cache(100);
    scene.keep(Some(cache.input_cache(OURS))).await;
    assert_eq!(scene.keep(None).await.0, 17 * MIB);
    assert_eq!(scene.keep(Some(cache.input_cache(AccountId([2; 32])))).await.0, 17 * MIB);
    assert!(!scene.path(format!("kept/{OURS}")).exists());
}

#[tokio::test]
async fn a_later_transfer_never_writes_to_a_lent_file() {
    let scene = Scene::with_large_file();
    let input_cache = Some(scene.cache(100).input_cache(OURS));
    scene.keep(input_cache.clone()).await;
    scene.write("other/large", noise(2, 17 * MIB));
    let other = list_inputs(&scene.inputs(&[("other", "")]), &scene.manifest).unwrap();
    scene.arrives(exactly(&other), untouched).await;
    assert_eq!(scene.keep(input_cache).await, (0, 0));
}

#[tokio::test]
async fn text_crosses_compressed() {
    let scene = Scene::new();
    scene.write("src/a.csv", String::from_iter((0..50_000).map(|row| format!("{row},Oslo,3.5\n"))));
    let expect = exactly(&scene.list_src());
    scene.arrives(expect, untouched).await;
    assert_eq!(scene.tree("work"), scene.tree("src"));
    assert!(scene.counter.moved().0 < expect.size.0 / 4);
}

#[tokio::test]
async fn a_kept_output_is_recognised_under_another_name_and_never_sent_back() {
    let (scene, maker) = (Scene::new(), ComputerId([7; 32]));
    let (input_cache, memo) = (scene.cache(100).input_cache(OURS), SourceCache(scene.path("memo")));
    scene.write("work/out/large", noise(1, 17 * MIB));
    scene.write("work/out/small", noise(2, MIB));
    scene.chmod("work/out/large", 0o4755);
    scene.return_and_keep(&input_cache).await;
    let linked = scene.path("work/out/large").metadata().unwrap();
    assert_eq!((linked.nlink(), linked.mode() & 0o7777), (2, 0o755));

    memo.note_maker(&scene.path("state"), &scene.path("results"), maker);
    fs::copy(scene.path("results/large"), scene.path("src/a")).unwrap();
    fs::rename(scene.path("results/small"), scene.path("src/b")).unwrap();
    assert_eq!(scene.keep(Some(input_cache.clone())).await.0, 0);

    scene.write("src/b", noise(3, MIB));
    scene.list_src();
    assert_eq!(memo.makers(&scene.manifest), BTreeMap::from([(maker, Bytes::mib(17))]));
    assert_eq!(scene.keep(Some(input_cache)).await.0, MIB);
}
