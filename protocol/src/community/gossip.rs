//! Gossip between members. It is encrypted, validated before it is forwarded, and rate limited.

use std::collections::BTreeMap;
use std::time::Duration;

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};

use super::{Community, Entry, Listing, Rejection, Source};
use crate::advert::Advert;
use crate::codec::{self, Frame, Message};
use crate::ids::{AccountId, ComputerId};
use crate::signed::Signed;
use crate::time::Instant;

/// With more members than this, tallies are relayed in rounds and not gossiped. With more lenders,
/// listings are gossiped less often, to leave room for them.
pub const CROWD: usize = 500;

const NONCE_BYTES: usize = 24;
const MAX_LISTING_BYTES: usize = 1 << 10;
/// The token bucket: after a burst, an account may send one message in each interval.
const RATE_INTERVAL: Duration = Duration::from_millis(200);
const BURST: u32 = 100;
/// In a small community an unchanged listing is repeated this often.
const MIN_REPEAT_INTERVAL: Duration = Duration::from_secs(20);
const MAX_LISTING_LIFETIME: Duration = Duration::from_hours(24);

crate::messages! {
    encoding = fixed;
    /// A gossip message that is not an [`Entry`], and is not stored.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum Notice {
        /// Also sent straight to linked members, on each change.
        0x0611 => Listing(Signed<Listing>),
    }
}

/// How often a lender gossips, so that a community hears at most about one listing a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cadence {
    /// The shortest interval, used after a change.
    pub soonest: Duration,
    /// The interval when nothing has changed.
    pub latest: Duration,
    /// How long a listing is valid.
    pub valid_for: Duration,
}

impl Cadence {
    /// The cadence for a community with this many lending computers.
    pub fn among(lenders: usize) -> Self {
        let seconds_each = if lenders > CROWD { 3 } else { 1 };
        let soonest = Duration::from_secs(lenders.max(1) as u64 * seconds_each);
        let latest = soonest.max(MIN_REPEAT_INTERVAL);
        Self { soonest, latest, valid_for: (latest * 3).min(MAX_LISTING_LIFETIME) }
    }
}

/// How many peers a node passes gossip to. Its traffic grows with each of these numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fanout {
    /// The target size of gossipsub's mesh, whose peers get each message in full.
    pub usual: usize,
    /// A smaller mesh is brought up to the usual size.
    pub fewest: usize,
    /// A mesh of this size is pruned to the usual size.
    pub most: usize,
    /// Each second, recent message ids are offered to this many other peers, or to a quarter if
    /// that is more.
    pub offered: usize,
}

/// Lower than gossipsub's defaults, which are meant for open networks. Here every peer is a member,
/// and anti-entropy fetches any entry that gossip has missed.
pub const FANOUT: Fanout = Fanout { usual: 4, fewest: 3, most: 8, offered: 3 };

/// The state that one node needs to tell a community's new messages from duplicates and floods.
#[derive(Debug, Default)]
pub struct Validator {
    /// When each account's token bucket will be full again.
    buckets: BTreeMap<AccountId, Instant>,
    /// The sequence number of each lender's latest listing, and when that expires.
    sequences: BTreeMap<ComputerId, (u64, Instant)>,
}

impl Validator {
    /// Decrypts and checks a message. If it is valid, new and within its author's rate limit, it is
    /// applied and may be forwarded. Returns the listing, if it is one.
    pub fn validate(
        &mut self,
        now: Instant,
        community: &mut Community,
        sealed: &[u8],
    ) -> Result<Option<(ComputerId, Advert)>, Rejection> {
        // The sender may have a newer or an older key, so this is not its fault.
        let frame = community.unseal(sealed).ok_or(Rejection::Unfounded)?;
        match (Entry::from_frame(&frame), Notice::from_frame(&frame)) {
            (Err(_), _) | (_, Err(_)) => Err(Rejection::Invalid),
            (Ok(Some(entry)), _) if entry.is_secret() => Err(Rejection::Invalid),
            (Ok(Some(entry)), _) => {
                community.take_if(entry, Source::Peer, |author| self.take_token(now, author))?;
                Ok(None)
            }
            (_, Ok(Some(Notice::Listing(signed)))) => {
                let (account, computer, advert) = community.read_listing(&signed)?;
                let last = self.sequences.get(&computer).filter(|(_, expires)| now < *expires);
                if last.is_some_and(|(sequence, _)| *sequence >= advert.sequence) {
                    return Err(Rejection::Stale);
                }
                self.take_token(now, account).then_some(()).ok_or(Rejection::TooMany)?;
                self.sequences.insert(computer, (advert.sequence, now + advert.valid_for));
                Ok(Some((computer, advert)))
            }
            (Ok(None), Ok(None)) => Err(Rejection::Unfounded),
        }
    }

    fn take_token(&mut self, now: Instant, author: AccountId) -> bool {
        let full_at = self.buckets.entry(author).or_default();
        let has_token = *full_at - now < RATE_INTERVAL * BURST;
        if has_token {
            *full_at = now.max(*full_at) + RATE_INTERVAL;
        }
        has_token
    }
}

impl Community {
    /// The community's gossip topic. It reveals nothing about the community.
    pub fn topic(&self) -> [u8; 32] {
        blake3::derive_key("pitchin/community/topic/1", &self.id.0)
    }

    /// Encrypts `message` with the community's current key.
    pub fn seal(&self, message: &impl Message, nonce: [u8; NONCE_BYTES]) -> Option<Vec<u8>> {
        let plain = codec::encode(&message.to_frame());
        let sealed = self.cipher()?.encrypt(&nonce.into(), plain.as_slice()).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    /// Verifies a listing, and returns its member, computer and advert.
    pub fn read_listing(
        &self,
        signed: &Signed<Listing>,
    ) -> Result<(AccountId, ComputerId, Advert), Rejection> {
        let is_valid = |listing: &Listing| {
            listing.community == self.id
                && listing.valid_for <= MAX_LISTING_LIFETIME
                && codec::encode(listing).len() <= MAX_LISTING_BYTES
        };
        let listing = signed.verify().ok().filter(is_valid).ok_or(Rejection::Invalid)?;
        let computer = ComputerId(signed.signer());
        let (account, _) = self.card(computer).ok_or(Rejection::Unfounded)?;
        Ok((account, computer, listing.into_advert()))
    }

    fn unseal(&self, sealed: &[u8]) -> Option<Frame> {
        let (nonce, sealed) = sealed.split_first_chunk::<NONCE_BYTES>()?;
        codec::decode(&self.cipher()?.decrypt(&(*nonce).into(), sealed).ok()?).ok()
    }

    fn cipher(&self) -> Option<XChaCha20Poly1305> {
        self.secret.as_ref().map(|secret| XChaCha20Poly1305::new(&secret.key.0.into()))
    }
}
