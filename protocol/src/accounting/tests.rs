use std::time::Duration;

use super::*;
use crate::codec;
use crate::community::gossip::{Notice, Validator};
use crate::community::invitation::Refusal;
use crate::community::wire::Redeem;
use crate::community::{Listing, Rejection, Standing};
use crate::deal::{Deal, Proof};
use crate::fixtures::{advert, at, job_id, outcome, signer, spec};
use crate::ids::AttemptId;
use crate::job::Ending;
use crate::keyring::Name;
use crate::signed::SecretKey;

const ALICE: usize = 0;
const BOB: usize = 1;
const CAROL: usize = 2;

/// The accounting records of one computer for each account. Alice is the steward, and all lend.
struct World {
    id: CommunityId,
    accounts: Vec<Accounts>,
    attempts: u32,
}

impl World {
    /// Alice, and a further account for each line.
    fn new(lines: &[u64]) -> Self {
        let (me, name) = (signer(0), Name::nearest("makers"));
        let community = Community::found(&me, name, &Name::nearest("alice"), [1; 32]).unwrap();
        let mut world =
            Self { id: community.id(), accounts: vec![Accounts::restore(me, [])], attempts: 0 };
        world.of(ALICE).adopt(&community);
        for line in lines {
            world.join(*line);
        }
        world
    }

    fn of(&mut self, who: usize) -> &mut Accounts {
        self.accounts.get_mut(who).unwrap()
    }

    fn view(&self, who: usize) -> &Community {
        self.accounts.get(who).unwrap().community(self.id).unwrap()
    }

    fn party(&self, who: usize) -> Party {
        self.accounts.get(who).unwrap().me().party()
    }

    fn redeem(&mut self, me: &Signer, secret: [u8; 16], unix_time: i64) -> Result<(), Refusal> {
        let (community, name) = (self.id, Name::nearest("member"));
        let redeem = Redeem { community, secret, name, card: me.key.sign(&me.card(community, 1)) };
        self.of(ALICE).redeem(me.party().computer, redeem, unix_time)
    }

    fn invite(&mut self, secret: [u8; 16], line: u64) {
        let (community, line) = (self.id, Credits::whole(line));
        let invitation =
            Invitation { community, id: Blake3::of(&secret), line, expires_at: 9, uses: 1 };
        self.of(ALICE).invite(invitation, 0).unwrap();
    }

    fn join(&mut self, line: u64) -> usize {
        let who = self.accounts.len();
        let me = signer(who as u8);
        self.invite([who as u8; 16], line);
        self.redeem(&me, [who as u8; 16], 0).unwrap();
        let mut accounts = Accounts::restore(me, []);
        accounts.adopt(self.view(ALICE));
        self.accounts.push(accounts);
        for other in [BOB, CAROL].into_iter().filter(|other| *other < who) {
            self.repair(ALICE, other);
        }
        who
    }

    fn repair(&mut self, from: usize, to: usize) {
        let (id, entries) = (self.id, self.view(from).beyond(self.view(to).digest()));
        self.of(to).change(id, |community, _| {
            entries
                .into_iter()
                .filter_map(|entry| community.take(entry, Source::Peer).ok())
                .count();
            for total in community.ledger().settlement().solve() {
                community.take(Entry::Counted(total), Source::Trusted).unwrap();
            }
        });
    }

    /// Runs a job that takes all of its `minutes`, up to its bill.
    fn work(&mut self, payer: usize, worker: usize, minutes: u64) -> Result<Due, String> {
        self.repair(payer, worker);
        self.attempts += 1;
        let (mut spec, mut outcome) = (spec(1), outcome(Ending::Exited(0)));
        outcome.usage.run_time = Duration::from_mins(minutes);
        spec.wants.timeout = Some(outcome.usage.run_time);
        let attempt = AttemptId { job: job_id(1), number: self.attempts };
        let parties = (self.party(payer), self.party(worker));
        let deal = Deal::new(self.id, parties, (attempt, &spec), Blake3([7; 32]));
        self.of(worker).vet(&deal.terms, &[]).map_err(|why| why.to_string())?;
        let receipt = deal.receipt(&outcome, Blake3([8; 32]), 0);
        self.of(worker).worked(&deal.terms, Work::Billed(receipt.charge));
        Ok(Due {
            attempt,
            deal,
            bill: self.of(worker).me().key.sign(&receipt),
            charge: receipt.charge,
        })
    }

