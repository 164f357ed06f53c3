//! Workers and relays, as real nodes and as hostile builds.

use pitchin_tests::images::{Tar, TestImage};
use pitchin_tests::lab::{Lab, Node, PATIENCE, eventually};
use pitchin_tests::stand_ins::import;
use protocol::codec::{Frame, Message};
use protocol::community::wire::Request as CommunityRequest;
use protocol::files::wire::Chunk;
use protocol::handover::Handing;
use protocol::ids::{Blake3, CommunityId, ComputerId};
use protocol::image::Blob;
use protocol::keyring::Name;
use protocol::sharing::Sharing;
use protocol::wire::{Offer, Search, ToWorker};
use protocol::workspace::exec::{Command, Program};
use protocol::workspace::wire::{Request, SessionId, Target};
use serde_json::{Value, json};

use super::hostile::{Hostile, Identity};
use crate::communities::rogue::{attempt, job, ticket};

fn add(lab: &Lab, issuer: &Node, name: &str, role: &str) -> Node {
    let (node, offer) = (lab.node(name), issuer.json(["pair", "--role", role]));
    node.set("capacity.cpus", "2").start().run(["join", offer["ticket"].as_str().unwrap()]).ok();
    issuer.wait_to_see(&node);
    node
}

fn column(node: &Node, command: &str, field: &str) -> Vec<Value> {
    let listed = node.json(command.split(' '));
    listed["computers"].as_array().unwrap().iter().map(|it| it[field].clone()).collect()
}

/// The streams that reach what is the account's, each with the frames that it needs for an answer.
fn private_streams(community: CommunityId) -> Vec<(Frame, Vec<Frame>)> {
    let call = Frame { kind: 0x7f01, body: b"job.get\n{}".into() };
    let chunk = Chunk { length: 1, hash: Blake3::of(b"x") };
    vec![
        (Request::List(()).to_frame(), vec![]),
        (Request::Remove(attempt(1).job).to_frame(), vec![]),
        (Handing::Call(()).to_frame(), vec![call]),
        (Sharing::ForInputs(()).to_frame(), vec![Sharing::Chunks(vec![chunk]).to_frame()]),
        (Search::Mount(("data".into(), "*".into())).to_frame(), vec![]),
        (CommunityRequest::Repair((community, None)).to_frame(), vec![]),
    ]
}

/// Gives `node` an image and a workspace. Returns the openings that fetch a layer of the one, and
/// enter the other.
fn private_openings(node: &Node) -> Vec<Frame> {
    import(node, "localhost/private", &TestImage::of([Tar::default().file("private", "x")]));
    let script = "cd $PITCHIN_HOME/sandbox/images/layers; echo *; cat * | sha256sum; cat * | wc -c";
    let layer = node.sh(script).ok().text();
    let [diff_id, digest, _, size] = layer.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{layer}")
    };
    let blob = Blob { digest: digest.parse().unwrap(), size: size.parse().unwrap() };

    let started = node.json(["workspace", "start", "--name", "box"]);
    let id = started["workspace_id"].as_str().unwrap().parse().unwrap();
    node.run(["workspace", "stop", "box"]).ok();
    let target = Target::Workspace(id);
    let command =
        Box::new(Command { program: Program::Words(vec!["true".into()]), ..Default::default() });
    vec![
        Sharing::ForLayer((diff_id.parse().unwrap(), blob)).to_frame(),
        Request::Exec((SessionId([1; 16]), target, command.clone())).to_frame(),
        Request::Files(target).to_frame(),
        Request::MergeAndExec((SessionId([2; 16]), id, command)).to_frame(),
        Request::Remove(id).to_frame(),
    ]
}

