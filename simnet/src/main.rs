//! Plays a range of seeds, replays one with its trace, or plays and measures large communities.

use std::alloc::System;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::Duration;

use cap::Cap;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use pitchin_simnet::{
    Bug, Figures, Run, Scenario, Tally, measure_trade, play_roles, play_workspaces,
};
use protocol::community::MAX_MEMBERS;
use protocol::community::gossip::CROWD;

/// Counts the heap, so that a simulated node can be weighed.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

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
        /// How many seeds to play
        count: usize,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Play one seed, and print every fault, event and effect
    Replay {
        /// The seed to play
        seed: u64,
    },
    /// Play many seeds of one worker's workspaces, and name those that break a rule
    Workspaces {
        /// How many seeds to play
        count: usize,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Play many seeds of one account's roles and its thief, and name those that break a rule
    Roles {
        /// How many seeds to play
        count: usize,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Play many nodes in several communities, through faults and lies
    Crowd {
        /// How many nodes to play
        #[arg(default_value_t = 10_000)]
        nodes: usize,
        /// Among how many communities
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
        communities: u8,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Measure a large community in which each member lends, and pays for a job an hour
    Trade {
        #[arg(default_value_t = 10_000)]
        #[arg(value_parser = clap::value_parser!(u16).range(CROWD as i64 + 1..=MAX_MEMBERS as i64))]
        members: u16,
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Measure one community of each size, idle and under load
    Measure {
        /// The numbers of nodes to measure
        #[arg(default_values_t = [10, 100, 1000, 10_000])]
        sizes: Vec<usize>,
        /// The percentage of its cores that jobs ask for
        #[arg(long, default_value_t = 80, value_parser = clap::value_parser!(u8).range(1..=90))]
        load: u8,
        /// How many seeds to take together
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
        runs: u16,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
}

fn main() -> ExitCode {
    let Args { command, bug } = Args::parse();
    let held = match command {
        Command::Run { count, from } => run((from..=u64::MAX).take(count), |seed| {
            let scenario = Scenario::new(seed);
            let played = Run::of(&scenario).planting(bug).play();
            played.map_err(|violation| format!("seed {seed} ({:?}): {violation}", scenario.climate))
        }),
        Command::Workspaces { count, from } => run((from..=u64::MAX).take(count), |seed| {
            play_workspaces(seed, bug).map_err(|violation| format!("seed {seed}: {violation}"))
        }),
        Command::Roles { count, from } => run((from..=u64::MAX).take(count), |seed| {
            play_roles(seed, bug).map_err(|violation| format!("seed {seed}: {violation}"))
        }),
        Command::Replay { seed } => replay(seed, bug),
        Command::Crowd { nodes, communities, seed } => {
            check_size(nodes / usize::from(communities));
            crowd(&Scenario::crowd(seed, nodes, communities.into()), bug)
        }
        Command::Trade { members, seed } => trade(seed, members.into()),
        Command::Measure { sizes, load, runs, seed } => {
            sizes.iter().copied().for_each(check_size);
            let seeds: Vec<_> = (seed..=u64::MAX).take(runs.into()).collect();
            measure(&sizes, f64::from(load) / 100.0, &seeds, bug)
        }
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
fn run(
    seeds: impl Iterator<Item = u64>,
    play: impl Fn(u64) -> Result<Tally, String>,
) -> io::Result<bool> {
    let (mut out, mut total) = (io::stdout(), Tally::default());
    let (mut passed, mut failed) = (0_u64, 0_u64);
    for seed in seeds {
        match play(seed) {
            Ok(tally) => {
                passed += 1;
                total.merge(tally);
            }
            Err(violation) => {
                failed += 1;
                writeln!(out, "{violation}")?;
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

fn check_size(nodes: usize) {
    let least = Scenario::LEAST_CROWD;
    if !(least..=MAX_MEMBERS).contains(&nodes) {
        let message = format!("a community here has {least} to {MAX_MEMBERS} nodes, not {nodes}");
        Args::command().error(ErrorKind::ValueValidation, message).exit();
    }
}

/// Returns whether every rule held.
fn crowd(scenario: &Scenario, bug: Option<Bug>) -> io::Result<bool> {
    let played = Run::of(scenario).planting(bug).play();
    match &played {
        Ok(tally) => writeln!(io::stdout(), "{tally}every rule held")?,
        Err(violation) => writeln!(io::stdout(), "{violation}")?,
    }
    Ok(played.is_ok())
}

/// Returns whether every payment reached every node.
fn trade(seed: u64, members: usize) -> io::Result<bool> {
    let measured = measure_trade(seed, members);
    match &measured {
        Ok(it) => writeln!(
            io::stdout(),
            "{:.1} kB/s of gossip and {:.1} kB/s of tallies and repairs; every payment had spread after {:?}",
            it.gossip_rate / 1e3,
            it.direct_rate / 1e3,
            it.spread
        )?,
        Err(violation) => writeln!(io::stdout(), "{violation}")?,
    }
    Ok(measured.is_ok())
}

/// Prints a table in Markdown, and returns whether every rule held.
fn measure(sizes: &[usize], load: f64, seeds: &[u64], bug: Option<Bug>) -> io::Result<bool> {
    let mut out = io::stdout();
    writeln!(
        out,
        "| Nodes | Idle gossip | Idle, all | Loaded, all | Heap \
         | Jobs | Median | 99% | Within 1 s | Had a free core | Within 1 s of free cores |\n{}|",
        "|---".repeat(11)
    )?;
    for &nodes in sizes {
        let measure = |load| {
            let runs = seeds.iter().map(|&seed| {
                let scenario = Scenario::steady(seed, nodes, load);
                let figures = Run::of(&scenario).planting(bug).measure(|| HEAP.allocated());
                figures.map_err(|violation| format!("{nodes} nodes, seed {seed}: {violation}"))
            });
            runs.collect::<Result<Vec<_>, _>>().map(|runs| Figures::pooled(&runs))
        };
        match measure(0.0).and_then(|idle| Ok((idle, measure(load)?))) {
            Ok((idle, busy)) => writeln!(out, "| {nodes} | {} |", row(&idle, &busy))?,
            Err(violation) => return writeln!(out, "{violation}").map(|()| false),
        }
    }
    Ok(true)
}

fn row(idle: &Figures, busy: &Figures) -> String {
    let all = |it: &Figures| it.gossip_rate + it.direct_rate;
    let rates = [idle.gossip_rate, all(idle), all(busy)].map(|it| format!("{:.1} kB/s", it / 1e3));
    let sizes = [format!("{:.1} MB", busy.heap_bytes as f64 / 1e6), busy.waits.count().to_string()];
    let waits = [50, 99].map(|percent| match busy.waits.percentile(percent) {
        Some(Duration::MAX) | None => "never".to_owned(),
        Some(wait) => format!("{:.2} s", wait.as_secs_f64()),
    });
    let shares = [&busy.waits, &busy.least_waits, &busy.idle_waits]
        .map(|waits| format!("{:.1}%", waits.share_within(Duration::from_secs(1)) * 100.0));
    [&rates[..], &sizes, &waits, &shares].concat().join(" | ")
}
