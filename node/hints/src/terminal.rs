//! The command line's spellings.

use protocol::hint::{Action, Param};

pub fn option(param: Param) -> &'static str {
    match param {
        Param::Command => "`-- COMMAND`",
        Param::Env => "--env",
        Param::File => "--file",
        Param::FileAt => "--file SOURCE:DESTINATION",
        Param::Exclude => "--exclude",
        Param::Get => "--get",
        Param::Keep => "--keep",
        Param::Overwrite => "--overwrite",
        Param::Key => "--key",
        Param::Memory => "--memory",
        Param::Disk => "--disk",
        Param::Timeout => "--timeout",
        Param::MaxCost => "--max-cost",
        Param::Concurrency => "--concurrency",
        Param::OwnComputers => "`--placement mine`",
        Param::AnyComputer => "`--placement auto`",
        Param::Deterministic => "--deterministic",
        Param::On => "--on",
        Param::Via => "--via",
        Param::DryRun => "--dry-run",
        Param::Items => "--items",
        Param::Home => "--home",
        Param::Leave => "--leave",
        Param::Community => "--community",
        Param::Line => "--line",
        Param::ImageName => "--name",
    }
}

pub fn command(action: Action, subject: Option<&str>) -> Option<String> {
    let words = match action {
        Action::Run => "run",
        Action::ListJobs => "jobs",
        Action::ShowJob => "job",
        Action::Logs => "logs",
        Action::Wait => "wait",
        Action::Cancel => "cancel",
        Action::Retry => "retry",
        Action::Save => "save",
        Action::Remove => "rm",
        Action::Status => "status",
        Action::Doctor => "doctor",
        Action::Down => "down",
        Action::Drain => "down --drain",
        Action::Set => "config set",
        Action::ListSettings => "config list",
        Action::Allow => "allow DIR",
        Action::ListAllowed => "allow",
        Action::ListCaches => "cache ls",
        Action::ListImages => "image ls",
        Action::ImportImage => "image import",
        Action::RemoveImage => "image rm",
        Action::Pair => "pair",
        Action::Join => "join",
        Action::ListKeyring => "keyring ls",
        Action::BackUpKeyring => "keyring backup",
        Action::RecoverKeyring => "keyring recover",
        Action::CreateCommunity => "community create NAME",
        Action::ListCommunities => "community ls",
        Action::ListMembers => "community members",
        Action::InviteBack => "community invite --returning",
        Action::Revoke => "community revoke",
        Action::Credits => "credits",
        Action::StopLending => "lend off",
        Action::Reclaim => "lend off --now",
        Action::ListFiles | Action::UploadFile | Action::DeleteFile => return None,
    };
    Some(match subject {
        Some(job) if action == Action::Save => format!("`pitchin {words} {job} DIR`"),
        Some(subject) => format!("`pitchin {words} {subject}`"),
        None => format!("`pitchin {words}`"),
    })
}
