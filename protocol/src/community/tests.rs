use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use super::roster::{Act, Change};
use super::*;
use crate::credits::Balance;
use crate::fixtures::signer;
use crate::keyring::Name;
use crate::signed::SecretKey;

const ALICE: u8 = 0;
const BOB: u8 = 1;
const CAROL: u8 = 2;
const DAVE: u8 = 3;
const ERIN: u8 = 4;

fn account(who: u8) -> AccountId {
    signer(who).party().account
}

fn admit(community: &mut Community, steward: u8, who: u8) -> Result<(), ChangeError> {
    let name = Name::nearest(&format!("member-{who}"));
    community.admit(&signer(steward), account(who), &name, DEFAULT_LINE)?;
    community.refresh(&signer(who), [who; 32]);
    Ok(())
}

/// Alice has founded it and appointed Bob. Carol and Dave are members.
fn community() -> Community {
    let name = Name::nearest("makers");
    let mut community = Community::found(&signer(ALICE), name.clone(), &name, [1; 32]).unwrap();
    for who in [BOB, CAROL, DAVE] {
        admit(&mut community, ALICE, who).unwrap();
    }
    community.appoint(&signer(ALICE), account(BOB)).unwrap();
    community.take_changes();
    community
}

fn pay(community: &mut Community, payer: u8, payee: u8, credits: u64) {
    let route = Route { payer: signer(payer).party(), payee: account(payee), worker: None };
    community.pay(&signer(payer).key, route, Credits::whole(credits)).unwrap();
    settle(community);
}

fn settle(community: &mut Community) {
    for total in community.ledger().settlement().solve() {
        community.take(Entry::Counted(total), Source::Trusted).unwrap();
    }
}

/// Offers the entries again for as long as one is taken, as anti-entropy does.
fn offer(community: &mut Community, entries: &[Entry]) {
    let mut take = |entry: &Entry| community.take(entry.clone(), Source::Peer).is_ok();
    let is_quiet = (0..20).any(|_| entries.iter().map(&mut take).filter(|it| *it).count() == 0);
    assert!(is_quiet, "entries displace each other for ever");
    settle(community);
}

fn meet(one: &mut Community, other: &mut Community) {
    for _ in 0..3 {
        offer(one, &other.beyond(one.digest()));
        offer(other, &one.beyond(other.digest()));
    }
    assert_eq!(state(one), state(other));
}

fn balance(community: &Community, who: u8) -> f64 {
    community.ledger().balance(account(who)).to_number()
}

fn state(it: &Community) -> impl PartialEq + std::fmt::Debug + use<> {
    let member = |id: &AccountId| (it.standing(*id), it.line(*id), it.ledger().balance(*id));
    let members: Vec<_> = it.members().keys().map(member).collect();
    (it.digest().root(), it.stewards(), members, it.secret.clone())
}

/// What a compacted journal or a newcomer's download gives.
fn restored(community: &Community) -> Community {
    let mut restored = Community::new(community.charter().clone());
    for entry in community.everything() {
        restored.take(entry, Source::Trusted).ok();
    }
    restored
}

fn forge(community: &Community, who: u8, by: Term, change: Change) -> Entry {
    let (version, act) = (Version::default(), Act { by, change });
    Entry::Mandate(signer(who).key.sign(&Mandate { community: community.id(), version, act }))
}

#[test]
fn while_apart_a_ban_and_the_lower_line_win_until_a_steward_has_seen_them() {
    let [mut alice, mut bob] = [(); 2].map(|()| community());
    for line in [700, 800, 900] {
        alice.set_line(&signer(ALICE), account(CAROL), Credits::whole(line)).unwrap();
    }
    alice.set_banned(&signer(ALICE), account(DAVE), true).unwrap();
    alice.refresh(&signer(ALICE), [2; 32]);
    bob.set_line(&signer(BOB), account(CAROL), Credits::whole(5)).unwrap();
    bob.set_banned(&signer(BOB), account(CAROL), true).unwrap();
    bob.refresh(&signer(BOB), [3; 32]);
    meet(&mut alice, &mut bob);
    assert_eq!((alice.size(), alice.line(account(CAROL))), (2, Credits::whole(5)));

    // Each key is known to one of the banned, so both stewards make another, and then stop.
    for random in [4, 6] {
        alice.refresh(&signer(ALICE), [random; 32]);
        bob.refresh(&signer(BOB), [random + 1; 32]);
        assert_eq!(alice.digest() == bob.digest(), random == 6);
        meet(&mut alice, &mut bob);
    }
    assert_eq!(alice.secret.as_ref().unwrap().withheld_from.len(), 2);

    alice.set_banned(&signer(ALICE), account(CAROL), false).unwrap();
    alice.refresh(&signer(ALICE), [8; 32]);
    meet(&mut alice, &mut bob);
    assert!(bob.has(account(CAROL)));
}

