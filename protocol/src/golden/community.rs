use super::*;
use crate::accounting::{Accounts, BudgetScope, Due, ReputationEvent, Work};
use crate::community::gossip::Notice;
use crate::community::invitation::{Invitation, Refusal, Ticket};
use crate::community::wire::{Answer, Redeem, Request, Word};
use crate::community::{Community, Entry, Listing, Source};
use crate::fixtures::signer;
use crate::ids::Blake3;
use crate::keyring::Name;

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

fn line_of(name: &str, bytes: &[u8]) -> String {
    format!("{name}: {}\n", HEXLOWER.encode(bytes))
}
