//! What a job makes in `/work` outside `out`.

use std::fs;

use protocol::job::Ending;

use crate::bench::{Bench, Done};

fn run(bench: &mut Bench, script: &str, get: &[&str]) -> Done {
    let mut job = bench.job(script);
    job.get = get.iter().map(|glob| glob.to_string()).collect();
    for name in ["changed", "moved", "same"] {
        bench.write(&job.folder.join("work").join(name), 0o644, name);
    }
    bench.run(&job).ended(Ending::Exited(0))
}

fn skipped(done: &Done) -> Vec<&str> {
    done.report.skipped.iter().map(|it| it.path.as_str()).collect()
}

pub fn new_files_are_named_when_out_is_empty(bench: &mut Bench) {
    let script = "echo more >> changed; mv moved renamed; mkdir d; echo a > d/new";
    let named = ["/work/changed", "/work/renamed", "/work/d/new"];
    assert_eq!(skipped(&run(bench, script, &[])), named);
    assert_eq!(skipped(&run(bench, "echo a > new; echo a > out/a", &[])), [""; 0]);

    let many = run(bench, "i=0; while [ $i -lt 50 ]; do echo > f$i; i=$((i + 1)); done", &[]);
    assert_eq!(skipped(&many).len(), 21);
    assert!(many.report.skipped[20].reason.contains("30 more files"), "{many:?}");
}

pub fn the_files_that_get_matches_join_the_outputs(bench: &mut Bench) {
    let script = "mkdir -p d/e dist; echo deep > d/e/a.gz; echo other > d/b; echo in > dist/c
        ln dist/c second.gz; echo theirs > both.gz; echo ours > out/both.gz
        ln -s /etc etc; chmod 0 d/e";
    let done = run(bench, script, &["*.gz", "dist", "./same", "etc/passwd"]);
    let read = |path: &str| fs::read_to_string(done.out.join(path)).unwrap();
    let texts = ["d/e/a.gz", "dist/c", "second.gz", "same", "both.gz"].map(read);
    assert_eq!(texts, ["deep\n", "in\n", "in\n", "same", "ours\n"]);
    assert!(["d/b", "changed", "etc"].iter().all(|path| !done.out.join(path).exists()));
    assert_eq!(skipped(&done), ["/work/both.gz", "etc/passwd"]);
}
