//! `workspace`.

use api::workspaces::{self, List, Remove, Stop, Workspaces};
use protocol::text::printable;
use protocol::units::Bytes;

use super::workspace_args::WorkspaceArgs;
use crate::input::files::FileArgs;
use crate::{Context, Outcome, output};

/// Start, list, stop and remove sandboxes that stay between commands
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A workspace lives on one of your own computers, and keeps its files until you
remove it. `pitchin exec` runs commands in it, and starts it again if it has
stopped. `pitchin do` makes one for each project by itself.

Examples:
  pitchin workspace start python:3.12-slim --name lab --file data/
  pitchin exec -it lab -- bash
  pitchin workspace ls
  pitchin workspace rm lab")]
pub struct Workspace {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a workspace, and print its name
    Start(Box<Start>),
    /// List the workspaces on all of your computers
    #[command(alias = "list")]
    Ls,
    /// End a workspace's processes, and keep its files
    Stop {
        /// Its name or id
        name: String,
    },
    /// Delete a workspace and its files
    #[command(alias = "remove")]
    Rm {
        /// Its name or id
        name: String,
    },
}

#[derive(Debug, clap::Args)]
struct Start {
    /// A container image [default: host, which has the programs installed on the worker]
    image: Option<String>,
    /// What to call it [default: a new name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    files: FileArgs,
    /// Start commands in this folder [default: /work]
    #[arg(short, long, value_name = "DIR")]
    workdir: Option<String>,
    #[command(flatten)]
    workspace: WorkspaceArgs,
}

impl Workspace {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.action.unwrap_or(Action::Ls) {
            Action::Start(start) => start.run(cx).await,
            Action::Ls => {
                let list = cx.call(List).await?;
                if !cx.json && !list.unreachable.is_empty() {
                    let names = list.unreachable.join(", ");
                    cx.warn(format!("cannot reach {names}, so workspaces there are not listed"));
                }
                cx.report(&list, || listing(&list))
            }
            Action::Stop { name } => {
                let stopped = cx.call(Stop { workspace: name }).await?;
                cx.report(&stopped, || {
                    format!("Stopped {}. Its files are kept.", printable(&stopped.name))
                })
            }
            Action::Rm { name } => {
                let removed = cx.call(Remove { workspace: name }).await?;
                cx.report(&removed, || {
                    format!("Removed {} ({}).", printable(&removed.name), Bytes(removed.disk_bytes))
                })
            }
        }
    }
}

impl Start {
    async fn run(self, cx: &Context) -> Outcome {
        let idle = self.workspace.idle;
        let mut job = self.workspace.into_submit(self.image)?;
        self.files.add_to(&mut job)?;
        job.launch.workdir = self.workdir;
        let start = workspaces::Start { name: self.name, idle, temporary: false, job };
        let started = cx.call(start).await?;
        let name = printable(&started.name);
        let exit = cx.report(&started, || &name)?;
        cx.note(format!(
            "It runs on {}. Open a shell with `pitchin exec -it {name}`.",
            started.ran_on
        ));
        Ok(exit)
    }
}

fn listing(list: &Workspaces) -> String {
    if list.workspaces.is_empty() {
        return "No workspaces. `pitchin workspace start` or `pitchin do` makes one.".into();
    }
    output::workspaces::table("NAME", &list.workspaces)
}
