//! What receipts prove, and what members and strangers can learn of a job.

use std::time::Duration;

use pitchin_tests::images::{Tar, TestImage};
use pitchin_tests::lab::{GATE, Lab, eventually, marker};
use pitchin_tests::stand_ins::import;
use protocol::codec::cbor::OrDefault;
use protocol::codec::{Frame, Message};
use protocol::community::Entry;
use protocol::community::gossip::Notice;
use protocol::community::invitation::Refusal;
use protocol::community::wire::{Answer, Request, Word};
use protocol::handover::Handing;
use protocol::ids::{AttemptId, Blake3, JobId};
use protocol::image::ImageRefusal;
use protocol::image::{Blob, ImageMessage, ImageRef, Platform};
use protocol::job::{Ending, JobSpec, LogSizes};
use protocol::sharing::Sharing;
use protocol::wire::{Log, Opening, ToWorker};
use serde_json::{Value, json};

use super::assert_settled;
use super::rogue::{DATA, Rogue, Target, ask, attempt, job, read, ticket};

const MINUTE: Duration = Duration::from_mins(1);

#[test]
fn a_receipt_verifies_offline_and_the_ledger_tells_members_nothing_of_a_job_and_strangers_nothing()
{
    let (lab, secret) = (Lab::new(), marker());
    let ([alice, bob], host) = (lab.borrower_and_lender(), lab.host("rogues"));
    let (at_alice, at_bob, ticket) = (Target::of(&alice), Target::of(&bob), ticket(&alice, []));
    let member = Rogue::join(&host, "member", at_alice, &ticket);
    let id = alice.submit(["--tag", &secret, "--", "sh", "-c", &format!("{GATE}; echo {secret}")]);
    bob.wait_at_gate(&id);
    let mut link = member.link(at_bob);
    bob.open_gate(&id);
    eventually("bob is paid", || {
        link.catch_up();
        bob.receipts().len() == 1
    });

    let mut seen = link.fetch(&Request::Repair((ticket.community, None)));
    seen.append(&mut link.heard);
    assert!(seen.iter().any(|it| matches!(Entry::from_frame(it), Ok(Some(Entry::Tally(_))))));
    assert!(seen.iter().any(|it| matches!(Notice::from_frame(it), Ok(Some(_)))));
    let (seen, receipt) =
        (Vec::from_iter(seen.iter().flat_map(Frame::to_bytes)), &bob.receipts()[0]);
    let hashes = ["receipt_id", "job_hash", "result_hash"]
        .map(|field| receipt[field].as_str().unwrap().parse::<Blake3>().unwrap().0.to_vec());
    let names = [secret.into_bytes(), id.parse::<JobId>().unwrap().0.into(), id.into_bytes()];
    for trace in hashes.iter().chain(&names) {
        assert!(!seen.windows(trace.len()).any(|window| window == trace));
    }

    let stranger = Rogue::new(&host, "stranger", &ticket);
    assert_eq!(stranger.redeem(at_alice, [0; 16]), Answer::Refused(Refusal::Unknown));
    assert_eq!(stranger.greet(at_bob).1, Word::Dismissed(Vec::new()));
    let mut peer = stranger.call(at_bob);
    let stream = ask(&mut peer, DATA, &Request::Repair((ticket.community, None)));
    assert!(stream.and_then(|stream| read(&mut peer, stream)).is_err());

    assert_settled(&alice, &bob, 1);
    let exported = [&alice, &bob].map(|node| {
        node.run(["receipts", "export", "all.jsonl"]).ok();
        node.read("all.jsonl")
    });
    assert_eq!(exported[0], exported[1]);
    let judge = lab.node("judge");
    judge.unplug();
    let verify = |text: &str| {
        judge.write("all.jsonl", text);
        judge.run(["receipts", "verify", "all.jsonl"])
    };
    verify(&exported.concat()).ok().prints("Verified 1 receipt,");
    let line: Value = serde_json::from_str(&exported[0]).unwrap();
    for (field, value) in line.as_object().unwrap() {
        let changes = match value.as_str() {
            // A unit test changes every byte of the proof.
            Some(text) => Vec::from_iter((0..text.len()).step_by(97).map(|at| {
                let other = if text[at..].starts_with('1') { "2" } else { "1" };
                json!([&text[..at], other, &text[at + 1..]].concat())
            })),
            None => vec![json!(77)],
        };
        for change in changes {
            let mut changed = line.clone();
            changed[field] = change;
            verify(&changed.to_string()).exits(125).says("is no valid receipt");
        }
    }
    assert!(judge.pid().is_none() && !judge.home().join("keyring").exists());
}

