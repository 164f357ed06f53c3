//! What may leave the keyring, who may decide that, and what the person is told.

use pitchin_tests::assistant::Assistant;
use pitchin_tests::lab::{GATE, Lab, Node, eventually};
use serde_json::{Value, json};

const MAY_LEAVE: &str = "may run on a community member's computer";
const LIMITS: &str = "1 core, 2 GiB of memory, up to 10 GiB of disk and 30m";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn placement(node: &Node) -> Value {
    node.json(["config", "get", "jobs.placement"])["value"].take()
}

/// Calls an MCP tool, and waits for the work to end.
fn finished(assistant: &mut Assistant, tool: &str, arguments: Value) -> Value {
    let answer = assistant.result(tool, arguments);
    assistant.finish(answer["structuredContent"].clone())
}

#[test]
fn only_the_person_typing_auto_raises_the_setting_mine() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let earlier = alice.json(words("run -- false"))["job_id"].as_str().unwrap().to_owned();
    assert_eq!(bob.attempts_taken(), 1);
    alice.set("jobs.placement", "mine");

    let mut assistant = Assistant::on(&alice);
    let job = json!({ "image": "host", "command": "true", "placement": "auto" });
    assert_eq!(finished(&mut assistant, "run_job", job.clone())["error"]["code"], "no_computer");
    let batch = finished(&mut assistant, "run_batch", json!({ "id": "run_job", "items": [job] }));
    assert_eq!(batch["totals"]["succeeded"], 0);

    let task = "command = 'echo {n}'\nplacement = 'auto'\ninputs.n = {}\n";
    alice.write(alice.home().join("tasks/say.toml"), task);
    alice.run(words("batch --task say --range 1..2")).exits(1);
    let as_input = "batch --task run_job --input image=host --input placement=auto --lines list";
    alice.write("list", "true\n");
    alice.run(words(as_input)).exits(1);
    alice.run(["retry", &earlier]).exits(125);
    assert_eq!(bob.attempts_taken(), 1);

    alice.run(words("batch --task say --range 1..1 --placement auto")).ok();
    alice.run(["retry", &earlier, "--placement", "auto"]).exits(1);
    assert_eq!(bob.attempts_taken(), 3);
}

#[test]
fn the_setting_mine_holds_back_a_job_that_is_already_queued() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let bob = lab.member("bob", &alice, "600");
    let busy = alice.submit(["--cpus", "2", "--", "sh", "-c", GATE]);
    alice.wait_at_gate(&busy);
    let queued = alice.submit(["--", "true"]);
    alice.set("jobs.placement", "mine").wait_for_lender(bob.lend());

    // The queue is served in order, so the older job would have left first.
    alice.run(words("run --placement auto -- true")).ok();
    alice.open_gate(&busy);
    assert_eq!(alice.json(["wait", &queued])["ran_on"]["relation"], "self");
}

#[test]
fn a_new_computer_takes_the_strictest_setting_of_the_account_and_is_told_its_communities() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let join = |issuer: &Node, newcomer: &Node| {
        let ticket = issuer.json(["pair"])["ticket"].take();
        newcomer.run(["join", ticket.as_str().unwrap()]).ok()
    };
    let [desk, laptop, fresh] = ["desk", "laptop", "fresh"].map(|name| lab.node(name));
    join(&alice, desk.start()).prints("community makers").prints("may run on a member's");
    assert_eq!(placement(&desk), "auto");

    // The computer that has `mine` is off, and is not the one that invites.
    desk.set("jobs.placement", "mine");
    alice.run(words("run --on desk -- true")).ok();
    desk.stop();
    alice.stop();
    join(alice.start(), laptop.start()).prints("community makers").prints("jobs.placement is mine");
    assert_eq!([placement(&alice), placement(&laptop)], ["auto", "mine"]);

    // The phrase alone does not say, but the first computer that is brought back does.
    let phrase = alice.json(["keyring", "backup"])["phrase"].take();
    fresh.start().run(["keyring", "recover", phrase.as_str().unwrap()]).ok();
    join(&fresh, &laptop);
    assert_eq!(placement(&fresh), "mine");
    alice.run(["keyring", "recover", phrase.as_str().unwrap()]).ok();
    assert_eq!(placement(&alice), "mine");
}

