//! The calls about jobs. A `job` is an id, a unique prefix of one, or `last`. Paths are absolute.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use protocol::hint::Notice;
use protocol::ids::{AccountId, Blake3, FileId, JobId};
use protocol::image::SetupFiles;
use protocol::job::privacy::Secret;
use protocol::job::{
    AllowedHost, Attachment, Install, Isolation, Launch, Placement, Status, Wants,
};
use protocol::workspace::WorkspaceSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::calls;
use super::record::{JobRecord, Output, Skipped, Waiting};

calls! {
    Submit = "job.submit" => JobRecord;
    DryRun = "job.dry_run" => Plan;
    List = "job.list" => Jobs;
    ListUnfinished = "job.list_unfinished" => Vec<Unfinished>;
    Show = "job.show" => JobRecord;
    ListOutputs = "job.outputs" => Vec<Output>;
    ReadOutput = "job.read_output" => ();
    Follow = "job.follow" => JobRecord;
    Acknowledge = "job.acknowledge" => ();
    Cancel = "job.cancel" => JobRecord;
    Retry = "job.retry" => JobRecord;
    Save = "job.save" => Saved;
    Remove = "job.remove" => Removed;
}

/// Starts a job. The reply comes once the job is on disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Submit {
    /// As typed; `None` is `host`.
    pub image: Option<String>,
    /// Makes it a program in a ready runtime. Then there is no `image`, and `command` is the
    /// program's file and its arguments.
    pub language: Option<Language>,
    /// `--setup`.
    pub setup: Option<String>,
    /// `--setup-file`. Each is among `files` too, in [`protocol::files::SETUP_FOLDER`].
    #[serde(default, skip_serializing_if = "SetupFiles::is_empty")]
    pub setup_files: SetupFiles,
    /// `--with`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// The step that installs packages, with its rights. Only the node itself can state this.
    #[serde(skip)]
    pub install: Option<Install>,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// `--user`, `--workdir` and `--entrypoint`.
    #[serde(default, skip_serializing_if = "Launch::is_empty")]
    pub launch: Launch,
    /// The variables that were named, with their values.
    pub env: BTreeMap<String, String>,
    /// A secret that only the caller knows of, such as a variable that was passed through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
    /// What goes into `/work`.
    pub files: Vec<Input>,
    /// Globs of what stays out.
    pub exclude: Vec<String>,
    /// Whether what git ignores stays out.
    pub gitignore: bool,
    /// `--keep`.
    pub keep: bool,
    /// A file in the home's spool folder that holds its standard input. The node takes it away.
    pub stdin: Option<OsString>,
    /// Its standard input, if that is short and in no file.
    pub stdin_text: Option<String>,
    /// `--get`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub get: Vec<String>,
    /// Where outputs go.
    pub out: Out,
    /// Whether outputs may replace files that are there.
    pub overwrite: bool,
    /// Its limits and its choice of computer.
    pub terms: Terms,
    /// `--isolation`.
    pub isolation: Isolation,
    /// `--network`.
    pub network: bool,
    /// `--allow-host`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_hosts: Vec<AllowedHost>,
    /// `--checkpoint`, relative to `/work`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// `--tty`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tty: bool,
    /// `--debug`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub debug: bool,
    /// Set if the job only makes a workspace. Only the node itself can state this.
    #[serde(skip)]
    pub workspace: Option<WorkspaceSpec>,
    /// `--mount`.
    #[serde(default)]
    pub mounts: Vec<Attachment>,
    /// `--cache`.
    #[serde(default)]
    pub caches: Vec<Attachment>,
    /// Groups jobs, and never leaves this computer.
    pub tag: Option<String>,
    /// Whether the result cache may answer it, and keep its result.
    pub deterministic: bool,
    /// The same request with the same key gives the same job, for as long as that is remembered.
    pub key: Option<String>,
    /// The batch whose shared inputs it has too.
    pub shared: Option<JobId>,
    /// Whether an assistant asks for it, rather than the person.
    pub assistant: bool,
    /// Whether its batch has data from a folder of `allow --mine`. Only the node itself can state this.
    #[serde(skip)]
    pub mine: bool,
    /// Whether the caller does not stay to see where it runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unattended: bool,
    /// `--via`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<String>,
    /// The id that it was handed over with. Only the node itself can state one.
    #[serde(skip)]
    pub id: Option<JobId>,
}

