//! Which computer a job goes to, and why not the others.
//!
//! The code that places a job is the code that explains it, and a worker admits by the same test
//! that its submitters choose by.

mod estimate;
mod lender;
mod obstacle;
mod refusal;
mod strongest;

pub use estimate::{Inputs, Prospect, time_to_finish};
pub use lender::{is_available, lends_gpus};
pub use obstacle::{Budget, Obstacle, Shortfall, admit, caches_are_free, suits};
pub use refusal::Refusal;
pub use strongest::strongest_first;
