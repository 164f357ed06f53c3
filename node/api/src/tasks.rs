//! The call about tasks. Its types give MCP its schemas, so their comments are for an assistant.

use std::path::Path;

use protocol::hint::Notice;
use protocol::text::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::Schema;
use super::{calls, schema};

calls! {
    List = "task.list" => Tasks;
}

/// Lists the built-in tasks, then the person's own.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct List {
    /// Only tasks that have each of these words in their id or description.
    pub query: Option<String>,
}

/// The tasks that match.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tasks {
    /// The built-in ones, then the person's own by id.
    pub tasks: Vec<TaskInfo>,
    /// The person's task files that cannot be used until they are fixed.
    pub broken: Vec<Broken>,
}

/// A named job template.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TaskInfo {
    /// Names it to `run_batch` and `create_job`.
    pub id: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its inputs.
    pub input_schema: Schema,
    /// What one run costs.
    pub price: String,
    /// Whether it can be started now.
    pub ready: bool,
    /// If it is not ready: why, and what would fix that.
    #[schemars(with = "Option<String>")]
    pub problem: Option<Notice>,
    /// If it is the person's own: the file that holds it.
    pub file: Option<String>,
}

/// A task file that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Broken {
    /// Its path.
    pub file: String,
    /// What is wrong with it.
    pub message: String,
}

/// Task files to start from, each with its name.
pub const EXAMPLES: [(&str, &str); 3] = [
    ("pdf-text.toml", include_str!("../examples/pdf-text.toml")),
    ("thumbnail.toml", include_str!("../examples/thumbnail.toml")),
    ("webm.toml", include_str!("../examples/webm.toml")),
];

impl Broken {
    /// The file at `path` cannot be used, for this reason.
    pub fn new(path: &Path, why: impl ToString) -> Self {
        Self { file: path.to_string_lossy().into(), message: schema::refusal(why).message }
    }
}

impl std::fmt::Display for Broken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the task file {} is broken: {}", printable(&self.file), printable(&self.message))
    }
}
