//! A job's many users: what they can do, what they cannot reach, and what becomes of their files.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use pitchin_sandbox::Attached;
use pitchin_tests::images::TestImage;
use protocol::job::{Backend, Ending};
use protocol::units::Bytes;
use rustix::process::{Pid, Signal};
use tar::EntryType;

use super::outside;
use crate::bench::{Bench, FIRST_SUBORDINATE_ID, eventually};
use crate::node::Spec;
use crate::parts;

/// `CAP_SETUID`, permitted and effective.
const MAY_SET_UID: [u8; 20] = [1, 0, 0, 2, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// The archive of an image whose files have several owners, and which runs as `user`. Its `app` is
/// 1234:5678.
fn image(bench: &Bench, user: &str) -> PathBuf {
    let (probe, mut layer) = (fs::read(parts::probe()).unwrap(), tar::Builder::new(Vec::new()));
    let entries: [(_, _, _, &[u8]); 9] = [
        ("bin/probe", 0o755, (0, 0), &probe),
        ("bin/set-user-id", 0o4755, (0, 0), &probe),
        ("bin/capable", 0o755, (0, 0), &probe),
        ("etc/group", 0o644, (0, 0), b"root:x:0:\napp:x:5678:\nstaff:x:50:other,app\n"),
        ("etc/shadow", 0o640, (0, 42), b"root:*:::::::\n"),
        ("home/app/", 0o700, (1234, 5678), b""),
        ("home/app/own", 0o600, (1234, 5678), b"app's\n"),
        ("srv/", 0o700, (70, 70), b""),
        ("srv/data", 0o600, (70, 70), b"70's\n"),
    ];
    for (path, mode, (uid, gid), bytes) in entries {
        let kind = if path.ends_with('/') { EntryType::Directory } else { EntryType::Regular };
        let mut header = parts::header(kind, mode, bytes.len());
        header.set_uid(uid);
        header.set_gid(gid);
        if path == "bin/capable" {
            let attribute = ("SCHILY.xattr.security.capability", &MAY_SET_UID[..]);
            layer.append_pax_extensions([attribute]).unwrap();
        }
        layer.append_data(&mut header, path, bytes).unwrap();
    }
    let path = bench.outside().join(format!("users-{user}.tar"));
    TestImage::busybox().under(layer.into_inner().unwrap()).with("User", user).save(&path);
    bench.give(&path, 0o644);
    path
}

fn job_as(bench: &mut Bench, user: &str, script: &str) -> Spec {
    Spec { image: Some(image(bench, user)), ..bench.job(script) }
}

fn run_as(bench: &mut Bench, user: &str, script: &str) -> String {
    let job = job_as(bench, user, script);
    bench.run(&job).ok()
}

/// What `find` prints of all under `folder` that passes its `tests`.
fn find(folder: &Path, tests: &str) -> String {
    let found =
        Command::new("/bin/busybox").arg("find").arg(folder).args(tests.split(' ')).output();
    String::from_utf8(found.unwrap().stdout).unwrap()
}

/// The files in `folder` that belong to an id of a range.
fn of_other_owners(folder: &Path) -> Vec<PathBuf> {
    let all = find(folder, "-print");
    let is_foreign = |path: &PathBuf| {
        let found = path.symlink_metadata().unwrap();
        let ranges = [FIRST_SUBORDINATE_ID..FIRST_SUBORDINATE_ID + 0x2_0000, 0x7100_0000..u32::MAX];
        ranges.iter().any(|range| range.contains(&found.uid()) || range.contains(&found.gid()))
    };
    all.lines().map(PathBuf::from).filter(is_foreign).collect()
}

const OWNERS: &str = "stat -c '%u:%g %a' /etc /etc/shadow /home/app/own /srv /bin/set-user-id";
const AS_IN_THE_IMAGE: &str = "0:0 755\n0:42 640\n1234:5678 600\n70:70 700\n0:0 4755\n";

pub fn root_can_become_any_user_and_files_keep_their_owners(bench: &mut Bench) {
    let script = format!(
        "set -e; {OWNERS}; cat /srv/data
         su app -c 'id -u; cat own /home/app/own /srv/data /etc/shadow; touch /etc/new; true' 2>/dev/null
         probe become 65534 set-user-id become 0 id -u
         probe become 70 capable regain; probe become 70 probe regain
         touch new; chown 70:71 new; stat -c %u:%g new; chown 4000000000 new
         echo new:x:80:80::/:/bin/sh >> /etc/passwd; chroot / su new -c 'id -un'
         cp /bin/probe /tmp/granted; probe grant /tmp/granted; probe become 70 /tmp/granted regain"
    );
    let rest = "70's\n1234\napp's\n0\nregain worked\nregain refused\n70:71\nnew\n\
                grant worked\nregain worked\n";
    assert_eq!(run_as(bench, "", &script), format!("{AS_IN_THE_IMAGE}{rest}"));
}

pub fn another_user_has_only_its_own_rights_until_it_uses_sudo(bench: &mut Bench) {
    let script = format!(
        "{OWNERS}; id -G; grep CapEff /proc/self/status; capable regain
         {{ cat /home/app/own /srv/data /etc/shadow; touch /new /etc/new && echo wrote; }} 2>/dev/null
         set-user-id become 0 sh -c 'cat /srv/data; echo > /etc/new; sleep 600 &' && echo > out/own"
    );
    let rest = "5678 50\nCapEff:\t0000000000000000\nregain worked\napp's\n70's\n";
    assert_eq!(run_as(bench, "app", &script), format!("{AS_IN_THE_IMAGE}{rest}"));
}

pub fn a_stop_reaches_the_processes_of_every_user(bench: &mut Bench) {
    let saver = "trap \"echo saved > out/state; exit\" TERM; echo up; sleep 600 & wait";
    let mut job = job_as(bench, "app", &format!("set-user-id become 0 sh -c '{saver}'; true"));
    job.grace = std::time::Duration::from_secs(120);
    bench.start(&job);
    bench.cancel();
    assert!(bench.finish(&job).ended(Ending::Cancelled).out.join("state").exists());
}

pub fn files_of_any_owner_come_back_and_count_against_the_disk(bench: &mut Bench) {
    let script = "set -e; chmod 777 .
        probe become 70 sh -c 'umask 77; mkdir out/shut got; echo a > out/shut/file; echo b > got/file
                               cp /bin/probe out/program; chmod 6755 out/program; mkdir /tmp/d /tmp/d/e'
        cp /bin/probe out/roots; chmod 4755 out/roots; chown 71:72 . out; chmod 700 . out";
    let job = Spec { get: vec!["got".into()], ..job_as(bench, "", script) };
    let done = bench.run(&job).ended(Ending::Exited(0));
    let read = |path| fs::read_to_string(done.out.join(path)).unwrap();
    assert_eq!([read("shut/file"), read("got/file")], ["a\n", "b\n"]);
    assert_eq!(of_other_owners(&job.folder), [""; 0].map(PathBuf::from));
    assert_eq!(find(&job.folder, "-type f -perm /6000"), "");

    if bench.target.backend != Backend::Vm {
        let script =
            "probe become 70 sh -c 'mkdir -m 700 /tmp/d; probe fill plain /tmp/d/file 24 600'";
        let mut job = job_as(bench, "", script);
        job.limits.disk = Bytes::mib(8);
        bench.run(&job).ended(Ending::DiskLimit);
    }
}

/// The neighbour is another node's job, whose users have the same ids on the host.
pub fn no_user_reaches_the_host_or_another_job(bench: &mut Bench) {
    let mut other = Bench::new(bench.target);
    // A shell replaces itself with its last command, and a process has no environment meanwhile.
    let script =
        "chmod 777 .; probe become 70 sh -c 'echo secret > kept; echo up; sleep 600; true'";
    let neighbour = job_as(&mut other, "", script);
    other.start(&neighbour);
    let (victims, listener) = (other.job_processes(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    let public = bench.outside().join("public");
    bench.write(&public, 0o666, "secret\n");
    let through_proc = victims.iter().map(|pid| format!("/proc/{pid}/root/work/kept"));
    let files = Vec::from_iter(through_proc.chain([public.display().to_string()])).join(" ");
    let seen = Command::new("sh").args(["-c", &format!("cat {files}")]).output().unwrap().stdout;
    assert!(seen.starts_with(b"secret\nsecret\n"));
    assert_eq!(outside(&["inspect", &victims[0].to_string()]), "trace worked\nmemory worked\n");

    let pids = Vec::from_iter(victims.iter().map(u32::to_string)).join(" ");
    let init = if bench.target.backend == Backend::Builtin { "probe inspect 1" } else { "" };
    let script = format!(
        "for id in 0 70 65534; do probe become $id sh -c '
             cat {files}; kill -0 {pids} && echo signalled; probe dial {port}; probe privileges /tmp
             echo 1 > /proc/sys/vm/stat_refresh && echo set; hostname other && echo named
             mknod /tmp/kmsg c 1 11 && head -c 1 /tmp/kmsg; kill -9 1; kill -STOP 1; {init}
         ' 2>/dev/null; done; true"
    );
    let mut refused =
        "dial refused\nmount refused\nbpf refused\nkeys refused\nuserns refused\n".to_owned();
    if !init.is_empty() {
        refused += "trace refused\nmemory refused\n";
        for pid in &victims {
            assert_ne!(fs::metadata(format!("/proc/{pid}/task")).unwrap().uid(), 0);
        }
    }
    for lent in [false, true] {
        let job = Spec { lent, ..job_as(bench, "", &script) };
        assert_eq!(bench.run(&job).ok(), refused.repeat(3));
    }
    other.cancel();
    other.finish(&neighbour).ended(Ending::Cancelled);
}

/// Even in a home that its owner has opened to everybody.
pub fn nobody_on_the_host_reaches_a_set_user_id_file(bench: &mut Bench) {
    let script = "cp /bin/probe out/made; cp /bin/probe /made; chmod 4755 out/made /made; echo up; sleep 600";
    let job = job_as(bench, "", script);
    for folder in [&bench.setup.home, &job.folder, &job.folder.join("work")] {
        bench.give(folder, 0o755);
    }
    bench.start(&job);
    let files = find(&bench.setup.home, "-type f -perm /4000");
    assert!(files.lines().count() >= 3, "{files}");
    let can_run = |file: &Path| {
        let test = ["become", "54000", "/bin/busybox", "test", "-x"];
        Command::new(parts::probe()).args(test).arg(file).status().unwrap().success()
    };
    assert!(can_run("/bin/busybox".as_ref()));
    assert!(!files.lines().any(|file| can_run(file.as_ref())), "{files}");
    bench.cancel();
    bench.finish(&job).ended(Ending::Cancelled);
}

pub fn many_users_share_one_jobs_limits(bench: &mut Bench) {
    assert_eq!(outside(&["crowd", "100"]), "100\n");
    let made = bench.run_with("exec probe crowd 100", |job| job.limits.processes = 32).ok();
    assert!((24..=36).contains(&made.trim().parse::<u32>().unwrap()), "it had {made} children");

    let script = "probe become 70 probe watchers-held | { read first; echo $first; probe become 71 probe watchers; }";
    assert_eq!(bench.run_with(script, |job| job.lent = true).ok(), "16\n0\n");
}

pub fn a_cache_keeps_its_owners_and_is_the_nodes_between_jobs(bench: &mut Bench) {
    let folder = bench.setup.home.join("cache");
    bench.make_folder(&folder);
    match bench.target.root {
        true => pitchin_sandbox::make_shared_folder(&folder.join("data")).unwrap(),
        false => bench.make_folder(&folder.join("data")),
    }
    let cache = Attached {
        source: folder.join("data").into(),
        path: "/cache".into(),
        writable: true,
        owners: Some(folder.join("owners").into()),
    };
    let mut run = |user, script: &str| {
        // On the `host` image, a job that does not start as root has one user.
        let job = if user == "host" { bench.job(script) } else { job_as(bench, user, script) };
        let job = Spec {
            image: job.image.filter(|_| user != "host"),
            attached: vec![cache.clone()],
            ..job
        };
        let printed = bench.run(&job).ok();
        assert_eq!(of_other_owners(&folder), [""; 0].map(PathBuf::from));
        assert_eq!(find(&folder, "-type f -perm /6000"), "");
        printed
    };
    let list = "cd /cache; stat -c '%u:%g %a' . db tool again own";
    let make = "set -e; cd /cache; chmod 755 .; mkdir -m 700 db; echo row > db/table; touch own
                chown -R 70:71 db; cp /bin/probe tool; chown 72 tool; chmod 4755 tool; ln tool again";
    let made = run("", &format!("{make}; {list}"));
    assert_eq!(made, "0:0 755\n70:71 700\n72:0 4755\n72:0 4755\n0:0 644\n");
    assert_eq!(run("", &format!("{list}; probe become 70 cat db/table")), made + "row\n");
    assert_eq!(run("app", "cd /cache; echo more >> own; stat -c %u own db"), "1234\n70\n");

    run("host", "set -e; cd /cache; rm db/table; echo new > db/table; mv db moved; echo >> tool");
    let seen = run("", "cd /cache; stat -c '%u:%g %a' moved moved/table tool");
    assert_eq!(seen, "70:71 700\n0:0 644\n72:0 755\n");
}

pub fn a_set_up_step_keeps_owners_modes_and_capabilities(bench: &mut Bench) {
    let step = "set -e; echo new:x:80:80::/home/new:/bin/sh >> /etc/passwd
                mkdir /home/new; chown new /home/new; su new -c 'mkdir -m 700 ~/d; echo made > ~/d/file'
                cp /bin/probe /bin/granted; probe grant /bin/granted; ln /bin/granted /bin/linked
                cp /bin/probe /bin/as-new; chown 80:50 /bin/as-new; chmod 6755 /bin/as-new
                echo more >> /srv/data";
    let script = "stat -c '%u:%g %a' /home/new/d /bin/as-new; granted regain; linked regain
                  set-user-id become 0 stat -c '%u %s' /srv/data /home/new/d/file";
    let job = Spec { setup: Some(step.into()), ..job_as(bench, "app", script) };
    let expected = "80:80 700\n80:50 6755\nregain worked\nregain worked\n70 10\n80 5\n";
    assert_eq!(bench.run(&job).ok(), expected);
}

/// The supervisor, which would have taken the files back, is killed with the node.
pub fn what_a_crash_leaves_of_other_users_can_be_removed(bench: &mut Bench) {
    let script = "probe become 70 sh -c 'umask 77; mkdir -p out/a/b /tmp/a/b; echo up; sleep 600'";
    let job = job_as(bench, "", script);
    bench.start(&job);
    let named = bench.processes_with("comm", "pitchin-watch");
    let supervisor = bench.cgroups.processes().into_iter().find(|pid| named.contains(pid)).unwrap();
    bench.signal_node(Signal::STOP);
    rustix::process::kill_process(Pid::from_raw(supervisor as i32).unwrap(), Signal::KILL).unwrap();
    bench.kill_node();
    eventually("the job has ended", || bench.job_processes().is_empty());
    assert!(of_other_owners(&job.folder).len() >= 4);
    bench.remove(&job.folder);

    let job = Spec { lent: true, ..job_as(bench, "app", "true") };
    bench.run(&job).ok();
    eventually("the member's image is gone", || bench.lent_images() == 0);
}

pub fn a_range_can_appear_change_and_go(bench: &mut Bench) {
    let roots = bench.setup.home.join("sandbox/images/roots");
    let second = FIRST_SUBORDINATE_ID + 0x1_0000;
    for first in [None, Some(FIRST_SUBORDINATE_ID), Some(second), None] {
        bench.kill_node();
        bench.setup.first_subordinate_id = first;
        assert_eq!(bench.abilities().single_user.is_none(), first.is_some());
        let seen = run_as(bench, "", "stat -c '%u %a' /srv/data /bin/set-user-id");
        assert_eq!(seen, if first.is_some() { "70 600\n0 4755\n" } else { "0 600\n0 755\n" });
        assert_eq!(find(&roots, "-name busybox").lines().count(), 1);
        assert_eq!(find(&bench.setup.home, "-name busybox").lines().count(), 1);
    }
}

pub fn a_node_whose_range_was_taken_away_leaves_no_file_of_those_ids(bench: &mut Bench) {
    for is_revoked in [false, true] {
        run_as(bench, "app", "true");
        if is_revoked {
            fs::write(bench.setup.home.with_file_name("subuid"), "").unwrap();
        }
        bench.stop_node();
        assert_eq!(of_other_owners(&bench.setup.home).is_empty(), is_revoked);
    }
}

pub fn a_job_that_fails_for_lack_of_users_is_told_why(bench: &mut Bench) {
    let done = bench.run_with("probe become 70 true", |_| {}).ended(Ending::Exited(1));
    assert!(done.stderr.contains("only one user") && done.stderr.contains("uidmap"), "{done:?}");
    for script in ["false", "probe become 70 true 2>/dev/null; chown 70 out"] {
        assert_eq!(bench.run_with(script, |_| {}).stderr, "");
    }
}
