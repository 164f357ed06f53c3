//! What a computer's owner is shown about lending, and how it is stopped.

use pitchin_tests::lab::{GATE, Lab, eventually, marker};
use serde_json::Value;

#[test]
fn a_load_or_a_battery_that_cannot_be_read_is_shown_as_unknown_and_pauses_nothing() {
    let alice = Lab::new().node("alice");
    alice.sh("mount --bind /dev/null /proc/stat && mount -t tmpfs tmpfs /sys/class").ok();
    alice.start().run(["community", "create", "makers"]).ok();
    // Each change of a setting takes a reading, and a load needs two that are some time apart.
    alice.lend().sh("sleep 0.5; pitchin config set lend.max_load 1").ok();
    let shown = alice.run(["lend", "status"]).ok().prints("no battery is known").text();
    assert!(shown.lines().any(|line| line.contains("Your load") && line.ends_with("unknown")));
    let lending = alice.json(["lend", "status"]);
    assert_eq!(["owner_load", "on_battery", "paused"].map(|it| &lending[it]), [&Value::Null; 3]);

    alice.sh("umount /proc/stat && mkdir -p /sys/class/power_supply/BAT0").ok();
    alice.write("/sys/class/power_supply/BAT0/type", "Battery\n");
    alice.write("/sys/class/power_supply/BAT0/status", "Discharging\n");
    eventually("both are known", || {
        let lending = alice.json(["lend", "status"]);
        lending["owner_load"].is_u64()
            && lending["on_battery"] == true
            && lending["paused"].is_string()
    });
}

#[test]
fn one_command_stops_lending_at_once_and_for_good() {
    let (lab, secret) = (Lab::new(), marker());
    let alice = lab.steward("alice");
    let bob = lab.member("bob", &alice, "600");
    let busy = alice.submit(["--cpus", "2", "--", "sh", "-c", GATE]);
    alice.wait_at_gate(&busy);
    alice.wait_for_lender(bob.lend());
    let job = alice.submit(["--", "sh", "-c", &format!("echo {secret}; {GATE}")]);
    bob.wait_at_gate(&job);

    bob.run(["lend", "off", "--now"]).ok().prints("Lending is off");
    bob.assert_nothing_remains(&secret);
    bob.stop();
    assert_eq!(bob.start().json(["lend", "status"])["enabled"], false);
    alice.open_gate(&busy);
    alice.open_gate(&job);
    let record = alice.json(["wait", &job]);
    assert!(record["ran_on"]["relation"] == "self" && record["charged"] == 0.0, "{record:#}");
    assert_eq!(bob.attempts_taken(), 1);
}
