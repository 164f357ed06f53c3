//! The fields that jobs and workspaces share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::num::NonZeroU32;
use std::path::{MAIN_SEPARATOR, Path, PathBuf};
use std::time::Duration;

use protocol::files::SETUP_FOLDER;
use protocol::job::{AllowedHost, Attachment, Launch, Wants};
use protocol::units::{Bytes, Cpus};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{MAX_MS, absolute, usage};
use crate::jobs::{Input, Out, Submit, Terms};
use crate::schema::refusal;
use crate::{Error, ErrorKind};

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Sandbox {
    /// A container image. By default `host`, which has the programs installed on the worker.
    image: Option<String>,
    /// What goes into /work.
    #[schemars(length(max = 10_000))]
    files: Vec<File>,
    /// Globs of the files to leave out.
    #[schemars(length(max = 10_000))]
    exclude: Vec<String>,
    /// Whether to leave out what git ignores.
    gitignore: bool,
    /// A shell command that runs on the image first, with network access. The result is cached.
    setup: Option<String>,
    /// The files that `setup` can read. It runs again when one of them changes.
    #[schemars(length(max = 100))]
    setup_files: Vec<SetupFile>,
    /// Environment variables.
    env: BTreeMap<String, String>,
    /// `USER[:GROUP]` of the image, by name or number.
    user: Option<String>,
    /// The folder to start in. By default /work.
    workdir: Option<String>,
    /// Whether it may use the worker's whole network.
    network: bool,
    /// The `HOST[:PORT]` that it may reach through a proxy. `*.example.org` matches subdomains.
    allow_hosts: Vec<String>,
    /// Folders that the worker offers in its settings `mounts.NAME`.
    #[schemars(length(max = 16))]
    mounts: Vec<Folder>,
    /// The name of the only computer that may run it.
    on: Option<String>,
    limits: Limits,
}

/// A file or a folder. Give one of `path` and `file_id`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
struct File {
    /// An absolute path on this computer.
    path: Option<String>,
    /// A file in the store.
    file_id: Option<String>,
    /// Its path under /work, or `.` for a folder's contents. By default the last name of `path`.
    destination: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
struct SetupFile {
    /// The absolute path of a file on this computer.
    path: String,
    /// Its path under /work during the step. By default its name.
    destination: Option<String>,
}

/// A named folder on the worker.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
pub(super) struct Folder {
    /// Its name there: a-z, 0-9, `-` and `_`.
    #[schemars(length(min = 1, max = 64))]
    name: String,
    /// Where the command finds it: absolute, or relative to /work.
    path: String,
    /// For a mount that the worker lists in `writable_mounts`: whether the command may write to it.
    #[serde(default)]
    writable: bool,
}

/// A stated amount is both reserved and enforced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
pub(super) struct Limits {
    /// Cores.
    #[schemars(range(min = 0.01, max = 1_000_000))]
    cpus: Option<f64>,
    #[schemars(range(min = Bytes::mib(6).0))]
    memory_bytes: Option<u64>,
    /// In addition to the inputs.
    #[schemars(range(min = Wants::LEAST_DISK.0))]
    disk_bytes: Option<u64>,
    #[schemars(range(max = 1024))]
    gpus: Option<u32>,
    /// How long a job's command may run. By default a day.
    #[schemars(range(min = 100, max = MAX_MS))]
    timeout_ms: Option<u64>,
    /// The time between SIGTERM and SIGKILL. By default 10 seconds.
    #[schemars(range(max = 3_600_000))]
    grace_ms: Option<u64>,
    /// How long it may wait for a computer.
    #[schemars(range(max = MAX_MS))]
    queue_timeout_ms: Option<u64>,
    /// The most attempts if computers fail. By default 3; with 1 a job never runs twice.
    #[schemars(range(min = 1, max = 100))]
    attempts: Option<u32>,
    /// The most credits to pay to members.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    max_cost: Option<f64>,
}

impl Sandbox {
    /// The job with these fields and no others. Blocks.
    pub fn into_submit(self, out: Out) -> Result<Submit, Error> {
        let hosts = self.allow_hosts.iter().map(|host| host.parse::<AllowedHost>());
        let mut job = Submit {
            image: self.image,
            files: self.files.into_iter().map(File::into_input).collect::<Result<_, _>>()?,
            exclude: self.exclude,
            gitignore: self.gitignore,
            setup: self.setup,
            env: self.env,
            launch: Launch { user: self.user, workdir: self.workdir, entrypoint: None },
            network: self.network,
            allow_hosts: hosts.collect::<Result<_, _>>().map_err(refusal)?,
            mounts: self.mounts.into_iter().map(Attachment::from).collect(),
            terms: Terms { on: self.on, ..Terms::from(self.limits) },
            ..Submit::new(out)
        };
        for file in self.setup_files {
            file.add_to(&mut job)?;
        }
        Ok(job)
    }

