//! Whether a community would outlast the loss of this computer.

use api::community::Community;
use api::doctor::{Check, State, Subject};
use protocol::hint;
use protocol::hint::{Action, Notice};

/// `holds_phrase` is whether the recovery phrase is still here, with no confirmed copy.
pub(super) fn check(communities: &[Community], holds_phrase: bool) -> Vec<Check> {
    let mut checks = Vec::new();
    for Community { name, stewards, members, .. } in communities.iter().filter(|it| it.is_steward) {
        if holds_phrase {
            let found = format!(
                "you are a steward of {name}, and your recovery phrase is only on this computer"
            );
            checks.push(Subject::Node.is(State::Warning, found).fix("pitchin keyring backup"));
        }
        if stewards.len() == 1 && *members > 1 {
            let found = format!("you are the only steward of {name}");
            let notice = Notice::new(found, hint!["appoint a second with ", Action::AddSteward]);
            checks.push(Subject::Node.with(State::Note, notice));
        }
    }
    checks
}
