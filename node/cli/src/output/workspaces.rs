//! Formats workspaces as text. Everything returned from here is safe to print.

use std::time::Duration;

use api::workspaces::{Workspace, WorkspaceStatus};
use jiff::Timestamp;
use protocol::text::counted;
use protocol::units::Bytes;

use super::describe;
use super::table::Table;

/// A row for each, under a first column that is called `heading`.
pub fn table(heading: &str, workspaces: &[Workspace]) -> String {
    let mut table = Table::new([heading, "STATUS", "COMPUTER", "IMAGE", "DISK", "USED", "PROJECT"]);
    for workspace in workspaces {
        let status = match (workspace.status, workspace.commands) {
            (WorkspaceStatus::Stopped, _) => "stopped".into(),
            (WorkspaceStatus::Running, 0) => "running".into(),
            (WorkspaceStatus::Running, count) => {
                format!("running {}", counted(count.into(), "command"))
            }
        };
        let last_used = Timestamp::now().checked_sub(Duration::from_secs(workspace.unused_sec));
        table.row([
            workspace.name.clone(),
            status,
            workspace.ran_on.clone(),
            workspace.image.clone(),
            Bytes(workspace.disk_bytes).to_string(),
            last_used.map(describe::ago).unwrap_or_default(),
            workspace.project.clone().unwrap_or_default(),
        ]);
    }
    table.to_string()
}
