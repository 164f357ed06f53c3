//! The call about tasks. Its types give MCP its schemas, so their comments are for an assistant.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::calls;
use super::schema::Schema;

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
    /// The person's task files that cannot be used until they are mended.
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
    /// If it is not ready: why, and what would mend that.
    pub problem: Option<String>,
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
