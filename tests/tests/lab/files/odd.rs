//! Owners, modes, links, special files and names.

use pitchin_tests::lab::marker;

use super::*;

#[test]
fn results_are_the_submitters_whatever_the_images_user_and_the_modes() {
    let lab = Lab::new();
    let [laptop, desk] = ["laptop", "desk"].map(|name| lab.user_node(name));
    let server = lab.node("server");
    join(&laptop, &desk);
    laptop.pair(server.start());
    import(&laptop, &TestImage::busybox().with("User", "app"));
    laptop
        .sh("mkdir in; echo old > in/notes; chmod 600 in/notes; touch -d @1000000000 in/notes")
        .ok();
    for worker in [&desk, &server] {
        let secret = marker();
        let script = format!(
            "id -u; stat -c '%a %Y' in/notes; echo {secret} >> in/notes; touch in/new
             mkdir -p out/locked/deep; cp in/notes out/locked/deep; cp /bin/busybox out/tool
             chmod 6755 out/tool
             chmod 0 out/locked/deep/notes out/locked/deep out/locked out in /work"
        );
        let record = succeeded(run(&laptop, &["box", "--on", worker.name(), "-f", "in"], script));
        assert_eq!(record["stdout"], "1234\n600 1000000000\n");
        assert_eq!(
            laptop.sh("cat results/locked/deep/notes").ok().text(),
            format!("old\n{secret}")
        );
        laptop.sh("[ -x results/tool ]").ok();
        assert_eq!(laptop.sh("find results ! -uid $UID -o -perm /7000").ok().text(), "");
        laptop.sh("rm -r results").ok();
        worker.assert_nothing_remains(&secret);
    }

    laptop.sh("chmod 0 in/notes").ok();
    laptop.run(["run", "-f", "in", "--", "true"]).exits(125).says("in/notes: Permission denied");
    laptop.run(["run", "-o", "/usr/results", "--", "true"]).exits(125).says("Permission denied");
}

#[test]
fn links_and_special_files_bring_nothing_of_the_worker_and_stop_nothing() {
    let (lab, secret) = (Lab::new(), marker());
    let (laptop, [desk]) = lab.laptop_with(["desk"]);
    desk.write("private/key", &secret);
    let private = desk.dir().join("private").display().to_string();
    let script = format!(
        "cd out; echo good > good; ln -s good inside; ln -s {private}/key outside
         ln -s {private} folder; ln -s nothing dangling; ln -s loop loop; mkfifo pipe"
    );
    let record = succeeded(run(&laptop, &[], script));
    assert_eq!(paths(&record["skipped"]), ["dangling", "folder", "loop", "outside", "pipe"]);
    let arrived = laptop.sh("ls -A results; readlink results/inside; cat results/inside").ok();
    assert_eq!(arrived.text(), "good\ninside\ngood\ngood");

    let record = succeeded(run(&laptop, &[], format!("rmdir out; ln -s {private} out")));
    assert_eq!(paths(&record["skipped"]), ["/work/out"]);
    assert_eq!(record["output_count"], 0);
    desk.assert_nothing_remains(&secret);
    assert_eq!(desk.read("private/key"), secret);
}

#[test]
fn odd_names_and_empty_things_survive_both_ways() {
    let lab = Lab::new();
    let (laptop, [_desk]) = lab.laptop_with(["desk"]);
    let make = r#"mkdir -p odd/empty/inside; cd odd; : > nothing
        for name in 'a b' "'q\"" $'line\nbreak' -rf $'\xc3\xa9' $'e\xcc\x81' A.txt a.txt $'\xff\xfe'
        do printf %s "$name" > "./$name"; done"#;
    laptop.sh(make).ok();
    let record = succeeded(run(&laptop, &["-f", "odd"], "mv odd out"));
    assert_eq!(record["output_count"], 10);
    assert!(paths(&record["outputs"]).contains(&"odd/line\nbreak"));
    laptop.sh("diff -r odd results/odd").ok();
    laptop.sh(r"pitchin run -f odd/$'\xff\xfe' -- sh -c 'cat ??' | cmp - odd/$'\xff\xfe'").ok();

    for escaping in ["odd/a.txt:../x", "odd/a.txt:/x"] {
        laptop.run(["run", "-f", escaping, "--", "true"]).exits(2).says("go under /work");
    }
    assert_eq!(laptop.json(["jobs"])["jobs"].as_array().unwrap().len(), 2);
}

#[test]
fn nothing_is_overwritten_unasked_and_no_result_is_lost_to_that() {
    let lab = Lab::new();
    let (laptop, [_desk]) = lab.laptop_with(["desk"]);
    laptop.write("results/report", "mine");
    let record = run(&laptop, &[], "printf new > out/report");
    let job = record["job_id"].as_str().unwrap();
    assert!(record.to_string().contains("report already exists"), "{record:#}");
    assert_eq!(laptop.read("results/report"), "mine");
    assert_eq!(laptop.read(format!("{}/report", record["output_path"].as_str().unwrap())), "new");

    assert_ne!(laptop.run(["save", job, "results"]).says("report already exists").code, 0);
    laptop.run(["save", job, "copy"]).ok();
    assert_eq!(laptop.read("copy/report"), "new");
    succeeded(run(&laptop, &["--overwrite"], "printf newer > out/report"));
    assert_eq!(laptop.read("results/report"), "newer");
}
