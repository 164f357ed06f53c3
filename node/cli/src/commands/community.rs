//! `community`.

use std::time::Duration;

use api::community;
use api::community::{Forgiven, Invited, Member};
use protocol::community::Standing;
use protocol::credits::show;
use protocol::text::{counted, printable};
use protocol::units::{parse_duration, show_duration};

use crate::input::options::parse_amount;
use crate::output::describe::local_time;
use crate::output::table::Table;
use crate::{Context, Outcome};

const AFTER_FOUNDING: &str = "\
You are its only steward. If you lose your computers and your recovery phrase, nobody can ever
invite or ban again, so run `pitchin keyring backup` now if you have not.

Let others in with `pitchin community invite`, and then appoint a second steward with
`pitchin community steward add NAME`.";

/// Share computers with people that you trust, for credits
#[derive(Debug, clap::Args)]
#[command(after_help = "\
When your own computers are busy, a job runs on a member's, and you pay in credits that you earn by
lending yours. Stewards invite and ban members and set their credit lines. The founder is the first.

Examples:
  pitchin community create makers --as alice
  pitchin community invite
  pitchin community members
  pitchin community line bob 1200")]
pub struct Community {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    which: Which,
}

// A doc comment would become the help of each command that has it.
#[derive(Debug, clap::Args)]
pub struct Which {
    /// Which community, if you are in several
    #[arg(long, global = true, value_name = "NAME")]
    pub community: Option<String>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create a community, with you as its steward
    Create {
        /// The community's name
        name: String,
        /// Your name in the community [default: this computer's name]
        #[arg(long = "as", value_name = "NAME")]
        display_name: Option<String>,
    },
    /// Print a ticket that lets somebody join
    #[command(after_help = "\
This computer must be online when the ticket is used.

Examples:
  pitchin community invite
  pitchin community invite --line 0 --uses 20 --expires 30d    For people who earn before they spend")]
    Invite {
        /// Their credit line: how much they may spend before they have earned any [default: 600]
        #[arg(long, value_name = "CREDITS", allow_negative_numbers = true)]
        #[arg(value_parser = parse_amount)]
        line: Option<f64>,
        /// How long the ticket is valid
        #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_duration)]
        expires: Duration,
        /// How many people can join with it; needs --line [default: 1]
        #[arg(long, value_name = "N")]
        uses: Option<u32>,
        /// Make a ticket for an existing member who has recovered their keyring; any member can do this
        #[arg(long, conflicts_with_all = ["line", "expires", "uses"])]
        returning: bool,
    },
    /// Revoke an invitation, or all that were made on this computer
    Revoke {
        /// The ticket, or the id that `ls` shows [default: all]
        invitation: Option<String>,
    },
    /// List your communities, and the open invitations
    #[command(visible_alias = "list")]
    Ls,
    /// List the members and their balances
    Members,
    /// Set a member's credit line: how far below zero their balance may go
    Line {
        /// A member's name or account
        #[arg(value_name = "ACCOUNT")]
        member: String,
        /// The new credit line
        #[arg(allow_negative_numbers = true, value_parser = parse_amount)]
        credits: f64,
    },
    /// Ban a member; their balance is kept
    Ban {
        /// A member's name or account
        #[arg(value_name = "ACCOUNT")]
        member: String,
        /// Lift the ban
        #[arg(long)]
        lift: bool,
    },
    /// Add or remove a steward
    #[command(subcommand)]
    Steward(Steward),
    /// Take over the debt of a member who has left or is banned
    Forgive {
        /// A member's name or account
        #[arg(value_name = "ACCOUNT")]
        member: String,
    },
    /// Leave a community with all your computers; your balance is kept
    Leave {
        /// Which community, if you are in several
        name: Option<String>,
    },
}

#[derive(Debug, clap::Subcommand)]
enum Steward {
    /// Make a member a steward
    Add {
        /// A member's name or account
        #[arg(value_name = "ACCOUNT")]
        member: String,
    },
    /// Remove a junior steward, or yourself to hand over
    Remove {
        /// A member's name or account
        #[arg(value_name = "ACCOUNT")]
        member: String,
    },
}

impl Steward {
    async fn run(self, cx: &Context, community: Option<String>) -> Outcome {
        let changed = match self {
            Self::Add { member } => cx.call(community::AddSteward { community, member }).await?,
            Self::Remove { member } => {
                cx.call(community::RemoveSteward { community, member }).await?
            }
        };
        cx.report(&changed, || {
            let names = changed.stewards.join(", ");
            format!(
                "The stewards of {}, the most senior first: {}.",
                printable(&changed.name),
                printable(&names)
            )
        })
    }
}

