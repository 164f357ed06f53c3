//! Whether a job may go to a member's computer, and to which.
//!
//! Each attempt there holds its quote until its result is in, and then its charge until that is signed.
//! A job is hired out only if every budget that it falls under has room for all holds and its own.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::avoidance::Alternatives;
use super::lifecycle::Lifecycle;
use super::privacy::Search;
use super::queue::{Choice, Survey};
use super::{Computer, Job, Request, Submitter};
use crate::accounting::{BudgetScope, Lender, Market};
use crate::credits::Credits;
use crate::deal::{Deal, MEMBER_CPUS, MEMBER_TIMEOUT, member_memory};
use crate::hint;
use crate::hint::{Action, Hint};
use crate::ids::{AccountId, AttemptId, Blake3, CommunityId, ComputerId, JobId};
use crate::image::ImageRef;
use crate::job::{JobSpec, Placement, Wants};
use crate::ledger::Party;
use crate::placement::{self, Budget, Obstacle};
use crate::receipt::Price;
use crate::text::printable;
use crate::time::Instant;

/// How long a job waits to hear what a lender has, before that one is left out of account.
const AWAIT_LISTING: Duration = Duration::from_secs(10);
/// The most jobs that members have at once.
const MAX_HIRED: usize = 1000;

/// What a job may spend, and how its results are trusted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PaidPlacement {
    /// The most that it may cost, its checks and its further attempts included.
    pub max_cost: Option<Credits>,
    /// Whether it counts against an assistant's daily credits.
    pub assistant: bool,
    /// The budget of its batch.
    pub batch: Option<BatchBudget>,
    /// Whether a second computer could confirm its result.
    pub deterministic: bool,
    /// Its image with its set-up step done, since no member runs that.
    pub ready_image: Option<ImageRef>,
    /// Random. Each attempt's salt comes from it, and whether that attempt is checked.
    pub secret: [u8; 32],
    /// The only members who may get it, if it was handed over with a list. [`Market::chosen`]
    /// applies too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lenders: Option<BTreeSet<AccountId>>,
}

/// What the jobs of one batch may spend together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchBudget {
    /// The batch.
    pub id: JobId,
    /// The most in all.
    pub max_cost: Option<Credits>,
    /// What it had paid when this job was made. The accounting records forget old batches.
    pub paid: Credits,
    /// The most of its jobs that members have at once.
    pub at_once: u32,
}

/// What makes an attempt a paid one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PaidAttempt {
    /// Its terms.
    pub deal: Deal,
    /// Its worker's name at the time.
    pub name: String,
    /// Whether another account's computer is to confirm its result.
    pub checked: bool,
}

impl Request {
    /// The job as a member's computer is offered it, if it may leave the keyring.
    pub fn for_members(&self) -> Option<JobSpec> {
        self.privacy.secret().is_none().then(|| self.for_members_but_for_secrets())?
    }

    fn for_members_but_for_secrets(&self) -> Option<JobSpec> {
        if self.placement == Placement::Mine || self.on.is_some() {
            return None;
        }
        Some(self.member_spec()).filter(|spec| !spec.is_for_own_computers())
    }

    /// The job as a member's computer runs and bills it, whether or not it may leave any more.
    pub fn member_spec(&self) -> JobSpec {
        let mut spec = self.spec.clone();
        if let Some(image) = &self.paid_placement.ready_image {
            (spec.image, spec.setup) = (image.clone(), None);
        }
        spec.keep = false;
        spec.memory_estimate = None;
        spec.code.iter_mut().for_each(|code| code.host_will_do = false);
        spec.wants = spec.wants.or(Wants {
            cpus: Some(MEMBER_CPUS),
            memory: Some(member_memory(spec.wants.cpus.unwrap_or(MEMBER_CPUS))),
            timeout: Some(MEMBER_TIMEOUT),
            ..Wants::default()
        });
        spec
    }

    /// The shared budgets that a payment for it counts against, at this Unix time.
    pub fn scopes(&self, unix_time: i64) -> Vec<BudgetScope> {
        let assistant = self.paid_placement.assistant.then(|| BudgetScope::assistant(unix_time));
        assistant
            .into_iter()
            .chain(self.paid_placement.batch.map(|it| BudgetScope::Batch(it.id)))
            .collect()
    }
}

impl Job {
    /// What it holds in each community.
    pub fn holds(&self) -> impl Iterator<Item = (CommunityId, Credits)> {
        let undecided = self.open.iter().filter(|_| self.verdict.is_none());
        let quoted = undecided.filter_map(|attempt| {
            let terms = attempt.hire.as_ref()?.deal.terms;
            let checked_bill =
                attempt.digest().and_then(|_| attempt.outcome()?.bill.as_ref()?.peek());
            Some((terms.community, checked_bill.map_or(terms.price.quote(), |bill| bill.charge)))
        });
        quoted.chain(self.dues.iter().map(|due| (due.deal.terms.community, due.charge)))
    }

