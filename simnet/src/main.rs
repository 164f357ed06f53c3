//! Plays a range of seeds, or replays one with its trace.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use pitchin_simnet::{Bug, Run, Scenario, Tally};

/// Runs pitchin's state machines through simulated faults.
#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    command: Command,
    /// Plant a bug, to see a checker fire
    #[arg(long, global = true)]
    bug: Option<Bug>,
}

#[derive(Subcommand)]
enum Command {
    /// Play many seeds, and name those that break a rule
    Run {
        /// How many
        count: usize,
        /// The first
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Play one seed, and print every fault, event and effect
    Replay {
        /// Which
        seed: u64,
    },
}

fn main() -> ExitCode {
    let Args { command, bug } = Args::parse();
    let held = match command {
        Command::Run { count, from } => run((from..=u64::MAX).take(count), bug),
        Command::Replay { seed } => replay(seed, bug),
    };
    match held {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            if error.kind() != io::ErrorKind::BrokenPipe {
                eprintln!("cannot write the output: {error}");
            }
            ExitCode::FAILURE
        }
    }
}

/// Returns whether every rule held.
fn run(seeds: impl Iterator<Item = u64>, bug: Option<Bug>) -> io::Result<bool> {
    let (mut out, mut total) = (io::stdout(), Tally::default());
    let (mut passed, mut failed) = (0_u64, 0_u64);
    for seed in seeds {
        let scenario = Scenario::new(seed);
        match Run::of(&scenario).planting(bug).play() {
            Ok(tally) => {
                passed += 1;
                total.merge(tally);
            }
            Err(violation) => {
                failed += 1;
                writeln!(out, "seed {seed} ({:?}): {violation}", scenario.climate)?;
            }
        }
    }
    writeln!(out, "{total}{passed} seeds passed, {failed} failed")?;
    Ok(failed == 0)
}

/// Returns whether every rule held.
fn replay(seed: u64, bug: Option<Bug>) -> io::Result<bool> {
    let (mut out, scenario) = (BufWriter::new(io::stdout()), Scenario::new(seed));
    let mut written = writeln!(out, "{scenario:?}");
    let mut trace = |line: std::fmt::Arguments<'_>| {
        if written.is_ok() {
            written = writeln!(out, "{line}");
        }
    };
    let played = Run::of(&scenario).planting(bug).tracing(&mut trace).play();
    written?;
    match &played {
        Ok(tally) => write!(out, "{tally}")?,
        Err(violation) => writeln!(out, "{violation}")?,
    }
    out.flush()?;
    Ok(played.is_ok())
}
