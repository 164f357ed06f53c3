//! What a workspace is, as its worker sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AllowedHost, Attachment, JobSpec, Wants};
use crate::ids::{Blake3, ComputerId};
use crate::units::Bytes;

/// The part of a [`JobSpec`] that makes the job a workspace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkspaceSpec {
    /// Unique among the keyring's workspaces.
    pub name: String,
    pub kind: Kind,
    /// How long it may be idle before it stops. Unstated: [`Self::DEFAULT_IDLE`].
    pub idle: Option<Duration>,
}

/// What a workspace was made for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// The person started it, and only they delete it.
    Named,
    /// It holds the files of a job that failed, and only the person deletes it.
    Debug,
    /// It mirrors a project folder. It is a cache, which its worker deletes when it goes unused.
    Project {
        /// The folder's absolute path inside the workspace.
        path: String,
        /// A hash of the folder's computer and path, and of what a workspace cannot change: its
        /// image, set-up step and user.
        key: Blake3,
    },
    /// An assistant started it. It is a cache, like a project's.
    Assistant {
        /// Only this computer's assistants reach it, since the allowed folders are its own.
        origin: ComputerId,
        folder: Option<MirroredFolder>,
    },
    /// A program started it. Its worker deletes it when it stops, or is no longer held.
    Temporary,
}

/// An allowed folder that is kept in step with an assistant's workspace.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirroredFolder {
    /// On the origin: absolute, and through no link.
    pub source: String,
    /// Inside the workspace.
    pub path: String,
}

/// What can change while a workspace keeps its files. Each field is as in [`JobSpec`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub env: BTreeMap<String, String>,
    pub wants: Wants,
    pub network: bool,
    pub allow_hosts: Vec<AllowedHost>,
    pub mounts: Vec<Attachment>,
    /// As in [`WorkspaceSpec::idle`].
    pub idle: Option<Duration>,
}

impl Kind {
    const MAX_ASSISTANT_DISK: Bytes = Bytes::gib(20);

    /// The path inside the workspace of the folder that it mirrors, if any.
    pub fn project_path(&self) -> Option<&str> {
        match self {
            Self::Project { path, .. } => Some(path),
            Self::Assistant { folder, .. } => folder.as_ref().map(|folder| folder.path.as_str()),
            Self::Named | Self::Debug | Self::Temporary => None,
        }
    }

    /// The most that such a workspace may write. Unlike a stated limit, this is not reserved.
    pub fn max_disk(&self) -> Option<Bytes> {
        matches!(self, Self::Assistant { .. }).then_some(Self::MAX_ASSISTANT_DISK)
    }
}

impl WorkspaceSpec {
    pub const DEFAULT_IDLE: Duration = Duration::from_mins(30);
    pub const MAX_NAME_BYTES: usize = 63;

    /// Whether `name` can name a workspace. It must not read as an option, a path or a drive.
    pub fn is_name(name: &str) -> bool {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        (1..=Self::MAX_NAME_BYTES).contains(&name.len())
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(is_allowed)
            && name != "last"
    }
}

impl JobSpec {
    /// Whether it makes a workspace that need not survive a restart.
    pub fn is_temporary_workspace(&self) -> bool {
        self.workspace.as_ref().is_some_and(|workspace| workspace.kind == Kind::Temporary)
    }
}

impl Settings {
    pub fn of(spec: &JobSpec) -> Self {
        Self {
            env: spec.env.clone(),
            wants: spec.wants,
            network: spec.network,
            allow_hosts: spec.allow_hosts.clone(),
            mounts: spec.mounts.clone(),
            idle: spec.workspace.as_ref().and_then(|workspace| workspace.idle),
        }
    }

    /// `spec` with these settings in place of its own.
    pub fn apply_to(self, spec: JobSpec) -> JobSpec {
        let Self { env, wants, network, allow_hosts, mounts, idle } = self;
        let workspace = spec.workspace.clone().map(|it| WorkspaceSpec { idle, ..it });
        JobSpec { env, wants, network, allow_hosts, mounts, workspace, ..spec }
    }
}