    /// The terms on which `lender` would run `spec` as the attempt `id`.
    pub(super) fn hire(
        &self,
        id: AttemptId,
        spec: &JobSpec,
        (computer, lender): (ComputerId, &Lender),
        community: CommunityId,
    ) -> PaidAttempt {
        let draw = |purpose| {
            blake3::derive_key(
                purpose,
                &[&self.request.paid_placement.secret[..], &id.number.to_be_bytes()].concat(),
            )
        };
        let [a, b, c, d, ..] = draw("pitchin/hire/check/1");
        let parties = (lender.payer, Party { account: lender.account, computer });
        PaidAttempt {
            deal: Deal::new(community, parties, (id, spec), Blake3(draw("pitchin/hire/salt/1"))),
            name: lender.name.clone(),
            checked: self.request.paid_placement.deterministic
                && !self.request.runs_at_most_once()
                && lender.reputation.needs_check(u32::from_be_bytes([a, b, c, d])),
        }
    }
}

impl Submitter {
    /// What this computer's jobs hold in `community`.
    pub fn held(&self, community: CommunityId) -> Credits {
        let holds = self.hired_jobs().flat_map(Job::holds);
        holds.filter(|(id, _)| *id == community).map(|(_, amount)| amount).sum()
    }

    pub(super) fn set_market(&mut self, now: Instant, mut market: Market) {
        let lenders = std::mem::take(&mut market.lenders);
        self.fleet.retain(|id, computer| computer.lender.is_none() || lenders.contains_key(id));
        for (id, lender) in lenders.into_iter().filter(|(id, _)| !self.own.contains(id)) {
            self.fleet.entry(id).or_default().lend(now, lender);
        }
        self.market = market;
    }

