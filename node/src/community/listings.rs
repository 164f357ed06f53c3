//! Gossip, and what lenders have free: this computer's word on that, and the others'.

use std::collections::BTreeMap;
use std::time::Duration;

use protocol::advert::Advert;
use protocol::codec::Message;
use protocol::community::gossip::{Cadence, Hearing, Listing, Notice};
use protocol::community::{Community, Entry, Unfit};
use protocol::ids::{CommunityId, ComputerId};
use protocol::signed::Signed;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Communities;
use crate::net::{Judgement, Rumour};
use crate::random;

pub struct Listings {
    /// What this computer has free for members, if it lends.
    own: Option<Advert>,
    /// It starts from the time, so that a restart does not look like a replay.
    sequence: u64,
    /// What each community last heard by gossip, when, and how often it may.
    gossiped: BTreeMap<CommunityId, (Advert, Instant, Cadence)>,
    /// The others' listings that the submitter has not taken yet, and when each came.
    heard: BTreeMap<ComputerId, (Advert, Instant)>,
}

impl Listings {
    pub fn new() -> Self {
        let sequence = jiff::Timestamp::now().as_microsecond().try_into().unwrap_or(0);
        Self { own: None, sequence, gossiped: BTreeMap::new(), heard: BTreeMap::new() }
    }
}

impl Communities {
    /// Takes what this computer now has free for members, and tells those that are linked.
    pub fn list(&self, advert: Option<Advert>) {
        self.0.listings.lock().own = advert;
        self.0.links.audience().into_iter().for_each(|peer| self.list_to(peer));
    }

    /// The listings that have come from computers that are known to lend. A listing can overtake
    /// the card that says so.
    pub fn take_listings(&self, lends: impl Fn(ComputerId) -> bool) -> Vec<(ComputerId, Advert)> {
        let heard = &mut self.0.listings.lock().heard;
        heard.retain(|_, (advert, came)| came.elapsed() < advert.valid_for);
        heard
            .extract_if(.., |from, _| lends(*from))
            .map(|(from, (advert, _))| (from, advert))
            .collect()
    }

    pub(super) fn list_to(&self, peer: ComputerId) {
        let shared = self.read(|books| books.shared_with(peer).next().map(|(it, _)| it.id()));
        if let Some(notice) = shared.and_then(|id| self.notice(id)) {
            self.0.links.send(peer, notice.to_frame());
        }
    }

    /// Gossips this computer's listing wherever that is due.
    pub(super) fn gossip_listings(&self) {
        let Some(own) = self.0.listings.lock().own.clone() else { return };
        for id in self.read(|books| books.active().map(Community::id).collect::<Vec<_>>()) {
            let last = self.0.listings.lock().gossiped.get(&id).cloned();
            let is_due = last.is_none_or(|(told, when, cadence)| {
                when.elapsed() >= if told == own { cadence.latest } else { cadence.soonest }
            });
            if is_due {
                let lenders = |it: &Community| {
                    it.computers().filter(|(_, card)| card.lends.is_some()).count()
                };
                let cadence =
                    Cadence::among(self.read(|books| books.community(id).map_or(0, lenders)));
                self.0.listings.lock().gossiped.insert(id, (own.clone(), Instant::now(), cadence));
                self.notice(id).iter().for_each(|notice| self.publish(id, notice));
            }
        }
    }

    pub(super) fn hear_listing(&self, from: ComputerId, signed: &Signed<Listing>) {
        let read = self
            .read(|books| books.shared_with(from).find_map(|(it, _)| it.read_listing(signed).ok()));
        if let Some((_, _, advert)) = read.filter(|(_, signer, _)| *signer == from) {
            self.keep_listing(from, advert);
        }
    }

    /// Publishes what this computer signs, and judges what others do.
    pub(super) async fn gossip(self, mut signed: mpsc::Receiver<(CommunityId, Entry)>) {
        let publishing = async {
            while let Some((id, entry)) = signed.recv().await {
                self.saved().await;
                self.publish(id, &entry);
            }
        };
        let judging = async {
            let (mut changes, mut hearings) = (self.changes(), BTreeMap::new());
            while self.0.mesh.gossip().is_none() && changes.changed().await.is_ok() {}
            let Some(gossip) = self.0.mesh.gossip() else { return };
            while let Some(rumour) = gossip.next().await {
                let judgement = self.judge(&rumour, &mut hearings);
                rumour.judge(judgement);
            }
        };
        tokio::join!(publishing, judging);
    }

    fn judge(&self, rumour: &Rumour, hearings: &mut BTreeMap<CommunityId, Hearing>) -> Judgement {
        let heard = self.write(|books| {
            let id = books.active().find(|it| it.topic() == rumour.topic)?.id();
            books.change(id, |it, _| {
                hearings.entry(id).or_default().hear(self.now(), it, &rumour.bytes)
            })
        });
        match heard {
            Some(Ok(listing)) => {
                listing.into_iter().for_each(|(from, advert)| self.keep_listing(from, advert));
                Judgement::Forward
            }
            Some(Err(Unfit::Invalid)) => Judgement::Reject,
            Some(Err(Unfit::Stale | Unfit::Unfounded | Unfit::TooMany)) | None => Judgement::Ignore,
        }
    }

    fn keep_listing(&self, from: ComputerId, advert: Advert) {
        let heard = &mut self.0.listings.lock().heard;
        if heard.get(&from).is_none_or(|(held, _)| held.sequence < advert.sequence) {
            heard.insert(from, (advert, Instant::now()));
            self.0.listed.send_replace(());
        }
    }

    fn notice(&self, community: CommunityId) -> Option<Notice> {
        let mut listings = self.0.listings.lock();
        listings.sequence += 1;
        let valid_for: Option<Duration> =
            listings.gossiped.get(&community).map(|(.., it)| it.valid_for);
        let valid_for = valid_for.unwrap_or(Cadence::among(1).valid_for);
        let advert = Advert { sequence: listings.sequence, valid_for, ..listings.own.clone()? };
        Some(Notice::Listing(self.0.mesh.key().sign(&Listing { community, advert })))
    }

    fn publish(&self, id: CommunityId, message: &impl Message) {
        let sealed = self.read(|books| {
            let community = books.community(id)?;
            Some((community.topic(), community.seal(message, random::bytes())?))
        });
        if let Some((gossip, (topic, sealed))) = self.0.mesh.gossip().zip(sealed) {
            gossip.publish(topic, sealed);
        }
    }
}
