//! Drives every target with its seeds, damaged at random. A failure is shrunk, and shown.
#![cfg(test)]

use std::cell::Cell;

use pitchin_fuzz::{TARGETS, Target};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Bytes that mean something to a parser of text, or of lengths.
const TELLING: &[u8] = b"\0\x01\x7f\xfb\xfc\xfd\xff\n\r\t \"'`$\\(){}[]<,;:./-09";

/// A seed, in which some stretches are replaced by other bytes or by a part of itself.
fn mutants(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let bytes = vec(prop_oneof![any::<u8>(), select(TELLING)], 0..4);
    let edits = vec((any::<[Index; 2]>(), 0..8_u8, bytes), 1..4);
    (select(seeds), edits).prop_map(|(mut input, edits)| {
        for (places, kind, bytes) in edits {
            let [at, other] = places.map(|place| place.index(input.len() + 1));
            let (removed, added) = match kind {
                0 => (other, Vec::new()),
                1 => (0, input[other..].to_vec()),
                2 => (0, bytes),
                _ => (bytes.len(), bytes),
            };
            input.splice(at..input.len().min(at + removed), added);
        }
        input
    })
}

fn drive(Target { name, parse, seeds }: &Target) {
    let seeds = seeds();
    assert!(!seeds.is_empty(), "{name} has no seeds");
    for seed in &seeds {
        assert!(parse(seed), "{name} refuses its seed {}", seed.escape_ascii());
    }
    let mut config = Config { failure_persistence: None, ..Config::default() };
    config.cases *= 8;
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let (cases, accepted) = (config.cases, Cell::new(0));
    let run = TestRunner::new(config).run(&mutants(seeds), |input| {
        accepted.set(accepted.get() + u32::from(parse(&input)));
        Ok(())
    });
    assert!(run.is_ok(), "{name}: {run:?}");
    println!("{name} accepted {} of {cases}", accepted.get());
    assert!((1..cases).contains(&accepted.get()), "{name} took all of its inputs, or none");
}

#[test]
fn no_parser_panics_or_accepts_what_breaks_its_rules() {
    std::thread::scope(|scope| TARGETS.iter().for_each(|target| _ = scope.spawn(|| drive(target))));
}