impl Submit {
    /// A job with nothing stated but where its outputs go.
    pub fn new(out: Out) -> Self {
        Self {
            image: None,
            language: None,
            setup: None,
            setup_files: SetupFiles::new(),
            packages: Vec::new(),
            install: None,
            command: Vec::new(),
            launch: Launch::default(),
            env: BTreeMap::new(),
            secret: None,
            files: Vec::new(),
            exclude: Vec::new(),
            gitignore: false,
            keep: false,
            stdin: None,
            stdin_text: None,
            get: Vec::new(),
            out,
            overwrite: false,
            terms: Terms::default(),
            isolation: Isolation::default(),
            network: false,
            allow_hosts: Vec::new(),
            checkpoint: None,
            tty: false,
            debug: false,
            workspace: None,
            mounts: Vec::new(),
            caches: Vec::new(),
            tag: None,
            deterministic: false,
            key: None,
            shared: None,
            assistant: false,
            mine: false,
            unattended: false,
            via: None,
            id: None,
        }
    }
}

/// A ready runtime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    /// Python 3.12.
    Python,
    /// Node.js 22.
    Node,
}

/// One `--file`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// A file or folder on this computer, or the id of a file in the store.
    pub source: OsString,
    /// Its path under `/work`, as typed or taken from its name. Empty for `/work` itself.
    pub destination: OsString,
    /// What `source` may be.
    pub access: Access,
}

/// How far an [`Input`] may reach. It is checked again when the job is retried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    /// Whatever the person can read.
    Anywhere,
    /// Only into an allowed folder.
    Allowed,
    /// Only into the store, which keeps the file until the job has ended.
    Stored,
}

impl Input {
    /// A path that the person named.
    pub fn anywhere(source: impl Into<OsString>, destination: impl Into<OsString>) -> Self {
        Self { source: source.into(), destination: destination.into(), access: Access::Anywhere }
    }

    /// A path that an assistant named.
    pub fn allowed(source: impl Into<OsString>, destination: impl Into<OsString>) -> Self {
        Self { access: Access::Allowed, ..Self::anywhere(source, destination) }
    }

    /// A file of the store.
    pub fn stored(id: FileId, destination: impl Into<OsString>) -> Self {
        Self { access: Access::Stored, ..Self::anywhere(id.to_string(), destination) }
    }

    /// `stated` as a plain path under `/work`, unless it leads elsewhere.
    pub fn place(stated: &Path) -> Option<PathBuf> {
        let parts = stated.strip_prefix("/work").unwrap_or(stated).components();
        let steps = parts.filter(|part| *part != Component::CurDir);
        steps.map(|step| matches!(step, Component::Normal(_)).then_some(step)).collect()
    }

    /// The hash of the file at its `source`. Blocks.
    pub fn hash(&self) -> std::io::Result<Blake3> {
        let file = std::fs::File::open(&self.source)?;
        Ok(blake3::Hasher::new().update_reader(file)?.finalize().into())
    }

    /// The file of the store that it is.
    pub fn file_id(&self) -> Option<FileId> {
        self.source.to_str().filter(|_| self.access == Access::Stored)?.parse().ok()
    }
}

/// Where a job's outputs go.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Out {
    /// Into this folder.
    Folder(OsString),
    /// Into a folder named after the job, inside this one.
    Under(OsString),
    /// Into this folder, which an assistant named, and which must lie in an allowed one.
    Allowed(OsString),
    /// Into the file store, by way of the job's own folder inside this one, which the node names.
    Store(OsString),
    /// To the computer that made this hand-over, by way of a folder inside one that the node names.
    Held(JobId, Option<OsString>),
}

impl Out {
    /// The file store, as a caller asks for it.
    pub const STORE: Self = Self::Store(OsString::new());

    /// The folder for the outputs of `job`.
    pub fn folder(&self, job: JobId) -> PathBuf {
        match self {
            Self::Folder(folder) | Self::Allowed(folder) => folder.into(),
            Self::Under(parent) => Path::new(parent).join(job.to_string()),
            Self::Store(jobs) => Path::new(jobs).join(job.to_string()).join("out"),
            Self::Held(_, results) => {
                Path::new(&results.clone().unwrap_or_default()).join(job.to_string()).join("out")
            }
        }
    }

    /// The hand-over that the outputs belong to.
    pub fn held(&self) -> Option<JobId> {
        if let Self::Held(id, _) = self { Some(*id) } else { None }
    }
}

/// What can be stated again when a job is retried.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Its limits.
    pub wants: Wants,
    /// How long it may wait for a computer.
    pub queue_timeout: Option<Duration>,
    /// Unstated: the setting `jobs.placement`. It is `auto` only if the person typed that.
    pub placement: Option<Placement>,
    /// The name of the only computer that may run it.
    pub on: Option<String>,
    /// The most credits that it may cost.
    pub max_cost: Option<f64>,
    /// The time between SIGTERM and SIGKILL when it is stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Duration>,
    /// The most attempts that it may lose to computers' faults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempts: Option<NonZeroU32>,
    /// The only members who may get it: `jobs.lenders` on the computer that handed it over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lenders: Option<BTreeSet<AccountId>>,
}

