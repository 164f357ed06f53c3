//! `--mount` and `--cache`: jobs that go to the data, and builds that stay warm.

use pitchin_tests::lab::{GATE, Lab, eventually};

#[test]
fn a_sweep_goes_to_the_mount_moves_none_of_it_and_cannot_write_or_leave_it() {
    let lab = Lab::new();
    let (laptop, [desk, nas]) = lab.laptop_with(["desk", "nas"]);
    nas.sh("mkdir -p data/more && for n in 1 2 3; do head -c ${n}000000 /dev/urandom > data/$n.bin; done
            echo private > secret; ln -s \"$PWD/secret\" data/absolute; ln -s ../secret data/relative
            chmod -R a+rwX data secret; cat data/absolute data/relative").ok();
    nas.run(["config", "set", "mounts.all", "/"]).exits(125).says("overlaps pitchin's home");
    nas.set("mounts.data", "data");

    let sent = [&laptop, &nas].map(|node| node.bytes_sent());
    let sweep = [
        "batch",
        "--mount",
        "data:in",
        "--each",
        "in/*.bin",
        "--",
        "sh",
        "-c",
        "echo {stem} $(wc -c < {})",
    ];
    assert_eq!(laptop.run(sweep).ok().text().trim(), "1 1000000\n2 2000000\n3 3000000");
    assert!(laptop.bytes_sent() - sent[0] + nas.bytes_sent() - sent[1] < 500_000);
    assert_eq!(desk.attempts_taken(), 0);

    let probes = "for probe in 'touch /d/new' 'touch /d/more/new' 'rm /d/1.bin' 'cat /d/absolute' 'cat /d/relative' 'cat /d/../secret'
                  do $probe 2>/dev/null && echo $probe; done; ls /d | wc -l";
    assert_eq!(
        laptop.run(["run", "--mount", "data:/d", "--", "sh", "-c", probes]).ok().text().trim(),
        "6"
    );

    // The way to the mount's place is resolved inside the job.
    laptop.sh("mkdir -p project/real && ln -s real project/via").ok();
    let job = ["run", "-f", "project:.", "--mount", "data:via/made", "--"];
    laptop.run([&job[..], &["test", "-f", "real/made/1.bin"]].concat()).ok();

    laptop
        .run(["run", "--mount", "nope:/d", "--", "true"])
        .exits(125)
        .says("offers no mount called nope");
    laptop
        .run(["batch", "--mount", "data", "--each", "data/*.csv", "--", "true"])
        .exits(125)
        .says("nothing matches");
}

#[test]
fn a_mount_is_written_only_where_its_owner_allows_it() {
    let lab = Lab::new();
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    let nas = lab.user_node("nas");
    laptop.pair(nas.start());
    for worker in [&desk, &nas] {
        worker.sh("mkdir -p data/sub").ok();
        worker.set("mounts.data", "data");
    }
    let write = |options: &[&str]| {
        let job = ["--mount", "data:/d:rw", "--", "sh", "-c", "echo line >> /d/log"];
        laptop.run([&["run"], options, &job].concat())
    };
    let plan = |options: &[&str]| write(&[options, &["--dry-run", "--json"]].concat()).json();
    eventually("both are seen to offer it", || {
        plan(&[])["waiting"].to_string().matches("offers the mount data read-only").count() == 2
    });
    write(&[]).exits(125).says("config set writable_mounts data");

    nas.run(["config", "set", "writable_mounts", "/data"]).exits(125).says("a mount's name");
    nas.set("writable_mounts", "data");
    eventually("the laptop hears of that", || plan(&[])["would_run_on"] == "nas");
    write(&[]).ok();
    write(&[]).ok();
    assert_eq!(nas.sh("cat data/log; rm data/log").ok().text(), "line\nline");
    assert_eq!(desk.attempts_taken(), 0);
    write(&["--deterministic"]).exits(2).says("a deterministic job cannot have a mount");
    write(&["--isolation", "vm"]).exits(2).says("virtual machine");
    let unasked = ["run", "--on", "nas", "--mount", "data:/d", "--", "touch", "/d/new"];
    laptop.run(unasked).exits(1).says("Read-only file system");

    // A job could replace `sub` with a link to any folder of the worker.
    let inner = ["config", "set", "mounts.inner", "data/sub"];
    nas.run(inner).exits(125).says("leads through the writable mount data");
    desk.run(inner).ok();
    desk.run(["config", "set", "writable_mounts", "data"]).exits(125).says("mounts.inner");

    let task = "command = 'echo {word} > /d/word'\nmounts.data = '/d:rw'\n[inputs.word]";
    laptop.write(laptop.home().join("tasks/note.toml"), task);
    laptop.write("words", "hello");
    laptop.run(["batch", "--task", "note", "--lines", "words"]).ok();
    assert_eq!(nas.read("data/word"), "hello\n");
}

#[test]
fn a_second_build_sends_one_file_and_compiles_what_depends_on_it_where_its_cache_is() {
    let lab = Lab::new();
    let (laptop, workers) = lab.laptop_with(["desk", "nas"]);
    laptop
        .sh("mkdir project && cd project && git init -q . && echo junk > .gitignore
               head -c 3000000 /dev/urandom | tee junk | base64 > assets.txt")
        .ok();
    laptop.write("project/main.c", "int answer(void);\nint main(void) { return answer(); }\n");
    laptop.write("project/answer.c", "int answer(void) { return 1; }\n");
    laptop.write("project/Makefile", "build/app: build/main.o build/answer.o\n\t@gcc -o $@ $^\nbuild/%.o: %.c\n\t@echo $<; gcc -c -o $@ $<\n");
    let build = || {
        let options = ["run", "-f", "project:.", "--gitignore", "--keep", "--cache", "app:build"];
        laptop.json(
            [&options[..], &["--", "sh", "-c", "test ! -e junk && make && build/app; echo $?"]]
                .concat(),
        )
    };
    let first = build();
    assert_eq!(first["stdout"], "main.c\nanswer.c\n1\n", "{first}");
    let holder = workers.iter().find(|it| first["ran_on"]["name"] == it.name()).unwrap();
    let other = workers.iter().find(|it| it.name() != holder.name()).unwrap();

    // Without its cache, the holder would now be the worse choice, whatever speed each measured.
    other.set("capacity.cpus", "32");
    eventually("the laptop hears of that", || {
        laptop.json(["run", "--dry-run", "--", "true"])["would_run_on"] == other.name()
    });
    laptop.write("project/answer.c", "int answer(void) { return 2; }\n");
    let second = build();
    assert_eq!((&second["stdout"], &second["ran_on"]), (&"answer.c\n2\n".into(), &first["ran_on"]));
    assert!(
        second["bytes_sent"].as_u64() < Some(1000)
            && first["bytes_sent"].as_u64() > Some(2_000_000),
        "{second}"
    );

    let on_holder = ["--on", holder.name(), "--cache", "app:/c", "--", "sh", "-c"];
    let writer = laptop.submit([&on_holder[..], &[GATE]].concat());
    holder.wait_at_gate(&writer);
    let next = laptop.submit([&on_holder[..], &["ls /c"]].concat());
    assert!(
        laptop.run(["job", &next]).ok().text().contains("another job is writing the cache app")
    );
    holder.run(["cache", "rm", "app"]).exits(125).says("a job is using the cache app");
    holder.open_gate(&writer);
    assert_eq!(laptop.json(["wait", &next])["stdout"], "answer.o\napp\nmain.o\n");

    assert!(holder.run(["cache", "ls"]).ok().text().contains("app"));
    holder.run(["cache", "rm", "app"]).ok();
    assert_eq!(laptop.json([&["run"], &on_holder[..], &["ls /c"]].concat())["stdout"], "");
}
