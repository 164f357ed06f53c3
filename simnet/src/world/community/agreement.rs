//! What must hold of the communities once the faults have healed and the jobs have ended.

use protocol::ids::ComputerId;

use crate::check::{Checked, Rule, View, Violation};
use crate::model::NodeId;
use crate::world::World;
use crate::world::node::Process;

impl World<'_> {
    /// Returns how many communities have an overdrawn account.
    pub fn check_agreement(&self) -> Result<usize, Violation> {
        (0..self.nodes.len()).try_for_each(|node| self.check_payments(node))?;
        let mut overdrawn = 0;
        for (place, founded) in self.communities.iter().enumerate() {
            let view_of =
                |node: NodeId| self.nodes[node].awake()?.member.accounts.community(founded.id);
            let missing =
                |node| Rule::LedgersAgree.broken(format_args!("node {node} never got in"));
            let steward = self.scenario.steward(place);
            let official = view_of(steward).ok_or_else(|| missing(steward))?;
            let account = |node: NodeId| self.nodes[node].signer.party().account;
            let honest = founded.computers.iter().copied().filter(|node| {
                let is_out =
                    official.standing(account(*node)).is_some() && !official.has(account(*node));
                self.scenario.account_of(*node).lie.is_none() && !is_out
            });
            let mut views = Vec::new();
            for node in honest.clone().filter(|node| !self.scenario.computers[*node].is_extra) {
                views.push(View { node, community: view_of(node).ok_or_else(|| missing(node))? });
            }
            self.referee.check_stewards(&views)?;
            overdrawn +=
                usize::from(self.referee.check_ledgers(&views, &honest.map(account).collect())?);
        }
        Ok(overdrawn)
    }

    fn check_payments(&self, node: NodeId) -> Checked {
        let Some(process) = self.nodes[node].awake() else { return Ok(()) };
        let is_honest = |node| self.scenario.account_of(node).lie.is_none();
        process.member.accounts.unacknowledged().try_for_each(|(worker, _)| {
            let to = self.directory[worker];
            Rule::PaymentsArrive.demand(
                !(is_honest(node) && is_honest(to) && process.shares_with(*worker)),
                format_args!("node {to} has not acknowledged a payment of node {node}"),
            )
        })
    }
}

impl Process {
    /// Whether it believes that it shares a community with another account's `computer`.
    pub fn shares_with(&self, computer: ComputerId) -> bool {
        self.member.accounts.shared_with(computer).next().is_some()
    }
}
