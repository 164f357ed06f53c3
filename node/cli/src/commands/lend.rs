//! `lend`. Its rules are the settings `lend.*`.

use std::time::Duration;

use api::community::{Block, FindAccount, GetLending, Lending, Named, Reclaim};
use api::here;
use protocol::credits::show;
use protocol::text::{counted, printable};
use protocol::units::{Bytes, show_duration};
use store::settings;
use store::settings::Key;

use super::community::Which;
use super::config;
use crate::output::describe::{self, joined};
use crate::output::table::Table;
use crate::{Context, Outcome};

/// Lend this computer's spare capacity to your communities
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Members' jobs run sandboxed, with no network and at low priority, and yield to your own jobs.
`pitchin config list` shows the rules, which are the settings lend.*.

Examples:
  pitchin lend on
  pitchin config set lend.cpus 6
  pitchin config set lend.hours 'mon-fri 18:00-08:00, sat,sun 0-24'
  pitchin lend off --now")]
pub struct Lend {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Start accepting members' jobs
    On,
    /// Stop accepting members' jobs; running ones may finish
    Off {
        /// Also stop the running jobs; you are not paid for them
        #[arg(long)]
        now: bool,
    },
    /// Show what is lent, or why nothing is
    Status,
    /// Refuse a member's jobs on this computer
    Block {
        /// Also stop that member's running jobs; you are not paid for them
        #[arg(long)]
        now: bool,
        #[command(flatten)]
        account: Account,
    },
    /// Accept a blocked member's jobs again
    Unblock(Account),
}

#[derive(Debug, clap::Args)]
struct Account {
    /// A member's name or account
    #[arg(value_name = "ACCOUNT")]
    member: String,
    #[command(flatten)]
    which: Which,
}

impl Lend {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.action.unwrap_or(Action::Status) {
            Action::On => set(cx, "lend.enabled", "true").await?,
            Action::Off { now } => {
                set(cx, "lend.enabled", "false").await?;
                if now {
                    cx.call(Reclaim).await?;
                }
            }
            Action::Status => {}
            Action::Block { now, account } => return block(cx, account, true, now).await,
            Action::Unblock(account) => return block(cx, account, false, false).await,
        }
        let lending = cx.call(GetLending).await?;
        cx.report(&lending, || describe(&lending))
    }
}

async fn block(cx: &Context, member: Account, blocked: bool, now: bool) -> Outcome {
    let Account { member, which } = member;
    let account = cx.call(FindAccount { community: which.community, member }).await?;
    let lending = cx.call(Block { account, blocked, now }).await?;
    let exit = cx.report(&lending, || describe(&lending))?;
    if blocked && !now {
        let jobs = cx.call(here::List).await?.jobs;
        if jobs.iter().flat_map(|job| &job.earnings).any(|it| it.account == account) {
            cx.warn("That member's running jobs may finish; add --now to stop them.");
        }
    }
    Ok(exit)
}

async fn set(cx: &Context, key: &str, value: &str) -> Result<(), api::Error> {
    let key = Key::named(key)?;
    settings::set(cx.home()?, key, value)?;
    config::apply_to_node(cx, &[key]).await.map(drop)
}

fn describe(lending: &Lending) -> String {
    let running = format!("{} on {} cores", counted(lending.jobs as u64, "job"), lending.lent_cpus);
    let headline = match lending.paused.as_ref().map(describe::notice) {
        _ if !lending.enabled && lending.jobs > 0 => {
            return format!(
                "Lending is off, but members still have {running}; `pitchin lend off --now` stops that."
            );
        }
        _ if !lending.enabled => "Lending is off; `pitchin lend on` starts it.".into(),
        _ if lending.communities.is_empty() => {
            "Lending is on, but you are in no community; see `pitchin community --help`.".into()
        }
        _ if lending.cpus == 0.0 => "Lending is on, but capacity.cpus or lend.cpus is 0.".into(),
        Some(why) => format!("Lending is on, and paused: {why}."),
        None => format!("Lending to {}.", printable(&lending.communities.join(", "))),
    };
    let name = |it: &Named| it.name.clone().unwrap_or_else(|| format!("{:.12}", it.account));
    let mut table = Table::plain();
    if lending.enabled {
        let (memory, disk) = (Bytes(lending.memory_bytes), Bytes(lending.disk_bytes));
        let cores = if lending.cpus == 1.0 { "core" } else { "cores" };
        let battery = lending
            .on_battery
            .map_or("no battery is known", |it| if it { "battery" } else { "mains" });
        table
            .row([
                "At most",
                &format!("{} {cores}, {memory} of memory, {disk} of disk", lending.cpus),
            ])
            .row(["GPUs", &gpus(lending)])
            .row(["Hours", &hours(lending)])
            .row([
                "Images",
                if lending.host_image {
                    "any, and `host`"
                } else {
                    "any but `host` (lend.host_image)"
                },
            ])
            .row(["Now", if lending.jobs == 0 { "no jobs" } else { &running }])
            .row([
                "Your load",
                &lending.owner_load.map_or("unknown".into(), |load| format!("{load}%")),
            ])
            .row(["Power", battery]);
    }
    if !lending.blocked.is_empty() {
        table.row(["Blocked", &joined(lending.blocked.iter().map(name), ", ")]);
    }
    if !lending.unpaid.is_empty() {
        let each =
            lending.unpaid.iter().map(|it| format!("{} {}", name(&it.member), show(it.credits)));
        table.row(["Unpaid work", &joined(each, ", ")]);
    }
    format!("{headline}\n{table}")
}

fn gpus(lending: &Lending) -> String {
    match lending.gpus {
        0 => "none (lend.gpus)".into(),
        count => {
            format!("{count}, for {} credits a minute each", show(lending.gpu_credits_per_minute))
        }
    }
}

fn hours(lending: &Lending) -> String {
    let hours = lending.hours.as_deref().unwrap_or("always");
    match lending.hours_left_sec.map(Duration::from_secs) {
        Some(left) => format!("{hours}; {} left", show_duration(left)),
        None => hours.into(),
    }
}
