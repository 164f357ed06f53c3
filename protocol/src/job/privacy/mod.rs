//! Whether a job may leave the keyring.
//!
//! Only the person can let a job leave against the setting `jobs.placement = mine`, or with a
//! secret, and only by typing `--placement auto`. Anybody can ask for `mine`.

mod contents;
mod credentials;

use std::fmt;

pub use contents::holds_credentials;
pub use credentials::is_credentials_file;
use serde::{Deserialize, Serialize};

use crate::files::STDIN_NAME;
use crate::job::Placement;
use crate::submitter::Request;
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
}

impl Secret {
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

/// What decides, beside [`Request::placement`], whether a job may leave.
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

impl Request {
    /// Applies what the person `typed`. If that is nothing, the job keeps its placement unless
    /// `setting` is stricter.
    pub fn choose_placement(&mut self, typed: Option<Placement>, setting: Placement) {
        if let Some(typed) = typed {
            self.placement = typed;
            self.privacy.permitted = typed == Placement::Auto;
        } else if !self.privacy.is_allowed_by(setting) {
            self.placement = Placement::Mine;
        }
    }
}

/// Filters the placement that an assistant, a task file or a task's input asks for: only `mine` counts.
pub fn untrusted(asked: Option<Placement>) -> Option<Placement> {
    asked.filter(|placement| *placement == Placement::Mine)
}

/// Says why the job stays, and what to type.
impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Variable(name) => format!("the variable {}", printable(name)),
            Self::File(path) if path == STDIN_NAME => "credentials on its standard input".into(),
            Self::File(path) => format!("the credentials file {}", printable(path)),
            Self::Unexamined => "inputs that could not be examined for credentials".into(),
        };
        write!(
            f,
            "the job stays on your own computers because it has {what}; to let a community member \
             run and read it, add `--placement auto` on the command line"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::spec;
    use crate::job::Placement::{Auto, Mine};

    fn leaves(choices: &[(Option<Placement>, Placement)], found: Option<Secret>) -> bool {
        let mut request = Request { placement: Auto, ..Request::at_home(spec(1)) };
        request.privacy.found = found;
        for (typed, setting) in choices {
            request.choose_placement(*typed, *setting);
        }
        request.for_members().is_some()
    }

    #[test]
    fn only_a_typed_auto_overrides_the_setting_or_a_secret() {
        let secret = || Some(Secret::File(".env".into()));
        assert!(leaves(&[(None, Auto)], None));
        assert!(!leaves(&[(None, Auto)], secret()));
        assert!(!leaves(&[(untrusted(Some(Auto)), Mine)], None));
        assert!(!leaves(&[(untrusted(Some(Mine)), Auto)], None));
        assert!(leaves(&[(Some(Auto), Mine)], secret()));
    }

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

    #[test]
    fn a_retry_takes_the_stricter_setting_and_keeps_what_was_typed() {
        assert!(!leaves(&[(None, Auto), (None, Mine)], None));
        assert!(!leaves(&[(None, Mine), (None, Auto)], None));
        assert!(leaves(&[(Some(Auto), Mine), (None, Mine)], None));
        assert!(!leaves(&[(Some(Auto), Auto), (Some(Mine), Auto)], None));
    }
}
