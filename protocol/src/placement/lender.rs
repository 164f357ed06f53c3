//! The further checks for a job on a member's computer. Both sides make them.

use super::Obstacle;
use crate::advert::Profile;
use crate::availability::Availability;
use crate::job::JobSpec;

/// Fails if `spec` needs a GPU, and the computer that lends `share` lends none.
pub fn lends_gpus(spec: &JobSpec, share: &Profile) -> Result<(), Obstacle> {
    let is_lacking = spec.wants.gpus.is_some_and(|gpus| gpus > 0) && share.capacity.gpus == 0;
    if is_lacking { Err(Obstacle::NoLentGpu) } else { Ok(()) }
}

/// Fails unless the lender takes jobs now, and `spec` would reach its timeout within its hours.
pub fn is_available(spec: &JobSpec, availability: &Availability) -> Result<(), Obstacle> {
    let timeout = spec.wants.timeout.unwrap_or_default();
    if let Some(longest) = availability.longest.filter(|longest| timeout > *longest) {
        Err(Obstacle::HoursTooShort { timeout, longest })
    } else if let Some(why) = availability.closed {
        Err(Obstacle::Closed(why))
    } else if let Some(left) = availability.time_left.filter(|left| timeout > *left) {
        Err(Obstacle::HoursEnd { timeout, left })
    } else {
        Ok(())
    }
}
