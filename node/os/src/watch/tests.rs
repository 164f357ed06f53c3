use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use protocol::files::TreePath;

use super::linux::lists_mount_under;
use super::{Change, Watch};

fn open(folder: &Path) -> Dir {
    Dir::open_ambient_dir(folder, ambient_authority()).unwrap()
}

/// A folder on tmpfs, which can be watched whatever holds the other temporary files.
fn watched() -> (tempfile::TempDir, Dir, Watch) {
    let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
    let root = open(scratch.path());
    let watch = Watch::new(&root, 2, 1).unwrap();
    watch.add(&root, &TreePath::ROOT);
    (scratch, root, watch)
}

fn path(text: &str) -> TreePath {
    TreePath::new(text).unwrap()
}

#[test]
fn a_write_is_reported_once_and_a_read_is_not() {
    let (_scratch, root, watch) = watched();
    // It stays open, since a process that another test starts could delay its close.
    let mut file = root.create("a").unwrap();
    assert_eq!(watch.drain(&root).unwrap().paths, [(path("a"), Change::Created)].into());
    file.write_all(b"1").unwrap();
    assert_eq!(watch.drain(&root).unwrap().paths, [(path("a"), Change::Altered)].into());
    root.read("a").unwrap();
    assert!(watch.drain(&root).unwrap().paths.is_empty());
}

#[test]
fn an_open_file_is_reported_at_each_drain_also_after_a_rename() {
    let (scratch, root, watch) = watched();
    let _writer = File::create(scratch.path().join("a")).unwrap();
    assert_eq!(watch.drain(&root).unwrap().open, [path("a")]);
    root.read("a").unwrap();
    root.rename("a", &root, "b").unwrap();
    assert_eq!(watch.drain(&root).unwrap().open, [path("b")]);
    assert_eq!(watch.drain(&root).unwrap().open, [path("b")]);
}

#[test]
fn a_watched_file_stays_open_when_one_of_two_openings_in_a_row_is_closed() {
    let (_scratch, root, watch) = watched();
    root.write("a", "1").unwrap();
    watch.add_file(&root, "a".as_ref(), &path("a"));
    let stalled = watch.shared.events.lock();
    let (first, _second) = (root.open("a").unwrap(), root.open("a").unwrap());
    drop((first, stalled));
    assert_eq!(watch.drain(&root).unwrap().open, [path("a")]);
}

#[test]
fn an_overflow_of_the_queue_ends_the_trust() {
    let (_scratch, root, watch) = watched();
    let queue = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    root.write("a", "1").unwrap();
    let stalled = watch.shared.events.lock();
    for _ in 0..=queue.trim().parse::<usize>().unwrap() / 2 {
        root.open("a").unwrap();
    }
    drop(stalled);
    assert!(watch.drain(&root).is_none());
}

#[test]
fn a_lack_of_watches_ends_the_trust() {
    let (_scratch, root, watch) = watched();
    for (name, is_trusted) in [("second", true), ("third", false)] {
        root.create_dir(name).unwrap();
        watch.add(&root.open_dir(name).unwrap(), &path(name));
        assert_eq!(watch.drain(&root).is_some(), is_trusted);
        assert_eq!(watch.is_exhausted(), !is_trusted);
    }
}

#[test]
fn a_replaced_root_ends_the_trust() {
    let (scratch, root, watch) = watched();
    drop(root);
    fs::remove_dir(scratch.path()).unwrap();
    fs::create_dir(scratch.path()).unwrap();
    assert!(watch.drain(&open(scratch.path())).is_none());
}

#[test]
fn an_unknown_file_system_and_a_tree_with_a_mount_are_not_watched() {
    for folder in ["/proc/self", "/dev"] {
        assert!(Watch::new(&open(Path::new(folder)), 2, 1).is_err(), "{folder}");
    }
    let mounts = b"21 1 8:1 / / rw - ext4 /dev/a rw\n22 21 0:5 / /my\\040app/data rw - nfs b rw\n";
    let roots = ["/my app", "/my app/data", "/my", "/"];
    let holds_one = roots.map(|root| lists_mount_under(mounts, Path::new(root)));
    assert_eq!(holds_one, [true, false, false, true]);
}
