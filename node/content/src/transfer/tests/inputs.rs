//! What is listed as a job's inputs, and how it arrives.

use std::time::{Duration, SystemTime};

use protocol::files::STDIN_NAME;

use super::*;

async fn copy_in(scene: &Scene, inputs: &Inputs) -> Summary {
    let summary = list_inputs(inputs, &scene.manifest).unwrap();
    let origin = Origin::Local(scene.manifest.clone());
    receive(origin, &scene.path("work"), exactly(&summary), &scene.counter).await.unwrap();
    summary
}

#[tokio::test]
async fn a_tree_arrives_with_its_names_modes_and_times() {
    for local in [false, true] {
        let scene = Scene::new();
        fill_with_oddities(&scene, "src");
        let long_ago = SystemTime::UNIX_EPOCH + Duration::new(1_000_000_000, 123);
        let modes = [("a.txt", 0o444), ("-rf", 0o4777), ("a/sizes/0", 0o640), ("a", 0o750)];
        for (path, mode) in modes {
            File::open(scene.path("src").join(path)).unwrap().set_modified(long_ago).unwrap();
            scene.chmod(&format!("src/{path}"), mode);
        }
        let summary = scene.list_src();
        if local {
            copy_in(&scene, &scene.inputs(&[("src", ".")])).await;
        } else {
            scene.arrives(exactly(&summary), untouched).await;
        }
        assert_eq!(scene.tree("work"), scene.tree("src"));
        assert_eq!(summary.entries, scene.tree("src").len() as u64);
        for (path, mode) in modes {
            assert_eq!(scene.mode(&format!("work/{path}")), mode & 0o777, "{path}");
            let modified = scene.path("work").join(path).metadata().unwrap().modified().unwrap();
            assert_eq!(modified, long_ago, "{path}");
        }
        assert_eq!([scene.counter.done(), scene.counter.total()], [summary.size; 2]);
        assert_eq!(scene.counter.moved() == Bytes::ZERO, local);
        assert_eq!(scene.path(format!("work/a/sizes/{MIB}")).metadata().unwrap().nlink(), 1);
    }
}

#[tokio::test]
async fn no_inputs_at_all_is_a_transfer_too() {
    let scene = Scene::new();
    let summary = list_inputs(&Inputs::default(), &scene.manifest).unwrap();
    assert_eq!(summary, Summary::default());
    scene.arrives(exactly(&summary), untouched).await;
    assert!(scene.names("work").is_empty());
}

#[tokio::test]
async fn inputs_merge_into_one_tree() {
    let scene = Scene::new();
    for path in ["src/main.py", "src/lib/own.py", "src/z", "extra.py", "data/x.csv", "typed"] {
        scene.write(path, path);
    }
    let files = [
        ("src", "."),
        ("src/main.py", "main.py"),
        ("extra.py", "lib/"),
        ("extra.py", "/work/new/deep/e.py"),
        ("extra.py", ""),
        ("data", "./data/"),
    ];
    copy_in(&scene, &Inputs { stdin: Some(scene.path("typed")), ..scene.inputs(&files) }).await;
    let arrived = "data data/x.csv extra.py lib lib/extra.py lib/own.py main.py \
                   new new/deep new/deep/e.py z";
    assert_eq!(scene.names("work").join(" "), format!("{STDIN_NAME} {arrived}"));
    assert_eq!(scene.read("work/lib/own.py"), "src/lib/own.py");
    assert_eq!(scene.read(&format!("work/{STDIN_NAME}")), "typed");
}

#[test]
fn what_cannot_work_is_refused_at_once_by_name() {
    let scene = Scene::new();
    for path in ["src/a", "b", "built/out"] {
        scene.write(path, "");
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, scene.path("pipe"), 0o600.into()).unwrap();
    let refusals: [(&[(&str, &str)], &str); 11] = [
        (&[("missing", "m")], "missing: No such file"),
        (&[("pipe", "p")], "not a file or a folder"),
        (&[("b", "../x")], "leads outside"),
        (&[("b", "/etc/x")], "leads outside"),
        (&[("b", STDIN_NAME)], "keeps that name"),
        (&[("b", "x"), ("src/a", "x")], "both need /work/x"),
        (&[("b", "x"), ("src/a", "x/y")], "both need /work/x"),
        (&[("src", ""), ("b", "a")], "both need /work/a"),
        (&[("src", ""), ("b", "a/b")], "both need /work/a"),
        (&[("b", "out")], "cannot be /work/out"),
        (&[("built", "")], "cannot be /work/out"),
    ];
    for (files, words) in refusals {
        assert_says(&list_inputs(&scene.inputs(files), &scene.manifest), "Source", words);
    }
    let bad_glob = Inputs { exclude: vec!["[z-a]".into()], ..Inputs::default() };
    assert_says(&list_inputs(&bad_glob, &scene.manifest), "Source", "[z-a]");
}