#[test]
fn a_job_with_a_secret_waits_for_an_own_computer_and_says_how_to_let_it_leave() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let bob = lab.member("bob", &alice, "600");
    alice.wait_for_lender(bob.lend());
    let busy = alice.submit(["--cpus", "2", "--", "sh", "-c", GATE]);
    alice.wait_at_gate(&busy);
    alice.env("API_KEY", "hunter2").write(".env", "TOKEN=hunter2");

    let waiting = [
        ("-e API_KEY", "variable API_KEY"),
        ("-e HF_TOKEN=hunter2", "variable HF_TOKEN"),
        ("-f .env", "file .env"),
    ]
    .map(|(given, why)| {
        let ran = alice.run(words(&format!("run -d {given} -- true"))).ok();
        let job = ran.says(why).says("--placement auto").text();
        let reasons = alice.json(["job", &job])["waiting"].to_string();
        assert!(reasons.contains(why) && reasons.contains("--placement auto"), "{reasons}");
        job
    });
    let allowed = alice.json(words("run -e API_KEY -f .env --placement auto -- printenv API_KEY"));
    assert!(allowed["ran_on"]["name"] == "bob/bob" && allowed["stdout"] == "hunter2\n");
    alice.open_gate(&busy);
    for job in waiting {
        assert_eq!(alice.json(["wait", &job])["ran_on"]["relation"], "self");
    }
    assert_eq!(bob.attempts_taken(), 1);
}

#[test]
fn a_credentials_file_stays_home_wherever_it_is_among_the_inputs() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    for file in ["app/deploy/keys/id_ed25519", ".aws/credentials", "each/prod.env", "each/z.txt"] {
        alice.write(file, file);
    }
    alice.write("clean/.env.example", "TOKEN=");
    alice.run(words("run -f app -- true")).exits(125).says("app/deploy/keys/id_ed25519");
    let failed = alice.json(["job", "last"])["job_id"].take();
    alice.run(["retry", failed.as_str().unwrap()]).exits(125);
    alice.run(words("run -f .aws/credentials:notes.txt -- true")).exits(125).says("notes.txt");
    alice.run(words("batch --range 1..2 -f app -- true")).exits(1).says("id_ed25519");
    alice.env("API_KEY", "hunter2");
    alice.run(words("batch --range 1..2 -e API_KEY -- true")).exits(125).says("API_KEY");

    let mut assistant = Assistant::on(&alice);
    let upload = assistant.call("files_upload", json!({ "name": ".netrc", "text": "password" }));
    let files = json!({ "renamed": upload["file_id"] });
    let job = json!({ "image": "host", "command": "true", "files": files, "placement": "auto" });
    assert_eq!(finished(&mut assistant, "run_job", job)["error"]["code"], "no_computer");
    assert_eq!(bob.attempts_taken(), 0);

    let each = alice.json(words("batch --each each/prod.env each/z.txt -- true"));
    assert_eq!([&each["items"][0]["state"], &each["items"][1]["state"]], ["failed", "succeeded"]);
    alice.run(words("run -f clean -f app --exclude id_ed25519 -e MODE=fast -- true")).ok();
    assert_eq!(bob.attempts_taken(), 2);
}

#[test]
fn a_login_in_a_repository_and_a_key_under_any_name_stay_home() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let config = |url: &str| format!("[remote \"origin\"]\n\turl = https://{url}/a.git\n");
    alice.write("app/.git/config", config("example.com"));
    alice.run(words("run -f app -- true")).ok();

    alice.write("app/.git/modules/lib/config", config("ada:hunter2@example.com"));
    alice.run(words("run -f app -- true")).exits(125).says("app/.git/modules/lib/config");
    alice.run(words("batch --range 1..2 -f app -- true")).exits(1).says("modules/lib/config");
    alice.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\nAAAA\n");
    alice.run(words("run -f deploy -- true")).exits(125).says("credentials file deploy");
    alice.sh("pitchin run -i -- true < deploy").exits(125).says("on its standard input");
    assert_eq!(bob.attempts_taken(), 1);

    alice.run(words("run -f app --placement auto -- true")).ok();
    assert_eq!(bob.attempts_taken(), 2);
}

#[test]
fn a_secret_in_a_command_in_code_in_an_archive_or_in_history_stays_home() {
    let [alice, bob] = Lab::new().borrower_and_lender();
    let token = format!("ghp_{}", "MadeUp".repeat(6));
    let stays = |line: &str, why: &str| {
        alice.run(words(line)).exits(125).says(why).says("--placement auto");
    };
    stays(&format!("run -- echo --token={token}"), "in its command");
    stays(&format!("run -e SETTINGS={token} -- true"), "variable SETTINGS");

    alice.write("app/main.py", format!("{}login('{token}')\n", "pass\n".repeat(20_000)));
    alice.write("data/rows.csv", "1,https://shop.net:8443/@ada\n");
    alice.write("app.zip", b"PK\x03\x04\0");
    alice.write(format!("repo/.git/objects/ab/{}", "c".repeat(38)), b"x\x01");
    alice.sh("tar czf app.tgz app && tar czf data.tgz data && head -c 40 data.tgz > cut.tgz").ok();
    stays("run -f app -- true", "password in app/main.py");
    stays("run -f app.tgz -- true", "password in app.tgz/app/main.py");
    stays("run -f app.zip -- true", "searched for secrets, in app.zip");
    stays("run -f cut.tgz -- true", "searched for secrets, in cut.tgz");
    stays("run -f repo -- true", "history, which may hold secrets, in repo/.git");
    alice.sh("pitchin run -i -- true < app/main.py").exits(125).says("in its standard input");
    alice.run(words("batch --range 1..2 -f app -- true")).exits(1).says("app/main.py");
    assert_eq!(alice.json(words("run --dry-run -f app -- true"))["would_run_on"], Value::Null);
    assert_eq!(bob.attempts_taken(), 0);

    alice.run(words("run -f data -f data.tgz -f repo --exclude .git -- true")).ok();
    alice.run(words("run -f app -f app.zip --placement auto -- true")).ok();
    let each = alice.json(words("batch --each app/main.py data/rows.csv -- true"));
    assert_eq!([&each["items"][0]["state"], &each["items"][1]["state"]], ["failed", "succeeded"]);
    assert_eq!(bob.attempts_taken(), 3);
}

