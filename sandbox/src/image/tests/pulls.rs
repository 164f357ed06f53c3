use std::io::Read;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use pitchin_tests::images::{FOREIGN, NATIVE, digest, gzip, noise, oci_archive, zstd};
use pitchin_tests::registry::{ACCOUNT_BASE64, Mock, Registry};
use protocol::hint::Advice;
use protocol::image::Platform;
use serde_json::json;

use super::*;

const PATIENT: Access = Access { docker_config: None, patience: Duration::from_mins(2) };

impl Fixture {
    async fn pull(&self, text: &str, access: &Access, how: Freshness) -> Result<Image, ImageError> {
        self.images.pull(&name(text), &Platform::native(), access, how, |_, _| ()).await
    }

    async fn pull_from(&self, mock: &Mock, access: &Access) -> Result<Image, ImageError> {
        self.pull(&format!("{}/app", mock.address), access, Freshness::Latest).await
    }

    fn logged_in(&self, config: &str) -> Access {
        let path = self.around.path().join("config.json");
        fs::write(&path, config).unwrap();
        Access { docker_config: Some(path), ..PATIENT }
    }

    /// Restarts as if every tag had been checked long ago.
    fn age_tags(&mut self) {
        let path = self.folder().join("index.json");
        let index = fs::read_to_string(&path).unwrap();
        let aged = |line| if str::contains(line, "at_secs") { r#""at_secs": 1"# } else { line };
        fs::write(path, index.lines().map(aged).collect::<String>()).unwrap();
        self.reopen();
    }
}

fn sample(seed: &str) -> TestImage {
    TestImage::of([Tar::default().file("noise", noise(seed, 300_000))])
}

fn layer_blob() -> Vec<u8> {
    gzip(&sample("").layers[0])
}

#[tokio::test]
async fn a_real_registry_gives_the_right_platform_to_whoever_is_logged_in() {
    let (registry, store) = (Registry::start(), Fixture::new());
    let push = |images: &[&TestImage], pack, name| {
        registry.push(Command::new("skopeo"), &oci_archive(images, pack), name)
    };
    let both = push(&[&sample("other").foreign(), &sample("")], zstd, "team/app:1");
    let foreign = push(&[&sample("other").foreign()], gzip, "team/app:foreign");

    let refusal = store.pull(&both, &PATIENT, Freshness::Latest).await.unwrap_err();
    assert!(format!("{:?}", refusal.hint()).contains("docker login"), "{refusal}");
    let access = store.logged_in(&registry.login());
    let image = store.pull(&both, &access, Freshness::Latest).await.unwrap();
    assert_eq!(id(&image), sample("").id());
    assert_eq!(fs::read(image.rootfs().await.unwrap().join("noise")).unwrap(), noise("", 300_000));

    let refusal = store.pull(&foreign, &access, Freshness::Latest).await.unwrap_err().to_string();
    assert!(refusal.contains(&format!("linux/{FOREIGN}, and linux/{NATIVE}")), "{refusal}");
    let misspelt = both.replace("app", "apq");
    let refusal = store.pull(&misspelt, &access, Freshness::Latest).await.unwrap_err().to_string();
    assert!(refusal.contains(&format!("has no image {misspelt}")), "{refusal}");
}

#[tokio::test]
async fn a_tag_is_checked_again_in_time_and_its_copy_serves_offline() {
    let (registry, mut store) = (Registry::start(), Fixture::new());
    let access = store.logged_in(&registry.login());
    let push =
        |seed| registry.push(Command::new("skopeo"), &oci_archive(&[&sample(seed)], gzip), "app");
    let tag = push("old");
    let pulled =
        async |store: &Fixture, how| store.pull(&tag, &access, how).await.map(|it| id(&it));
    assert_eq!(pulled(&store, Freshness::Recent).await.unwrap(), sample("old").id());
    push("new");
    assert_eq!(pulled(&store, Freshness::Recent).await.unwrap(), sample("old").id());
    store.age_tags();
    assert_eq!(pulled(&store, Freshness::Recent).await.unwrap(), sample("new").id());
    drop(registry);
    store.age_tags();
    assert_eq!(pulled(&store, Freshness::Recent).await.unwrap(), sample("new").id());
    assert!(matches!(pulled(&store, Freshness::Latest).await, Err(ImageError::Pull(_))));
}

#[tokio::test]
async fn a_tag_that_its_registry_no_longer_has_is_not_served_from_the_copy() {
    static IS_DELETED: AtomicBool = AtomicBool::new(false);
    let registry = Mock::start(|request| match IS_DELETED.load(SeqCst) {
        false => request.serve(&sample("")),
        true => request.reply("404 Not Found", &[]),
    });
    let (mut store, tag) = (Fixture::new(), format!("{}/app", registry.address));
    store.pull(&tag, &PATIENT, Freshness::Recent).await.unwrap();
    IS_DELETED.store(true, SeqCst);
    store.age_tags();
    let refusal = store.pull(&tag, &PATIENT, Freshness::Recent).await.unwrap_err().to_string();
    assert!(refusal.contains("has no image"), "{refusal}");
}

#[tokio::test]
async fn a_token_is_bought_with_the_password_and_follows_no_redirect() {
    let storage = Mock::start(|request| request.serve(&sample("")));
    let elsewhere = storage.address.clone();
    let registry = Mock::start(move |request| {
        let (path, host) = (request.path().to_owned(), request.header("host").unwrap().to_owned());
        match request.header("authorization") {
            Some(basic) if path.starts_with("/token") && basic.ends_with(ACCOUNT_BASE64) => {
                request.reply("200 OK", br#"{"token": "T"}"#);
            }
            Some("Bearer T") => {
                request.reply(&format!("307 Elsewhere\r\nlocation: http://{elsewhere}{path}"), &[])
            }
            _ => {
                let challenge = format!(r#"Bearer realm="http://{host}/token",service="s""#);
                request.reply(&format!("401 Unauthorized\r\nwww-authenticate: {challenge}"), &[]);
            }
        }
    });
    let store = Fixture::new();
    let helper = store.logged_in(r#"{"credsStore": "that-is-not-installed"}"#);
    let refusal = store.pull_from(&registry, &helper).await.unwrap_err().to_string();
    assert!(refusal.contains("docker-credential-that-is-not-installed"), "{refusal}");

    let key = format!("https://{}/v1/", registry.address);
    let access =
        store.logged_in(&json!({ "auths": { key: { "auth": ACCOUNT_BASE64 } } }).to_string());
    assert_eq!(id(&store.pull_from(&registry, &access).await.unwrap()), sample("").id());
    assert!(registry.heard().concat().contains("/token?scope=repository%3Aapp%3Apull&service=s"));
    assert_eq!(storage.heard().len(), 3);
    assert!(!storage.heard().concat().contains("authorization"));
}

#[tokio::test]
async fn a_stalled_pull_shows_progress_gives_up_and_later_resumes() {
    let stalled = AtomicBool::new(false);
    let registry = Mock::start(move |mut request| {
        let blob = layer_blob();
        if !request.path().ends_with(&digest(&blob)) || stalled.swap(true, SeqCst) {
            return request.serve(&sample(""));
        }
        request.begin("200 OK", blob.len(), &blob[..100_000]);
        request.stream.read_to_end(&mut Vec::new()).ok();
    });
    let (store, seen) = (Fixture::new(), AtomicU64::new(0));
    let (app, platform) = (name(&format!("{}/app", registry.address)), Platform::native());
    let hasty = Access { patience: Duration::from_secs(8), ..PATIENT };
    let progress = |done, _| seen.store(done, SeqCst);
    let pulled = store.images.pull(&app, &platform, &hasty, Freshness::Latest, progress).await;
    let refusal = pulled.unwrap_err().to_string();
    assert!(refusal.contains("sent nothing for 8s"), "{refusal}");
    assert_eq!(seen.into_inner(), 100_000);

    store.pull_from(&registry, &PATIENT).await.unwrap();
    assert!(registry.heard().last().unwrap().contains("range: bytes=100000-"));
}

#[tokio::test]
async fn a_broken_connection_is_resumed_even_without_ranges() {
    let broken = AtomicBool::new(false);
    let registry = Mock::start(move |mut request| match layer_blob() {
        blob if !request.path().ends_with(&digest(&blob)) => request.serve(&sample("")),
        blob if broken.swap(true, SeqCst) => request.reply("200 OK", &blob),
        blob => request.begin("200 OK", blob.len(), &blob[..1000]),
    });
    assert_eq!(id(&Fixture::new().pull_from(&registry, &PATIENT).await.unwrap()), sample("").id());
}

#[tokio::test]
async fn a_registry_that_lies_leaves_nothing_behind() {
    let store = Fixture::new();
    let wrong_layer = Mock::start(|request| match layer_blob() {
        blob if request.path().ends_with(&digest(&blob)) => {
            request.reply("200 OK", &noise("", blob.len()));
        }
        _ => request.serve(&sample("")),
    });
    let pinned = format!("{}/app@{}", wrong_layer.address, digest(b"another manifest"));
    let by_tag = store.pull_from(&wrong_layer, &PATIENT).await;
    for pulled in [by_tag, store.pull(&pinned, &PATIENT, Freshness::Latest).await] {
        assert!(matches!(pulled, Err(ImageError::WrongDigest { .. })), "{pulled:?}");
    }
    let foreign = Mock::start(|request| request.serve(&sample("").foreign()));
    let pulled = store.pull_from(&foreign, &PATIENT).await;
    assert!(matches!(pulled, Err(ImageError::WrongPlatform { .. })), "{pulled:?}");
    assert_eq!((store.files(), foreign.heard().len()), (vec![], 2));
}

#[tokio::test]
async fn jobs_that_race_ask_the_registry_once() {
    let store = Fixture::new();
    let sound = Mock::start(|request| request.serve(&sample("")));
    let app = format!("{}/app", sound.address);
    let racers = (0..4).map(|_| store.pull(&app, &PATIENT, Freshness::Recent));
    futures::future::try_join_all(racers).await.unwrap();
    assert_eq!(sound.heard().len(), 3, "a manifest, a configuration and a layer");
}

/// The method of each request for a manifest.
fn manifest_methods(registry: &Mock) -> Vec<String> {
    let heads = registry.heard().into_iter().filter(|head| head.contains("/manifests/"));
    heads.map(|head| head.split(' ').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_tag_is_checked_with_head_and_fetched_only_if_it_has_moved() {
    static HAS_MOVED: AtomicBool = AtomicBool::new(false);
    let registry = Mock::start(|request| {
        request.serve(&sample(if HAS_MOVED.load(SeqCst) { "2" } else { "" }))
    });
    let (mut store, tag) = (Fixture::new(), format!("{}/app", registry.address));
    for seed in ["", "", "", "2"] {
        HAS_MOVED.store(seed == "2", SeqCst);
        let image = store.pull(&tag, &PATIENT, Freshness::Recent).await.unwrap();
        assert_eq!(id(&image), sample(seed).id());
        store.age_tags();
    }
    let pinned = store.images.digest_of(&name(&tag), &PATIENT).await.unwrap();
    assert_eq!(format!("sha256:{pinned}"), digest(&sample("2").blobs(gzip)[0]));
    assert_eq!(manifest_methods(&registry), ["GET", "HEAD", "HEAD", "HEAD", "GET", "HEAD"]);
}

#[tokio::test]
async fn a_registry_that_answers_no_head_is_asked_with_get() {
    for status in ["405 Method Not Allowed", "200 OK"] {
        let registry = Mock::start(move |request| match request.head.starts_with("HEAD ") {
            true => request.reply(status, &[]),
            false => request.serve(&sample("")),
        });
        let tag = name(&format!("{}/app", registry.address));
        let pinned = Fixture::new().images.digest_of(&tag, &PATIENT).await.unwrap();
        assert_eq!(format!("sha256:{pinned}"), digest(&sample("").blobs(gzip)[0]));
        assert_eq!(manifest_methods(&registry), ["HEAD", "GET"]);
    }
}

#[tokio::test]
async fn a_busy_registry_is_asked_again_when_it_says() {
    let count = AtomicU64::new(0);
    let registry = Mock::start(move |request| match count.fetch_add(1, SeqCst) {
        0 => request.reply("429 Too Many Requests\r\nretry-after: 3", &[]),
        2 | 4 => request.reply("503 Service Unavailable", &[]),
        _ => request.serve(&sample("")),
    });
    let began = std::time::Instant::now();
    assert_eq!(id(&Fixture::new().pull_from(&registry, &PATIENT).await.unwrap()), sample("").id());
    assert!(began.elapsed() >= Duration::from_secs(4));
    assert_eq!(registry.heard().len(), 6, "a manifest, a configuration and a layer, each twice");
}

#[tokio::test]
async fn a_registry_that_stays_busy_is_given_up() {
    for (status, requests, words) in [
        ("429 Too Many Requests\r\nretry-after: 3600", 1, "a wait of 1h"),
        ("502 Bad Gateway", 5, "502 Bad Gateway"),
    ] {
        let registry = Mock::start(move |request| request.reply(status, &[]));
        let refusal = Fixture::new().pull_from(&registry, &PATIENT).await.unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
        assert_eq!(registry.heard().len(), requests);
    }
}
