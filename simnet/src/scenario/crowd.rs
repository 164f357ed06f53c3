//! Large communities: under faults, to be checked, or under a steady load, to be measured.

use std::ops::Range;
use std::time::Duration;

use protocol::credits::Credits;
use protocol::resources::Resources;
use protocol::units::{Bytes, Cpus};

use super::{Account, Climate, Computer, Fault, Lie, Plan, Scenario, Spending};
use crate::model::NodeId;
use crate::model::network::Noise;

const CORES: u32 = 4;
const RUN_MILLIS: Range<u32> = 10_000..30_000;
/// How many cores a borrower keeps busy when the load is 100%.
const BORROWED_CORES: f64 = 8.0;
/// Up to this size no node is an extra.
const WITHOUT_EXTRAS: usize = 100;

impl Scenario {
    /// The fewest nodes of a community that [`Self::crowd`] and [`Self::steady`] can make.
    pub const LEAST_CROWD: usize = 10;

    /// So many `nodes`, spread over `communities`, with every kind of fault and of lie.
    pub fn crowd(seed: u64, nodes: usize, communities: usize) -> Self {
        let mut scenario = Self::blank(seed, Climate::Crowd);
        scenario.heals = Duration::from_secs(25);
        (0..communities).for_each(|_| scenario.add_crowd(nodes / communities, 4));
        // Each steward is also a member of the next community.
        for community in 1..communities {
            scenario.accounts[scenario.stewards[community - 1]].communities.push(community);
        }
        scenario.noise = Noise { lost: 2, repeated: 2, late: 2 };
        scenario.acquainted = Some(Duration::from_secs(3));
        scenario.add_load(Duration::from_secs(4)..scenario.heals, 0.8, 0.05);
        scenario.add_mishaps();
        scenario
    }

    /// One community with no faults and round trips of 50 ms. `load` is the share of its cores
    /// that jobs ask for.
    pub fn steady(seed: u64, nodes: usize, load: f64) -> Self {
        let mut scenario = Self::blank(seed, Climate::Steady);
        let at = Duration::from_secs;
        // Fewer borrowers are played where each takes more memory.
        scenario.add_crowd(nodes, (nodes / 5).min(if nodes > 2000 { 8 } else { 20 }));
        // Jobs take a while to fill the cores, and the listings then take one to grow stale.
        let begins = at(if load > 0.0 { 50 } else { 10 });
        // A small community needs longer to give as many jobs.
        scenario.heals = begins + at(if nodes < WITHOUT_EXTRAS { 900 } else { 60 });
        scenario.acquainted = Some(begins * 3 / 5);
        scenario.measured = begins..scenario.heals;
        scenario.add_load(at(4)..scenario.heals, load, load);
        scenario
    }

    /// Adds a community of accounts with one computer each. The first `borrowers` have no cores,
    /// and the others lend all theirs.
    fn add_crowd(&mut self, nodes: usize, borrowers: usize) {
        let (community, dice) = (self.stewards.len(), &mut self.dice);
        self.latency = Duration::from_millis(25);
        self.stewards.push(self.accounts.len());
        for index in 0..nodes {
            let cpus = Cpus::cores(if index < borrowers { 0 } else { CORES });
            let mut computer = Computer {
                account: self.accounts.len(),
                lends: (index >= borrowers).then_some(cpus),
                is_extra: index >= borrowers && nodes > WITHOUT_EXTRAS,
                clock_rate: 1.0,
                disk_delay: Duration::from_millis(10),
                ..Computer::new(dice)
            };
            let (memory, disk) = (Bytes::gib(16), Bytes::gib(100));
            computer.profile.capacity = Resources { cpus, memory, disk, gpus: 0 };
            computer.profile.on_battery = false;
            let node = vec![self.computers.len()];
            self.accounts.push(Account::new(node, vec![community], Credits::whole(600)));
            self.computers.push(computer);
        }
    }

    /// Adds jobs of one core that arrive at random: `borrowed` of what the borrowers might ask for,
    /// and enough of the lenders' own to ask for `total` of all cores.
    fn add_load(&mut self, during: Range<Duration>, borrowed: f64, total: f64) {
        let lenders = self.computers.iter().filter(|it| it.lends.is_some()).count() as f64;
        let hired = (self.computers.len() as f64 - lenders) * BORROWED_CORES * borrowed;
        let own = (f64::from(CORES) * total - hired / lenders).max(0.0);
        let mean_run = f64::from(RUN_MILLIS.start + RUN_MILLIS.end) / 2000.0;
        let (memory, disk) = (Bytes::gib(1), Bytes::gib(1));
        let needs = Resources { cpus: Cpus::cores(1), memory, disk, gpus: 0 };
        for (node, computer) in self.computers.iter().enumerate() {
            let may_leave = computer.lends.is_none();
            let cores = if may_leave { BORROWED_CORES * borrowed } else { own };
            let mut moment = during.start;
            while let Some(gap) = self.dice.gap(cores / mean_run)
                && moment + gap < during.end
            {
                moment += gap;
                let plan = Plan::new(node, moment, needs, self.dice.millis(RUN_MILLIS));
                let spending = Spending { may_leave, ..Spending::anywhere() };
                self.jobs.push(Plan { spending, ..plan });
            }
        }
    }

    fn add_mishaps(&mut self) {
        let (size, dice) = (self.computers.len(), &mut self.dice);
        let borrowers: Vec<NodeId> =
            (0..size).filter(|node| self.computers[*node].lends.is_none()).collect();
        for (node, account) in self.accounts.iter_mut().enumerate() {
            let is_borrower = borrowers.contains(&node);
            let (begins, lasts) = (dice.within(self.heals), dice.millis(100..15_000));
            let fault = match dice.number(0..if is_borrower { 8 } else { 100 }) {
                0 => Some(Fault::Crash { node, lasts }),
                1 => Some(Fault::Freeze { node, lasts }),
                2 | 3 => Some(Fault::Cut { from: node, to: dice.pick(&borrowers), lasts }),
                _ => None,
            };
            self.faults.extend(fault.map(|fault| (begins, fault)));
            if !is_borrower && dice.chance(5) {
                account.lie = Some(dice.pick(&[Lie::Overcharges, Lie::WrongResults, Lie::Boasts]));
            }
        }
        for (community, &steward) in self.stewards.iter().enumerate() {
            self.accounts[steward + 1].joins = Some(dice.within(self.heals / 2));
            self.accounts[steward + 2].lie = Some(dice.pick(&Lie::ALL[..3]));
            let leave = Fault::Leave { node: steward + 3, community };
            self.faults.push((self.heals - dice.within(self.heals / 2), leave));
        }
        for plan in self.jobs.iter_mut().filter(|plan| plan.spending.may_leave) {
            plan.spending.deterministic = dice.chance(20);
            plan.queue_timeout = Some(self.heals);
        }
        self.jobs.iter_mut().for_each(|plan| plan.run_time /= 2);
    }
}
