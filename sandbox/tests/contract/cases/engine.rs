//! What only an engine could get wrong.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::process::Command;

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::{Tar, TestImage};
use protocol::job::Ending;
use protocol::units::Bytes;
use rustix::mount::MountFlags;
use rustix::process::{Pid, Signal};

use crate::bench::Bench;
use crate::{engines, parts};

pub fn the_engine_keeps_none_of_a_jobs_text(bench: &mut Bench) {
    let engine = bench.use_engine(Engine::start(bench.target.engine.unwrap()));
    let holders = |text: &str| {
        let found = Command::new("grep").args(["-rlaF", text]).arg(engine.folder()).output();
        String::from_utf8(found.unwrap().stdout).unwrap()
    };
    let mut job =
        bench.job("echo hush-command | busybox tee out/hush-name /tmp/file; cat input >&2");
    job.env.insert("KEY".into(), "hush-variable".into());
    bench.write(&job.folder.join("work/input"), 0o600, "hush-input");
    assert_eq!(bench.run(&job).ok(), "hush-command\n");
    let missing = bench.run_with("", |job| job.launch.entrypoint = Some("hush-program".into()));
    assert!(matches!(missing.report.ending, Ending::CommandNotFound(_)));
    assert_eq!(holders("hush-"), "");

    let image = engine.docker(&["images", "--quiet", "--no-trunc"]);
    engine.docker(&["create", "--network=none", image.trim(), "echo", "hush-control"]);
    assert_ne!(holders("hush-"), "");
}

/// The tests' Podman is set up with a password in `ftp_proxy`.
pub fn a_job_sees_nothing_of_the_engines_proxy(bench: &mut Bench) {
    let seen = bench.run_with("env; cat /proc/1/environ", |_| {}).ok();
    assert!(!seen.contains("owners-password"), "{seen}");
    let engine = engines::shared(Kind::Podman);
    let image = &bench.engine_images()[0];
    // Else the node whose image it is would take the container for its own.
    let made =
        engine.docker(&["create", "--network=none", "--label=pitchin.node=none", image, "true"]);
    assert!(engine.docker(&["inspect", made.trim()]).contains("owners-password"));
    engine.docker(&["rm", made.trim()]);
}

/// A node is killed together with its supervisor, and another node starts on the same engine.
pub fn a_restart_sweeps_only_its_own_containers(bench: &mut Bench) {
    let job = bench.job("echo up; sleep 600");
    bench.start(&job);
    let named = bench.processes_with("cmdline", "--supervise-container");
    let supervisor = bench.cgroups.processes().into_iter().find(|pid| named.contains(pid)).unwrap();
    rustix::process::kill_process(Pid::from_raw(supervisor as i32).unwrap(), Signal::KILL).unwrap();
    bench.kill_node();

    let other = bench.outside().join("other-home");
    bench.make_folder(&other);
    let own = std::mem::replace(&mut bench.setup.home, other);
    bench.abilities();
    assert!(bench.containers().len() == 1 && !bench.job_processes().is_empty());

    bench.kill_node();
    bench.setup.home = own;
    bench.abilities();
    assert_eq!(bench.remains(), [""; 0]);
}

pub fn an_image_needs_no_shell_and_gets_no_volume(bench: &mut Bench) {
    let path = bench.outside().join("bare.tar");
    let probe = fs::read(parts::probe()).unwrap();
    let layer = Tar::default().entry(tar::EntryType::Regular, "probe", 0o755, "", &probe);
    let volumes = serde_json::json!({ "/data": {} });
    bench.write(
        &path,
        0o644,
        TestImage::of([layer.folder("data", 0o777)]).with("Volumes", volumes).saved(),
    );
    let mut run = |line: &str| {
        bench.run_with("", |job| {
            job.command = line.split(' ').map(Into::into).collect();
            (job.image, job.limits.disk) = (Some(path.clone()), Bytes::mib(8));
        })
    };
    assert!(
        run("/probe fill plain out/file 1 0").ended(Ending::Exited(0)).out.join("file").exists()
    );
    run("/probe fill plain /data/file 24 0").ended(Ending::DiskLimit);
    let missing = run("/porbe");
    assert!(matches!(missing.report.ending, Ending::CommandNotFound(_)), "{missing:?}");

    // As process 1 it would never see a signal that it does not handle.
    let mut job = bench.job("");
    job.command = ["/probe", "hold", "1"].map(Into::into).into();
    (job.image, job.grace) = (Some(path), super::stops::ENDLESS);
    bench.start(&job);
    bench.cancel();
    bench.finish(&job).ended(Ending::Cancelled);
}

pub fn special_outputs_come_back_as_they_are(bench: &mut Bench) {
    let out =
        bench.run_with("cd out; busybox mkfifo pipe; echo x > a; ln a b; ln -s /etc c", |_| {});
    let out = out.ended(Ending::Exited(0)).out;
    assert!(out.join("pipe").symlink_metadata().unwrap().file_type().is_fifo());
    assert!(fs::read(out.join("b")).unwrap() == b"x\n" && out.join("c").is_symlink());
    let replaced = bench.run_with("rm -r out; ln -s /bin out", |_| {}).ended(Ending::Exited(0));
    assert!(replaced.out.is_symlink());
}

pub fn the_reserve_of_the_engines_disk_is_untouched(bench: &mut Bench) {
    let (disk, reserve) = (bench.outside().join("small-disk"), Bytes::mib(64));
    fs::create_dir(&disk).unwrap();
    rustix::mount::mount("tmpfs", &disk, "tmpfs", MountFlags::empty(), c"size=600m").unwrap();
    bench.use_engine(Engine::start_in(bench.target.engine.unwrap(), &disk));
    bench.setup.disk_reserve = reserve;
    // The whole file would still just fit above the reserve.
    let done = bench.run_with("probe fill steady /tmp/file 520 0; echo full", |job| {
        (job.limits.disk, job.limits.memory) = (Bytes::gib(100), Bytes::gib(1));
    });
    assert_eq!(done.ended(Ending::DiskLimit).text(), "");
}
