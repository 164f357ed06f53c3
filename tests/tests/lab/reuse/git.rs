//! `--gitignore` sends the files that git itself counts.

use pitchin_tests::lab::{Lab, Node};

use super::sh;

const CONFIG: &str = "[user]\nname = Ada\nemail = ada@example.org\n\
                      [protocol \"file\"]\nallow = always\n[core]\nexcludesFile = ~/ignored\n";

/// A computer with the repository `repo`, which tracks a file that it also ignores.
fn with_repository(laptop: Node) -> Node {
    laptop.write("../user/.gitconfig", CONFIG);
    laptop.write("../user/ignored", "*.swp\n");
    laptop
        .sh("set -e; git init -q repo; cd repo; mkdir src docs; printf '*.log\n/build\n' > .gitignore
             touch golden.log src/main.c src/golden.log docs/guide; git add -f .; git commit -qm one
             echo private >> .git/info/exclude
             touch new.c run.log private main.swp src/run.log src/private")
        .ok();
    laptop
}

/// The files that a job finds of `folder`, on one line.
#[track_caller]
fn sent(laptop: &Node, folder: &str) -> String {
    let options = format!("run --gitignore -f {folder}:.");
    let list = "find . -type f | cut -c 3- | LC_ALL=C sort";
    laptop.run(sh(&options, list)).ok().text().replace('\n', " ")
}

#[test]
fn a_tracked_file_is_sent_although_a_rule_ignores_it() {
    let laptop = with_repository(Lab::new().node("laptop"));
    let expected = ".gitignore docs/guide golden.log new.c src/golden.log src/main.c";
    assert_eq!(sent(&laptop, "repo"), expected);
    assert_eq!(sent(&laptop, "repo/src"), "golden.log main.c");

    // An ignored folder is sent if it is named, and one outside git needs no repository.
    laptop.sh("mkdir repo/build plain; touch repo/build/app repo/build/x.log plain/a plain/b").ok();
    laptop.write("plain/.gitignore", "b\n");
    assert_eq!(sent(&laptop, "repo/build"), "app");
    assert_eq!(sent(&laptop, "plain"), ".gitignore a");
}

#[test]
fn submodules_nested_repositories_linked_work_trees_and_sparse_checkouts_follow_git() {
    let laptop = with_repository(Lab::new().node("laptop"));
    laptop
        .sh("set -e; git init -q lib; touch lib/lib.c lib/table.tmp; echo '*.tmp' > lib/.gitignore
             git -C lib add -f .; git -C lib commit -qm one; cd repo
             git worktree add -q ../linked; touch ../linked/private ../linked/new.c
             git submodule add -q ../lib lib; echo secret >> .git/modules/lib/info/exclude
             touch lib/secret lib/scratch.tmp lib/notes.log
             git init -q nested; echo own > nested/.git/info/exclude; touch nested/own nested/a.log
             git clone -q . ../sparse; cd ../sparse; git sparse-checkout set --sparse-index src")
        .ok();
    assert_eq!(
        sent(&laptop, "repo"),
        ".gitignore .gitmodules docs/guide golden.log lib/.gitignore lib/lib.c lib/notes.log \
         lib/table.tmp nested/a.log new.c src/golden.log src/main.c"
    );
    assert_eq!(
        sent(&laptop, "linked"),
        ".gitignore docs/guide golden.log new.c src/golden.log src/main.c"
    );
    assert_eq!(sent(&laptop, "sparse"), ".gitignore golden.log src/golden.log src/main.c");
}

#[test]
fn a_repository_cannot_make_git_run_a_program() {
    let laptop = with_repository(Lab::new().node("laptop"));
    // Git fetches the missing `docs/.gitignore` of a partial clone when it looks into `docs`.
    laptop
        .sh("set -e; ran=\"touch $PWD/ran; false\"; cd repo
             git config core.fsmonitor \"$ran\"; git ls-files -co > /dev/null; rm ../ran
             git config --unset core.fsmonitor
             git update-index --add --info-only --cacheinfo 100644,$(printf %040d 1),docs/.gitignore
             git update-index --skip-worktree docs/.gitignore; touch docs/new
             git config remote.origin.url .; git config remote.origin.promisor true
             git config remote.origin.uploadpack \"$ran\"
             git ls-files -co --exclude-standard > /dev/null; rm ../ran
             git config core.fsmonitor \"$ran\"")
        .ok();
    assert!(sent(&laptop, "repo").contains("docs/new golden.log"));
    assert!(!laptop.path("ran").exists());
}

#[test]
fn a_job_is_refused_when_git_cannot_give_the_whole_list() {
    let laptop = with_repository(Lab::new().user_node("laptop"));
    let run = || laptop.run(["run", "--gitignore", "-f", "repo", "--", "true"]);
    laptop.sh("mkdir repo/src/closed && chmod 0 repo/src/closed").ok();
    run().exits(125).says("src/closed");

    laptop.sh("rmdir repo/src/closed && echo damaged > repo/.git/index").ok();
    run().exits(125).says("git failed");

    laptop.stop();
    laptop.sh("p=$(command -v pitchin); PATH=/nowhere $p up").ok();
    run().exits(125).says("install git");
}
