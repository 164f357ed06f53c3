//! Credits, and the price of work on a member's computer. Work on an own computer is free.

#![deny(clippy::arithmetic_side_effects)]

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::units::{Bytes, Cpus, saturating};

const PARTS: u64 = 1_000_000;

/// An amount, in millionths of a credit. Arithmetic saturates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Credits(u64);

impl Credits {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);

    pub const fn whole(credits: u64) -> Self {
        Self(credits.saturating_mul(PARTS))
    }

    /// Converts from whole credits, unless the number is negative or NaN.
    pub fn from_number(credits: f64) -> Option<Self> {
        (credits >= 0.0).then(|| Self((credits * PARTS as f64).round() as u64))
    }

    /// The amount in whole credits, as JSON shows it.
    pub fn to_number(self) -> f64 {
        Balance::from(self).to_number()
    }

    /// One of `count` equal shares, rounded down.
    pub(crate) fn share(self, count: u64) -> Self {
        Self(self.0.checked_div(count).unwrap_or_default())
    }

    pub(crate) fn parts(self) -> u64 {
        self.0
    }
}

saturating!(Credits);

/// Rounds to a thousandth.
impl fmt::Display for Credits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&show(self.to_number()))
    }
}

/// Formats a number of credits, rounded to a thousandth.
pub fn show(credits: f64) -> String {
    // Adding zero turns a negative zero into a plain one.
    ((credits * 1e3).round() / 1e3 + 0.0).to_string()
}

/// A signed sum of [`Credits`]. No ledger can overflow its 128 bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Balance(i128);

impl Balance {
    pub const ZERO: Self = Self(0);

    /// The balance in whole credits, as JSON shows it.
    pub fn to_number(self) -> f64 {
        self.0 as f64 / PARTS as f64
    }

    /// The balance as an amount, or zero if it is negative.
    pub fn credits(self) -> Credits {
        Credits(self.0.max(0).try_into().unwrap_or(u64::MAX))
    }
}

impl From<Credits> for Balance {
    fn from(amount: Credits) -> Self {
        Self(amount.0.into())
    }
}

saturating!(Balance);

/// The price of a reservation, in thousandths of a credit a minute.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate(u64);

impl Rate {
    /// What each GPU adds to a rate: 10 credits a minute.
    pub const GPU: Self = Self(10_000);

    /// One credit a minute for each core, or for each 2 GiB if that is more.
    pub fn of(cpus: Cpus, memory: Bytes) -> Self {
        let for_memory = u128::from(memory.0).saturating_mul(1000).div_ceil(Bytes::gib(2).0.into());
        Self(for_memory.try_into().unwrap_or(u64::MAX).max(cpus.0.into()))
    }

    /// This rate, and that of this many GPUs.
    #[must_use]
    pub fn with_gpus(self, gpus: u32) -> Self {
        Self(self.0.saturating_add(Self::GPU.0.saturating_mul(gpus.into())))
    }

    /// The cost of this many started seconds.
    pub fn cost(self, seconds: u32) -> Credits {
        let thousandths = u128::from(self.0).saturating_mul(seconds.into());
        Credits(thousandths.saturating_mul(1000).div_ceil(60).try_into().unwrap_or(u64::MAX))
    }

    /// In credits a minute.
    pub fn to_number(self) -> f64 {
        self.0 as f64 / 1e3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credit_is_a_minute_of_a_core_or_of_two_gibibytes() {
        let cost = |cores, gib, seconds| Rate::of(Cpus(cores), Bytes::gib(gib)).cost(seconds);
        assert_eq!(cost(1000, 2, 60), Credits::whole(1));
        assert_eq!(cost(4000, 2, 30), Credits::whole(2));
        assert_eq!(cost(500, 16, 60), Credits::whole(8));
        assert_eq!(cost(1000, 1, 1).to_string(), "0.017");
        assert_eq!(Rate::of(Cpus(1), Bytes(u64::MAX)).cost(u32::MAX), Credits::MAX);
    }
}
