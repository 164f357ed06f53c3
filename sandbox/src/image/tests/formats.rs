use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::{FOREIGN, blob_path, digest, gzip, oci_archive, zstd};
use protocol::ids::{Blake3, Sha256};
use serde_json::json;

use super::*;

fn sample() -> TestImage {
    let (bottom, top) = (Tar::default().file("a", "1"), Tar::default().file("b", "2"));
    TestImage::of([bottom.clone(), top, bottom]).with("User", "app").with("Cmd", ["sh"].as_slice())
}

#[tokio::test]
async fn every_archive_in_every_packing_gives_the_same_image() {
    let image = sample();
    let plain = image.blobs(<[u8]>::to_vec);
    let paths: Vec<_> = plain.iter().map(|blob| blob_path(blob)).collect();
    let manifest = json!([{ "Config": paths[1], "Layers": paths[2..] }]).to_string();
    let new_docker = oci_archive(&[&image], <[u8]>::to_vec).file("manifest.json", manifest);
    let two_platforms = oci_archive(&[&sample().foreign(), &image], zstd);
    let oci = oci_archive(&[&image], gzip);
    for archive in [image.saved(), new_docker.bytes(), oci.bytes(), two_platforms.bytes()] {
        for packed in [gzip(&archive), zstd(&archive), archive] {
            let store = Fixture::new();
            let imported = store.import(&packed).await.unwrap();
            assert_eq!(id(&imported), image.id());
            assert_eq!((&*imported.config().user, &*imported.config().cmd[0]), ("app", "sh"));
            assert_eq!(store.images.list()[0].unpacked_size, None, "unpacked before it is needed");
            assert_eq!(store.files().len(), 3, "a configuration and two layers");
        }
    }
}

#[tokio::test]
async fn a_root_file_system_has_one_id_and_its_programs_platform() {
    let mut program = *b"\x7fELF................";
    program[18..].copy_from_slice(if FOREIGN == "arm64" { &[0xb7, 0] } else { &[0x3e, 0] });
    let tar = Tar::default().file("./usr/bin/x", program).file("manifest.json", "{}").bytes();
    let store = Fixture::new();
    let image = store.import(&tar).await.unwrap();
    assert_eq!(image.platform().architecture, FOREIGN);
    assert_eq!(store.import(&gzip(&tar)).await.unwrap().id(), image.id());
    let streamed = store.images.import_stream(&*tar, Label::Imported(name("b")), |_, _| ()).await;
    assert_eq!(streamed.unwrap().id(), image.id());
}

#[tokio::test]
async fn one_of_several_images_is_chosen_by_its_name() {
    let images = [sample(), sample().with("User", "other")];
    let layers: Vec<_> = images[0].layers.iter().map(|layer| blob_path(layer)).collect();
    let saved = |position: usize, tag| {
        let config = blob_path(images[position].config.to_string().as_bytes());
        json!({ "Config": config, "RepoTags": [tag], "Layers": layers })
    };
    let manifest = json!([saved(0, "one:latest"), saved(1, "two:latest")]).to_string();
    let archive = oci_archive(&images.each_ref(), <[u8]>::to_vec).file("manifest.json", manifest);
    let store = Fixture::new();
    let refusal = store.import(&archive.bytes()).await.unwrap_err().to_string();
    assert!(refusal.contains("one:latest, two:latest"), "{refusal}");
    let two = store.add(&archive.bytes(), Label::Imported(name("two"))).await.unwrap();
    assert_eq!(two.config().user, "other");
}

#[tokio::test]
async fn docker_and_podman_load_an_export_and_save_it_back() {
    let store = Fixture::new();
    let base = store.import(&zstd(&Tar::default().file("a", "1").bytes())).await.unwrap();
    let (key, layer) = (Blake3::of(b"key"), Tar::default().file(".wh.a", "").file("b", "2"));
    let image = store.images.add_layer(&base, file(&layer.bytes()), key, false).await.unwrap();
    assert_eq!(store.images.find(&Label::Recipe(key)).unwrap().id(), image.id());
    assert_eq!(listing(&image.rootfs().await.unwrap()), ["b 2"]);

    for kind in [Kind::Docker, Kind::Podman] {
        let engine = Engine::start(kind);
        let archive = engine.folder().join("image.tar");
        image.export(File::create(&archive).unwrap()).unwrap();
        engine.docker(&["load", "--input", archive.to_str().unwrap()]);
        engine.docker(&["save", "--output", archive.to_str().unwrap(), &id(&image)]);
        let back = Fixture::new().import(&fs::read(archive).unwrap()).await.unwrap();
        assert_eq!(back.id(), image.id(), "{kind:?}");
    }
}

#[test]
fn the_index_is_pinned() {
    use protocol::units::Bytes;

    use crate::image::index::{ImageRecord, Index, Labelled, LayerRecord};

    let id: Sha256 = protocol::image::parse_digest(&digest(b"")).unwrap();
    let labels = [
        Label::Imported(name("a")),
        Label::Engine { name: name("b:1"), id },
        Label::Pulled(name("example.com/c")),
        Label::Received(name("d/e")),
        Label::Recipe(Blake3([1; 32])),
    ];
    let image = ImageRecord {
        platform: protocol::image::Platform { os: "linux".into(), architecture: "amd64".into() },
        layers: vec![id],
        labels: labels.map(|label| Labelled { label, manifest: None, at_secs: 1 }).into(),
    };
    let layer =
        LayerRecord { digest: id, size: Bytes(1), tar_size: Bytes(2), unpacked_size: Bytes(3) };
    let index = Index { images: [(id, image)].into(), layers: [(id, layer)].into() };
    let json = serde_json::to_string_pretty(&index).unwrap();
    assert_eq!(serde_json::from_str::<Index>(&json).unwrap(), index);
    insta::assert_snapshot!(json);
}
