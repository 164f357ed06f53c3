//! How each front end words a [`Hint`]. Only the front ends depend on this crate.

mod assistant;
mod program;
mod terminal;
#[cfg(test)]
mod tests;

use protocol::hint::{Action, Hint, Notice, Part};
use protocol::text::printable;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Who reads a hint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// A person at the command line, or a script that reads `--json`.
    Terminal,
    /// A person at the dashboard, who has its buttons and can open a terminal.
    Dashboard,
    /// An MCP client.
    Assistant,
    /// A client of the HTTP API, whose author can open a terminal.
    Program,
}

impl Reader {
    /// `hint` in this reader's terms, or `None` if it names an option that this reader lacks.
    pub fn word(self, hint: &Hint) -> Option<String> {
        let mut text =
            hint.parts.iter().map(|part| self.spell(part)).collect::<Option<String>>()?;
        if self == Self::Assistant && hint.parts.iter().any(assistant::needs_the_person) {
            text += assistant::ASK_THE_PERSON;
        }
        Some(printable(&text)).filter(|text| !text.is_empty())
    }

    /// `notice` and its hint as one sentence, for a place that has no room for a second line.
    pub fn sentence(self, Notice { text, hint }: &Notice) -> String {
        match hint.as_ref().and_then(|hint| self.word(hint)) {
            Some(hint) => format!("{text}; {hint}"),
            None => text.clone(),
        }
    }

    /// `reply` as JSON, with each [`Hint`] and [`Notice`] in it worded as a string.
    pub fn json(self, reply: &impl Serialize) -> Value {
        let mut value = json!(reply);
        self.word_all(&mut value);
        value
    }

    fn word_all(self, value: &mut Value) {
        if value.get("hint_parts").is_some()
            && let Ok(hint) = Hint::deserialize(&*value)
        {
            *value = json!(self.word(&hint));
        } else if value.get("notice").is_some()
            && let Ok(notice) = Notice::deserialize(&*value)
        {
            *value = self.sentence(&notice).into();
        } else if let Value::Array(values) = value {
            values.iter_mut().for_each(|value| self.word_all(value));
        } else if let Value::Object(fields) = value {
            // Rows are a job's own output, and stay as they are.
            let ours = fields.iter_mut().filter(|(name, _)| *name != "rows");
            ours.for_each(|(_, value)| self.word_all(value));
        }
    }

    fn spell(self, part: &Part) -> Option<String> {
        Some(match (self, part) {
            (_, Part::Text(text)) => text.clone(),
            (Self::Terminal, Part::Param(param)) => terminal::option(*param).into(),
            (Self::Dashboard, Part::Param(param)) => {
                format!("`{}`", terminal::option(*param).trim_matches('`'))
            }
            (Self::Assistant, Part::Param(param)) => assistant::argument(*param)?.into(),
            (Self::Program, Part::Param(param)) => program::field(*param)?.into(),
            (Self::Program, Part::Action(action, subject)) => {
                let subject = subject.as_deref();
                program::route(*action).or_else(|| terminal::command(*action, subject))?
            }
            (Self::Dashboard, Part::Action(Action::Cancel, _)) => "the Cancel button".into(),
            (Self::Dashboard, Part::Action(Action::Retry, _)) => "the Retry button".into(),
            (Self::Dashboard, Part::Action(Action::ListJobs, _)) => "the list of jobs".into(),
            (_, Part::PersonOnly(action, subject)) => terminal::command(*action, Some(subject))?,
            (_, Part::Action(action, subject)) => {
                let subject = subject.as_deref();
                let command = terminal::command(*action, subject);
                match assistant::tool(*action, subject) {
                    Some(tool) if self == Self::Assistant => tool,
                    // The file store has tools and no commands.
                    tool => command.or(tool)?,
                }
            }
        })
    }
}
