//! The state machines of `protocol` on a simulated network, clock, disk and sandbox.
//!
//! A seed gives a [`Scenario`]. [`Run`] plays it: faults are injected, then healed, then every job
//! has to end. Each [`Rule`] is checked at every step, and the same seed gives the same trace.

mod bug;
mod check;
mod dice;
mod model;
mod recorder;
mod roles;
mod scenario;
mod workspaces;
mod world;

pub use bug::Bug;
pub use check::{Rule, Tally, Violation};
pub use recorder::{Figures, Waits};
pub use roles::play_roles;
pub use scenario::{Climate, Scenario};
pub use workspaces::play_workspaces;
pub use world::{Run, TradeTraffic, measure_trade};
