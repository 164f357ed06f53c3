//! What work on a member's computer costs. Own computers quote nothing.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

const PARTS: f64 = 1e6;

/// An amount, in millionths of a credit. Sums stop at the ends of the range.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Credits(u64);

impl Credits {
    /// Nothing.
    pub const ZERO: Self = Self(0);

    /// The amount that a person or a record states, unless it is negative or no number.
    pub fn from_number(credits: f64) -> Option<Self> {
        (credits >= 0.0).then(|| Self((credits * PARTS).round() as u64))
    }

    /// As records state it.
    pub fn to_number(self) -> f64 {
        self.0 as f64 / PARTS
    }
}

impl Add for Credits {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Credits {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl fmt::Display for Credits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_number().fmt(f)
    }
}
