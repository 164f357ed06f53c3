//! Reads NVIDIA's specification in the Container Device Interface (CDI), which lists the device
//! nodes, driver files and variables that a container needs to use each GPU.
//!
//! The specification's hooks are never run. They are host programs that would work on an untrusted
//! image, and several container escapes have come from that. The two that matter make links and
//! update the loader's cache, and [`Edits`] has the same effect as data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

/// NVIDIA's name for its GPUs.
pub(crate) const KIND: &str = "nvidia.com/gpu";
/// A specification in a later folder overrides one in an earlier folder.
const FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
/// NVIDIA's has about 20 KiB.
const MAX_BYTES: u64 = 4 << 20;
const REGENERATE: &str = "on that computer, run `nvidia-smi` to load the driver, and then \
                          `sudo nvidia-ctk cdi generate --output /etc/cdi/nvidia.yaml`";

/// Why a job cannot get its GPUs.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CdiError {
    #[error("the CDI specification has no GPU {0}; {REGENERATE}")]
    NoDevice(u32),
    #[error("the CDI specification lists {0:?}, which cannot be used: {1}; {REGENERATE}")]
    Stale(PathBuf, io::Error),
}

/// The specification of this computer's GPUs. The default has none.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    kind: String,
    devices: Vec<Device>,
    container_edits: ContainerEdits,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    container_edits: ContainerEdits,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerEdits {
    env: Vec<String>,
    device_nodes: Vec<DeviceNode>,
    mounts: Vec<Mount>,
    hooks: Vec<Hook>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceNode {
    path: PathBuf,
    host_path: Option<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: PathBuf,
    container_path: PathBuf,
}

#[derive(Debug, Deserialize)]
struct Hook {
    #[serde(default)]
    args: Vec<String>,
}

/// What a job needs in order to use its GPUs. Each map's keys are paths in the job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Edits {
    pub env: BTreeMap<String, String>,
    /// The host's device nodes.
    pub devices: BTreeMap<PathBuf, PathBuf>,
    /// The host's driver files.
    pub files: BTreeMap<PathBuf, PathBuf>,
    /// Symbolic links, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The folders whose files and links the loader must find, the preferred one first.
    pub library_folders: Vec<PathBuf>,
}

impl Spec {
    /// Reads it anew, since an upgrade of the driver replaces it. This blocks.
    pub fn find() -> Self {
        let files = FOLDERS.into_iter().flat_map(|folder| {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
            files.retain(|file| file.extension().is_some_and(|it| it == "yaml" || it == "json"));
            files.sort();
            files
        });
        let mut specs = files.rev().filter_map(|file| {
            let spec = Self::read(&file);
            spec.inspect_err(|error| tracing::warn!(?file, %error, "unreadable CDI file")).ok()
        });
        specs.find(|spec| spec.kind == KIND).unwrap_or_default()
    }

    /// JSON is YAML too.
    fn read(file: &Path) -> io::Result<Self> {
        yaml_serde::from_reader(io::Read::take(fs::File::open(file)?, MAX_BYTES))
            .map_err(io::Error::other)
    }

    /// How many whole GPUs there are. They are named by index, and again by other names.
    pub fn count(&self) -> u32 {
        (0..).find(|index| self.device(*index).is_none()).unwrap_or_default()
    }

    fn device(&self, index: u32) -> Option<&ContainerEdits> {
        let name = index.to_string();
        self.devices.iter().find(|device| device.name == name).map(|it| &it.container_edits)
    }

    /// What gives a job exactly the GPUs with these `indexes`.
    pub fn edits(&self, indexes: &[u32]) -> Result<Edits, CdiError> {
        let mut edits = Edits::default();
        for index in indexes {
            edits.add(self.device(*index).ok_or(CdiError::NoDevice(*index))?)?;
        }
        edits.add(&self.container_edits)?;
        edits.add_soname_links();
        Ok(edits)
    }
}

impl Edits {
    fn add(&mut self, listed: &ContainerEdits) -> Result<(), CdiError> {
        let stat = |path: &Path| fs::metadata(path).map_err(|it| CdiError::Stale(path.into(), it));
        let env = listed.env.iter().filter_map(|pair| pair.split_once('='));
        self.env.extend(env.map(|(name, value)| (name.into(), value.into())));
        for DeviceNode { path, host_path } in &listed.device_nodes {
            let source = host_path.as_ref().unwrap_or(path);
            stat(source)?;
            self.devices.insert(path.clone(), source.clone());
        }
        for Mount { host_path, container_path } in &listed.mounts {
            // These are the sockets of NVIDIA's daemons, which no computation needs.
            if container_path.starts_with("/run") || container_path.starts_with("/var/run") {
                continue;
            }
            stat(host_path)?;
            self.files.insert(container_path.clone(), host_path.clone());
        }
        for Hook { args } in &listed.hooks {
            let links = values(args, "--link").filter_map(|link| link.split_once("::"));
            self.links.extend(links.map(|(target, link)| (link.into(), target.into())));
            self.library_folders.extend(values(args, "--folder").map(PathBuf::from));
        }
        Ok(())
    }

    /// Programs ask for `libcuda.so.1`, while the specification lists only `libcuda.so.VERSION` and
    /// leaves the link to `ldconfig`. The host has that link beside the library already.
    fn add_soname_links(&mut self) {
        let paths: BTreeMap<_, _> =
            self.files.iter().map(|(path, source)| (source, path)).collect();
        let folders: BTreeSet<_> = paths.keys().filter_map(|source| source.parent()).collect();
        for entry in folders.into_iter().flat_map(fs::read_dir).flatten().flatten() {
            if let Ok(target) = fs::read_link(entry.path())
                && let Some(path) = paths.get(&entry.path().with_file_name(target))
            {
                self.links.insert(path.with_file_name(entry.file_name()), path.to_path_buf());
            }
        }
    }
}

/// The values of a hook's `option`, written as two words or with `=`.
fn values<'a>(args: &'a [String], option: &'a str) -> impl Iterator<Item = &'a str> {
    let apart = args.windows(2).filter(move |it| it[0] == option).map(|it| it[1].as_str());
    apart.chain(args.iter().filter_map(move |it| it.strip_prefix(option)?.strip_prefix('=')))
}
