//! Lending, borrowing and paying between accounts.

mod budgets;
mod cheats;
mod lending;
mod membership;
mod placement;
mod privacy;
pub mod rogue;
mod settlement;
pub mod stewards;
mod terms;
mod trade;

use pitchin_tests::lab::{Node, eventually};
use serde_json::Value;

/// Credits in millionths, which add up exactly.
fn millionths(credits: &Value) -> i64 {
    (credits.as_f64().unwrap() * 1e6).round() as i64
}

/// Waits until both hold the same `count` receipts, and their accounting records say that `payer`
/// has paid `payee` for just those. Returns the sum, in millionths.
#[track_caller]
fn assert_settled(payer: &Node, payee: &Node, count: usize) -> i64 {
    let ids =
        |node: &Node| Vec::from_iter(node.receipts().iter().map(|it| it["receipt_id"].clone()));
    eventually(&format!("both hold the same {count} receipts"), || {
        let (paid, earned) = (ids(payer), ids(payee));
        paid.len() == count && earned.len() == count && paid.iter().all(|id| earned.contains(id))
    });
    let sum = payer.receipts().iter().map(|it| millionths(&it["charged"])).sum::<i64>();
    for node in [payer, payee] {
        let balances = [payer, payee].map(|of| millionths(&node.view_of(of.name())["balance"]));
        assert_eq!(balances, [-sum, sum], "as {} sees them", node.name());
    }
    sum
}
