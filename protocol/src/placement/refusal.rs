//! Why a worker declined an offer. It travels as data, and the submitter words it.

use serde::{Deserialize, Serialize};

use super::Obstacle;
use crate::credits::Credits;
use crate::job::SpecError;

/// Each message follows the worker's name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// Stands for every variant that a later release adds.
    #[default]
    #[error("refused the job for a reason that this release of pitchin does not know")]
    Unknown,
    #[error("busy: shutting down")]
    ShuttingDown,
    #[error("busy: holds {0} results that nobody has collected")]
    Uncollected(usize),
    #[error(transparent)]
    Invalid(#[from] SpecError),
    #[error("{0}")]
    Obstacle(Box<Obstacle>),
    #[error("runs unpaid jobs only for its own keyring")]
    Unpaid,
    #[error("takes a member's job only if it states its cores, its memory and its timeout")]
    NoLimits,
    #[error(
        "does not give members' jobs the network, allowed hosts, set-up steps, its own folders, \
         checkpoints, terminals or workspaces"
    )]
    OwnJobsOnly,
    #[error("was offered terms that are for another job")]
    WrongTerms,
    #[error("does not lend to this account")]
    NotLending,
    #[error("its owner cancelled this job there")]
    CancelledByOwner,
    #[error("does not know this computer as a member's")]
    NotAMember,
    #[error("does not work for this computer, which has signed tallies that contradict each other")]
    Frozen,
    #[error("the quote is {quote} credits, and it sees only {available} available to you")]
    NoCredit { quote: Credits, available: Credits },
    #[error(
        "the quote is {quote} credits, your unpaid work there is {unpaid}, and it allows {limit} in all"
    )]
    UnpaidLimit { quote: Credits, unpaid: Credits, limit: Credits },
    #[error(
        "the quote is {quote} credits, and of the {limit} that it allows all accounts with no \
         line together, {left} are left"
    )]
    NoLineLimit { quote: Credits, limit: Credits, left: Credits },
}

impl From<Obstacle> for Refusal {
    fn from(obstacle: Obstacle) -> Self {
        Self::Obstacle(Box::new(obstacle))
    }
}
