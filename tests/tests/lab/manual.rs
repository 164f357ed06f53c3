//! The commands in the README and in the manual's guides, run as they are printed.

use std::path::Path;

use pitchin_tests::images::TestImage;
use pitchin_tests::lab::{Lab, Node, Ran};
use pitchin_tests::stand_ins::import;

const NOT_RUN: [&str; 7] = [
    // These build or test pitchin itself, as this test's own run does.
    "cargo install --locked --path node",
    "./tests/run",
    // These need a project or a terminal, or never end. `workspaces` tests each kind.
    "pitchin do cargo test",
    "pitchin do black .",
    "pitchin do -p 8888 jupyter lab",
    "pitchin do -p 8000 python3 -m http.server 8000",
    "pitchin shell",
];

/// Each command of a `console` or `sh` block, with the computer that its prompt names.
fn commands(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let lines = blocks.flat_map(|(kind, block)| block.lines().map(move |line| (kind, line)));
    let typed = lines.filter_map(|(kind, line)| match kind {
        "sh" => Some(("laptop", line)),
        "console" => line.split_once("$ ").filter(|(prompt, _)| !prompt.contains(' ')),
        _ => None,
    });
    typed.map(|(on, line)| (on, line.split(" # ").next().unwrap().trim())).collect()
}

/// Follows `page` in a copy of the checkout's documents. Gives the laptop and all that was printed.
fn follow(page: &str) -> (Node, String) {
    let (lab, checkout) = (Lab::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    let nodes = ["laptop", "desk", "friend"].map(|name| lab.user_node(name));
    let copy = r#"cp -r "$0/README.md" "$0/docs" . && chmod -R a+rX README.md docs"#;
    Ran::of(nodes[0].root_command("sh").args(["-c", copy]).arg(checkout)).ok();
    // The lab reaches no registry.
    import(&nodes[0], "busybox", &TestImage::busybox());

    let (text, mut printed, mut last) = (nodes[0].read(page), String::new(), String::new());
    for (on, command) in commands(&text).into_iter().filter(|(_, it)| !NOT_RUN.contains(it)) {
        let node = nodes.iter().find(|node| node.name() == on).expect("a prompt of the lab's");
        // What the command before printed is pasted at any prompt.
        node.write("../user/pasted", &last);
        let ran = node.sh(&format!("{{ {command}; }} < ~/pasted"));
        assert!(ran.code == 0, "{page} says `{command}`, which gave {ran:?}");
        last = ran.text();
        printed += &format!("{last}\n");
    }
    let [laptop, ..] = nodes;
    (laptop, printed)
}

#[test]
fn the_readmes_commands_do_what_it_says() {
    let (laptop, printed) = follow("README.md");
    let counts = laptop.sh("wc README.md").text();
    for expected in [&*counts, "Joined as desk", "/dashboard/", "Lending"] {
        assert!(printed.contains(expected), "expected {expected:?} in {printed}");
    }
    laptop.sh("zcmp README.md.gz README.md").ok();
    laptop.sh("tar -xzOf results/docs.tgz docs/jobs.md | cmp - docs/jobs.md").ok();
    laptop.sh("for page in docs/*.md; do zcmp packed/${page#*/}.gz $page || exit; done").ok();
    assert!(laptop.read("../user/.claude.json").contains("pitchin"));
    assert_eq!(laptop.json(["community", "members"])["members"].as_array().unwrap().len(), 2);
}

#[test]
fn getting_started_can_be_followed() {
    let (laptop, printed) = follow("docs/getting-started.md");
    assert_eq!(laptop.read("sorted/names.txt"), "apple\nfig\npear\n");
    assert!(printed.contains("\n1\n4\n9\n16\n") && printed.contains("Joined as desk"), "{printed}");
}

#[test]
fn the_guide_to_do_can_be_followed() {
    let (laptop, printed) = follow("docs/do.md");
    // The second build compiles nothing.
    let builds = "\nhello\nbuild/hello\nhello\n";
    for expected in [builds, "\ngoodbye\n", "\nwelcome\n", "\nfailed\nclue\n"] {
        assert!(printed.contains(expected), "expected {expected:?} in {printed}");
    }
    assert_eq!(["trace.txt", "lines.txt"].map(|path| laptop.read(path)), ["clue\n", "2\n"]);
    // Only the project's own workspace is left.
    assert_eq!(laptop.json(["workspace", "ls"])["workspaces"].as_array().unwrap().len(), 1);
}