#[test]
fn a_hostile_worker_and_relay_can_do_nothing_that_a_full_computer_can() {
    let lab = Lab::new();
    let laptop = lab.steward("laptop");
    let (community, founder) = (ticket(&laptop, []).community, Identity::of(&laptop));
    let openings = private_openings(&laptop);
    let roles = [("vps", "worker"), ("hub", "relay"), ("old", "full"), ("desk", "full")];
    let nodes = roles.map(|(name, role)| add(&lab, &laptop, name, role));
    let hostiles = nodes.each_ref().map(|node| Hostile::replace(node, &laptop));
    laptop.run(["keyring", "lower", "old", "worker"]).ok().prints("still knows");

    // The full one comes last, because its attempts change the keyring.
    for (hostile, (name, _)) in hostiles.iter().zip(roles) {
        let is_full = name == "desk";
        assert!(hostile.identity.phrase.is_none());
        for (opening, more) in private_streams(community) {
            assert_eq!(hostile.is_answered(&opening, &more), is_full, "{name}: {opening:?}");
        }

        for opening in &openings {
            assert_eq!(hostile.is_answered(opening, &[]), is_full, "{name}: {opening:?}");
        }

        let offer = Offer { attempt: attempt(1), spec: job("sleep 600", 1, PATIENCE), deal: None };
        hostile.say(&ToWorker::Offer(Box::new(offer)));
        let jobs = laptop.json(["jobs", "--here"]);
        assert_eq!(jobs["jobs"] != json!([]), is_full, "{name}: {jobs}");

        hostile.say(&hostile.forge(&founder.key, |keyring, key| {
            keyring.add(key, ComputerId([7; 32]), &Name::nearest("puppet")).unwrap();
            keyring.rename(key, founder.id, Name::nearest("taken")).unwrap();
        }));
        let names = column(&laptop, "keyring ls", "name");
        assert_eq!(
            ["puppet", "taken"].map(|it| names.contains(&json!(it))),
            [is_full; 2],
            "{name}"
        );

        if !is_full {
            hostile
                .say(&hostile.forge(&founder.key, |it, key| it.remove(key, founder.id).unwrap()));
            assert_eq!(laptop.json(["keyring", "ls"])["removed"], false, "{name}");
        }
    }
    let desk = &hostiles[3];
    desk.say_last(&desk.forge(&founder.key, |it, key| it.remove(key, founder.id).unwrap()));
    eventually("the laptop is out", || laptop.json(["keyring", "ls"])["removed"] == true);
}

#[test]
fn a_worker_runs_only_what_it_may_see_and_vouches_for_nothing() {
    let lab = Lab::new();
    let laptop = lab.node("laptop");
    laptop.set("capacity.cpus", "0").start();
    let (vps, _hub) = (add(&lab, &laptop, "vps", "worker"), add(&lab, &laptop, "hub", "relay"));
    assert_eq!(column(&laptop, "status", "role"), ["full", "relay", "worker"]);
    assert_eq!(vps.json(["status"])["role"], "worker");
    let run = |words: &str| laptop.run(words.split(' '));

    for _ in 0..2 {
        let job = run("run --json --deterministic -- true").ok().json();
        assert_eq!((&job["ran_on"]["name"], &job["cached"]), (&json!("vps"), &json!(false)));
    }
    run("run --placement mine --on vps -- true").ok();
    laptop.write("project/.env", "TOKEN=1\n");
    for options in ["--placement mine", "--network", "-f project/.env"] {
        run(&format!("run {options} -- true")).exits(125).says("too private");
    }
    run("run --on hub -- true").exits(125).says("role `relay`");
    run("run --via vps -- true").exits(125).says("hand-over");
    run("keyring lower vps full").exits(125).says("only be lowered");
    run("keyring lower laptop worker").exits(125).says("its own role");

    for words in ["pair", "keyring remove hub", "community create x", "run --on laptop -- true"] {
        vps.run(words.split(' ')).exits(125).says("role `worker`");
    }
    run("keyring lower vps relay").ok();
    eventually("it has heard", || vps.json(["status"])["role"] == "relay");
    run("run --on vps -- true").exits(125).says("role `relay`");
}
