//! A worker's store and a submitter's, joined by pipes in memory.

mod lent;

use std::io;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::FutureExt;
use os::frames::Stream;
use pitchin_tests::images::{FOREIGN, NATIVE, Tar, TestImage, noise};
use pitchin_tests::registry::Mock;
use protocol::image::{BuildStep, ImageMessage, ImageRef, recipe_key};
use protocol::job::JobSpec;
use sandbox::image::{Access, Image, Images, Label, Root, Stores};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use super::{ObtainError, Open, Trust, Whose, built, exchange, obtain, serve};

const ACCESS: Access = Access { docker_config: None, patience: Duration::from_mins(2) };
const LAYER_BYTES: u64 = 1_000_000;

struct Computer {
    stores: Stores,
    /// The owner's.
    images: Images,
    access: Access,
    folder: TempDir,
    sent: Arc<AtomicU64>,
}

impl Computer {
    fn new() -> Self {
        Self::in_folder(tempfile::tempdir().unwrap())
    }

    fn in_folder(folder: TempDir) -> Self {
        let stores = Stores::open(folder.path()).unwrap();
        let images = stores.own().clone();
        Self { stores, images, access: ACCESS, folder, sent: Arc::default() }
    }

    async fn job_on(&self, image: &TestImage) -> JobSpec {
        let label = Label::Imported("app".parse().unwrap());
        let image = self.images.import(file(&image.saved()), label, |_, _| ()).await.unwrap();
        let (id, platform) = (image.id(), image.platform().clone());
        JobSpec::new(ImageRef::Held { name: "app".into(), id, platform }, Vec::new())
    }

    /// Streams to this computer as the submitter of `spec`, each cut once it has sent `cut` bytes.
    fn link(&self, spec: &JobSpec, cut: u64) -> impl Open + use<> {
        self.link_with(Trust::Own, spec, cut)
    }

    fn link_with(&self, trust: Trust, spec: &JobSpec, cut: u64) -> impl Open + use<> {
        let access = self.access.clone();
        let (images, spec, sent) = (self.images.clone(), spec.clone(), self.sent.clone());
        move || {
            let (images, spec, sent) = (images.clone(), spec.clone(), sent.clone());
            let access = access.clone();
            let ((near, mut middle), (far, other)) =
                (tokio::io::duplex(4096), tokio::io::duplex(4096));
            tokio::spawn(async move {
                let (from_far, to_far) = tokio::io::split(other);
                let mut limited = tokio::io::join(from_far.take(cut), to_far);
                tokio::io::copy_bidirectional(&mut middle, &mut limited).await
            });
            tokio::spawn(async move {
                let count = |bytes| _ = sent.fetch_add(bytes, SeqCst);
                serve::answer(&images, &spec, trust, None, &access, Box::new(far), count).await
            });
            async { Ok(Box::new(near) as Stream) }.boxed()
        }
    }

    async fn fetch(&self, spec: &JobSpec, open: &impl Open) -> Result<Image, ObtainError> {
        self.fetch_for(&Whose::Own, spec, open).await
    }

    async fn fetch_for(
        &self,
        whose: &Whose,
        spec: &JobSpec,
        open: &impl Open,
    ) -> Result<Image, ObtainError> {
        match obtain::fetch(&self.stores, spec, whose, &self.access, open, &|_, _| ()).await? {
            Root::Image(image) => Ok(image),
            Root::Host => panic!("the job names an image"),
        }
    }

    fn layers_sent(&self) -> u64 {
        (self.sent.swap(0, SeqCst) + LAYER_BYTES / 2) / LAYER_BYTES
    }

    fn only_file_in(&self, part: &str) -> std::path::PathBuf {
        self.folder
            .path()
            .join("images")
            .join(part)
            .read_dir()
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    }
}

fn file(bytes: &[u8]) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn image(seeds: &[&str]) -> TestImage {
    let layer = |seed: &&str| Tar::default().file(seed, noise(seed, LAYER_BYTES as usize));
    TestImage::of(seeds.iter().map(layer))
}

fn no_link() -> impl Open {
    || async { Err(io::ErrorKind::NotConnected.into()) }.boxed()
}

#[tokio::test]
async fn only_the_layers_that_a_worker_lacks_travel_and_only_once() {
    let (laptop, desk) = (Computer::new(), Computer::new());
    let first = laptop.job_on(&image(&["a", "b"])).await;
    let link = laptop.link(&first, u64::MAX);
    futures::future::try_join_all((0..3).map(|_| desk.fetch(&first, &link))).await.unwrap();
    assert_eq!(laptop.layers_sent(), 2);
    desk.fetch(&first, &no_link()).await.unwrap();

    let second = laptop.job_on(&image(&["a", "b", "c"])).await;
    let arrived = desk.fetch(&second, &laptop.link(&second, u64::MAX)).await.unwrap();
    assert_eq!(laptop.layers_sent(), 1);
    let top = std::fs::read(arrived.rootfs().await.unwrap().join("c")).unwrap();
    assert_eq!(top, noise("c", LAYER_BYTES as usize));
}

