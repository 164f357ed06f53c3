//! Gathers the facts that [`crate::doctor`] judges.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use ::sandbox::Sandbox;
use api::community::List;
use api::doctor::{Check, Examine, State, Subject, check_disk};
use api::{Error, Updates};
use futures::future::join_all;
use net::mesh::Member;
use os::blocking;
use parking_lot::RwLock;
use protocol::address::Address;
use protocol::advert::Abilities;
use protocol::hint::Notice;
use protocol::job::Backend;
use store::home::Home;
use store::settings::Settings;
use tokio::time::{sleep, timeout};

use super::network::{Facts, OwnPeer};
use super::{computer, jobs, network, sandbox, stewards};
use crate::communities::CommunityService;
use crate::daemon;
use crate::daemon::{CurrentDaemon, Daemon};
use crate::health::Health;
use crate::site::Site;
use crate::status::link_of;

/// How long a node that has just started gets to try its back ends.
const AWAIT_TRIALS: Duration = Duration::from_secs(25);
/// How long it gets to dial.
const AWAIT_LINKS: Duration = Duration::from_secs(3);

/// Gathers the facts that the checks judge.
#[derive(Clone)]
pub(crate) struct Doctor {
    pub home: Home,
    pub settings: Arc<RwLock<Settings>>,
    pub sandbox: Sandbox,
    pub daemon: CurrentDaemon,
    pub site: Site,
    pub health: Arc<Health>,
    pub communities: Arc<CommunityService>,
}

impl Doctor {
    pub(crate) async fn examine(&self, _: Examine, updates: &Updates) -> Result<Vec<Check>, Error> {
        let settings = self.settings.read().clone();
        let sleep_trial = async {
            match settings.stay_awake {
                true => Some(os::awake::hold().await.map(|held| held.weakness)),
                false => None,
            }
        };
        let (abilities, facts, clock, sleep_trial) = tokio::join!(
            self.tried_abilities(),
            self.network_facts(&settings, updates),
            os::clock::is_synchronised(),
            sleep_trial
        );
        let home = self.home.clone();
        let (hindrance, disk) = blocking::run(move || {
            let space = os::disk::free_space(home.path());
            (
                cfg!(target_os = "linux").then(os::cgroups::hindrance),
                space.map(|space| {
                    check_disk(space.available - daemon::disk_reserve(&home), space.total)
                }),
            )
        })
        .await;

        let mut checks = sandbox::check(&abilities, &settings, hindrance);
        checks.extend(self.check_workers().await);
        checks.push(disk.unwrap_or_else(|error| Subject::Disk.is(State::Failed, error)));
        checks.extend(self.health.unsaved().iter().map(|it| Subject::Disk.is(State::Failed, it)));
        let damage = self
            .health
            .lost_history()
            .map(Notice::from)
            .into_iter()
            .chain(self.health.damaged_accounts());
        checks.extend(damage.map(|it| Subject::Disk.with(State::Warning, it)));
        let communities = self.communities.list_communities(List, updates).await?.communities;
        checks.extend(stewards::check(&communities, self.daemon.get().mesh.phrase().is_ok()));
        checks.extend([computer::own_clock(clock), computer::sleep(sleep_trial)]);
        let mesh = self.daemon.get().mesh;
        let copied = mesh.check_not_a_copy().err().map(Error::from);
        checks.extend(copied.map(|it| Subject::Node.with(State::Failed, it.into())));
        checks.extend(mesh.refused_copies().iter().map(|it| Subject::Reach.is(State::Warning, it)));
        checks.extend(network::check(&facts?, env!("CARGO_PKG_VERSION")));
        Ok(checks)
    }

    async fn tried_abilities(&self) -> Abilities {
        let mut abilities = self.sandbox.abilities();
        let all_tried = |it: &Abilities| it.backends.len() + it.missing.len() >= Backend::ALL.len();
        timeout(AWAIT_TRIALS, abilities.wait_for(all_tried)).await.ok();
        abilities.borrow().clone()
    }

    async fn network_facts(&self, settings: &Settings, updates: &Updates) -> Result<Facts, Error> {
        let daemon = self.daemon.get();
        let communities = self.communities.list_communities(List, updates).await?.communities;
        let has_members = communities.iter().any(|it| it.members > 1);
        let mut others = daemon.mesh.view().members;
        others.retain(|member| member.id != daemon.mesh.me());
        let linked = async {
            while others.iter().any(|member| !daemon.mesh.is_connected(member.id))
                || (has_members && daemon.communities.linked() == 0)
            {
                sleep(Duration::from_millis(50)).await;
            }
        };
        timeout(AWAIT_LINKS, linked).await.ok();

        let listening = daemon.mesh.view().listening;
        let unbound = settings.network.listen.filter(|_| listening.is_empty());
        let listen_fault = unbound.and_then(|address| {
            let error = TcpListener::bind(address).err()?;
            Some(format!("cannot listen on {address} (network.listen): {error}"))
        });
        let site = self.site.clone();
        let http = blocking::run(move || site.is_expected().then(|| site.open())).await;
        Ok(Facts {
            listening: listening.iter().filter_map(|socket| socket.parse().ok()).collect(),
            listen_fault,
            http: http.map(|open| open.map(|it| it.socket)),
            reach: daemon.mesh.own_addresses().iter().map(Address::reach).max(),
            mapping: daemon.mesh.port_mapping(),
            own_peers: join_all(others.into_iter().map(|member| own_peer(&daemon, member))).await,
            members_linked: has_members.then(|| daemon.communities.linked()),
        })
    }

    pub(crate) async fn check_workers(&self) -> Vec<Check> {
        let daemon = self.daemon.get();
        let mut checks = Vec::new();
        if self.health.runs_jobs() {
            checks.push(jobs::work_folder(self.health.try_work_folder().await));
            checks.extend(daemon.counters().faults_in_a_row.map(jobs::own_faults));
        }
        daemon.submitting.inspect(|machine, _| {
            let own = machine.fleet().iter().filter(|(_, it)| it.lender.is_none());
            for (_, computer) in own.filter(|(id, _)| **id != daemon.mesh.me()) {
                checks.extend(computer.failure().map(|it| jobs::backed_off(&computer.name, &it)));
            }
        });
        checks
    }
}

async fn own_peer(daemon: &Daemon, Member { id, name, .. }: Member) -> OwnPeer {
    let answer = daemon.check_up(id).await.ok();
    let link = daemon.mesh.link(id).map(|link| link_of(link.route()));
    OwnPeer { name, link, refusal: daemon.mesh.problem(id), answer }
}
