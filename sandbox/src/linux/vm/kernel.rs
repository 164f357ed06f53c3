//! Finds a kernel for guests among those installed on this computer, and the modules that it needs.

use crate::unavailable::{KERNEL_VARIABLE, VmUnavailable};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// What a guest uses, whether built in or as a module.
const NEEDED: [&str; 6] =
    ["virtio_mmio", "virtio_blk", "virtio_console", "ext4", "fuse", "overlay"];

/// Some kernels' ext4 asks for it when it mounts, though no list of dependencies says so.
const WANTED: &str = "crc32c_generic";

/// A kernel that can run a guest.
#[derive(Debug)]
pub(super) struct Kernel {
    pub image: PathBuf,
    /// In the order in which they must be loaded.
    pub modules: Vec<PathBuf>,
}

impl Kernel {
    /// The error says why the likeliest kernel will not do, and what to install.
    pub fn find() -> Result<Self, VmUnavailable> {
        let Some(named) = std::env::var_os(KERNEL_VARIABLE) else {
            return Self::best_under(Path::new("/"));
        };
        let image = fs::canonicalize(named).map_err(VmUnavailable::NamedKernelMissing)?;
        match (image.ancestors().nth(2), release_of(&image)) {
            (Some(root), Some(release)) => {
                Self::check(image.clone(), &root.join("lib/modules").join(release))
            }
            _ => Err(VmUnavailable::NamedKernelMisplaced),
        }
    }

    fn best_under(root: &Path) -> Result<Self, VmUnavailable> {
        let releases = fs::read_dir(root.join("lib/modules")).into_iter().flatten().flatten();
        let mut candidates: Vec<_> = releases
            .filter_map(|modules| {
                let release = modules.file_name().into_string().ok()?;
                let places =
                    [root.join(format!("boot/vmlinuz-{release}")), modules.path().join("vmlinuz")];
                Some((rank(&release), places.into_iter().find(|it| it.exists())?, modules.path()))
            })
            .collect();
        candidates.sort();
        let mut checked =
            candidates.into_iter().rev().map(|(_, image, modules)| Self::check(image, &modules));
        let first = checked.next().unwrap_or(Err(VmUnavailable::NoKernel));
        first.or_else(|why| checked.find_map(Result::ok).ok_or(why))
    }

    fn check(image: PathBuf, folder: &Path) -> Result<Self, VmUnavailable> {
        File::open(&image)
            .map_err(|cause| VmUnavailable::UnreadableKernel { image: image.clone(), cause })?;
        let list = |name| {
            fs::read_to_string(folder.join(name)).map_err(|cause| VmUnavailable::NoModuleList {
                name,
                folder: folder.into(),
                cause,
            })
        };
        let (built_in, dependencies) = (list("modules.builtin")?, list("modules.dep")?);
        let mut modules = Vec::new();
        for name in [WANTED].into_iter().chain(NEEDED) {
            let mut lines = dependencies.lines().filter_map(|line| line.split_once(':'));
            if let Some((module, needs)) = lines.find(|(module, _)| is_module(module, name)) {
                for path in needs.split_whitespace().rev().chain([module]).map(|it| folder.join(it))
                {
                    if !modules.contains(&path) {
                        modules.push(path);
                    }
                }
            } else if name != WANTED && !built_in.lines().any(|module| is_module(module, name)) {
                return Err(VmUnavailable::NoDriver { image, name });
            }
        }
        Ok(Self { image, modules })
    }
}

fn release_of(image: &Path) -> Option<&str> {
    image.file_name()?.to_str()?.strip_prefix("vmlinuz-")
}

/// Kernels made for guests boot fastest. After that, the newest.
fn rank(release: &str) -> (bool, Vec<u32>) {
    let numbers = release.split(|it: char| !it.is_ascii_digit()).flat_map(str::parse);
    (release.contains("cloud") || release.contains("kvm"), numbers.collect())
}

fn is_module(path: &str, name: &str) -> bool {
    path.rsplit('/')
        .next()
        .and_then(|file| file.split_once(".ko"))
        .is_some_and(|(stem, _)| stem.replace('-', "_") == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn install(root: &Path, release: &str, dependencies: &str) {
        let modules = root.join("lib/modules").join(release);
        fs::create_dir_all(&modules).unwrap();
        fs::create_dir_all(root.join("boot")).unwrap();
        fs::write(root.join(format!("boot/vmlinuz-{release}")), "").unwrap();
        fs::write(
            modules.join("modules.builtin"),
            "a/ext4.ko\na/fuse.ko\na/overlay.ko\na/virtio_console.ko",
        )
        .unwrap();
        fs::write(modules.join("modules.dep"), dependencies).unwrap();
    }

    #[test]
    fn the_newest_kernel_with_every_driver_is_chosen_and_each_lack_is_named() {
        let root = tempfile::tempdir().unwrap();
        let find = || Kernel::best_under(root.path());
        assert!(find().unwrap_err().to_string().contains("apt install linux-image-cloud-amd64"));
        install(root.path(), "6.12.0-1", "d/virtio_blk.ko:");
        assert!(find().unwrap_err().to_string().contains("has no virtio_mmio driver"));

        let whole =
            "d/virtio_blk.ko.xz: d/virtio.ko.xz\nd/virtio-mmio.ko.xz: d/ring.ko.xz d/virtio.ko.xz";
        install(root.path(), "6.9.0-1", whole);
        install(root.path(), "6.10.0-1", whole);
        let kernel = find().unwrap();
        assert!(kernel.image.ends_with("vmlinuz-6.10.0-1"));
        let order: Vec<_> = kernel.modules.iter().map(|path| path.file_name().unwrap()).collect();
        assert_eq!(order, ["virtio.ko.xz", "ring.ko.xz", "virtio-mmio.ko.xz", "virtio_blk.ko.xz"]);
    }
}