impl Community {
    pub async fn run(self, cx: &Context) -> Outcome {
        let community = self.which.community;
        match self.action.unwrap_or(Action::Ls) {
            Action::Create { name, display_name } => {
                let founded = cx.call(community::Create { name, display_name }).await?;
                cx.report(&founded, || format!("Founded {}\n\n{AFTER_FOUNDING}", welcome(&founded)))
            }
            Action::Invite { line, expires, uses, returning } => {
                let invited = cx
                    .call(community::Invite {
                        community,
                        line,
                        expires_in: expires,
                        uses,
                        returning,
                    })
                    .await?;
                cx.report(&invited, || describe_invitation(&invited, expires))
            }
            Action::Revoke { invitation } => {
                let ended = cx.call(community::Revoke { community, invitation }).await?;
                cx.report(&ended, || {
                    format!("Revoked {}.", counted(ended.revoked.len() as u64, "invitation"))
                })
            }
            Action::Ls => {
                let all = cx.call(community::List).await?;
                cx.report(&all, || list(&all.communities))
            }
            Action::Members => {
                let all = cx.call(community::ListMembers { community }).await?;
                cx.report(&all, || members(&all.members))
            }
            Action::Line { member, credits } => {
                let member =
                    cx.call(community::SetLine { community, member, line: credits }).await?;
                cx.report(&member, || {
                    format!(
                        "The line of {} is now {} credits.",
                        printable(&member.name),
                        show(member.line)
                    )
                })
            }
            Action::Ban { member, lift } => {
                let member = cx.call(community::Ban { community, member, lift }).await?;
                let what = if lift { "Lifted the ban on" } else { "Banned" };
                cx.report(&member, || {
                    format!(
                        "{what} {}, whose balance is {}.",
                        printable(&member.name),
                        show(member.balance)
                    )
                })
            }
            Action::Steward(action) => action.run(cx, community).await,
            Action::Forgive { member } => {
                let forgiven = cx.call(community::Forgive { community, member }).await?;
                cx.report(&forgiven, || describe_forgiveness(&forgiven))
            }
            Action::Leave { name } => {
                let left = cx.call(community::Leave { community: name.or(community) }).await?;
                cx.report(&left, || describe_departure(&left))
            }
        }
    }
}

/// Completes a sentence that starts with `Joined` or `Founded`, and explains membership.
pub fn welcome(community: &community::Community) -> String {
    format!(
        "{} as {}, with a line of {} credits.\n\n\
         Your jobs may now leave your keyring: when your own computers are busy they run on a\n\
         member's, whose owner can read them. To stop that, give a job `--placement mine`, or run\n\
         `pitchin config set jobs.placement mine` on each of your computers.\n\n\
         Nothing of yours is lent until `pitchin lend on`.",
        printable(&community.name),
        printable(&community.display_name),
        show(community.line),
    )
}

fn describe_departure(left: &community::Community) -> String {
    let name = printable(&left.name);
    if left.balance < 0.0 {
        format!(
            "Left {name}. You owe {} credits there. The debt stays until you return and earn it back,\n\
             or a steward takes it over with `pitchin community forgive {}`.",
            show(-left.balance),
            printable(&left.display_name)
        )
    } else {
        format!("Left {name}. You owe nothing, and your balance of {} stays.", show(left.balance))
    }
}

fn describe_forgiveness(Forgiven { credits, member, steward }: &Forgiven) -> String {
    let name = printable(&member.name);
    if *credits > 0.0 {
        let (debt, balance) = (show(*credits), show(steward.balance));
        format!("You took over a debt of {debt} credits from {name}. Your balance is {balance}.")
    } else {
        format!("{name} owes nothing.")
    }
}

fn describe_invitation(
    Invited { community, ticket, invitation, note }: &Invited,
    expires: Duration,
) -> String {
    let terms =
        invitation.as_ref().map_or("It admits only those who are members already.".into(), |it| {
            let (accounts, line, time) =
                (counted(it.uses.into(), "account"), show(it.line), show_duration(expires));
            format!("It admits {accounts}, with a line of {line} credits, and is valid for {time}.")
        });
    format!(
        "To join {}, run `pitchin join --as YOURNAME` and paste this ticket:\n\n  {ticket}\n\n\
         {terms}\nThis computer has to be on when it is used.\n{}",
        printable(community),
        note.as_deref().unwrap_or_default()
    )
}

fn list(communities: &[community::Community]) -> String {
    if communities.is_empty() {
        return "You are in no community. Found one with `pitchin community create NAME`, or `pitchin join` with an invitation.".into();
    }
    let mut table = Table::new(["NAME", "ID", "YOU", "", "STEWARDS", "MEMBERS", "LENDERS"]);
    let mut invitations = Table::new(["INVITATION", "TO", "LINE", "USES", "EXPIRES"]);
    for it in communities {
        let (id, standing) = (format!("{:.8}", it.community_id), standing(it.standing).into());
        table.row([
            it.name.clone(),
            id,
            it.display_name.clone(),
            standing,
            it.stewards.join(", "),
            it.members.to_string(),
            it.lenders.to_string(),
        ]);
        for open in &it.invitations {
            invitations.row([
                open.invitation_id.clone(),
                it.name.clone(),
                show(open.line),
                open.uses.to_string(),
                local_time(open.expires_at),
            ]);
        }
    }
    format!("{table}\n{invitations}")
}

fn members(members: &[Member]) -> Table<5> {
    let mut table = Table::new(["NAME", "ACCOUNT", "BALANCE", "LINE", ""]);
    for it in members {
        let mut remarks = Vec::new();
        remarks.extend(it.is_self.then(|| "you".to_owned()));
        remarks.extend(it.is_steward.then(|| "steward".to_owned()));
        remarks.extend((it.standing != Standing::Member).then(|| standing(it.standing).to_owned()));
        remarks.extend((it.parked > 0.0).then(|| {
            format!("has signed payments of {} that are not counted yet", show(it.parked))
        }));
        remarks.extend(it.frozen.iter().map(|computer| format!("{computer} is frozen")));
        table.row([
            it.name.clone(),
            format!("{:.12}", it.account),
            show(it.balance),
            show(it.line),
            remarks.join(", "),
        ]);
    }
    table
}

fn standing(standing: Standing) -> &'static str {
    match standing {
        Standing::Member => "",
        Standing::Left => "left",
        Standing::Banned => "banned",
    }
}
