//! What a job finds around it, and what comes back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use protocol::job::Ending;

use crate::bench::Bench;

pub fn ordinary_programs_work(bench: &mut Bench) {
    let script = r#"set -e
        probe comforts
        echo "$PWD $(ls) $(id -un) $FROM_IMAGE ${CONTRACT_NODE-unset}"
        test $$ != 1
        head -c 3 /dev/urandom | wc -c
        echo out > /dev/stdout; echo err > /dev/stderr; echo gone > /dev/null
        for folder in /tmp /dev/shm / /etc; do echo kept > $folder/file; cat $folder/file; done
        printf '#!/bin/sh\necho script' > /tmp/script; chmod +x /tmp/script; /tmp/script
        mkdir /tmp/a; mv /tmp/script /tmp/a; ln /tmp/a/script /tmp/again
        probe fill allocated /tmp/room 2 0
        grep -q localhost /etc/hosts
        yes | head -1
        cat"#;
    let done = bench.run_with(script, |_| {});
    assert_eq!((done.started, done.stderr.as_str()), (true, "err\n"));
    let expected = "thread worked\nterminal worked\nloopback worked\n/work out root yes unset\n3\nout\n\
                    kept\nkept\nkept\nkept\nscript\ny\n";
    assert_eq!(done.ok(), expected);
    let again = bench.run_with("ls /tmp /dev/shm; ls /file /etc/file", |_| {});
    assert_eq!(again.ended(Ending::Exited(1)).text(), "/dev/shm:\n\n/tmp:\n");
}

pub fn the_images_command_and_user_hold(bench: &mut Bench) {
    assert_eq!(bench.run_with("", |job| job.command.clear()).ok(), "own\n");
    let mut job = bench.job("echo $(id -u) $(id -g) $HOME $FROM_IMAGE");
    job.command.remove(0);
    job.image = Some(bench.image("app"));
    job.env.insert("FROM_IMAGE".into(), "overridden".into());
    assert_eq!(bench.run(&job).ok(), "70 71 /srv overridden\n");

    let image = Some(bench.image("ghost"));
    let refused = bench.run_with("true", |job| job.image = image).report.ending;
    assert!(matches!(&refused, Ending::Image(why) if why.contains("ghost")), "{refused:?}");
}

pub fn inputs_are_writable_and_outputs_come_back(bench: &mut Bench) {
    let script = "set -e; stat -c '%a %Y' data/in; echo more >> data/in; mv data/in out/; ./tool
                  mkdir out/empty; ln -s in out/link; cp tool out/; cat /dev/stdin";
    let mut job = bench.job(script);
    job.image = Some(bench.image("app"));
    let work = job.folder.join("work");
    bench.make_folder(&work.join("data"));
    bench.write(&work.join("data/in"), 0o600, "some\n");
    let input = fs::File::open(work.join("data/in")).unwrap();
    input.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000)).unwrap();
    bench.write(&work.join("tool"), 0o700, "#!/bin/sh\necho ran > out/'a b'");
    let bytes: Vec<u8> = (0..200_000_u32).map(|number| (number % 251) as u8).collect();
    job.stdin = Some(job.folder.join("stdin"));
    bench.write(&job.folder.join("stdin"), 0o600, &bytes);

    let done = bench.run(&job).ended(Ending::Exited(0));
    assert!(done.stdout == [b"600 1000000\n".as_slice(), &bytes].concat(), "stdout differs");
    let read = |name| fs::read_to_string(done.out.join(name)).unwrap();
    assert_eq!([read("in"), read("a b")], ["some\nmore\n", "ran\n"]);
    assert_eq!(fs::read_link(done.out.join("link")).unwrap(), Path::new("in"));
    assert!(done.out.join("empty").is_dir());
    let tool = done.out.join("tool").metadata().unwrap();
    assert!(tool.mode() & 0o100 != 0 && (bench.target.root || tool.uid() == bench.setup.user));
}

/// The bench has the node remove each folder after the case.
pub fn whatever_a_job_leaves_can_be_removed(bench: &mut Bench) {
    let kept = bench.setup.home.join("kept");
    bench.write(&kept, 0o600, "");
    let script = "set -e; probe nest 2100; cd /tmp; probe nest 50; cd /work
                  ln -s \"$THE_HOME\" out/home; mkdir out/shut; touch out/shut/file out/setuid
                  chmod 4755 out/setuid; chmod 0 out/shut out /work";
    let home = bench.setup.home.to_str().unwrap().to_owned();
    let done = bench.run_with(script, |job| drop(job.env.insert("THE_HOME".into(), home)));
    let out = done.ended(Ending::Exited(0)).out;
    assert!(out.join("shut/file").exists());
    for folder in [out.as_path(), out.parent().unwrap()] {
        assert_eq!(folder.metadata().unwrap().mode() & 0o700, 0o700);
    }
    let mounted = out.join("mounted");
    fs::create_dir(&mounted).unwrap();
    rustix::mount::mount_bind(&bench.setup.home, &mounted).unwrap();
    pitchin_sandbox::remove_folder(&mounted).unwrap();
    assert!(kept.exists() && !mounted.exists());
}

pub fn the_host_image_has_programs_and_no_secrets(bench: &mut Bench) {
    // It stands in for a home that is kept under /usr.
    let hidden = Path::new("/usr/sbin");
    assert!(hidden.read_dir().unwrap().count() > 0 && Path::new("/etc/shadow").exists());
    bench.kill_node();
    bench.setup.hidden = vec![hidden.into()];
    let script = format!(
        "set -e; echo one two | awk '{{ print $2 }}'; id -un; touch ~/file /file; ls -A {}
         bash -c 'cat <(echo fd)'; getent hosts localhost | wc -l; wc -l < /etc/passwd
         ! touch /usr/file 2>/dev/null || exit 1
         for path in /home /root /run /etc/shadow /etc/ssh /etc/ssl/private /etc/machine-id \
                     /sys/class/dmi /sys/class/net/e* /sys/class/block/* /sys/firmware; do
             test ! -e $path || echo $path
         done",
        hidden.display()
    );
    assert!(bench.abilities().host_image);
    assert_eq!(bench.run_with(&script, |job| job.image = None).ok(), "two\njob\nfd\n1\n3\n");
}
