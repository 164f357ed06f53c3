//! `keyring`: the user's computers, and their recovery phrase.

use std::fmt::Display;

use api::keyring::{Lowered, Member, Recovered, Removed};
use api::record::Relation;
use api::{ErrorKind, keyring};
use protocol::hint;
use protocol::job::Placement;
use protocol::keyring::{Name, Phrase, PhraseError};
use protocol::role::Role;

use crate::input::prompt::{self, Completeness};
use crate::output::table::Table;
use crate::{Context, Exit, Outcome};

const HOW_TO_CONFIRM: &str = "The phrase stays on this computer until you confirm your copy with \
                              `pitchin keyring backup --confirm`.";

/// List, rename and remove your computers; back up and recover your account
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin keyring ls
  pitchin keyring rename desk-2 attic
  pitchin keyring remove old-laptop
  pitchin keyring backup")]
pub struct Keyring {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List your computers
    #[command(visible_alias = "list")]
    #[command(after_help = "Examples:\n  pitchin keyring ls\n  pitchin keyring ls --json")]
    Ls,
    /// Rename this computer, or another
    #[command(override_usage = "pitchin keyring rename [OPTIONS] [OLD] <NEW>")]
    #[command(after_help = "\
Examples:
  pitchin keyring rename laptop          This computer
  pitchin keyring rename desk-2 attic    Another, online or not")]
    Rename {
        /// The new name; to rename another computer, give its current name first
        #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
        names: Vec<String>,
    },
    /// Remove a computer that is lost, stolen or retired
    #[command(visible_alias = "rm")]
    #[command(after_help = "\
It can come back only through `pitchin pair` and `pitchin join`.

Examples:
  pitchin keyring remove old-laptop")]
    Remove {
        /// The computer's name
        name: String,
    },
    /// Limit what another computer may do
    #[command(after_help = "\
To raise a role, remove the computer and pair it again.

Examples:
  pitchin keyring lower old-desk worker")]
    Lower {
        /// The computer's name
        name: String,
        /// Its new role: worker or relay
        role: Role,
    },
    /// Show the recovery phrase, and erase it here once you have a copy
    #[command(after_help = "\
Examples:
  pitchin keyring backup
  pitchin keyring backup --confirm < phrase.txt")]
    Backup {
        /// Check your copy, from a prompt or stdin, and erase the phrase from this computer
        #[arg(long, value_name = "WORD", num_args = 0..)]
        confirm: Option<Vec<String>>,
    },
    /// Recover your account from its recovery phrase, and remove all its other computers
    #[command(after_help = "\
Use this when all your computers are lost, or a thief has removed yours from the keyring. If one of
yours is still in the keyring, run `pitchin keyring remove` and `pitchin pair` on it instead.

Examples:
  pitchin keyring recover                Asks for the phrase
  pitchin keyring recover < phrase.txt")]
    Recover {
        /// The twelve words; note that your shell's history records arguments [default: from a prompt, or stdin]
        #[arg(value_name = "WORD")]
        words: Vec<String>,
        /// Leave this computer's current keyring, even if it is another account's and has other computers
        #[arg(long)]
        leave: bool,
    },
}

impl Keyring {
    pub async fn run(self, cx: &Context) -> Outcome {
        match self.action.unwrap_or(Action::Ls) {
            Action::Ls => list(cx).await,
            Action::Rename { names } => rename(cx, names).await,
            Action::Remove { name } => remove(cx, name).await,
            Action::Lower { name, role } => lower(cx, name, role).await,
            Action::Backup { confirm: None } => backup(cx).await,
            Action::Backup { confirm: Some(words) } => confirm(cx, ask_phrase(cx, &words)?).await,
            Action::Recover { words, leave } => recover(cx, ask_phrase(cx, &words)?, leave).await,
        }
    }
}

async fn list(cx: &Context) -> Outcome {
    let keyring = cx.call(keyring::List).await?;
    cx.report(&keyring, || {
        let mut table = Table::new(["NAME", "STATE", "ROLE", "PEER ID", "PROBLEM"]);
        for Member { name, role, peer_id, relation, online, problem } in &keyring.computers {
            let state = match (relation, online) {
                (Relation::This, _) if keyring.removed => "removed",
                (Relation::This, _) => "this computer",
                (_, true) => "online",
                (_, false) => "offline",
            };
            table.row([
                name,
                state,
                role.as_str(),
                peer_id,
                problem.as_deref().unwrap_or_default(),
            ]);
        }
        table
    })?;
    if keyring.removed && !cx.json {
        cx.warn(protocol::keyring::ChangeError::Outside.to_string());
    } else if keyring.computers.len() == 1 {
        cx.note("`pitchin pair` adds another computer.");
    } else if keyring.holds_phrase {
        cx.note("The recovery phrase is only on this computer; run `pitchin keyring backup`.");
    }
    Ok(Exit::SUCCESS)
}

