//! Where a job that was handed over is.

use protocol::handover::{LIFETIME, State};
use protocol::hint;
use protocol::hint::Notice;
use protocol::text::printable;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The part of a record that is about its hand-over.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Via {
    /// The name of the computer that runs the queue.
    pub holder: String,
    /// The name of the computer that handed it over, and gets its results.
    pub origin: String,
    /// Where its files are.
    pub state: State,
    /// What is wrong, and the next step.
    pub problem: Option<Notice>,
}

impl Via {
    /// With the problem that its state alone tells of.
    pub fn explained(mut self) -> Self {
        if self.state == State::Expired {
            let (holder, days) = (printable(&self.holder), LIFETIME.as_secs() / 86_400);
            let text = format!("its results waited on {holder} for {days} days, and were deleted");
            self.problem = Some(Notice::new(text, hint!["run the command again"]));
        }
        self
    }
}
