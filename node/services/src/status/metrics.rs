//! The node's figures, in Prometheus's text format. No label holds a job's text, id or tag.

use std::fmt::{Display, Write};

use api::credits::Account;
use api::node::{Computer, GetMetrics, GetStatus, Link, NodeStatus};
use api::{Error, Updates, credits};
use os::blocking;
use protocol::job::Status;

use super::StatusService;
use crate::daemon::Daemon;

#[derive(Default)]
struct Page(String);

impl Page {
    /// A metric with one sample.
    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, "", [("", value)]);
    }

    /// A metric with a sample for each value of `label`. A name in `_total` is a counter's.
    fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP pitchin_{name} {help}\n# TYPE pitchin_{name} {kind}");
        for (text, value) in samples {
            let text =
                text.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let labels =
                if label.is_empty() { String::new() } else { format!("{{{label}=\"{text}\"}}") };
            let _ = writeln!(self.0, "pitchin_{name}{labels} {value}");
        }
    }
}

impl StatusService {
    pub(crate) async fn metrics(&self, _: GetMetrics, updates: &Updates) -> Result<String, Error> {
        let status = self.status(GetStatus, updates).await?;
        let credits = self.communities.credits(credits::Show { community: None }, updates).await?;
        let home = self.home.clone();
        let space = blocking::run(move || os::disk::free_space(home.path())).await;

        let mut page = Page::default();
        page.family("build_info", "The node's release.", "version", [(&status.version, 1)]);
        page.single("problems", "Warnings that status shows.", status.problems.len());
        if let Ok(space) = space {
            page.single("home_free_bytes", "Free space on the home's disk.", space.available.0);
        }
        jobs(&mut page, &self.daemon.get());
        attempts(&mut page, &self.daemon.get());
        computers(&mut page, &status);
        accounts(&mut page, &credits.communities);
        Ok(page.0)
    }
}

fn jobs(page: &mut Page, daemon: &Daemon) {
    let counters = daemon.counters();
    let statuses = |is_final| Status::ALL.iter().filter(move |it| it.is_final() == is_final);
    let now: Vec<_> =
        daemon.submitting.inspect(|machine, _| machine.jobs().map(|job| job.status()).collect());
    let open = statuses(false).map(|it| (it, now.iter().filter(|status| *status == it).count()));
    page.family("jobs", "Unfinished jobs of this computer.", "status", open);
    let ended = statuses(true).map(|it| (it, counters.ended.get(it).unwrap_or(&0)));
    page.family("jobs_ended_total", "Its jobs that have ended.", "status", ended);
    let spent = statuses(false)
        .map(|it| (it, counters.spent.get(it).map_or(0.0, |time| time.as_secs_f64())));
    page.family("job_seconds_total", "Time that ended jobs spent in each phase.", "phase", spent);
    page.single("job_sent_bytes_total", "Inputs and images sent for ended jobs.", counters.sent.0);
    page.single("job_losses_total", "Attempts at ended jobs that workers lost.", counters.lost);
}

fn attempts(page: &mut Page, daemon: &Daemon) {
    let (counters, workload) = (daemon.counters(), daemon.workload());
    let held = [("running", workload.running), ("undelivered", workload.undelivered)];
    page.family("attempts", "Attempts on this computer.", "state", held);
    let taken = [("own", counters.taken_for_own), ("community", counters.taken_for_members)];
    page.family("attempts_taken_total", "Attempts that this computer took.", "relation", taken);
    page.single("lent_cpus", "Cores that members' jobs hold.", daemon.lent().0.reserved.cpus);
}

/// Lenders come and go by the hundred, so they are only counted.
fn computers(page: &mut Page, status: &NodeStatus) {
    let (own, lenders): (Vec<_>, Vec<_>) =
        status.computers.iter().partition(|it| it.relation.is_own());
    let mut each = |name, help, read: fn(&Computer) -> Option<f64>| {
        let samples = own.iter().filter_map(|it| Some((&it.name, read(it)?)));
        page.family(name, help, "computer", samples);
    };
    each("computer_online", "1 if an own computer is online.", |it| Some(it.online.into()));
    each("computer_relayed", "1 if its link is relayed.", |it| {
        it.link.map(|link| (link == Link::Relayed).into())
    });
    each("computer_round_trip_seconds", "The last ping to it.", |it| Some(it.round_trip_ms? / 1e3));
    each("computer_cpus", "Cores that it gives to jobs.", |it| Some(it.cpus));
    each("computer_free_cpus", "Those that are not reserved.", |it| Some(it.free_cpus));
    each("computer_memory_bytes", "Memory that it gives to jobs.", |it| {
        Some(it.memory_bytes as f64)
    });
    each("computer_free_memory_bytes", "That which is neither reserved nor in use.", |it| {
        Some(it.free_memory_bytes as f64)
    });
    let online = lenders.iter().filter(|it| it.online).count();
    page.single("lenders", "Members' computers that lend and are online.", online);
}

/// Two communities can have one name, and a repeated sample would spoil the whole page.
fn accounts(page: &mut Page, accounts: &[Account]) {
    let label =
        |account: &Account| match accounts.iter().filter(|it| it.name == account.name).count() {
            1 => account.name.clone(),
            _ => format!("{} {}", account.name, account.community_id),
        };
    let mut each = |name, help, read: fn(&Account) -> f64| {
        page.family(name, help, "community", accounts.iter().map(|it| (label(it), read(it))));
    };
    each("credits_balance", "Credits earned less credits paid.", |it| it.balance);
    each("credits_available", "Credits that can be spent now.", |it| it.available);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_inside_its_label() {
        let mut page = Page::default();
        page.family("a_total", "A.", "b", [("\\\"} 1\nc", 2)]);
        assert!(
            page.0.ends_with("counter\npitchin_a_total{b=\"\\\\\\\"} 1\\nc\"} 2\n"),
            "{}",
            page.0
        );
    }
}