#[tokio::test]
async fn only_a_named_link_is_followed_and_private_folders_stay() {
    let scene = Scene::new();
    for path in ["secret", "other/file", "src/home/key", "src/pitchin-out/1/r", "src/kept"] {
        scene.write(path, path);
    }
    scene.write("src/.pitchin-staging-00/half", "");
    scene.link("src/absolute", scene.path("secret"));
    scene.link("src/climbs", "../secret");
    scene.link("src/named", "../secret");
    scene.link("src/sibling", "../other/file");
    rustix::fs::mkfifoat(rustix::fs::CWD, scene.path("src/pipe"), 0o600.into()).unwrap();
    let files = [("src", "src"), ("other", "other"), ("src/named", "src/named")];
    let inputs = Inputs { private: vec![scene.path("src/home")], ..scene.inputs(&files) };
    let summary = copy_in(&scene, &inputs).await;
    assert_eq!(skipped(&summary), ["src/absolute", "src/climbs", "src/home", "src/pipe"]);
    let arrived = ["other", "other/file", "src", "src/kept", "src/named", "src/sibling"];
    assert_eq!(scene.names("work"), arrived);
    assert_eq!(scene.read("work/src/named"), "secret");
    assert!(scene.path("work/src/sibling").is_symlink());
}

#[tokio::test]
async fn exclude_and_gitignore_leave_things_out() {
    let scene = Scene::new();
    scene.write(".git/info/exclude", "local\n");
    scene.write(".gitignore", "*.log\n/src/target/\n.env\n");
    scene.write("src/sub/.gitignore", "!keep.log\n");
    for path in ".env a.log a.tmp local main raw/1 sub/.git/HEAD sub/keep.log sub/raw target/x top"
        .split(' ')
    {
        scene.write(format!("src/{path}"), "");
    }
    let inputs = Inputs {
        exclude: ["*.tmp", "p/raw", "./top"].map(String::from).into(),
        gitignore: true,
        ..scene.inputs(&[("src", "p"), ("src/.env", "p/.env"), ("src/a.tmp", "b.tmp")])
    };
    assert_eq!(skipped(&copy_in(&scene, &inputs).await), ["b.tmp"]);
    let arrived = [".env", "main", "sub", "sub/.gitignore", "sub/keep.log", "sub/raw"];
    assert_eq!(scene.names("work/p"), arrived);
}

#[tokio::test]
async fn a_script_may_be_edited_while_its_job_waits() {
    let scene = Scene::new();
    scene.write("src/train.py", "as submitted");
    let summary = scene.list_src();
    scene.write("src/train.py", "edited since");
    scene.write("src/new.py", "added since");
    scene.arrives(exactly(&summary), untouched).await;
    assert_eq!(scene.names("work"), ["train.py"]);
    assert_eq!(scene.read("work/train.py"), "as submitted");
}

#[tokio::test]
async fn bytes_that_repeat_cross_once() {
    let scene = Scene::new();
    scene.write("src/a", noise(1, 2 * MIB));
    scene.write("src/b", noise(1, 2 * MIB));
    scene.write("src/same", noise(2, MIB / 4).repeat(160));
    scene.arrives(exactly(&scene.list_src()), untouched).await;
    assert_eq!(scene.tree("work"), scene.tree("src"));
    assert_eq!(scene.counter.moved().0 as usize, 2 * MIB + MIB / 4);
}

#[tokio::test]
async fn many_transfers_at_once_all_arrive() {
    let scenes: Vec<_> = (0..30).map(|_| Scene::new()).collect();
    let transfers = scenes.iter().zip(0..).map(|(scene, seed)| async move {
        scene.write("src/file", noise(seed, 3 * MIB));
        scene.arrives(exactly(&scene.list_src()), untouched).await;
        assert_eq!(scene.tree("work"), scene.tree("src"));
    });
    futures::future::join_all(transfers).await;
}

#[test]
fn a_file_with_an_old_modification_time_is_known_to_be_new_only_by_its_ctime() {
    use std::time::{Duration, SystemTime};

    let scene = Scene::new();
    scene.write("src/moved in", "four");
    let ago = |hours| SystemTime::now() - Duration::from_hours(hours);
    File::open(scene.path("src/moved in")).unwrap().set_modified(ago(2)).unwrap();
    scene.list_src();
    let size = |time, by_ctime| {
        let totals = totals_if_older(&scene.manifest, time, by_ctime, &DeliveredFiles::default());
        totals.unwrap().map(|totals| totals.size)
    };
    assert_eq!(size(ago(1), false), Some(Bytes(4)));
    assert_eq!([size(ago(1), true), size(ago(3), false)], [None, None]);
}
