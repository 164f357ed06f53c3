//! One typed input of the person's own task.

use serde::Deserialize;
use serde_json::{Value, json};

/// An `[inputs.NAME]` table.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    #[serde(rename = "type", default)]
    pub kind: Kind,
    description: Option<String>,
    /// Without one, the input is required.
    pub default: Option<Value>,
    choices: Option<Vec<Value>>,
    min: Option<serde_json::Number>,
    max: Option<serde_json::Number>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    String,
    Integer,
    Number,
    Boolean,
    /// A file or a folder.
    File,
}

/// What is wrong with an input's table, or with a value for it.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("min and max need a type of integer or number")]
    RangeOfText,
    #[error("no value could pass its min, max and choices")]
    Impossible,
    #[error("a file has no default and no choices; name a fixed one in [files]")]
    FileWithDefault,
    #[error("{0} is {1}")]
    Type(Value, &'static str),
    #[error("{0} is not one of {1}")]
    NotAChoice(Value, String),
    #[error("{0} is below the minimum of {1}")]
    TooLow(Value, f64),
    #[error("{0} is above the maximum of {1}")]
    TooHigh(Value, f64),
}

impl Declared {
    /// What is wrong with the table itself.
    pub fn check(&self) -> Result<(), InputError> {
        let (min, max) = self.range();
        if (self.min.is_some() || self.max.is_some())
            && !matches!(self.kind, Kind::Integer | Kind::Number)
        {
            return Err(InputError::RangeOfText);
        } else if min > max || self.choices.as_ref().is_some_and(Vec::is_empty) {
            return Err(InputError::Impossible);
        } else if self.kind == Kind::File && (self.default.is_some() || self.choices.is_some()) {
            return Err(InputError::FileWithDefault);
        }
        let mut stated = self.default.iter().chain(self.choices.iter().flatten());
        stated.try_for_each(|value| self.text(value).map(drop))
    }

    pub fn schema(&self) -> Value {
        let about = self.description.as_deref().unwrap_or_default();
        let (kind, about) = match self.kind {
            Kind::String => ("string", about.into()),
            Kind::Integer => ("integer", about.into()),
            Kind::Number => ("number", about.into()),
            Kind::Boolean => ("boolean", about.into()),
            Kind::File => ("string", format!("{about} (A path, or a file id.)")),
        };
        let schema = [
            ("type", json!(kind)),
            ("description", json!(about.trim())),
            ("default", json!(self.default)),
            ("enum", json!(self.choices)),
            ("minimum", json!(self.min)),
            ("maximum", json!(self.max)),
        ];
        schema.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }

    /// `value` as it goes into a command, if it is one that this input takes.
    pub fn text(&self, value: &Value) -> Result<String, InputError> {
        let (min, max) = self.range();
        let text = match (self.kind, value) {
            (Kind::String | Kind::File, Value::String(text)) => text.clone(),
            (Kind::Boolean, Value::Bool(_)) | (Kind::Number, Value::Number(_)) => value.to_string(),
            (Kind::Integer, Value::Number(number)) => match number.as_f64() {
                _ if !number.is_f64() => number.to_string(),
                Some(whole) if whole.fract() == 0.0 => whole.to_string(),
                _ => return Err(InputError::Type(value.clone(), "not a whole number")),
            },
            (Kind::String | Kind::File, _) => {
                return Err(InputError::Type(value.clone(), "not a string"));
            }
            (Kind::Boolean, _) => {
                return Err(InputError::Type(value.clone(), "neither true nor false"));
            }
            _ => return Err(InputError::Type(value.clone(), "not a number")),
        };
        let is_it = |choice: &Value| {
            choice == value || (choice.is_number() && choice.as_f64() == value.as_f64())
        };
        match (&self.choices, value.as_f64()) {
            (Some(choices), _) if !choices.iter().any(is_it) => {
                Err(InputError::NotAChoice(value.clone(), json!(choices).to_string()))
            }
            (_, Some(number)) if number < min => Err(InputError::TooLow(value.clone(), min)),
            (_, Some(number)) if number > max => Err(InputError::TooHigh(value.clone(), max)),
            _ => Ok(text),
        }
    }

    fn range(&self) -> (f64, f64) {
        let bound = |stated: &Option<serde_json::Number>| stated.as_ref()?.as_f64();
        (bound(&self.min).unwrap_or(f64::MIN), bound(&self.max).unwrap_or(f64::MAX))
    }
}
