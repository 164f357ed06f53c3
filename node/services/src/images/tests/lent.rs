//! A desk that lends itself to the members of a community.

use pitchin_tests::lab::eventually;
use pitchin_tests::registry::ACCOUNT_BASE64;
use protocol::ids::AccountId;
use protocol::units::Bytes;
use sandbox::image::Bounds;

use super::*;

fn member(number: u8, registries: &[&Mock]) -> Whose {
    let registries = registries.iter().map(|registry| registry.address.clone()).collect();
    Whose::Member { account: AccountId([number; 32]), registries }
}

fn job_from(registry: &Mock) -> JobSpec {
    JobSpec::new(ImageRef::Registry { name: format!("{}/app", registry.address) }, Vec::new())
}

impl Computer {
    fn to_member(&self, spec: &JobSpec) -> impl Open + use<> {
        self.link_with(Trust::Member, spec, u64::MAX)
    }

    fn log_in(&mut self, registry: &Mock) {
        let config = self.folder.path().join("config.json");
        let login =
            serde_json::json!({ "auths": { &registry.address: { "auth": ACCOUNT_BASE64 } } });
        std::fs::write(&config, login.to_string()).unwrap();
        self.access.docker_config = Some(config);
    }

    fn member_stores(&self) -> usize {
        self.folder.path().join("member-images").read_dir().unwrap().count()
    }
}

#[tokio::test]
async fn a_member_neither_gets_nor_notices_what_others_have_here() {
    let (laptop, desk) = (Computer::new(), Computer::new());
    let (ada, eve) = (member(1, &[]), member(2, &[]));
    let owners = desk.job_on(&image(&["a", "b"])).await;
    let adas = laptop.job_on(&image(&["c", "d"])).await;
    let _running = desk.fetch_for(&ada, &adas, &laptop.to_member(&adas)).await.unwrap();
    desk.fetch_for(&ada, &adas, &no_link()).await.unwrap();
    assert_eq!(laptop.layers_sent(), 2);

    for (whose, spec) in [(&eve, &owners), (&eve, &adas), (&Whose::Own, &adas)] {
        let named = desk.fetch_for(whose, spec, &no_link()).await;
        assert!(matches!(named, Err(ObtainError::Link(_))), "{named:?}");
    }
    let guess = laptop.job_on(&image(&["a", "c"])).await;
    desk.fetch_for(&eve, &guess, &laptop.to_member(&guess)).await.unwrap();
    assert_eq!(laptop.layers_sent(), 2, "a layer was not asked for");
}

#[tokio::test]
async fn a_members_image_goes_with_its_last_attempt_or_after_a_crash() {
    let (laptop, desk, ada) = (Computer::new(), Computer::new(), member(1, &[]));
    let (spec, other) = (laptop.job_on(&image(&["a"])).await, laptop.job_on(&image(&["b"])).await);
    let fetch = async |spec| desk.fetch_for(&ada, spec, &laptop.to_member(spec)).await.unwrap();
    let (first, second, crashing) = (fetch(&spec).await, fetch(&spec).await, fetch(&other).await);
    let root = first.rootfs().await.unwrap();
    drop(first);
    assert!(root.join("a").exists() && desk.member_stores() == 2);
    drop(second);
    eventually("the image is gone", || desk.member_stores() == 1);
    assert!(!root.exists());

    std::mem::forget(crashing);
    assert_eq!(Computer::in_folder(desk.folder).member_stores(), 0);
}

#[tokio::test]
async fn only_a_listed_registry_is_asked_and_what_it_gives_stays() {
    let [listed, unlisted] = [(); 2].map(|()| Mock::start(|request| request.serve(&image(&["a"]))));
    let (desk, ada) = (Computer::new(), member(1, &[&listed]));
    let refused = desk.fetch_for(&ada, &job_from(&unlisted), &no_link()).await;
    assert!(matches!(refused, Err(ObtainError::Link(_))) && unlisted.heard().is_empty());

    desk.fetch_for(&ada, &job_from(&listed), &no_link()).await.unwrap();
    let (asked, desk) = (listed.heard().len(), Computer::in_folder(desk.folder));
    desk.fetch_for(&member(2, &[&listed]), &job_from(&listed), &no_link()).await.unwrap();
    assert_eq!((listed.heard().len(), desk.images.list()), (asked, vec![]));
}

