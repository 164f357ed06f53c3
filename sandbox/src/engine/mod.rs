//! The back end that hands a job to Docker or Podman, through the API that they share.
//!
//! It runs only images from the store, so it has no `host` image and never pulls. An engine is
//! trusted as the kernel is; a job is not, and neither is what the engine copies out of one.

mod addresses;
mod agent;
mod attempt;
mod client;
mod collect;
mod commit;
mod container;
mod disk;
mod error;
mod files;
mod gpus;
mod inventory;
mod launch;
mod os;
mod persistent;
mod pipes;
mod prepare;
mod probe;
mod project;
mod record;
mod request;
mod script;
mod seccomp;
mod spare;
mod start;
mod stop;
mod supervisor;
mod trial;
mod watch;
mod writable;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

pub use addresses::usual_addresses;
pub use client::{Client, EngineImage, Flavor};
pub use error::EngineError;
use protocol::ids::{Blake3, Sha256};
use protocol::job::Limit;
use protocol::text::printable;
use protocol::units::Bytes;
use tokio::sync::{Mutex, RwLock};

use self::error::Step;
use self::gpus::Gpus;
use crate::image::Stores;
use crate::{FileServer, Job, Options};

/// In a container's supervisor, or in this program's copy inside a container, never returns.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux has an agent"))]
pub(crate) fn reexec(files: FileServer) {
    supervisor::reexec();
    #[cfg(target_os = "linux")]
    agent::reexec(files);
}

/// An engine that is able to run this node's jobs.
pub(crate) struct Engine {
    client: Client,
    stores: Stores,
    state: PathBuf,
    /// Distinguishes this node's containers and images from those of other nodes.
    node: String,
    runtime: Option<String>,
    /// The engine's own folder, if it is on this computer's file system.
    disk: Option<PathBuf>,
    disk_reserve: Bytes,
    gpus: Option<Gpus>,
    id_mapping: writable::IdMapping,
    /// How many cores it has, which in a virtual machine are not this computer's.
    cores: usize,
    /// Its processor, as it names it.
    architecture: String,
    /// The limits that it is asked for. Until its trial, those that it says it can enforce.
    accepted_limits: Vec<Limit>,
    /// Those that the trial job found in its cgroup.
    pub hard_limits: Vec<Limit>,
    /// Held while an image is loaded.
    loading: Mutex<()>,
    /// Write-locked while images are removed, so that no job relies on one that is about to go.
    pruning: RwLock<()>,
    facts: Mutex<BTreeMap<Sha256, inventory::ImageFacts>>,
    keeps_spares: bool,
    spares: spare::Spares,
}

impl Engine {
    /// Finds the engine, and removes what this node left in it. [`Self::pass_trial`] comes next.
    pub async fn open(options: &Options, stores: Stores) -> Result<Self, EngineError> {
        let client = Client::find(&options.engine.addresses).await?;
        let info = client.api.info().await.step("describe itself")?;
        if !info.security_options.iter().flatten().any(|option| option.contains("name=seccomp")) {
            let advice =
                "the container engine cannot filter system calls; use a build with seccomp";
            return Err(EngineError::Rejection(advice.into()));
        }
        let runtime = options.engine.runtime.clone();
        if let Some(runtime) = &runtime {
            // Podman accepts the name, and then uses its default runtime anyway.
            let known = match client.flavor {
                Flavor::Docker => info.runtimes.iter().flatten().any(|(name, _)| name == runtime),
                Flavor::Podman => info.default_runtime.as_ref() == Some(runtime),
            };
            if !known {
                return Err(EngineError::Rejection(format!(
                    "`sandbox.runtime` names `{}`, which the container engine does not offer; add \
                     it to Docker's daemon.json, or make it the default in containers.conf",
                    printable(runtime)
                )));
            }
        }
        let offered = [
            (Limit::Cpus, info.cpu_cfs_quota),
            (Limit::Memory, info.memory_limit),
            (Limit::Processes, info.pids_limit),
        ];
        let state = options.state.canonicalize().step("open the sandbox's folder")?;
        let engine = Self {
            node: format!("{:.12}", Blake3::of(state.as_os_str().as_encoded_bytes())),
            disk: info.docker_root_dir.as_ref().map(PathBuf::from).filter(|folder| folder.is_dir()),
            disk_reserve: options.disk_reserve,
            gpus: Gpus::detect(client.flavor, &info).await,
            id_mapping: writable::IdMapping::of(&info),
            cores: info.ncpu.and_then(|count| count.try_into().ok()).unwrap_or(1),
            architecture: info.architecture.clone().unwrap_or_default(),
            hard_limits: Vec::new(),
            accepted_limits: offered
                .into_iter()
                .filter(|it| it.1 == Some(true))
                .map(|it| it.0)
                .collect(),
            loading: Mutex::default(),
            pruning: RwLock::default(),
            facts: Mutex::default(),
            keeps_spares: options.engine.spares && client.flavor == Flavor::Docker,
            spares: Mutex::default(),
            client,
            stores,
            state,
            runtime,
        };
        engine.sweep().await?;
        Ok(engine)
    }

    /// How many GPUs it can pass to jobs.
    pub fn gpus(&self) -> u32 {
        self.gpus.map_or(0, |gpus| gpus.count)
    }

    /// A folder on the disk that holds the container of `job`, or the engine's virtual machine.
    fn disk_of<'a>(&'a self, job: &'a Job) -> &'a Path {
        self.disk.as_deref().unwrap_or(&job.folder)
    }
}

/// A path for the script of `job` that no image has, and no job prints by chance.
fn script_path(job: &Job) -> String {
    format!("/.pitchin-{:016x}", RandomState::new().hash_one(&job.name))
}
