//! Why a back end or a range of ids cannot be used on this computer. Each message gives the cause,
//! and then the step that the computer's owner can take.

use std::io;
use std::path::PathBuf;

/// The variable that names a guest's kernel.
pub(crate) const KERNEL_VARIABLE: &str = "PITCHIN_VM_KERNEL";
const GET_KVM: &str = "turn on virtualisation in the firmware and run `sudo usermod -aG kvm $USER`, \
                       or accept slow guests with `pitchin config set sandbox.vm emulated`";

/// Why the built-in back end is not offered.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BuiltinUnavailable {
    #[error("sandbox.backend is set to \"engine\"")]
    Off,
    #[cfg(not(target_os = "linux"))]
    #[error("it needs Linux; install and start Docker Desktop or Podman to run jobs here")]
    NotLinux,
    #[error(
        "it needs Linux {}.{}, and this is {release}; upgrade, or install Docker or Podman",
        needed.0, needed.1
    )]
    OldKernel { needed: (u32, u32), release: String },
    #[error(
        "user namespaces are switched off ({name} is 0); switch them on with: \
         echo {name}={value} | sudo tee -a /etc/sysctl.d/60-pitchin.conf && sudo sysctl -w {name}={value}"
    )]
    NamespacesOff { name: &'static str, value: u64 },
    #[error(
        "AppArmor lets only named programs use user namespaces ({cause}); name this one with: \
         echo '{}' | sudo tee /etc/apparmor.d/pitchin && sudo apparmor_parser -r /etc/apparmor.d/pitchin",
        profile.replace('\'', r"'\''")
    )]
    AppArmor { cause: io::Error, profile: String },
    #[error(
        "{cause} (Linux {release}); a container or a hardened service forbids the sandbox, so run \
         pitchin outside it, or install Docker or Podman"
    )]
    Forbidden { cause: io::Error, release: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why the built-in back end is offered for the `host` image alone.
#[derive(Debug, thiserror::Error)]
#[error(
    "the built-in sandbox runs only the host image: {0}; set PITCHIN_HOME to a folder on a local \
     file system such as ext4, or install Docker or Podman"
)]
pub(crate) struct NoImages(pub io::Error);

/// Why virtual machines are not offered.
#[derive(Debug, thiserror::Error)]
pub(crate) enum VmUnavailable {
    #[error("sandbox.vm is set to \"off\"")]
    Off,
    #[cfg(not(target_os = "linux"))]
    #[error("it needs Linux")]
    NotLinux,
    #[error("QEMU's microvm needs x86-64")]
    Architecture,
    #[error("/dev/kvm cannot be opened; {GET_KVM}")]
    NoKvm,
    #[error("under KVM, {0}; {GET_KVM}")]
    BrokenKvm(io::Error),
    #[error("{name} is not installed; on Debian or Ubuntu: sudo apt install {package}")]
    NoProgram { name: &'static str, package: &'static str },
    #[error(
        "there is no kernel in /boot for a guest; sudo apt install linux-image-cloud-amd64 (on \
         Ubuntu, linux-image-virtual), or unpack such a package and set {KERNEL_VARIABLE} to its vmlinuz"
    )]
    NoKernel,
    #[error("{KERNEL_VARIABLE} names no file: {0}")]
    NamedKernelMissing(io::Error),
    #[error("{KERNEL_VARIABLE} must name a file such as DIR/boot/vmlinuz-6.1.0-9-amd64")]
    NamedKernelMisplaced,
    #[error("{image} cannot be read ({cause}); sudo chmod a+r {image}")]
    UnreadableKernel { image: PathBuf, cause: io::Error },
    #[error("{name} in {folder} cannot be read ({cause}); run depmod")]
    NoModuleList { name: &'static str, folder: PathBuf, cause: io::Error },
    #[error("{image} has no {name} driver; set {KERNEL_VARIABLE} to a kernel that has")]
    NoDriver { image: PathBuf, name: &'static str },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why jobs have only one user.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoIdRange {
    #[cfg(not(target_os = "linux"))]
    #[error("it needs Linux")]
    NotLinux,
    #[error("the node runs in a container that has no ids to spare; run it outside")]
    InContainer,
    #[error("this program does not start the sandbox's helper processes")]
    NoHelper,
    #[error(
        "/etc/subuid and /etc/subgid give the node's user no range of {} ids; add one with: sudo apt \
         install uidmap && sudo usermod --add-subuids {first}-{last} --add-subgids {first}-{last} $USER",
        last - first + 1
    )]
    NoGrant { first: u64, last: u64 },
    #[error(transparent)]
    Io(#[from] io::Error),
}