    /// Adds the members' computers to the survey of a job that no own computer can start now.
    pub(super) fn survey_lenders(
        &self,
        now: Instant,
        lifecycle: &Lifecycle,
        alternatives: Alternatives,
        survey: &mut Survey,
    ) {
        let job = &lifecycle.job;
        if !job.needs.is_empty() {
            // Only own computers are known to meet them.
            return;
        }
        let mut lenders = self
            .fleet
            .iter()
            .filter_map(|(id, it)| Some((*id, it, it.lender.as_ref()?)))
            .peekable();
        let privacy = &job.request.privacy;
        let Some(&(first, ..)) = lenders.peek() else { return };
        let spec = job.request.for_members_but_for_secrets();
        let Some(spec) = spec.filter(|_| privacy.is_allowed_by(self.market.placement)) else {
            return;
        };
        if let Some(secret) = privacy.secret() {
            // It is the same for every lender, so it is said once.
            survey.obstacles.push((first, Obstacle::HasSecret(secret.clone())));
            return;
        }
        if lifecycle.search == Search::Running {
            survey.obstacles.push((first, Obstacle::Searching));
            return;
        }
        let quote = Price::of(&spec.wants).quote();
        let within_budgets = self.check_budgets(job, quote);
        let has_answered =
            |lender: &Lender| job.results().any(|it| it.account() == Some(lender.account));
        let is_unheard =
            |it: &Computer| it.profile.is_none() && now - it.known_since > AWAIT_LISTING;
        let mut able = Vec::new();
        let mut passed_over = None;
        let listed = job.request.paid_placement.lenders.as_ref();
        for (id, computer, lender) in
            lenders.filter(|(_, it, lender)| !has_answered(lender) && !is_unheard(it))
        {
            if !self.market.allows(lender) || listed.is_some_and(|it| !it.contains(&lender.account))
            {
                passed_over.get_or_insert((id, Obstacle::NotChosen));
                continue;
            }
            let bid = match self.prospect(now, lifecycle, &spec, (id, computer), alternatives) {
                Err(obstacle) if obstacle.is_lasting() => Err(obstacle),
                fit => {
                    survey.quote = quote;
                    lasting_first(within_budgets.clone(), self.community_to_pay(lender, quote))
                        .and_then(|community| Ok((fit?, community)))
                }
            };
            match bid {
                Ok(((prospect, needs), community)) => {
                    let lost_it = job.was_lost_by(id);
                    // In a large community a gossiped listing is old, and each try costs a dial.
                    let is_a_guess = lifecycle.was_refused() && !computer.linked;
                    let time =
                        lender.reputation.expect(placement::time_to_finish(&spec, &prospect));
                    able.push((
                        (lost_it, is_a_guess, time),
                        Choice { worker: id, needs, community: Some(community) },
                    ));
                }
                Err(obstacle) => survey.obstacles.push((id, obstacle)),
            }
        }
        // One stands for all, so that they do not crowd out the reasons of the chosen lenders.
        survey.obstacles.extend(passed_over);
        survey.best = able.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, choice)| choice);
    }

    fn check_budgets(&self, job: &Job, quote: Credits) -> Result<(), Obstacle> {
        let paid_placement = &job.request.paid_placement;
        let held_by = |sharers: &dyn Fn(&Job) -> bool| {
            let holds = self.hired_jobs().filter(|it| sharers(it)).flat_map(Job::holds);
            holds.map(|(_, amount)| amount).sum()
        };
        let in_batch = |other: &Job| {
            other.request.paid_placement.batch.map(|it| it.id)
                == paid_placement.batch.map(|it| it.id)
        };
        let own = paid_placement.max_cost.map(|most| {
            // What it still has to sign is in its charge already.
            let due: Credits = job.dues.iter().map(|due| due.charge).sum();
            fits(Budget::Job, quote, most - job.charged, held_by(&|it| it.id == job.id) - due)
        });
        let batch = paid_placement.batch.and_then(|batch_budget| {
            let paid = self
                .market
                .batches
                .get(&batch_budget.id)
                .copied()
                .unwrap_or_default()
                .max(batch_budget.paid);
            Some(fits(Budget::Batch, quote, batch_budget.max_cost? - paid, held_by(&in_batch)))
        });
        let assistant = paid_placement.assistant.then(|| {
            fits(
                Budget::Assistant,
                quote,
                self.market.for_assistant,
                held_by(&|it| it.request.paid_placement.assistant),
            )
        });
        let others = || self.hired_jobs().filter(|other| other.id != job.id);
        let crowded = match paid_placement.batch.map(|batch_budget| batch_budget.at_once as usize) {
            Some(most) if others().filter(|it| in_batch(it)).count() >= most => Some(most),
            _ => (self.hired.len() >= MAX_HIRED).then_some(MAX_HIRED),
        };
        let crowded = crowded.map(|most| Err(Obstacle::PaidAtOnce(most)));
        [own, batch, assistant, crowded].into_iter().flatten().fold(Ok(()), lasting_first)
    }

    /// Of the communities shared with `lender`, the one with the most to spare.
    fn community_to_pay(&self, lender: &Lender, quote: Credits) -> Result<CommunityId, Obstacle> {
        let options = lender.takes.iter().map(|(&id, &largest)| {
            let available = self.market.available.get(&id).copied().unwrap_or_default();
            let (held, trusted) =
                (self.held(id), fits(Budget::Trust, quote, largest, Credits::ZERO));
            let paid_in =
                lasting_first(fits(Budget::Credit, quote, available, held), trusted).map(|()| id);
            (
                (
                    paid_in.is_ok(),
                    !paid_in.as_ref().is_err_and(Obstacle::is_lasting),
                    available - held,
                ),
                paid_in,
            )
        });
        options.max_by_key(|(rank, _)| *rank).map_or(Err(Obstacle::Offline), |(_, paid_in)| paid_in)
    }

    /// Says who can raise the line, if a quote in `survey` is over it.
    pub(super) fn who_raises_the_line(&self, survey: &Survey) -> Option<Hint> {
        /// A community can have 256 stewards.
        const MAX_NAMED: usize = 3;
        let (lender, budget) = survey.obstacles.iter().find_map(|(id, why)| match why {
            Obstacle::Unaffordable {
                budget: budget @ (Budget::Credit | Budget::Trust), ..
            } => Some((self.fleet.get(id)?.lender.as_ref()?, *budget)),
            _ => None,
        })?;
        let stewards = lender.takes.keys().filter_map(|id| self.market.stewards.get(id)).flatten();
        let names: Vec<_> = stewards.take(MAX_NAMED).map(|name| printable(name)).collect();
        let who = format!("a steward ({}) can raise your line with ", names.join(", "));
        let mut hint = hint![who, Action::SetLine];
        if budget == Budget::Trust {
            hint.parts.push(", unless it is the lender's lend.trust that is too low".into());
        }
        Some(hint)
    }

    fn hired_jobs(&self) -> impl Iterator<Item = &Job> {
        self.hired.iter().filter_map(|id| self.job(*id))
    }
}

/// Most jobs cost less than their quote, so a budget that only holds have filled may have room later.
fn fits(budget: Budget, quote: Credits, left: Credits, held: Credits) -> Result<(), Obstacle> {
    let obstacle = Obstacle::Unaffordable { budget, quote, left, held };
    (quote + held <= left).then_some(()).ok_or(obstacle)
}

/// Both, or else the obstacle that waiting will not remove, if one is.
fn lasting_first<T>(
    first: Result<(), Obstacle>,
    second: Result<T, Obstacle>,
) -> Result<T, Obstacle> {
    match (first, second) {
        (Err(passing), Err(lasting)) if lasting.is_lasting() && !passing.is_lasting() => {
            Err(lasting)
        }
        (first, second) => first.and(second),
    }
}
