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
use crate::mesh::{self, Mesh};
use crate::net::{Connection, Route};

impl Api {
    pub(super) async fn status(&self, _: GetStatus, _: &Updates) -> Result<NodeStatus, Error> {
        let daemon = self.daemon();
        let (mesh, view) = (&daemon.mesh, daemon.mesh.view());
        let addresses = mesh.own_addresses().iter().map(ToString::to_string).collect();
        Ok(daemon.submitting.inspect(|machine, now| {
            let fleet = machine.fleet().iter();
            let mut computers: Vec<_> = fleet.map(|(id, c)| computer(mesh, now, *id, c)).collect();
            computers.sort_by_key(|c| (c.relation != Relation::This, c.name.clone()));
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
            }
        }))
    }
}

pub(super) fn relation(me: ComputerId, id: ComputerId) -> Relation {
    if id == me { Relation::This } else { Relation::Own }
}

fn computer(mesh: &Mesh, now: Instant, id: ComputerId, known: &submitter::Computer) -> Computer {
    let capacity = known.profile.as_ref().map(|profile| profile.capacity).unwrap_or_default();
    let abilities = known.profile.as_ref().map(|profile| &profile.abilities);
    let (online, free) = (known.advert(now).is_some(), known.free(now).unwrap_or_default());
    let link = mesh.link(id).filter(|_| online);
    let round_trip = link.as_ref().and_then(Connection::round_trip);
    Computer {
        name: known.name.clone(),
        peer_id: mesh::peer_id(id),
        relation: relation(mesh.me(), id),
        online,
        link: link.as_ref().map(|link| match link.route() {
            Route::Direct => Link::Direct,
            Route::Relayed => Link::Relayed,
        }),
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

fn no_sandbox(abilities: &Abilities) -> Option<String> {
    let reasons = [Backend::Builtin, Backend::Engine].map(|backend| abilities.why_missing(backend));
    Some(reasons.into_iter().collect::<Option<Vec<_>>>()?.join("; "))
}
