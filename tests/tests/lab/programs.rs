//! Programs as their authors meant them: those of an image, and those installed on the worker.

use std::fs;

use pitchin_tests::engine::{Engine, Kind};
use pitchin_tests::images::{Tar, TestImage};
use pitchin_tests::lab::{Lab, Node, Ran, marker};
use pitchin_tests::stand_ins::{debian, import};
use serde_json::json;

/// Every program that `tests/run` installs, and that this computer has in its system folders.
fn installed(desk: &Node) -> Vec<String> {
    let script = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/run")).unwrap();
    let proofs =
        script.lines().filter_map(|line| line.trim().strip_prefix("need ")?.split(' ').next());
    let mut names: Vec<_> = proofs.chain(["busybox"]).collect();
    names.sort();
    names.dedup();
    let is_program = r#"path=$(type -P "$name") && test -f "$path" -a -x "$path" && echo "$path""#;
    let found = desk.sh(&format!("for name in {}; do {is_program}; done", names.join(" ")));
    found.text().lines().map(String::from).collect()
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort();
    lines
}

#[test]
fn installed_programs_say_under_host_what_they_say_outside() {
    let desk = Lab::new().user_node("desk");
    // Chromium's start script complains if the computer has two mounts here.
    let one_mount = "while umount -l /dev/shm; do :; done; mount -t tmpfs tmpfs /dev/shm";
    Ran::of(desk.root_command("sh").args(["-c", one_mount])).ok();
    let programs = installed(desk.start());
    assert!(programs.len() >= 10, "{programs:?}");
    let each =
        r#"for program; do echo "== $program"; "$program" --version 2>&1; echo "exit $?"; done"#;
    let command = ["sh", "-c", each, "sh"].into_iter().chain(programs.iter().map(String::as_str));
    let outside = Ran::of(desk.command("env").args(command.clone())).ok().text();
    let inside = desk.run(["run", "--"].into_iter().chain(command)).ok().text();
    let [outside, inside] = [&outside, &inside].map(|text| Vec::from_iter(text.split("== ")));
    assert_eq!((outside.len(), inside.len()), (programs.len() + 1, programs.len() + 1));
    let differences =
        outside.into_iter().zip(inside).filter(|(outside, inside)| match inside.lines().next() {
            // It opens the kernel's firewall before it reads its options, and no job may reach that.
            Some(path) if path.ends_with("/nft") => {
                !inside.contains("Unable to initialize Netlink socket")
            }
            // groff's two helpers print at the same time.
            _ => sorted_lines(inside) != sorted_lines(outside),
        });
    assert_eq!(Vec::from_iter(differences), []);
}

/// The host gets an `/etc` of its own, in which `script` then runs as root.
fn change_etc(desk: &Node, script: &str) {
    let own = "mkdir -p etc; mountpoint -q etc || {
                   mount -t tmpfs tmpfs etc; mkdir etc/upper etc/work
                   mount -t overlay -o lowerdir=/etc,upperdir=etc/upper,workdir=etc/work overlay /etc
               }";
    Ran::of(desk.root_command("sh").args(["-ec", &format!("umask 022\n{own}\n{script}")])).ok();
}

#[test]
fn secrets_in_etc_stay_hidden_under_host() {
    let lab = Lab::new();
    for desk in [lab.node("root"), lab.user_node("user")] {
        let (early, late) = (marker(), marker());
        // New files, a file in a package's folder, a package's own file, a link, and a name.
        let plant = format!(
            "cd /etc; mkdir -p apt/auth.conf.d perl/CPAN R ssl/certs profile.d {early}
             for file in pip.conf npmrc gitconfig environment apt/auth.conf.d/a.conf perl/CPAN/Config.pm \
                         R/Renviron.site alternatives/token ssl/certs/token profile.d/a.sh bash.bashrc; do
                 echo \"# token={early}\" >>$file; chmod 644 $file
             done
             printf -- '-----BEGIN PRIVATE KEY-----\\n{early}\\n' >ssl/certs/site.pem
             ln -s pip.conf link.conf"
        );
        change_etc(&desk, &plant);
        let search = format!("grep -Rsl -e {early} -e {late} /etc; find /etc -name '*{early}*'");
        let search = format!("{search}; md5sum /etc/debian_version /etc/services 2>&1; true");
        assert!(desk.sh(&search).text().lines().count() >= 15);
        let shown = desk.sh("md5sum /etc/debian_version /etc/services 2>&1").text();
        assert_eq!(desk.start().run(["run", "--", "sh", "-c", &search]).ok().text(), shown);

        change_etc(&desk, &format!("echo '# {late}' >>/etc/debian_version"));
        assert_eq!(desk.run(["run", "--", "sh", "-c", &search]).ok().text(), shown);
    }
}

#[test]
fn what_python_printed_before_a_timeout_is_there() {
    let desk = Lab::new().node("desk");
    let program = "import os, signal; print('before'); open('out/printed', 'w'); signal.pause()";
    desk.start();
    // A busy computer may not get as far as the line in time.
    let printed = ["1s", "4s", "16s"].into_iter().find_map(|timeout| {
        let ran =
            desk.run(["run", "--timeout", timeout, "-o", "got", "--", "python3", "-c", program]);
        desk.path("got/printed").exists().then(|| ran.exits(124).text())
    });
    assert_eq!(printed.as_deref(), Some("before"));
}

