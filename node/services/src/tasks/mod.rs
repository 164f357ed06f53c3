//! Tasks: named job templates with typed inputs, built in or in the home's `tasks/*.toml`.
//!
//! A task file is read whenever it is needed, so a change holds at once. These calls block.

mod asker;
mod builtin;
mod calls;
mod error;
mod input;
mod own;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::Path;

use api::batches::Inputs;
use api::builtin::{CodeRun, RunJob};
use api::jobs::Submit;
use api::schema::Schema;
use api::tasks::Broken;
use api::{Error, ErrorKind, schema};
use content::files::Files;
use protocol::job::privacy;
use store::home::Home;
use webtasks::WebRequest;

pub use self::asker::Asker;
pub(crate) use self::builtin::{check_code_run, seconds};
pub(crate) use self::calls::TaskService;
use self::error::TaskFileError;
use self::own::Own;

/// The operation that runs a batch. No task may have its name.
pub const RUN_BATCH: &str = "run_batch";
/// The most task files that are listed.
const MAX_OWN: usize = 500;

/// A named job template.
#[derive(Debug)]
pub enum Task {
    /// Any command in any image.
    RunJob,
    /// A short program in a ready runtime.
    CodeRun,
    /// One that brings data from the web.
    Web(&'static webtasks::Task),
    /// One from the person's file.
    Own(Box<Own>),
}

/// What a task with its inputs stands for.
#[derive(Debug)]
pub enum Work {
    /// A job for any computer.
    Job(Box<Submit>),
    /// An errand for this one.
    Web(WebRequest),
}

impl Task {
    /// The task `id`. A broken file is an error that names it.
    pub fn named(home: &Home, id: &str) -> Result<Self, Error> {
        if let Some(task) = Self::built_in().find(|task| task.id() == id) {
            return Ok(task);
        }
        let (own, _) = own_files(home);
        let Some(path) = own.iter().find(|path| path.file_stem() == Some(id.as_ref())) else {
            let ids: Vec<_> = Self::all(home).0.iter().map(|task| task.id().to_owned()).collect();
            let why = format!("there is no task {id:?}; there are {}", ids.join(", "));
            return Err(ErrorKind::NotFound.because(schema::refusal(why)));
        };
        Self::read(path).map_err(|broken| ErrorKind::Settings.because(broken))
    }

    /// The built-in tasks, then the person's by id, and the files that cannot be used.
    pub fn all(home: &Home) -> (Vec<Self>, Vec<Broken>) {
        let (mut tasks, (own, mut broken)) = (Vec::from_iter(Self::built_in()), own_files(home));
        for path in own {
            match Self::read(&path) {
                Ok(task) => tasks.push(task),
                Err(error) => broken.push(error),
            }
        }
        (tasks, broken)
    }

    /// What it is called.
    pub fn id(&self) -> &str {
        match self {
            Self::RunJob => "run_job",
            Self::CodeRun => "code_run",
            Self::Web(task) => task.id,
            Self::Own(own) => &own.id,
        }
    }

    /// What it does.
    pub fn description(&self) -> &str {
        match self {
            Self::RunJob => "Runs a command in any container image, with no network.",
            Self::CodeRun => "Runs a short Python or Node program, with the usual libraries ready.",
            Self::Web(task) => task.description,
            Self::Own(own) => own.description(),
        }
    }

    /// The JSON Schema of its inputs.
    pub fn schema(&self) -> Schema {
        match self {
            Self::RunJob => schema::of::<RunJob>(),
            Self::CodeRun => schema::of::<CodeRun>(),
            Self::Web(task) => task.schema(),
            Self::Own(own) => own.schema(),
        }
    }

    /// Checks `inputs`, and makes the work. Files that are given inline go into the store.
    pub fn work(&self, mut inputs: Inputs, asker: &Asker, files: &Files) -> Result<Work, Error> {
        inputs.retain(|_, value| !value.is_null());
        let mut job = match self {
            Self::RunJob => builtin::run_job(schema::read::<RunJob>(inputs)?, asker, files)?,
            Self::CodeRun => builtin::code_run(schema::read::<CodeRun>(inputs)?, files)?,
            Self::Web(task) => return task.check(inputs.into()).map(Work::Web),
            Self::Own(own) => own.job(inputs, asker, files)?,
        };
        job.terms.placement = privacy::untrusted(job.terms.placement);
        Ok(Work::Job(Box::new(Submit { assistant: *asker == Asker::Assistant, ..job })))
    }

    fn built_in() -> impl Iterator<Item = Self> {
        [Self::RunJob, Self::CodeRun].into_iter().chain(webtasks::TASKS.iter().map(Self::Web))
    }

    fn read(path: &Path) -> Result<Self, Broken> {
        let id = path.file_stem().unwrap_or_default().to_string_lossy();
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let own = if id.len() > 64 || !id.bytes().all(is_plain) {
            Err(TaskFileError::FileName)
        } else if id == RUN_BATCH || Self::built_in().any(|task| task.id() == id) {
            Err(TaskFileError::BuiltIn(id.clone().into_owned()))
        } else {
            Own::read(&id, path)
        };
        own.map(|own| Self::Own(Box::new(own))).map_err(|why| Broken::new(path, why))
    }
}

/// The task files by name, and what keeps others from being listed.
fn own_files(home: &Home) -> (Vec<std::path::PathBuf>, Vec<Broken>) {
    let entries = match fs::read_dir(home.tasks()) {
        Ok(entries) => entries,
        Err(none) if none.kind() == std::io::ErrorKind::NotFound => return Default::default(),
        Err(error) => return (Vec::new(), vec![Broken::new(&home.tasks(), error)]),
    };
    // Editors leave their own files, with a dot first, beside the one that is open.
    let shown = entries.flatten().filter(|e| !e.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")));
    paths.sort();
    let why = format!("there are over {MAX_OWN} task files, and this is the first of the rest");
    let over = paths.get(MAX_OWN).map(|path| Broken::new(path, why));
    paths.truncate(MAX_OWN);
    (paths, Vec::from_iter(over))
}