    fn pay(&mut self, payer: usize, worker: usize, due: &Due) -> Payment {
        assert!(self.of(payer).pay(due, &[], None));
        let (_, payment) = self.of(payer).unacknowledged().next().unwrap().clone();
        let id = self.of(worker).receive(payment.clone()).unwrap();
        self.of(payer).acknowledge(due.deal.terms.payee.computer, id);
        self.repair(payer, worker);
        self.repair(worker, payer);
        payment
    }

    fn trade(&mut self, payer: usize, worker: usize, minutes: u64) -> Result<Payment, String> {
        self.work(payer, worker, minutes).map(|due| self.pay(payer, worker, &due))
    }

    fn give(&mut self, from: usize, to: usize, credits: u64) {
        let (id, account) = (self.id, self.party(to).account);
        self.repair(ALICE, from);
        self.of(from).give(id, account, Credits::whole(credits), Credits::ZERO).unwrap();
        self.repair(from, ALICE);
        self.repair(ALICE, to);
    }

    fn balances(&self, seen_by: usize) -> Vec<f64> {
        let balance =
            |who| self.view(seen_by).ledger().balance(self.party(who).account).to_number();
        (0..self.accounts.len()).map(balance).collect()
    }

    fn restart(&mut self, who: usize, records: Vec<Record>) {
        *self.of(who) = Accounts::restore(self.of(who).me().clone(), records);
    }
}

#[test]
fn credit_earned_from_one_member_is_spent_with_another_and_no_more() {
    let mut world = World::new(&[600, 0]);
    assert!(world.work(CAROL, BOB, 1).unwrap_err().contains("only 0 available"));
    world.trade(ALICE, CAROL, 10).unwrap();
    world.trade(CAROL, BOB, 7).unwrap();
    assert!(world.work(CAROL, BOB, 4).unwrap_err().contains("only 3 available"));
    world.repair(BOB, ALICE);
    let late = world.join(0);
    assert!(
        [ALICE, BOB, CAROL, late].iter().all(|who| world.balances(*who) == [-10.0, 7.0, 3.0, 0.0])
    );
}

#[test]
fn an_invitation_admits_as_many_as_it_says_and_only_in_time() {
    let mut world = World::new(&[]);
    world.invite([1; 16], 5);
    assert_eq!(world.redeem(&signer(1), [2; 16], 0), Err(Refusal::Unknown));
    assert_eq!(world.redeem(&signer(1), [1; 16], 9), Err(Refusal::Expired));
    assert_eq!(world.redeem(&signer(1), [1; 16], 0), Ok(()));
    assert_eq!(world.redeem(&signer(1), [1; 16], 0), Ok(()));
    assert_eq!(world.redeem(&signer(2), [1; 16], 0), Err(Refusal::Used));
}

#[test]
fn a_restart_at_any_step_pays_once_and_a_repeat_changes_nothing() {
    let mut world = World::new(&[600]);
    let due = world.work(ALICE, BOB, 3).unwrap();
    let before = world.of(ALICE).take_changes();
    assert!(world.of(ALICE).pay(&due, &[], None));
    let after = [before.clone(), world.of(ALICE).take_changes()].concat();
    for records in [before, after] {
        world.restart(ALICE, records);
        let saved = world.of(BOB).records();
        world.restart(BOB, saved);
        let id = world.id;
        world.of(ALICE).note_compared(id);
        let payment = world.pay(ALICE, BOB, &due);
        world.of(BOB).take_changes();
        world.of(BOB).receive(payment).unwrap();
        assert_eq!(world.of(BOB).take_changes(), []);
        assert_eq!(world.balances(BOB), [-3.0, 3.0]);
        assert_eq!(world.of(BOB).debtors().count(), 0);
    }
}

