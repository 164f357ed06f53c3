//! Which program starts, where and as whom, and what it can find out about its limits.

use std::fs;
use std::path::{Path, PathBuf};

use pitchin_tests::images::{Tar, TestImage};
use protocol::job::{Ending, Launch};
use protocol::units::{Bytes, Cpus};
use serde_json::json;
use tar::EntryType;

use crate::bench::{Bench, Done};
use crate::node::Spec;
use crate::parts;

fn save(bench: &Bench, name: &str, image: &TestImage) -> PathBuf {
    let path = bench.outside().join(name);
    bench.write(&path, 0o644, image.saved());
    path
}

fn with_program(layer: Tar, path: &str, bytes: impl AsRef<[u8]>) -> Tar {
    layer.entry(EntryType::Regular, path, 0o755, "", bytes.as_ref())
}

/// A job on `image` whose command is the words of `line`.
fn job(bench: &mut Bench, image: &Path, line: &str) -> Spec {
    let command = line.split_whitespace().map(Into::into).collect();
    Spec { image: Some(image.into()), command, ..bench.job("") }
}

fn send(bench: &Bench, job: &Spec, name: &str, mode: u32, bytes: impl AsRef<[u8]>) {
    bench.write(&job.folder.join("work").join(name), mode, bytes);
}

#[track_caller]
fn assert_not_started(done: &Done, cause: &str) {
    let ending = &done.report.ending;
    assert!(
        matches!(ending, Ending::CommandNotFound(why) if why.contains(cause)),
        "{cause}: {done:?}"
    );
}

pub fn a_command_starts_where_its_program_is(bench: &mut Bench) {
    let root =
        Tar::busybox().folder("app", 0o755).file("app/main.sh", "echo $PWD $(id -u):$(id -g)");
    let root = root.folder("work", 0o755).file("work/kept", "image\n").file("work/both", "image\n");
    let image =
        TestImage::of([root]).with("WorkingDir", "/app").with("Cmd", json!(["sh", "main.sh"]));
    let image = save(bench, "app.tar", &image);
    for line in ["", "sh main.sh"] {
        let job = job(bench, &image, line);
        assert_eq!(bench.run(&job).ok(), "/app 0:0\n");
    }

    let mut typed = job(bench, &image, "sh main.sh");
    typed.get = vec!["made".into()];
    send(
        bench,
        &typed,
        "main.sh",
        0o644,
        "cat kept both; echo more >>kept; mv kept out; pwd >made",
    );
    send(bench, &typed, "both", 0o644, "input\n");
    let done = bench.run(&typed);
    let read = |name| fs::read_to_string(done.out.join(name)).unwrap();
    assert_eq!([read("kept"), read("made")], ["image\nmore\n", "/work\n"]);
    assert_eq!(done.ok(), "image\ninput\n");

    for (workdir, path) in [("/new/folder", "/new/folder"), ("out/deep", "/work/out/deep")] {
        let mut stated = job(bench, &image, "-c");
        stated.command.push("touch file && . /app/main.sh".into());
        let [user, workdir, entrypoint] = ["app", workdir, "sh"].map(|it| Some(it.into()));
        stated.launch = Launch { user, workdir, entrypoint };
        assert_eq!(bench.run(&stated).ok(), format!("{path} 1234:5678\n"));
    }
    let mut in_a_file = job(bench, &image, "true");
    in_a_file.launch.workdir = Some("/app/main.sh".into());
    assert_not_started(&bench.run(&in_a_file), "working directory");
}

pub fn words_that_name_no_program_go_to_the_entry_point(bench: &mut Bench) {
    let image = save(bench, "cat.tar", &TestImage::busybox().with("Entrypoint", json!(["cat"])));
    for (line, printed) in [("a.txt a.txt", "text\ntext\n"), ("wc -c a.txt", "5 a.txt\n")] {
        let job = job(bench, &image, line);
        send(bench, &job, "a.txt", 0o755, "text\n");
        assert_eq!(bench.run(&job).ok(), printed);
    }
}

pub fn an_image_with_no_shell_starts_the_same_way(bench: &mut Bench) {
    let probe = fs::read(parts::probe()).unwrap();
    let root = with_program(Tar::default().folder("app", 0o755), "app/probe", probe);
    let image =
        TestImage::of([root]).with("WorkingDir", "/app").with("Entrypoint", json!(["./probe"]));
    let image = save(bench, "scratch.tar", &image);
    for line in ["fill plain /work/out/file 1 0", "/app/probe fill plain out/file 1 0"] {
        let job = job(bench, &image, line);
        assert!(bench.run(&job).ended(Ending::Exited(0)).out.join("file").exists());
    }
    let script = job(bench, &image, "./a.sh");
    send(bench, &script, "a.sh", 0o755, "#!/bin/sh\n");
    assert_not_started(&bench.run(&script), "the interpreter `/bin/sh`");
}

pub fn a_program_runs_or_the_true_cause_is_named(bench: &mut Bench) {
    let root = with_program(Tar::busybox(), "bin/from-windows", "#!/bin/env sh\r\necho ran\r\n");
    let image = save(bench, "plain.tar", &TestImage::of([root]));
    let mut run = |line: &str, mode: u32, bytes: &[u8]| {
        let job = job(bench, &image, line);
        send(bench, &job, "a.sh", mode, bytes);
        bench.run(&job)
    };
    assert_eq!(run("a.sh word", 0o755, b"echo $0 $1\n").ok(), "./a.sh word\n");
    assert_not_started(&run("a.sh", 0o644, b"#!/bin/sh\n"), "chmod +x");
    assert_not_started(&run("./a.sh", 0o755, b"#!/bin/sh\r\necho ran\r\n"), "CRLF");
    assert_not_started(&run("from-windows", 0o644, b""), "CRLF");
    assert_not_started(&run("./a.sh", 0o755, b"#!/bin/bash\n"), "the interpreter `/bin/bash`");

    let dynamic = parts::with_loader("/lib/ld-other.so.1");
    assert_not_started(&run("./a.sh", 0o755, &dynamic), "the loader `/lib/ld-other.so.1`");
    // No emulator is registered for a processor with this number.
    let mut foreign = fs::read(parts::probe()).unwrap();
    foreign[18] = 0xf0;
    assert_not_started(&run("./a.sh", 0o755, &foreign), "built for another processor");
}

/// Runtimes find a controller through the mount table, and a JVM needs all of version 1's.
pub fn programs_find_their_limits(bench: &mut Bench) {
    let script = r#"set -e; cd /sys/fs/cgroup
        if grep -q ' /sys/fs/cgroup cgroup2 ' /proc/mounts; then cat memory.max cpu.max; else
            for name in cpu cpuacct cpuset memory; do grep ' cgroup ' /proc/mounts | grep -qw $name; done
            cat memory/memory.limit_in_bytes; echo $(cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us)
        fi
        busybox nproc; cat /sys/class/net/lo/type; echo $PYTHONUNBUFFERED"#;
    let done = bench.run_with(script, |job| {
        job.limits.memory = Bytes::mib(64);
        job.limits.cpus = Cpus(900);
    });
    assert_eq!(done.ok(), "67108864\n90000 100000\n1\n772\n1\n");
}
