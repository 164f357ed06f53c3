use std::time::{Duration, SystemTime};

use pitchin_tests::images::noise;
use protocol::units::Bytes;

use super::*;

const SIZE: usize = 100_000;

fn layer(seed: &str) -> Tar {
    Tar::default().file(seed, noise(seed, SIZE))
}

fn names(store: &Fixture) -> Vec<String> {
    let labels = store.images.list().into_iter().flat_map(|image| image.labels);
    let mut names: Vec<_> = labels.map(|label| label.name().unwrap().to_string()).collect();
    names.sort();
    names.into_iter().map(|name| name.replace(":latest", "")).collect()
}

/// Adds a pulled image that was last used `days` ago.
async fn pulled(store: &Fixture, text: &str, days: u64) -> Image {
    let image = store.add(&layer(text).bytes(), Label::Pulled(name(text))).await.unwrap();
    let config = File::open(store.folder().join(format!("configs/{}", image.id()))).unwrap();
    config.set_modified(SystemTime::now() - Duration::from_hours(24 * days)).unwrap();
    image
}

#[tokio::test]
async fn the_least_recently_used_goes_but_nothing_imported_or_leased() {
    let store = Fixture::new();
    store.images.set_bounds(Bounds { cache: Bytes(SIZE as u64 * 7 / 2), reserve: Bytes::ZERO });
    store.add(&layer("mine").bytes(), Label::Imported(name("mine"))).await.unwrap();
    let leased = pulled(&store, "leased", 9).await;
    let reused = pulled(&store, "reused", 8).await.id();
    pulled(&store, "stale", 7).await;
    store.images.get(reused).unwrap();
    pulled(&store, "new", 0).await;
    assert_eq!(names(&store), ["leased", "mine", "new", "reused"]);

    store.images.set_bounds(Bounds { cache: Bytes::ZERO, reserve: Bytes::ZERO });
    store.images.find(&Label::Imported(name("mine"))).unwrap().rootfs().await.unwrap();
    assert_eq!(names(&store), ["leased", "mine"]);
    drop(leased);
    pulled(&store, "last", 0).await;
    assert_eq!(names(&store), ["last", "mine"]);
    assert_eq!(store.files().len(), 4, "two configurations, two layers and no unpacked copy");
}

#[tokio::test]
async fn pruning_leaves_only_what_is_imported_or_leased() {
    let store = Fixture::new();
    store.add(&layer("mine").bytes(), Label::Imported(name("mine"))).await.unwrap();
    // Its only layer is the imported image's, so it takes no room of its own.
    let twin = TestImage::of([layer("mine")]).with("User", "app").saved();
    let twin = store.add(&twin, Label::Pulled(name("twin"))).await.unwrap().id();
    assert_eq!(store.images.prune().unwrap(), (vec![twin], Bytes::ZERO));

    let (_leased, unused) =
        (pulled(&store, "leased", 9).await, pulled(&store, "unused", 0).await.id());
    let (gone, freed) = store.images.prune().unwrap();
    assert!(gone == [unused] && (SIZE..2 * SIZE).contains(&(freed.0 as usize)), "{freed}");
    assert_eq!(names(&store), ["leased", "mine"]);
    assert_eq!(store.files().len(), 4, "two configurations and two layers");
}

#[tokio::test]
async fn removal_goes_by_name_or_id_and_spares_what_is_shared_or_needed() {
    let mut store = Fixture::new();
    let small = TestImage::of([layer("base")]).saved();
    store.add(&small, Label::Imported(name("small"))).await.unwrap();
    store.add(&small, Label::Imported(name("alias"))).await.unwrap();
    let large = TestImage::of([layer("base"), layer("top")]).saved();
    let large = store.add(&large, Label::Imported(name("large"))).await.unwrap().id();
    store.reopen();

    assert_eq!(store.images.remove("alias:latest").await.unwrap(), []);
    assert!(matches!(store.images.remove("alias").await, Err(ImageError::Unknown(_))));
    let lease = store.images.get(large).unwrap();
    assert!(matches!(store.images.remove("large").await, Err(ImageError::InUse(_))));
    assert_eq!(names(&store), ["large", "small"]);
    assert_eq!(store.images.remove("small").await.unwrap().len(), 1);
    assert_eq!(tree(&lease.rootfs().await.unwrap()).len(), 2);
    drop(lease);
    assert_eq!(store.images.remove(&format!("{large:.12}")).await.unwrap(), [large]);
    assert_eq!(store.files(), [""; 0]);
}

#[tokio::test]
async fn a_name_moves_to_the_newer_image_and_the_older_stays_for_its_jobs() {
    let store = Fixture::new();
    let old = store.import(&layer("old").bytes()).await.unwrap().id();
    let new = store.import(&layer("new").bytes()).await.unwrap().id();
    assert_eq!(store.images.find(&Label::Imported(name("test"))).unwrap().id(), new);
    assert!(store.images.get(old).is_some());
}
