//! Lending, borrowing and paying between accounts.

mod trade;
