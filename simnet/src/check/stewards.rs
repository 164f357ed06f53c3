//! What the stewards of a community have decided, as each honest member sees it in the end.

use std::collections::{BTreeMap, BTreeSet};

use protocol::community::Community;
use protocol::credits::Credits;
use protocol::ids::{AccountId, CommunityId};

use super::{Checked, Referee, Rule, View};

#[derive(Debug, Default)]
pub(super) struct StewardCheck {
    removed: BTreeSet<(CommunityId, AccountId)>,
    /// The most that a forgiving steward has seen each account spend beyond its income.
    owed: BTreeMap<(CommunityId, AccountId), Credits>,
}

impl Referee<'_> {
    /// The removal of the steward `account` has reached the founder's disk.
    pub fn removed_steward(&mut self, id: CommunityId, account: AccountId) {
        self.stewards.removed.insert((id, account));
    }

    /// A steward has forgiven `account`, which it saw to have spent `owed` beyond its income.
    pub fn forgave(&mut self, id: CommunityId, account: AccountId, owed: Credits) {
        let is_again = self.stewards.owed.contains_key(&(id, account));
        self.tally.count(if is_again { "debts forgiven by both" } else { "forgiven debts" });
        let most = self.stewards.owed.entry((id, account)).or_default();
        *most = owed.max(*most);
    }

    pub fn check_stewards(&self, views: &[View<'_>]) -> Checked {
        let Some(&View { node: first, community: ours }) = views.first() else { return Ok(()) };
        let (id, stewards) = (ours.id(), ours.stewards());
        let is_removed = |it: &AccountId| self.stewards.removed.contains(&(id, *it));
        Rule::StewardsAgree.demand(
            !stewards.is_empty() && !stewards.iter().any(is_removed),
            format_args!("node {first} has the stewards {stewards:?}"),
        )?;
        for &View { node, community } in views {
            let lines = |it: &Community| Vec::from_iter(stewards.iter().map(|id| it.line(*id)));
            Rule::StewardsAgree.demand(
                community.stewards() == stewards && lines(community) == lines(ours),
                format_args!("node {node} differs from node {first}"),
            )?;
            for (&(_, account), &owed) in self.stewards.owed.iter().filter(|(it, _)| it.0 == id) {
                let forgiven = community.ledger().forgiven(account);
                Rule::ForgivenOnce.demand(
                    forgiven <= owed,
                    format_args!("node {node} counts {forgiven} as forgiven, of a debt of {owed}"),
                )?;
            }
        }
        Ok(())
    }
}
