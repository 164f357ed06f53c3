use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use api::workspaces::{Conflict, Phase};

use super::{Pair, files, paths, read, remove, starts_file, write};

pub(super) fn modified(root: &Path, path: &str) -> SystemTime {
    fs::metadata(root.join(path)).unwrap().modified().unwrap()
}

pub(super) fn set_modified(root: &Path, path: &str, time: SystemTime) {
    File::open(root.join(path)).unwrap().set_modified(time).unwrap();
}

fn mode(root: &Path, path: &str) -> u32 {
    fs::metadata(root.join(path)).unwrap().permissions().mode() & 0o7777
}

fn set_mode(root: &Path, path: &str, mode: u32) {
    fs::set_permissions(root.join(path), Permissions::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn every_kind_of_change_crosses_in_both_directions() {
    for phase in [Phase::BeforeCommand, Phase::AfterCommand] {
        let pair = Pair::new();
        for path in ["edited", "renamed", "to-folder", "to-file/a", "to-link", "run", "gone/a"] {
            write(&pair.here, path, path);
        }
        pair.before().await;
        let side = if phase == Phase::BeforeCommand { &pair.here } else { &pair.there };
        write(side, "edited", &"long".repeat(200_000));
        fs::rename(side.join("renamed"), side.join("new name")).unwrap();
        write(side, "to-folder/a", "inside");
        write(side, "to-file", "flat");
        remove(side, "to-link");
        symlink("edited", side.join("to-link")).unwrap();
        set_mode(side, "run", 0o4750);
        remove(side, "gone");
        fs::create_dir(side.join("empty")).unwrap();
        let expected = files(side);

        let synced = pair.sync(phase, |_| None).await.unwrap();
        assert_eq!((synced.conflicts, synced.skipped), (vec![], vec![]));
        let other = if phase == Phase::BeforeCommand { &pair.there } else { &pair.here };
        assert_eq!(files(other), expected);
        assert_eq!(mode(other, "run"), 0o750);
        assert!(other.join("empty").is_dir() && !other.join("gone").exists());
        let again = pair.before().await;
        assert_eq!((again.sent, again.returned), (0, 0));
    }
}

#[tokio::test]
async fn an_unchanged_project_costs_a_few_small_messages() {
    let pair = Pair::new();
    for number in 0..200 {
        write(&pair.here, &format!("src/{number}"), "text");
    }
    pair.before().await;
    let mut bytes = 0;
    let count = |frame: &protocol::codec::Frame| {
        bytes += frame.body.len();
        None
    };
    pair.sync(Phase::BeforeCommand, count).await.unwrap();
    assert!(bytes < 500, "{bytes}");
}

#[tokio::test]
async fn changes_that_were_never_fetched_come_before_the_next_command_unless_one_runs() {
    let mut pair = Pair::new();
    write(&pair.here, "a", "1");
    pair.before().await;
    write(&pair.there, "a", "2");
    write(&pair.there, "b", "new");
    pair.is_busy = true;
    assert_eq!(pair.before().await.returned, 0);
    pair.is_busy = false;
    let synced = pair.before().await;
    assert_eq!((synced.sent, synced.returned), (0, 2));
    assert_eq!(paths(&pair.here), ["a", "b"]);
    assert_eq!(files(&pair.here), files(&pair.there));
}

#[tokio::test]
async fn an_edit_during_the_pull_stays_and_is_sent_next() {
    let pair = Pair::new();
    write(&pair.here, "a", "1");
    write(&pair.here, "a.pitchin-conflict", "earlier");
    pair.before().await;
    write(&pair.there, "a", "theirs");
    let synced = pair.sync(Phase::AfterCommand, |frame| {
        if starts_file(frame) {
            write(&pair.here, "a", "mine");
        }
        None
    });
    let saved_as = Some("a.2.pitchin-conflict".into());
    assert_eq!(synced.await.unwrap().conflicts, [Conflict { path: "a".into(), saved_as }]);
    let texts = ["a", "a.pitchin-conflict", "a.2.pitchin-conflict"];
    assert_eq!(texts.map(|it| read(&pair.here, it).unwrap()), ["mine", "earlier", "theirs"]);

    assert!(pair.before().await.conflicts.is_empty());
    assert_eq!(texts.map(|it| read(&pair.there, it)), [Some("mine".to_owned()), None, None]);
}

#[tokio::test]
async fn sent_files_look_new_and_keep_their_order_whatever_their_times() {
    let pair = Pair::new();
    let (start, hour) = (SystemTime::now(), Duration::from_secs(3600));
    for (path, time) in [("a", start + hour), ("b", start - hour), ("c", start - hour)] {
        write(&pair.here, path, "1");
        set_modified(&pair.here, path, time);
    }
    pair.before().await;
    let [a, b, c] = ["a", "b", "c"].map(|path| modified(&pair.there, path));
    assert!(b == c && c < a && a < start + hour);

    write(&pair.here, "b", "2");
    set_modified(&pair.here, "b", start - 2 * hour);
    write(&pair.here, "c", "1");
    pair.before().await;
    assert!(modified(&pair.there, "b") > a);
    assert_eq!(modified(&pair.there, "c"), c);
}

#[tokio::test]
async fn read_only_files_in_read_only_folders_are_replaced() {
    let pair = Pair::new();
    write(&pair.here, "d/a", "1");
    set_mode(&pair.here, "d/a", 0o444);
    set_mode(&pair.here, "d", 0o555);
    pair.before().await;
    set_mode(&pair.there, "d/a", 0o644);
    write(&pair.there, "d/a", "2");
    pair.after().await;
    assert_eq!(read(&pair.here, "d/a").unwrap(), "2");
    for side in [&pair.here, &pair.there] {
        assert_eq!(mode(side, "d"), 0o555);
        set_mode(side, "d", 0o755);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn odd_names_and_the_persons_own_links_are_sent_as_they_are() {
    use std::os::unix::ffi::OsStrExt;

    let (pair, name) = (Pair::new(), std::ffi::OsStr::from_bytes(b"\xff\n"));
    fs::write(pair.here.join(name), "odd").unwrap();
    symlink("/nowhere", pair.here.join("outside")).unwrap();
    pair.before().await;
    assert!(pair.there.join(name).is_file());
    assert_eq!(files(&pair.there), files(&pair.here));
}

#[tokio::test]
async fn an_excluded_file_and_the_home_are_left_alone() {
    let mut pair = Pair::new();
    pair.state = pair.here.join("home/workspaces/1");
    for path in ["a", "b", "home/keyring/key"] {
        write(&pair.here, path, "1");
    }
    assert_eq!(pair.before().await.skipped[0].path, "home");
    assert_eq!(paths(&pair.there), ["a", "b"]);

    pair.project.exclude = vec!["b".into()];
    remove(&pair.there, "b");
    write(&pair.there, "home/keyring/planted", "2");
    assert_eq!(pair.after().await.returned, 0);
    assert!(pair.here.join("b").exists() && !pair.here.join("home/keyring/planted").exists());
}

#[tokio::test]
async fn edits_and_deletions_are_sent_once_their_folder_is_no_longer_excluded() {
    let mut pair = Pair::new();
    for path in ["a", "docs/edited", "docs/deleted"] {
        write(&pair.here, path, "1");
    }
    pair.before().await;
    pair.project.exclude = vec!["docs".into()];
    pair.before().await;
    pair.project.exclude.clear();
    write(&pair.here, "docs/edited", "2");
    remove(&pair.here, "docs/deleted");
    let expected = files(&pair.here);
    assert!(pair.before().await.conflicts.is_empty());
    assert_eq!(files(&pair.here), expected);
    assert_eq!(files(&pair.there), expected);
}

#[tokio::test]
async fn new_files_follow_the_umask_also_after_a_later_command_has_edited_them() {
    let pair = Pair::new();
    let allowed = mode(&pair.here, ".") & 0o777;
    for text in ["new", "edited"] {
        pair.before().await;
        write(&pair.there, "d/a", text);
        set_mode(&pair.there, "d/a", 0o666);
        set_mode(&pair.there, "d", 0o777);
        pair.after().await;
        assert_eq!(read(&pair.here, "d/a").unwrap(), text);
        assert_eq!(["d", "d/a"].map(|it| mode(&pair.here, it) & 0o777), [allowed, 0o666 & allowed]);
    }
    let again = pair.before().await;
    assert_eq!((again.sent, again.returned), (0, 0));
}