impl Terms {
    /// These terms, with those of `earlier` where these state none.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            wants: self.wants.or(earlier.wants),
            queue_timeout: self.queue_timeout.or(earlier.queue_timeout),
            placement: self.placement.or(earlier.placement),
            on: self.on.or(earlier.on),
            max_cost: self.max_cost.or(earlier.max_cost),
            grace: self.grace.or(earlier.grace),
            attempts: self.attempts.or(earlier.attempts),
            lenders: self.lenders.or(earlier.lenders),
        }
    }

    /// Adds the `settings` of a computer that hands the work over. A typed placement stays, and a
    /// newer list of lenders replaces an older one.
    pub fn carry(&mut self, settings: &Self) {
        self.placement = self.placement.or(settings.placement);
        self.lenders = settings.lenders.clone().or(self.lenders.take());
    }
}

/// Says what [`Submit`] would do, and does none of it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DryRun(pub Submit);

/// What a job would do now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// The computer that would start it now.
    pub would_run_on: Option<String>,
    /// Each other computer's reason.
    pub waiting: Vec<Waiting>,
    /// Whether any known computer could ever run it.
    pub possible: bool,
    /// How many files, folders and links would go in.
    pub input_count: u64,
    /// Their total size.
    pub input_bytes: u64,
    /// What would be left out, and why.
    pub skipped: Vec<Skipped>,
    /// The most that it could cost, in credits.
    pub quote: f64,
    /// If it may run on a member's computer: what that means, and its limits there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_note: Option<Notice>,
}

/// Lists jobs, the newest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct List {
    /// Only those with this tag.
    pub tag: Option<String>,
    /// Only those with this status.
    pub status: Option<Status>,
    /// How many matches to pass over.
    pub offset: usize,
    /// The most to return. The node may return fewer, and then sets [`Jobs::more`].
    pub limit: usize,
}

/// A page of jobs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Jobs {
    /// Without their logs and lists of files. A batch is one of them, and its items are not.
    pub jobs: Vec<JobRecord>,
    /// Whether older ones match too.
    pub more: bool,
}

/// Lists the jobs and batches that were started on this computer and have not ended, wherever they
/// run or are held.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListUnfinished {
    /// Only those with this tag.
    pub tag: Option<String>,
}

/// A job or a batch that has not ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfinished {
    pub id: JobId,
    pub is_batch: bool,
    /// Whether no worker has any of it.
    pub is_queued: bool,
}

/// One job's record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Show {
    /// Which job.
    pub job: String,
}

/// A further page of a job's outputs; an empty one after the last.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListOutputs {
    /// Which job.
    pub job: JobId,
    /// How many to pass over.
    pub offset: usize,
}

/// Sends one of a job's outputs as standard output. It fails before the last piece if the file is
/// no longer what the job delivered.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadOutput {
    /// Which job.
    pub job: JobId,
    /// The file's place among its outputs, from 0.
    pub index: usize,
}

/// Sends a job's logs from their start and its progress, as updates.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Follow {
    /// Which job.
    pub job: String,
    /// Whether to send its logs.
    pub logs: bool,
    /// Whether to go on until it ends, rather than reply after what there is now.
    pub to_the_end: bool,
}

/// Says that the caller has written out all the standard output of a job that has ended. Until
/// then the history keeps it, whatever its size.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Acknowledge {
    /// Which job.
    pub job: String,
}

/// Stops a job. The reply comes once it has ended, with what it had made by then.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cancel {
    /// Which job.
    pub job: String,
}

/// Submits a job that did not succeed again, as a new job, with its inputs as they are now.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Retry {
    /// Which job.
    pub job: String,
    /// What is stated here replaces what was stated then.
    pub terms: Terms,
    /// Whether outputs may replace files that are there.
    pub overwrite: bool,
    /// Whether the caller does not stay to see where it runs.
    #[serde(default)]
    pub unattended: bool,
    /// Whether a job that succeeded runs again too. The result cache then does not answer it.
    #[serde(default)]
    pub again: bool,
}

/// Copies a job's outputs to a folder, or sends there a result that is waiting for room.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Save {
    /// Which job.
    pub job: String,
    /// Where to.
    pub folder: OsString,
    /// Whether outputs may replace files that are there.
    pub overwrite: bool,
}

/// Outputs that were saved.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Saved {
    /// Whose.
    pub job_id: JobId,
    /// Where.
    pub output_path: String,
    /// How many files.
    pub output_count: u64,
    /// Their total size.
    pub output_bytes: u64,
}

/// Forgets a job that has ended, and its logs. Its saved outputs stay.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Remove {
    /// Which job.
    pub job: String,
}

/// A job that was forgotten.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// Its id.
    pub job_id: JobId,
    /// Where its outputs still are.
    pub output_path: Option<String>,
}
