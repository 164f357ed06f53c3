//! Accounts that trade in communities, and those among them that lie, come and go.

use std::time::Duration;

use protocol::credits::Credits;
use protocol::units::{Bytes, Cpus};

use super::{Computer, Fault, HEALS, Scenario};
use crate::model::NodeId;

/// A person, with one keyring.
#[derive(Debug, Clone)]
pub(crate) struct Account {
    pub computers: Vec<NodeId>,
    /// By their places in the scenario.
    pub communities: Vec<usize>,
    pub line: Credits,
    /// When it asks to be let in, unless it belongs from the start.
    pub joins: Option<Duration>,
    pub lie: Option<Lie>,
}

/// How an account's computers cheat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lie {
    /// Takes results, and signs nothing.
    NeverPays,
    /// Gives away far more than it has.
    Overdraws,
    /// Signs two tallies in the place of one, and forgets both.
    Forks,
    /// Bills past the quote, or for time that has not passed.
    Overcharges,
    /// Returns a result of its own making.
    WrongResults,
    /// Lists all that it has as free.
    Boasts,
    /// Gossips noise, and grants itself a line.
    Forges,
}

/// Where a job may run, and what it may spend.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spending {
    pub may_leave: bool,
    pub timeout: Option<Duration>,
    pub max_cost: Option<Credits>,
    /// Each computer has one batch, with [`Spending::SHARED`].
    pub in_batch: bool,
    /// Each computer has one assistant, with as much.
    pub by_assistant: bool,
    pub deterministic: bool,
}

impl Spending {
    pub const SHARED: Credits = Credits::whole(2);

    /// Its quote is one credit for each core.
    pub fn anywhere() -> Self {
        Self { may_leave: true, timeout: Some(Duration::from_mins(1)), ..Self::default() }
    }
}

impl Lie {
    pub const ALL: [Self; 7] = [
        Self::NeverPays,
        Self::Overdraws,
        Self::Forks,
        Self::Overcharges,
        Self::WrongResults,
        Self::Boasts,
        Self::Forges,
    ];
}

impl Account {
    pub fn new(computers: Vec<NodeId>, communities: Vec<usize>, line: Credits) -> Self {
        Self { computers, communities, line, joins: None, lie: None }
    }
}

impl Scenario {
    /// Three to five accounts in one or two communities. The first two always belong to all, and
    /// are honest. The last has no cores, so all its jobs leave home.
    pub(super) fn add_communities(&mut self) -> &mut Self {
        let (accounts, communities) = (3 + self.dice.index(3), self.dice.pick(&[1, 1, 2]));
        self.stewards = (0..communities).collect();
        for account in 0..accounts {
            let dice = &mut self.dice;
            let first = self.computers.len();
            for _ in 0..dice.pick(&[1, 1, 1, 2]) {
                let mut computer = Computer { account, ..Computer::new(dice) };
                // Bills are refused between clocks that differ as much as a keyring's may.
                computer.clock_rate = dice.pick(&[0.9996, 1.0, 1.0004, 1.0, computer.clock_rate]);
                let cpus = &mut computer.profile.capacity.cpus;
                if account == accounts - 1 {
                    *cpus = Cpus::ZERO;
                } else if account < 2 || dice.chance(70) {
                    computer.lends = Some(dice.pick(&[*cpus, *cpus, Cpus::cores(1)]));
                }
                self.computers.push(computer);
            }
            let joined = if account < 2 || dice.chance(50) {
                (0..communities).collect()
            } else {
                vec![dice.index(communities)]
            };
            let line = if account < 2 { 600 } else { dice.pick(&[0, 2, 2, 3, 600, 600, 600, 600]) };
            let computers = (first..self.computers.len()).collect();
            self.accounts.push(Account::new(computers, joined, Credits::whole(line)));
        }
        self
    }

