//! A project from a stranger: its commands, and its `pitchin.toml`.

use super::*;

#[test]
fn a_hostile_command_writes_nothing_outside_the_project_or_into_git() {
    let (laptop, _desk) = laptop_and_desk(&Lab::new());
    laptop.write("outside/precious", "precious\n");
    in_project(
        &laptop,
        "mkdir src docs; touch src/precious docs/config; ln -s ../outside shortcut",
    )
    .ok();
    in_project(&laptop, "git add . && git commit -qm first").ok();
    let guarded = || {
        let list = "find ../outside .git -printf '%p %y %m\\n' -type f -exec cksum {} + | sort";
        in_project(&laptop, &format!("ls -A ..; find . -name .git; {list}")).ok().text()
    };
    let before = guarded();

    let attacks = [
        "mkdir ../outside; echo planted | tee ../planted ../outside/precious",
        "chmod -R u+w .git; mkdir -p .git/hooks; echo planted > .git/hooks/pre-commit",
        "mkdir -p nested/.git; echo planted > nested/.git/config",
        // A link of the person's becomes a folder.
        "rm shortcut; mkdir shortcut; echo planted > shortcut/precious",
        // Folders become links, which deletes the files in them, and then folders again.
        "rm -r src docs; ln -s \"${PWD%/*}/outside\" src; ln -s .git docs",
        "rm src docs; mkdir src docs; echo planted | tee src/precious docs/config",
        // Links become files.
        "ln -s ../outside/precious one; ln -s .git/config two",
        "rm one two; echo planted | tee one two",
    ];
    for (number, attack) in attacks.into_iter().enumerate() {
        let ran = do_script(&laptop, &format!("{attack}; echo {number} > harmless"));
        assert_eq!(laptop.read("project/harmless"), format!("{number}\n"), "{attack}: {ran:?}");
        assert_eq!(guarded(), before, "{attack}");
    }

    // A link waits at the name under which a conflict is saved.
    let script =
        format!("ln -s ../outside/precious harmless.pitchin-conflict; {PAUSE}; date > harmless");
    let command = Paused::reach(do_command(&laptop, &["sh", "-c", &script]));
    do_script(&laptop, "true");
    laptop.write("project/harmless", "mine\n");
    command.resume().finish().exits(125);
    assert_eq!(laptop.read("project/harmless"), "mine\n");
    assert_eq!(guarded(), before);
}

/// Which of a host, a mount, a variable and a port a command in the project gets.
fn granted(laptop: &Node, server: &str) -> Vec<&'static str> {
    let probes = format!("curl -fs http://{server}/page; cat /data/file; echo $TOKEN; {PAUSE}");
    let command = Paused::reach(do_command(laptop, &["sh", "-c", &probes]));
    let has_port = !listeners(laptop, 9000).is_empty();
    let printed = command.resume().finish().ok().text();
    let reached = ["host", "mount", "variable"].into_iter();
    let reached = reached.filter(|it| printed.contains(&format!("private {it}")));
    reached.chain(has_port.then_some("port")).collect()
}

#[test]
fn a_project_file_grants_nothing_until_it_is_trusted_and_after_it_changes() {
    let lab = Lab::new();
    let ((laptop, desk), web) = (laptop_and_desk(&lab), lab.host("web"));
    web.write("page", "private host\n");
    let _server = Running::start(web.command("busybox").args(["httpd", "-f", "-p", "8080"]));
    wait_for_page(&web, 8080, "page", "private host");
    desk.write("data/file", "private mount\n");
    offer_mount(&laptop, &desk, "data");
    laptop.env("TOKEN", "private variable");

    laptop.write("project/pitchin.toml", format!("image = '{}:8080/app'", web.ip()));
    do_script(&laptop, "true").exits(125).says("names a registry").says("pitchin trust");

    let server = format!("{}:8080", web.ip());
    let wishes = format!(
        "allow_hosts = ['{server}']\nmounts = ['data:/data']\nenv = ['TOKEN']\nports = [9000]\n"
    );
    laptop.write("project/pitchin.toml", wishes);
    do_script(&laptop, "true").says("pitchin trust");
    assert_eq!(granted(&laptop, &server), [""; 0]);

    in_project(&laptop, "pitchin trust").ok();
    assert_eq!(granted(&laptop, &server), ["host", "mount", "variable", "port"]);

    // A command can rewrite the file, but cannot approve it. The workspace loses what it had.
    do_script(&laptop, "sed -i 's/9000/9000, 9001/' pitchin.toml").ok();
    assert!(laptop.read("project/pitchin.toml").contains("9001"));
    assert_eq!(granted(&laptop, &server), [""; 0]);
}
