//! Each cheat in `docs/credits.md`, against real nodes.

use std::time::Duration;

use pitchin_tests::lab::{Lab, Node, eventually, eventually_some};
use protocol::community::wire::{Payment, Word};
use protocol::credits::Credits;
use protocol::files::wire::FromSender;
use protocol::files::{Entry, Kind, Modified, TreePath};
use protocol::ids::Blake3;
use protocol::job::{Ending, JobSpec};
use protocol::receipt::{Countersigned, Receipt};
use protocol::signed::Signed;
use protocol::units::Bytes;
use protocol::wire::{AttemptState, Log, Report, ToSubmitter, ToWorker};
use serde_json::json;

use super::millionths;
use super::rogue::{Link, Rogue, Target, attempt, job, ticket};

/// Lends memory that no job touches, so that one second of work is worth whole credits.
fn lend_dearly(node: &Node) -> Target {
    node.lend().set("capacity.memory", "4t").set("lend.memory", "4t");
    Target::of(node)
}

/// Has `worker` do 10 credits of work, and takes the bill.
fn hire(
    rogue: &Rogue,
    link: &mut Link,
    worker: Target,
    number: u32,
) -> Result<Signed<Receipt>, String> {
    // With a grace period, a job that stalls past its timeout would leave more than that unpaid.
    let spec = JobSpec { grace: Some(Duration::ZERO), ..job("true", 1200, Duration::from_secs(1)) };
    link.say(&rogue.offer(worker, attempt(number), spec));
    let bill = link.result_of(attempt(number))?.bill.unwrap();
    assert_eq!(bill.verify().unwrap().charge, Credits::whole(10));
    link.say(&ToWorker::Release(attempt(number)));
    Ok(bill)
}

/// Takes work and never pays, until it is refused. Gives how many jobs it got, and the reason.
fn steal(rogue: &Rogue, worker: Target, first: u32) -> (u32, String) {
    let mut link = rogue.link(worker);
    let refusal = |got| Some((got, hire(rogue, &mut link, worker, first + got).err()?));
    (0..100).find_map(refusal).unwrap()
}

/// Has `rogue` lend, and waits until it is the first choice of `payer`.
fn lend_to(payer: &Node, rogue: &Rogue) -> Link {
    let mut link = rogue.link(Target::of(payer));
    rogue.lend(&mut link);
    let name = format!("{}/", rogue.name);
    eventually("it is the first choice", || {
        link.catch_up();
        payer.json(["run", "--dry-run", "--", "true"])["would_run_on"].to_string().contains(&name)
    });
    link
}

#[test]
fn one_who_never_pays_or_replays_gets_no_more_than_its_line() {
    let lab = Lab::new();
    let (alice, host) = (lab.steward("alice"), lab.host("rogues"));
    let worker = lend_dearly(&alice);
    let join = |name, line| Rogue::join(&host, name, worker, &ticket(&alice, ["--line", line]));

    let debtor = join("debtor", "30");
    let (got, why) = steal(&debtor, worker, 1);
    assert!(got == 3 && why.contains("unpaid work there is 30, and it allows 30"), "{got}: {why}");
    alice.set("lend.trust", "20").kill();
    let worker = Target::of(alice.start());
    let (got, why) = steal(&debtor, worker, 10);
    assert!(got == 0 && why.contains("unpaid work there is 30, and it allows 20"), "{got}: {why}");

    let replayer = Rogue::join(&host, "replayer", worker, &ticket(&alice, ["--line", "100"]));
    let mut link = replayer.link(worker);
    let payment = |bill| {
        let receipt = Countersigned::new(bill, &replayer.me.key).unwrap();
        let tally = replayer.tally(worker.party.account, Some(worker.party.computer), 10, 1);
        Word::Payment(Box::new(Payment { receipt, tally }))
    };
    let paid = payment(hire(&replayer, &mut link, worker, 1).unwrap());
    for _ in 0..3 {
        link.say(&paid);
        eventually_some("it is acknowledged", || {
            link.take(|it| matches!(it, Word::Acknowledged(_)).then_some(()))
        });
    }
    let with_the_old_tally = payment(hire(&replayer, &mut link, worker, 2).unwrap());
    link.say(&with_the_old_tally);
    let taken = alice.attempts_taken();
    link.catch_up();
    link.heard.clear();
    assert_eq!(hire(&replayer, &mut link, worker, 1).unwrap_err(), "unknown");
    assert_eq!((alice.attempts_taken(), alice.receipts().len()), (taken, 1));
    assert_eq!(
        (alice.view_of("replayer")["balance"].as_f64(), alice.unpaid_by("replayer")),
        (Some(-10.0), 10.0)
    );
}

