use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::links::MAX_LINKS;
use super::neighbours::{FIRST_CANDIDATES, NEIGHBOURS};
use super::*;
use crate::accounting::{Due, Work};
use crate::community::{DEFAULT_LINE, Signer, Source};
use crate::deal::Deal;
use crate::fixtures::{advert, computer, job_id, outcome, signer, spec};
use crate::ids::{AttemptId, Blake3};
use crate::job::Ending;
use crate::keyring::Name;

const STEWARD: u8 = 0;
const BOB: u8 = 1;
const STRANGER: u8 = 200;

struct OwnPeers(Vec<ComputerId>);

impl Context for OwnPeers {
    fn is_own_peer(&self, peer: ComputerId) -> bool {
        self.0.contains(&peer)
    }
}

/// One computer that has just started.
struct Node {
    id: CommunityId,
    accounts: Accounts,
    sync: MemberSync,
    own_peers: OwnPeers,
    now: Instant,
}

impl Node {
    fn new(number: u8, community: &Community) -> Self {
        let mut accounts = Accounts::restore(signer(number), []);
        accounts.adopt(community);
        Self {
            id: community.id(),
            accounts: Accounts::restore(signer(number), accounts.records()),
            sync: MemberSync::new(0),
            own_peers: OwnPeers(Vec::new()),
            now: Instant::START,
        }
    }