#[test]
fn a_removed_steward_keeps_its_past_and_can_add_nothing_to_it() {
    let [mut alice, mut bob] = [(); 2].map(|()| community());
    let term = bob.term_of(&signer(BOB)).unwrap();
    admit(&mut bob, BOB, ERIN).unwrap();
    bob.appoint(&signer(BOB), account(ERIN)).unwrap();
    meet(&mut alice, &mut bob);

    alice.remove_steward(&signer(ALICE), account(BOB)).unwrap();
    assert_eq!(bob.remove_steward(&signer(BOB), account(ALICE)), Err(ChangeError::Senior));
    let revenge = Change::Remove { term: Term::FOUNDER, keeps: BTreeSet::new() };
    assert!(bob.take(forge(&alice, BOB, term, revenge), Source::Peer).is_err());
    bob.appoint(&signer(BOB), account(DAVE)).unwrap();
    bob.set_banned(&signer(BOB), account(CAROL), true).unwrap();
    bob.set_line(&signer(BOB), account(DAVE), MAX_LINE).unwrap();
    bob.refresh(&signer(BOB), [2; 32]);
    pay(&mut bob, DAVE, BOB, 5000);
    meet(&mut alice, &mut bob);

    assert_eq!(bob.stewards(), [ALICE, ERIN].map(account));
    assert!(bob.has(account(CAROL)) && balance(&bob, BOB) == 600.0);
    assert_eq!(state(&restored(&bob)), state(&bob));
    assert_eq!(admit(&mut bob, BOB, 9), Err(ChangeError::NotSteward));
}

#[test]
fn a_payment_to_an_account_whose_admission_is_void_counts_when_it_returns() {
    let [mut alice, mut bob] = [(); 2].map(|()| community());
    alice.remove_steward(&signer(ALICE), account(BOB)).unwrap();
    admit(&mut bob, BOB, ERIN).unwrap();
    pay(&mut bob, BOB, ERIN, 7);
    meet(&mut alice, &mut bob);
    assert_eq!((bob.standing(account(ERIN)), balance(&bob, BOB)), (None, 0.0));

    let mut bob = restored(&bob);
    pay(&mut bob, BOB, CAROL, 1);
    admit(&mut alice, ALICE, ERIN).unwrap();
    meet(&mut alice, &mut bob);
    assert!(alice.frozen().is_empty() && balance(&alice, BOB) == -8.0);
}

#[test]
fn a_resignation_may_arrive_before_a_membership_that_it_keeps() {
    let mut alice = community();
    pay(&mut alice, DAVE, CAROL, 50);
    alice.take_changes();
    let mut away = alice.clone();
    alice.set_line(&signer(ALICE), account(CAROL), Credits::whole(5)).unwrap();
    let membership = alice.take_changes();
    alice.remove_steward(&signer(ALICE), account(ALICE)).unwrap();

    offer(&mut away, &alice.take_changes());
    assert_eq!((away.standing(account(CAROL)), balance(&away, DAVE)), (None, 0.0));
    offer(&mut away, &membership);
    assert!(away.has(account(CAROL)) && balance(&away, DAVE) == -50.0);
    meet(&mut alice, &mut away);
}

#[test]
fn removing_a_steward_changes_the_key_that_its_void_admissions_know() {
    let [mut alice, mut bob] = [(); 2].map(|()| community());
    let key = |it: &Community| it.secret.as_ref().unwrap().key;
    admit(&mut bob, BOB, ERIN).unwrap();
    let known_to_erin = key(&bob);
    alice.remove_steward(&signer(ALICE), account(BOB)).unwrap();
    offer(&mut bob, &alice.take_changes());
    assert!(bob.standing(account(ERIN)).is_none() && bob.is_key_exposed);

    // Alice has never heard of Erin.
    alice.refresh(&signer(ALICE), [2; 32]);
    meet(&mut alice, &mut bob);
    assert!(key(&bob) != known_to_erin && !bob.is_key_exposed && !alice.is_key_exposed);
}