#[test]
fn a_computer_restored_from_a_backup_waits_and_one_that_does_not_is_frozen() {
    let mut world = World::new(&[600, 600]);
    let (id, backup) = (world.id, world.of(ALICE).records());
    world.trade(ALICE, BOB, 5).unwrap();
    world.restart(ALICE, backup);
    let due = world.work(ALICE, CAROL, 5).unwrap();
    assert!(!world.of(ALICE).pay(&due, &[], None));
    world.of(ALICE).note_compared(id);
    world.pay(ALICE, CAROL, &due);
    world.repair(BOB, CAROL);
    assert!(world.work(ALICE, CAROL, 1).unwrap_err().contains("contradict"));
    assert_eq!(world.balances(CAROL), [-10.0, 5.0, 5.0]);
}

#[test]
fn no_number_of_batches_renews_an_assistants_day() {
    let mut world = World::new(&[600]);
    let due = world.work(ALICE, BOB, 5).unwrap();
    assert!(world.of(ALICE).pay(&due, &[BudgetScope::assistant(0)], None));
    for [a, b] in (0..1000).map(u16::to_be_bytes) {
        let batch = BudgetScope::Batch(JobId([a, b, 0, 0, 0, 0]));
        world.of(ALICE).write(Record::Spent((batch, Credits::whole(1))));
    }
    let records = world.of(ALICE).records();
    world.restart(ALICE, records);
    let left = [0, 86_400].map(|now| world.of(ALICE).market(now, Credits::whole(8)).for_assistant);
    assert_eq!(left, [3, 8].map(Credits::whole));
}

#[test]
fn an_old_tally_does_not_pay_a_new_receipt() {
    let mut world = World::new(&[600]);
    let tally = world.trade(ALICE, BOB, 5).unwrap().tally;
    let bill = world.work(ALICE, BOB, 5).unwrap().bill;
    let receipt = crate::receipt::Countersigned::new(bill, &signer(0).key).unwrap();
    assert_eq!(world.of(BOB).receive(Payment { receipt, tally }), Err(Rejection::Unfounded));
}

#[test]
fn one_who_never_pays_gets_a_line_of_work_and_ten_credits_a_day() {
    let mut world = World::new(&[100]);
    let take_all =
        |world: &mut World| (0..).take_while(|_| world.work(BOB, ALICE, 1).is_ok()).count();
    assert_eq!(take_all(&mut world), 100);
    (0..=24 * 6).for_each(|_| world.of(ALICE).forgive());
    assert_eq!(take_all(&mut world), 10);
}

#[test]
fn fresh_identities_that_pass_a_balance_along_share_one_allowance() {
    let mut world = World::new(&[600]);
    let (mut holder, mut stolen) = (ALICE, 0);
    for _ in 0..6 {
        let fresh = world.join(0);
        world.give(holder, fresh, 50);
        holder = fresh;
        stolen += 50 * (0..).take_while(|_| world.work(fresh, BOB, 50).is_ok()).count();
    }
    assert_eq!(stolen, 100);
}

