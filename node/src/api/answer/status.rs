//! What this node knows of itself and of the others.

use protocol::advert::Abilities;
use protocol::ids::ComputerId;
use protocol::job::{Backend, Status};
use protocol::submitter;
use protocol::time::Instant;

use super::Api;
use crate::api::node::{Computer, GetStatus, Link, NodeStatus};
use crate::api::record::Relation;
use crate::api::{Error, Updates};
use crate::daemon::Daemon;
use crate::mesh;
use crate::net::{Connection, Route};

/// The most in a status. Own ones come first, then the lenders that are online.
const MAX_COMPUTERS: usize = 500;

impl Api {
    pub(super) async fn status(&self, _: GetStatus, _: &Updates) -> Result<NodeStatus, Error> {
        let daemon = self.daemon();
        let (mesh, view) = (&daemon.mesh, daemon.mesh.view());
        let addresses = mesh.own_addresses().iter().map(ToString::to_string).collect();
        let problems = self.problems();
        Ok(daemon.submitting.inspect(|machine, now| {
            let mut fleet: Vec<_> = machine.fleet().iter().collect();
            fleet.sort_by_key(|(id, it)| {
                let is_offline_lender = it.lender.is_some() && it.advert(now).is_none();
                (**id != mesh.me(), it.lender.is_some(), is_offline_lender, &it.name)
            });
            let shown = fleet.into_iter().take(MAX_COMPUTERS);
            let computers = shown.map(|(id, it)| computer(&daemon, now, *id, it)).collect();
            let queued_jobs = machine.jobs().filter(|job| job.status() == Status::Queued).count();
            NodeStatus {
                name: machine.name_of(mesh.me()),
                peer_id: mesh::peer_id(mesh.me()),
                account: view.account,
                pid: std::process::id(),
                version: env!("CARGO_PKG_VERSION").into(),
                listening: view.listening,
                addresses,
                queued_jobs,
                active_jobs: machine.jobs().len() - queued_jobs,
                computers,
                problems,
            }
        }))
    }
}

pub(super) fn relation(me: ComputerId, id: ComputerId, is_members: bool) -> Relation {
    match is_members {
        true => Relation::Community,
        false if id == me => Relation::This,
        false => Relation::Own,
    }
}

fn computer(
    daemon: &Daemon,
    now: Instant,
    id: ComputerId,
    known: &submitter::Computer,
) -> Computer {
    let mesh = &daemon.mesh;
    let capacity = known.profile.as_ref().map(|profile| profile.capacity).unwrap_or_default();
    let abilities = known.profile.as_ref().map(|profile| &profile.abilities);
    let (online, free) = (known.advert(now).is_some(), known.free(now).unwrap_or_default());
    let link = mesh.link(id).or_else(|| daemon.communities.connection(id)).filter(|_| online);
    let round_trip = link.as_ref().and_then(Connection::round_trip);
    Computer {
        name: known.name.clone(),
        peer_id: mesh::peer_id(id),
        relation: relation(mesh.me(), id, known.lender.is_some()),
        online,
        link: link.as_ref().map(|link| link.route().into()),
        round_trip_ms: round_trip.map(|time| time.as_micros() as f64 / 1000.0),
        cpus: capacity.cpus.as_cores(),
        free_cpus: free.cpus.as_cores(),
        memory_bytes: capacity.memory.0,
        free_memory_bytes: free.memory.0,
        disk_bytes: capacity.disk.0,
        free_disk_bytes: free.disk.0,
        gpus: capacity.gpus,
        free_gpus: free.gpus,
        platform: abilities.map(|abilities| abilities.platform.to_string()),
        sandboxes: abilities.map(|abilities| abilities.backends.clone()).unwrap_or_default(),
        hard_limits: abilities.map(|abilities| abilities.hard_limits.clone()).unwrap_or_default(),
        problem: mesh.problem(id).or_else(|| abilities.and_then(no_sandbox)),
    }
}

impl From<Route> for Link {
    fn from(route: Route) -> Self {
        match route {
            Route::Direct => Self::Direct,
            Route::Relayed => Self::Relayed,
        }
    }
}

fn no_sandbox(abilities: &Abilities) -> Option<String> {
    let reasons = [Backend::Builtin, Backend::Engine].map(|backend| abilities.why_missing(backend));
    Some(reasons.into_iter().collect::<Option<Vec<_>>>()?.join("; "))
}
