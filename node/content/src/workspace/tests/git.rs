use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Output;
use std::time::{Duration, SystemTime};

use store::home::Home;

use super::merging::{modified, set_modified};
use super::{Pair, paths, read, remove, write};
use crate::allowed::Allowed;
use crate::transfer::inputs::git::git as command;

fn try_git(folder: &Path, arguments: &str) -> Output {
    let mut git = command(folder, ["-c", "user.name=Ada", "-c", "user.email=ada@example.org"]);
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git.env("GIT_ALLOW_PROTOCOL", "file");
    git.args(arguments.split(' ')).output().unwrap()
}

pub(super) fn git(folder: &Path, arguments: &str) -> String {
    let output = try_git(folder, arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A repository in which `tracked.log` is committed although it is ignored.
pub(super) fn repository(folder: &Path) {
    write(folder, ".gitignore", "target/\n*.log\n");
    write(folder, "tracked.log", "1");
    git(folder, "init -q");
    git(folder, "add -f .gitignore tracked.log");
    git(folder, "commit -q -m first");
}

#[tokio::test]
async fn ignored_files_stay_on_their_side_and_tracked_ones_do_not() {
    let pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, "mine.log", "1");
    write(&pair.here, "later", "1");
    assert_eq!(pair.before().await.unsent, ["mine.log"]);
    assert_eq!(paths(&pair.there), [".gitignore", "later", "tracked.log"]);

    write(&pair.there, ".gitignore", "target/\n*.log\nlater\n");
    for path in ["target/debug/app", "cache/a.log", "tracked.log"] {
        write(&pair.there, path, "2");
    }
    assert_eq!(pair.after().await.stayed, ["cache", "target"]);
    pair.before().await;
    pair.after().await;
    assert_eq!(paths(&pair.here), [".gitignore", "later", "mine.log", "tracked.log"]);
    assert_eq!(read(&pair.here, "tracked.log").unwrap(), "2");
}

#[tokio::test]
async fn named_paths_cross_although_they_are_ignored() {
    let mut pair = Pair::new();
    repository(&pair.here);
    for path in ["in.log", "src/a", "src/other.log", "mine.log"] {
        write(&pair.here, path, "mine");
    }
    pair.before().await;
    write(&pair.there, "target/built", "earlier");
    pair.project.named = [".", "src", "in.log", "out.log", "target"].map(OsString::from).into();
    pair.project.get = vec!["/mine.log".into()];
    pair.before().await;
    let expected = [".gitignore", "in.log", "src/a", "target/built", "tracked.log"];
    assert_eq!(paths(&pair.there), expected);

    write(&pair.there, "out.log", "theirs");
    write(&pair.there, "mine.log", "theirs");
    assert_eq!(pair.after().await.conflicts[0].path, "mine.log");
    assert_eq!(read(&pair.here, "out.log").unwrap(), "theirs");
    assert_eq!(read(&pair.here, "mine.log").unwrap(), "mine");
    assert!(!pair.here.join("target").exists());
}

#[tokio::test]
async fn git_reads_the_same_there_and_cannot_move_a_ref() {
    let pair = Pair::new();
    let main = pair.scratch.path().join("main");
    repository(&main);
    git(&main, "remote add origin https://ada:secret@example.org/app.git");
    git(&main, "tag -a v1 -m v1");
    git(&main, &format!("worktree add -q -b topic {}", pair.here.display()));
    repository(&pair.here.join("inner"));
    git(&pair.here, "add inner");
    write(&pair.here, "tracked.log", "2");
    write(&pair.here, "inner/new", "1");
    pair.before().await;
    for query in ["status --short --branch", "log", "diff", "describe", "-C inner log"] {
        assert_eq!(git(&pair.there, query), git(&pair.here, query), "{query}");
    }
    assert!(!read(&pair.there, ".git/config").unwrap().contains("secret"));

    let refused = try_git(&pair.there, "commit -a -m second");
    assert!(!refused.status.success());
    assert!(String::from_utf8_lossy(&refused.stderr).contains("cannot commit"));
    assert!(!pair.after().await.moved_refs);

    git(&pair.there, "-c core.hooksPath=/dev/null commit -q -a -m second");
    assert!(pair.after().await.moved_refs);
    assert!(fs::metadata(pair.here.join(".git")).unwrap().is_file());
    pair.before().await;
    assert_eq!(git(&pair.there, "log"), git(&pair.here, "log"));
}

#[tokio::test]
async fn neither_a_hook_nor_a_bare_repository_comes_back() {
    let pair = Pair::new();
    repository(&pair.here);
    git(&pair.here, "config core.hooksPath .husky/_");
    pair.before().await;
    write(&pair.there, ".husky/_/pre-commit", "planted");
    write(&pair.there, "docs/HEAD", "harmless");
    write(&pair.there, "src/HEAD", "ref: refs/heads/main\n");
    for path in ["src/objects/a", "src/refs/a"] {
        write(&pair.there, path, "");
    }
    pair.after().await;
    assert_eq!(read(&pair.here, ".husky/_/pre-commit"), None);
    assert_eq!(read(&pair.here, "docs/HEAD").unwrap(), "harmless");
    assert_eq!(git(&pair.here.join("src"), "rev-parse --show-prefix"), "src/\n");
}

#[tokio::test]
async fn an_outdated_product_that_is_named_later_stays_older_than_its_source() {
    let mut pair = Pair::new();
    repository(&pair.here);
    for (path, seconds) in [("old.c", 10), ("target/app", 20), ("edited.c", 30)] {
        write(&pair.here, path, "1");
        set_modified(&pair.here, path, SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
    }
    pair.before().await;
    let first = modified(&pair.there, "old.c");
    pair.project.named = vec!["target/app".into()];
    pair.before().await;
    assert!(modified(&pair.there, "target/app") < modified(&pair.there, "edited.c"));
    assert_eq!(modified(&pair.there, "old.c"), first);
}

#[tokio::test]
async fn a_named_output_comes_back_although_a_second_command_has_looked_at_it() {
    let mut pair = Pair::new();
    repository(&pair.here);
    pair.project.named = vec!["target".into()];
    pair.before().await;
    write(&pair.there, "target/model", "trained");
    pair.is_busy = true;
    pair.before().await;
    pair.is_busy = false;
    pair.after().await;
    assert_eq!(read(&pair.here, "target/model").unwrap(), "trained");
}

#[tokio::test]
async fn the_rest_of_the_work_tree_around_a_project_does_not_look_deleted() {
    let mut pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, "app/a", "1");
    git(&pair.here, "add app");
    pair.project.root = pair.here.join("app").into();
    pair.there.push("app");
    fs::create_dir(&pair.there).unwrap();
    pair.before().await;
    write(&pair.there, "built.log", "ignored by the outer rules");
    assert_eq!(git(&pair.there, "status --porcelain"), "A  app/a\n");
    assert_eq!(git(&pair.here, "ls-files -t tracked.log"), "H tracked.log\n");
}

/// Only git 2.54 and later run such a hook.
#[tokio::test]
async fn a_hook_in_the_settings_of_the_work_tree_around_a_project_does_not_run() {
    let mut pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, "app/a", "1");
    git(&pair.here, "add app");
    let (ran, settings) = (pair.here.join("ran"), read(&pair.here, ".git/config").unwrap());
    let hook = format!("[hook \"h\"]\nevent = post-index-change\ncommand = touch {ran:?}\n");
    write(&pair.here, ".git/config", &format!("{settings}{hook}"));
    pair.project.root = pair.here.join("app").into();
    pair.there.push("app");
    fs::create_dir(&pair.there).unwrap();
    pair.before().await;
    assert_eq!(git(&pair.there, "status --porcelain"), "A  app/a\n");
    assert!(!ran.exists());
}