#[test]
fn work_that_is_handed_over_keeps_the_stricter_choice_and_its_secrets() {
    let lab = Lab::new();
    let [alice, bob] = lab.borrower_and_lender();
    let desk = lab.node("desk");
    alice.pair(desk.set("capacity.cpus", "0").start());
    desk.wait_for_lender(&bob);
    alice.write("sub/.env", "TOKEN=hunter2");
    alice.write(
        alice.home().join("tasks/say.toml"),
        "command = 'echo {n}'\nplacement = 'auto'\ninputs.n = {}\n",
    );

    let left = alice.run(words("run --json --via desk -- false")).exits(1).says(MAY_LEAVE).json();
    assert_eq!(bob.attempts_taken(), 1);
    alice.run(words("run --via desk -f sub/.env:settings -- true")).exits(125).says("settings");
    alice.set("jobs.placement", "mine");
    alice.run(["retry", left["job_id"].as_str().unwrap()]).exits(125);
    alice.run(words("batch --via desk --task say --range 1..1")).exits(1);
    assert_eq!(bob.attempts_taken(), 1);
}

#[test]
fn unattended_work_is_told_that_it_may_leave_and_each_record_shows_where_it_ran() {
    let lab = Lab::new();
    let alice = lab.steward("alice");
    let bob = lab.member("bob", &alice, "600");
    alice.wait_for_lender(bob.lend());
    let detached = alice.run(["run", "-d", "--cpus", "2", "--", "sh", "-c", GATE]).ok();
    let busy = detached.says(MAY_LEAVE).says("2 cores, 4 GiB").text();
    alice.wait_at_gate(&busy);
    let private = alice.run(words("run -d --placement mine -- true")).ok();
    assert_eq!(private.stderr, "");

    let batch = alice.run(words("batch -d --range 1..2 -- true")).ok().says(MAY_LEAVE).says(LIMITS);
    let batch = batch.text();
    let items = alice.run(["wait", "--json", &batch]).ok().json()["items"].take();
    let member = json!({ "name": "bob/bob", "relation": "community" });
    assert!(items[0]["ran_on"] == member && items[1]["ran_on"] == member, "{items:#}");
    alice.run(["job", &batch]).ok().prints("bob/bob, a member's (2 items)");

    let mut assistant = Assistant::on(&alice);
    let items = json!([{ "image": "host", "command": GATE }]);
    let started =
        assistant.call("run_batch", json!({ "id": "run_job", "items": items, "waitSec": 0 }));
    let note = started["placement_note"].as_str().unwrap_or_default();
    assert!(note.contains(MAY_LEAVE) && note.contains(LIMITS), "{started:#}");
    eventually("the item shows where it runs", || {
        let record = assistant.call("get_job", json!({ "job_id": started["job_id"] }));
        record["items"][0]["ran_on"] == member
    });
}

#[test]
fn a_members_unchecked_result_is_called_unverified() {
    let [alice, _bob] = Lab::new().borrower_and_lender();
    let ran = alice.run(words("run --deterministic -- echo 42")).ok().says("unverified");
    assert_eq!(ran.text(), "42");
    alice.run(["job", "last"]).ok().prints("unverified");
    let batch = alice.json(words("batch --range 1..1 -- true"));
    assert!(batch["items"][0]["notes"].to_string().contains("unverified"), "{batch:#}");
    let job = json!({ "image": "host", "command": "true" });
    let record = finished(&mut Assistant::on(&alice), "run_job", job);
    assert!(record["notes"].to_string().contains("unverified"), "{record:#}");

    alice.set("capacity.cpus", "2");
    let own = alice.json(words("run --placement mine -- true"));
    assert!(!own.to_string().contains("unverified"), "{own:#}");
}
