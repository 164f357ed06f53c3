use std::collections::BTreeSet;

use data_encoding::HEXLOWER;
use proptest::prelude::*;

use super::wire::{Hello, LinkMessage};
use super::*;
use crate::address::Address;
use crate::codec::Message;
use crate::golden::checked_frame;

const PHRASE: Phrase = Phrase([1; 16]);

/// A computer, and the keyring as it knows it.
#[derive(Clone)]
struct Computer {
    key: SecretKey,
    id: ComputerId,
    ring: Keyring,
}

fn name(text: &str) -> Name {
    Name::nearest(text)
}

fn key(number: u16) -> (SecretKey, ComputerId) {
    let key = SecretKey::from_seed(&Blake3::of(&number.to_be_bytes()).0);
    let id = ComputerId(key.public());
    (key, id)
}

impl Computer {
    fn first() -> Self {
        let (key, id) = key(0);
        Self { key, id, ring: Keyring::found(&PHRASE, id, name("host")) }
    }

    fn adds(&mut self, number: u16) -> Self {
        let (key, id) = key(number);
        self.ring.add(&self.key, id, &name("host")).unwrap();
        Self { key, id, ring: self.ring.clone() }
    }

    fn removes(&mut self, other: &Self) {
        self.ring.remove(&self.key, other.id).unwrap();
    }

    fn hears(&mut self, other: &Self) {
        self.ring.merge(other.id, &other.ring.facts());
    }

    fn counts(&self, members: &[&Self]) -> bool {
        let expected: BTreeSet<_> = members.iter().map(|member| member.id).collect();
        self.ring.members().keys().eq(&expected)
    }
}

/// `N` computers that the first has added, and that all know each other.
fn family<const N: usize>() -> [Computer; N] {
    let mut first = Computer::first();
    let mut numbers = 0..;
    let mut all = [(); N].map(|()| first.adds(numbers.next().unwrap()));
    all.iter_mut().for_each(|computer| computer.hears(&first));
    all
}

#[test]
fn a_newcomer_convinces_an_own_peer_that_missed_its_pairing() {
    let [mut a, mut b] = family();
    let c = b.adds(7);
    a.hears(&c);
    assert!(a.counts(&[&a, &b, &c]));
    let names: BTreeSet<_> = a.ring.members().values().map(Name::as_str).collect();
    assert_eq!(names, ["host", "host-2", "host-3"].into());
}

#[test]
fn a_stranger_changes_nothing_and_is_shown_nothing() {
    let [mut a, mut b, c] = family();
    let (before, (key, id)) = (a.ring.clone(), key(9));
    let own = Keyring::found(&Phrase([2; 16]), id, name("x"));
    let own = own.recover(&Phrase([2; 16]), id, name("x"), u64::MAX);
    // Genuine facts that it has somehow got, and a certificate that it gave itself.
    b.removes(&c);
    let mut copied = b.ring.facts();
    let generation = a.ring.generation_id();
    copied.certificates.push(key.sign(&Certificate { generation, computer: id, name: name("x") }));
    for facts in [own.facts(), copied] {
        a.ring.merge(id, &facts);
        assert_eq!(a.ring, before);
        assert_eq!(a.ring.notice(id, &facts), None);
    }
}

#[test]
fn a_removed_computer_is_not_heard_and_neither_are_those_that_it_adds() {
    let [mut a, b, mut thief] = family();
    a.removes(&thief);
    let mut puppet = thief.adds(9);
    thief.removes(&b);
    puppet.removes(&a);
    let before = a.ring.clone();
    a.hears(&thief);
    a.hears(&puppet);
    assert_eq!(a.ring, before);
    assert_eq!(a.ring.add(&a.key, thief.id, &name("back")), Err(ChangeError::Gone));
}