#[test]
fn a_ban_changes_the_key_and_cancels_no_debt() {
    let mut world = World::new(&[600, 600]);
    world.trade(CAROL, ALICE, 5).unwrap();
    let (id, carol) = (world.id, world.party(CAROL).account);
    assert!(world.of(BOB).change(id, |it, me| it.set_banned(me, carol, true)).unwrap().is_err());
    world.of(ALICE).change(id, |it, me| it.set_banned(me, carol, true)).unwrap().unwrap();
    world.of(ALICE).refresh(signer(0), [2; 32]);
    world.repair(ALICE, BOB);

    let listing = signer(0).key.sign(&Listing::new(id, advert(2)));
    let sealed = world.view(ALICE).seal(&Notice::Listing(listing), [0; 24]).unwrap();
    let mut hears = |who| {
        world.of(who).change(id, |it, _| Validator::default().validate(at(0), it, &sealed).is_ok())
    };
    assert_eq!([hears(BOB), hears(CAROL)], [Some(true), Some(false)]);
    assert_eq!(world.view(BOB).standing(carol), Some(Standing::Banned));
    assert_eq!(world.balances(BOB), [5.0, 0.0, -5.0]);
    assert!(world.work(CAROL, BOB, 1).is_err());
    assert_eq!(world.redeem(&signer(2), [2; 16], 0), Err(Refusal::Banned));
}

#[test]
fn a_member_that_missed_a_departure_is_shown_it() {
    let mut world = World::new(&[600]);
    let (id, alice, bob) = (world.id, world.party(ALICE).computer, world.party(BOB));
    assert!(!world.of(BOB).has_missed_departure(alice, id));
    world.of(BOB).change(id, Community::leave).unwrap().unwrap();
    assert!(world.of(BOB).has_missed_departure(alice, id));
    assert!(!world.of(BOB).has_missed_departure(signer(9).party().computer, id));
    let credentials = world.of(BOB).introduction(alice);
    world.of(ALICE).examine(credentials);
    assert_eq!(world.view(ALICE).standing(bob.account), Some(Standing::Left));
}

#[test]
fn gossip_takes_each_message_once_and_rations_each_account() {
    let mut world = World::new(&[600]);
    let (id, mut validator) = (world.id, Validator::default());
    let mut hear = |second, sequence| {
        let advert = crate::advert::Advert { sequence, ..advert(2) };
        let notice = Notice::Listing(signer(0).key.sign(&Listing::new(id, advert)));
        let sealed = world.view(ALICE).seal(&notice, [0; 24]).unwrap();
        world
            .of(BOB)
            .change(id, |it, _| validator.validate(at(second), it, &sealed).map(drop))
            .unwrap()
    };
    assert_eq!([hear(0, 1), hear(0, 1)], [Ok(()), Err(Rejection::Stale)]);
    assert_eq!((2..150).filter(|sequence| hear(0, *sequence).is_ok()).count(), 99);
    assert_eq!(hear(1, 200), Ok(()));
}

#[test]
fn a_removed_computer_loses_the_stewards_voice_and_its_memberships_stand() {
    let mut world = World::new(&[600]);
    let (id, old, bob) = (world.id, signer(0), world.party(BOB));
    let mut new = Signer { key: SecretKey::from_seed(&[99; 32]), ..signer(0) };
    new.keyring.add(&old.key, new.party().computer, &Name::nearest("new")).unwrap();
    new.keyring.remove(&new.key, old.party().computer).unwrap();
    let mut accounts = Accounts::restore(new.clone(), world.of(ALICE).records());
    accounts.refresh(new, [3; 32]);
    world.accounts.push(accounts);
    world.repair(2, BOB);

    for _ in 0..3 {
        world.of(ALICE).change(id, |it, me| it.set_banned(me, bob.account, true)).unwrap().unwrap();
    }
    world.repair(ALICE, BOB);
    assert!(world.work(ALICE, BOB, 1).is_err());
    let mut stranger = Community::new(world.view(BOB).charter().clone());
    for entry in world.view(BOB).credentials(bob) {
        stranger.take(entry, Source::Peer).unwrap();
    }
    assert!(stranger.card(bob.computer).is_some());
}

