//! Turns a freshly booted kernel into a computer that can run the built-in sandbox.

use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::mount::MountFlags;
use rustix::process::{Resource, Rlimit};

use super::MODULES;
use crate::step::Step;

/// `MODULE_INIT_COMPRESSED_FILE`: the kernel unpacks the module itself.
const COMPRESSED: i32 = 4;

pub(super) fn set_up() -> io::Result<()> {
    // No process can pivot away from the initramfs itself, but it can from a mount of it.
    fs::create_dir_all("/root")?;
    rustix::mount::mount_bind("/", "/root").step("bind the initramfs")?;
    std::env::set_current_dir("/root")?;
    rustix::mount::mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    for (kind, path) in
        [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys"), ("cgroup2", "/sys/fs/cgroup")]
    {
        mount(kind, kind, path, c"").step(format_args!("mount {path}"))?;
    }
    let most = Some(1 << 20);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

    let mut modules: Vec<_> =
        fs::read_dir(MODULES).into_iter().flatten().flatten().map(|it| it.path()).collect();
    modules.sort();
    modules.iter().try_for_each(|path| {
        let flags = if path.extension().is_some_and(|it| it == "ko") { 0 } else { COMPRESSED };
        let loaded = rustix::system::finit_module(File::open(path)?, c"", flags);
        loaded.step(format_args!("load {}", path.display()))
    })
}

/// Tells the host of an error that came before any port was open.
pub(super) fn complain(error: &io::Error) {
    // If even this fails, the host reports the kernel's panic.
    let _ = fs::write("/dev/kmsg", format!("<0>{error}\n"));
}

/// Opens the serial port called `name`.
pub(super) fn port(name: &str) -> io::Result<File> {
    when_there(|| {
        let mut ports = fs::read_dir("/sys/class/virtio-ports")?.flatten();
        let port = ports.find(|port| {
            fs::read_to_string(port.path().join("name")).is_ok_and(|it| it.trim() == name)
        });
        let device = Path::new("/dev").join(port.ok_or(io::ErrorKind::NotFound)?.file_name());
        File::options().read(true).write(true).open(device)
    })
}

/// What a job deletes goes back to the host at once.
pub(super) fn mount_disk(path: &str) -> io::Result<()> {
    when_there(|| mount("/dev/vda", "ext4", path, c"discard,noinit_itable,nobarrier"))
}

fn mount(source: &str, kind: &str, path: &str, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(path)?;
    Ok(rustix::mount::mount(source, path, kind, MountFlags::empty(), options)?)
}

/// A device appears a moment after its driver has loaded. The host bounds the wait.
fn when_there<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                std::thread::sleep(Duration::from_millis(2))
            }
            result => return result,
        }
    }
}