#[test]
fn a_removal_keeps_those_that_were_known_and_drops_those_that_were_not() {
    let [mut a, mut b, mut thief] = family();
    let known = thief.adds(8);
    a.hears(&thief);
    a.removes(&thief);
    let mut unknown = thief.adds(9);
    b.hears(&unknown);
    assert!(b.ring.has(unknown.id));
    b.hears(&a);
    assert!(b.counts(&[&a, &b, &known]));

    unknown.ring.merge(a.id, &a.ring.notice(unknown.id, &unknown.ring.facts()).unwrap());
    assert_eq!(unknown.ring.state_of(unknown.id), ComputerState::Removed);
}

#[test]
fn a_chain_holds_through_two_removed_computers() {
    let mut a = Computer::first();
    let mut b = a.adds(1);
    let mut c = b.adds(2);
    c.removes(&b);
    c.removes(&a);
    assert!(c.counts(&[&c]));
}

#[test]
fn a_mutual_removal_takes_both_out() {
    let [mut a, mut b, mut c, mut d] = family();
    a.removes(&b);
    b.removes(&a);
    c.hears(&a);
    c.hears(&b);
    d.hears(&b);
    d.hears(&a);
    assert!(c.counts(&[&a, &c, &d]) && d.counts(&[&b, &c, &d]));
    c.hears(&d);
    d.hears(&c);
    assert!(c.counts(&[&c, &d]));
    assert_eq!(c.ring, d.ring);
}

#[test]
fn a_notice_proves_a_removal_by_an_unknown_computer_and_leaves_out_the_others() {
    let [mut a, mut gone] = family();
    let mut remover = a.adds(8);
    let bystander = remover.adds(9);
    remover.removes(&gone);
    a.hears(&remover);
    gone.ring.merge(a.id, &a.ring.notice(gone.id, &gone.ring.facts()).unwrap());
    assert_eq!(gone.ring.state_of(gone.id), ComputerState::Removed);
    assert_eq!(gone.ring.state_of(bystander.id), ComputerState::Unknown);
}

#[test]
fn the_phrase_wins_over_a_thief_who_acted_first() {
    let [mut a, mut b, mut thief] = family();
    thief.removes(&a);
    b.hears(&thief);
    // Even with a clock that says 1970.
    (a.key, a.id) = key(7);
    a.ring = a.ring.recover(&PHRASE, a.id, name("host"), 0);
    a.hears(&thief);
    assert!(a.counts(&[&a]));

    let notice = a.ring.notice(b.id, &b.ring.facts()).unwrap();
    b.ring.merge(key(99).1, &notice);
    assert!(b.counts(&[&a]));

    // Old facts mean nothing under the new generation, even from a key that is in both.
    b.ring = a.adds(1).ring;
    let mut replayed = thief.ring.facts();
    replayed.generation = a.ring.facts().generation;
    a.ring.merge(b.id, &replayed);
    assert!(a.counts(&[&a, &b]));
}

#[test]
fn a_recovery_on_a_new_computer_beats_generations_that_it_never_saw() {
    let [mut a] = family();
    a.ring = a.ring.recover(&PHRASE, a.id, name("host"), 1_000);
    let (_, id) = key(7);
    let fresh = Keyring::found(&Phrase([2; 16]), id, name("new"));
    a.ring.merge(id, &fresh.recover(&PHRASE, id, name("new"), 2_000).facts());
    assert!(a.ring.members().keys().eq([&id]));
}

#[test]
fn a_removed_issuer_cannot_welcome_its_remover() {
    let [mut a, b] = family();
    a.removes(&b);
    assert_eq!(a.ring.joined(a.id, b.id, &b.ring.facts()), None);
}

#[test]
fn a_name_is_given_once() {
    let [mut a, mut b] = family();
    assert_eq!(
        a.ring.rename(&a.key, b.id, name("HOST")),
        Err(ChangeError::NameTaken(name("HOST")))
    );
    a.ring.rename(&a.key, a.id, name("desk")).unwrap();
    b.ring.rename(&b.key, b.id, name("Desk")).unwrap();
    b.hears(&a);
    assert_eq!((b.ring.find("desk"), b.ring.find("desk-2")), (Some(a.id), Some(b.id)));
}

