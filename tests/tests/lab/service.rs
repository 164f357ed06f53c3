//! `service`, against a real systemd of the user's own.

use std::path::Path;

use pitchin_tests::lab::{GATE, Lab, eventually};

#[test]
fn systemd_starts_restarts_and_stops_the_node() {
    let desk = Lab::new().user_node("desk");
    desk.env("PITCHIN_HOME", desk.dir().join(r#"a "b" \c $HOME %h"#));
    let job = desk.submit(["--", "sh", "-c", GATE]);
    desk.wait_at_gate(&job);
    let manager = desk.start_systemd();
    desk.run(["service", "install"]).exits(125).says("down --drain");
    desk.open_gate(&job);
    desk.run(["wait", &job]).ok();

    let installed = desk.run(["service", "install", "--json"]).ok().says("enable-linger").json();
    let (name, file) = (installed["name"].as_str().unwrap(), installed["path"].as_str().unwrap());
    let show = |property| desk.systemctl(["show", name, "--value", "-p", property]).ok().text();
    let is_the_service = || desk.pid().is_some_and(|pid| show("MainPID") == pid.to_string());
    assert!(is_the_service() && show("Delegate") == "yes");
    desk.run(["doctor"]).prints("stops when you log out");

    desk.kill();
    eventually("it is restarted", || is_the_service() && show("ActiveState") == "active");
    desk.stop();
    eventually("`down` is no failure", || show("ActiveState") == "inactive");
    let job = desk.submit(["--", "sh", "-c", GATE]);
    assert!(is_the_service());

    // A shutdown hands the job back, and the next start takes it up.
    desk.wait_at_gate(&job);
    desk.systemctl(["exit"]).ok();
    manager.finish().ok();
    let manager = desk.start_systemd();
    assert!(is_the_service());
    desk.open_gate(&job);
    assert_eq!(desk.wait_until(&job, "succeeded")["attempts"], 2);

    desk.stop();
    desk.write(desk.home().join("config.toml"), "colour = 1");
    desk.run(["up"]).exits(125).says("colour");
    desk.run(["config", "unset", "colour"]).ok();
    desk.run(["service", "install"]).ok().prints("The node is up");
    assert!(is_the_service());

    assert_eq!(desk.json(["service", "uninstall"])["removed"], true);
    assert_eq!((desk.pid(), show("LoadState").as_str()), (None, "not-found"));
    let units = Path::new(file).parent().unwrap().display();
    assert_eq!(desk.sh(&format!("find {units} -name 'pitchin*'")).text(), "");
    assert_eq!(desk.json(["service", "uninstall"])["removed"], false);
    desk.systemctl(["exit"]).ok();
    manager.finish().ok();
}

#[test]
fn with_no_manager_nothing_is_installed_and_the_node_runs_on() {
    let desk = Lab::new().user_node("desk");
    let pid = desk.start().pid();
    desk.run(["service", "install"]).exits(125).says("systemctl").says("up --foreground");
    let plan = desk.run(["service", "install", "--dry-run", "--json"]).ok().json();
    assert!(plan["definition"].as_str().unwrap().contains("\nDelegate=yes\n"));
    assert!(!desk.path(plan["path"].as_str().unwrap()).exists());
    assert_eq!(desk.pid(), pid);
}
