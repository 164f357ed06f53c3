//! Who belongs, and how members hear of each other.

use pitchin_tests::lab::{Lab, Node, eventually};

use super::millionths;

fn wait_for_standing(node: &Node, member: &str, standing: &str) {
    let what = format!("{} sees {member} as {standing}", node.name());
    eventually(&what, || node.view_of(member)["standing"] == standing);
}

#[test]
fn a_listing_passes_through_a_third_and_a_ban_or_a_departure_ends_trade_and_no_debt() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let (bob, carol) = (lab.member("bob", &alice, "600"), lab.node("carol"));
    carol.partition_from(&bob);
    carol.set("capacity.cpus", "0").start().run(["join", &alice.invite([])]).ok();
    carol.wait_for_lender(bob.lend());
    carol.heal(&bob);
    let paid = carol.run(["run", "--json", "--", "true"]).ok().json()["charged"].take();
    eventually("the steward hears", || alice.view_of("bob")["balance"] == paid);

    bob.run(["community", "ban", "carol"]).exits(125).says("only the community's steward");
    alice.run(["community", "ban", "carol"]).ok().prints("Banned carol");
    [&bob, &carol].iter().for_each(|node| wait_for_standing(node, "carol", "banned"));
    eventually("she sees no lender", || {
        carol.json(["run", "--dry-run", "--", "true"])["possible"] == false
    });
    carol.run(["join", &alice.invite([])]).exits(125).says("banned");
    assert_eq!(millionths(&bob.view_of("carol")["balance"]), -millionths(&paid));

    // Gossip goes on under the new key.
    let dave = lab.node("dave");
    dave.partition_from(&bob);
    dave.run(["join", &alice.invite([])]).ok();
    bob.set("lend.cpus", "1");
    dave.wait_for_lender(&bob);

    alice.run(["community", "ban", "carol", "--lift"]).ok();
    carol.wait_for_lender(&bob);
    carol.run(["run", "--", "true"]).ok();
    eventually("he is paid", || bob.receipts().len() == 2);

    alice.run(["community", "leave"]).exits(125).says("the steward cannot leave");
    let earned = bob.view_of("bob")["balance"].take();
    bob.run(["community", "leave"]).ok().prints("Left makers");
    [&alice, &carol].iter().for_each(|node| wait_for_standing(node, "bob", "left"));
    eventually("she sees no lender", || {
        carol.json(["run", "--dry-run", "--", "true"])["possible"] == false
    });
    bob.run(["join", &alice.invite(["--line", "7"])]).ok();
    let back = bob.view_of("bob");
    assert!(
        back["standing"] == "member" && back["balance"] == earned && back["line"] == 7.0,
        "{back}"
    );
}

#[test]
fn a_second_computer_spends_the_accounts_credit_and_each_community_has_its_own() {
    let lab = Lab::new();
    let ([alice, bob], spare) = (lab.borrower_and_lender(), lab.node("spare"));
    alice.pair(spare.set("capacity.cpus", "0").start());
    spare.wait_for_lender(&bob);
    let first = alice.run(["run", "--json", "--", "true"]).ok().json();
    alice.stop();
    let second = spare.run(["run", "--json", "--", "true"]).ok().json();
    let spent = millionths(&first["charged"]) + millionths(&second["charged"]);
    for node in [&spare, &bob, alice.start()] {
        eventually("both payments count", || {
            millionths(&node.view_of("alice")["balance"]) == -spent
        });
    }

    bob.run(["community", "create", "chess", "--as", "robert"]).ok();
    bob.run(["community", "invite"]).exits(2).says("--community");
    spare.run(["join", &bob.invite(["--community", "chess", "--line", "900"])]).ok();
    eventually("her other computer is in it", || {
        alice.json(["credits"])["communities"][0]["name"] == "chess"
    });
    alice.run(["credits", "give", "robert", "50"]).exits(2).says("--community");
    alice
        .run(["credits", "give", "robert", "50", "--community", "makers"])
        .exits(125)
        .says("no member");
    alice
        .run(["credits", "give", "robert", "901", "--community", "chess"])
        .exits(125)
        .says("only 900");
    alice
        .run(["credits", "give", "robert", "50", "--community", "chess"])
        .ok()
        .prints("balance is -50");
    let balance = |node: &Node, name| {
        millionths(&node.json(["credits", "--community", name])["communities"][0]["balance"])
    };
    eventually("he has it", || balance(&bob, "chess") == 50_000_000);

    // A job is paid in the one with more to spare.
    let third = millionths(&alice.run(["run", "--json", "--", "true"]).ok().json()["charged"]);
    eventually("he is paid", || balance(&bob, "chess") == 50_000_000 + third);
    assert_eq!([balance(&alice, "makers"), balance(&bob, "makers")], [-spent, spent]);
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let lab = Lab::new();
    let (alice, outsider) = (lab.steward("alice"), lab.node("outsider"));
    let bob = lab.member("bob", &alice, "600");
    alice.write("taken", "words\n");
    let refuses = |node: &Node, words: &str, cause: &str| {
        let ran = node.run(words.split(' ')).says(cause);
        assert!([2, 125].contains(&ran.code) && ran.stdout.is_empty(), "{words}: {ran:?}");
    };
    for (words, cause) in [
        ("community create makers", "already"),
        ("community create \u{1b}[2J", "is not a valid name"),
        ("community invite --line -1", "a line is 0 to"),
        ("community invite --line NaN", "a number of credits"),
        ("community invite --uses 5", "add --line"),
        ("community invite --line 0 --uses 0", "an invitation has 1 to"),
        ("community invite --expires 9999d", "at most 365d"),
        ("community revoke zzzz", "no open invitation"),
        ("community members --community chess", "no community is called"),
        ("community line nobody 5", "no member is called"),
        ("community line bob 1e99", "a line is 0 to"),
        ("community ban alice", "cannot leave or be banned"),
        ("credits give bob 0", "more than 0"),
        ("credits give bob -5", "more than 0"),
        ("credits give bob 1e99", "only 600"),
        ("credits give alice 1", "from one member to another"),
        ("lend block nobody", "no member is called"),
        ("config set lend.hours noon", "24-hour clock"),
        ("run --max-cost=-1 -- true", "credits"),
        ("run --max-cost NaN -- true", "a number of credits"),
        ("receipts export taken", "--overwrite"),
        ("receipts export no/such/file", "cannot write"),
        ("receipts verify missing", "cannot read"),
        ("receipts verify taken", "line 1"),
    ] {
        refuses(&alice, words, cause);
    }
    for words in ["community invite", "community line bob 9000"] {
        refuses(&bob, words, "only the community's steward");
    }
    for words in ["community members", "community leave", "credits give bob 1"] {
        refuses(&outsider, words, "you are in no community");
    }
    let [revoked, used] = [(); 2].map(|()| alice.invite([]));
    refuses(&outsider, &format!("join {}", &used[..used.len() - 9]), "ticket");
    alice.run(["community", "revoke", &revoked]).ok();
    refuses(&outsider, &format!("join {revoked}"), "revoked");
    outsider.run(["join", &used]).ok();
    refuses(&lab.node("late"), &format!("join {used}"), "used up");

    assert!(alice.balances().iter().all(|(_, balance)| *balance == 0.0));
    assert!(alice.view_of("bob")["line"] == 600.0 && alice.read("taken") == "words\n");
}