#[test]
fn the_fullest_keyring_fits_in_a_frame() {
    let Computer { key: signer, mut ring, .. } = Computer::first();
    let generation = ring.generation_id();
    let ids: Vec<_> = (0..=255).map(|byte| ComputerId([byte; 32])).collect();
    let name = name(&"n".repeat(99));
    for &computer in &ids {
        let fact = Certificate { generation, computer, name: name.clone() };
        let added = WithRole { fact, role: Role::Relay };
        ring.keep_certificate(added.sign(&signer), added).unwrap();
        let renaming = Renaming { generation, computer, version: u64::MAX, name: name.clone() };
        ring.keep_renaming(signer.sign(&renaming), renaming);
    }
    assert_eq!(ring.check_room(&signer), Err(ChangeError::Full));
    let full = ids.iter().any(|&computer| {
        let removal = Removal { generation, computer, keeps: ids[..16].iter().copied().collect() };
        ring.keep_removal(signer.sign(&removal), removal).is_err()
    });
    assert!(full);
    let instance = Instance { was_refused: true, started: u64::MAX, nonce: u64::MAX };
    let hello = LinkMessage::Hello(Hello { session: u64::MAX, facts: ring.facts(), instance });
    assert!(hello.to_frame().body.len() < Facts::MAX_BYTES);
}

#[test]
fn the_bytes_are_frozen() {
    let [mut a, b] = family();
    let founded = Computer::first().ring.facts();
    a.ring.rename(&a.key, b.id, name("desk")).unwrap();
    a.removes(&b);
    let addresses = ["10.0.0.2", "desk.example.org"].map(|text| Address::parse(text, 7).unwrap());
    let instance = Instance { was_refused: true, started: 8, nonce: 9 };
    let mut placements = Placements::default();
    placements.set(b.id, crate::job::Placement::Mine);
    let messages = [
        LinkMessage::Hello(Hello { session: 7, facts: founded, instance }),
        LinkMessage::Dismissed(None),
        LinkMessage::Facts(a.ring.facts()),
        LinkMessage::Addresses(vec![(b.id, addresses.into())]),
        LinkMessage::Duplicate(()),
        LinkMessage::Placements(placements),
    ];
    let lines = messages.map(|message| HEXLOWER.encode(&checked_frame(&message).to_bytes()));
    insta::assert_snapshot!(format!(
        "{}\n{}\n{}",
        PHRASE.words(),
        PHRASE.account(),
        lines.join("\n")
    ));
}

/// The computers after each has done, in turn, what its own keyring allows of `steps`.
fn history(steps: &[(u8, usize, usize)]) -> Vec<Computer> {
    let mut all = Vec::from(family::<3>());
    for (number, &(action, actor, other)) in (10..).zip(steps) {
        let (actor, other) = (actor % all.len(), all[other % all.len()].clone());
        let it = &mut all[actor];
        match action {
            0 if it.ring.has(it.id) => {
                let newcomer = it.adds(number);
                all.push(newcomer);
            }
            1 => drop(it.ring.remove(&it.key, other.id)),
            2 => drop(it.ring.rename(&it.key, other.id, name(["x", "x-2"][actor % 2]))),
            _ => it.hears(&other),
        }
    }
    all
}

