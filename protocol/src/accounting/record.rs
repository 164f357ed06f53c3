//! The accounting records as they are saved. A later record replaces an earlier one with the same
//! key.

use serde::{Deserialize, Serialize};

use super::{BudgetScope, Reputation, UnpaidWork};
use crate::codec::Frame;
use crate::community::Charter;
use crate::community::invitation::Invitation;
use crate::community::wire::Payment;
use crate::credits::Credits;
use crate::deal::Countersigned;
use crate::ids::{AccountId, Blake3, CommunityId, ComputerId, JobId};

crate::messages! {
    encoding = fixed;
    /// One change.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Record {
        /// A community was founded or joined.
        0x0701 => Charter(Charter),
        /// One of its entries was taken.
        0x0702 => Entry((CommunityId, Frame)),
        /// An invitation was made, used or forgotten.
        0x0703 => Invitation((Blake3, Option<Invitation>)),
        /// A receipt was paid, or that was acknowledged.
        0x0704 => Payment(Box<(Blake3, Option<(ComputerId, Payment)>)>),
        /// What has been paid from a pocket.
        0x0705 => Spent((BudgetScope, Credits)),
        /// How an account has served this computer.
        0x0706 => Reputation((AccountId, Reputation)),
        /// How an account stands with this computer as its worker.
        0x0707 => UnpaidWork(((CommunityId, AccountId), UnpaidWork)),
        /// A receipt was signed here, or was paid.
        0x0708 => Bill((Blake3, bool)),
        /// A receipt to keep. The accounting records never read it back, and a crash can repeat it.
        0x0709 => Receipt(Box<Filed>),
    }
}

/// A receipt, with what only its holder knows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filed {
    /// The receipt.
    pub signed: Countersigned,
    /// On the submitter: its job, and the salt that opens its hashes. A worker keeps neither.
    pub job: Option<(JobId, Blake3)>,
    /// On the submitter: the job's tag.
    pub tag: Option<String>,
}
