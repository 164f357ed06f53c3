//! Cut links, damaged chunks, changing files, full disks and peers that break the rules.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use os::disk::free_space;
use protocol::codec::Message;
use protocol::files::wire::{Chunk, FromReceiver, FromSender, Want};
use protocol::files::{Entry, Kind, LinkTarget, Modified, TreePath};

use super::*;

fn scene_with(mebibytes: usize) -> (Scene, Expect) {
    let scene = Scene::new();
    scene.write("src/large", noise(1, mebibytes * MIB));
    let expect = exactly(&scene.list_src());
    (scene, expect)
}

/// Flips a bit in each of the first `times` frames of data.
fn damage(mut times: usize) -> impl Tap {
    move |frame: &mut Frame| {
        if frame.kind == DATA_KIND && times > 0 {
            frame.body[0] ^= 1;
            times -= 1;
        }
        ControlFlow::Continue(())
    }
}

fn edit(path: &Path) {
    File::options().write(true).open(path).unwrap().write_all_at(b"edit", 5).unwrap();
}

#[tokio::test]
async fn after_a_cut_only_what_is_missing_or_wrong_is_sent() {
    let (scene, expect) = scene_with(10);
    for cut in scene.receive(expect, cut_after(6 * MIB)).await {
        assert_says(&cut, "Link", "cut off");
    }
    assert_eq!(scene.counter.moved(), Bytes::mib(6));
    edit(&scene.path("work/large"));
    scene.arrives(expect, untouched).await;
    assert_eq!(scene.tree("work"), scene.tree("src"));
    assert_eq!(scene.counter.moved().0 as usize, 10 * MIB + MIB / 4);
}

#[tokio::test]
async fn whatever_stands_in_an_entrys_place_is_replaced_and_never_followed() {
    let scene = Scene::new();
    for path in ["src/a", "src/b", "src/c", "src/d/e", "work/b/x", "outside/e"] {
        scene.write(path, path);
    }
    scene.write("work/c", "longer than it should be");
    scene.link("work/a", "../outside/e");
    scene.link("work/d", "../outside");
    scene.arrives(exactly(&scene.list_src()), untouched).await;
    assert_eq!(scene.tree("work"), scene.tree("src"));
    assert_eq!(scene.read("outside/e"), "outside/e");
}

#[tokio::test]
async fn a_damaged_chunk_is_asked_for_again_before_its_repeats_are_copied() {
    let scene = Scene::new();
    scene.write("src/a", noise(1, 2 * MIB));
    scene.write("src/b", noise(1, 2 * MIB));
    scene.arrives(exactly(&scene.list_src()), damage(1)).await;
    assert_eq!(scene.tree("work"), scene.tree("src"));
    assert_eq!(scene.counter.moved().0 as usize, 2 * MIB + MIB / 4);
}

#[tokio::test]
async fn endless_damage_ends_the_transfer() {
    let (scene, expect) = scene_with(2);
    for result in scene.receive(expect, damage(usize::MAX)).await {
        assert_says(&result, "Invalid", "large arrived damaged 3 times");
    }
}

#[tokio::test]
async fn a_source_that_changes_is_named_on_both_sides() {
    let (scene, expect) = scene_with(48);
    let (large, mut edited) = (scene.path("src/large"), false);
    let edit_midway = move |frame: &mut Frame| {
        if frame.kind == DATA_KIND && !std::mem::replace(&mut edited, true) {
            edit(&large);
        }
        ControlFlow::Continue(())
    };
    for result in scene.receive(expect, edit_midway).await {
        assert_says(&result, "Source", "large changed");
    }
    let (origin, work) = (Origin::Local(scene.manifest.clone()), scene.path("work"));
    assert_says(&receive(origin, &work, expect, &scene.counter).await, "Source", "large changed");
    fs::remove_file(scene.path("src/large")).unwrap();
    for result in scene.receive(expect, untouched).await {
        assert_says(&result, "Source", "cannot read large");
    }
}

/// Runs `change` on the file at `path`, then puts its modification time back. That moves its ctime.
fn keeping_the_time(path: &Path, change: impl FnOnce(&Path)) {
    let before = path.metadata().unwrap();
    change(path);
    let ctime = |metadata: &fs::Metadata| (metadata.ctime(), metadata.ctime_nsec());
    loop {
        File::open(path).unwrap().set_modified(before.modified().unwrap()).unwrap();
        if ctime(&path.metadata().unwrap()) != ctime(&before) {
            break;
        }
    }
}

impl Scene {
    async fn copy(&self, expect: Expect) -> Result<(), Error> {
        receive(Origin::Local(self.manifest.clone()), &self.path("copy"), expect, &self.counter)
            .await
    }
}