/// Confines the syncs of `pair` to `folder`.
fn allow(pair: &mut Pair, folder: &Path) {
    let home = Home::open(&pair.state.with_file_name("home")).unwrap();
    Allowed::add(&home, folder).unwrap();
    pair.allowed = Some(Allowed::load(&home).unwrap());
}

#[tokio::test]
async fn a_confined_sync_sends_no_repository_that_reaches_outside_the_allowed_folders() {
    let mut pair = Pair::new();
    let (here, outside) = (pair.here.clone(), pair.here.with_file_name("outside"));
    repository(&outside);
    repository(&here);
    git(&outside, "worktree add -q ../here/linked");
    repository(&here.join("borrowing"));
    let lender = outside.join(".git/objects");
    write(&here, "borrowing/.git/objects/info/alternates", lender.to_str().unwrap());
    allow(&mut pair, &here);

    let mut skipped: Vec<_> = pair.before().await.skipped.into_iter().map(|it| it.path).collect();
    skipped.sort();
    assert_eq!(skipped, ["borrowing/.git", "linked/.git"]);
    assert_eq!(git(&pair.there, "log --format=%s"), "first\n");
    for nested in ["borrowing", "linked"].map(|name| pair.there.join(name)) {
        assert!(nested.join("tracked.log").exists() && !nested.join(".git").exists());
    }
}

#[tokio::test]
async fn a_confined_part_of_a_work_tree_gets_neither_its_history_nor_its_ignored_files() {
    let mut pair = Pair::new();
    repository(&pair.here);
    let part = pair.here.join("part");
    write(&part, "kept", "1");
    write(&part, "ignored.log", "1");
    pair.project.root = part.clone().into();
    allow(&mut pair, &part);

    assert_eq!(pair.before().await.skipped[0].path, ".git");
    assert_eq!(paths(&pair.there), ["kept"]);
    assert!(!pair.there.join(".git").exists());
}

#[tokio::test]
async fn a_new_file_stays_if_it_is_ignored_by_a_rule_that_was_never_sent() {
    let mut pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, ".venv/.gitignore", "*\n");
    write(&pair.here, ".venv/lib/site.py", "mine");
    pair.before().await;
    for path in [".venv/.gitignore", ".venv/lib/planted.pth", ".venv/lib/site.py", "src/new"] {
        write(&pair.there, path, "theirs");
    }
    assert_eq!(pair.after().await.stayed, [".venv/.gitignore", ".venv/lib"]);
    pair.before().await;
    assert_eq!(paths(&pair.here.join(".venv")), [".gitignore", "lib/site.py"]);
    assert_eq!(read(&pair.here, "src/new").unwrap(), "theirs");

    pair.project.get = vec![".venv/lib/*.pth".into()];
    pair.after().await;
    assert_eq!(read(&pair.here, ".venv/lib/planted.pth").unwrap(), "theirs");
}

