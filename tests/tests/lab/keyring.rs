//! Pairing, removal and recovery, as a person does them.

mod copied_home;
pub mod hostile;
mod roles;

use pitchin_tests::lab::{Lab, Node, eventually};
use serde_json::Value;

/// The code and the ticket of a new invitation.
fn invite(issuer: &Node, options: &[&str]) -> (String, String) {
    let invitation = issuer.json([&["pair"], options].concat());
    let text = |field: &str| invitation[field].as_str().expect(field).to_owned();
    (text("code"), text("ticket"))
}

fn keyring(node: &Node) -> Value {
    node.json(["keyring", "ls"])
}

/// The names in its keyring, its own first; an offline computer's in brackets.
fn names(node: &Node) -> Vec<String> {
    let name = |computer: &Value| match (computer["name"].as_str(), computer["online"].as_bool()) {
        (Some(name), Some(true)) => name.to_owned(),
        (name, _) => format!("({})", name.unwrap()),
    };
    keyring(node)["computers"].as_array().unwrap().iter().map(name).collect()
}

#[track_caller]
fn lists(node: &Node, expected: &[&str]) {
    eventually(&format!("{} lists {expected:?}", node.name()), || names(node) == expected);
}

/// Whether a job from `submitter` runs on the computer called `worker`.
fn runs_on(submitter: &Node, worker: &str, patience: &str) -> bool {
    let job = submitter.json(["run", "--on", worker, "--queue-timeout", patience, "--", "true"]);
    job["status"] == "succeeded" && job["ran_on"]["name"] == worker
}

#[track_caller]
fn is_refused(joiner: &Node, invitation: &str, because: &str) {
    let before = keyring(joiner);
    let error = &joiner.json(["join", invitation])["error"];
    let says = |field: &str| error[field].as_str().is_some_and(|it| it.contains(because));
    assert!(says("message") || says("hint"), "{error}");
    assert_eq!(keyring(joiner), before);
}

#[test]
fn three_computers_pair_through_the_first_and_the_other_two_know_each_other() {
    let lab = Lab::new();
    let [first, second, third] = ["host"; 3].map(|name| lab.node(name));
    let ((code, _), (_, ticket)) = (invite(&first, &[]), invite(&first, &[]));

    let typed = code.to_uppercase().replace('-', " ");
    second.sh(&format!("pitchin join {typed}")).ok().prints("Joined as host-2");
    assert_eq!(second.json(["status"])["computers"][1]["online"], true);

    let lines: Vec<_> = ticket.as_bytes().chunks(40).map(String::from_utf8_lossy).collect();
    third.write(
        "mail",
        format!("Hi Jessica,\r\nHere it is:\r\n> \"{}\"\r\nBye", lines.join("\r\n> ")),
    );
    third.sh("pitchin join < mail").ok();

    lists(&second, &["host-2", "host", "host-3"]);
    first.stop();
    lists(&third, &["host-3", "(host)", "host-2"]);
    assert!(runs_on(&third, "host-2", "2m"));
}

#[test]
fn a_used_or_expired_ticket_and_a_wrong_code_get_nothing() {
    let lab = Lab::new();
    let [laptop, desk, stranger] = ["laptop", "desk", "stranger"].map(|name| lab.node(name));
    let (code, ticket) = invite(&laptop, &[]);
    is_refused(&laptop, &code, "on the other computer");
    desk.run(["join", &ticket]).ok();
    is_refused(&stranger, &ticket, "already been used");
    is_refused(&stranger, &code, "already been used");

    // No command starts within a millisecond.
    let (code, ticket) = invite(&laptop, &["--expires", "1ms"]);
    is_refused(&stranger, &ticket, "expired");
    is_refused(&stranger, &code, "expired");
    laptop.run(["pair", "--expires", "11m"]).exits(2).says("at most 10m");

    let (code, ticket) = invite(&laptop, &[]);
    let wrong = format!("{}{}", &code[..10], if code.ends_with('a') { 'b' } else { 'a' });
    is_refused(&stranger, &wrong, "is wrong");
    is_refused(&stranger, &code, "cancelled");
    is_refused(&stranger, &ticket[..60], "cut short");
    is_refused(&stranger, "hello", "neither a code");
    stranger.run(["join"]).exits(2).says("no code or ticket");

    let (code, ticket) = invite(&laptop, &[]);
    laptop.stop();
    lists(&laptop, &["laptop", "desk"]);
    is_refused(&stranger, &ticket, "restarted");
    is_refused(&stranger, &code, "restarted");
}

#[test]
fn a_ticket_says_how_far_it_reaches() {
    let laptop = Lab::new().node("laptop");
    laptop.run(["pair"]).ok().prints("only on this LAN").prints("network.upnp true");
    laptop.stop();
    // Nothing dials it: the lab has no route there.
    let invitation = laptop.set("network.announce", "203.0.113.7:4100").json(["pair"]);
    assert_eq!((&invitation["reach"], &invitation["note"]), (&"internet".into(), &Value::Null));
}

#[test]
fn a_computer_of_another_keyring_gets_nothing_and_nobody_leaves_one_by_accident() {
    let lab = Lab::new();
    let [laptop, desk, friend] = ["laptop", "desk", "friend"].map(|name| lab.node(name));
    laptop.pair(&desk);
    assert!(runs_on(&laptop, "desk", "2m"));
    let (_, ticket) = invite(&friend, &[]);
    is_refused(&desk, &ticket, "--leave");
    desk.run(["join", "--leave", &ticket]).ok();

    // The laptop still knows the desk's key and address, and keeps dialling it.
    eventually("the laptop is turned away", || {
        keyring(&laptop)["computers"][1]["problem"].as_str().is_some_and(|it| it.contains("left"))
    });
    assert!(!runs_on(&laptop, "desk", "1s"));
    assert_eq!(names(&laptop), ["laptop", "(desk)"]);
    assert_eq!(names(&desk), ["desk", "friend"]);
}

