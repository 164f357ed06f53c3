//! Images that the submitter's engine got from a registry, and whose copy there will not do.

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::{FOREIGN, NATIVE, Tar, TestImage, gzip, oci_archive};
use pitchin_tests::lab::{Lab, Node};
use pitchin_tests::registry::Registry;
use serde_json::json;

fn saying(word: &str) -> TestImage {
    TestImage::of([Tar::busybox().file("word", word)])
}

/// A Docker and a registry on `laptop`, both logged in to.
fn docker_and_registry(laptop: &Node) -> (Engine, Registry) {
    let http = json!({ "addr": "127.0.0.1:0" });
    let registry = Registry::start_by(laptop.command("docker-registry"), http);
    let docker = Engine::start_by(Kind::Docker, laptop.root_command("unshare"));
    std::fs::write(docker.folder().join("config.json"), registry.login()).unwrap();
    laptop.env("DOCKER_CONFIG", docker.folder()).env("DOCKER_HOST", docker.address());
    laptop.set("sandbox.backend", "builtin");
    (docker, registry)
}

fn push(laptop: &Node, registry: &Registry, images: &[&TestImage], name: &str) -> String {
    registry.push(laptop.command("skopeo"), &oci_archive(images, gzip), name)
}

#[test]
fn workers_with_another_processor_get_their_own_image_of_the_same_digest() {
    let lab = Lab::new();
    let (laptop, desk) = (lab.node("laptop"), lab.node("desk"));
    let (docker, registry) = docker_and_registry(&laptop);
    let foreign = saying("foreign").foreign();
    let app = push(&laptop, &registry, &[&foreign, &saying("old")], "app:1");
    let only_foreign = push(&laptop, &registry, &[&saying("lone").foreign()], "lone:1");
    for name in [&app, &only_foreign] {
        docker.docker(&["pull", &format!("--platform=linux/{FOREIGN}"), name]);
    }
    docker.docker(&["tag", &app, "renamed"]);
    push(&laptop, &registry, &[&saying("new")], "app:1");
    laptop.set("capacity.cpus", "0").start().pair(desk.start());
    laptop.run(["run", "--", "true"]).ok();

    let record = laptop.json(["run", &app, "--", "cat", "/word"]);
    assert_eq!(record["stdout"], "old", "{record}");
    assert!(record["image"].as_str().unwrap().starts_with(&format!("{app}@sha256:")), "{record}");
    assert_eq!(
        laptop.run(["run", "renamed", "--via=desk", "--", "cat", "/word"]).ok().text(),
        "old"
    );
    laptop.run(["run", &only_foreign, "--", "true"]).exits(125).says(FOREIGN).says(NATIVE);
}

#[test]
fn an_image_that_the_engine_cannot_export_is_pulled_by_its_digest() {
    let laptop = Lab::new().node("laptop");
    let (docker, registry) = docker_and_registry(&laptop);
    let app = push(&laptop, &registry, &[&saying("old")], "app:1");
    docker.docker(&["pull", &app]);
    push(&laptop, &registry, &[&saying("new")], "app:1");
    let built = TestImage::of([Tar::default().file("word", "built")]);
    built.save(laptop.path("built.tar"));
    docker.docker(&["load", "--input", laptop.path("built.tar").to_str().unwrap()]);
    docker.docker(&["tag", &built.id(), "built"]);
    laptop.env("DOCKER_HOST", docker.altered("/images/get", "/images/bad"));

    let run = ["run", &app, "--", "cat", "/word"];
    assert_eq!(laptop.start().run(run).ok().text(), "old");
    drop(registry);
    assert_eq!(laptop.run(run).ok().text(), "old");
    laptop.run(["run", "built", "--", "true"]).exits(125).says("cannot export built");
}