fn steps() -> impl Strategy<Value = Vec<(u8, usize, usize)>> {
    prop::collection::vec((0..5_u8, 0..9_usize, 0..9_usize), 0..16)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn the_order_of_facts_does_not_matter(steps in steps(), salt: u8) {
        let mut facts = Computer::first().ring.facts();
        for computer in history(&steps) {
            let its = computer.ring.facts();
            facts.certificates.extend(its.certificates);
            facts.removals.extend(its.removals);
            facts.renamings.extend(its.renamings);
        }
        let ring = Keyring::from_facts(&facts).unwrap();
        let place = |bytes: Vec<u8>| Blake3::of(&[bytes, vec![salt]].concat());
        facts.certificates.sort_by_cached_key(|fact| place(codec::encode(fact)));
        facts.removals.sort_by_cached_key(|fact| place(codec::encode(fact)));
        facts.renamings.sort_by_cached_key(|fact| place(codec::encode(fact)));
        prop_assert_eq!(&Keyring::from_facts(&facts).unwrap(), &ring);
        for (&id, name) in ring.members() {
            prop_assert_eq!(ring.find(name.as_str()), Some(id));
        }
    }

    #[test]
    fn computers_that_still_count_each_other_come_to_agree(steps in steps()) {
        let mut all = history(&steps);
        let pairs: Vec<_> = (0..all.len()).flat_map(|a| (0..all.len()).map(move |b| (a, b))).collect();
        loop {
            let before: Vec<_> = all.iter().map(|computer| computer.ring.clone()).collect();
            for &(a, b) in &pairs {
                let speaker = all[b].clone();
                all[a].hears(&speaker);
            }
            if all.iter().map(|computer| &computer.ring).eq(&before) {
                break;
            }
        }
        for (a, b) in pairs.into_iter().map(|(a, b)| (&all[a], &all[b])) {
            if a.ring.has(b.id) && b.ring.has(a.id) {
                prop_assert_eq!(&a.ring, &b.ring);
            }
        }
    }

    #[test]
    fn a_removal_is_never_undone(steps in steps()) {
        let all = history(&steps);
        let mut witness = all[0].clone();
        let mut removed = BTreeSet::new();
        for speaker in &all {
            removed.extend(witness.ring.removals.values().map(|removal| removal.computer));
            witness.hears(speaker);
            prop_assert!(removed.iter().all(|&id| !witness.ring.has(id)));
        }
    }

    #[test]
    fn nothing_from_before_a_recovery_counts_after_it(steps in steps(), clock: u32) {
        let all = history(&steps);
        let (_, id) = key(999);
        let recovered = all[0].ring.recover(&PHRASE, id, name("new"), clock.into());
        let mut ring = recovered.clone();
        for mut old in all {
            ring.merge(old.id, &old.ring.facts());
            old.ring.merge(id, &recovered.facts());
            prop_assert!(!old.ring.has(old.id));
        }
        prop_assert_eq!(ring, recovered);
    }
}

#[test]
fn a_limited_computer_signs_nothing_that_counts() {
    for role in Role::ALL {
        let [mut a, b] = family();
        let ((limited, id), (_, puppet)) = (key(7), key(8));
        a.ring.add_as(&a.key, id, &name("server"), role).unwrap();
        // It signs as if its certificate were a full one.
        let mut forged = Computer { key: limited, id, ring: a.ring.clone() };
        forged.ring.limited.clear();
        forged.adds(8);
        forged.ring.limited.clear();
        forged.removes(&b);
        a.hears(&forged);
        let unchecked = Keyring::from_facts(&forged.ring.facts()).unwrap();
        for ring in [&a.ring, &unchecked] {
            assert_eq!([ring.has(puppet), !ring.has(b.id)], [role == Role::Full; 2], "{role}");
        }
    }
}

#[test]
fn a_lowered_computer_passes_on_the_facts_of_full_ones_and_none_of_its_own() {
    let [mut a, mut b, mut c, d] = family();
    let kept = b.adds(7);
    a.hears(&b);
    a.ring.lower(&a.key, b.id, Role::Worker).unwrap();
    c.hears(&a);
    assert_eq!(Keyring::from_facts(&c.ring.facts()).as_ref(), Ok(&a.ring));
    a.removes(&d);
    let late = b.adds(8);
    b.removes(&a);
    b.ring.merge(b.id, &a.ring.facts());
    c.hears(&late);
    c.hears(&b);
    assert!(c.counts(&[&a, &b, &c, &kept]));
    assert_eq!(c.ring.role_of(b.id), Some(Role::Worker));
    assert_eq!(c.ring.lower(&c.key, b.id, Role::Full), Err(ChangeError::Raise));
    assert_eq!(c.ring.lower(&c.key, c.id, Role::Relay), Err(ChangeError::OwnRole));
    assert_eq!(c.ring.check_room(&b.key), Err(ChangeError::Limited(Role::Worker)));
}
