//! Prices an attempt on a member's computer, and checks the bill for it.
//!
//! The price is a formula, so both sides compute the quote and nothing is negotiated.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec;
use crate::community::Charter;
use crate::credits::{Credits, Rate};
use crate::ids::{AttemptId, Blake3, CommunityId, ComputerId};
use crate::job::{Ending, JobSpec, Outcome, Wants};
use crate::keyring::{Facts, Keyring};
use crate::ledger::Party;
use crate::receipt::{Countersigned, Price, Receipt, Terms};
use crate::units::{Bytes, Cpus};

/// A job that fails or is cancelled is free up to this cost. Beyond it the job is charged, because
/// its submitter controls the exit code.
pub const FREE_FAILURE: Credits = Credits::whole(5);

/// The default cores of a job on a member's computer.
pub const MEMBER_CPUS: Cpus = Cpus::cores(1);
/// The default memory for each core of a job on a member's computer.
const MEMORY_PER_CORE: Bytes = Bytes::gib(2);
/// The default disk of a job on a member's computer. It gets less if less is free.
pub const MEMBER_DISK: Bytes = Bytes::gib(10);
/// The default timeout of a job on a member's computer.
pub const MEMBER_TIMEOUT: Duration = Duration::from_mins(30);

/// The default memory of a job with these cores on a member's computer. It is what the cores pay
/// for anyway, and never less than one core's.
pub fn member_memory(cpus: Cpus) -> Bytes {
    let mebibytes = (MEMORY_PER_CORE.0 >> 20) * u64::from(cpus.0) / 1000;
    Bytes::mib(mebibytes).max(MEMORY_PER_CORE)
}

/// Terms, with the salt that keeps their hashes from revealing anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deal {
    pub terms: Terms,
    /// Known to the two computers alone.
    pub salt: Blake3,
}

/// A receipt with all that is needed to verify it offline.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    pub signed: Countersigned,
    /// The charter, whose hash is the community's id.
    pub charter: Charter,
    /// Proofs that the payer's and the payee's computer, in that order, belong to their accounts.
    pub lineages: [Facts; 2],
}

impl Price {
    /// The price of a job with these limits.
    pub fn of(wants: &Wants) -> Self {
        let cpus = wants.cpus.unwrap_or(MEMBER_CPUS);
        let memory = wants.memory.unwrap_or(member_memory(cpus));
        let rate = Rate::of(cpus, memory).with_gpus(wants.gpus.unwrap_or_default());
        let most_seconds = started_seconds(wants.timeout.unwrap_or(MEMBER_TIMEOUT));
        Self { rate, most_seconds }
    }

    /// What a run of this length is worth, whether or not it is charged.
    pub fn worth(self, run_time: Duration) -> Credits {
        self.rate.cost(self.seconds(run_time))
    }

    fn seconds(self, run_time: Duration) -> u32 {
        started_seconds(run_time).min(self.most_seconds)
    }

    /// What a delivered `outcome` costs.
    fn charge(self, outcome: &Outcome) -> Credits {
        let worth = self.worth(outcome.usage.run_time);
        match outcome.ending {
            Ending::Exited(0) => worth,
            Ending::Exited(_)
            | Ending::Timeout
            | Ending::OutOfMemory
            | Ending::DiskLimit
            | Ending::CommandNotFound(_)
            | Ending::Cancelled
                if worth > FREE_FAILURE =>
            {
                worth
            }
            _ => Credits::ZERO,
        }
    }
}

fn started_seconds(duration: Duration) -> u32 {
    duration.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX)
}

impl Deal {
    /// The deal for running `spec` as `attempt`.
    pub fn new(
        community: CommunityId,
        (payer, payee): (Party, Party),
        (attempt, spec): (AttemptId, &JobSpec),
        salt: Blake3,
    ) -> Self {
        let job = commit(salt, &(attempt, spec.fingerprint([None; 2]), spec.work_size()));
        let price = Price::of(&spec.wants);
        Self { terms: Terms { community, payer, payee, job, price }, salt }
    }

    /// Whether it is the deal for running `spec` as `attempt` of `submitter`.
    pub fn is_for(&self, submitter: ComputerId, attempt: AttemptId, spec: &JobSpec) -> bool {
        let Terms { community, payer, payee, .. } = self.terms;
        payer.computer == submitter
            && *self == Self::new(community, (payer, payee), (attempt, spec), self.salt)
    }

    /// The receipt for `outcome`, whose logs and files have the hash `digest`.
    pub fn receipt(&self, outcome: &Outcome, digest: Blake3, issued_at: i64) -> Receipt {
        let price = self.terms.price;
        Receipt {
            terms: self.terms,
            result: commit(self.salt, &digest),
            seconds: price.seconds(outcome.usage.run_time),
            charge: price.charge(outcome),
            issued_at,
        }
    }