#[test]
fn a_receipt_verifies_alone_and_not_after_any_byte_changes() {
    let mut world = World::new(&[600]);
    let signed = world.trade(ALICE, BOB, 5).unwrap().receipt;
    let lineages = [ALICE, BOB].map(|who| world.view(BOB).lineage(world.party(who)).unwrap());
    let bytes =
        codec::encode(&Proof { signed, charter: world.view(BOB).charter().clone(), lineages });
    let verify = |bytes: &[u8]| codec::decode::<Proof>(bytes).ok()?.verify();
    assert_eq!(verify(&bytes).unwrap().charge, Credits::whole(5));
    for position in 0..bytes.len() {
        let mut changed = bytes.clone();
        *changed.get_mut(position).unwrap() ^= 1;
        assert_eq!(verify(&changed), None, "byte {position}");
    }
}

#[test]
fn a_removed_computer_pays_for_work_under_way_and_for_nothing_else() {
    let mut world = World::new(&[600, 600]);
    let (id, thief, carol) = (world.id, signer(BOB as u8), world.party(CAROL));
    let due = world.work(BOB, CAROL, 5).unwrap();
    let gift = crate::ledger::Route { payer: thief.party(), payee: carol.account, worker: None };
    let work = crate::ledger::Route { worker: Some(carol.computer), ..gift };
    let sign = |route| world.view(BOB).clone().pay(&thief.key, route, Credits::whole(500)).unwrap();
    let (given, overpaid) = (sign(gift), sign(work));
    let greeting = vec![(id, vec![Entry::Tally(given.clone()).to_frame()])];
    let mut unaware = Accounts::restore(signer(CAROL as u8), world.of(CAROL).records());
    unaware.examine(greeting.clone());
    assert_eq!(unaware.community(id).unwrap().total(gift), Credits::whole(500));

    let mut owner = Signer { key: SecretKey::from_seed(&[99; 32]), ..thief.clone() };
    owner.keyring.add(&thief.key, owner.party().computer, &Name::nearest("new")).unwrap();
    owner.keyring.remove(&owner.key, thief.party().computer).unwrap();
    let card = Entry::Card(owner.key.sign(&owner.card(id, 1)));
    world.of(CAROL).examine(vec![(id, vec![card.to_frame()])]);
    assert!(world.of(CAROL).is_parted_by_removal(thief.party().computer));

    world.of(CAROL).examine(greeting);
    assert!(world.of(BOB).pay(&due, &[], None));
    let (_, payment) = world.of(BOB).unacknowledged().next().unwrap().clone();
    for tally in [given, overpaid] {
        assert!(world.of(CAROL).receive(Payment { tally, ..payment.clone() }).is_err());
    }
    world.of(CAROL).receive(payment).unwrap();
    assert!(world.work(BOB, CAROL, 1).is_err());
    let totals = [gift, work].map(|route| world.view(CAROL).total(route));
    assert_eq!(totals, [Credits::ZERO, Credits::whole(5)]);
}

#[test]
fn a_lowered_computer_is_no_steward_and_the_gossip_key_changes() {
    let mut world = World::new(&[600]);
    let (id, first, bob) = (world.id, signer(0), world.party(BOB));
    let mut alice = first.clone();
    let key = SecretKey::from_seed(&[99; 32]);
    let computer = ComputerId(key.public());
    alice.keyring.add(&first.key, computer, &Name::nearest("server")).unwrap();
    let server = Signer { key, ..alice.clone() };
    world.of(ALICE).refresh(alice.clone(), [2; 32]);
    world.of(ALICE).change(id, |it, _| it.refresh(&server, [3; 32]));
    let known_to_server = world.view(ALICE).clone();
    assert!(known_to_server.is_steward(&server));

    alice.keyring.lower(&first.key, computer, crate::role::Role::Worker).unwrap();
    world.of(ALICE).refresh(alice, [4; 32]);
    world.repair(ALICE, BOB);
    let mut view = world.view(BOB).clone();
    assert!(view.card(computer).is_none() && view.set_banned(&server, bob.account, true).is_err());
    let seal = |it: &Community| it.seal(&Entry::Keyring(first.keyring.facts()), [0; 24]).unwrap();
    assert_ne!(seal(&view), seal(&known_to_server));
}
