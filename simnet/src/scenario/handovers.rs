//! Turns most of a scenario's jobs into hand-overs.

use super::Scenario;

impl Scenario {
    /// A job's submitter becomes its holder, and another computer its origin.
    pub(super) fn add_handovers(&mut self) {
        let (dice, size) = (&mut self.dice, self.computers.len());
        for computer in &mut self.computers {
            computer.fragility = dice.pick(&[0, 4, 12]);
        }
        for plan in &mut self.jobs {
            if dice.chance(20) {
                continue;
            }
            plan.origin = Some((plan.submitter + 1 + dice.index(size - 1)) % size);
            if dice.chance(25) {
                // Early enough to meet the offer on its way.
                plan.cancels.push(plan.submitted + dice.millis(0..2500));
            }
        }
    }
}
