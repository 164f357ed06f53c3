//! What people type from their habits with Docker and GNU parallel gets a hint with pitchin's way.

use pitchin_tests::lab::Lab;

use crate::batches::batch;

#[test]
fn dockers_options_and_commands_get_a_hint() {
    let laptop = Lab::new().node("laptop");
    for (words, hints) in [
        ("run -v data:/data alpine -- ls", &["for -v, ", "--file SRC:DEST", "--mount"][..]),
        ("run --rm -it --name x alpine sh", &["always removed", "--tag", "after `--`"]),
        ("run alpine --volume=.:/src -- ls", &["--file SRC:DEST"]),
        ("run --mount type=bind,source=.,target=/src alpine -- ls", &["--file SRC:DEST"]),
        ("run --env-file .env alpine -- ls", &["--env NAME=VALUE"]),
        ("run --privileged alpine -- ls", &["--user root"]),
        ("run --net=host alpine -- ls", &["--network with no value"]),
        ("run --network none alpine -- ls", &["--network with no value"]),
        ("run --platform linux/arm64 alpine -- ls", &["--on NAME"]),
        ("run --gpus all -m 1g alpine -- ls", &["--gpus 1", "--memory"]),
        ("batch --rm --range 1..2 -- ls", &["always removed"]),
        ("batch -t --range 1..2 -- ls", &["only `pitchin run` gives a job a terminal"]),
        ("run -P alpine -- ls", &["--publish PORT"]),
        ("do -it bash", &["your terminal"]),
        ("code python a.py --shm-size 1g", &["--memory"]),
        ("run --memry 1g -- ls", &["did you mean --memory?"]),
        ("run --xyzzy -- ls", &["`pitchin help run`"]),
        ("ps -a", &["`pitchin jobs`"]),
        ("container stop 3fa9", &["`pitchin cancel ID`"]),
        ("images", &["`pitchin image ls`"]),
        ("image load", &["`pitchin image import"]),
        ("build .", &["--setup"]),
        ("logs --tail 5 last", &["`tail`"]),
        ("rm -f last", &["`pitchin cancel ID`"]),
    ] {
        let said = laptop.run(words.split(' ')).exits(2).stderr;
        let (cause, hint) =
            said.split_once("\nhint: ").unwrap_or_else(|| panic!("{words}: {said}"));
        assert!(!cause.contains('\n') && !said.contains("as a value"), "{words}: {said}");
        assert!(hints.iter().all(|part| hint.contains(part)), "{words}: {said}");
    }
    let error = &laptop.json(["run", "--rm", "--", "ls"])["error"];
    assert!(
        error["code"] == "usage" && error["hint"].as_str().unwrap().contains("--rm"),
        "{error}"
    );
    let programs_own = laptop.run(["run", "grep", "-v", "x"]).exits(2).says("after `--`");
    assert!(!programs_own.stderr.contains("--mount"), "{programs_own:?}");
    assert!(!laptop.home().exists());
}

#[test]
fn gnu_parallels_syntax_gets_a_hint_and_a_command_that_holds_it_still_runs() {
    let laptop = Lab::new().node("laptop");
    laptop.write("a.txt", "");
    let ran = laptop.run(batch("--each a.txt", "echo '{.} {/} {//} {/.} {#}'")).ok();
    assert_eq!(ran.text(), "{.} {/} {//} {/.} {#}");
    assert_eq!(ran.stderr.matches("is GNU parallel's syntax").count(), 5, "{ran:?}");
    ran.says("write {stem}").says("write {} ").says("write {dir}").says("write {position}");

    let ran = laptop.run(batch("--each a.txt", "echo ${#} 's{/}{_}' base:::c")).ok();
    assert_eq!((ran.text().as_str(), ran.stderr.as_str()), ("0 s{/}{_} base:::c", ""));
    laptop.write("runs.csv", "#,name\n7,a\n");
    let ran = laptop.run(batch("--items runs.csv", "echo {#} {name}")).ok();
    assert_eq!((ran.text().as_str(), ran.stderr.as_str()), ("7 a", ""));

    laptop.run(batch("--each a.txt --out r/{//}", "true")).exits(2).says("write {dir}");
    laptop
        .run("batch -j4 -- gzip {} ::: a.txt".split(' '))
        .exits(2)
        .says("--concurrency")
        .says("for :::");
    let ran = laptop.run("batch --range 1..1 -- echo ::: {}".split(' ')).ok().says("--each FILE");
    assert_eq!(ran.text(), "::: 1");
}