#[tokio::test]
async fn an_edit_that_keeps_size_and_time_is_noticed_even_in_the_middle_of_a_transfer() {
    let (scene, expect) = scene_with(48);
    let (large, mut edited) = (scene.path("src/large"), false);
    let edit_midway = move |frame: &mut Frame| {
        if frame.kind == DATA_KIND && !std::mem::replace(&mut edited, true) {
            keeping_the_time(&large, edit);
        }
        ControlFlow::Continue(())
    };
    for result in scene.receive(expect, edit_midway).await {
        assert_says(&result, "Source", "large changed");
    }
    assert_says(&scene.copy(expect).await, "Source", "large changed");
}

/// Runs all that moves the times of `src/large` and leaves its content alone.
fn touch_harmlessly(scene: &Scene) {
    let large = scene.path("src/large");
    scene.chmod("src/large", scene.mode("src/large"));
    fs::hard_link(&large, scene.path("backup")).unwrap();
    keeping_the_time(&large, |_| ());
    File::open(large).unwrap().set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
}

async fn assert_an_edit_behind_a_chmod_fails(scene: &Scene, expect: Expect) {
    keeping_the_time(&scene.path("src/large"), edit);
    scene.chmod("src/large", 0o600);
    assert_says(&scene.receive(expect, untouched).await[1], "Source", "large changed");
    assert_says(&scene.copy(expect).await, "Source", "large changed");
}

fn hash_in_background(scene: &Scene) {
    record_baseline(&scene.manifest, &SourceCache(scene.path("memo")), || true).unwrap();
}

#[tokio::test]
async fn a_file_is_judged_by_its_content_once_it_is_listed_or_if_large_once_it_is_hashed() {
    for mebibytes in [2, 17] {
        let (scene, expect) = scene_with(mebibytes);
        if mebibytes > 16 {
            hash_in_background(&scene);
        }
        touch_harmlessly(&scene);
        scene.arrives(expect, untouched).await;
        scene.copy(expect).await.unwrap();
        assert_eq!([scene.tree("work"), scene.tree("copy")], [(); 2].map(|()| scene.tree("src")));
        assert_an_edit_behind_a_chmod_fails(&scene, expect).await;
    }
}

#[tokio::test]
async fn a_chmod_hides_no_edit_that_came_before_the_hash() {
    let (scene, expect) = scene_with(17);
    assert_an_edit_behind_a_chmod_fails(&scene, expect).await;
    hash_in_background(&scene);
    assert_says(&scene.copy(expect).await, "Source", "large changed");
}

#[tokio::test]
async fn a_transfer_whose_file_is_hashed_and_then_touched_midway_is_resumed() {
    let (scene, expect) = scene_with(48);
    let (large, manifest, mut touched) = (scene.path("src/large"), scene.manifest.clone(), false);
    let source_cache = SourceCache(scene.path("memo"));
    let touch_midway = move |frame: &mut Frame| {
        if frame.kind == DATA_KIND && !std::mem::replace(&mut touched, true) {
            record_baseline(&manifest, &source_cache, || true).unwrap();
            keeping_the_time(&large, |_| ());
        }
        ControlFlow::Continue(())
    };
    for result in scene.receive(expect, touch_midway).await {
        assert!(matches!(result, Err(Error::Link(_))), "{result:?}");
    }
    scene.arrives(expect, untouched).await;
    assert_eq!(scene.tree("work"), scene.tree("src"));
}

#[tokio::test]
async fn a_manifest_that_was_cut_short_is_not_taken_for_whole() {
    let (scene, expect) = scene_with(1);
    let whole = fs::read(&scene.manifest).unwrap();
    fs::write(&scene.manifest, &whole[..whole.len() - Frame::HEADER_BYTES]).unwrap();
    for result in scene.receive(expect, untouched).await {
        assert_says(&result, "Source", "list of files");
    }
}

#[tokio::test]
async fn files_that_would_eat_the_reserve_are_refused_before_a_byte_moves() {
    let (scene, expect) = scene_with(1);
    let reserve = free_space(&scene.path("not/made/yet")).unwrap().total;
    for result in scene.receive(Expect { reserve, ..expect }, untouched).await {
        assert_says(&result, "Destination", "the files need 1 MiB");
    }
    assert_eq!((scene.names("work").len(), scene.counter.moved()), (0, Bytes::ZERO));
}

#[tokio::test]
async fn frames_of_unknown_kinds_are_skipped() {
    let (file, chunk) = (entry("f", Kind::File(Bytes(2))), Chunk::of(b"hi"));
    let unknown = Frame { kind: 0x04ff, body: vec![1; 9] };
    let offer = FromSender::Offer(vec![chunk]).to_frame();
    let script = [vec![unknown.clone()], listing(&[file]), vec![unknown, offer, data(b"hi")]];
    let scene = Scene::new();
    receive_script(&scene, script.concat()).await.unwrap();
    assert_eq!(scene.read("work/f"), "hi");
}

fn entry(path: &str, kind: Kind) -> Entry {
    Entry { path: TreePath::new(path).unwrap(), kind, mode: 0o644, modified: Modified::default() }
}