#[tokio::test]
async fn a_new_repository_and_a_staged_change_are_reported_once_and_a_refresh_is_not() {
    let mut pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, "new", "1");
    pair.project.named = vec!["target".into()];
    for (command, expected) in [
        ("status", None),
        ("update-index --index-version 4", None),
        ("add new", Some(".git/index")),
        ("clone -q . copy", Some("copy/.git")),
        ("clone -q . target/dependency", None),
        ("init -q fresh", Some("fresh/.git")),
        ("status", None),
    ] {
        pair.before().await;
        git(&pair.there, command);
        assert_eq!(pair.after().await.git_changes, expected.as_slice(), "{command}");
    }
}

#[tokio::test]
async fn what_is_written_into_a_named_folder_that_is_only_in_the_workspace_comes_back() {
    let mut pair = Pair::new();
    repository(&pair.here);
    pair.before().await;
    write(&pair.there, "target/earlier", "1");
    pair.project.named = vec!["target".into()];
    for run in ["first/model", "second/model"] {
        pair.before().await;
        write(&pair.there, &format!("target/{run}"), "trained");
        pair.after().await;
        assert_eq!(paths(&pair.here.join("target")), [run]);
        fs::remove_dir_all(pair.here.join("target")).unwrap();
    }
}

#[tokio::test]
async fn a_named_folder_brings_its_ignored_files_only_if_it_has_no_others() {
    let mut pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, ".gitignore", "data/*\n!.gitkeep\n__pycache__\n");
    for path in ["data/.gitkeep", "data/raw/a.csv", "src/a.py", "src/__pycache__/a.pyc"] {
        write(&pair.here, path, "1");
    }
    pair.project.named = vec!["data".into(), "src".into()];
    pair.before().await;
    assert_eq!(paths(&pair.there.join("data")), [".gitkeep", "raw/a.csv"]);
    assert_eq!(paths(&pair.there.join("src")), ["a.py"]);

    write(&pair.there, "data/b.csv", "2");
    pair.after().await;
    assert_eq!(read(&pair.here, "data/b.csv").unwrap(), "2");
}

#[tokio::test]
async fn a_marked_place_marks_its_repository_and_each_project_that_gets_that() {
    let mut pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, "private/a", "1");
    write(&pair.here, "public/b", "1");
    let home = Home::open(&pair.here.with_file_name("home")).unwrap();
    Allowed::add(&home, &pair.here).unwrap();
    Allowed::add_mine(&home, &pair.here.join("private")).unwrap();
    let (allowed, public) = (Allowed::load(&home).unwrap(), pair.here.join("public"));
    assert!(allowed.is_mine(&pair.here.join(".git/objects")) && !allowed.holds_mine(&public));

    pair.project.root = public.clone().into();
    pair.allowed = Some(allowed);
    pair.before().await;
    assert!(Allowed::load(&home).unwrap().is_mine(&public));
}

#[tokio::test]
async fn a_command_cannot_loosen_the_rules_to_be_sent_a_withheld_file() {
    let changes = [
        (".gitignore", Some("target/\n")),
        (".gitignore", Some("target/\n*.log\n!mine.log\n")),
        (".gitignore", None),
        ("src/.gitignore", Some("!*\n")),
        ("pitchin.toml", Some("exclude = []")),
        ("src/pitchin.toml", Some("")),
    ];
    let mut pair = Pair::new();
    repository(&pair.here);
    write(&pair.here, "pitchin.toml", "exclude = ['*.key']");
    pair.project.exclude = vec!["*.key".into()];
    for path in ["src/a", "src/mine.log", "src/mine.key"] {
        write(&pair.here, path, "mine");
    }
    pair.before().await;
    for (path, text) in changes {
        let before = read(&pair.here, path);
        match text {
            Some(text) => write(&pair.there, path, text),
            None => remove(&pair.there, path),
        }
        assert_eq!(pair.after().await.skipped[0].path, path);
        assert_eq!(read(&pair.here, path), before);
        pair.before().await;
        assert_eq!(paths(&pair.there), [".gitignore", "pitchin.toml", "src/a", "tracked.log"]);
    }
    assert_eq!(read(&pair.here, ".gitignore.pitchin-conflict").unwrap(), "target/\n");
}

#[tokio::test]
async fn a_command_cannot_remove_a_rule_that_matches_nothing_yet() {
    let pair = Pair::new();
    repository(&pair.here);
    pair.before().await;
    write(&pair.there, ".gitignore", "target/\n");
    assert_eq!(pair.after().await.skipped[0].path, ".gitignore");
    write(&pair.here, "later.log", "mine");
    pair.before().await;
    assert_eq!(paths(&pair.there), [".gitignore", "tracked.log"]);
}
