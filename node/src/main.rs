//! The `pitchin` binary.

fn main() {}
