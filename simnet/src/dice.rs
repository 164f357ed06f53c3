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

    /// Takes up to `count` things out of `from`.
    pub fn draw<T>(&mut self, from: &mut Vec<T>, count: usize) -> Vec<T> {
        (0..count.min(from.len())).map(|_| from.swap_remove(self.index(from.len()))).collect()
    }

    pub fn bytes<const LENGTH: usize>(&mut self) -> [u8; LENGTH] {
        let mut bytes = [0; LENGTH];
        self.0.fill(&mut bytes[..]);
        bytes
    }

    /// The time until the next of things that happen at random, so many times a second.
    pub fn gap(&mut self, rate: f64) -> Option<Duration> {
        Duration::try_from_secs_f64(-(1.0 - self.0.random::<f64>()).ln() / rate).ok()
    }

    pub fn millis(&mut self, range: Range<u32>) -> Duration {
        Duration::from_millis(self.number(range).into())
    }

    /// Any time up to `longest`.
    pub fn within(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.0.random())
    }
}
