//! Whether a job may leave the keyring.
//!
//! Only the person can let a job leave against the setting `jobs.placement = mine`, or with a
//! secret, and only by typing `--placement auto`. Anybody can ask for `mine`.

mod contents;
mod credentials;
mod format;
mod text;

use std::fmt;

pub use contents::holds_credentials;
pub use credentials::is_credentials_file;
pub use format::Format;
use serde::{Deserialize, Serialize};
pub use text::{OVERLAP_BYTES, has_secret};

use crate::files::STDIN_NAME;
use crate::hint;
use crate::hint::{Advice, Hint, Param};
use crate::job::{JobSpec, Placement};
use crate::text::printable;

/// Something in a job that a member should not see.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Secret {
    /// The name of a variable that was passed through from the person's environment, or that is
    /// named like a secret.
    Variable(String),
    /// The path in the job of a file that holds credentials.
    File(String),
    /// Whatever its inputs may hold, until they have been examined. Release 0.1.0 did not do that.
    Unexamined,
    /// A token, a private key or a password in its command.
    InCommand,
    /// The same in the text of the file at this path.
    InFile(String),
    /// The path of an archive that cannot be searched.
    Archive(String),
    /// The path of a part of a repository's history, which is not searched.
    History(String),
}

impl Secret {
    /// The first secret in the text that a member would be sent as `spec`. That leaves out the
    /// set-up step, which no member is sent.
    pub fn in_spec(spec: &JobSpec) -> Option<Self> {
        let in_values = || spec.env.iter().find(|(_, value)| has_secret(value.as_bytes()));
        let words = spec.launch.entrypoint.iter().chain(&spec.command);
        let command = Vec::from_iter(words.map(String::as_str)).join(" ");
        Self::among_variables(spec.env.keys())
            .or_else(|| in_values().map(|(name, _)| Self::Variable(name.clone())))
            .or_else(|| has_secret(command.as_bytes()).then_some(Self::InCommand))
    }

    /// The first of these variables whose name says that it is a secret, such as `API_KEY`.
    pub fn among_variables<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<Self> {
        names.find(|name| is_secret_name(name)).cloned().map(Self::Variable)
    }
}

fn is_secret_name(variable: &str) -> bool {
    const WORDS: [&str; 8] =
        ["APIKEY", "CREDENTIALS", "KEY", "PASS", "PASSPHRASE", "PAT", "PWD", "SECRETS"];
    const ENDINGS: [&str; 4] = ["PASSWD", "PASSWORD", "SECRET", "TOKEN"];
    let is_secret_word =
        |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end));
    variable != "PWD" && variable.to_uppercase().split('_').any(is_secret_word)
}

/// What decides, besides its placement, whether a job may leave.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Privacy {
    /// Whether the person typed `--placement auto`.
    pub permitted: bool,
    /// A secret that the job was submitted with. A retry has it too.
    pub declared: Option<Secret>,
    /// A secret among its inputs as they were last listed.
    pub found: Option<Secret>,
}

impl Privacy {
    /// The secret that keeps the job on own computers, if one does.
    pub fn secret(&self) -> Option<&Secret> {
        self.declared.as_ref().or(self.found.as_ref()).filter(|_| !self.permitted)
    }

    /// Whether the setting `jobs.placement` lets the job leave.
    pub fn is_allowed_by(&self, setting: Placement) -> bool {
        self.permitted || setting == Placement::Auto
    }
}

/// Filters the placement that an assistant, a task file or a task's input asks for: only `mine` counts.
pub fn untrusted(asked: Option<Placement>) -> Option<Placement> {
    asked.filter(|placement| *placement == Placement::Mine)
}

/// Says why the job stays.
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Variable(name) => format!("the variable {}", printable(name)),
            Self::File(path) if path == STDIN_NAME => "credentials on its standard input".into(),
            Self::File(path) => format!("the credentials file {}", printable(path)),
            Self::Unexamined => "inputs that could not be examined for credentials".into(),
            Self::InCommand => "a token, key or password in its command".into(),
            Self::InFile(path) => format!("a token, key or password in {}", place(path)),
            Self::Archive(path) => {
                format!("an archive that cannot be searched for secrets, in {}", place(path))
            }
            Self::History(path) => {
                let folder = path.split_once("/objects/").map_or(&**path, |(folder, _)| folder);
                format!("a repository's history, which may hold secrets, in {}", place(folder))
            }
        };
        write!(f, "the job stays on your own computers because it has {what}")
    }
}

/// Names a file of the job, or a file in one of its archives.
fn place(path: &str) -> String {
    if path.starts_with(STDIN_NAME) { "its standard input".into() } else { printable(path) }
}

impl Advice for Secret {
    fn hint(&self) -> Option<Hint> {
        const ALLOW: &str = "to let a community member run and read it, add ";
        Some(match self {
            Self::History(_) => {
                hint![ALLOW, Param::AnyComputer, ", or leave the history out with ", Param::Exclude]
            }
            _ => hint![ALLOW, Param::AnyComputer],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_a_secret_by_a_word_of_its_name() {
        let is_secret = |name: &str| Secret::among_variables([name.to_owned()].iter()).is_some();
        for name in ["API_KEY", "hf_token", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "MYSQL_PWD"] {
            assert!(is_secret(name), "{name}");
        }
        for name in ["MODE", "MAX_TOKENS", "KEYBOARD", "PATH", "PWD", "TOKENIZERS_PARALLELISM"] {
            assert!(!is_secret(name), "{name}");
        }
    }
}