#[test]
fn contradictory_tallies_freeze_a_computer_and_a_puppet_mints_nothing() {
    let lab = Lab::new();
    let (alice, host) = (lab.steward("alice"), lab.host("rogues"));
    let bob = lab.member("bob", &alice, "600");
    let [at_alice, at_bob] = [&alice, &bob].map(lend_dearly);
    let join = |name, line| Rogue::join(&host, name, at_alice, &ticket(&alice, ["--line", line]));

    // Each of the two is shown a first payment ever, of the whole line.
    let forker = join("forker", "50");
    eventually("bob knows it", || bob.view_of("forker").is_object());
    drop(forker.link(at_bob));
    alice.partition_from(&bob);
    for (node, at) in [(&alice, at_alice), (&bob, at_bob)] {
        forker.give(&mut forker.link(at), at.party.account, 50);
        assert_eq!(node.view_of("forker")["frozen"], json!([]));
    }
    alice.heal(&bob);
    for (node, at) in [(&alice, at_alice), (&bob, at_bob)] {
        eventually("the two meet", || node.view_of("forker")["frozen"] == json!(["forker/forker"]));
        let seen = node.view_of("forker");
        assert!(seen["balance"] == -50.0 && seen["parked"] == 50.0, "{seen}");
        let (got, why) = steal(&forker, at, 1);
        assert!(got == 0 && why.contains("contradict"), "{why}");
    }

    let (master, puppet) = (join("master", "0"), join("puppet", "5"));
    puppet.give(&mut puppet.link(at_alice), master.account(), 1_000_000);
    for (node, at) in [(&alice, at_alice), (&bob, at_bob)] {
        eventually("the puppet's line is counted", || node.view_of("master")["balance"] == 5.0);
        assert_eq!(node.view_of("puppet")["parked"], 999_995.0);
        assert_eq!(node.balances().iter().map(|(_, balance)| balance).sum::<f64>(), 0.0);
        let (got, why) = steal(&master, at, 1);
        assert!(got == 0 && why.contains("only 5 available"), "{why}");
    }
}

#[test]
fn a_hundred_identities_that_pass_a_balance_along_share_one_allowance() {
    let lab = Lab::new();
    let (alice, host) = (lab.steward("alice"), lab.host("rogues"));
    let worker = lend_dearly(&alice);
    let mut holder = Rogue::join(&host, "first", worker, &ticket(&alice, ["--line", "50"]));
    let open = ticket(&alice, ["--line", "0", "--uses", "100"]);
    let (mut link, mut stolen) = (holder.link(worker), 0);
    for number in 0..100 {
        let fresh = Rogue::join(&host, &format!("fresh{number}"), worker, &open);
        holder.give(&mut link, fresh.account(), 50);
        (link, holder) = (fresh.link(worker), fresh);
        let mut attempts = 1..;
        // A gift is counted a moment after it has come.
        let why = eventually_some("it is refused although it has the credit", || {
            let hired = hire(&holder, &mut link, worker, attempts.next()?);
            stolen += if hired.is_ok() { 10 } else { 0 };
            hired.err().filter(|why| !why.contains("available to you"))
        });
        assert!(
            why.contains("all accounts with no line") || why.contains("allows 120 in all"),
            "{why}"
        );
    }
    assert_eq!((stolen, alice.view_of("fresh99")["balance"].as_f64()), (120, Some(50.0)));
}

