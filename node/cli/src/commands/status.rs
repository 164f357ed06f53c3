//! `status`.

use api::node::{Computer, DiskUse, GetDiskUse, GetStatus, Link, NodeStatus};
use api::record::Relation;
use protocol::job::Limit;
use protocol::role::Role;
use protocol::text::printable;
use protocol::units::Bytes;

use crate::output::console::lines;
use crate::output::describe::{self, joined};
use crate::output::table::Table;
use crate::{Context, Outcome, output};

/// Show your computers and their free capacity
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  pitchin status
  pitchin status --json   Also the ids, the addresses and the process")]
pub struct Status;

impl Status {
    pub async fn run(self, cx: &Context) -> Outcome {
        let status = cx.call(GetStatus).await?;
        // This must not fail `status`, which is how the user learns what is wrong with the disk.
        let disk = cx.call(GetDiskUse).await.ok();
        let report = Report { status, disk };
        cx.report(&report, || describe(&report))
    }
}

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    status: NodeStatus,
    disk: Option<DiskUse>,
}

fn describe(Report { status, disk }: &Report) -> String {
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
        table.row(row(computer, status.role));
    }
    let mut remarks: Vec<_> =
        status.computers.iter().filter(|it| it.relation.is_own()).filter_map(weakness).collect();
    remarks.extend(disk.iter().flat_map(disk_use));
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
    let mut text = format!("{table}\n");
    if !status.workspaces.is_empty() {
        text += &output::workspaces::table("WORKSPACE", &status.workspaces);
        text.push('\n');
    }
    text + &remarks.join("\n")
}

/// One line for what cannot be made again and one for the caches, without the kinds that are empty.
fn disk_use(disk: &DiskUse) -> Vec<String> {
    let list = |kinds: &[(&str, u64)]| {
        let used = kinds.iter().copied().filter(|(_, size)| *size > 0);
        let list = joined(used.map(|(kind, size)| format!("{kind} {}", Bytes(size))), ", ");
        Some(list).filter(|list| !list.is_empty())
    };
    let data = list(&[
        ("stored files", disk.stored_files_bytes),
        ("imported images", disk.imported_images_bytes),
        ("logs", disk.logs_bytes.unwrap_or(0)),
        ("hand-overs", disk.handovers_bytes.unwrap_or(0)),
    ]);
    let caches = list(&[
        ("kept inputs", disk.kept_inputs_bytes),
        ("--cache folders", disk.cache_folders_bytes),
        ("results", disk.cached_results_bytes),
        ("images", disk.cached_images_bytes),
        ("project workspaces", disk.cached_workspaces_bytes),
    ]);
    let budget = Bytes(disk.cache_budget_bytes);
    let caches = caches.map(|list| format!("Caches: {list}; the limit is {budget} (cache.total)."));
    data.map(|list| format!("Disk: {list}.")).into_iter().chain(caches).collect()
}

/// `own_role` is that of this computer.
fn row(computer: &Computer, own_role: Role) -> [String; 8] {
    let state = match (computer.relation, computer.online) {
        (Relation::This, _) => "this computer",
        (Relation::Community, true) => "lends",
        (_, true) => "online",
        (_, false) => "offline",
    };
    let is_between_full_ones =
        own_role == Role::Full && computer.role.unwrap_or_default() == Role::Full;
    let works = computer.online && computer.cpus > 0.0;
    let share = |shown: bool, free: String, all: String| {
        if shown { format!("{free} of {all}") } else { String::new() }
    };
    let size = |bytes| Bytes(bytes).to_string();
    [
        computer.name.clone(),
        match computer.role {
            Some(Role::Full) | None => state.into(),
            Some(role) => format!("{state} ({role})"),
        },
        link(computer),
        match computer.online && !works && is_between_full_ones {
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

/// Why a worker cannot run jobs, or cannot enforce their limits.
fn weakness(computer: &Computer) -> Option<String> {
    let name = printable(&computer.name);
    if let Some(problem) = &computer.problem {
        return Some(format!("{name} cannot run jobs: {}", lines(problem)));
    }
    let soft = [Limit::Cpus, Limit::Memory, Limit::Processes];
    let soft = joined(soft.iter().filter(|limit| !computer.hard_limits.contains(limit)), ", ");
    // One with no sandbox and no problem is still trying its engine.
    (computer.online && computer.cpus > 0.0 && !computer.sandboxes.is_empty() && !soft.is_empty())
        .then(|| format!("{name} has no hard limit on a job's {soft}."))
}