    /// Checks the bill in `outcome` before the submitter fetches the result. `seen` is the time
    /// since the offer, unless the submitter has restarted since.
    pub fn check_bill(
        &self,
        spec: &JobSpec,
        outcome: &Outcome,
        seen: Option<Duration>,
    ) -> Result<Receipt, BadBill> {
        let bill =
            outcome.bill.as_ref().filter(|bill| bill.signer() == self.terms.payee.computer.0);
        let billed = bill.and_then(|bill| bill.verify().ok()).ok_or(BadBill::Unsigned)?;
        let fair = self.receipt(outcome, billed.result, billed.issued_at);
        if billed != (Receipt { result: billed.result, ..fair }) {
            return Err(BadBill::Charge { asked: billed.charge, due: fair.charge });
        }
        // Allow for clock drift, which is far below a thousandth.
        let seen = seen.map(|seen| started_seconds(seen.saturating_add(seen / 1000)));
        if let Some(seen) = seen.filter(|seen| billed.seconds > *seen) {
            return Err(BadBill::Time { billed: billed.seconds, seen });
        }
        if outcome.output_size > spec.wants.disk.unwrap_or(MEMBER_DISK) + spec.work_size() {
            return Err(BadBill::Outputs(outcome.output_size));
        }
        Ok(billed)
    }

    /// Whether `receipt` commits to the result with this `digest`.
    pub fn is_of(&self, receipt: &Receipt, digest: Blake3) -> bool {
        receipt.result == commit(self.salt, &digest)
    }
}

/// Why a member's result is not fetched or paid for. Each message follows the worker's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadBill {
    #[error("sent no valid receipt")]
    Unsigned,
    #[error("asked for {asked} credits where the terms give {due}")]
    Charge { asked: Credits, due: Credits },
    #[error("asked to be paid for {billed} s, when {seen} s had passed")]
    Time { billed: u32, seen: u32 },
    #[error("offered {0} of outputs, more than the job may write")]
    Outputs(Bytes),
}

fn commit(salt: Blake3, what: &impl Serialize) -> Blake3 {
    blake3::keyed_hash(&salt.0, &codec::encode(what)).into()
}

impl Proof {
    /// The receipt, if both computers signed it and each belongs to the account that it names.
    pub fn verify(&self) -> Option<Receipt> {
        let receipt = self.signed.verify()?;
        let Terms { community, payer, payee, .. } = receipt.terms;
        let belongs = |(party, facts): (Party, &Facts)| {
            Keyring::from_facts(facts).is_ok_and(|keyring| {
                keyring.account() == party.account
                    && keyring.is_full(party.computer)
                    && keyring.lineage(party.computer) == *facts
            })
        };
        let holds = [payer, payee].into_iter().zip(&self.lineages).all(belongs);
        (holds && self.charter.id() == community).then_some(receipt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{job_id, outcome, signer, spec};

    #[test]
    fn each_core_brings_its_memory_at_no_further_cost() {
        let memory = [500, 1000, 1500, 8000].map(|cpus| member_memory(Cpus(cpus)));
        assert_eq!(memory, [2, 2, 3, 16].map(Bytes::gib));
        for cpus in [1000, 1001, 1337, 8000].map(Cpus) {
            assert_eq!(Rate::of(cpus, member_memory(cpus)), Rate::of(cpus, Bytes::ZERO));
        }
    }

    #[test]
    fn a_bill_holds_although_the_default_memory_has_changed_since_its_deal() {
        let with_memory = |memory| {
            let wants =
                Wants { cpus: Some(Cpus::cores(4)), memory: Some(memory), ..Wants::default() };
            JobSpec { wants, ..spec(1) }
        };
        let (then, now) = (with_memory(Bytes::gib(2)), with_memory(member_memory(Cpus::cores(4))));
        let attempt = AttemptId { job: job_id(1), number: 1 };
        let parties = (signer(0).party(), signer(1).party());
        let deal = Deal::new(CommunityId([1; 32]), parties, (attempt, &then), Blake3([2; 32]));
        let mut ran = outcome(Ending::Exited(0));
        let receipt = deal.receipt(&ran, Blake3([3; 32]), 0);
        ran.bill = Some(signer(1).key.sign(&receipt));
        assert_eq!(deal.check_bill(&now, &ran, None), Ok(receipt));
    }

    #[test]
    fn gpus_are_in_the_quote_and_in_the_charge() {
        let price = Price::of(&Wants { gpus: Some(2), ..Wants::default() });
        let mut ran = outcome(Ending::Exited(0));
        ran.usage.run_time = Duration::from_mins(2);
        assert_eq!([price.quote(), price.charge(&ran)], [630, 42].map(Credits::whole));
    }
}
