//! `status`.

use api::node::{Computer, GetStatus, Link, NodeStatus};
use api::record::Relation;
use protocol::job::Limit;
use protocol::text::printable;
use protocol::units::Bytes;

use crate::output::console::lines;
use crate::output::describe::{self, joined};
use crate::output::table::Table;
use crate::{Context, Outcome};

/// Show your computers and what they have free
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin status
  pitchin status --json   Also the ids, the addresses and the process")]
pub struct Status;

impl Status {
    pub async fn run(self, cx: &Context) -> Outcome {
        let status = cx.call(GetStatus).await?;
        cx.report(&status, || describe(&status))
    }
}

fn describe(status: &NodeStatus) -> String {
    let mut table = Table::new([
        "NAME",
        "STATE",
        "LINK",
        "FREE CPUS",
        "FREE MEMORY",
        "FREE GPUS",
        "PLATFORM",
        "SANDBOX",
    ]);
    for computer in &status.computers {
        table.row(row(computer));
    }
    let mut remarks: Vec<_> =
        status.computers.iter().filter(|it| it.relation.is_own()).filter_map(weakness).collect();
    remarks.extend(
        status
            .problems
            .iter()
            .map(|problem| format!("Warning: {}.", lines(&describe::notice(problem)))),
    );
    if status.active_jobs + status.queued_jobs > 0 {
        remarks
            .push(format!("Jobs: {} active, {} queued.", status.active_jobs, status.queued_jobs));
    }
    if status.computers.len() == 1 {
        remarks.push("Add another computer with `pitchin pair`.".into());
    }
    format!("{table}\n{}", remarks.join("\n"))
}

fn row(computer: &Computer) -> [String; 8] {
    let state = match (computer.relation, computer.online) {
        (Relation::This, _) => "this computer",
        (Relation::Community, true) => "lends",
        (_, true) => "online",
        (_, false) => "offline",
    };
    let works = computer.online && computer.cpus > 0.0;
    let share = |shown: bool, free: String, all: String| {
        if shown { format!("{free} of {all}") } else { String::new() }
    };
    let size = |bytes| Bytes(bytes).to_string();
    [
        computer.name.clone(),
        state.into(),
        link(computer),
        match computer.online && !works {
            true => "submits only".into(),
            false => share(works, computer.free_cpus.to_string(), computer.cpus.to_string()),
        },
        share(works, size(computer.free_memory_bytes), size(computer.memory_bytes)),
        share(
            works && computer.gpus > 0,
            computer.free_gpus.to_string(),
            computer.gpus.to_string(),
        ),
        computer.platform.clone().unwrap_or_default(),
        joined(&computer.sandboxes, ", "),
    ]
}

fn link(computer: &Computer) -> String {
    let route = match computer.link {
        Some(Link::Direct) => "direct",
        Some(Link::Relayed) => "relayed",
        None => return String::new(),
    };
    match computer.round_trip_ms {
        Some(ms) if ms < 10.0 => format!("{route}, {ms:.1} ms"),
        Some(ms) => format!("{route}, {ms:.0} ms"),
        None => route.into(),
    }
}

/// What keeps a computer that should run jobs from running them, or from capping them.
fn weakness(computer: &Computer) -> Option<String> {
    let name = printable(&computer.name);
    if let Some(problem) = &computer.problem {
        return Some(format!("{name} cannot run jobs: {}", lines(problem)));
    }
    let soft = [Limit::Cpus, Limit::Memory, Limit::Processes];
    let soft = joined(soft.iter().filter(|limit| !computer.hard_limits.contains(limit)), ", ");
    (computer.online && computer.cpus > 0.0 && !soft.is_empty())
        .then(|| format!("{name} has no hard limit on a job's {soft}."))
}
