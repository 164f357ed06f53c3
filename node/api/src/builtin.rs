//! The inputs of the built-in tasks `run_job` and `code_run`. An assistant reads their comments.

use std::collections::BTreeMap;

use protocol::ids::FileId;
use protocol::job::{Isolation, Placement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::jobs::Language;

/// The inputs of `run_job`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunJob {
    /// Any container image; `pitchin/python` or `pitchin/node`, code_run's runtimes; or `host`, the
    /// worker's own programs.
    pub image: String,
    /// A script for `sh -c`, run in /work. A list of strings is taken as the program and its
    /// arguments. Write results to /work/out.
    #[schemars(with = "String")]
    pub command: Words,
    /// Small files, 8 MiB in all: each path under /work, with its content in base64.
    pub inputs: Option<BTreeMap<String, String>>,
    /// Files and folders of any size: each path under /work, with a `file_id` or an absolute path
    /// in an allowed folder.
    pub files: Option<BTreeMap<String, String>>,
    /// Globs of what stays out of the folders in `files`.
    pub exclude: Option<Vec<String>>,
    /// Whether what git ignores stays out too.
    pub gitignore: Option<bool>,
    /// USER or USER:GROUP to run as. By default the image's.
    pub user: Option<String>,
    /// The folder to start in, absolute or under /work.
    pub workdir: Option<String>,
    /// An absolute path in an allowed folder, where /work/out is saved. Without it, outputs go to
    /// the file store.
    pub output_folder: Option<String>,
    /// Cores to reserve, and a cap. By default one, and whatever is idle.
    pub cpus: Option<f64>,
    /// MiB of memory to reserve, and a cap. By default whatever is idle.
    pub memory_mb: Option<u32>,
    /// Seconds after which the command is stopped. By default 24 hours on an own computer.
    pub timeout_sec: Option<f64>,
    /// `mine` keeps the job and its data on the person's own computers. `auto`, the default, may use a
    /// community member's, unless the person's setting is `mine` or the job has a credentials file.
    /// Unstated limits there are 1 core, 2 GiB and 30 minutes.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "mine"]))]
    pub placement: Option<Placement>,
    /// `container` by default; `vm` gives the job a virtual machine of its own.
    #[schemars(with = "Option<String>", extend("enum" = ["container", "vm"]))]
    pub isolation: Option<Isolation>,
    /// The same image, command and files always give the same result, so a cached one will do.
    pub deterministic: Option<bool>,
    /// Whether to wait for the end: true by default.
    pub wait: Option<bool>,
    /// How many seconds to wait for the end. The job goes on afterwards.
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// Environment variables, by name.
    pub env: Option<BTreeMap<String, String>>,
    /// MiB of disk to reserve beyond the inputs, and a cap.
    pub disk_mb: Option<u32>,
    /// The name of the only computer that may run it, from `mesh_status`.
    pub on: Option<String>,
    /// Whether outputs may replace files in `outputFolder`: false by default.
    pub overwrite: Option<bool>,
    /// Groups jobs and cost, and never leaves this computer: 1 to 64 of `a-z0-9._-`.
    pub tag: Option<String>,
    /// The most credits that it may cost.
    #[serde(rename = "max_cost")]
    #[schemars(range(min = 0))]
    pub max_cost: Option<f64>,
    /// 8 to 200 of `A-Za-z0-9._:-`. The same call with the same key gives the same job, and runs
    /// nothing again.
    #[serde(rename = "idempotency_key")]
    pub idempotency_key: Option<String>,
}

/// The inputs of `code_run`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CodeRun {
    /// `python`: 3.12 with pandas, numpy, scipy, matplotlib, openpyxl, xlsxwriter, pillow, pypdf
    /// and python-docx. `node`: 22 with date-fns, csv-parse, csv-stringify and lodash.
    #[schemars(with = "String", extend("enum" = ["python", "node"]))]
    pub language: Language,
    /// The program. Each file that it writes in its working folder comes back.
    pub code: String,
    /// Runs it as a notebook cell in this workspace: variables and imports stay between calls.
    pub workspace_id: Option<String>,
    /// File ids. Each file is in /input, under its name.
    #[schemars(with = "Option<Vec<String>>")]
    pub files: Option<Vec<FileId>>,
    /// Further pip or npm packages, such as `polars==1.9`. They are installed first, from hosts
    /// that the person has allowed, and cached. The program then stays on the person's own computers.
    pub packages: Option<Vec<String>>,
    /// The program's standard input.
    pub stdin: Option<String>,
    /// Seconds after which it is stopped: 60 by default, and at most 300.
    #[schemars(range(max = 300))]
    pub timeout_seconds: Option<f64>,
    /// `mine` keeps the program and its data on the person's own computers. `auto`, the default,
    /// may use a community member's, unless the person's setting is `mine` or it has a credentials
    /// file.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "mine"]))]
    pub placement: Option<Placement>,
    /// How many seconds to wait for the end: 45 by default. The program goes on afterwards.
    #[serde(rename = "waitSec")]
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// 8 to 200 of `A-Za-z0-9._:-`. The same call with the same key gives the same job, and runs
    /// nothing again.
    pub idempotency_key: Option<String>,
}

/// A command as it may be written.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "write the command as one string, or as a list of strings")]
pub enum Words {
    /// For `sh -c`.
    Script(String),
    /// The program and its arguments.
    Arguments(Vec<String>),
}

impl From<Words> for Vec<String> {
    fn from(words: Words) -> Self {
        match words {
            Words::Script(script) => vec!["sh".into(), "-c".into(), script],
            Words::Arguments(words) => words,
        }
    }
}
