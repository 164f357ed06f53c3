//! `run_job` and `code_run`. The comments on their inputs are what an assistant reads.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::ids::FileId;
use protocol::job::{Isolation, Placement, Wants};
use protocol::units::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;

use super::asker::{Asker, in_job, inline};
use crate::api::files::MAX_INLINE;
use crate::api::jobs::{Language, Out, Submit, Terms};
use crate::api::{Error, schema};
use crate::files::{self, Files};

/// The most files that one job may have inline. Each is synced to the disk.
const MAX_INLINE_FILES: usize = 1000;
const MAX_CODE_TIME: Duration = Duration::from_mins(5);

/// The inputs of `run_job`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunJob {
    /// Any container image, such as `python:3.12-slim`; or `host`, the worker's own programs.
    image: String,
    /// A script for `sh -c`, run in /work. A list of strings is taken as the program and its
    /// arguments. Write results to /work/out.
    #[schemars(with = "String")]
    command: Words,
    /// Small files, 8 MiB in all: each path under /work, with its content in base64.
    inputs: Option<BTreeMap<String, String>>,
    /// Files and folders of any size: each path under /work, with a `file_id` or an absolute path
    /// in an allowed folder.
    files: Option<BTreeMap<String, String>>,
    /// An absolute path in an allowed folder, where /work/out is saved. Without it, outputs go to
    /// the file store.
    output_folder: Option<String>,
    /// Cores to reserve, and a cap. By default one, and whatever is idle.
    cpus: Option<f64>,
    /// MiB of memory to reserve, and a cap. By default whatever is idle.
    memory_mb: Option<u32>,
    /// Seconds after which the command is stopped. By default 24 hours on an own computer.
    timeout_sec: Option<f64>,
    /// `mine` keeps the job and its data on the person's own computers. `auto` may use a community
    /// member's.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "mine"]))]
    placement: Option<Placement>,
    /// `container` by default; `vm` gives the job a virtual machine of its own.
    #[schemars(with = "Option<String>", extend("enum" = ["container", "vm"]))]
    isolation: Option<Isolation>,
    /// The same image, command and files always give the same result, so a cached one will do.
    deterministic: Option<bool>,
    /// Whether to wait for the end: true by default.
    pub wait: Option<bool>,
    /// How many seconds to wait for the end. The job goes on afterwards.
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// Environment variables, by name.
    env: Option<BTreeMap<String, String>>,
    /// MiB of disk to reserve beyond the inputs, and a cap.
    disk_mb: Option<u32>,
    /// The name of the only computer that may run it, from `mesh_status`.
    on: Option<String>,
    /// Whether outputs may replace files in `outputFolder`: false by default.
    overwrite: Option<bool>,
    /// Groups jobs and cost, and never leaves this computer: 1 to 64 of `a-z0-9._-`.
    tag: Option<String>,
    /// The most credits that it may cost.
    #[serde(rename = "max_cost")]
    #[schemars(range(min = 0))]
    max_cost: Option<f64>,
    /// 8 to 200 of `A-Za-z0-9._:-`. The same call with the same key gives the same job, and runs
    /// nothing again.
    #[serde(rename = "idempotency_key")]
    idempotency_key: Option<String>,
}

/// The inputs of `code_run`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CodeRun {
    /// `python`: 3.12 with pandas, numpy, scipy, matplotlib, openpyxl, xlsxwriter, pillow, pypdf
    /// and python-docx. `node`: 22 with date-fns, csv-parse, csv-stringify and lodash.
    #[schemars(with = "String", extend("enum" = ["python", "node"]))]
    language: Language,
    /// The program. Each file that it writes in its working folder comes back.
    code: String,
    /// File ids. Each file is in /input, under its name.
    #[schemars(with = "Option<Vec<String>>")]
    files: Option<Vec<FileId>>,
    /// The program's standard input.
    stdin: Option<String>,
    /// Seconds after which it is stopped: 60 by default, and at most 300.
    #[schemars(range(max = 300))]
    timeout_seconds: Option<f64>,
    /// `mine` keeps the program and its data on the person's own computers. `auto` may use a
    /// community member's.
    #[schemars(with = "Option<String>", extend("enum" = ["auto", "mine"]))]
    placement: Option<Placement>,
    /// How many seconds to wait for the end: 45 by default. The program goes on afterwards.
    #[serde(rename = "waitSec")]
    #[schemars(range(min = 0))]
    pub wait_sec: Option<f64>,
    /// 8 to 200 of `A-Za-z0-9._:-`. The same call with the same key gives the same job, and runs
    /// nothing again.
    idempotency_key: Option<String>,
}

