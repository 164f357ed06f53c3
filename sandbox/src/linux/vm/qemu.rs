//! Starts the QEMU process of one guest: unprivileged, under its own seccomp filter, and in a cgroup
//! that holds even a guest whose kernel the job has taken over.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use protocol::job::Limits;
use protocol::text::printable;
use protocol::units::{Bytes, Cpus};
use rustix::io::FdFlags;
use rustix::process::Signal;

use super::{Machine, guest};
use crate::linux::supervisor::Plan;
use crate::linux::sys;
use crate::step::Step;

/// The guest's kernel and pitchin in it need at least this much, and QEMU as much again.
const OVERHEAD: Bytes = Bytes::mib(192);
/// What the guest's kernel has taken by the time that it unpacks the initramfs.
const KERNEL: Bytes = Bytes::mib(80);

/// A running guest. Dropping it pulls the plug.
pub(super) struct Qemu {
    process: Child,
    console: PipeReader,
}

/// The host's ends of a guest's serial ports.
pub(super) struct Ports {
    pub job: UnixStream,
    pub files: UnixStream,
}

impl Qemu {
    /// Boots a guest whose disk has room for `content`. No other thread may exist yet.
    pub fn start(plan: &Plan, machine: &Machine, content: Bytes) -> io::Result<(Self, Ports)> {
        let disk = make_disk(plan, machine, content).step("make the guest's disk")?;
        let (kernel, initramfs) = (File::open(&machine.kernel)?, File::open(&machine.initramfs)?);
        let ((job, job_port), (files, files_port)) = (UnixStream::pair()?, UnixStream::pair()?);
        // The kernel holds the archive while it unpacks it, into at most half of what is left.
        let to_boot = KERNEL + Bytes(initramfs.metadata()?.len().saturating_mul(3));
        // QEMU gets open files, since it may be a user who cannot reach the node's home.
        let handed =
            [disk.as_fd(), kernel.as_fd(), initramfs.as_fd(), job_port.as_fd(), files_port.as_fd()];
        handed.iter().try_for_each(|file| rustix::io::fcntl_setfd(file, FdFlags::empty()))?;
        let [disk, kernel, initramfs, job_port, files_port] = handed.map(|file| file.as_raw_fd());

        let most_cores = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let cores = plan.limits.cpus.0.div_ceil(1000).clamp(1, most_cores.min(128));
        let memory = plan.limits.memory + Bytes(plan.limits.memory.0 / 32) + OVERHEAD.max(to_boot);
        let (cpus, processes) = (Cpus::cores(cores) + Cpus(500), cores + 128);
        let limits = Limits { cpus, memory: memory + OVERHEAD, processes, ..plan.limits };
        plan.cgroup.create(&limits, plan.lent)?;

        let processor = if machine.kvm {
            "-accel kvm -cpu host"
        } else {
            "-accel tcg,tb-size=64 -cpu max,la57=off"
        };
        let options = format!(
            "-machine microvm,acpi=on,rtc=on,pit=on,pic=on,x-option-roms=on {processor} -smp {cores} -m {mebibytes}M \
             -nodefaults -no-user-config -no-reboot -display none -serial stdio \
             -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny \
             -kernel /dev/fd/{kernel} -initrd /dev/fd/{initramfs} \
             -drive id=disk,if=none,file=/dev/fd/{disk},format=raw,cache=unsafe,discard=unmap \
             -device virtio-blk-device,drive=disk -device virtio-serial-device,max_ports=3 \
             -chardev socket,id=job,fd={job_port} -device virtserialport,chardev=job,name={job_name} \
             -chardev socket,id=files,fd={files_port} -device virtserialport,chardev=files,name={files_name}",
            mebibytes = memory.0 >> 20,
            job_name = guest::JOB_PORT,
            files_name = guest::FILES_PORT,
        );
        let (console, printed) = io::pipe()?;
        let mut command = Command::new(&machine.qemu);
        command.args(options.split(' ')).arg("-append").arg(kernel_options(machine));
        command.current_dir("/").stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed);
        confine(&mut command, plan, machine);
        let process = command.spawn().step("start QEMU")?;
        Ok((Self { process, console }, Ports { job, files }))
    }

    /// The host's memory that the guest has touched so far, with QEMU's own.
    pub fn memory_in_use(&self) -> Bytes {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()));
        let status = status.unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        let kibibytes = line.and_then(|it| it.split_whitespace().next()?.parse::<u64>().ok());
        Bytes(kibibytes.unwrap_or(0) << 10)
    }

    /// Ends the guest, and gives the first line that QEMU or the guest's kernel printed.
    pub fn stop(&mut self) -> Option<String> {
        self.process.kill().and_then(|()| self.process.wait()).ok()?;
        let mut printed = Vec::new();
        (&mut self.console).take(16 << 10).read_to_end(&mut printed).ok()?;
        let printed = String::from_utf8_lossy(&printed);
        let line = printed
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty() && !line.contains("warning"))?;
        Some(printable(&line.chars().take(200).collect::<String>()))
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.stop();
    }
}

fn kernel_options(machine: &Machine) -> String {
    let common = "console=ttyS0 loglevel=1 panic=-1 reboot=t edd=off no_timer_check cgroup_no_v1=all \
                  i8042.noaux i8042.nokbd cryptomgr.notests random.trust_cpu=on";
    // An emulated guest cannot time its own clock on a busy host, and then never boots.
    let clock = if machine.kvm {
        String::new()
    } else {
        format!(" tsc=reliable tsc_early_khz={}", sys::counter_khz())
    };
    format!("{common} rdinit={}{clock}", guest::NAME)
}

/// The file is sparse, and its size is a hard cap on all that the guest can write.
fn make_disk(plan: &Plan, machine: &Machine, content: Bytes) -> io::Result<File> {
    let scratch = Path::new(&plan.folder).join("scratch");
    fs::create_dir(&scratch)?;
    let disk = File::create_new(scratch.join("disk"))?;
    disk.set_len((content + Bytes(content.0 / 8) + Bytes::mib(64)).0 & !0xfff)?;
    let options = "-q -F -t ext4 -b 4096 -i 4096 -m 0 -O ^has_journal,^resize_inode,sparse_super2 \
                   -E nodiscard,lazy_itable_init=1,num_backup_sb=0 disk";
    let mut mke2fs = Command::new(&machine.mke2fs);
    let made =
        mke2fs.args(options.split(' ')).current_dir(scratch).stdin(Stdio::null()).output()?;
    if !made.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&made.stderr).trim().to_owned()));
    }
    if let Some((uid, gid)) = plan.container.borrowed {
        std::os::unix::fs::fchown(&disk, Some(uid), Some(gid))?;
    }
    Ok(disk)
}

fn confine(command: &mut Command, plan: &Plan, machine: &Machine) {
    let (cgroup, borrowed, lent) = (plan.cgroup.clone(), plan.container.borrowed, plan.lent);
    let kvm_group =
        fs::metadata("/dev/kvm").ok().map(|it| it.gid()).filter(|gid| machine.kvm && *gid != 0);
    let supervisor = rustix::process::getpid();
    sys::before_exec(command, move || {
        cgroup.join()?;
        fs::write("/proc/self/oom_score_adj", "1000")?;
        lent.then(sys::give_way).transpose()?;
        borrowed.map(|user| sys::become_user(user, kvm_group)).transpose()?;
        rustix::thread::set_no_new_privs(true)?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let orphaned = rustix::process::getppid() != Some(supervisor);
        if orphaned { Err(io::ErrorKind::NotFound.into()) } else { Ok(()) }
    });
}
