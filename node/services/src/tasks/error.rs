//! What can be wrong with a task file. Its author reads these, so they name the file's own keys.

use std::io;

use protocol::job::SpecError;
use protocol::template::TemplateError;
use protocol::units::Bytes;

use super::input::InputError;

#[derive(Debug, thiserror::Error)]
pub enum TaskFileError {
    #[error("its name is the task's id, so rename it to 1 to 64 letters, digits, - or _")]
    FileName,
    #[error("{0} is a built-in task; rename the file")]
    BuiltIn(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it must be a file of up to {0}; name data in [files]")]
    TooLarge(Bytes),
    #[error("line {line}: {problem}")]
    Syntax { line: usize, problem: String },
    #[error(
        "it needs either `command` and perhaps `image`, or `language`, `code` and perhaps `args`, \
         above the first [table]"
    )]
    NoProgram,
    #[error("name the input {0:?} with lower-case letters, digits, - or _")]
    InputName(String),
    #[error("inputs.{0}: {1}")]
    Input(String, InputError),
    #[error("inputs cannot be used in image, setup or files; use them in the command")]
    FixedPlaceholder,
    #[error("{{{typed}}} is not an input; did you mean {{{meant}}}?")]
    Misspelt { typed: String, meant: String },
    #[error(transparent)]
    Destination(#[from] api::Error),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("resources.{0}: {1}")]
    Amount(&'static str, String),
    #[error("resources: {0}")]
    Resources(#[from] SpecError),
}
