//! What is paid, by the receipts that reach the payers' disks.

use std::collections::{BTreeMap, BTreeSet};

use protocol::community::Community;
use protocol::credits::{Balance, Credits};
use protocol::ids::{AccountId, Blake3, CommunityId, JobId};
use protocol::ledger::{Route, Tally};
use protocol::receipt::Receipt;

use super::{Checked, Referee, Rule};
use crate::model::NodeId;
use crate::scenario::{Lie, Plan, Spending};

/// Amounts are rounded up to a millionth.
const ROUNDING: f64 = 1e-5;

#[derive(Debug, Default)]
pub(super) struct CreditCheck {
    receipts: BTreeSet<Blake3>,
    /// Each charge of each job.
    jobs: BTreeMap<NodeId, BTreeMap<JobId, Vec<Credits>>>,
    routes: BTreeMap<(CommunityId, Route), Credits>,
    /// What each worker has billed to each account that never pays.
    unpaid: BTreeMap<(NodeId, CommunityId, AccountId), Credits>,
}

/// One honest member's view of a community, once all is quiet.
pub(crate) struct View<'a> {
    pub node: NodeId,
    pub community: &'a Community,
}

impl Referee<'_> {
    /// A message about `job` is on its way to `worker`.
    pub fn mentioned(&self, job: JobId, worker: NodeId) -> Checked {
        let plan = self.scenario.plan(job);
        Rule::MineStaysHome.demand(
            self.scenario.are_one_account(plan.submitter, worker)
                || plan.spending.may_leave && plan.on.is_none(),
            format_args!("node {worker} is told of {job}"),
        )
    }

    /// `receipt` for `job` has reached its payer's disk.
    pub fn paid(&mut self, job: JobId, receipt: &Receipt) -> Checked {
        self.tally.count("receipts");
        let (plan, Receipt { terms, charge, .. }) = (self.scenario.plan(job), *receipt);
        let charges = self.accounts.jobs.entry(plan.submitter).or_default().entry(job).or_default();
        charges.push(charge);
        let most = if plan.spending.deterministic { 3 } else { 1 };
        Rule::ChargedOnce.demand(
            self.accounts.receipts.insert(terms.id()) && charges.len() <= most,
            format_args!("{job} is charged {charges:?}"),
        )?;
        let cores = plan.needs.cpus.as_cores().max(plan.needs.memory.0 as f64 / 2_f64.powi(31));
        let quote = cores * plan.spending.timeout.unwrap_or_default().as_secs_f64() / 60.0;
        Rule::WithinQuote.demand(
            charge.to_number() <= quote + ROUNDING,
            format_args!("{job} is charged {charge}, and its quote is {quote}"),
        )?;
        let (payee, worker) = (terms.payee.account, Some(terms.payee.computer));
        let route = Route { payer: terms.payer, payee, worker };
        let total = self.accounts.routes.entry((terms.community, route)).or_default();
        *total = *total + charge;
        self.check_budgets(job, plan)?;
        self.check_credit(plan.submitter, terms.community, route)
    }

    /// `node` has signed `tally`, and it has reached its disk.
    pub fn tallied(&self, node: NodeId, tally: &Tally) -> Checked {
        Rule::ChargedOnce.demand(
            self.is_backed(node, tally),
            format_args!("node {node} signed {tally:?}, which is more than its receipts"),
        )
    }

    /// `node` has signed `tally`, and is sending it.
    pub fn shown_tally(&self, node: NodeId, tally: &Tally) -> Checked {
        Rule::TalliesStand.demand(
            self.is_backed(node, tally),
            format_args!("node {node} sends {tally:?} before it is on disk"),
        )
    }

    /// `worker` has kept a result with this bill, for a job of `submitter`.
    pub fn billed(&mut self, worker: NodeId, submitter: NodeId, bill: &Receipt) -> Checked {
        let payer = self.scenario.account_of(submitter);
        if payer.lie != Some(Lie::NeverPays) || self.scenario.account_of(worker).lie.is_some() {
            return Ok(());
        }
        self.tally.count("unpaid jobs");
        let key = (worker, bill.terms.community, bill.terms.payer.account);
        let unpaid = self.accounts.unpaid.entry(key).or_default();
        *unpaid = *unpaid + bill.charge;
        let most = if payer.line == Credits::ZERO { Credits::whole(120) } else { payer.line };
        Rule::RiskIsBounded.demand(
            *unpaid <= most,
            format_args!("node {worker} has done {unpaid} of work for an account that never pays"),
        )
    }

    /// `node` shows these balances, each beside the account's true line.
    pub fn counted(&self, node: NodeId, balances: &[(Balance, Credits)]) -> Checked {
        let sum = balances.iter().fold(Balance::ZERO, |sum, (balance, _)| sum + *balance);
        Rule::ZeroSum
            .demand(sum == Balance::ZERO, format_args!("node {node}'s balances sum to {sum:?}"))?;
        balances.iter().try_for_each(|&(balance, line)| {
            Rule::WithinLine.demand(
                balance + line.into() >= Balance::ZERO,
                format_args!("node {node} counts {balance:?} against a line of {line}"),
            )
        })
    }

    /// Compares the `views` of one community with each other, and with the receipts of its `honest`
    /// members. Returns whether an account is overdrawn, in which case balances may differ.
    pub fn check_ledgers(
        &self,
        views: &[View<'_>],
        honest: &BTreeSet<AccountId>,
    ) -> Result<bool, super::Violation> {
        let Some(&View { node: first, community: ours }) = views.first() else { return Ok(false) };
        let mut room: BTreeMap<_, Balance> =
            ours.members().iter().map(|(id, it)| (*id, it.highest_line.into())).collect();
        for (id, room) in &mut room {
            *room = *room - ours.ledger().assumed(*id).into();
        }
        for pair in ours.ledger().counted() {
            let signed = ours.ledger().between(pair.payer, pair.payee).signed;
            room.entry(pair.payer).and_modify(|room| *room = *room - signed);
            room.entry(pair.payee).and_modify(|room| *room = *room + signed);
        }
        let is_overdrawn = room.values().any(|room| *room < Balance::ZERO);
        for &View { node, community } in views {
            let frozen = community.frozen().iter().find(|it| honest.contains(&it.account));
            Rule::TalliesStand
                .demand(frozen.is_none(), format_args!("node {node} has frozen {frozen:?}"))?;
            let is_right = |(id, room): (&AccountId, &Balance)| {
                let own = community.ledger().balance(*id) - community.ledger().forgiven(*id).into();
                own + ours.members()[id].highest_line.into() == *room
            };
            Rule::LedgersAgree.demand(
                community.digest() == ours.digest() && (is_overdrawn || room.iter().all(is_right)),
                format_args!("node {node} differs from node {first}"),
            )?;
        }
        let routes = self.accounts.routes.iter().filter(|((id, _), _)| *id == ours.id());
        for (&(_, route), &total) in routes.filter(|(it, _)| honest.contains(&it.1.payer.account)) {
            Rule::LedgersAgree.demand(
                ours.total(route) == total,
                format_args!(
                    "{route:?} has {total} in receipts, and {} tallied",
                    ours.total(route)
                ),
            )?;
        }
        Ok(is_overdrawn)
    }

    fn is_backed(&self, node: NodeId, tally: &Tally) -> bool {
        let receipts = self.accounts.routes.get(&(tally.community, tally.route));
        self.scenario.account_of(node).lie.is_some() || receipts >= Some(&tally.total)
    }

    fn check_budgets(&self, job: JobId, plan: &Plan) -> Checked {
        let spent = |shares: &dyn Fn(JobId, Spending) -> bool| -> Credits {
            let jobs = self.accounts.jobs[&plan.submitter].iter();
            let sharers = jobs.filter(|(id, _)| shares(**id, self.scenario.plan(**id).spending));
            sharers.flat_map(|(_, charges)| charges.iter().copied()).sum()
        };
        let budgets = [
            ("its own", spent(&|id, _| id == job), plan.spending.max_cost.unwrap_or(Credits::MAX)),
            ("its batch's", spent(&|_, it| it.in_batch), Spending::SHARED),
            ("its assistant's", spent(&|_, it| it.by_assistant), Spending::SHARED),
        ];
        budgets.into_iter().try_for_each(|(whose, spent, most)| {
            let what = format_args!("{job} brings {whose} budget of {most} to {spent}");
            Rule::WithinBudget.demand(spent <= most, what)
        })
    }

    /// Own peers that are apart may each spend the same credit, but no one computer does so twice.
    fn check_credit(&self, node: NodeId, id: CommunityId, Route { payer, .. }: Route) -> Checked {
        let sum = |chosen: &dyn Fn(&Route) -> bool| -> Credits {
            let routes = self.accounts.routes.iter();
            routes.filter(|((of, it), _)| *of == id && chosen(it)).map(|(_, total)| *total).sum()
        };
        let (spent, earned) = (sum(&|it| it.payer == payer), sum(&|it| it.payee == payer.account));
        let line = self.scenario.account_of(node).line;
        let gives = |lie| matches!(lie, Some(Lie::Overdraws | Lie::Forks));
        Rule::WithinBudget.demand(
            spent <= line + earned || self.scenario.accounts.iter().any(|it| gives(it.lie)),
            format_args!("node {node} has spent {spent} on a line of {line}, and earned {earned}"),
        )
    }
}
