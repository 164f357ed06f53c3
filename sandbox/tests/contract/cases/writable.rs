//! Writable mounts: whose a job's files are, and what it cannot leave in a person's folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use pitchin_sandbox::Attached;
use pitchin_tests::images::{Tar, TestImage};
use protocol::job::Ending;

use crate::bench::{Bench, FIRST_SUBORDINATE_ID};
use crate::node::Spec;
use crate::parts;

/// A user and a group that are neither the node's nor an image's.
const PERSON: (u32, u32) = (54_400, 54_401);

/// Who can own a folder that this bench's jobs write to.
fn owners(bench: &Bench) -> Vec<(u32, u32)> {
    if bench.target.root || bench.target.engine.is_some() {
        vec![PERSON, (0, 0)]
    } else {
        vec![(bench.setup.user, bench.setup.user)]
    }
}

fn give(path: &Path, (uid, gid): (u32, u32), mode: u32) {
    chown(path, Some(uid), Some(gid)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// A new folder that only `owner` may enter, with the private file `old` in it.
fn folder_of(bench: &Bench, owner: (u32, u32)) -> PathBuf {
    let folder = tempfile::tempdir_in(bench.outside()).unwrap().keep();
    fs::write(folder.join("old"), "old\n").unwrap();
    give(&folder.join("old"), owner, 0o600);
    give(&folder, owner, 0o700);
    folder
}

fn job_with(bench: &mut Bench, folder: &Path, path: &str, script: &str) -> Spec {
    let mount = Attached { source: folder.into(), path: path.into(), writable: true, owners: None };
    Spec { attached: vec![mount], ..bench.job(script) }
}

/// Each path in `folder`, and the folder itself, with its owner, type and mode.
fn listing(folder: &Path) -> Vec<(PathBuf, (u32, u32), u32)> {
    let found = folder.symlink_metadata().unwrap();
    let mut all = vec![(folder.to_owned(), (found.uid(), found.gid()), found.mode())];
    if found.is_dir() {
        all.extend(fs::read_dir(folder).unwrap().flat_map(|it| listing(&it.unwrap().path())));
    }
    all.sort();
    all
}

pub fn what_a_job_writes_in_a_mount_is_the_folders_owners(bench: &mut Bench) {
    let secret = bench.outside().join("beside");
    bench.write(&secret, 0o666, "secret\n");
    for owner in owners(bench) {
        let folder = folder_of(bench, owner);
        symlink(&secret, folder.join("link")).unwrap();
        for user in ["", "app"] {
            let script = format!(
                "set -e; cd /data; umask 77; mkdir d{user}; echo new > d{user}/draft; chmod 700 d{user}/draft
                 mv d{user}/draft d{user}/file; ln -s file d{user}/alias; echo more >> old
                 (echo spoilt > link; echo spoilt > ../beside) 2>/dev/null || true"
            );
            let job = job_with(bench, &folder, "/data", &script);
            let job = Spec { image: Some(bench.image(user)), ..job };
            bench.run(&job).ok();
            let made = listing(&folder.join(format!("d{user}")));
            let made = Vec::from_iter(made.into_iter().map(|(_, owner, mode)| (owner, mode)));
            assert_eq!(made, [(owner, 0o040_700), (owner, 0o120_777), (owner, 0o100_700)]);
        }
        assert_eq!(fs::read_to_string(folder.join("old")).unwrap(), "old\nmore\nmore\n");
    }
    assert_eq!(fs::read_to_string(&secret).unwrap(), "secret\n");
}

pub fn a_job_leaves_no_privileged_file_or_new_owner_in_a_mount(bench: &mut Bench) {
    let control = bench.outside().join("control");
    bench.make_folder(&control);
    let outside = Command::new(parts::probe()).arg("plant").current_dir(&control).output();
    let worked = String::from_utf8(outside.unwrap().stdout).unwrap();
    assert_eq!(worked.matches(" worked\n").count(), 12, "{worked}");

    let script = "cd /data; chmod 777 .; probe plant; chown 70:71 old plain . && echo pretended
                  probe become 70 touch others 2>/dev/null; exit 3 # su";
    for owner in owners(bench) {
        let folder = folder_of(bench, owner);
        let job = job_with(bench, &folder, "/data", script);
        let done = bench.run(&job).ended(Ending::Exited(3));
        assert_eq!(done.text(), worked.replace("worked", "refused") + "pretended\n");
        assert!(done.stderr.contains("a writable mount has only one user"), "{done:?}");
        let left = listing(&folder);
        assert_eq!(left.len(), [".", "moved", "old", "plain"].len(), "{left:?}");
        assert!(left.iter().all(|it| it.1 == owner && it.2 & 0o026_000 == 0), "{left:?}");
    }

    // Nor does a set-user-id program of the image make it a second user.
    let probe = fs::read(parts::probe()).unwrap();
    let mut layer = tar::Builder::new(Vec::new());
    let mut header = parts::header(tar::EntryType::Regular, 0o6755, probe.len());
    header.set_uid(70);
    header.set_gid(71);
    layer.append_data(&mut header, "bin/as-70", &probe[..]).unwrap();
    let image = bench.outside().join("set-id.tar");
    TestImage::busybox().under(layer.into_inner().unwrap()).save(&image);
    bench.give(&image, 0o644);
    let owner = owners(bench)[0];
    let folder = folder_of(bench, owner);
    let job = job_with(bench, &folder, "/data", "as-70 fill plain /data/by-70 0 0");
    bench.run(&Spec { image: Some(image), ..job }).ok();
    assert_eq!(listing(&folder.join("by-70"))[0].1, owner);
}

/// The folder holds all that would be changed in a job's own, and an input lies at its place.
pub fn the_sandbox_itself_changes_nothing_in_a_mount(bench: &mut Bench) {
    let owner = owners(bench)[0];
    let folder = folder_of(bench, owner);
    let in_ranges = [FIRST_SUBORDINATE_ID + 70, 0x7800_0000 + 70].map(|id| (id, id));
    for (number, owner) in [owner].into_iter().chain(in_ranges).enumerate() {
        let program = folder.join(format!("program-{number}"));
        fs::write(&program, "").unwrap();
        give(&program, owner, 0o6755);
    }
    let before = listing(&folder);
    for place in ["/work/data", "/tmp"] {
        let job = job_with(bench, &folder, place, &format!("cat {place}/old; echo > out/made"));
        let job = Spec { get: vec!["data/*".into()], ..job };
        bench.make_folder(&job.folder.join("work/data"));
        for name in ["old", "new"] {
            bench.write(&job.folder.join("work/data").join(name), 0o644, "input\n");
        }
        let done = bench.run(&job).ended(Ending::Exited(0));
        assert_eq!(done.text(), "old\n");
        assert!(!done.out.join("data/program-0").exists());
        assert_eq!(listing(&folder), before);
    }
}

/// An image in which `/linked` leads to `/data`.
fn image_linked_to_data(bench: &Bench) -> PathBuf {
    let image = bench.outside().join("linked-to-data.tar");
    TestImage::of([Tar::busybox(), Tar::default().symlink("linked", "/data")]).save(&image);
    bench.give(&image, 0o644);
    image
}

/// A read-only mount, whose mount point on that image would have to be made in `/data`.
fn mount_behind_the_link(bench: &Bench) -> Attached {
    let source = bench.outside().join("second");
    bench.make_folder(&source);
    Attached { source: source.into(), path: "/linked/point".into(), writable: false, owners: None }
}

pub fn a_start_makes_in_a_mount_only_what_the_job_could(bench: &mut Bench) {
    let owner = owners(bench)[0];
    let (folder, image) = (folder_of(bench, owner), image_linked_to_data(bench));
    fs::create_dir(folder.join("theirs")).unwrap();
    give(&folder.join("theirs"), (PERSON.0 + 100, PERSON.1 + 100), 0o755);
    let before = listing(&folder);
    let job_in = |bench: &mut Bench, workdir: &str| {
        let mut job = job_with(bench, &folder, "/data", "true");
        job.launch.workdir = Some(workdir.into());
        Spec { image: Some(image.clone()), ..job }
    };

    for workdir in ["/data/theirs/new", "/linked/theirs/new"] {
        let job = job_in(bench, workdir);
        let ending = bench.run(&job).report.ending;
        assert!(matches!(ending, Ending::CommandNotFound(_)), "{ending:?}");
        assert_eq!(listing(&folder), before);
    }
    let mut job = job_in(bench, "/work");
    job.attached.push(mount_behind_the_link(bench));
    let ending = bench.run(&job).report.ending;
    let is_refused = matches!(&ending, Ending::Fault(why) if why.contains("into a writable mount"));
    assert!(is_refused, "{ending:?}");
    assert_eq!(listing(&folder), before);

    let job = job_in(bench, "/linked/new/deep");
    bench.run(&job).ok();
    let made = Vec::from_iter(listing(&folder.join("new")).into_iter().map(|it| it.1));
    assert_eq!(made, [owner; 2]);
}

pub fn no_link_puts_a_mount_over_proc(bench: &mut Bench) {
    let folder = folder_of(bench, owners(bench)[0]);
    let image = bench.outside().join("linked.tar");
    TestImage::of([Tar::busybox(), Tar::default().symlink("linked", "/proc")]).save(&image);
    bench.give(&image, 0o644);
    let job = Spec { image: Some(image), ..job_with(bench, &folder, "/linked", "true") };
    let ending = bench.run(&job).report.ending;
    assert!(matches!(&ending, Ending::Fault(why) if why.contains("into /proc")), "{ending:?}");
}

pub fn an_engine_refuses_what_it_could_not_do_safely(bench: &mut Bench) {
    let folder = folder_of(bench, PERSON);
    let before = listing(&folder);
    let image = bench.outside().join("linked.tar");
    TestImage::of([Tar::busybox(), Tar::default().symlink("linked", "/tmp")]).save(&image);
    bench.give(&image, 0o644);

    let under_a_file = job_with(bench, &folder, "/work/in/data", "true");
    bench.write(&under_a_file.folder.join("work/in"), 0o644, "");
    let at_a_link = Spec { image: Some(image), ..job_with(bench, &folder, "/linked", "true") };
    let mut as_another = job_with(bench, &folder, "/data", "true");
    as_another.launch.user = Some("app".into());
    let mut in_a_new_folder = job_with(bench, &folder, "/data", "true");
    in_a_new_folder.launch.workdir = Some("/data/new".into());
    let linked = Some(image_linked_to_data(bench));
    let mut through_a_link =
        Spec { image: linked.clone(), ..job_with(bench, &folder, "/data", "true") };
    through_a_link.launch.workdir = Some("/linked/new".into());
    let mut through_an_input = job_with(bench, &folder, "/data", "true");
    symlink("/data", through_an_input.folder.join("work/in")).unwrap();
    through_an_input.launch.workdir = Some("in/new".into());
    let mut with_a_second = Spec { image: linked, ..job_with(bench, &folder, "/data", "true") };
    with_a_second.attached.push(mount_behind_the_link(bench));
    for (job, cause) in [
        (under_a_file, "is not a folder"),
        (at_a_link, "is a link in the image"),
        (as_another, "who is user 54400"),
        (in_a_new_folder, "does not hold the working folder"),
        (through_a_link, "through a link"),
        (through_an_input, "through a link"),
        (with_a_second, "through a link"),
    ] {
        let ending = bench.run(&job).report.ending;
        assert!(
            matches!(&ending, Ending::Input(why) if why.contains(cause)),
            "{cause}: {ending:?}"
        );
        assert_eq!(listing(&folder), before);
    }
}
