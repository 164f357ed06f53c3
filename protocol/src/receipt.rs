//! The receipt for one paid attempt, and the terms that it settles.
//!
//! The worker signs the receipt when it delivers the result. The submitter signs the same bytes
//! once it has that result.

use serde::{Deserialize, Serialize};

use crate::codec;
use crate::credits::{Credits, Rate};
use crate::ids::{Blake3, CommunityId};
use crate::ledger::Party;
use crate::signed::{SecretKey, Signed, Statement};

/// What a job costs on any member's computer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    /// The rate for the resources that the job reserves.
    pub rate: Rate,
    /// The job's timeout, rounded up to whole seconds.
    pub most_seconds: u32,
}

/// What both sides agree on before the job starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub community: CommunityId,
    pub payer: Party,
    pub payee: Party,
    /// A salted hash of the attempt and its job.
    pub job: Blake3,
    pub price: Price,
}

/// The statement that both sides sign after the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub terms: Terms,
    /// A salted hash of the exit code, the standard output and the output files.
    pub result: Blake3,
    /// The command's run time, rounded up to whole seconds.
    pub seconds: u32,
    pub charge: Credits,
    /// Unix time by the worker's clock. It is for display only.
    pub issued_at: i64,
}

impl Statement for Receipt {
    const DOMAIN: &'static str = "pitchin/community/receipt/1";
}

/// A receipt with both signatures.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Countersigned {
    /// Signed by the worker.
    pub bill: Signed<Receipt>,
    /// Signed by the submitter.
    pub consent: Signed<Receipt>,
}

impl Price {
    /// The cost if the job runs until its timeout, which is the most that can be charged.
    pub fn quote(self) -> Credits {
        self.rate.cost(self.most_seconds)
    }
}

impl Terms {
    /// The id of the receipt for these terms.
    pub fn id(&self) -> Blake3 {
        Blake3::of(&codec::encode(self))
    }
}

impl Countersigned {
    /// Adds the signature of the payer's `key` to `bill`.
    pub fn new(bill: Signed<Receipt>, key: &SecretKey) -> Option<Self> {
        Some(Self { consent: key.sign(&bill.verify().ok()?), bill })
    }

    /// The receipt, if the two computers that it names both signed it.
    pub fn verify(&self) -> Option<Receipt> {
        let receipt = self.bill.verify().ok()?;
        let Terms { payer, payee, price, .. } = receipt.terms;
        let signers = (self.consent.signer(), self.bill.signer());
        let holds = signers == (payer.computer.0, payee.computer.0)
            && self.consent.verify() == Ok(receipt)
            && receipt.charge <= price.quote();
        holds.then_some(receipt)
    }
}
