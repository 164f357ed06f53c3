//! Pitchin's parsers, each behind a function that takes any bytes.
//!
//! Such a function says whether the bytes were accepted, and panics if the parser does, or if what
//! it accepted breaks a rule that its callers rely on. `targets/` drives them under libFuzzer, and
//! `tests/seeded.rs` with a fixed seed.

#[cfg(feature = "node")]
mod files;
mod seeds;
mod text;
mod wire;

use std::fs;
use std::path::Path;

#[cfg(feature = "node")]
pub use self::files::{blocks, items, manifests, receipts};
pub use self::text::{templates, tickets, units};
pub use self::wire::{frames, listings};

/// One parser, or one family of them.
pub struct Target {
    /// Its name for `cargo fuzz`.
    pub name: &'static str,
    /// Whether it accepts these bytes.
    pub parse: fn(&[u8]) -> bool,
    /// Inputs that it accepts, to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($(#[$meta:meta])* $name:ident,)+) => {
        &[$($(#[$meta])* Target { name: stringify!($name), parse: $name, seeds: seeds::$name },)+]
    };
}

/// All of them.
pub const TARGETS: &[Target] = targets![
    frames,
    listings,
    templates,
    tickets,
    units,
    #[cfg(feature = "node")]
    blocks,
    #[cfg(feature = "node")]
    items,
    #[cfg(feature = "node")]
    manifests,
    #[cfg(feature = "node")]
    receipts,
];

/// Writes the seeds of the target `name` into `fuzz/corpus`, which libFuzzer then reads.
pub fn sow(name: &str) {
    let target = TARGETS.iter().find(|target| target.name == name).expect("a known target");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(name);
    fs::create_dir_all(&folder).expect("a folder for the corpus");
    for (index, seed) in (target.seeds)().into_iter().enumerate() {
        fs::write(folder.join(format!("seed-{index}")), seed).expect("room for a seed");
    }
}
