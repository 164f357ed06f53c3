//! What `do` sends and returns, and what it does when both sides change.

use pitchin_tests::lab::marker;

use super::*;

#[test]
fn ignored_files_stay_where_they_are_unless_they_are_named() {
    let (laptop, _desk) = laptop_and_desk(&Lab::new());
    let exists = |path: &str| laptop.path("project").join(path).exists();
    laptop.write("project/.gitignore", "products\n*.env\n*.log\n");
    laptop.write("project/local.env", "token\n");
    laptop.write("project/configure", "cat local.env 2>/dev/null");
    laptop.write("project/compile", "mkdir products; echo a > products/a; echo b > products/b");

    in_project(&laptop, "pitchin do sh configure").exits(1).says("local.env");
    in_project(&laptop, "pitchin do cat local.env").ok().prints("token");

    let stayed = in_project(&laptop, "pitchin do --json sh compile").ok().json()["stayed"].take();
    assert!(stayed.to_string().contains("products"), "{stayed}");
    assert!(!exists("products"));
    in_project(&laptop, "echo piped | pitchin do tee named.log").ok().prints("piped");
    assert_eq!(laptop.read("project/named.log"), "piped\n");
    in_project(&laptop, "pitchin do --get products/a true").ok();
    assert_eq!(laptop.read("project/products/a"), "a\n");
    assert!(!exists("products/b"));

    let missing = in_project(&laptop, "pitchin do no-such-program").exits(127);
    missing.says("no-such-program").says("pitchin.toml").says("image =").says("setup =");
    let in_home = laptop.sh("cd && pitchin do true").says("home");
    assert_ne!(in_home.code, 0);
    assert_eq!(workspaces(&laptop).len(), 1);
}

#[test]
fn commands_run_side_by_side_and_never_overwrite_what_the_person_changed_meanwhile() {
    let (laptop, _desk) = laptop_and_desk(&Lab::new());
    let read = |path: &str| laptop.read(format!("project/{path}"));
    let start = |script: &str| Paused::spawn(do_command(&laptop, &["sh", "-c", script]));
    in_project(&laptop, "for name in both deleted mine theirs; do echo old > $name; done").ok();

    // Neither finds a workspace, and they must end up in the same one.
    let [first, second] =
        ["first", "second"].map(|it| start(&format!("{PAUSE}; echo {it} > {it}")));
    for command in [&first, &second] {
        command.running.wait_for("paused");
    }
    assert_eq!(Vec::from_iter(workspaces(&laptop).iter().map(|it| it["commands"].clone())), [2]);
    second.resume().finish().ok();
    assert_eq!(read("second"), "second\n");
    laptop.write("project/second", "edited\n");
    assert_eq!(do_script(&laptop, "cat second").ok().text(), "edited");
    first.resume().finish().ok();
    assert_eq!([read("first"), read("second")], ["first\n", "edited\n"]);

    let command = start(&format!("echo remote | tee both > theirs; rm deleted; {PAUSE}"));
    command.running.wait_for("paused");
    in_project(&laptop, "echo local | tee both deleted mine").ok();
    command.resume().finish().exits(125).says("both.pitchin-conflict").says("deleted");
    assert_eq!(["both", "deleted", "mine"].map(read), ["local\n"; 3]);
    assert_eq!(["both.pitchin-conflict", "theirs"].map(read), ["remote\n"; 2]);

    // The conflict is reported once, and then the person's version holds on both sides.
    assert_eq!(do_script(&laptop, "cat both deleted mine").ok().text(), "local\nlocal\nlocal");
}

#[test]
fn a_warm_do_sends_an_edit_and_its_command_in_one_request() {
    let (laptop, desk) = laptop_and_desk(&Lab::new());
    let merged_starts = || desk.log().matches("started a command right after its merge").count();
    let edit_and_read = || {
        let text = marker();
        laptop.write("project/file", &text);
        assert_eq!(do_script(&laptop, "cat file").ok().text(), text);
    };
    edit_and_read();
    assert_eq!(merged_starts(), 0);

    // The laptop's node may count the last command as running for a moment longer.
    eventually("a `do` takes one round trip", || {
        edit_and_read();
        merged_starts() == 1
    });
}
