//! The saved form of [`Accounts`](super::Accounts). A later record replaces an earlier one with the
//! same key.

use serde::{Deserialize, Serialize};

use super::{BudgetScope, Reputation, UnpaidWork};
use crate::codec::Frame;
use crate::community::Charter;
use crate::community::invitation::Invitation;
use crate::community::wire::Payment;
use crate::credits::Credits;
use crate::ids::{AccountId, Blake3, CommunityId, ComputerId, JobId};
use crate::receipt::Countersigned;

crate::messages! {
    encoding = fixed;
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Record {
        /// A community was founded or joined.
        0x0701 => Charter(Charter),
        /// An entry of a community was accepted.
        0x0702 => Entry((CommunityId, Frame)),
        /// An invitation was made, used or forgotten.
        0x0703 => Invitation((Blake3, Option<Invitation>)),
        /// A receipt was paid, or the worker acknowledged the payment.
        0x0704 => Payment(Box<(Blake3, Option<(ComputerId, Payment)>)>),
        /// The total paid from a budget.
        0x0705 => Spent((BudgetScope, Credits)),
        /// An account's reputation with this computer.
        0x0706 => Reputation((AccountId, Reputation)),
        /// What an account owes this computer for work.
        0x0707 => UnpaidWork(((CommunityId, AccountId), UnpaidWork)),
        /// This computer billed a receipt, or was paid for it.
        0x0708 => Bill((Blake3, bool)),
        /// A receipt to archive. It does not affect the state, and a crash can duplicate it.
        0x0709 => Receipt(Box<Filed>),
    }
}

/// A receipt, with the private details that only this computer knows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filed {
    pub signed: Countersigned,
    /// On the submitter: the job, and the salt of the receipt's hashes. A worker keeps neither.
    pub job: Option<(JobId, Blake3)>,
    /// On the submitter: the job's tag.
    pub tag: Option<String>,
}