#[tokio::test]
async fn the_owners_password_and_what_it_fetched_do_not_serve_a_member() {
    let registry = Mock::start(|request| match request.header("authorization") {
        Some(_) => request.serve(&image(&["a"])),
        None => request.reply("401 Unauthorized\r\nwww-authenticate: Basic", &[]),
    });
    let (mut laptop, mut desk) = (Computer::new(), Computer::new());
    let (spec, ada) = (job_from(&registry), member(1, &[&registry]));
    desk.log_in(&registry);
    let (name, platform) =
        (spec.image.name().parse().unwrap(), protocol::image::Platform::native());
    let latest = sandbox::image::Freshness::Latest;
    desk.images.pull(&name, &platform, &desk.access, latest, |_, _| ()).await.unwrap();

    let refused = desk.fetch_for(&ada, &spec, &laptop.to_member(&spec)).await;
    assert!(matches!(&refused, Err(ObtainError::Image(why)) if why.text.contains("has no image")));
    // A new start, so that its failed pull is forgotten.
    laptop = Computer::in_folder(laptop.folder);
    laptop.log_in(&registry);
    desk.fetch_for(&ada, &spec, &laptop.to_member(&spec)).await.unwrap();
    assert_eq!((laptop.layers_sent(), desk.stores.public().list()), (1, vec![]));
}

#[tokio::test]
async fn what_is_built_for_a_member_is_kept_on_neither_side() {
    let registry = Mock::start(|request| request.serve(&image(&["a"])));
    let (laptop, desk) = (Computer::new(), Computer::new());
    let spec = JobSpec { setup: Some("install".into()), ..job_from(&registry) };
    let link = laptop.to_member(&spec);
    let base = desk.fetch_for(&member(1, &[&registry]), &spec, &link).await.unwrap();
    let add = async |base: &Image| {
        let layer = file(&Tar::default().file("installed", "").bytes());
        Ok(base
            .store()
            .add_layer(base, layer, recipe_key(base.id(), "install", &[].into()), false)
            .await?)
    };
    let result = built(
        &base,
        (BuildStep::Setup, recipe_key(base.id(), "install", &[].into())),
        true,
        &link,
        &|_, _| (),
        add(&base),
    )
    .await
    .unwrap();
    assert!(result.rootfs().await.unwrap().join("a").exists());
    assert_eq!((laptop.images.list().len(), desk.stores.public().list().len()), (0, 1));
    drop((base, result));
    eventually("the result is gone", || desk.member_stores() == 0);

    let ImageRef::Held { id, .. } = laptop.job_on(&image(&["private"])).await.image else {
        panic!()
    };
    add(&laptop.images.get(id).unwrap()).await.unwrap();
    let mut stream = link.stream().await.unwrap();
    exchange::say(&mut stream, ImageMessage::WantBuilt(id)).await.unwrap();
    assert!(matches!(exchange::hear(&mut stream).await, Ok(ImageMessage::Refused(_))));
}

#[tokio::test]
async fn a_members_image_cannot_pass_the_bound_packed_or_unpacked() {
    let (laptop, desk) = (Computer::new(), Computer::new());
    desk.stores.set_bounds(Bounds { cache: Bytes(LAYER_BYTES * 5 / 2), reserve: Bytes::ZERO });
    let zeroes =
        TestImage::of([Tar::default().file("a", noise("", 90_000)).file("b", vec![0; 9 << 20])]);
    for (image, layers_sent) in [(image(&["a", "b", "c", "d"]), 2), (zeroes, 0)] {
        let spec = laptop.job_on(&image).await;
        let refused = desk.fetch_for(&member(1, &[]), &spec, &laptop.to_member(&spec)).await;
        assert!(matches!(&refused, Err(ObtainError::Fault(why)) if why.contains("lends no more")));
        assert_eq!(laptop.layers_sent(), layers_sent);
        desk.fetch(&spec, &laptop.link(&spec, u64::MAX)).await.unwrap();
        laptop.layers_sent();
    }
}
