//! Gathers the facts that [`crate::doctor`] judges.

use std::net::TcpListener;
use std::time::Duration;

use futures::future::join_all;
use protocol::address::Address;
use protocol::advert::Abilities;
use protocol::job::Backend;
use tokio::time::{sleep, timeout};

use super::Api;
use crate::api::community::List;
use crate::api::doctor::{Check, Examine, State, Subject};
use crate::api::{Error, Updates};
use crate::daemon::Daemon;
use crate::doctor::network::{Facts, Sibling};
use crate::doctor::{computer, network, sandbox};
use crate::mesh::Member;
use crate::settings::Settings;
use crate::{blocking, daemon, os, transfer};

/// How long a node that has just started gets to try its back ends.
const AWAIT_TRIALS: Duration = Duration::from_secs(25);
/// How long it gets to dial.
const AWAIT_LINKS: Duration = Duration::from_secs(3);

impl Api {
    pub(super) async fn examine(&self, _: Examine, updates: &Updates) -> Result<Vec<Check>, Error> {
        let settings = self.base.settings.read().clone();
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
        let home = self.base.home.clone();
        let (hindrance, disk) = blocking::run(move || {
            let space = transfer::free_space(home.path());
            (
                cfg!(target_os = "linux").then(os::cgroups::hindrance),
                space.map(|space| computer::disk(space, daemon::disk_reserve(&home))),
            )
        })
        .await;

        let mut checks = sandbox::check(&abilities, &settings, hindrance);
        checks.push(disk.unwrap_or_else(|error| Subject::Disk.is(State::Failed, error)));
        checks.extend(self.unsaved().iter().map(|it| Subject::Disk.is(State::Failed, it)));
        let damage = self.lost_history().into_iter().chain(self.damaged_books());
        checks.extend(damage.map(|it| Subject::Disk.is(State::Warning, it)));
        checks.extend([computer::own_clock(clock), computer::sleep(sleep_trial)]);
        checks.extend(network::check(&facts?, env!("CARGO_PKG_VERSION")));
        Ok(checks)
    }

    async fn tried_abilities(&self) -> Abilities {
        let mut abilities = self.base.sandbox.abilities();
        let all_tried = |it: &Abilities| it.backends.len() + it.missing.len() >= Backend::ALL.len();
        timeout(AWAIT_TRIALS, abilities.wait_for(all_tried)).await.ok();
        abilities.borrow().clone()
    }

    async fn network_facts(&self, settings: &Settings, updates: &Updates) -> Result<Facts, Error> {
        let daemon = self.daemon();
        let communities = self.list_communities(List, updates).await?.communities;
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
            http: http.map(|open| open.map(|it| it.socket).map_err(|error| error.message)),
            reach: daemon.mesh.own_addresses().iter().map(Address::reach).max(),
            upnp: settings.network.upnp,
            siblings: join_all(others.into_iter().map(|member| sibling(&daemon, member))).await,
            members_linked: has_members.then(|| daemon.communities.linked()),
        })
    }
}

async fn sibling(daemon: &Daemon, Member { id, name }: Member) -> Sibling {
    let answer = daemon.check_up(id).await.ok();
    let link = daemon.mesh.link(id).map(|link| link.route().into());
    Sibling { name, link, refusal: daemon.mesh.problem(id), answer }
}