    /// Only the limits and the choice of computer.
    pub fn terms_only(&self) -> Self {
        Self { on: self.on.clone(), limits: self.limits, ..Self::default() }
    }
}

impl File {
    fn into_input(self) -> Result<Input, Error> {
        match (self.path, self.file_id, self.destination) {
            (Some(path), None, destination) => local_input(&path, destination.as_deref()),
            (None, Some(id), Some(destination)) => {
                let id = id.parse().map_err(|error| refusal(format_args!("`file_id`: {error}")))?;
                Ok(Input::stored(id, under_work(&destination, false)?))
            }
            _ => Err(usage("each of `files` needs a `path`, or a `file_id` and a `destination`")),
        }
    }
}

impl SetupFile {
    /// It travels as an input, in a folder that the worker takes out of `/work`.
    fn add_to(self, job: &mut Submit) -> Result<(), Error> {
        let mut input = local_input(&self.path, self.destination.as_deref())?;
        let hash = input.hash().map_err(|error| cannot_send(&self.path, &error))?;
        let name = input.destination.to_string_lossy().replace(MAIN_SEPARATOR, "/");
        input.destination = format!("{SETUP_FOLDER}/{name}").into();
        if job.setup_files.insert(name, hash).is_some() {
            return Err(cannot_send(&self.path, &"another set-up file has the same destination"));
        }
        job.files.push(input);
        Ok(())
    }
}

/// Where `path` leads, and whether that is a folder rather than a regular file. Blocks.
pub(super) fn resolve(field: &str, path: &str) -> Result<(PathBuf, bool), Error> {
    let unreadable = |error: std::io::Error| cannot_send(path, &error);
    let source = fs::canonicalize(absolute(field, path)?).map_err(unreadable)?;
    let kind = fs::metadata(&source).map_err(unreadable)?.file_type();
    if !kind.is_file() && !kind.is_dir() {
        return Err(cannot_send(path, &"it is neither a file nor a folder"));
    }
    Ok((source, kind.is_dir()))
}

fn local_input(path: &str, destination: Option<&str>) -> Result<Input, Error> {
    let (source, is_folder) = resolve("path", path)?;
    let destination = match (destination, Path::new(path).file_name()) {
        (Some(stated), _) => under_work(stated, is_folder)?,
        (None, Some(name)) => PathBuf::from(name),
        (None, None) => return Err(cannot_send(path, &"it has no name, and no `destination`")),
    };
    Ok(Input::anywhere(source, destination))
}

/// `stated` as a plain path under `/work`. Only a folder can be `/work` itself.
fn under_work(stated: &str, is_folder: bool) -> Result<PathBuf, Error> {
    let is_usable = |place: &PathBuf| is_folder || !place.as_os_str().is_empty();
    Input::place(Path::new(stated)).filter(is_usable).ok_or_else(|| {
        refusal(format_args!("`destination` must be a path under /work, not {stated:?}"))
    })
}

pub(super) fn cannot_send(path: &str, why: &dyn Display) -> Error {
    Error { code: ErrorKind::Input, ..refusal(format_args!("cannot send {path:?}: {why}")) }
}

impl From<Folder> for Attachment {
    fn from(Folder { name, path, writable }: Folder) -> Self {
        Self { name, path: Self::locate(&path), writable }
    }
}

impl From<Limits> for Terms {
    fn from(limits: Limits) -> Self {
        Self {
            wants: Wants {
                cpus: limits.cpus.map(|cores| Cpus((cores * 1000.0).round() as u32)),
                memory: limits.memory_bytes.map(Bytes),
                disk: limits.disk_bytes.map(Bytes),
                gpus: limits.gpus,
                timeout: limits.timeout_ms.map(Duration::from_millis),
            },
            queue_timeout: limits.queue_timeout_ms.map(Duration::from_millis),
            max_cost: limits.max_cost,
            grace: limits.grace_ms.map(Duration::from_millis),
            attempts: limits.attempts.and_then(NonZeroU32::new),
            ..Self::default()
        }
    }
}
