//! `cache`: what jobs have left on a computer.

use api::cache::{Caches, Kind, List, Remove};
use protocol::units::Bytes;

use crate::output::describe;
use crate::output::table::Table;
use crate::{Context, Outcome};

/// List and remove what --keep and --cache left on a computer
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Both are stored on the computer that ran the job, so name that one with --on. When
they exceed its setting cache.size, the least recently used are deleted.

Examples:
  pitchin cache ls
  pitchin cache rm data --on desk
  pitchin cache rm --all")]
pub struct Cache {
    #[command(subcommand)]
    action: Option<Action>,
    /// Act on this one of your computers [default: this computer]
    #[arg(long, value_name = "NAME", global = true)]
    on: Option<String>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List kept inputs and caches, the most recently used first
    #[command(alias = "list")]
    Ls,
    /// Remove a kept input, or a cache that no job is writing
    #[command(alias = "remove")]
    Rm {
        /// Its name, as `pitchin cache ls` shows it
        #[arg(required_unless_present = "all")]
        name: Option<String>,
        /// Remove all of them
        #[arg(long, conflicts_with = "name")]
        all: bool,
    },
}

impl Cache {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.action.unwrap_or(Action::Ls) {
            Action::Ls => {
                let list = cx.call(List { on: self.on }).await?;
                cx.report(&list, || listing(&list))
            }
            Action::Rm { name, .. } => {
                let name = name.map(|name| name.trim_end_matches('/').into());
                let removed = cx.call(Remove { name, on: self.on }).await?;
                cx.report(&removed, || format!("Removed {}.", Bytes(removed.freed_bytes)))
            }
        }
    }
}

fn listing(Caches { caches, limit_bytes }: &Caches) -> String {
    if caches.is_empty() {
        return "Nothing is kept. `pitchin run --keep` leaves its inputs on its worker.".into();
    }
    let mut table = Table::new(["NAME", "FROM", "SIZE", "USED"]);
    for cache in caches {
        let option = if cache.kind == Kind::Input { "--keep" } else { "--cache" };
        let size = Bytes(cache.size_bytes).to_string();
        table.row([cache.name.clone(), option.into(), size, describe::ago(cache.last_used_at)]);
    }
    let total: Bytes = caches.iter().map(|cache| Bytes(cache.size_bytes)).sum();
    format!(
        "{}\n\n{total} in total; the limit is {} for each kind.",
        table.to_string().trim_end(),
        Bytes(*limit_bytes)
    )
}
