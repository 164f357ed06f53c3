//! What this node knows of itself and of the others.

mod metrics;

use std::sync::Arc;

use api::node::{Computer, GetStatus, Link, NodeStatus};
use api::record::Relation;
use api::{Error, Updates};
use net::{Connection, Route};
use protocol::advert::Abilities;
use protocol::ids::ComputerId;
use protocol::job::{Backend, Status};
use protocol::submitter;
use protocol::time::Instant;
use store::home::Home;

use crate::communities::CommunityService;
use crate::daemon::{CurrentDaemon, Daemon};
use crate::health::Health;
use crate::history::describe::relation;

/// The most in a status. Own ones come first, then the lenders that are online.
const MAX_COMPUTERS: usize = 500;

/// Reports on this computer and the others.
#[derive(Clone)]
pub(crate) struct StatusService {
    pub home: Home,
    pub daemon: CurrentDaemon,
    pub health: Arc<Health>,
    pub communities: Arc<CommunityService>,
}

impl StatusService {
    /// The status without its workspaces, which only other computers can tell.
    pub(crate) async fn status(&self, _: GetStatus, _: &Updates) -> Result<NodeStatus, Error> {
        let daemon = self.daemon.get();
        let (mesh, view) = (&daemon.mesh, daemon.mesh.view());
        let addresses = mesh.own_addresses().iter().map(ToString::to_string).collect();
        let problems = self.health.problems();
        let own_problem = self.health.try_work_folder().await;
        let mut status = daemon.submitting.inspect(|machine, now| {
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
                peer_id: mesh.me().peer_id(),
                role: mesh.role(),
                account: view.account,
                pid: std::process::id(),
                version: env!("CARGO_PKG_VERSION").into(),
                listening: view.listening,
                addresses,
                queued_jobs,
                active_jobs: machine.jobs().len() - queued_jobs,
                computers,
                workspaces: Vec::new(),
                problems,
            }
        });
        if let Some(this) = status.computers.iter_mut().find(|it| it.relation == Relation::This) {
            this.problem = own_problem.or(this.problem.take());
        }
        Ok(status)
    }
}

fn computer(
    daemon: &Daemon,
    now: Instant,
    id: ComputerId,
    known: &submitter::Computer,
) -> Computer {
    let mesh = &daemon.mesh;
    let (role, free) = (mesh.role_of(id), known.free(now).unwrap_or_default());
    // A computer sends adverts only to those that may give it jobs.
    let sends_adverts = id == mesh.me() || role.is_none_or(|role| mesh.role().may_submit_to(role));
    let online = if sends_adverts { known.advert(now).is_some() } else { mesh.is_connected(id) };
    let profile = known.profile.as_ref().filter(|_| sends_adverts);
    let capacity = profile.map(|profile| profile.capacity).unwrap_or_default();
    let abilities = profile.map(|profile| &profile.abilities);
    let used_memory = known.advert(now).map(|advert| advert.used_memory).unwrap_or_default();
    let link = mesh.link(id).or_else(|| daemon.communities.connection(id)).filter(|_| online);
    let round_trip = link.as_ref().and_then(Connection::round_trip);
    let backed_off = || {
        let failure = known.failure()?;
        Some(format!("{failure}; it is backed off, and gets one job at a time until one succeeds"))
    };
    Computer {
        name: known.name.clone(),
        peer_id: id.peer_id(),
        relation: relation(mesh.me(), id, known.lender.is_some()),
        role,
        online,
        link: link.as_ref().map(|link| link_of(link.route())),
        round_trip_ms: round_trip.map(|time| time.as_micros() as f64 / 1000.0),
        cpus: capacity.cpus.as_cores(),
        free_cpus: free.cpus.as_cores(),
        memory_bytes: capacity.memory.0,
        free_memory_bytes: free.memory.min(capacity.memory - used_memory).0,
        used_memory_bytes: used_memory.0,
        disk_bytes: capacity.disk.0,
        free_disk_bytes: free.disk.0,
        gpus: capacity.gpus,
        free_gpus: free.gpus,
        platform: abilities.map(|abilities| abilities.platform.to_string()),
        sandboxes: abilities.map(|abilities| abilities.backends.clone()).unwrap_or_default(),
        hard_limits: abilities.map(|abilities| abilities.hard_limits.clone()).unwrap_or_default(),
        problem: mesh.problem(id).or_else(|| abilities.and_then(no_sandbox)).or_else(backed_off),
    }
}

fn no_sandbox(abilities: &Abilities) -> Option<String> {
    let reasons =
        [Backend::Builtin, Backend::Engine].map(|backend| abilities.why_no_images(backend));
    Some(reasons.into_iter().collect::<Option<Vec<_>>>()?.join("; "))
}

pub(crate) fn link_of(route: Route) -> Link {
    match route {
        Route::Direct => Link::Direct,
        Route::Relayed => Link::Relayed,
    }
}