#[test]
fn nodes_agree_on_an_overdraft_when_the_higher_of_two_lines_loses() {
    let [mut high, mut low] = [(); 2].map(|()| community());
    high.set_line(&signer(ALICE), account(DAVE), Credits::whole(900)).unwrap();
    low.set_line(&signer(ALICE), account(DAVE), Credits::whole(5)).unwrap();
    pay(&mut high, DAVE, CAROL, 800);
    offer(&mut high, &low.take_changes());
    high.refresh(&signer(ALICE), [2; 32]);
    meet(&mut high, &mut low);
    assert_eq!((low.line(account(DAVE)), balance(&low, DAVE)), (Credits::whole(5), -800.0));
}

#[test]
fn a_hand_over_is_final_and_outlasts_the_founders_computer() {
    let (mut alice, mut away) = (community(), community());
    let mut second_thoughts = community();
    alice.remove_steward(&signer(ALICE), account(ALICE)).unwrap();
    assert_eq!(alice.remove_steward(&signer(BOB), account(BOB)), Err(ChangeError::LastSteward));
    second_thoughts.appoint(&signer(ALICE), account(DAVE)).unwrap();
    second_thoughts.remove_steward(&signer(ALICE), account(ALICE)).unwrap();
    offer(&mut alice, &second_thoughts.take_changes());
    assert_eq!(alice.stewards(), [account(BOB)]);

    let old = signer(ALICE);
    let mut new = Signer { key: SecretKey::from_seed(&[99; 32]), ..signer(ALICE) };
    new.keyring.add(&old.key, new.party().computer, &Name::nearest("new")).unwrap();
    new.keyring.remove(&new.key, old.party().computer).unwrap();
    alice.refresh(&new, [2; 32]);
    meet(&mut alice, &mut away);
    assert_eq!(away.stewards(), [account(BOB)]);
}

#[test]
fn a_senior_settles_two_resignations_that_were_made_apart() {
    let [mut one, mut other] = [(); 2].map(|()| community());
    for (node, whose) in [(&mut one, CAROL), (&mut other, DAVE)] {
        node.set_line(&signer(BOB), account(whose), Credits::whole(5)).unwrap();
        node.remove_steward(&signer(BOB), account(BOB)).unwrap();
    }
    offer(&mut one, &other.take_changes());
    one.remove_steward(&signer(ALICE), account(BOB)).unwrap();
    meet(&mut one, &mut other);
    let lines = [CAROL, DAVE].map(|who| other.line(account(who)));
    assert_eq!(lines, [Credits::whole(5), DEFAULT_LINE]);
    assert_eq!(other.stewards(), [account(ALICE)]);
    assert_eq!(state(&restored(&other)), state(&other));
}

#[test]
fn if_all_resign_while_apart_the_most_junior_stays() {
    let [mut alice, mut bob] = [(); 2].map(|()| community());
    alice.remove_steward(&signer(ALICE), account(ALICE)).unwrap();
    bob.remove_steward(&signer(BOB), account(BOB)).unwrap();
    bob.leave(&signer(BOB)).unwrap();
    meet(&mut alice, &mut bob);
    assert!(alice.stewards() == [account(BOB)] && alice.has(account(BOB)));
}

#[test]
fn a_greeting_proves_a_member_that_an_unknown_steward_admitted() {
    let (mut bob, mut away) = (community(), community());
    admit(&mut bob, BOB, ERIN).unwrap();
    bob.appoint(&signer(BOB), account(ERIN)).unwrap();
    admit(&mut bob, ERIN, 5).unwrap();
    for entry in bob.credentials(signer(5).party()) {
        away.take(entry, Source::Peer).ok();
    }
    assert!(away.card(signer(5).party().computer).is_some());
}

#[test]
fn a_debt_that_two_stewards_forgive_moves_once_and_renews_no_line() {
    let mut alice = community();
    pay(&mut alice, DAVE, CAROL, 400);
    let forgive = |it: &mut Community, who, held| {
        it.forgive(&signer(who), account(DAVE), Credits::whole(held))
    };
    assert_eq!(forgive(&mut alice, ALICE, 0), Err(ChangeError::StillMember));
    alice.leave(&signer(DAVE)).unwrap();
    assert!(matches!(forgive(&mut alice, ALICE, 201), Err(ChangeError::Short { .. })));
    let mut bob = alice.clone();
    assert_eq!(forgive(&mut alice, ALICE, 0), Ok(Credits::whole(400)));
    assert_eq!(forgive(&mut bob, BOB, 0), Ok(Credits::whole(400)));
    meet(&mut alice, &mut bob);
    let balances = |it: &Community| [ALICE, BOB, CAROL, DAVE].map(|who| balance(it, who));
    assert_eq!(balances(&bob), [-400.0, 0.0, 400.0, 0.0]);

    pay(&mut bob, DAVE, CAROL, 300);
    assert_eq!(forgive(&mut bob, BOB, 0), Ok(Credits::whole(200)));
    assert_eq!(balances(&bob), [-400.0, -200.0, 600.0, 0.0]);
    admit(&mut bob, BOB, DAVE).unwrap();
    settle(&mut bob);
    assert_eq!(balances(&bob), [-400.0, -200.0, 700.0, -100.0]);
}