fn listing(entries: &[Entry]) -> Vec<Frame> {
    vec![FromSender::Entries(entries.into()).to_frame(), FromSender::Listed(()).to_frame()]
}

fn data(bytes: &[u8]) -> Frame {
    Frame { kind: DATA_KIND, body: bytes.into() }
}

/// A stream on which `script` has been said, and the other end, which must be kept open.
async fn scripted(script: Vec<Frame>) -> (Stream, Stream) {
    let (mut peer, stream) = tokio::io::duplex(4 * MIB);
    for frame in script {
        frames::write(&mut peer, &frame).await.unwrap();
    }
    (Box::new(stream), Box::new(peer))
}

async fn receive_script(scene: &Scene, script: Vec<Frame>) -> Result<(), Error> {
    let (stream, _peer) = scripted(script).await;
    let expect = Expect { entries: 2, size: Bytes(100), reserve: Bytes::ZERO };
    receive(Origin::Peer(stream), &scene.path("work"), expect, &scene.counter).await
}

#[tokio::test]
async fn a_bad_listing_is_refused_before_anything_is_made() {
    let file = |path| entry(path, Kind::File(Bytes::ZERO));
    let link = |path, target: &str| entry(path, Kind::Link(LinkTarget(target.into())));
    let forged = |path: &[u8; 4]| {
        let mut script = listing(&[file("good")]);
        script[0].body[2..6].copy_from_slice(path);
        script
    };
    let refusals = [
        (forged(b"../x"), "leads outside"),
        (forged(b"/tmp"), "leads outside"),
        (listing(&[file("a"), link("b", "../src")]), "leads outside"),
        (listing(&[link("a", "."), file("a/b")]), "not inside a listed folder"),
        (listing(&[file("a"), file("a")]), "listed twice"),
        (listing(&[file("a"), file("b"), file("c")]), "more than was announced"),
        (listing(&[entry("a", Kind::File(Bytes(u64::MAX)))]), "more than was announced"),
        (vec![data(b"early")], "before the listing's end"),
        (vec![data(&vec![0; MIB + 1])], "over the limit"),
    ];
    for (script, words) in refusals {
        let scene = Scene::new();
        assert_says(&receive_script(&scene, script).await, "Invalid", words);
        assert_eq!(scene.names(""), ["src", "state", "work"]);
    }
}

#[tokio::test]
async fn a_sender_cannot_write_more_than_it_listed() {
    let offer = |bytes: &[u8]| FromSender::Offer(vec![Chunk::of(bytes)]).to_frame();
    let refusals = [
        (vec![offer(&[0; 51])], "past the end"),
        (vec![offer(b"")], "beyond the limits"),
        (vec![offer(b"x"); 33], "beyond the limits"),
        (vec![data(b"x")], "not asked for"),
        (vec![offer(b"xx"), data(b"x")], "not asked for"),
        (vec![offer(b"x"), data(b"xx")], "not asked for"),
        (listing(&[]), "after its end"),
        (vec![FromSender::Refused("\u{1b}[2J".into()).to_frame()], r"\u{1b}[2J"),
    ];
    for (rest, words) in refusals {
        let script = [listing(&[entry("f", Kind::File(Bytes(50)))]), rest].concat();
        assert_says(&receive_script(&Scene::new(), script).await, "Invalid", words);
    }
}

#[tokio::test]
async fn a_receiver_gets_only_what_is_on_offer_and_only_so_often() {
    let want = |window, chunk| FromReceiver::Want(Want { window, chunks: vec![chunk] });
    let settled = FromReceiver::Settled(());
    let (scene, _) = scene_with(1);
    for replies in [vec![want(1, 0)], vec![want(0, 4)], vec![want(0, 0); 4], vec![settled; 2]] {
        let (stream, mut peer) = scripted(Vec::new()).await;
        let replying = async {
            while !matches!(frames::receive(&mut peer).await.unwrap(), FromSender::Offer(_)) {}
            for reply in &replies {
                frames::send(&mut peer, reply).await.unwrap();
            }
        };
        let (sent, ()) = tokio::join!(send(stream, &scene.manifest, &scene.counter), replying);
        assert_says(&sent, "Invalid", "offer");
    }
}

#[tokio::test]
async fn nothing_is_made_after_a_transfer_is_dropped() {
    let scene = Scene::new();
    let folders: Vec<_> =
        (0..9000).map(|name| entry(&format!("{name:04}"), Kind::Folder)).collect();
    let (stream, _peer) = scripted(listing(&folders)).await;
    let expect = Expect { entries: 9000, size: Bytes::ZERO, reserve: Bytes::ZERO };
    let work = scene.path("work");
    let begun = async {
        while !work.join("0000").exists() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        _ = receive(Origin::Peer(stream), &work, expect, &scene.counter) => {}
        () = begun => {}
    }
    // This fails on any name that appears after the folder has been read.
    fs::remove_dir_all(&work).unwrap();
}
