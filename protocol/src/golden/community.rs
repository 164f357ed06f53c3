use super::*;
use crate::accounting::{Accounts, BudgetScope, Due, ReputationEvent, Work};
use crate::community::gossip::Notice;
use crate::community::invitation::{Invitation, Refusal, Ticket};
use crate::community::wire::{Answer, Comparison, Redeem, Request, Word};
use crate::community::{Community, Entry, Listing, Source};
use crate::fixtures::signer;
use crate::ids::Blake3;
use crate::keyring::Name;
use crate::ledger::Route;
use crate::role::Role;

#[test]
fn a_community_from_its_founding_to_a_departure() {
    let ([alice, bob], name) = ([0, 1].map(signer), Name::nearest);
    let founded = Community::found(&alice, name("makers"), &name("alice"), [1; 32]).unwrap();
    let (id, secret, issuer) = (founded.id(), [2; 16], alice.party().computer);
    let mut accounts = Accounts::restore(alice.clone(), []);
    accounts.adopt(&founded);
    let line = Credits::whole(3);
    let invitation =
        Invitation { community: id, id: Blake3::of(&secret), line, expires_at: 4, uses: 5 };
    accounts.invite(invitation, 0).unwrap();
    let redeem =
        Redeem { community: id, secret, name: name("bob"), card: bob.key.sign(&bob.card(id, 6)) };
    accounts.redeem(bob.party().computer, redeem.clone(), 0).unwrap();

    let mut due = Due { bill: bob.key.sign(&receipt(id)), ..due() };
    due.deal.terms.community = id;
    accounts.pay(
        &due,
        &[BudgetScope::Assistant(7), BudgetScope::Batch(ATTEMPT.job)],
        Some("tag".into()),
    );
    accounts.worked(&due.deal.terms, Work::Billed(line));
    accounts.judge(bob.party().account, ReputationEvent::Delivered(Some(Duration::from_secs(8))));
    let payment = accounts.unacknowledged().next().unwrap().1.clone();
    accounts.change(id, |community, _| {
        let total = community.ledger().settlement().solve().remove(0);
        community.take(Entry::Counted(total), Source::Trusted).unwrap();
        community.leave(&bob).unwrap();
    });

    let community = accounts.community(id).unwrap();
    let notice = Notice::Listing(alice.key.sign(&Listing::new(id, advert())));
    let credentials = || vec![(id, vec![Entry::Tally(payment.tally.clone()).to_frame()])];
    let talk = [
        frames(&community.everything()),
        frames(&[Entry::Contradiction(Box::new([payment.tally.clone(), payment.tally.clone()]))]),
        frames(&[
            Word::Hello(credentials()),
            Word::Dismissed(credentials()),
            Word::Summary((id, community.digest().root())),
            Word::Payment(Box::new(payment.clone())),
            Word::Acknowledged(due.deal.terms.id()),
        ]),
        frames(&[Request::Repair((id, None)), Request::Redeem(Box::new(redeem))]),
        frames(&[Answer::Begin(community.charter().clone()), Answer::End(())]),
        frames(
            &[Refusal::Unknown, Refusal::Used, Refusal::Expired, Refusal::Banned, Refusal::Unable]
                .map(Answer::Refused),
        ),
        line_of("Topic", &community.topic()),
        line_of("Sealed", &community.seal(&notice, [9; 24]).unwrap()),
        format!("{}\n", Ticket { community: id, issuer, secret, addresses: Vec::new() }),
    ];
    insta::assert_snapshot!("community", talk.concat());
    insta::assert_snapshot!("accounts", frames(&accounts.take_changes()));
}

#[test]
fn stewards_from_an_appointment_to_a_removal() {
    let ([alice, bob, carol], name) = ([0, 1, 2].map(signer), Name::nearest);
    let [bobs, carols] = [&bob, &carol].map(|it| it.party().account);
    let mut community = Community::found(&alice, name("makers"), &name("alice"), [1; 32]).unwrap();
    for (member, called) in [(&bob, "bob"), (&carol, "carol")] {
        community.admit(&alice, member.party().account, &name(called), Credits::whole(9)).unwrap();
        community.refresh(member, [2; 32]);
    }
    let route = Route { payer: carol.party(), payee: bobs, worker: None };
    community.pay(&carol.key, route, Credits::whole(3)).unwrap();
    let total = community.ledger().settlement().solve().remove(0);
    community.take(Entry::Counted(total), Source::Trusted).unwrap();
    community.take_changes();

    community.appoint(&alice, bobs).unwrap();
    community.set_banned(&bob, carols, true).unwrap();
    community.refresh(&bob, [4; 32]);
    community.forgive(&bob, carols, Credits::ZERO).unwrap();
    community.remove_steward(&alice, bobs).unwrap();
    insta::assert_snapshot!("stewards", frames(&community.take_changes()));
}

#[test]
fn a_keyring_with_limited_and_lowered_computers() {
    let (mut me, name) = (signer(0), Name::nearest);
    let [worker, relay, lowered] = [1, 2, 3].map(|number| signer(number).party().computer);
    me.keyring.add_as(&me.key, worker, &name("worker"), Role::Worker).unwrap();
    me.keyring.add_as(&me.key, relay, &name("relay"), Role::Relay).unwrap();
    me.keyring.add(&me.key, lowered, &name("lowered")).unwrap();
    me.keyring.lower(&me.key, lowered, Role::Worker).unwrap();
    insta::assert_snapshot!("roles", frames(&[Entry::Keyring(me.keyring.facts())]));
}

#[test]
fn the_relay_and_the_sweep_of_tallies() {
    let community = crate::ids::CommunityId([1; 32]);
    let comparison = Comparison { community, salt: 2, digits: 3, ranges: ByteBuf::from([4; 72]) };
    let words = frames(&[
        Word::Sweep(comparison.clone()),
        Word::SweepReply(comparison),
        Word::TalliesOffered((community, ByteBuf::from([5; 16]))),
        Word::TalliesWanted((community, ByteBuf::from([6; 8]))),
        Word::Tallies((community, vec![Frame { kind: 0x0604, body: vec![7; 3] }])),
    ]);
    insta::assert_snapshot!("tallies", words);
}

fn line_of(name: &str, bytes: &[u8]) -> String {
    format!("{name}: {}\n", HEXLOWER.encode(bytes))
}