    /// One member leaves or is banned, and another comes late.
    pub(super) fn add_churn(&mut self) -> &mut Self {
        let dice = &mut self.dice;
        let mut others = (2..self.accounts.len()).collect::<Vec<_>>();
        let goes = others.swap_remove(dice.index(others.len()));
        let Account { computers, communities, .. } = &self.accounts[goes];
        let community = dice.pick(communities);
        let (leaver, steward) = (dice.pick(computers), self.steward(community));
        let fault = if self.dice.chance(50) {
            Fault::Leave { node: leaver, community }
        } else {
            Fault::Ban { node: steward, account: goes, community }
        };
        self.faults.push((HEALS / 6 + self.dice.within(HEALS * 2 / 3), fault));
        if let Some(&late) = others.last() {
            self.accounts[late].joins = Some(self.dice.within(HEALS / 3));
        }
        self
    }

    pub(super) fn add_liars(&mut self) -> &mut Self {
        let (borrower, dice) = (self.accounts.len() - 1, &mut self.dice);
        for (index, account) in self.accounts.iter_mut().enumerate().skip(2) {
            if index == borrower {
                account.lie = dice.pick(&[None, Some(Lie::NeverPays), Some(Lie::Overdraws)]);
                if account.lie == Some(Lie::NeverPays) {
                    account.line = Credits::whole(1);
                }
                continue;
            }
            account.lie = Some(dice.pick(&Lie::ALL));
            // As the fastest, it is the first to be hired.
            for &node in &account.computers {
                let computer = &mut self.computers[node];
                (computer.profile.speed, computer.profile.on_battery) = (9000, false);
                computer.lends = Some(computer.profile.capacity.cpus);
            }
        }
        self
    }

    /// Adds jobs of every kind, most of them free to leave home.
    pub(super) fn add_trade(&mut self) {
        self.add_jobs(self.computers.len());
        let (dice, borrower) = (&mut self.dice, self.computers.len() - 1);
        let copies: Vec<_> = self.jobs.iter().cycle().take(10).cloned().collect();
        for mut plan in copies {
            (plan.submitter, plan.on, plan.needs.gpus) = (borrower, None, 0);
            (plan.needs.cpus, plan.needs.memory) = (Cpus::cores(1), Bytes::gib(1));
            plan.submitted = dice.within(HEALS * 2 / 3);
            plan.cancels.iter_mut().for_each(|at| *at = plan.submitted + dice.millis(0..30_000));
            if self.accounts.last().is_some_and(|it| it.lie == Some(Lie::NeverPays)) {
                // Two of these are worth more than its line.
                plan.run_time = dice.millis(31_000..35_000);
            }
            self.jobs.push(plan);
        }
        for plan in &mut self.jobs {
            let own = &self.accounts[self.computers[plan.submitter].account].computers;
            plan.on = plan.on.map(|_| dice.pick(own));
            plan.spending = Spending {
                may_leave: dice.chance(90),
                max_cost: dice.chance(25).then(|| Credits::whole(dice.pick(&[0, 1, 1, 2]))),
                in_batch: dice.chance(25),
                by_assistant: dice.chance(15),
                deterministic: dice.chance(30),
                ..Spending::anywhere()
            };
            // Nobody is bound to work for a member, so only a job that fits at home must run.
            let fits = |node: &NodeId| {
                plan.needs - self.computers[*node].profile.capacity == Default::default()
            };
            if !own.iter().any(fits) {
                plan.queue_timeout.get_or_insert(HEALS);
            }
        }
    }

    /// Whether it has more than one keyring.
    pub fn has_communities(&self) -> bool {
        !self.stewards.is_empty()
    }

    /// The computer that founded `community`.
    pub(crate) fn steward(&self, community: usize) -> NodeId {
        self.accounts[self.stewards[community]].computers[0]
    }

    pub(crate) fn account_of(&self, node: NodeId) -> &Account {
        &self.accounts[self.computers[node].account]
    }

    pub(crate) fn are_one_account(&self, a: NodeId, b: NodeId) -> bool {
        self.computers[a].account == self.computers[b].account
    }
}
