//! `pair` and `join`.

use std::time::Duration;

use api::keyring::{Invitation, Joined};
use api::{ErrorKind, community, keyring};
use protocol::address::Reach;
use protocol::community::invitation::Ticket;
use protocol::hint;
use protocol::job::Placement;
use protocol::pairing::{Pass, PassError};
use protocol::role::Role;
use protocol::text::printable;
use protocol::units::{parse_duration, show_duration};

use crate::input::prompt::{self, Completeness};
use crate::output::describe;
use crate::{Context, Outcome};

/// Invite another of your computers into this keyring
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Prints a short code and a ticket, and returns at once. Either one admits one computer.
A full computer acts for your account in everything. A worker only runs the jobs that name it or
that may leave for a member. A relay only relays.

Examples:
  pitchin pair
  pitchin pair --expires 2m
  pitchin pair --role worker
  pitchin pair | ssh desk pitchin join")]
pub struct Pair {
    /// How long the invitation is valid, up to ten minutes
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = parse_duration)]
    expires: Duration,
    /// What the computer may do: full, worker or relay
    #[arg(long, value_name = "ROLE", default_value_t)]
    role: Role,
}

impl Pair {
    pub async fn run(self, cx: &Context) -> Outcome {
        let invitation =
            cx.call(keyring::Pair { expires_in: self.expires, role: self.role }).await?;
        cx.report(&invitation, || {
            let Invitation { code, ticket, note, .. } = &invitation;
            let ways = if invitation.code_works {
                format!("On the same LAN, run this on the other computer:\n\n  pitchin join {code}\n\nOr run")
            } else if invitation.reach == Reach::Computer {
                "There is no short code, since this node is not on any network. With another --home on this computer, run".into()
            } else {
                "There is no short code, since mDNS is off here. On the other computer, run".into()
            };
            format!(
                "{ways} `pitchin join` and paste this ticket:\n\n  {ticket}\n\n\
                 The invitation can be used once, within {}.\n{}",
                show_duration(self.expires),
                note.as_deref().unwrap_or_default()
            )
        })
    }
}

/// Join the keyring of another of your computers, or a community
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Run `pitchin pair` on the other computer first, or get a ticket from a community's steward.

Examples:
  pitchin join                 Asks for the code or ticket
  pitchin join 4kq-7xm-p2d
  pitchin join < ticket.txt")]
pub struct Join {
    /// The code or ticket [default: from a prompt, or stdin]
    #[arg(value_name = "CODE")]
    words: Vec<String>,
    /// Leave this computer's current keyring, even if it has other computers or credits
    #[arg(long)]
    leave: bool,
    /// Your name in the community [default: this computer's name]
    #[arg(long = "as", value_name = "NAME")]
    display_name: Option<String>,
}

impl Join {
    pub async fn run(self, cx: &Context) -> Outcome {
        let question = "Type the code, or paste the ticket:";
        let invitation =
            prompt::ask(cx, &self.words, question, |text| match text.parse::<Pass>() {
                _ if let Some(found) = Ticket::find(text) => completeness(found.err()),
                // A greeting of nine letters, ahead of a ticket, reads as a code too.
                Ok(Pass::Code(code)) if !text.contains(&code.to_string()) => Completeness::Other,
                parsed => completeness(parsed.err()),
            })?;
        if invitation.trim().is_empty() {
            return Err(ErrorKind::Usage
                .because("no code or ticket was given")
                .with_hint(hint!["run `pitchin pair` on the other computer to get one"]));
        }
        cx.note("Looking for the other computer…");
        if Ticket::find(&invitation).is_some() {
            let joined = cx
                .call(community::Join { ticket: invitation, display_name: self.display_name })
                .await?;
            return cx.report(&joined, || format!("Joined {}", super::community::welcome(&joined)));
        }
        let joined = cx.call(keyring::Join { invitation, leave: self.leave }).await?;
        cx.report(&joined, || {
            let Joined { invited_by, keyring, .. } = &joined;
            let others: Vec<_> = keyring.computers.iter().skip(1).map(|it| &*it.name).collect();
            let on = describe::command(std::slice::from_ref(invited_by));
            let next = match keyring.role {
                Role::Full => {
                    format!("{}Try `pitchin run --on {on} -- uname -a`.", where_jobs_run(&joined))
                }
                Role::Worker => "It is a worker: it runs their jobs, and cannot use them.".into(),
                Role::Relay => "It is a relay: it only carries their encrypted traffic.".into(),
            };
            let (name, others) = (printable(&keyring.name), printable(&others.join(", ")));
            format!("Joined as {name}, with {others}.\n{next}")
        })
    }
}

/// Lines on the account's communities, and on whether this computer's jobs may go to them.
fn where_jobs_run(Joined { communities, placement, .. }: &Joined) -> String {
    let names = describe::joined(communities, ", ");
    let membership = match communities.len() {
        0 => String::new(),
        1 => format!("Your account is in the community {names}.\n"),
        _ => format!("Your account is in the communities {names}.\n"),
    };
    let rule = match placement {
        Placement::Mine => {
            "jobs.placement is mine here, so jobs stay on your own computers. A new computer takes\n\
             the account's strictest choice; `pitchin config set jobs.placement auto` changes it.\n"
        }
        Placement::Auto if communities.is_empty() => "",
        Placement::Auto => {
            "When your own computers are busy, jobs from here may run on a member's, whose owner can\n\
             read them. `pitchin config set jobs.placement mine` stops that.\n"
        }
    };
    membership + rule
}

fn completeness(flaw: Option<PassError>) -> Completeness {
    match flaw {
        None => Completeness::Complete,
        Some(PassError::Truncated) => Completeness::Partial,
        Some(_) => Completeness::Other,
    }
}
