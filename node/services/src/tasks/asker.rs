//! Which files a task's inputs may name, and where they go in the job. These calls block.

use std::path::PathBuf;

use api::jobs::Input;
use api::{Error, ErrorKind, schema};
use content::files::{Files, Name};
use protocol::ids::Blake3;

/// Who gives a task its inputs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Asker {
    /// The person, who may name any file, relative to this folder.
    Person(PathBuf),
    /// An assistant, which has the store and the allowed folders.
    Assistant,
}

impl Asker {
    /// The file that `source`, a file id or a path, names.
    pub(super) fn input(&self, source: &str, destination: PathBuf) -> Result<Input, Error> {
        match (source.parse(), self) {
            (Ok(id), _) => Ok(Input::stored(id, destination)),
            (_, Self::Assistant) => Ok(Input::allowed(source, destination)),
            (_, Self::Person(folder)) => match folder.join(source).canonicalize() {
                Ok(path) => Ok(Input::anywhere(path, destination)),
                Err(error) => {
                    Err(ErrorKind::Input.because(format_args!("cannot send {source:?}: {error}")))
                }
            },
        }
    }
}

/// A file with this content, which goes through the store so that a retry finds it again.
pub(super) fn inline(files: &Files, content: &[u8], destination: PathBuf) -> Result<Input, Error> {
    let id = Blake3::of(content).into();
    if files.lend(id).is_err() {
        let name = destination.file_name().unwrap_or_default().to_string_lossy();
        files.put(content, Name::from_any(&name))?;
    }
    Ok(Input::stored(id, destination))
}

/// `stated` as a plain path under `/work`.
pub(super) fn in_job(stated: &str) -> Result<PathBuf, Error> {
    Input::place(stated.as_ref()).ok_or_else(|| {
        schema::refusal(format_args!(
            "a job's files go under /work, and {stated:?} is not there; write it like data/a.csv"
        ))
    })
}
