//! What a job cannot reach.

use std::fs;
use std::net::TcpListener;

use protocol::job::{Backend, Ending, Isolation};

use super::{has_users, outside};
use crate::bench::Bench;

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    (listener, port)
}

pub fn there_is_no_network(bench: &mut Bench) {
    let (_listener, port) = listen();
    assert_eq!(outside(&["dial", &port]), "dial worked\n");
    let script = format!("probe dial {port}; grep -v -e Iface -e ^lo /proc/net/route | wc -l");
    assert_eq!(bench.run_with(&script, |_| {}).ok(), "dial refused\n0\n");
}

pub fn the_network_can_be_asked_for(bench: &mut Bench) {
    let (_listener, port) = listen();
    let script = format!("probe dial {port}; grep -q localhost /etc/hosts");
    assert_eq!(bench.run_with(&script, |job| job.network = true).ok(), "dial worked\n");
}

pub fn there_are_no_host_files(bench: &mut Bench) {
    let neighbour = bench.job("").folder.join("work/input");
    let files = [bench.outside().join("public"), bench.setup.home.join("key"), neighbour];
    let script = r#"for file in "$@"; do
                        for root in '' /proc/1/root /proc/1/cwd/../../../../../../..; do
                            cat "$root$file" 2>/dev/null
                        done
                    done; true"#;
    let mut job = bench.job(script);
    job.command.push("sh".into());
    for file in &files {
        bench.write(file, 0o644, "secret\n");
        job.command.push(file.to_str().unwrap().into());
    }
    let unconfined = std::process::Command::new("sh").args(&job.command[1..]).output().unwrap();
    assert!(String::from_utf8_lossy(&unconfined.stdout).lines().count() >= files.len());
    assert_eq!(bench.run(&job).ok(), "");
}

pub fn a_mount_can_be_read_and_neither_written_nor_left(bench: &mut Bench) {
    let (folder, secret) = (bench.outside().join("offered"), bench.outside().join("beside"));
    bench.make_folder(&folder);
    bench.give(&folder, 0o777);
    bench.write(&folder.join("file"), 0o666, "shown\n");
    bench.write(&secret, 0o644, "secret\n");
    std::os::unix::fs::symlink(&secret, folder.join("absolute")).unwrap();
    std::os::unix::fs::symlink("../beside", folder.join("relative")).unwrap();
    let script = |at: &str| {
        format!(
            "cd {at}; {{ cat file absolute relative; touch new && echo wrote; }} 2>/dev/null; true"
        )
    };

    let attached = pitchin_sandbox::Attached {
        source: folder.clone().into(),
        path: "/work/in/data".into(),
        writable: false,
        owners: None,
    };
    assert_eq!(
        bench.run_with(&script("in/data"), |job| job.attached = vec![attached]).ok(),
        "shown\n"
    );
    let unconfined =
        std::process::Command::new("sh").args(["-c", &script(folder.to_str().unwrap())]).output();
    assert_eq!(unconfined.unwrap().stdout, b"shown\nsecret\nsecret\nwrote\n");
}

pub fn there_are_no_privileges(bench: &mut Bench) {
    let folder = bench.outside().join("mount-point");
    fs::create_dir(&folder).unwrap();
    let worked = "mount worked\nbpf worked\nkeys worked\nuserns worked\n";
    assert_eq!(outside(&["privileges", folder.to_str().unwrap()]), worked);
    let script = "probe privileges /tmp; grep -e CapEff -e CapBnd -e NoNewPrivs -e Seccomp: /proc/self/status
                  ls /proc | grep -c '^[0-9]' | { read count; test $count -lt 10; }";
    // Where there are other users, root has what `docker run` gives it, and `sudo` can work.
    // Elsewhere it can only ignore the modes of its own files, and `chroot`.
    let (capabilities, no_new) =
        if has_users(&bench.target) { (0xa804_25fb_u64, 0) } else { (0x4_0002, 1) };
    let status = format!(
        "CapEff:\t{capabilities:016x}\nCapBnd:\t{capabilities:016x}\nNoNewPrivs:\t{no_new}\nSeccomp:\t2\n"
    );
    assert_eq!(bench.run_with(script, |_| {}).ok(), worked.replace("worked", "refused") + &status);
}

pub fn a_refused_call_fails_as_programs_expect(bench: &mut Bench) {
    use libc::{EAFNOSUPPORT, ENOSYS, EPERM};
    let expected = format!(
        "audit {EAFNOSUPPORT}\npacket {EAFNOSUPPORT}\nunshare {EPERM}\nrecent {ENOSYS}\nunknown {ENOSYS}\n"
    );
    assert!(outside(&["errors"]).contains(&format!("unshare 0\nrecent {}\n", libc::EBADF)));
    assert_eq!(bench.run_with("probe errors", |_| {}).ok(), expected);
}

pub fn a_32_bit_program_is_held_as_tightly_or_named(bench: &mut Bench) {
    assert_eq!(outside(&["narrow"]), "getpid worked\nuserns worked\n");
    for lent in [false, true] {
        let done = bench.run_with("exec probe narrow", |job| job.lent = lent);
        if lent || bench.target.backend == Backend::Engine {
            assert!(done.ended(Ending::Exited(159)).stderr.contains("32-bit program"));
        } else {
            assert_eq!(done.ok(), "getpid worked\nuserns refused\n");
        }
    }
}

/// The `host` image has the libraries that it needs, so only the sandbox can stop it.
pub fn the_nodes_program_cannot_be_run(bench: &mut Bench) {
    let command = ["/proc/self/exe", "--list"];
    assert!(
        std::process::Command::new(command[0]).arg(command[1]).output().unwrap().status.success()
    );
    let done =
        bench.run_with("", |job| (job.image, job.command) = (None, command.map(Into::into).into()));
    assert!(matches!(done.report.ending, Ending::CommandNotFound(_)), "{done:?}");
    let script =
        "cat /proc/1/exe /proc/1/environ /proc/1/fd/* 2>/dev/null | wc -c; ls /proc/self/fd";
    assert_eq!(bench.run_with(script, |_| {}).ok(), "0\n0\n1\n2\n3\n");
}

pub fn a_vm_job_runs_no_other_way(bench: &mut Bench) {
    let done = bench.run_with("echo ran", |job| job.isolation = Isolation::Vm);
    assert!(matches!(&done.report.ending, Ending::Fault(why) if why.contains("no vm sandbox")));
    assert!(!done.started && done.stdout.is_empty() && done.report.backend.is_none());
}

pub fn a_guest_is_not_emulated_unless_that_was_asked_for(bench: &mut Bench) {
    bench.offer_guest_parts();
    let why = bench.abilities().why_missing(Backend::Vm).unwrap();
    assert!(why.contains("kvm") && why.contains("sandbox.vm emulated"), "{why}");
    a_vm_job_runs_no_other_way(bench);
}

pub fn a_guest_has_its_own_kernel_and_no_network_device(bench: &mut Bench) {
    let boot = "/proc/sys/kernel/random/boot_id";
    let seen = bench.run_with(&format!("cat {boot}"), |_| {}).ok();
    assert!(seen.len() > 32 && seen != fs::read_to_string(boot).unwrap());
    let refused = bench.run_with("true", |job| job.network = true).report.ending;
    assert!(matches!(&refused, Ending::Input(why) if why.contains("no network")), "{refused:?}");
}