#[test]
fn a_later_forgiveness_falls_on_its_signer() {
    let mut alice = community();
    alice.appoint(&signer(ALICE), account(CAROL)).unwrap();
    admit(&mut alice, ALICE, ERIN).unwrap();
    pay(&mut alice, DAVE, ERIN, 400);
    alice.leave(&signer(DAVE)).unwrap();
    let mut bob = alice.clone();
    alice.forgive(&signer(ALICE), account(DAVE), Credits::ZERO).unwrap();
    bob.forgive(&signer(BOB), account(DAVE), Credits::ZERO).unwrap();
    meet(&mut alice, &mut bob);

    pay(&mut bob, DAVE, ERIN, 200);
    bob.forgive(&signer(CAROL), account(DAVE), Credits::ZERO).unwrap();
    let balances = [ALICE, BOB, CAROL, DAVE].map(|who| balance(&bob, who));
    assert_eq!(balances, [-400.0, 0.0, -200.0, 0.0]);
}

/// Plays a history on three nodes, each of which signs for one account, and returns all that they
/// accepted. Each step is who acts, what it does, and to whom.
fn play(start: &Community, history: &[(u8, u8, u8)]) -> Vec<Entry> {
    let mut nodes = [(); 3].map(|()| start.clone());
    for (step, &(who, deed, other)) in (0_u8..).zip(history) {
        let heard = nodes[usize::from(other % 3)].beyond(nodes[usize::from(who)].digest());
        let (node, me, target) = (&mut nodes[usize::from(who)], signer(who), account(other));
        let line = Credits::whole(u64::from(step) * 37 % 900);
        match deed {
            0 | 1 => _ = node.appoint(&me, target),
            2 | 3 => _ = node.remove_steward(&me, target),
            4 => _ = node.set_banned(&me, target, step % 3 > 0),
            5 => _ = node.set_line(&me, target, line),
            6 => _ = admit(node, who, ERIN),
            7 => _ = node.forgive(&me, account(DAVE), Credits::ZERO),
            _ => offer(node, &heard),
        }
        node.refresh(&me, [step; 32]);
    }
    let mut entries: Vec<_> = nodes.iter_mut().flat_map(Community::take_changes).collect();
    // Of two resignations from one term, a node keeps the first that it hears.
    let mut resigned = BTreeSet::new();
    entries.retain(|entry| match entry {
        Entry::Mandate(it) => {
            it.peek().is_some_and(|it| !it.act.is_resignation() || resigned.insert(it.act.by))
        }
        _ => !matches!(entry, Entry::Counted(_)),
    });
    entries
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn any_subset_of_entries_gives_one_state_in_any_order(
        history in vec((0..3_u8, 0..11_u8, 0..5_u8), 1..24),
        picks in vec((any::<Index>(), proptest::bool::weighted(0.85)), 64),
    ) {
        let mut start = community();
        start.appoint(&signer(ALICE), account(CAROL)).unwrap();
        pay(&mut start, DAVE, CAROL, 50);
        start.leave(&signer(DAVE)).unwrap();
        start.take_changes();

        let entries = play(&start, &history).into_iter().zip(picks.iter().cycle());
        let mut subset: Vec<_> = entries.filter(|(_, pick)| pick.1).map(|(it, _)| it).collect();
        // The first entries belong to the set too. A node drops a member's card and departure while
        // it lacks the membership that a removal keeps, and anti-entropy brings them back.
        subset.extend(start.in_order(None));
        let (mut one, mut other) = (start.clone(), start);
        offer(&mut one, &subset);
        for (place, (index, _)) in (0..subset.len()).zip(picks.iter().cycle()) {
            let swapped = index.index(subset.len());
            subset.swap(place, swapped);
        }
        offer(&mut other, &subset);

        prop_assert_eq!(state(&one), state(&other));
        prop_assert_eq!(state(&restored(&one)), state(&one));
        prop_assert!(!one.stewards().is_empty());
        // A steward can bear a debt although its membership is not in the subset.
        let balances = (ALICE..=ERIN).map(|who| one.ledger().balance(account(who)));
        prop_assert_eq!(balances.sum::<Balance>(), Balance::ZERO);
        prop_assert!(one.ledger().forgiven(account(DAVE)) <= Credits::whole(50));
    }
}
