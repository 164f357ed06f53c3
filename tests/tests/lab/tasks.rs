//! The person's own tasks, on the command line.

use pitchin_tests::lab::Lab;

const GREET: &str = r#"
description = "Greets someone. It is a test."
command = "echo $(cat {card}) {who} $(cat close) $TIMES | tee out/{card.stem}.txt"
env.TIMES = "x{times}"
files.close = "close.txt"
resources = { memory = "64m", timeout = 600 }
inputs.who = { default = "you" }
inputs.times = { type = "integer", default = 1, max = 9 }
inputs.card = { type = "file" }
"#;

#[test]
fn a_batch_runs_the_persons_task_while_another_file_is_broken() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    for (name, text) in [("greet.toml", GREET), ("close.txt", "bye"), ("torn.toml", "\nimage =")] {
        laptop.write(laptop.home().join("tasks").join(name), text);
    }
    laptop.run(["tasks"]).ok().prints("Greets someone.").says("torn.toml is broken: line 2");
    laptop.run(["tasks", "greet"]).ok().prints("times").prints("required");
    assert_eq!(laptop.json(["tasks", "greets"])["tasks"][0]["input_schema"]["required"][0], "card");

    laptop.write("cards/a.card", "hi");
    laptop.write("cards/b.card", "ho");
    laptop.write(
        "people.csv",
        "card,who,times\ncards/a.card,a'; touch x; '$(id),2\ncards/b.card,,\ncards/b.card,,10\n",
    );
    let ran = laptop.run("batch --task greet --items people.csv --out made".split(' ')).exits(1);
    assert_eq!(
        ran.says("10 is above the maximum").text(),
        "hi a'; touch x; '$(id) bye x2\nho you bye x1"
    );
    assert_eq!((laptop.read("made/b.txt").as_str(), desk.attempts_taken()), ("ho you bye x1\n", 2));
    let each = "batch --task greet --input times=3 --each cards/a.card";
    assert_eq!(laptop.run(each.split(' ')).ok().text(), "hi you bye x3");

    laptop.write("jobs.jsonl", r#"{"command": "cat a", "files": {"a": "cards/b.card"}}"#);
    let any = "batch --task run_job --input image=host --items jobs.jsonl";
    assert_eq!(laptop.run(any.split(' ')).ok().text(), "ho");
    laptop.run("batch --task torn --range 1..2".split(' ')).exits(125).says("torn.toml");
}

#[test]
fn only_a_task_file_gives_a_task_the_network() {
    let desk = Lab::new().node("desk");
    for (id, network) in [("open", true), ("shut", false)] {
        let task = format!(
            "network = {network}\ncommand = 'grep -c {{name}} /proc/net/dev'\n[inputs.name]"
        );
        desk.write(desk.home().join(format!("tasks/{id}.toml")), task);
    }
    desk.write("names", "eth0");
    desk.start();
    let count = |id| desk.run(["batch", "--task", id, "--lines", "names"]).text();
    assert_eq!([count("open"), count("shut")], ["1", "0"]);
}
