//! The MCP tools' spellings. What has none here is out of an assistant's reach.

use protocol::hint::{Action, Param, Part};

/// Follows a hint that names a command with no tool.
pub const ASK_THE_PERSON: &str = " (ask the person to run the pitchin command in a terminal)";

pub fn argument(param: Param) -> Option<&'static str> {
    Some(match param {
        Param::Command => "`command`",
        Param::Env => "`env`",
        Param::File => "`files`",
        Param::FileAt => "its path in `files`",
        Param::Exclude => "run_job's `exclude`",
        Param::Overwrite => "`overwrite: true`",
        Param::Key => "`idempotency_key`",
        Param::Memory => "run_job's `memoryMb`",
        Param::Disk => "run_job's `diskMb`",
        Param::Timeout => "`timeoutSec` (in code_run, `timeout_seconds`)",
        Param::MaxCost => "`max_cost`",
        Param::Concurrency => "run_batch's `concurrency`",
        Param::OwnComputers => "placement \"mine\"",
        Param::Deterministic => "`deterministic`",
        Param::On => "`on`",
        Param::Items => "`items`",
        _ => return None,
    })
}

pub fn tool(action: Action, job: Option<&str>) -> Option<String> {
    let name = match action {
        Action::Run => "run_job",
        Action::ListJobs => "list_jobs",
        Action::ShowJob | Action::Logs | Action::Wait => "get_job",
        Action::Cancel => "cancel_job",
        Action::Retry => "retry_job",
        Action::Status | Action::Credits => "mesh_status",
        Action::ListAllowed => "file_limits",
        Action::ListFiles => "files_list",
        Action::UploadFile => "files_upload",
        Action::DeleteFile => "files_delete",
        // Their subject is a workspace's name, which is not a job's id.
        Action::Exec => return Some("`workspace_exec`".into()),
        Action::StopWorkspace => return Some("`workspace_stop`".into()),
        _ => return None,
    };
    Some(match job {
        Some(job) => format!("`{name}` (job_id {job})"),
        None => format!("`{name}`"),
    })
}

pub fn needs_the_person(part: &Part) -> bool {
    match part {
        Part::Action(action, _) => tool(*action, None).is_none(),
        Part::PersonOnly(..) => true,
        Part::Text(_) | Part::Param(_) => false,
    }
}
