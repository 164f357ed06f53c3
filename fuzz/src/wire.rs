//! What a peer sends.

use protocol::accounting::Record;
use protocol::codec::{Frame, MAX_BODY_BYTES, Message};
use protocol::community::Entry;
use protocol::community::gossip::Notice;
use protocol::community::wire::{Answer, Request, Word};
use protocol::files::wire::{FromReceiver, FromSender};
use protocol::files::{self, Checker, Folding, Kind, Totals};
use protocol::handover::Handing;
use protocol::image::ImageMessage;
use protocol::keyring::Keyring;
use protocol::keyring::wire::LinkMessage;
use protocol::pairing::wire::PairMessage;
use protocol::reach::NoteMessage;
use protocol::sharing::Sharing;
use protocol::signed::{Signed, Statement};
use protocol::units::Bytes;
use protocol::wire::{Checkup, HostImage, Log, Matches, Opening, Search, ToSubmitter, ToWorker};
use protocol::workspace;

/// The frames that `bytes` starts with.
pub(crate) fn split(mut bytes: &[u8]) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk()?;
        let (kind, length) = Frame::parse_header(*header, MAX_BODY_BYTES).ok()?;
        let (body, rest) = rest.split_at_checked(length)?;
        bytes = rest;
        Some(Frame { kind, body: body.into() })
    })
}

/// A stream of frames, read as every family of messages. No frame may be of two.
pub fn frames(bytes: &[u8]) -> bool {
    let families = |frame: Frame| {
        let readings = [
            read::<Answer>(&frame).is_some(),
            read::<Checkup>(&frame).is_some(),
            read::<FromReceiver>(&frame).is_some(),
            read::<FromSender>(&frame).is_some(),
            read::<files::bulk::Handshake>(&frame).is_some(),
            read::<HostImage>(&frame).is_some(),
            read::<ImageMessage>(&frame).is_some(),
            read::<LinkMessage>(&frame).is_some(),
            read::<Log>(&frame).is_some(),
            read::<Matches>(&frame).is_some(),
            read::<NoteMessage>(&frame).is_some(),
            read::<Opening>(&frame).is_some(),
            read::<PairMessage>(&frame).is_some(),
            read::<Record>(&frame).is_some(),
            read::<Request>(&frame).is_some(),
            read::<Search>(&frame).is_some(),
            read::<Sharing>(&frame).is_some(),
            read::<Handing>(&frame).is_some(),
            read::<Word>(&frame).is_some(),
            read::<workspace::checkpoint::Reply>(&frame).is_some(),
            read::<workspace::checkpoint::Request>(&frame).is_some(),
            read::<workspace::copy::Reply>(&frame).is_some(),
            read::<workspace::copy::Request>(&frame).is_some(),
            read::<workspace::exec::Input>(&frame).is_some(),
            read::<workspace::exec::Output>(&frame).is_some(),
            read::<workspace::merge::wire::Mark>(&frame).is_some(),
            read::<workspace::merge::wire::Reply>(&frame).is_some(),
            read::<workspace::merge::wire::Request>(&frame).is_some(),
            read::<workspace::session::Packet>(&frame).is_some(),
            read::<workspace::wire::Reply>(&frame).is_some(),
            read::<workspace::wire::Request>(&frame).is_some(),
            read(&frame).map(entry).is_some(),
            read(&frame).map(|Notice::Listing(listing)| inside(&listing)).is_some(),
            read(&frame).map(to_submitter).is_some(),
            read(&frame).map(to_worker).is_some(),
        ];
        let count = readings.into_iter().filter(|is_read| *is_read).count();
        assert!(count <= 1, "{frame:?} is of {count} families");
        count
    };
    split(bytes).map(families).sum::<usize>() > 0
}

/// What is read can be written and read again, and then stays the same.
fn read<M: Message>(frame: &Frame) -> Option<M> {
    let message = M::from_frame(frame).ok()??;
    let written = message.to_frame();
    assert_eq!(M::from_frame(&written).map(|it| it.map(|it| it.to_frame())), Ok(Some(written)));
    Some(message)
}

/// A peer signs what it likes, so the statement is read whatever its signature.
fn inside<T: Statement>(signed: &Signed<T>) {
    if let Some(written) = signed.peek().map(|statement| statement.to_body()) {
        assert_eq!(T::from_body(&written).map(|it| it.to_body()), Ok(written));
    }
}

fn entry(entry: Entry) {
    match entry {
        Entry::Card(card) => inside(&card),
        Entry::Membership(membership) => inside(&membership),
        Entry::Departure(departure) => inside(&departure),
        Entry::Tally(tally) => inside(&tally),
        Entry::Contradiction(tallies) => tallies.iter().for_each(inside),
        Entry::Secret(secret) => inside(&secret),
        Entry::Mandate(mandate) => inside(&mandate),
        Entry::Ruling(ruling) => inside(&ruling),
        Entry::Keyring(facts) => _ = Keyring::from_facts(&facts),
        Entry::Counted(_) => {}
    }
}

fn to_submitter(message: ToSubmitter) {
    if let ToSubmitter::Advert(advert) = message {
        inside(&advert);
    }
}

fn to_worker(message: ToWorker) {
    if let ToWorker::Offer(offer) | ToWorker::Prefetch(offer) = message {
        _ = offer.spec.check();
        if let Some(deal) = offer.deal {
            _ = deal.terms.price.quote();
            _ = deal.is_for(deal.terms.payer.computer, offer.attempt, &offer.spec);
        }
    }
}

/// The listing of a transfer. Nothing that is admitted leads out of its folder, lies beneath a link
/// or a file, or passes what was announced.
pub fn listings(bytes: &[u8]) -> bool {
    let announced = Totals { entries: 64, size: Bytes::mib(1) };
    let mut checker = Checker::new(announced, Folding { case: true, accents: true });
    let pages = split(bytes).filter_map(|frame| match read(&frame)? {
        FromSender::Entries(entries) => Some(entries),
        _ => None,
    });
    let mut admitted = Vec::<files::Entry>::new();
    for entry in pages.flatten() {
        if checker.admit(&entry).is_err() {
            return false;
        }
        let path = entry.path.as_bytes();
        let names: Vec<_> = path.split(|byte| *byte == b'/').collect();
        assert!(
            names.iter().all(|name| !matches!(*name, b"" | b"." | b"..") && !name.contains(&0))
        );
        assert!(admitted.iter().all(|earlier| earlier.path != entry.path));
        if let Some(slash) = path.iter().rposition(|byte| *byte == b'/') {
            let parent = admitted.iter().find(|earlier| earlier.path.as_bytes() == &path[..slash]);
            assert_eq!(parent.map(|parent| &parent.kind), Some(&Kind::Folder));
        }
        if let Kind::Link(target) = &entry.kind {
            let climbs = target.0.split(|byte| *byte == b'/').filter(|step| step == b"..").count();
            assert!(!target.0.starts_with(b"/") && climbs < names.len());
        }
        admitted.push(entry);
    }
    assert!(admitted.len() as u64 <= announced.entries);
    assert!(admitted.iter().map(|entry| Bytes(entry.size())).sum::<Bytes>() <= announced.size);
    !admitted.is_empty()
}
