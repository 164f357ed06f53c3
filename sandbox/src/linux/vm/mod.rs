//! The vm back end: one QEMU microvm for each job, with no network device.
//!
//! The guest's first process is this same program. It runs the job in the built-in sandbox, on the
//! guest's own kernel, so the contract is the same by construction. The guest has a scratch disk
//! and two serial ports: one carries inputs, logs and results, and on the other it reads its root
//! file system. The host never mounts what a guest has written, and trusts nothing that it says.

mod boot;
mod copy;
pub(super) mod guest;
mod kernel;
mod qemu;
mod run;
mod share;
mod talk;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use protocol::job::{Backend, Ending, Isolation};
pub(super) use run::supervise;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::trial::Trial;
use super::{Site, supervisor};
use crate::image::Root;
use crate::pool::Control;
use crate::process::Purpose;
use crate::step::blocking;
use crate::unavailable::VmUnavailable;
use crate::{Io, Job, Report, VmChoice};

/// How long a guest may take to boot. Under KVM it takes a fraction of a second, or, on some
/// nested hosts that offer KVM, for ever.
const KVM_TRIAL: Duration = Duration::from_secs(20);
const BOOT: Duration = Duration::from_secs(180);

/// What a guest is made from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Machine {
    qemu: OsString,
    mke2fs: OsString,
    kernel: OsString,
    initramfs: OsString,
    kvm: bool,
    boot_time: Duration,
}

/// The vm back end, once a guest has really booted.
pub(crate) struct Vm {
    site: Arc<Site>,
    machine: Machine,
}

impl Vm {
    /// Boots a guest and runs an image job in it. The error is the cause, with the step that fixes it.
    pub async fn probe(site: Arc<Site>, choice: VmChoice) -> Result<Self, VmUnavailable> {
        let kvm = rustix::fs::access("/dev/kvm", rustix::fs::Access::WRITE_OK).is_ok();
        match choice {
            VmChoice::Off => return Err(VmUnavailable::Off),
            _ if !cfg!(target_arch = "x86_64") => return Err(VmUnavailable::Architecture),
            VmChoice::Auto if !kvm => return Err(VmUnavailable::NoKvm),
            VmChoice::Auto | VmChoice::Emulated => {}
        }
        let folder = site.state.join("vm");
        let machine = blocking(move || Ok(Machine::assemble(folder))).await;
        let mut vm = Self { site, machine: machine?? };
        if kvm {
            (vm.machine.kvm, vm.machine.boot_time) = (true, KVM_TRIAL);
            let booted = vm.try_boot().await;
            (vm.machine.kvm, vm.machine.boot_time) = (booted.is_ok(), BOOT);
            match booted {
                Ok(()) => return Ok(vm),
                Err(why) if choice == VmChoice::Auto => {
                    return Err(VmUnavailable::BrokenKvm(why));
                }
                Err(_) => {}
            }
        }
        vm.try_boot().await?;
        Ok(vm)
    }

    async fn try_boot(&self) -> std::io::Result<()> {
        let trial = Trial::on_image(&self.site, "vm-probe", Isolation::Vm).await?;
        let control = Control::alone(CancellationToken::new());
        let report = self.run(&trial.job, &Root::Host, Io::discard(), &control).await;
        trial.judge_image(report).await
    }

    /// Runs `job` in a guest of its own.
    pub async fn run(&self, job: &Job, root: &Root, io: Io, control: &Control) -> Report {
        if job.network || !job.gpus.is_empty() {
            let advice = "a virtual machine has no network and no GPU, and the job asks for one";
            return Report::unstarted(Ending::Input(advice.into()), Some(Backend::Vm));
        }
        let machine = Some(self.machine.clone());
        supervisor::run(&self.site, job, (root, Purpose::Job), machine, io, control)
            .await
            .finish()
            .await
    }
}

impl Machine {
    /// Finds the parts, and writes what a guest boots from into `folder`.
    fn assemble(folder: PathBuf) -> Result<Self, VmUnavailable> {
        let program = |name: &'static str, package| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            let folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
            let found = folders.map(|it| it.join(name)).find(|it| it.is_absolute() && it.is_file());
            found.ok_or(VmUnavailable::NoProgram { name, package })
        };
        let qemu = program("qemu-system-x86_64", "qemu-system-x86")?.into();
        let mke2fs = program("mke2fs", "e2fsprogs")?.into();
        let [kernel, initramfs] = boot::write(&folder, &kernel::Kernel::find()?)?.map(Into::into);
        Ok(Self { qemu, mke2fs, kernel, initramfs, kvm: false, boot_time: BOOT })
    }
}
