//! A second steward, who acts at the same moment as the founder.

use protocol::credits::Credits;

use super::{Fault, HEALS, Scenario};

/// What a steward does to an account, which is given by its place in the scenario.
#[derive(Debug, Clone, Copy)]
pub enum StewardAct {
    Appoint(usize),
    Remove(usize),
    SetLine(usize, Credits),
    Forgive(usize),
}

impl Scenario {
    /// In the community that loses a member, both stewards forgive its debt and set one line
    /// differently. Then they both ban it, or remove each other, or both resign.
    pub(super) fn add_second_steward(&mut self) {
        let lost = self.faults.iter().find_map(|(_, fault)| match *fault {
            Fault::Leave { node, community } => Some((self.computers[node].account, community)),
            Fault::Ban { account, community, .. } => Some((account, community)),
            _ => None,
        });
        let Some((gone, community)) = lost else { return };
        // The first two accounts belong to every community, and one of them has founded this one.
        let (founder, second) = (self.stewards[community], 1 - self.stewards[community]);
        let act = |account: usize, act| Fault::Steward {
            node: self.accounts[account].computers[0],
            community,
            act,
        };
        let appointment = act(founder, StewardAct::Appoint(second));
        let mut conflict = vec![
            act(founder, StewardAct::Forgive(gone)),
            act(second, StewardAct::Forgive(gone)),
            act(founder, StewardAct::SetLine(second, Credits::whole(500))),
            act(second, StewardAct::SetLine(second, Credits::whole(400))),
        ];
        // A newcomer asks the founder, who must still be able to admit it.
        let has_newcomer = self.accounts.iter().any(|it| it.joins.is_some());
        conflict.extend(match self.dice.number(0..3) {
            0 => [founder, second].map(|it| Fault::Ban {
                node: self.accounts[it].computers[0],
                account: gone,
                community,
            }),
            1 if !has_newcomer => [founder, second].map(|it| act(it, StewardAct::Remove(it))),
            _ => {
                [act(founder, StewardAct::Remove(second)), act(second, StewardAct::Remove(founder))]
            }
        });
        self.faults.push((self.dice.within(HEALS / 12), appointment));
        let moment = HEALS - self.dice.within(HEALS / 12);
        self.faults.extend(conflict.into_iter().map(|fault| (moment, fault)));
    }
}
