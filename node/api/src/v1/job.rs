//! The requests about jobs.

use protocol::job::{Attachment, Isolation, Placement};
use schemars::JsonSchema;
use serde::Deserialize;

use super::sandbox::{Folder, Limits, Sandbox};
use super::{absolute, usage};
use crate::Error;
use crate::jobs::{Out, Submit, Terms};

/// A job, with the options of `pitchin run`.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobRequest {
    /// The program and its arguments. By default the image's own.
    command: Vec<String>,
    #[serde(flatten)]
    sandbox: Sandbox,
    /// Replaces the image's entry point. Empty for none.
    entrypoint: Option<String>,
    /// Its standard input, as text.
    stdin: Option<String>,
    /// The absolute path of a file of up to 1 GiB, which is copied now to be its standard input.
    pub stdin_path: Option<String>,
    /// Whether its files stay on your worker, so that the next job sends only changes.
    keep: bool,
    /// Globs of the files under /work to return besides those in /work/out.
    #[schemars(length(max = 100))]
    get: Vec<String>,
    /// The absolute path of the folder for its outputs. With neither this nor `out_parent`, they go
    /// to the file store.
    pub(super) out: Option<String>,
    /// The absolute path of a folder, in which its outputs get a folder named after the job.
    out_parent: Option<String>,
    /// Whether outputs may replace existing files.
    overwrite: bool,
    /// `mine` keeps it on your own computers. `auto` allows members' too, even if it has a secret.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "mine"]))]
    placement: Option<Placement>,
    /// How it is isolated. By default in a container.
    #[schemars(with = "Option<String>", extend("enum" = ["container", "vm"]))]
    isolation: Option<Isolation>,
    /// A folder under /work that is copied off the worker, for the next attempt to start with.
    checkpoint: Option<String>,
    /// Folders that stay on the worker, for the next job that names them.
    #[schemars(length(max = 16))]
    caches: Vec<Folder>,
    /// A label to find it by: a-z, 0-9, `.`, `_` and `-`.
    #[schemars(length(min = 1, max = 64))]
    tag: Option<String>,
    /// Whether the same image, command and files always give the same result, which is then cached.
    deterministic: bool,
    /// An idempotency key: the same request with the same key gives the same job.
    key: Option<String>,
    /// The name of another of your computers to hand it over to.
    via: Option<String>,
    /// Whether to keep its files as a stopped workspace if it fails.
    debug: bool,
}

impl JobRequest {
    /// The call, which the caller gives a copy of [`Self::stdin_path`]. Blocks.
    pub fn into_submit(self) -> Result<Submit, Error> {
        if self.stdin.is_some() && self.stdin_path.is_some() {
            return Err(usage("give only one of `stdin` and `stdin_path`"));
        }
        let out = match (&self.out, &self.out_parent) {
            (Some(folder), None) => Out::Folder(absolute("out", folder)?),
            (None, Some(parent)) => Out::Under(absolute("out_parent", parent)?),
            (None, None) => Out::STORE,
            (Some(_), Some(_)) => return Err(usage("give only one of `out` and `out_parent`")),
        };
        let mut job = self.sandbox.into_submit(out)?;
        job.launch.entrypoint = self.entrypoint;
        job.terms.placement = self.placement;
        Ok(Submit {
            command: self.command,
            stdin_text: self.stdin,
            keep: self.keep,
            get: self.get,
            overwrite: self.overwrite,
            isolation: self.isolation.unwrap_or_default(),
            checkpoint: self.checkpoint.as_deref().map(folder_in_work).transpose()?,
            caches: self.caches.into_iter().map(Attachment::from).collect(),
            tag: self.tag,
            deterministic: self.deterministic,
            key: self.key,
            via: self.via,
            debug: self.debug,
            ..job
        })
    }

    /// Whether it states only what a task leaves open.
    pub(super) fn suits_a_task(&self) -> bool {
        let open = Self {
            sandbox: self.sandbox.terms_only(),
            out: self.out.clone(),
            out_parent: self.out_parent.clone(),
            overwrite: self.overwrite,
            placement: self.placement,
            tag: self.tag.clone(),
            deterministic: self.deterministic,
            key: self.key.clone(),
            via: self.via.clone(),
            ..Self::default()
        };
        *self == open
    }
}

fn folder_in_work(path: &str) -> Result<String, Error> {
    let folder = Attachment::locate(path).strip_prefix("/work/").map(String::from);
    folder.ok_or_else(|| usage("`checkpoint` must name a folder inside /work"))
}

/// What changes in a job or a batch that runs again. It keeps all that is not stated.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RetryRequest {
    limits: Limits,
    /// Whose computers may run it.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "mine"]))]
    placement: Option<Placement>,
    /// The name of the only computer that may run it.
    on: Option<String>,
    /// Whether outputs may replace existing files.
    pub overwrite: bool,
    /// Whether what succeeded runs again too, with no cached result.
    pub again: bool,
}

impl RetryRequest {
    pub fn terms(&self) -> Terms {
        Terms { placement: self.placement, on: self.on.clone(), ..Terms::from(self.limits) }
    }
}

/// Where to copy outputs.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct SaveRequest {
    /// An absolute path on this computer.
    pub folder: String,
    /// Whether outputs may replace existing files.
    #[serde(default)]
    pub overwrite: bool,
}