#[test]
fn a_jvm_sizes_itself_by_the_jobs_limits() {
    let lab = Lab::new();
    // The first has cgroups, and the second, which no service manager has started, has none.
    for desk in [lab.node("root").start(), &lab.user_node("user")] {
        let java = "java -Xlog:gc+init -XX:+UseG1GC -version; nproc; getconf _NPROCESSORS_ONLN";
        let ran = desk.run(["run", "--memory=256m", "--cpus=1", "--", "sh", "-c", java]).ok();
        assert!(ran.prints("1 available").prints("Memory: 256M").text().ends_with("\n1\n1"));
    }
}

/// GNU gzip refuses a file that has other links, and deletes the file that it has packed.
fn check_gzip_of_a_shared_input(node: &Node, image: &str) {
    let sum = node.sh("yes line | head -c 20M >data; md5sum <data").ok().text();
    let script = "gzip -1 data && test ! -e data && gzip -dc data.gz | md5sum";
    let ran = node.sh(&format!("pitchin batch {image} --range 1..2 -f data -- sh -c '{script}'"));
    assert_eq!(ran.ok().text(), format!("{sum}\n{sum}"));
    assert_eq!(node.sh("md5sum <data").ok().text(), sum);
}

#[test]
fn gzip_packs_a_large_input_that_a_batch_shares() {
    let lab = Lab::new();
    for desk in [lab.node("root"), lab.user_node("user")] {
        check_gzip_of_a_shared_input(desk.start(), "");
    }
}

fn check_debians_tools(kind: Kind) {
    let desk = Lab::new().node("desk");
    let engine = Engine::start_by(kind, desk.root_command("unshare"));
    desk.set("sandbox.backend", "engine").set("sandbox.engine", &engine.address());
    import(desk.set("sandbox.spares", "false").start(), "debian", &debian(&[]));
    // It gives up if the audit socket is refused with the wrong error.
    let script = "/usr/sbin/groupadd --gid 4321 makers && getent group makers";
    let record = desk.json(["run", "debian", "--", "sh", "-c", script]);
    assert!(record["stdout"] == "makers:x:4321:\n" && record["sandbox"] == "engine", "{record:#}");
    check_gzip_of_a_shared_input(&desk, "debian");
}

#[test]
fn debians_groupadd_and_gzip_work_in_docker() {
    check_debians_tools(Kind::Docker);
}

#[test]
fn debians_groupadd_and_gzip_work_in_podman() {
    check_debians_tools(Kind::Podman);
}

#[test]
fn the_options_of_docker_run_reach_a_job_and_a_batch_that_is_handed_over() {
    let lab = Lab::new();
    let (laptop, [_desk]) = lab.laptop_with(["desk"]);
    let root = Tar::busybox().folder("app", 0o755).file("app/main.sh", "echo $PWD $(id -un) $*");
    let image =
        TestImage::of([root]).with("WorkingDir", "/app").with("Cmd", json!(["sh", "main.sh"]));
    import(&laptop, "app", &image);
    assert_eq!(laptop.sh("pitchin run app").ok().text(), "/app root");
    let options = "app -u app -w /tmp --entrypoint sh";
    assert_eq!(
        laptop.sh(&format!("pitchin run {options} -- /app/main.sh a")).ok().text(),
        "/tmp app a"
    );

    laptop.write("item", "");
    laptop.write("list.txt", "wanted\n");
    let step = "--setup-file list.txt --setup 'cp list.txt /kept'";
    let batch = format!("pitchin batch {options} {step} --via desk --each item");
    let ran = laptop.sh(&format!("{batch} -- -c 'sh /app/main.sh $(cat /kept; ls -A /work)'"));
    ran.ok().prints("/tmp app wanted item out");

    laptop.sh("pitchin run app -u ghost").exits(125).says("user names \"ghost\"");
    laptop.sh("pitchin run app -u a:b:c").exits(2).says("USER:GROUP");
    laptop.sh("pitchin run app --setup-file list.txt").exits(2).says("--setup <COMMAND>");
}

#[test]
fn a_set_up_step_runs_again_only_when_its_file_has_changed() {
    let desk = Lab::new().node("desk");
    import(desk.start(), "base", &TestImage::busybox());
    let step = "grep -v broken deps/list.txt >/kept && cat /proc/sys/kernel/random/uuid >>/kept";
    let options =
        ["run", "base", "--exclude=*.txt", "--setup-file=list.txt:deps/", "--setup", step];
    let run = |text: &str| {
        desk.write("list.txt", text);
        desk.run([&options[..], &["--", "sh", "-c", "ls -A; cat /kept"]].concat())
    };
    let first = run("one\n").ok().prints("out\none\n").text();
    assert!(first.starts_with("out\n"), "the job got the file: {first}");
    run("two\n").ok().prints("two\n");
    assert_eq!(run("one\n").ok().text(), first);

    run("broken\n").exits(125).says("the set-up step exited with 1");
    desk.write("list.txt", "fixed\n");
    desk.run(["retry", "last"]).ok().prints("fixed\n");
}
