//! What a lender tells the members of one community about its free capacity.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::advert::{Abilities, Advert, Profile};
use crate::availability::Availability;
use crate::ids::CommunityId;
use crate::image::Platform;
use crate::job::{Backend, Folders, Limit};
use crate::lending::{NO_BACKEND, NO_IMAGES, SINGLE_USER};
use crate::resources::Resources;
use crate::signed::Statement;
use crate::units::Bytes;

/// The part of an [`Advert`] that members get. It names no job and no folder.
///
/// Every member receives every listing, so it has the compact, fixed encoding, and cannot gain fields
/// as an advert can. A new ability goes into `features`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub community: CommunityId,
    sequence: u64,
    pub valid_for: Duration,
    platform: Platform,
    backends: Vec<Backend>,
    missing: Vec<Backend>,
    host_image: bool,
    hard_limits: Vec<Limit>,
    single_user: bool,
    no_images: bool,
    capacity: Resources,
    speed: u32,
    on_battery: bool,
    features: BTreeSet<String>,
    disk_when_empty: Bytes,
    free: Resources,
    builtin_gpus: bool,
    availability: Availability,
}

impl Statement for Listing {
    const DOMAIN: &'static str = "pitchin/community/listing/2";
}

impl Listing {
    /// `advert` must already be reduced to the resources that the computer lends.
    pub fn new(community: CommunityId, advert: Advert) -> Self {
        let Advert { sequence, valid_for, profile, free, availability, .. } = advert;
        let abilities = profile.abilities;
        Self {
            community,
            sequence,
            valid_for,
            platform: abilities.platform,
            backends: abilities.backends,
            missing: abilities.missing.into_iter().map(|(backend, _)| backend).collect(),
            host_image: abilities.host_image,
            hard_limits: abilities.hard_limits,
            single_user: abilities.single_user.is_some(),
            no_images: abilities.no_images.is_some(),
            capacity: profile.capacity,
            speed: profile.speed,
            on_battery: profile.on_battery,
            features: profile.features,
            disk_when_empty: profile.disk_when_empty,
            free,
            builtin_gpus: abilities.builtin_gpus,
            availability,
        }
    }

    /// The advert by which a member places its jobs.
    pub fn into_advert(self) -> Advert {
        let abilities = Abilities {
            platform: self.platform,
            backends: self.backends,
            missing: self.missing.into_iter().map(|backend| (backend, NO_BACKEND.into())).collect(),
            host_image: self.host_image,
            hard_limits: self.hard_limits,
            gpus: self.capacity.gpus,
            builtin_gpus: self.builtin_gpus,
            single_user: self.single_user.then(|| SINGLE_USER.into()),
            no_images: self.no_images.then(|| NO_IMAGES.into()),
        };
        let profile = Profile {
            abilities,
            capacity: self.capacity,
            speed: self.speed,
            on_battery: self.on_battery,
            folders: Folders::default(),
            features: self.features,
            disk_when_empty: self.disk_when_empty,
        };
        Advert {
            sequence: self.sequence,
            valid_for: self.valid_for,
            profile,
            free: self.free,
            used_memory: Bytes::ZERO,
            busy_caches: BTreeSet::new(),
            claimed_by: None,
            prefetch: Default::default(),
            availability: self.availability,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::advert;
    use crate::lending::Rules;

    #[test]
    fn members_learn_all_that_is_lent_and_nothing_else() {
        let mut whole = advert(4);
        whole.profile.abilities.missing.push((Backend::Engine, "see /home/ann".into()));
        whole.profile.abilities.single_user = Some("ann has no range".into());
        whole.profile.abilities.no_images = Some("/home/ann is on NFS".into());
        whole.profile.folders.mounts.insert("photos".into());
        whole.profile.features.insert("checkpoints".into());
        whole.profile.capacity.gpus = 2;
        whole.profile.abilities.builtin_gpus = true;
        whole.availability.longest = Some(Duration::from_hours(9));
        let rules = Rules { gpus: 1, ..Rules::default() };
        let lent = Advert { profile: rules.share(&whole.profile), ..whole.clone() };

        let heard = |advert| Listing::new(CommunityId([1; 32]), advert).into_advert();
        assert_eq!(heard(lent.clone()), lent);
        let said = format!("{:?}", heard(whole));
        assert!(!said.contains("ann") && !said.contains("photos"), "{said}");
    }
}
