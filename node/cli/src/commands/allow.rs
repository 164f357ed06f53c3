//! `allow`. It edits the list's file, and never starts the node.

use std::path::{Path, PathBuf};

use content::allowed::Allowed;
use protocol::text::printable;
use serde_json::json;

use crate::{Context, Outcome};

/// Choose the folders that assistants may read and write over MCP
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin allow ~/datasets
  pitchin allow --remove ~/datasets
  pitchin allow                           List them")]
pub struct Allow {
    /// A folder; everything under it is included
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Remove the folder from the list
    #[arg(long, requires = "folder")]
    remove: bool,
}

impl Allow {
    pub async fn run(self, cx: &Context) -> Outcome {
        let home = cx.home()?;
        let change = if self.remove { Allowed::remove } else { Allowed::add };
        let changed = self.folder.map(|folder| change(home, &folder)).transpose()?;
        let allowed = Allowed::load(home)?;
        let folders = allowed.folders();
        if let Some(removed) = changed.as_ref().filter(|_| self.remove)
            && let Some(above) = folders.iter().find(|above| removed.starts_with(above))
        {
            cx.warn(format!(
                "it is still within reach of assistants, because {} is allowed",
                shown(above)
            ));
        }
        cx.report(&json!({ "folders": folders }), || match &changed {
            Some(folder) if self.remove => format!("Removed {} from the list.", shown(folder)),
            Some(folder) => format!("Assistants may read and write {}.", shown(folder)),
            None if folders.is_empty() => "No folder is allowed; try `pitchin allow DIR`.".into(),
            None => folders.iter().map(|folder| shown(folder) + "\n").collect(),
        })
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
