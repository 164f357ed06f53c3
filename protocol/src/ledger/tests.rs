use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::fixtures::computer;
use crate::ids::CommunityId;

const ACCOUNTS: u8 = 6;

fn account(number: u8) -> AccountId {
    AccountId([number; 32])
}

fn with_lines(lines: &[u64]) -> Ledger {
    let mut ledger = Ledger::default();
    (0..).zip(lines).for_each(|(id, line)| ledger.grant(account(id), Credits::whole(*line)));
    ledger
}

fn pay(ledger: &mut Ledger, payer: u8, payee: u8, credits: u64) {
    ledger.sign(account(payer), account(payee), Credits::whole(credits));
}

fn settle(ledger: &mut Ledger) -> usize {
    ledger.settlement().solve().into_iter().filter(|total| ledger.count(*total)).count()
}

fn balances(ledger: &Ledger) -> Vec<f64> {
    (0..ACCOUNTS).map(|id| ledger.balance(account(id)).to_number()).collect()
}

fn lines() -> impl Strategy<Value = Vec<u64>> {
    vec(prop_oneof![Just(0), 0..600_u64], usize::from(ACCOUNTS))
}

/// Payer, payee, amount, and whether the node settles after it.
fn history() -> impl Strategy<Value = Vec<(u8, u8, u64, bool)>> {
    let amount = prop_oneof![4 => 1..300_u64, 1 => Just(u64::MAX)];
    let payment = (0..ACCOUNTS, 1..ACCOUNTS, amount, any::<bool>());
    vec(payment.prop_map(|(a, step, n, now)| (a, (a + step) % ACCOUNTS, n, now)), 0..40)
}

proptest! {
    #[test]
    fn balances_sum_to_zero_within_the_lines_and_nothing_is_taken_back(
        lines in lines(),
        history in history(),
    ) {
        let mut ledger = with_lines(&lines);
        for (payer, payee, amount, settles) in history {
            let before: Vec<_> = ledger.counted().collect();
            // As on a node, more is signed while the last problem is being solved.
            let posed = ledger.settlement();
            pay(&mut ledger, payer, payee, amount);
            for total in posed.solve().into_iter().filter(|_| settles) {
                ledger.count(total);
            }
            let all = (0..ACCOUNTS).map(|id| ledger.balance(account(id)));
            prop_assert_eq!(all.sum::<Balance>(), Balance::ZERO);
            for (balance, line) in balances(&ledger).into_iter().zip(&lines) {
                prop_assert!(balance >= -(*line as f64));
            }
            for Counted { payer, payee, total } in before {
                let now = ledger.between(payer, payee);
                prop_assert!(total <= now.counted && now.counted <= now.signed);
            }
        }
    }

    #[test]
    fn only_an_account_at_its_line_has_payments_parked(lines in lines(), history in history()) {
        let mut ledger = with_lines(&lines);
        history.into_iter().for_each(|(payer, payee, amount, _)| pay(&mut ledger, payer, payee, amount));
        settle(&mut ledger);
        prop_assert_eq!(settle(&mut ledger), 0);
        for ((id, balance), line) in (0..).zip(balances(&ledger)).zip(lines) {
            let parked = ledger.paid_by(account(id)).parked();
            prop_assert!(parked == Credits::ZERO || balance == -(line as f64));
        }
    }

    #[test]
    fn nodes_agree_in_any_order_if_nobody_overdraws(
        lines in lines(),
        history in history(),
        order in any::<proptest::sample::Index>(),
    ) {
        let (mut first, mut second) = (with_lines(&lines), with_lines(&lines));
        let mut honest = Vec::new();
        for (payer, payee, amount, settles) in history {
            let line = Credits::whole(lines.get(usize::from(payer)).copied().unwrap());
            if Credits::whole(amount) <= first.available(account(payer), line) {
                pay(&mut first, payer, payee, amount);
                settle(&mut first);
                honest.push((payer, payee, amount, settles));
            }
        }
        honest.reverse();
        let cut = order.index(honest.len() + 1);
        honest.rotate_left(cut);
        for (payer, payee, amount, settles) in honest {
            pay(&mut second, payer, payee, amount);
            settles.then(|| settle(&mut second));
        }
        settle(&mut second);
        prop_assert_eq!(balances(&first), balances(&second));
    }

    #[test]
    fn an_honest_computers_tallies_never_contradict(payments in vec((0..3_u8, 1..50_u64), 1..12)) {
        let mut tallies: Vec<Tally> = Vec::new();
        for ((payee, amount), sequence) in payments.into_iter().zip(1..) {
            let (to, amount) = (account(payee), Credits::whole(amount));
            let before = tallies.iter().rfind(|it| it.route.payee == to).map(|it| it.total);
            let all = tallies.last().map(|it| it.total_to_all).unwrap_or_default() + amount;
            let total = before.unwrap_or_default() + amount;
            tallies.push(Tally { total, total_to_all: all, ..tally(payee, sequence, 0, 0) });
        }
        prop_assert!(tallies.iter().all(|a| tallies.iter().all(|b| !a.contradicts(b))));
    }
}

fn tally(payee: u8, sequence: u64, total: u64, total_to_all: u64) -> Tally {
    let payer = Party { account: account(9), computer: computer(9) };
    Tally {
        community: CommunityId([1; 32]),
        route: Route { payer, payee: account(payee), worker: None },
        total: Credits::whole(total),
        sequence,
        total_to_all: Credits::whole(total_to_all),
    }
}

#[test]
fn a_forgotten_payment_is_a_contradiction() {
    let first = tally(1, 1, 50, 50);
    for later in [tally(2, 1, 50, 50), tally(2, 2, 50, 50), tally(1, 2, 40, 60)] {
        assert!(first.contradicts(&later) && later.contradicts(&first), "{later:?}");
    }
}

#[test]
fn a_puppet_mints_nothing_and_its_payment_counts_once_it_earns() {
    let mut ledger = with_lines(&[600, 0, 0]);
    pay(&mut ledger, 1, 2, 1000);
    settle(&mut ledger);
    assert_eq!(ledger.available(account(2), Credits::ZERO), Credits::ZERO);
    pay(&mut ledger, 0, 1, 30);
    settle(&mut ledger);
    assert_eq!(balances(&ledger), [-30.0, 0.0, 30.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_ring_of_huge_payments_settles_in_a_few_steps() {
    let mut ledger = with_lines(&[1, 0, 0, 0]);
    for (payer, payee) in [(0, 1), (1, 2), (2, 0)] {
        pay(&mut ledger, payer, payee, 1_000_000_000_000);
    }
    pay(&mut ledger, 2, 3, 5);
    settle(&mut ledger);
    assert_eq!(balances(&ledger), [-1.0, 0.0, 0.0, 1.0, 0.0, 0.0]);
}