#[test]
fn a_member_gets_nothing_of_another_accounts_job_by_its_id_hash_or_name() {
    let (lab, secret) = (Lab::new(), marker());
    let ([alice, bob], host) = (lab.borrower_and_lender(), lab.host("rogues"));
    let (at_alice, at_bob) = (Target::of(&alice), Target::of(&bob));
    let spy = Rogue::join(&host, "spy", at_alice, &ticket(&alice, []));
    let images = [(&alice, secret.as_str()), (&bob, "bob's")].map(|(node, text)| {
        let image = TestImage::of([Tar::busybox().file("private", text)]);
        import(node, "localhost/private", &image);
        image.id().trim_start_matches("sha256:").parse().unwrap()
    });
    alice.write("input", &secret);
    let script = format!("cat input /private; cp input out/{secret}; {GATE}");
    let id =
        alice.submit(["localhost/private", "-f", "input", "-o", "got", "--", "sh", "-c", &script]);
    bob.wait_at_gate(&id);
    let theirs = AttemptId { job: id.parse().unwrap(), number: 1 };

    let mut link = spy.link(at_alice);
    for opening in [Opening::Inputs, Opening::SharedInputs, Opening::Image] {
        assert_eq!(link.fetch(&opening(theirs)), []);
    }

    // What own peers may ask each other for by its hash.
    let layer = alice
        .sh("cd $PITCHIN_HOME/sandbox/images/layers; echo *; cat * | sha256sum; cat * | wc -c");
    let layer = layer.ok().text();
    let [diff_id, digest, _, size] = layer.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{layer}")
    };
    let blob = Blob { digest: digest.parse().unwrap(), size: size.parse().unwrap() };
    for opening in [Sharing::ForInputs(()), Sharing::ForLayer((diff_id.parse().unwrap(), blob))] {
        assert_eq!(link.fetch(&opening), []);
    }

    // A member is not heard about `--via`, and is handed nothing.
    let call = Frame { kind: 0x7f01, body: b"holder.list\n{\"limit\":1}".into() };
    assert_eq!(link.fetch_with(&Handing::Call(()), &[call]), []);
    alice.run(["run", "--via", "bob/bob", "--", "true"]).exits(2).says("a member's computer");

    // The worker holds both images, and still asks the spy for them.
    let (mut link, name) = (spy.link(at_bob), String::from("localhost/private"));
    let by_hash =
        images.map(|id| ImageRef::Held { name: name.clone(), id, platform: Platform::native() });
    for (number, image) in (1..).zip(by_hash.into_iter().chain([ImageRef::Registry { name }])) {
        link.say(&spy.offer(
            at_bob,
            attempt(number),
            JobSpec { image, ..job("cat /private", 1, MINUTE) },
        ));
        link.serve(&[ImageMessage::Refused(OrDefault(ImageRefusal::NoImage))]);
        assert!(matches!(link.result_of(attempt(number)).unwrap().ending, Ending::Image(_)));
        link.say(&ToWorker::Release(attempt(number)));
    }

    // The same job's id names an attempt of its own, in a folder of its own.
    let own = AttemptId { number: 2, ..theirs };
    link.say(&spy.offer(at_bob, own, job("find /work -type f; echo none", 1, MINUTE)));
    link.result_of(own).unwrap();
    let logs = [Log::Stdout(b"none\n".to_vec().into()), Log::End(())].map(|it| it.to_frame());
    assert_eq!(link.fetch(&Opening::Logs((own, LogSizes::default()))), logs);
    link.say(&ToWorker::Release(own));
    link.say(&ToWorker::Cancel(theirs));
    assert_eq!(link.result_of(theirs).unwrap_err(), "unknown");
    eventually("its own folder is gone", || bob.sh("ls $PITCHIN_HOME/work | wc -l").text() == "1");

    alice.stop();
    bob.open_gate(&id);
    eventually("the result waits", || bob.attempt_folder(&id).unwrap().join("result").exists());
    let mut link = spy.link(at_bob);
    assert_eq!(link.fetch(&Opening::Logs((theirs, LogSizes::default()))), []);
    assert_eq!(link.fetch(&Opening::Outputs(theirs)), []);
    link.say(&ToWorker::Release(theirs));
    link.catch_up();

    assert_eq!(alice.start().wait_until(&id, "succeeded")["stdout"], secret.repeat(2));
    assert_eq!(alice.read(format!("got/{secret}")), secret);
    assert_settled(&alice, &bob, 1);
    bob.assert_nothing_remains(&secret);
    let config = images[0].to_string();
    eventually("her image is gone", || bob.leftovers(&config).is_empty());
}
