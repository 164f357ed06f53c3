//! Amounts of the resources that jobs reserve.

use std::iter::Sum;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use crate::units::{Bytes, Cpus};

/// An amount of each resource that a job can reserve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    pub cpus: Cpus,
    pub memory: Bytes,
    /// Disk, for inputs and for all that is written.
    pub disk: Bytes,
    /// Whole GPUs.
    pub gpus: u32,
}

impl Resources {
    /// The smaller amount of each resource.
    pub fn min(self, other: Self) -> Self {
        self - (self - other)
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpus: self.cpus + other.cpus,
            memory: self.memory + other.memory,
            disk: self.disk + other.disk,
            gpus: self.gpus.saturating_add(other.gpus),
        }
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cpus: self.cpus - other.cpus,
            memory: self.memory - other.memory,
            disk: self.disk - other.disk,
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }
}
