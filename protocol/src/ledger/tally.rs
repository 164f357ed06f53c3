//! The running totals that a paying computer signs. They reveal nothing about any job.

use serde::{Deserialize, Serialize};

use crate::credits::Credits;
use crate::ids::{AccountId, CommunityId, ComputerId};
use crate::signed::Statement;

/// A computer, and the account that it acts for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Party {
    pub account: AccountId,
    pub computer: ComputerId,
}

/// The key of a running total. Each total has one signer, so an account's computers can spend
/// independently.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub payer: Party,
    pub payee: AccountId,
    /// The computer that did the work, or none for gifts.
    pub worker: Option<ComputerId>,
}

/// One computer's statement of all that it has paid along one route. The highest total wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub community: CommunityId,
    pub route: Route,
    /// The total along this route.
    pub total: Credits,
    /// Numbers this computer's tallies, over all routes.
    pub sequence: u64,
    /// The total along all of this computer's routes.
    pub total_to_all: Credits,
}

impl Statement for Tally {
    const DOMAIN: &'static str = "pitchin/community/tally/1";
}

impl Route {
    /// Sorts before every other route of `payer`.
    pub(crate) fn first_of(payer: Party) -> Self {
        Self { payer, payee: AccountId([0; 32]), worker: None }
    }
}

impl Tally {
    /// Whether no single history of payments contains both tallies, as after a double spend.
    pub fn contradicts(&self, other: &Self) -> bool {
        if (self.community, self.route.payer) != (other.community, other.route.payer) {
            return false;
        }
        if self.sequence == other.sequence {
            return self != other;
        }
        let (early, late) =
            if self.sequence < other.sequence { (self, other) } else { (other, self) };
        let elsewhere = |tally: &Self| tally.total_to_all - tally.total;
        if early.route == late.route {
            late.total < early.total || elsewhere(late) < elsewhere(early)
        } else {
            late.total_to_all < early.total_to_all || elsewhere(late) < early.total
        }
    }
}