#[test]
fn a_removed_computer_gets_nothing_until_it_is_paired_again() {
    let lab = Lab::new();
    let [laptop, desk, lost, puppet] = ["laptop", "desk", "lost", "puppet"].map(|it| lab.node(it));
    laptop.pair(&desk);
    laptop.pair(&lost);
    assert!(runs_on(&lost, "desk", "2m"));
    let old = lost.json(["status"]);

    lost.stop();
    laptop.run(["keyring", "remove", "nobody"]).exits(125).says("laptop, desk, lost");
    laptop.run(["keyring", "remove", "laptop"]).exits(125).says("cannot remove itself");
    laptop.run(["keyring", "remove", "LOST"]).ok();
    lists(&desk, &["desk", "laptop"]);
    laptop.stop();

    // Out of earshot, it adds a computer. Then both meet one that has only heard of the removal.
    for outcast in [&lost, &puppet] {
        outcast.partition_from(&desk);
    }
    lost.pair(&puppet);
    for outcast in [&lost, &puppet] {
        outcast.heal(&desk);
    }
    for outcast in [&lost, &puppet] {
        eventually("it learns that it is out", || keyring(outcast)["removed"] == true);
        assert!(!runs_on(outcast, "desk", "1s"));
    }
    assert_eq!(names(&desk), ["desk", "(laptop)"]);
    lost.run(["pair"]).exits(125).says("no longer in its keyring");
    assert!(runs_on(&lost, "lost", "2m"));

    desk.pair(&lost);
    assert_ne!(lost.json(["status"])["peer_id"], old["peer_id"]);
    assert!(runs_on(&lost, "desk", "2m"));
}

#[test]
fn the_phrase_recovers_the_account_with_the_first_computer_gone() {
    let lab = Lab::new();
    let [first, desk, attic, new] = ["first", "desk", "attic", "new"].map(|name| lab.node(name));
    first.pair(&desk);
    first.pair(&attic);
    desk.wait_to_see(&attic);
    let account = keyring(&first)["account"].clone();
    let phrase = first.run(["keyring", "backup"]).ok().text();
    first.sh(&format!("echo {phrase} | pitchin keyring backup --confirm")).ok();
    first.run(["keyring", "backup"]).exits(125).says("not on this computer");
    first.stop();

    new.sh("echo not twelve words | pitchin keyring recover").exits(125).says("this has 3");
    new.write("paper", phrase.to_uppercase().replace(' ', "\n"));
    new.sh("pitchin keyring recover < paper").ok().prints("`pitchin pair` here");
    assert_eq!(keyring(&new)["account"], account);

    // The desk is of the same account, so it gives up nothing; and it passes on the news.
    new.pair(&desk);
    assert!(runs_on(&new, "desk", "2m"));
    eventually("the attic is shut out", || keyring(&attic)["removed"] == true);
    eventually("so is the first, should it turn up", || keyring(&first)["removed"] == true);
    assert_eq!(names(&desk), ["desk", "new"]);
}

#[test]
fn the_phrase_wins_over_a_thief_who_acted_first() {
    let lab = Lab::new();
    let [laptop, desk, stolen] = ["laptop", "desk", "stolen"].map(|name| lab.node(name));
    laptop.pair(&desk);
    laptop.pair(&stolen);
    let backup = laptop.json(["keyring", "backup"]);
    stolen.run(["keyring", "remove", "laptop"]).ok().prints("It had added desk");
    eventually("the laptop is out", || keyring(&laptop)["removed"] == true);

    let recovered = laptop.json(["keyring", "recover", backup["phrase"].as_str().unwrap()]);
    assert_eq!(recovered["removed"], false, "{recovered}");
    assert_eq!(recovered["shut_out"].as_array().unwrap().len(), 2);
    is_refused(&laptop, &invite(&stolen, &[]).1, "shut out");
    laptop.pair(&desk);
    eventually("the thief is out", || keyring(&stolen)["removed"] == true);
    assert_eq!(names(&desk), ["desk", "laptop"]);
}

#[test]
fn a_rename_reaches_a_computer_that_was_off_and_outlives_its_restart() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    laptop.pair(desk.set("name", "desk"));
    desk.stop();
    laptop.run(["keyring", "rename", "desk", "Laptop"]).exits(125).says("already called");
    laptop.run(["keyring", "rename", "desk", "a\u{1b}[2J"]).exits(2).says("control character");
    laptop.run(["keyring", "rename", "desk", "big one"]).ok();
    laptop.run(["keyring", "rename", "small"]).ok();
    lists(&desk, &["big one", "small"]);
    desk.stop();
    assert_eq!(desk.json(["status"])["name"], "big one");
}

#[test]
fn a_person_at_a_terminal_is_asked() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.node(name));
    let at_terminal = |node: &Node, command: &str, typed: String| {
        node.write("typed", typed + "\n");
        node.sh(&format!("script -qec 'pitchin {command}' /dev/null < typed")).ok()
    };
    let (_, mut ticket) = invite(&laptop, &[]);
    ticket.insert(60, '\n');
    desk.start();
    at_terminal(&desk, "join", ticket).prints("paste the ticket").prints("Joined as desk");

    let phrase = laptop.run(["keyring", "backup"]).ok().text();
    at_terminal(&laptop, "keyring backup", String::new()).prints(&phrase).prints("stays on this");
    at_terminal(&laptop, "keyring backup", phrase).prints("no longer on this computer");
    assert_eq!(keyring(&laptop)["holds_phrase"], false);
}
