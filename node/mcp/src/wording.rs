//! Words what the node says for an assistant: with its own tools, and with no path of the home.

use std::path::Path;
use std::sync::Arc;

use api::{Error, ErrorKind};
use hints::Reader;
use protocol::hint;
use protocol::hint::{Action, Hint};
use protocol::text::without_home;
use rmcp::ErrorData;
use serde_json::{Value, json};

/// The fields that hold pitchin's own words. Others, such as `stdout`, are data and stay as they are.
const MESSAGES: [&str; 8] =
    ["message", "hint", "notes", "reason", "problem", "placement_note", "next", "file"];

/// The last step of every answer.
#[derive(Clone)]
pub struct Wording {
    home: Arc<str>,
}

impl Wording {
    pub fn new(home: &Path) -> Self {
        Self { home: home.to_string_lossy().into() }
    }

    pub fn record(&self, record: &Value) -> Value {
        let mut record = Reader::Assistant.json(record);
        self.hide_home(&mut record, false);
        record
    }

    /// A refusal always has a hint, also if its own names an option that no tool has.
    pub fn refusal(&self, mut error: Error) -> Value {
        let usable = error.hint.take().filter(|hint| Reader::Assistant.word(hint).is_some());
        error.hint = Some(usable.unwrap_or_else(|| next_step(error.code)));
        self.record(&json!({ "error": error }))
    }

    pub fn protocol_error(&self, mut error: ErrorData) -> ErrorData {
        error.message = without_home(&error.message, &self.home).into();
        error
    }

    /// An error of the operating system can name any file of the home, so this covers them all.
    fn hide_home(&self, value: &mut Value, is_message: bool) {
        match value {
            Value::String(text) if is_message => *text = without_home(text, &self.home),
            Value::Array(values) => values.iter_mut().for_each(|it| self.hide_home(it, is_message)),
            Value::Object(fields) => {
                for (name, field) in fields.iter_mut().filter(|(name, _)| *name != "rows") {
                    self.hide_home(field, MESSAGES.contains(&name.as_str()));
                }
            }
            _ => {}
        }
    }
}

fn next_step(kind: ErrorKind) -> Hint {
    match kind {
        ErrorKind::Usage => hint!["correct the arguments, and call the tool again"],
        ErrorKind::NotFound => hint![
            "check the name or id with ",
            Action::ListJobs,
            ", ",
            Action::ListFiles,
            ", `list_tasks` or ",
            Action::Status
        ],
        ErrorKind::Conflict => {
            hint!["the same call fails until that changes; ", Action::ListJobs, " shows what runs"]
        }
        ErrorKind::Input => hint!["check the file with ", Action::ListFiles, ", or name another"],
        ErrorKind::Output => {
            hint!["name another place; ", Action::ListAllowed, " lists the folders"]
        }
        ErrorKind::NotAllowed => hint![Action::ListAllowed, " lists the allowed folders"],
        ErrorKind::Image => hint!["check the name in `image`, or give another"],
        ErrorKind::Web => hint!["check the URL, or call the tool again later"],
        ErrorKind::Settings => hint!["ask the person to fix that, then call the tool again"],
        ErrorKind::Keyring | ErrorKind::Community => {
            hint![Action::Status, " shows the computers and the credits"]
        }
        ErrorKind::Node | ErrorKind::DiskFull => {
            hint!["if it fails again, ", Action::Doctor, " finds the cause"]
        }
    }
}

#[cfg(test)]
mod tests {
    use protocol::hint::Param;

    use super::*;

    #[test]
    fn the_home_is_hidden_in_messages_and_a_jobs_own_data_is_kept() {
        let record = |said: &str| {
            json!({
                "stdout": "/h/a", "notes": [said], "error": { "message": said },
                "items": [{ "rows": [{ "message": "/h/a" }] }],
            })
        };
        let worded = Wording::new(Path::new("/h")).record(&record("see /h/a"));
        assert_eq!(worded, record("see <pitchin's home>/a"));
    }

    #[test]
    fn a_refusal_keeps_its_own_hint_only_if_an_assistant_can_follow_it() {
        let hint_for = |param: Param| {
            let error = ErrorKind::Conflict.because("no").with_hint(hint!["add ", param]);
            Wording::new(Path::new("/h")).refusal(error)["error"]["hint"].to_string()
        };
        assert!(hint_for(Param::Overwrite).contains("add `overwrite: true`"));
        assert!(hint_for(Param::Again).contains("`list_jobs`"));
    }
}
