//! Times pitchin beside its rivals, and prints a table. `tests/bench` prepares for it and runs it.

mod assistant;
mod build;
mod files;
mod jobs;
mod python;
mod rig;
mod scale;
mod workspaces;

use std::process::ExitCode;

/// How thorough a run is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Quick,
    Full,
}

impl Form {
    /// How many turns each side gets, for a row that gets `quick` in the quick form.
    fn turns(self, quick: usize) -> usize {
        if self == Self::Quick { quick } else { 2 * quick + 1 }
    }
}

/// One line of the table.
struct Line {
    work: String,
    ours: String,
    theirs: String,
    must: String,
    met: bool,
}

impl Line {
    /// Medians in seconds, of which ours must be `times` as fast as the `rival`'s.
    fn race(work: &str, rival: &str, [ours, theirs]: [f64; 2], times: f64) -> Self {
        Self {
            work: work.into(),
            ours: format!("{} ({:.2}×)", seconds(ours), theirs / ours),
            theirs: format!("{rival}: {}", seconds(theirs)),
            must: format!("{times}×"),
            met: theirs / ours >= times,
        }
    }

    /// An amount that must stay under `most`.
    fn bound(work: &str, amount: f64, most: f64, unit: &str) -> Self {
        let (ours, must) = (format!("{amount:.2}{unit}"), format!("under {most}{unit}"));
        Self { work: work.into(), ours, theirs: String::new(), must, met: amount < most }
    }

    fn broken() -> Self {
        let [work, ours, theirs, must] = ["", "it failed; see above", "", ""].map(String::from);
        Self { work, ours, theirs, must, met: false }
    }
}

fn seconds(time: f64) -> String {
    if time < 1.0 { format!("{:.1} ms", time * 1000.0) } else { format!("{time:.2} s") }
}

type Row = fn(Form) -> Vec<Line>;

const ROWS: &[(&str, Row)] = &[
    ("start", jobs::start),
    ("engine", jobs::engine),
    ("busy", jobs::busy),
    ("code", assistant::code),
    ("batch", jobs::batch),
    ("exec", workspaces::exec),
    ("do", workspaces::project),
    ("executor", python::executor),
    ("cell", assistant::cell),
    ("trips", workspaces::trips),
    ("input", files::input),
    ("output", files::output),
    ("csv", files::csv),
    ("small", files::small),
    ("keep", files::keep),
    ("relay", files::relay),
    ("spread", jobs::spread),
    ("idle", scale::idle),
    ("bytes", scale::bytes),
    ("files", scale::files),
    ("items", scale::items),
    ("history", scale::history),
    ("size", build::size),
    ("install", build::install),
];

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let form = match arguments.first().map(String::as_str) {
        Some("--quick") => Form::Quick,
        Some("--full") => Form::Full,
        _ => {
            ROWS.iter().for_each(|(name, _)| println!("{name}"));
            return ExitCode::SUCCESS;
        }
    };
    println!("| Row | Work | pitchin | Beside | Must reach | |\n|---|---|---|---|---|---|");
    let mut missed = false;
    for (name, row) in ROWS.iter().filter(|(name, _)| arguments.iter().any(|it| it == name)) {
        let lines = std::panic::catch_unwind(|| row(form)).unwrap_or_else(|_| vec![Line::broken()]);
        for Line { work, ours, theirs, must, met } in lines {
            let verdict = if met { "met" } else { "**missed**" };
            println!("| `{name}` | {work} | {ours} | {theirs} | {must} | {verdict} |");
            missed |= !met;
        }
    }
    if missed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