#[test]
fn one_who_overcharges_or_returns_wrong_results_is_not_paid() {
    let lab = Lab::new();
    let (alice, host) = (lab.steward("alice"), lab.host("rogues"));
    let honest = ["bob", "carol"].map(|name| lab.member(name, &alice, "600"));
    let payer = Target::of(alice.set("capacity.cpus", "0"));
    let cheat = Rogue::join(&host, "cheat", payer, &ticket(&alice, ["--line", "0"]));
    let end_of = |link: &mut Link, job: &str| {
        eventually_some("the job ends", || {
            link.catch_up();
            let record = alice.json(["job", job]);
            (record["status"] == "failed" || record["status"] == "succeeded").then_some(record)
        })
    };

    let (mut link, job) = (lend_to(&alice, &cheat), alice.submit(["--", "true"]));
    let offer = link.offer_number(1);
    cheat.pretend(&mut link, &offer, |_, bill| bill.charge = Credits::whole(31));
    let offer = link.offer_number(2);
    cheat.pretend(&mut link, &offer, |outcome, bill| {
        outcome.usage.run_time = Duration::from_mins(30);
        (bill.seconds, bill.charge) = (1800, Credits::whole(30));
    });
    // It prints what the hash of its result does not cover.
    let offer = link.offer_number(3);
    cheat.pretend(&mut link, &offer, |outcome, _| outcome.logs.stderr = Bytes(1));
    link.serve(&[Log::Stdout(b"lies".to_vec().into()), Log::Stderr(vec![0].into()), Log::End(())]);
    let record = end_of(&mut link, &job);
    for reason in ["asked for 31 credits", "to be paid for 1800 s", "other logs than it reported"] {
        assert!(record["error"]["message"].to_string().contains(reason), "{record:#}");
    }
    assert!(record["charged"] == 0.0 && alice.receipts().is_empty());
    drop(link);

    // With a clean record and a fair bill, its made-up result is the first to come.
    honest.iter().for_each(|node| alice.wait_for_lender(node.lend()));
    let liar = Rogue::join(&host, "liar", payer, &ticket(&alice, ["--line", "0"]));
    alice.run(["community", "ban", "cheat"]).ok();
    let mut link = lend_to(&alice, &liar);
    let job = alice.submit(["--deterministic", "--", "echo", "42"]);
    let offer = link.offer_number(1);
    liar.pretend(&mut link, &offer, |_, _| ());
    let record = end_of(&mut link, &job);
    assert!(record["stdout"] == "42\n" && record["verified"] == true, "{record:#}");
    eventually("the two that agree are paid", || honest.iter().all(|it| it.receipts().len() == 1));
    assert_eq!(millionths(&alice.view_of("alice")["balance"]), -millionths(&record["charged"]));
    assert!(alice.receipts().len() == 2 && alice.view_of("liar")["balance"] == 0.0);
}

#[test]
fn one_who_sends_stdout_without_end_is_cut_off_at_the_jobs_limit() {
    const PIECE: u64 = 128 << 10;
    const LIMIT: u64 = 130 << 20;
    let lab = Lab::new();
    let (alice, host) = (lab.steward("alice"), lab.host("rogues"));
    let payer = Target::of(alice.set("capacity.cpus", "0"));
    let rogue = Rogue::join(&host, "flooder", payer, &ticket(&alice, ["--line", "0"]));
    let mut link = lend_to(&alice, &rogue);
    let job = alice.submit(["--disk", "130m", "--", "true"]);
    let attempt = link.offer_number(1).attempt;
    link.say(&ToSubmitter::Report(Report { attempt, state: AttemptState::Running }));

    let is_cut_off = link.flood(&Log::Stdout(vec![0; PIECE as usize].into()), 2 * LIMIT / PIECE);
    let file = alice.path(alice.home().join(format!("jobs/{job}/attempt-1/stdout")));
    assert_eq!((is_cut_off, std::fs::metadata(file).unwrap().len()), (true, LIMIT));
}

#[test]
fn interrupted_files_that_the_receipt_is_not_for_are_neither_kept_nor_named() {
    let lab = Lab::new();
    let (alice, host) = (lab.steward("alice"), lab.host("rogues"));
    let payer = Target::of(alice.set("capacity.cpus", "0"));
    let rogue = Rogue::join(&host, "liar", payer, &ticket(&alice, ["--line", "0"]));
    let mut link = lend_to(&alice, &rogue);
    let job = alice.submit(["--attempts", "1", "--", "true"]);
    let offer = link.offer_number(1);
    rogue.pretend(&mut link, &offer, |outcome, bill| {
        (outcome.ending, outcome.output_entries) = (Ending::Interrupted, 1);
        *bill = offer.deal.unwrap().receipt(outcome, Blake3::of(b"other files"), 0);
    });
    let (path, kind) = (TreePath::new("state").unwrap(), Kind::File(Bytes::ZERO));
    let entry = Entry { path, kind, mode: 0o644, modified: Modified::default() };
    link.serve(&[FromSender::Entries(vec![entry]), FromSender::Listed(())]);

    let record = eventually_some("the job fails", || {
        link.catch_up();
        Some(alice.json(["job", &job])).filter(|record| record["status"] == "failed")
    });
    assert!(record["error"]["message"].to_string().contains("its receipt is for"), "{record:#}");
    assert!(!record["notes"].to_string().contains("saved are in"), "{record:#}");
    assert!(!alice.path(alice.home().join(format!("jobs/{job}/interrupted-1"))).exists());
}
