//! The HTTP API's spellings. An action keeps its command where it has one, since the message
//! usually reaches a person by way of a library that hides the routes.

use protocol::hint::{Action, Param};

pub fn field(param: Param) -> Option<&'static str> {
    Some(match param {
        Param::Command => "`command`",
        Param::Env => "`env`",
        Param::File => "`files`",
        Param::FileAt => "a `destination` in `files`",
        Param::Exclude => "`exclude`",
        Param::Get => "`get`",
        Param::Keep => "`keep`",
        Param::Overwrite => "`overwrite`",
        Param::Key => "`key`",
        Param::Again => "`again`",
        Param::Memory => "`memory_bytes`",
        Param::Disk => "`disk_bytes`",
        Param::Timeout => "`timeout_ms`",
        Param::MaxCost => "`max_cost`",
        Param::Concurrency => "`concurrency`",
        Param::OwnComputers => "placement \"mine\"",
        Param::AnyComputer => "placement \"auto\"",
        Param::Deterministic => "`deterministic`",
        Param::On => "`on`",
        Param::Via => "`via`",
        Param::DryRun => "`POST /v1/plans/job`",
        Param::Items => "`items`",
        Param::AllowHost => "`allow_hosts`",
        _ => return None,
    })
}

/// The route of an action that has no command.
pub fn route(action: Action) -> Option<String> {
    let route = match action {
        Action::ListFiles => "GET /v1/files",
        Action::UploadFile => "POST /v1/files",
        Action::DeleteFile => "DELETE /v1/files/{file_id}",
        _ => return None,
    };
    Some(format!("`{route}`"))
}
