//! Inputs that arrive as hard links to a stored copy.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use protocol::job::{Backend, Ending};
use protocol::units::Bytes;

use crate::bench::Bench;

const NAMES: [&str; 5] = ["changed", "data/moved", "gone", "read", "replaced"];

/// Whether the home cannot clone a file, and the kernel can do without a copy all the same.
fn needs_and_has_stubs(bench: &Bench) -> bool {
    let [from, to] = [(); 2].map(|()| tempfile::tempfile_in(&bench.setup.home).unwrap());
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|it| it.parse().ok()).collect();
    rustix::fs::ioctl_ficlone(to, from).is_err() && version >= vec![6, 16]
}

/// The built-in sandbox copies small ones, and has other ways for large ones.
pub fn a_shared_input_acts_as_the_jobs_own_file(bench: &mut Bench) {
    let is_builtin = bench.target.backend == Backend::Builtin;
    for size in [1000].into_iter().chain(is_builtin.then_some(20 << 20)) {
        let stored = bench.setup.home.join(format!("stored-{size}"));
        bench.write(&stored, 0o640, vec![b'x'; size]);
        let time = UNIX_EPOCH + Duration::from_secs(1_000_000);
        fs::File::open(&stored).unwrap().set_modified(time).unwrap();

        let script = "set -e; stat -c '%h %u %a %Y' read; head -c 1 read; echo
                      echo more >> changed; chmod 600 changed; mv data/moved out; rm gone replaced
                      ln -s /etc/passwd replaced; grep ' /work overlay ' /proc/mounts | wc -l >&2";
        let mut job = bench.job(script);
        job.image = Some(bench.image("app"));
        job.get = ["changed", "gone", "read"].map(Into::into).into();
        job.limits.disk = Bytes::mib(8);
        let work = job.folder.join("work");
        bench.make_folder(&work.join("data"));
        NAMES.iter().for_each(|name| fs::hard_link(&stored, work.join(name)).unwrap());

        let done = bench.run(&job).ended(Ending::Exited(0));
        assert_eq!(done.text(), "1 70 640 1000000\nx\n");
        let is_overlaid = size > 1000 && needs_and_has_stubs(bench);
        assert_eq!(done.stderr, if is_overlaid { "1\n" } else { "0\n" });
        let length = |name| done.out.join(name).metadata().ok().map(|it| it.len() as usize);
        let lengths = ["changed", "moved", "read", "gone"].map(length);
        assert_eq!(lengths, [Some(size + 5), Some(size), Some(size), None]);
        assert!(fs::read(done.out.join("moved")).unwrap() == vec![b'x'; size]);
        let after = stored.metadata().unwrap();
        let facts = (after.len(), after.mode() & 0o777, after.uid(), after.modified().unwrap());
        assert_eq!(facts, (size as u64, 0o640, bench.setup.user, time));
        assert_ne!(done.out.join("read").metadata().unwrap().ino(), after.ino());
    }
}
