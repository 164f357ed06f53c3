//! The only source of chance.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[derive(Debug, Clone)]
pub struct Dice(SmallRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(SmallRng::seed_from_u64(seed))
    }

    /// True `percent` times in a hundred.
    pub fn chance(&mut self, percent: u32) -> bool {
        percent > 0 && self.0.random_ratio(percent, 100)
    }

    pub fn number(&mut self, range: Range<u32>) -> u32 {
        self.0.random_range(range)
    }

    /// A place in a list of `length` things.
    pub fn index(&mut self, length: usize) -> usize {
        self.0.random_range(0..length)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.index(choices.len())].clone()
    }

    pub fn millis(&mut self, range: Range<u32>) -> Duration {
        Duration::from_millis(self.number(range).into())
    }

    /// Any time up to `longest`.
    pub fn within(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.0.random())
    }
}
