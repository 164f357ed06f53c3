//! Several stewards, a hand-over, and forgiven debts.

use pitchin_tests::lab::{Lab, Node, eventually};
use serde_json::{Value, json};

fn stewards(node: &Node) -> Value {
    node.json(["community", "ls"])["communities"][0]["stewards"].take()
}

/// Makes `member` a steward, and waits until it knows.
pub fn appoint(steward: &Node, member: &Node) {
    steward.run(["community", "steward", "add", member.name()]).ok();
    eventually("the member hears", || member.view_of(member.name())["is_steward"] == true);
}

#[test]
fn with_the_founder_gone_a_second_steward_admits_bans_changes_lines_and_forgives() {
    let lab = Lab::new();
    let alice = lab.node("alice");
    alice.start().run(["community", "create", "makers"]).ok().prints("pitchin keyring backup");
    let (bob, carol) = (lab.member("bob", &alice, "600"), lab.member("carol", &alice, "600"));
    alice.run(["doctor"]).prints("pitchin keyring backup").prints("the only steward of makers");
    alice.run(["community", "steward", "remove", "alice"]).exits(125).says("the last steward");
    alice.run(["community", "steward", "remove", "bob"]).exits(125).says("not a steward");
    bob.run(["community", "steward", "add", "bob"]).exits(125).says("only the community's steward");
    appoint(&alice, &bob);
    alice.stop();

    let dave = lab.member("dave", &bob, "50");
    eventually("carol hears of him", || carol.view_of("dave")["line"] == 50.0);
    bob.run(["community", "line", "dave", "40"]).ok();
    eventually("his line falls", || dave.view_of("dave")["line"] == 40.0);

    dave.run(["credits", "give", "carol", "12"]).ok();
    eventually("the steward hears", || bob.view_of("dave")["balance"] == -12.0);
    bob.run(["community", "forgive", "dave"]).exits(125).says("has left or is banned");
    dave.run(["community", "leave"]).ok().prints("You owe 12 credits");
    eventually("he has left", || bob.view_of("dave")["standing"] == "left");
    bob.run(["community", "forgive", "dave"]).ok().prints("12 credits");
    bob.run(["community", "forgive", "dave"]).ok().prints("owes nothing");
    eventually("the debt has moved", || {
        ["bob", "carol", "dave"].map(|it| carol.view_of(it)["balance"].take()) == [-12.0, 12.0, 0.0]
    });

    bob.run(["community", "ban", "carol"]).ok();
    eventually("she is shut out", || carol.view_of("carol")["standing"] == "banned");
}

#[test]
fn two_stewards_who_act_against_each_other_while_apart_converge() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let (bob, carol) = (lab.member("bob", &alice, "600"), lab.member("carol", &alice, "600"));
    appoint(&alice, &bob);
    eventually("bob knows her", || bob.view_of("carol")["standing"] == "member");
    carol.stop();
    let act = |node: &Node, commands: &[&str]| {
        for words in commands {
            node.run(["community"].into_iter().chain(words.split(' '))).ok();
        }
    };
    let apart = |hers: &[&str], his: &[&str]| {
        bob.stop();
        act(&alice, hers);
        alice.stop();
        act(bob.start(), his);
        alice.start();
    };
    let both_see = |what: &str, holds: &dyn Fn(&Node) -> bool| {
        eventually(what, || holds(&alice) && holds(&bob));
    };

    apart(&["line carol 900", "line carol 800"], &["line carol 5", "ban carol"]);
    both_see("the ban and the lower line win", &|node| {
        let carol = node.view_of("carol");
        carol["standing"] == "banned" && carol["line"] == 5.0
    });

    bob.run(["community", "steward", "remove", "alice"]).exits(125).says("senior");
    apart(&["steward remove bob"], &["ban carol --lift", "steward add carol", "line bob 9000"]);
    both_see("only what he did before his removal stands", &|node| {
        stewards(node) == json!(["alice"])
            && node.view_of("carol")["standing"] == "banned"
            && node.view_of("bob")["line"] == 600.0
    });
    bob.run(["community", "invite"]).exits(125).says("only the community's steward");

    appoint(&alice, &bob);
    alice.run(["community", "steward", "remove", "alice"]).ok();
    both_see("she has handed over", &|node| stewards(node) == json!(["bob"]));
    alice.run(["community", "leave"]).ok();
}