/// A command as it may be written.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "write the command as one string, or as a list of strings")]
pub(super) enum Words {
    Script(String),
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

impl RunJob {
    pub(super) fn job(self, asker: &Asker, store: &Files) -> Result<Submit, Error> {
        let (inputs, named) = (self.inputs.unwrap_or_default(), self.files.unwrap_or_default());
        let mut contents = Vec::new();
        for (path, base64) in &inputs {
            let wrong = |error| schema::refusal(format_args!("inputs.{path}: {error}"));
            contents.push((in_job(path)?, files::decode(base64).map_err(wrong)?));
        }
        check_inline(contents.len(), contents.iter().map(|(_, content)| content.len()).sum())?;
        let mib = |count: u32| Bytes::mib(count.into());
        let cpus = self.cpus.map(|cpus| cpus.to_string().parse()).transpose();
        let wants = Wants {
            cpus: cpus.map_err(|error| schema::refusal(format_args!("cpus: {error}")))?,
            memory: self.memory_mb.map(mib),
            disk: self.disk_mb.map(mib),
            gpus: None,
            timeout: seconds("timeoutSec", self.timeout_sec)?,
        };
        if self.max_cost.is_some_and(|cost| cost < 0.0) {
            return Err(schema::refusal("max_cost is a number of credits, 0 or more"));
        }
        let Self { placement, on, max_cost, .. } = self;
        let named = named.iter().map(|(path, source)| asker.input(source, in_job(path)?));
        let stored = contents.into_iter().map(|(path, content)| inline(store, &content, path));
        Ok(Submit {
            image: Some(self.image),
            command: self.command.into(),
            env: self.env.unwrap_or_default(),
            files: named.chain(stored).collect::<Result<_, _>>()?,
            overwrite: self.overwrite.unwrap_or_default(),
            terms: Terms { wants, placement, on, max_cost, ..Terms::default() },
            isolation: self.isolation.unwrap_or_default(),
            tag: self.tag,
            deterministic: self.deterministic.unwrap_or_default(),
            key: self.idempotency_key,
            ..Submit::new(out(self.output_folder))
        })
    }
}

impl CodeRun {
    pub(super) fn job(self, store: &Files) -> Result<Submit, Error> {
        let timeout = seconds("timeout_seconds", self.timeout_seconds)?;
        if timeout > Some(MAX_CODE_TIME) {
            return Err(schema::refusal("timeout_seconds is at most 300; use run_job for more"));
        }
        check_inline(2, self.code.len() + self.stdin.as_ref().map_or(0, String::len))?;
        let wants = Wants { timeout, ..Wants::default() };
        let mut job = Submit {
            files: store.inputs(&self.files.unwrap_or_default(), "")?,
            stdin_text: self.stdin,
            terms: Terms { wants, placement: self.placement, ..Terms::default() },
            key: self.idempotency_key,
            ..Submit::new(out(None))
        };
        give_program(&mut job, self.language, &self.code, store)?;
        Ok(job)
    }
}

/// Makes `job` run `code`, with its command as the arguments.
pub(super) fn give_program(
    job: &mut Submit,
    language: Language,
    code: &str,
    store: &Files,
) -> Result<(), Error> {
    let name = match language {
        Language::Python => "pitchin_main.py",
        Language::Node => "pitchin_main.js",
    };
    job.files.push(inline(store, code.as_bytes(), name.into())?);
    job.command.insert(0, name.into());
    job.language = Some(language);
    Ok(())
}

pub(super) fn out(folder: Option<String>) -> Out {
    folder.map_or(Out::STORE, |folder| Out::Allowed(folder.into()))
}

fn seconds(name: &str, stated: Option<f64>) -> Result<Option<Duration>, Error> {
    let duration = stated.map(Duration::try_from_secs_f64).transpose();
    duration.map_err(|_| schema::refusal(format_args!("{name} is a positive number of seconds")))
}

fn check_inline(count: usize, bytes: usize) -> Result<(), Error> {
    if count <= MAX_INLINE_FILES && Bytes(bytes as u64) <= MAX_INLINE {
        return Ok(());
    }
    Err(schema::refusal(format_args!(
        "a job takes at most {MAX_INLINE_FILES} files and {MAX_INLINE} inline, and this has {count} \
         and {}; name large ones in `files`, by file id or by a path in an allowed folder",
        Bytes(bytes as u64)
    )))
}