async fn rename(cx: &Context, mut names: Vec<String>) -> Outcome {
    let name = Name::try_from(names.pop().unwrap_or_default());
    let name = name.map_err(|error| ErrorKind::Usage.because(error))?;
    let renamed = cx.call(keyring::Rename { computer: names.pop(), name }).await?;
    cx.report(&renamed, || format!("{} is now called {}.", renamed.was, renamed.name))
}

async fn remove(cx: &Context, computer: String) -> Outcome {
    let reply = cx.call(keyring::Remove { computer }).await?;
    cx.report(&reply, || {
        let Removed { removed, kept, not_told } = &reply;
        let mut lines = vec![format!("Removed {removed}.")];
        if !kept.is_empty() {
            lines.push(format!("It had added {}; remove any that you do not know.", listed(kept)));
        }
        if !not_told.is_empty() {
            let offline = listed(not_told);
            lines.push(format!(
                "These computers are offline, and trust it until they reconnect: {offline}."
            ));
        }
        lines.join("\n")
    })
}

async fn lower(cx: &Context, computer: String, role: Role) -> Outcome {
    let reply = cx.call(keyring::Lower { computer, role }).await?;
    cx.report(&reply, || {
        let Lowered { name, role, was, was_first, kept, not_told } = &reply;
        let mut lines = vec![format!("{name} has the role {role}.")];
        if was == role {
            return lines.concat();
        }
        lines.push(
            "It still knows the jobs, files and secrets that it was sent. Change any such secret."
                .into(),
        );
        if *was_first {
            lines.push(
                "It has also seen the recovery phrase, which can take over the account and cannot \
                 be changed.\nIf you distrust it, start a new account."
                    .into(),
            );
        }
        if !kept.is_empty() {
            lines.push(format!("It had added {}; remove any that you do not know.", listed(kept)));
        }
        if !not_told.is_empty() {
            let offline = listed(not_told);
            lines.push(format!("These are offline, and go by its old role meanwhile: {offline}."));
        }
        lines.join("\n")
    })
}

async fn backup(cx: &Context) -> Outcome {
    let backup = cx.call(keyring::Backup).await?;
    if cx.json || !prompt::is_interactive(cx) {
        cx.note(HOW_TO_CONFIRM);
        return cx.report(&backup, || &backup.phrase);
    }
    cx.note("Write these words down. Whoever has them can take over your account.");
    cx.say(&backup.phrase)?;
    let question = "To erase them from this computer, type them from your copy. Or press Enter:";
    match prompt::ask(cx, &[], question, phrase_completeness)? {
        copy if copy.trim().is_empty() => cx.note(HOW_TO_CONFIRM),
        copy => return confirm(cx, copy).await,
    }
    Ok(Exit::SUCCESS)
}

async fn confirm(cx: &Context, phrase: String) -> Outcome {
    let keyring = cx.call(keyring::ConfirmBackup { phrase }).await?;
    cx.report(&keyring, || "Your copy is right, and the phrase is no longer on this computer.")
}

async fn recover(cx: &Context, phrase: String, leave: bool) -> Outcome {
    let recovered = cx.call(keyring::Recover { phrase, leave }).await?;
    cx.report(&recovered, || {
        let Recovered { shut_out, placement, keyring } = &recovered;
        let known =
            if shut_out.is_empty() { String::new() } else { format!(" ({})", listed(shut_out)) };
        let jobs = match placement {
            Placement::Mine => "jobs.placement is mine here, so jobs stay on your own computers.",
            Placement::Auto => {
                "jobs.placement is auto here. If your computers had mine, set it again; it also\n\
                 returns with the first of them that you bring back."
            }
        };
        format!(
            "Recovered. {} is now the only computer of account {:.16}.\n\n\
             The others{known} are shut out. To bring back each one that you still have, run\n\
             `pitchin pair` here and `pitchin join` there. Do it soon: until they hear of the\n\
             recovery, they go on trusting each other, a stolen one included.\n\n\
             {jobs}\n\n\
             The phrase is not stored here. Keep your copy.",
            keyring.name, keyring.account
        )
    })
}

fn ask_phrase(cx: &Context, words: &[String]) -> Result<String, api::Error> {
    match prompt::ask(
        cx,
        words,
        "Type the twelve words of the recovery phrase:",
        phrase_completeness,
    )? {
        text if text.trim().is_empty() => Err(ErrorKind::Usage
            .because("no recovery phrase was given")
            .with_hint(hint!["type it at the prompt, or send it to stdin"])),
        text => Ok(text),
    }
}

fn phrase_completeness(text: &str) -> Completeness {
    match text.parse::<Phrase>() {
        Err(PhraseError::Count(0..12)) => Completeness::Partial,
        _ => Completeness::Complete,
    }
}

fn listed(names: &[impl Display]) -> String {
    names.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
