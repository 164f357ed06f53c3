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
  pitchin allow --mine ~/patients         Its data stays on your own computers
  pitchin allow --remove ~/datasets
  pitchin allow                           List them")]
pub struct Allow {
    /// A folder; everything under it is included
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Keep an assistant's work with any file from it on your own computers
    #[arg(long, requires = "folder", conflicts_with = "remove")]
    mine: bool,
    /// Remove the folder from the list
    #[arg(long, requires = "folder")]
    remove: bool,
}

impl Allow {
    pub async fn run(self, cx: &Context) -> Outcome {
        let home = cx.home()?;
        let change = match (self.remove, self.mine) {
            (true, _) => Allowed::remove,
            (false, true) => Allowed::add_mine,
            (false, false) => Allowed::add,
        };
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
        cx.report(&json!({ "folders": folders, "mine": allowed.mine() }), || match &changed {
            Some(folder) if self.remove => format!("Removed {} from the list.", shown(folder)),
            Some(folder) if allowed.is_mine(folder) => format!(
                "Assistants may read and write {}. Their jobs with its files stay on your own \
                 computers.",
                shown(folder)
            ),
            Some(folder) => format!("Assistants may read and write {}.", shown(folder)),
            None if folders.is_empty() && allowed.mine().is_empty() => {
                "No folder is allowed; try `pitchin allow DIR`.".into()
            }
            None => list(&allowed),
        })
    }
}

/// The allowed folders, and then the other places that hold data from a folder of `--mine`.
fn list(allowed: &Allowed) -> String {
    let folders = allowed.folders().iter().map(|folder| {
        let mark = if allowed.is_mine(folder) { " (mine)" } else { "" };
        format!("{}{mark}\n", shown(folder))
    });
    let saved = allowed.mine().iter().filter(|&path| !allowed.folders().contains(path));
    let saved =
        saved.map(|path| format!("{} (mine, since such data was saved there)\n", shown(path)));
    folders.chain(saved).collect()
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
