//! Which of the computers that could start a job would finish it soonest.
//!
//! Nothing is known of the job's work, so each computer is timed on the same imagined job. The
//! constants only have to rank computers sensibly; no figure here is shown to anyone.

use std::time::Duration;

use crate::advert::Profile;
use crate::image::ImageRef;
use crate::job::{JobSpec, UserChange};
use crate::resources::Resources;

/// The imagined job: this many MiB to hash, at [`Profile::speed`].
const WORK: f64 = 60_000.0;
/// What a home network carries each second.
const LINK_BYTES: f64 = 50e6;
/// Seconds to get and unpack an image.
const IMAGE_SECONDS: f64 = 20.0;
/// How many times longer a job takes without its cache.
const COLD_BUILD: f64 = 10.0;
/// The same away from the worker that made its inputs, so that only a much faster one takes it.
const LEAVING_PIPELINE: f64 = 2.0;
/// The same for a job that would fail, and for one that might, where it cannot change user.
const WOULD_FAIL: f64 = 1000.0;
const MIGHT_FAIL: f64 = 3.0;
/// Seconds that going to another computer costs in any case. It settles ties for this one.
const TRIP_SECONDS: f64 = 0.05;

/// A computer that could start a job now.
#[derive(Debug, Clone, Copy)]
pub struct Prospect<'a> {
    /// What it has.
    pub profile: &'a Profile,
    /// What it has free.
    pub free: Resources,
    /// Whether it is the submitter.
    pub is_local: bool,
    /// Whether it has lately run the job's image.
    pub has_image: bool,
    /// Whether the job's inputs would have to travel.
    pub inputs: Inputs,
}

/// Where a job's inputs seem to be, as seen from one computer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inputs {
    /// It keeps them.
    Kept,
    /// Another worker made them, and keeps them.
    MadeElsewhere,
    /// Only the submitter is known to have them.
    ToSend,
}

/// A guess, good only for comparing.
pub fn time_to_finish(spec: &JobSpec, prospect: &Prospect<'_>) -> Duration {
    // A job that states no cores may use all that are idle, and few jobs scale in a straight line.
    let cores = spec.wants.cpus.map_or(prospect.free.cpus.as_cores().sqrt(), |c| c.as_cores());
    let mut seconds = WORK / (f64::from(prospect.profile.speed.max(1)) * cores);
    if spec.caches.iter().any(|cache| !prospect.profile.folders.caches.contains(&cache.name)) {
        seconds *= COLD_BUILD;
    }
    if prospect.profile.on_battery {
        seconds *= 4.0;
    }
    if !prospect.is_local {
        let to_send = if prospect.inputs == Inputs::Kept { 0 } else { spec.input_size.0 };
        seconds += TRIP_SECONDS + to_send as f64 / LINK_BYTES;
        if prospect.inputs == Inputs::MadeElsewhere {
            seconds *= LEAVING_PIPELINE;
        }
    }
    if spec.image != ImageRef::Host && !prospect.has_image {
        seconds += IMAGE_SECONDS;
    }
    if spec.image != ImageRef::Host && !prospect.profile.abilities.has_many_users() {
        seconds *= match UserChange::of(&spec.command) {
            UserChange::Likely => WOULD_FAIL,
            UserChange::Unlikely if spec.setup.is_none() => 1.0,
            _ => MIGHT_FAIL,
        };
    }
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::profile;
    use crate::units::Bytes;

    fn time(spec: &JobSpec, profile: &Profile, is_local: bool) -> Duration {
        let free = profile.capacity;
        let prospect =
            Prospect { profile, free, is_local, has_image: false, inputs: Inputs::ToSend };
        time_to_finish(spec, &prospect)
    }

    #[test]
    fn only_a_much_faster_worker_takes_a_job_from_the_maker_of_its_inputs() {
        let job = JobSpec::new(ImageRef::Host, vec!["make".into()]);
        let time = |cores, inputs| {
            let profile = &profile(cores);
            let free = profile.capacity;
            let prospect = Prospect { profile, free, is_local: false, has_image: false, inputs };
            time_to_finish(&job, &prospect)
        };
        assert!(time(2, Inputs::Kept) < time(4, Inputs::MadeElsewhere));
        assert!(time(16, Inputs::MadeElsewhere) < time(2, Inputs::Kept));
    }

    #[test]
    fn the_big_computer_wins_until_the_inputs_are_too_large_to_send() {
        let mut job = JobSpec::new(ImageRef::Host, vec!["make".into()]);
        assert!(time(&job, &profile(16), false) < time(&job, &profile(4), true));
        assert!(time(&job, &profile(4), true) < time(&job, &profile(4), false));
        job.input_size = Bytes::gib(20);
        assert!(time(&job, &profile(4), true) < time(&job, &profile(16), false));
    }

    #[test]
    fn a_job_that_changes_user_goes_where_it_can() {
        let mut big = profile(64);
        big.abilities.single_user = Some("no range".into());
        let prefers_small = |program: &str, big: &Profile| {
            let job =
                JobSpec::new(ImageRef::Registry { name: "debian".into() }, vec![program.into()]);
            time(&job, &profile(2), false) < time(&job, big, true)
        };
        assert!(prefers_small("sudo", &big) && !prefers_small("make", &big));
        big.abilities.backends.push(crate::job::Backend::Engine);
        assert!(!prefers_small("sudo", &big));
    }

    #[test]
    fn a_battery_is_spared() {
        let job = JobSpec::new(ImageRef::Host, vec!["make".into()]);
        let laptop = Profile { on_battery: true, ..profile(8) };
        assert!(time(&job, &profile(2), false) < time(&job, &laptop, true));
    }
}
