//! The node's metrics, in the OpenMetrics text format. No label holds a job's text, id or tag.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;

use api::credits::Account;
use api::node::{Computer, GetMetrics, GetStatus, Link, NodeStatus};
use api::{Error, Updates, credits};
use os::blocking;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use protocol::job::Status;

use super::StatusService;
use crate::daemon::Daemon;

struct Page(Registry);

impl Page {
    fn new() -> Self {
        Self(Registry::with_prefix("pitchin"))
    }

    fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    /// The registry adds `_total` to a counter's name.
    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    /// A gauge with a sample for each value of `label`.
    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        samples: impl IntoIterator<Item = (impl Display, f64)>,
    ) {
        let family = Family::<_, Gauge<f64, AtomicU64>>::default();
        for (text, value) in samples {
            family.get_or_create(&[(label, text.to_string())]).set(value);
        }
        self.0.register(name, help, family);
    }

    /// A counter with a sample for each value of `label`.
    fn counters(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        samples: impl IntoIterator<Item = (impl Display, f64)>,
    ) {
        let family = Family::<_, Counter<f64, AtomicU64>>::default();
        for (text, value) in samples {
            family.get_or_create(&[(label, text.to_string())]).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn encode(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.0).expect("writing to a string does not fail");
        page
    }
}

impl StatusService {
    pub(crate) async fn metrics(&self, _: GetMetrics, updates: &Updates) -> Result<String, Error> {
        let status = self.status(GetStatus, updates).await?;
        let credits = self.communities.credits(credits::Show { community: None }, updates).await?;
        let home = self.home.clone();
        let space = blocking::run(move || os::disk::free_space(home.path())).await;

        let mut page = Page::new();
        page.gauges("build_info", "The node's release", "version", [(&status.version, 1.0)]);
        page.gauge("problems", "Warnings that status shows", status.problems.len() as f64);
        if let Ok(space) = space {
            page.gauge(
                "home_free_bytes",
                "Free space on the home's disk",
                space.available.0 as f64,
            );
        }
        jobs(&mut page, &self.daemon.get());
        attempts(&mut page, &self.daemon.get());
        computers(&mut page, &status);
        accounts(&mut page, &credits.communities);
        Ok(page.encode())
    }
}

fn jobs(page: &mut Page, daemon: &Daemon) {
    let counters = daemon.counters();
    let statuses = |is_final| Status::ALL.iter().filter(move |it| it.is_final() == is_final);
    let now: Vec<_> =
        daemon.submitting.inspect(|machine, _| machine.jobs().map(|job| job.status()).collect());
    let open =
        statuses(false).map(|it| (it, now.iter().filter(|status| *status == it).count() as f64));
    page.gauges("jobs", "Unfinished jobs of this computer", "status", open);
    let ended =
        statuses(true).map(|it| (it, counters.ended.get(it).map_or(0.0, |&count| count as f64)));
    page.counters("jobs_ended", "Ended jobs of this computer", "status", ended);
    let spent = statuses(false)
        .map(|it| (it, counters.spent.get(it).map_or(0.0, |time| time.as_secs_f64())));
    page.counters("job_seconds", "Time that ended jobs spent in each phase", "phase", spent);
    page.counter("job_sent_bytes", "Inputs and images sent for ended jobs", counters.sent.0);
    page.counter("job_losses", "Attempts at ended jobs that workers lost", counters.lost);
}

fn attempts(page: &mut Page, daemon: &Daemon) {
    let (counters, workload) = (daemon.counters(), daemon.workload());
    let held = [("running", workload.running as f64), ("undelivered", workload.undelivered as f64)];
    page.gauges("attempts", "Attempts on this computer", "state", held);
    let taken =
        [("own", counters.taken_for_own as f64), ("community", counters.taken_for_members as f64)];
    page.counters("attempts_taken", "Attempts that this computer took", "relation", taken);
    page.gauge(
        "lent_cpus",
        "Cores that members' jobs hold",
        daemon.lent().0.reserved.cpus.as_cores(),
    );
}

/// There can be hundreds of lenders, so they get a count and no labels.
fn computers(page: &mut Page, status: &NodeStatus) {
    let (own, lenders): (Vec<_>, Vec<_>) =
        status.computers.iter().partition(|it| it.relation.is_own());
    let mut each = |name, help, read: fn(&Computer) -> Option<f64>| {
        let samples = own.iter().filter_map(|it| Some((&it.name, read(it)?)));
        page.gauges(name, help, "computer", samples);
    };
    each("computer_online", "1 if an own computer is online", |it| Some(it.online.into()));
    each("computer_relayed", "1 if its link is relayed", |it| {
        it.link.map(|link| (link == Link::Relayed).into())
    });
    each("computer_round_trip_seconds", "The round-trip time of the last ping", |it| {
        Some(it.round_trip_ms? / 1e3)
    });
    each("computer_cpus", "Cores that it gives to jobs", |it| Some(it.cpus));
    each("computer_free_cpus", "Cores that are not reserved", |it| Some(it.free_cpus));
    each("computer_memory_bytes", "Memory that it gives to jobs", |it| {
        Some(it.memory_bytes as f64)
    });
    each("computer_free_memory_bytes", "Memory that is neither reserved nor in use", |it| {
        Some(it.free_memory_bytes as f64)
    });
    let online = lenders.iter().filter(|it| it.online).count() as f64;
    page.gauge("lenders", "Members' computers that lend and are online", online);
}

/// Two communities can have one name, so the id tells their samples apart.
fn accounts(page: &mut Page, accounts: &[Account]) {
    let label =
        |account: &Account| match accounts.iter().filter(|it| it.name == account.name).count() {
            1 => account.name.clone(),
            _ => format!("{} {}", account.name, account.community_id),
        };
    let mut each = |name, help, read: fn(&Account) -> f64| {
        page.gauges(name, help, "community", accounts.iter().map(|it| (label(it), read(it))));
    };
    each("credits_balance", "Credits earned less credits paid", |it| it.balance);
    each("credits_available", "Credits that can be spent now", |it| it.available);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_inside_its_label() {
        let mut page = Page::new();
        page.counters("a", "A", "b", [("\\\"} 1\nc", 2.0)]);
        let page = page.encode();
        let expected = "counter\npitchin_a_total{b=\"\\\\\\\"} 1\\nc\"} 2.0\n# EOF\n";
        assert!(page.ends_with(expected), "{page}");
    }
}