#[tokio::test]
async fn a_cut_transfer_goes_on_after_a_restart_and_a_spoilt_start_is_sent_again() {
    for spoilt in [false, true] {
        let (laptop, mut desk) = (Computer::new(), Computer::new());
        let spec = laptop.job_on(&image(&["a", "b"])).await;
        let cut = desk.fetch(&spec, &laptop.link(&spec, LAYER_BYTES * 18 / 10)).await;
        assert!(matches!(cut, Err(ObtainError::Link(_))), "{cut:?}");
        if spoilt {
            std::fs::write(desk.only_file_in("partial"), [0; 1000]).unwrap();
        }
        desk = Computer::in_folder(desk.folder);
        let rest = desk.fetch(&spec, &laptop.link(&spec, LAYER_BYTES * 3 / 10)).await;
        assert_eq!(rest.is_ok(), !spoilt, "{rest:?}");
        desk.fetch(&spec, &laptop.link(&spec, u64::MAX)).await.unwrap();
    }
}

#[tokio::test]
async fn what_cannot_be_used_fails_the_job_with_its_cause() {
    let (laptop, desk) = (Computer::new(), Computer::new());
    let cause = async |spec: &JobSpec, served: &JobSpec| match desk
        .fetch(spec, &laptop.link(served, u64::MAX))
        .await
    {
        Err(ObtainError::Image(cause)) => cause.text,
        other => panic!("{other:?}"),
    };
    let foreign = laptop.job_on(&image(&["a"]).foreign()).await;
    assert!(cause(&foreign, &foreign).await.contains(&format!("{FOREIGN}, and linux/{NATIVE}")));
    let spec = laptop.job_on(&image(&["a"])).await;
    let another = laptop.job_on(&image(&["a"]).with("User", "1")).await;
    assert!(cause(&spec, &another).await.contains("digest"));
    assert_eq!(laptop.layers_sent(), 0);

    let stored = laptop.only_file_in("layers");
    std::fs::write(&stored, vec![1; stored.metadata().unwrap().len() as usize]).unwrap();
    assert!(cause(&spec, &spec).await.contains("digest"));
    std::fs::remove_file(stored).unwrap();
    assert!(cause(&spec, &spec).await.contains("cannot be read"));
    let gone = Computer::new().job_on(&image(&["b"])).await;
    assert!(cause(&gone, &gone).await.contains("no longer on the submitter"));
    assert_eq!(desk.images.list(), []);
}

#[tokio::test]
async fn the_submitter_pulls_for_the_workers_platform() {
    let registry = Mock::start(|request| request.serve(&image(&["a"]).foreign()));
    let name = format!("{}/app", registry.address);
    let spec = JobSpec::new(ImageRef::Registry { name: name.clone() }, Vec::new());
    let (laptop, desk) = (Computer::new(), Computer::new());
    let platform = protocol::image::Platform { os: "linux".into(), architecture: FOREIGN.into() };
    let mut stream = laptop.link(&spec, u64::MAX).stream().await.unwrap();
    exchange::say(&mut stream, ImageMessage::WantImage(platform.clone())).await.unwrap();
    let label = Label::Received(name.parse().unwrap());
    let expected = exchange::Expected { id: None, platform: Some(platform), label };
    exchange::take(&mut stream, &desk.images, expected, &Default::default(), |_, _| ())
        .await
        .unwrap();
    assert_eq!(laptop.layers_sent(), 1);
}

#[tokio::test]
async fn a_set_up_step_runs_on_one_worker_and_reaches_no_other_job() {
    let laptop = Computer::new();
    let plain = laptop.job_on(&image(&["a"])).await;
    let spec = JobSpec { setup: Some("install".into()), ..plain.clone() };
    let builds = AtomicU64::new(0);
    let prepare = async |served: &JobSpec| {
        let (desk, link) = (Computer::new(), laptop.link(served, u64::MAX));
        let base = desk.fetch(&spec, &link).await.unwrap();
        let build = async {
            builds.fetch_add(1, SeqCst);
            let layer = file(&Tar::default().file("installed", "").bytes());
            Ok(desk
                .images
                .add_layer(&base, layer, recipe_key(base.id(), "install", &[].into()), false)
                .await?)
        };
        let image = built(
            &base,
            (BuildStep::Setup, recipe_key(base.id(), "install", &[].into())),
            true,
            &link,
            &|_, _| (),
            build,
        )
        .await
        .unwrap();
        assert!(image.rootfs().await.unwrap().join("installed").exists());
        builds.load(SeqCst)
    };
    assert_eq!([prepare(&spec).await, prepare(&spec).await], [1, 1]);
    assert_eq!(prepare(&plain).await, 2, "a job without that step was given its result");
}

#[tokio::test]
async fn a_set_up_step_that_had_one_user_is_run_again_by_a_worker_with_many() {
    let laptop = Computer::new();
    let spec = JobSpec { setup: Some("install".into()), ..laptop.job_on(&image(&["a"])).await };
    let builds = AtomicU64::new(0);
    let prepare = async |desk: &Computer, many_users: bool| {
        let link = laptop.link(&spec, u64::MAX);
        let base = desk.fetch(&spec, &link).await.unwrap();
        let key = recipe_key(base.id(), "install", &[].into());
        let build = async {
            builds.fetch_add(1, SeqCst);
            let layer = file(&Tar::default().file("installed", "").bytes());
            Ok(desk.images.add_layer(&base, layer, key, !many_users).await?)
        };
        let image = built(&base, (BuildStep::Setup, key), many_users, &link, &|_, _| (), build)
            .await
            .unwrap();
        (builds.load(SeqCst), image.is_single_user())
    };
    let [first, second, third] = [(); 3].map(|()| Computer::new());
    assert_eq!(prepare(&first, false).await, (1, true));
    assert_eq!(prepare(&second, false).await, (1, true));
    // It has gained a range of ids since.
    assert_eq!(prepare(&first, true).await, (2, false));
    assert_eq!(prepare(&third, true).await, (2, false));
}