    fn step<T>(&mut self, act: impl FnOnce(&mut Step<'_>) -> T) -> (T, Vec<Effect>) {
        let mut step = self.sync.step(self.now, &mut self.accounts, &self.own_peers);
        let result = act(&mut step);
        let mut effects = step.finish().effects;
        effects.retain(|effect| *effect != Effect::Changed);
        (result, effects)
    }

    fn effects(&mut self, act: impl FnOnce(&mut Step<'_>)) -> Vec<Effect> {
        self.step(act).1
    }

    fn review_after(&mut self, millis: u64) -> Vec<Effect> {
        self.now = self.now + Duration::from_millis(millis);
        self.effects(|sync| sync.review(&[]))
    }

    fn dials_after(&mut self, millis: u64) -> Vec<ComputerId> {
        let effects = self.review_after(millis).into_iter();
        effects
            .filter_map(|it| if let Effect::Dial(peer, _) = it { Some(peer) } else { None })
            .collect()
    }

    fn link(&mut self, number: u8) -> Vec<Effect> {
        self.step(|sync| sync.linked(id(number)));
        self.review_after(0)
    }

    fn receive(&mut self, from: u8, word: Word) -> Vec<Effect> {
        self.effects(|sync| sync.receive(id(from), word).unwrap())
    }

    fn summary(&self) -> Word {
        Word::Summary((self.id, self.accounts.community(self.id).unwrap().digest().root()))
    }

    fn ban(&mut self, number: u8) {
        let (community, account) = (self.id, signer(number).party().account);
        self.step(|sync| {
            sync.accounts().change(community, |it, me| it.set_banned(me, account, true).unwrap())
        });
    }

    fn may_be_read_by(&mut self, peer: ComputerId) -> bool {
        let community = self.id;
        self.step(|sync| sync.answer_repair(peer, community, None)).0.is_ok()
    }
}

fn id(number: u8) -> ComputerId {
    signer(number).party().computer
}

fn card(me: &Signer, community: CommunityId, version: u64) -> Entry {
    Entry::Card(me.key.sign(&me.card(community, version)))
}

fn admit(community: &mut Community, number: u8) {
    let (me, name) = (signer(number), Name::nearest(&format!("member-{number}")));
    community.admit(&signer(STEWARD), me.party().account, &name, DEFAULT_LINE).unwrap();
    community.take(card(&me, community.id(), 1), Source::Peer).unwrap();
}

/// The steward and so many others, each with one computer.
fn community(others: u8) -> Community {
    let name = Name::nearest("makers");
    let mut community = Community::found(&signer(STEWARD), name.clone(), &name, [1; 32]).unwrap();
    (1..=others).for_each(|number| admit(&mut community, number));
    community
}

#[test]
fn only_members_and_own_peers_may_read() {
    let mut steward = Node::new(STEWARD, &community(1));
    steward.own_peers.0.push(computer(7));
    assert!(steward.may_be_read_by(id(BOB)) && steward.may_be_read_by(computer(7)));
    assert!(!steward.may_be_read_by(id(STRANGER)));
    steward.ban(BOB);
    assert!(!steward.may_be_read_by(id(BOB)));
}

#[test]
fn an_own_peer_may_not_read_a_community_of_this_computers_former_account() {
    let mut moved = Node::new(STRANGER, &community(1));
    moved.own_peers.0.push(computer(7));
    assert!(!moved.may_be_read_by(computer(7)));
    assert_eq!(moved.effects(|sync| sync.review(&[computer(7)])), []);
}

#[test]
fn a_greeting_introduces_a_newcomer_and_a_stranger_is_shown_nothing() {
    let mut community = community(1);
    let mut bob = Node::new(BOB, &community);
    admit(&mut community, 2);
    let hello = Node::new(2, &community).step(|sync| sync.hello(id(BOB))).0.to_frame();
    let summary = bob.summary().to_frame();
    bob.step(|sync| {
        assert_eq!(sync.accept_greeting(id(2), &summary), Err(GreetingError::Malformed));
        assert_eq!(sync.accept_greeting(id(2), &hello), Ok(()));
        assert_eq!(sync.accept_greeting(id(STRANGER), &hello), Err(GreetingError::NothingShared));
        assert_eq!(sync.dismissal(id(STRANGER)), Word::Dismissed(Vec::new()));
    });
}

#[test]
fn a_banned_member_is_dismissed_with_the_proof_and_is_not_dialled_again() {
    let community = community(1);
    let [mut steward, mut bob] = [STEWARD, BOB].map(|number| Node::new(number, &community));
    assert!(steward.link(BOB).contains(&Effect::AllowGossip(id(BOB), vec![community.id()])));
    steward.ban(BOB);
    let effects = steward.review_after(0);
    let [Effect::AllowGossip(_, allowed), Effect::Dismiss(_, word)] = &effects[..] else {
        panic!("{effects:?}")
    };
    assert!(allowed.is_empty());
    bob.receive(STEWARD, word.clone());
    assert_eq!(bob.accounts.active().count(), 0);
    assert_eq!(steward.effects(|sync| sync.want(id(BOB))), []);
}

#[test]
fn backoff_doubles_and_is_cut_short_by_a_job_or_a_new_address() {
    let mut node = Node::new(STEWARD, &community(1));
    let bob = id(BOB);
    assert_eq!(node.dials_after(0), [bob]);
    assert_eq!(node.dials_after(5000), [], "the first dial is still under way");
    for delay in [500, 1000, 2000, 4000, 8000, 16_000, 32_000, 60_000, 60_000] {
        node.step(|sync| sync.dial_failed(bob));
        assert_eq!([node.dials_after(delay - 1), node.dials_after(1)], [vec![], vec![bob]]);
    }

    node.step(|sync| sync.dial_failed(bob));
    let addresses = vec![Address::Ip(SocketAddr::from(([127, 0, 0, 1], 4001)))];
    let (community, moved) = (node.id, Signer { addresses, ..signer(BOB) });
    node.step(|sync| sync.merge(bob, community, card(&moved, community, 2)));
    assert_eq!(node.dials_after(0), [bob]);

    node.step(|sync| sync.dial_failed(bob));
    assert_eq!(node.effects(|sync| sync.want(bob)), []);
    assert_eq!(node.dials_after(3000), [bob]);

    node.link(BOB);
    node.step(|sync| sync.unlinked(bob));
    assert_eq!([node.dials_after(499), node.dials_after(1)], [vec![], vec![bob]]);
}

#[test]
fn neighbours_that_do_not_answer_are_replaced_until_every_member_has_been_tried() {
    let others = FIRST_CANDIDATES + NEIGHBOURS;
    let mut community = community(others as u8);
    let mut node = Node::new(STEWARD, &community);
    let mut tried = BTreeSet::new();
    while tried.len() < others {
        let dialled = node.dials_after(0);
        assert_eq!(dialled.len(), NEIGHBOURS);
        assert_eq!(node.dials_after(0), []);
        for peer in dialled {
            assert!(tried.insert(peer));
            node.step(|sync| sync.dial_failed(peer));
        }
    }

    admit(&mut community, 99);
    node.step(|sync| sync.accounts().adopt(&community));
    assert_eq!(node.dials_after(0), [id(99)]);
}

#[test]
fn one_link_too_many_closes_the_one_that_jobs_use_least() {
    let mut node = Node::new(STEWARD, &community(0));
    for peer in (0..MAX_LINKS).map(|number| computer(number as u8)) {
        assert_eq!(node.effects(|sync| sync.linked(peer)), []);
        if peer != computer(9) {
            node.step(|sync| sync.want(peer));
        }
    }
    assert_eq!(node.effects(|sync| sync.linked(id(BOB))), [Effect::Close(computer(9))]);
}

#[test]
fn a_differing_summary_starts_one_repair_at_a_time_and_the_repair_converges() {
    let mut community = community(1);
    let mut bob = Node::new(BOB, &community);
    admit(&mut community, 2);
    let (mut steward, of) = (Node::new(STEWARD, &community), community.id());
    assert!(steward.link(BOB).contains(&Effect::Send(id(BOB), steward.summary())));

    let repair = [Effect::Repair(id(STEWARD), of)];
    assert_eq!(bob.receive(STRANGER, steward.summary()), []);
    assert_eq!(bob.receive(STEWARD, steward.summary()), repair);
    assert_eq!(bob.receive(STEWARD, steward.summary()), []);
    assert_eq!(bob.effects(|sync| sync.repair_ended(id(STEWARD), of)), repair);

    let digest = bob.accounts.community(of).unwrap().digest().clone();
    let answer = steward.step(|sync| sync.answer_repair(id(BOB), of, Some(&digest))).0.unwrap();
    bob.step(|sync| {
        answer.entries.into_iter().for_each(|entry| sync.merge(id(STEWARD), of, entry))
    });
    assert_eq!(bob.effects(|sync| sync.repair_ended(id(STEWARD), of)), []);
    assert_eq!(bob.summary(), steward.summary());
}

#[test]
fn a_summary_is_sent_soon_after_a_change_and_at_once_after_a_new_key() {
    let mut steward = Node::new(STEWARD, &community(2));
    let sends_after = |node: &mut Node, millis| {
        node.review_after(millis).contains(&Effect::Send(id(BOB), node.summary()))
    };
    steward.link(BOB);
    assert!(!sends_after(&mut steward, 59_999) && sends_after(&mut steward, 1));
    steward.ban(2);
    assert!(!sends_after(&mut steward, 499) && sends_after(&mut steward, 1));
    steward.step(|sync| sync.accounts().refresh(signer(STEWARD), [2; 32]));
    assert!(sends_after(&mut steward, 0));
}

#[test]
fn a_listing_is_gossiped_at_its_cadence_and_is_believed_only_from_its_signer() {
    let community = community(2);
    let [mut steward, mut bob] = [STEWARD, BOB].map(|number| Node::new(number, &community));
    let gossips_after = |node: &mut Node, millis| {
        node.review_after(millis).iter().any(|it| matches!(it, Effect::GossipListing(..)))
    };
    bob.link(STEWARD);
    let effects = bob.effects(|sync| sync.set_listing(Some(advert(4))));
    let [Effect::SendListing(_, Notice::Listing(signed))] = &effects[..] else {
        panic!("{effects:?}")
    };
    assert!(gossips_after(&mut bob, 0));
    assert!(!gossips_after(&mut bob, 19_999) && gossips_after(&mut bob, 1));
    bob.step(|sync| sync.set_listing(Some(advert(2))));
    assert!(!gossips_after(&mut bob, 2999) && gossips_after(&mut bob, 1));

    assert_eq!(steward.effects(|sync| sync.receive_listing(id(2), signed)), []);
    steward.step(|sync| sync.receive_listing(id(BOB), signed));
    assert_eq!(steward.sync.take_listings(steward.now, |_| false), []);
    assert_eq!(steward.sync.take_listings(steward.now, |peer| peer == id(BOB)).len(), 1);
}

#[test]
fn a_payment_waits_for_anti_entropy_and_is_repeated_until_it_is_acknowledged() {
    let community = community(1);
    let [mut payer, mut worker] = [STEWARD, BOB].map(|number| Node::new(number, &community));
    let attempt = AttemptId { job: job_id(1), number: 1 };
    let parties = (signer(STEWARD).party(), signer(BOB).party());
    let deal = Deal::new(community.id(), parties, (attempt, &spec(1)), Blake3([7; 32]));
    let receipt = deal.receipt(&outcome(Ending::Exited(0)), Blake3([8; 32]), 0);
    worker.step(|sync| sync.accounts().worked(&deal.terms, Work::Billed(receipt.charge)));
    let due = Due { attempt, deal, bill: signer(BOB).key.sign(&receipt), charge: receipt.charge };

    let dial = Effect::Dial(id(BOB), Vec::new());
    assert_eq!(payer.step(|sync| sync.pay(&due, &[], None)), (false, vec![dial]));
    payer.link(BOB);
    payer.receive(BOB, worker.summary());
    let effects = payer.effects(|sync| assert!(sync.pay(&due, &[], None)));
    let [sent @ Effect::SendOnceSaved(_, payment), Effect::GossipEntry(..)] = &effects[..] else {
        panic!("{effects:?}")
    };
    let wait = |sync: &mut Step<'_>| (0..RESEND_PAYMENTS_TICKS).for_each(|_| sync.tick());
    assert_eq!(payer.effects(wait), std::slice::from_ref(sent));

    let effects = worker.receive(STEWARD, payment.clone());
    let [Effect::SendOnceSaved(_, acknowledgement)] = &effects[..] else { panic!("{effects:?}") };
    payer.receive(BOB, acknowledgement.clone());
    assert_eq!(payer.effects(wait), []);
}
