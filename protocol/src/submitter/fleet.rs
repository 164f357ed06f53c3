//! What a submitter believes about each computer that it may use.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::health::Health;
use super::prefetch::Prefetched;
use crate::accounting::Lender;
use crate::advert::{Advert, Profile};
use crate::ids::{AttemptId, ComputerId};
use crate::image::ImageRef;
use crate::job::{JobSpec, Program};
use crate::placement::Shortfall;
use crate::resources::Resources;
use crate::role::Role;
use crate::time::Instant;
use crate::units::Bytes;

/// How many images, and how many kept inputs, each computer is remembered to have.
const RECENT: usize = 16;
/// How many programs each computer is remembered to have or to lack.
const MAX_PROGRAMS: usize = 256;
/// How long a question about a program waits for its answer before it is asked again.
const REPEAT_LOOKUP: Duration = Duration::from_secs(2);

/// A computer's answer to whether it has a program.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lookup {
    pub found: bool,
    pub at: Instant,
}

/// One computer, this one included.
#[derive(Debug, Default)]
pub struct Computer {
    pub name: String,
    /// What it last said that it has, kept while it is off.
    pub profile: Option<Profile>,
    /// Set if it is a member's.
    pub lender: Option<Lender>,
    /// Its role, if it is an own peer. A computer is always `full` for its own jobs.
    pub role: Role,
    /// When this node learnt that it lends.
    pub(super) known_since: Instant,
    pub(super) connected: bool,
    /// Whether a link to it is open. A member's listing is then fresh, and an offer needs no dial.
    pub(super) linked: bool,
    /// Its latest advert on this connection, and when that expires.
    advert: Option<(Advert, Instant)>,
    /// Offers that its advert cannot show yet.
    pub(super) unanswered: BTreeMap<AttemptId, Resources>,
    /// The same for offers that may wait there.
    pub(super) prefetched: BTreeMap<AttemptId, Prefetched>,
    recent_images: VecDeque<ImageRef>,
    recently_kept: VecDeque<Bytes>,
    /// How many links to it have opened since the node started.
    links_opened: u64,
    /// When the last one closed.
    pub(super) disconnected_at: Instant,
    pub(super) health: Health,
    pub(super) programs: BTreeMap<Program, Lookup>,
    /// The programs that it has been asked about, and when.
    open_lookups: BTreeMap<Program, Instant>,
}

impl Computer {
    /// Its advert, if it is online.
    pub fn advert(&self, now: Instant) -> Option<&Advert> {
        self.advert.as_ref().filter(|(_, expires)| now < *expires).map(|(advert, _)| advert)
    }

    /// What a job could have there now, if it is online.
    pub fn free(&self, now: Instant) -> Option<Resources> {
        let prefetched = self.prefetched.values().map(|offer| offer.needs);
        Some(self.advert(now)?.free - self.unanswered.values().copied().chain(prefetched).sum())
    }

    /// The offer `id` has been answered, or given up.
    pub(super) fn forget_offer(&mut self, id: AttemptId) {
        self.unanswered.remove(&id);
        self.prefetched.remove(&id);
    }

    /// Whether it has started a job of this computer's since the node started.
    pub fn has_run_for_us(&self) -> bool {
        !self.recent_images.is_empty()
    }

    /// Why it is backed off, if it is.
    pub fn failure(&self) -> Option<String> {
        self.health.problem()
    }

    /// The number of the link on which a message that is sent now would arrive.
    pub(super) fn link_number(&self) -> u64 {
        self.links_opened + u64::from(!self.linked)
    }

    /// Returns whether to ask it about `program`, which is not so if an answer is on its way.
    pub(super) fn start_lookup(&mut self, now: Instant, program: &Program) -> bool {
        self.open_lookups.retain(|_, asked| now - *asked < REPEAT_LOOKUP);
        let is_due = self.advert(now).is_some() && !self.open_lookups.contains_key(program);
        if is_due {
            self.open_lookups.insert(program.clone(), now);
        }
        is_due
    }

    pub(super) fn finish_lookup(&mut self, now: Instant, program: Program, found: bool) {
        self.open_lookups.remove(&program);
        self.programs.insert(program, Lookup { found, at: now });
        let oldest = self.programs.iter().min_by_key(|(_, lookup)| lookup.at);
        if let Some((oldest, _)) = oldest.filter(|_| self.programs.len() > MAX_PROGRAMS) {
            self.programs.remove(&oldest.clone());
        }
    }

    /// Whether its advert shows no room for the unanswered offer `id`.
    pub(super) fn is_too_full_for(&self, now: Instant, id: AttemptId) -> bool {
        let known = self.advert(now).zip(self.unanswered.get(&id));
        known.is_some_and(|(advert, needs)| Shortfall::between(needs, &advert.free).is_some())
    }

    pub(super) fn has_image(&self, image: &ImageRef) -> bool {
        self.recent_images.contains(image)
    }

    /// A guess: kept inputs of about the same size are most likely the same, or an edit of them.
    pub(super) fn has_inputs(&self, spec: &JobSpec) -> bool {
        let size = spec.input_size.0;
        spec.keep && self.recently_kept.iter().any(|kept| kept.0.abs_diff(size) <= size / 16)
    }

    pub(super) fn ran(&mut self, spec: &JobSpec) {
        if spec.keep && self.lender.is_none() && !self.has_inputs(spec) {
            self.recently_kept.push_front(spec.input_size);
            self.recently_kept.truncate(RECENT);
        }
        let image = &spec.image;
        self.recent_images.retain(|other| other != image);
        self.recent_images.push_front(image.clone());
        self.recent_images.truncate(RECENT);
    }

    pub(super) fn lend(&mut self, now: Instant, lender: Lender) {
        self.name.clone_from(&lender.name);
        if self.lender.replace(lender).is_none() {
            (self.known_since, self.connected) = (now, true);
        }
    }

    /// A node counts its adverts from its start, so each connection begins afresh. A member's also
    /// come by gossip, and need no link.
    pub(super) fn set_connected(&mut self, now: Instant, connected: bool) {
        if connected {
            self.links_opened += 1;
        } else {
            self.disconnected_at = now;
        }
        self.linked = connected;
        self.connected = connected || self.lender.is_some();
        self.advert = None;
    }

    /// Takes `advert` unless a later one is held. Returns whether it told of a new profile.
    pub(super) fn hear(&mut self, now: Instant, advert: Advert) -> bool {
        let outdated = self.advert(now).is_some_and(|held| held.sequence >= advert.sequence);
        if outdated || !self.connected {
            return false;
        }
        let changed = self.profile.as_ref() != Some(&advert.profile);
        self.profile = Some(advert.profile.clone());
        let expires = now + advert.valid_for;
        self.advert = Some((advert, expires));
        changed
    }
}

/// Every computer, by id.
pub type Fleet = BTreeMap<ComputerId, Computer>;

/// The name of `id`, which may have left the keyring.
pub(super) fn name_of(fleet: &Fleet, id: ComputerId) -> String {
    fleet.get(&id).map_or_else(|| "a removed computer".into(), |computer| computer.name.clone())
}
