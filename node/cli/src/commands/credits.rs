//! `credits`.

use api::credits;
use api::credits::Gift;
use protocol::credits::show;
use protocol::text::printable;

use super::community::Which;
use crate::input::options::parse_amount;
use crate::output::table::Table;
use crate::{Context, Outcome};

const COLUMNS: &str = "\
BALANCE is what you have earned less what you have paid, and LINE is how far below zero it may go.
HELD is set aside for this computer's unfinished jobs, and AVAILABLE is what you can still spend.
LARGEST QUOTE is the most that one job may cost for a lender to take it now.
";

/// Show your credits, or give some to a member
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A credit is one core, or 2 GiB of memory, reserved on a member's computer for a minute. Credits are
not money, and stay in their community.

Examples:
  pitchin credits
  pitchin credits give carol 50")]
pub struct Credits {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    which: Which,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Give credits to a member; it cannot be undone
    Give {
        /// A member's name or account
        #[arg(value_name = "ACCOUNT")]
        member: String,
        /// How many credits to give
        #[arg(allow_negative_numbers = true, value_parser = parse_amount)]
        credits: f64,
    },
}

impl Credits {
    pub async fn run(self, cx: &Context) -> Outcome {
        let community = self.which.community;
        let Some(Action::Give { member, credits }) = self.action else {
            let all = cx.call(credits::Show { community }).await?;
            return cx.report(&all, || describe(&all));
        };
        let gift = cx.call(credits::Give { community, member, credits }).await?;
        cx.report(&gift, || {
            let Gift { to, credits, community } = &gift;
            format!(
                "Gave {} credits to {}. Your balance is {}.",
                show(*credits),
                printable(to),
                show(community.balance)
            )
        })
    }
}

fn describe(credits: &credits::Credits) -> String {
    if credits.communities.is_empty() {
        return "You are in no community, so you have no credits. Jobs on your own computers are free.".into();
    }
    let mut accounts =
        Table::new(["COMMUNITY", "BALANCE", "LINE", "HELD", "AVAILABLE", "LARGEST QUOTE"]);
    for it in &credits.communities {
        let [balance, line, held, available, largest] =
            [it.balance, it.line, it.held, it.available, it.largest_quote].map(show);
        accounts.row([it.name.clone(), balance, line, held, available, largest]);
    }
    let mut tags = Table::new(["TAG", "PAID", "RECEIPTS"]);
    for it in &credits.tags {
        tags.row([
            it.tag.clone().unwrap_or_else(|| "(none)".into()),
            show(it.charged),
            it.receipts.to_string(),
        ]);
    }
    format!("{accounts}\n{COLUMNS}\n{tags}")
}
