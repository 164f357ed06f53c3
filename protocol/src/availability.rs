//! When a lender takes members' jobs. It tells members this, so that they can say why a job waits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Whether a lender takes jobs now, and for how long. The default sets no limit.
///
/// Times are spans, so no member compares the lender's clock with its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Availability {
    /// Why it takes no job now.
    pub closed: Option<Closed>,
    /// Its present lending hours end within this time.
    pub time_left: Option<Duration>,
    /// The longest time for which it ever lends without a break.
    pub longest: Option<Duration>,
}

/// Why a lender takes no job now. Each message follows its name, and gives away no setting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Closed {
    #[error("is outside its lending hours")]
    Hours,
    #[error("does not lend while it runs on its battery")]
    Battery,
    #[error("does not lend while its owner is using it")]
    Load,
    #[error("does not lend until its owner has fixed its sandbox")]
    Sandbox,
    #[error("busy: a job of its owner's is waiting for it")]
    OwnJob,
    #[error("is shutting down")]
    ShuttingDown,
}

impl Availability {
    pub(crate) fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// The same with the time left rounded up, so that a listing seldom changes. It stays an upper
    /// bound however old the listing is, and the lender checks each offer against the exact time.
    pub(crate) fn coarse(self) -> Self {
        let round_up = |left: Duration| {
            let step = if left > Duration::from_hours(1) { 3600 } else { 300 };
            Duration::from_secs(left.as_secs().next_multiple_of(step))
        };
        Self { time_left: self.time_left.map(round_up), ..self }
    }
}
