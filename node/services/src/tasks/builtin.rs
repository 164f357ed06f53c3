//! Turns the inputs of `run_job` and `code_run` into jobs.

use std::path::PathBuf;
use std::time::Duration;

use api::builtin::{CodeRun, RunJob};
use api::files::MAX_INLINE;
use api::jobs::{Language, Out, Submit, Terms};
use api::{Error, schema};
use content::files;
use content::files::Files;
use protocol::job::{Launch, Wants};
use protocol::units::Bytes;

use super::asker::{Asker, in_job, inline};
use crate::runtimes;

/// The most files that one job may have inline. Each is synced to the disk.
const MAX_INLINE_FILES: usize = 1000;
const MAX_CODE_TIME: Duration = Duration::from_mins(5);

pub(super) fn run_job(call: RunJob, asker: &Asker, store: &Files) -> Result<Submit, Error> {
    let (inputs, named) = (call.inputs.unwrap_or_default(), call.files.unwrap_or_default());
    let mut contents = Vec::new();
    for (path, base64) in &inputs {
        let wrong = |error| schema::refusal(format_args!("inputs.{path}: {error}"));
        contents.push((in_job(path)?, files::decode(base64).map_err(wrong)?));
    }
    check_inline(contents.len(), contents.iter().map(|(_, content)| content.len()).sum())?;
    let mib = |count: u32| Bytes::mib(count.into());
    let cpus = call.cpus.map(|cpus| cpus.to_string().parse()).transpose();
    let wants = Wants {
        cpus: cpus.map_err(|error| schema::refusal(format_args!("cpus: {error}")))?,
        memory: call.memory_mb.map(mib),
        disk: call.disk_mb.map(mib),
        gpus: None,
        timeout: seconds("timeoutSec", call.timeout_sec)?,
    };
    if call.max_cost.is_some_and(|cost| cost < 0.0) {
        return Err(schema::refusal("max_cost is a number of credits, 0 or more"));
    }
    let RunJob { placement, on, max_cost, .. } = call;
    let named = named.iter().map(|(path, source)| asker.input(source, in_job(path)?));
    let stored = contents.into_iter().map(|(path, content)| inline(store, &content, path));
    Ok(Submit {
        image: Some(call.image),
        command: call.command.into(),
        env: call.env.unwrap_or_default(),
        files: named.chain(stored).collect::<Result<_, _>>()?,
        exclude: call.exclude.unwrap_or_default(),
        gitignore: call.gitignore.unwrap_or_default(),
        launch: Launch { user: call.user, workdir: call.workdir, entrypoint: None },
        overwrite: call.overwrite.unwrap_or_default(),
        terms: Terms { wants, placement, on, max_cost, ..Terms::default() },
        isolation: call.isolation.unwrap_or_default(),
        tag: call.tag,
        deterministic: call.deterministic.unwrap_or_default(),
        key: call.idempotency_key,
        ..Submit::new(out(call.output_folder))
    })
}

pub(super) fn code_run(call: CodeRun, store: &Files) -> Result<Submit, Error> {
    if call.workspace_id.is_some() {
        return Err(schema::refusal("workspace_id is only for a single call of code_run"));
    }
    let timeout = check_code_run(&call)?;
    let wants = Wants { timeout, ..Wants::default() };
    let mut job = Submit {
        files: store.inputs(&call.files.unwrap_or_default(), "")?,
        packages: call.packages.unwrap_or_default(),
        stdin_text: call.stdin,
        terms: Terms { wants, placement: call.placement, ..Terms::default() },
        key: call.idempotency_key,
        ..Submit::new(out(None))
    };
    give_program(&mut job, call.language, runtimes::CELL, &call.code, store)?;
    Ok(job)
}

/// Checks the size of `call`, and returns the time limit that it states.
pub(crate) fn check_code_run(call: &CodeRun) -> Result<Option<Duration>, Error> {
    let timeout = seconds("timeout_seconds", call.timeout_seconds)?;
    if timeout > Some(MAX_CODE_TIME) {
        return Err(schema::refusal("timeout_seconds is at most 300; use run_job for more"));
    }
    check_inline(2, call.code.len() + call.stdin.as_ref().map_or(0, String::len))?;
    Ok(timeout)
}

/// Makes `job` run `code`, from a file called `stem`, with its command as the arguments.
pub(super) fn give_program(
    job: &mut Submit,
    language: Language,
    stem: &str,
    code: &str,
    store: &Files,
) -> Result<(), Error> {
    let name = match language {
        Language::Python => format!("{stem}.py"),
        Language::Node => format!("{stem}.js"),
    };
    job.files.push(inline(store, code.as_bytes(), PathBuf::from(&name))?);
    job.command.insert(0, name);
    job.language = Some(language);
    Ok(())
}

pub(super) fn out(folder: Option<String>) -> Out {
    folder.map_or(Out::STORE, |folder| Out::Allowed(folder.into()))
}

pub(crate) fn seconds(name: &str, stated: Option<f64>) -> Result<Option<Duration>, Error> {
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
